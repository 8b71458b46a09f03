//! `chaintape vcr record`, `replay` and `prune`, which serve a client through the proxy.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use chaintape_core::text::count;
use chaintape_runner::{BYPASSED, Completeness, Connection, Recording, Routes, Source};
use chaintape_vcr::{CassetteError, CassetteLock, RecordMode, Vcr, VcrError, VcrProxy};

use crate::{
    args::{DEFAULT_CACHE_MB, UpstreamArgs, file},
    child::{Served, Signals, serve},
    commands::coverage::note_recording,
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, shell_line},
};

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The cassette; a name that ends in .zst is compressed
    #[arg(long, value_name = "FILE", value_parser = file)]
    cassette: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Leave this endpoint or variable of the project alone, such as one for a node that the command starts; repeatable
    #[arg(long, value_name = "NAME")]
    direct: Vec<String>,
    /// Run this with RPC_URL and the project's endpoints led to the proxy, and {rpc_url} and {ws_url} replaced [default: print the URL, and serve until a signal]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(crate) struct RecordArgs {
    /// Add to the cassette, and continue a recording that did not finish
    #[arg(long)]
    append: bool,
    /// Ask the node also for what the last cassette or the cache has of the same block
    #[arg(long, conflicts_with = "append", help_heading = "Source")]
    no_cache: bool,
    /// The size of the cache of live history; with 0 it is not read
    #[arg(
        long,
        value_name = "MB",
        env = "CHAINTAPE_CACHE_MB",
        default_value_t = DEFAULT_CACHE_MB,
        hide = true, help_heading = "Source")]
    cache_size: u32,
    #[command(flatten)]
    serve: ServeArgs,
    #[command(flatten)]
    upstream: UpstreamArgs,
}

impl ServeArgs {
    /// Serves until the client is done. If the run failed, that is reported and its exit code is
    /// returned.
    async fn run(
        &self,
        vcr: &Vcr,
        routes: &Routes,
        signals: &mut Signals,
        common: &Common,
    ) -> Result<(Served, Option<Exit>), Problem> {
        let proxy = VcrProxy::serve(vcr.clone(), self.port)
            .await
            .map_err(Problem::usage)?;
        let redirect_argument = |word: &OsString| {
            word.to_str().map_or_else(
                || word.clone(),
                |text| routes.redirect_argument(text, proxy.url()).into(),
            )
        };
        let command: Vec<_> = self.command.iter().map(redirect_argument).collect();
        let code = serve(
            proxy.url(),
            routes.environment(vcr, proxy.url()),
            &command,
            signals,
            common,
        )
        .await;
        tokio::select! {
            _ = proxy.stop() => {}
            _ = signals.next() => return Err(Problem::incomplete("interrupted while requests were under way")),
        }
        let served = Served {
            command_exit_code: code?,
            unanswered: vcr.failed_requests(),
            requests_written: None,
        };
        let mut exit = served
            .command_exit_code
            .filter(|&code| code != 0)
            .map(Exit::Child);
        if !served.unanswered.is_empty() {
            let problem = Problem::incomplete(VcrError::Unanswered(served.unanswered.clone()));
            let reported = if vcr.player().is_some() {
                problem.with_help(self.how_to_record())
            } else {
                problem
            }
            .report();
            // A failure after a missing answer says nothing about what the command checks.
            exit = Some(reported);
        } else if exit.is_none() && !self.command.is_empty() && !vcr.was_asked() {
            exit = Some(
                Problem {
                    exit: Exit::NothingChecked,
                    ..Problem::usage(BYPASSED)
                }
                .report(),
            );
        }
        Ok((served, exit))
    }

    fn words(&self) -> Vec<String> {
        self.command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect()
    }

    /// The routes of a replay, which needs no URL.
    fn routes(&self) -> Result<Routes, Problem> {
        Routes::find(Path::new(""), &self.words(), BTreeMap::new(), &self.direct)
            .map_err(Problem::usage)
    }

