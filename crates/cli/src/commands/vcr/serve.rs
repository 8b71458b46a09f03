use std::{ffi::OsString, path::PathBuf};

use chaintape_core::text::count;
use chaintape_vcr::{CassetteError, Player, RecordMode, Recorder, Vcr, VcrError, VcrProxy};

use crate::{
    args::{Common, UpstreamArgs},
    child::{Served, Signals, serve},
    exit::{Exit, Problem},
    terminal::{note, shell_line},
};

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The cassette; a name that ends in .zst is compressed
    #[arg(long, value_name = "FILE", value_parser = crate::args::file)]
    cassette: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Run this with RPC_URL and ETH_RPC_URL set, and {rpc_url} replaced [default: print the URL, and serve until a signal]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(crate) struct RecordArgs {
    /// Add to the cassette, and continue a recording that did not finish
    #[arg(long)]
    append: bool,
    #[command(flatten)]
    serve: ServeArgs,
    #[command(flatten)]
    upstream: UpstreamArgs,
}

impl ServeArgs {
    /// Serves until the client is done. The exit is that of a run that failed, which has been explained.
    async fn run(&self, vcr: &Vcr, signals: &mut Signals, common: &Common) -> Result<(Served, Option<Exit>), Problem> {
        let proxy = VcrProxy::serve(vcr.clone(), self.port).await.map_err(Problem::usage)?;
        let code = serve(proxy.url(), &self.command, signals, common).await;
        tokio::select! {
            _ = proxy.stop() => {}
            _ = signals.next() => return Err(Problem::incomplete("interrupted while requests were under way")),
        }
        let served = Served { command_exit_code: code?, unanswered: vcr.lapses(), requests_written: None };
        let mut exit = served.command_exit_code.filter(|&code| code != 0).map(Exit::Passed);
        if !served.unanswered.is_empty() {
            let problem = Problem::incomplete(VcrError::Unanswered(served.unanswered.clone()));
            let reported =
                if vcr.player().is_some() { problem.with_help(self.how_to_record()) } else { problem }.report();
            exit = exit.or(Some(reported));
        }
        Ok((served, exit))
    }

    fn how_to_record(&self) -> String {
        let command = if self.command.is_empty() { "" } else { " -- COMMAND" };
        let cassette = shell_line(&[self.cassette.to_string_lossy()]);
        format!("record it with `chaintape vcr record --append --upstream URL --cassette {cassette}{command}`")
    }

    fn playing(&self, player: Result<Player, CassetteError>) -> Result<Vcr, Problem> {
        player.map(Vcr::from).map_err(|error| match error {
            CassetteError::Missing(_) => Problem::usage(error).with_help(self.how_to_record()),
            error => error.into(),
        })
    }
}

pub(super) async fn replay(args: ServeArgs, common: &Common) -> Result<Exit, Problem> {
    let (served, failure) =
        args.run(&args.playing(Player::open(&args.cassette))?, &mut Signals::catch()?, common).await?;
    served.print(common).map(|()| failure.unwrap_or(Exit::Success))
}

pub(super) async fn record(args: RecordArgs, common: &Common) -> Result<Exit, Problem> {
    let (cassette, mode) = (&args.serve.cassette, if args.append { RecordMode::Append } else { RecordMode::Replace });
    let vcr = Vcr::from(Recorder::start(args.upstream.connect()?, cassette, mode).await?);
    let (mut served, failure) = args.serve.run(&vcr, &mut Signals::catch()?, common).await?;
    let Some(recorder) = vcr.recorder() else { return Ok(Exit::Incomplete) };
    let (name, is_idle) = (cassette.display(), failure.is_none() && recorder.is_empty() && !args.append);
    if is_idle {
        note("warning: no request reached the proxy; does the client take its URL from RPC_URL or ETH_RPC_URL?");
    }
    if failure.is_some() {
        recorder.abandon();
        note(format_args!("{name} was not written, as the run failed; --append continues from what was fetched"));
    } else if is_idle && cassette.exists() {
        recorder.abandon();
        note(format_args!("{name} is as it was"));
    } else {
        let requests = *served.requests_written.insert(recorder.finish().map_err(Problem::incomplete)?);
        if !common.quiet {
            note(format_args!("recorded {} to {name}", count(requests, "request")));
        }
    }
    served.print(common).map(|()| failure.unwrap_or(Exit::Success))
}

pub(super) async fn prune(args: ServeArgs, common: &Common) -> Result<Exit, Problem> {
    let (vcr, mut signals) = (args.playing(Player::open_to_prune(&args.cassette))?, Signals::catch()?);
    let (served, failure) = args.run(&vcr, &mut signals, common).await?;
    // A command may end well on a signal, without having asked for all that it needs.
    let failure = failure.or((signals.has_caught_one && !args.command.is_empty()).then_some(Exit::Incomplete));
    let Some(player) = vcr.player() else { return Ok(Exit::Incomplete) };
    let (name, used) = (args.cassette.display(), player.used());
    if let Some(exit) = failure.or((used == 0).then_some(Exit::NothingChecked)) {
        note(format_args!("{name} was not pruned, as the run failed, was interrupted or used nothing of it"));
        return served.print(common).map(|()| exit);
    }
    player.prune().map_err(Problem::incomplete)?;
    if !common.quiet {
        note(format_args!("kept {} in {name}, and dropped {}", count(used, "request"), player.cassette().len() - used));
    }
    Served { requests_written: Some(used), ..served }.print(common).map(|()| Exit::Success)
}