    fn how_to_record(&self) -> String {
        let command = if self.command.is_empty() {
            ""
        } else {
            " -- COMMAND"
        };
        let cassette = shell_line(&[self.cassette.to_string_lossy()]);
        format!("record it with `chaintape vcr record --append --cassette {cassette}{command}`")
    }

    async fn play(&self) -> Result<Connection, Problem> {
        Source::Fixture {
            cassette: self.cassette.clone(),
        }
        .open()
        .await
        .map_err(|error| match error {
            CassetteError::Missing(_) => Problem::usage(error).with_help(self.how_to_record()),
            error => error.into(),
        })
    }
}

pub(super) async fn replay(args: ServeArgs, common: &Common) -> Result<Exit, Problem> {
    let (served, failure) = args
        .run(
            &args.play().await?.watched(),
            &args.routes()?,
            &mut Signals::catch()?,
            common,
        )
        .await?;
    served
        .print(common)
        .map(|()| failure.unwrap_or(Exit::Success))
}

pub(super) async fn record(args: RecordArgs, common: &Common) -> Result<Exit, Problem> {
    let mode = if args.append {
        RecordMode::Append
    } else {
        RecordMode::Replace
    };
    let (routes, mut nodes) = args
        .upstream
        .connect(&args.serve.words(), &args.serve.direct)?;
    nodes.asks_for_everything = args.no_cache;
    nodes.cache = (!args.no_cache && args.cache_size > 0).then(|| common.cache(args.cache_size));
    let connection = Connection::record(nodes, &args.serve.cassette, mode).await?;
    let vcr = connection.watched();
    let (mut served, failure) = args
        .serve
        .run(&vcr, &routes, &mut Signals::catch()?, common)
        .await?;
    let is_idle = !vcr.was_asked();
    let completeness = Completeness::whole_if(failure.is_none() && !is_idle);
    let name = args.serve.cassette.display();
    match connection
        .close(completeness)
        .map_err(Problem::incomplete)?
    {
        recording @ Some(Recording::Written { requests, .. }) => {
            served.requests_written = Some(requests);
            note_recording(recording.as_ref(), common);
        }
        _ if is_idle => note(format_args!("{name} is as it was")),
        _ => note(format_args!(
            "{name} was not written, as the run failed; --append continues from what was fetched"
        )),
    }
    served
        .print(common)
        .map(|()| failure.unwrap_or(Exit::Success))
}

pub(super) async fn prune(args: ServeArgs, common: &Common) -> Result<Exit, Problem> {
    let lock = args
        .cassette
        .exists()
        .then(|| CassetteLock::take(&args.cassette))
        .transpose()?;
    let connection = args.play().await?;
    let vcr = connection.watched();
    let mut signals = Signals::catch()?;
    let (served, failure) = args
        .run(&vcr, &args.routes()?, &mut signals, common)
        .await?;
    // A command may end well on a signal, without having asked for all that it needs.
    let failure = (signals.has_caught_one && !args.command.is_empty())
        .then_some(Exit::Incomplete)
        .or(failure);
    let Some((player, lock)) = vcr.player().zip(lock) else {
        return Ok(Exit::Incomplete);
    };
    let name = args.cassette.display();
    let used = player.used();
    if let Some(exit) = failure.or((used == 0).then_some(Exit::NothingChecked)) {
        note(format_args!(
            "{name} was not pruned, as the run failed, was interrupted or used nothing of it"
        ));
        return served.print(common).map(|()| exit);
    }
    connection.prune(lock).map_err(Problem::incomplete)?;
    if !common.quiet {
        note(format_args!(
            "kept {} in {name}, and dropped {}",
            count(used, "request"),
            player.cassette().len() - used
        ));
    }
    Served {
        requests_written: Some(used),
        ..served
    }
    .print(common)
    .map(|()| Exit::Success)
}
