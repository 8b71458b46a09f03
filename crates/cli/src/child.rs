//! Serves a URL to the user's command, or to any client until a signal arrives.

use std::{
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
};

use chaintape_forks::{Guard, exempt_loopback};
use chaintape_vcr::FailedRequest;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tokio::{
    process::Command,
    signal::unix::{self, SignalKind},
};

use crate::{
    common::Common,
    exit::Problem,
    terminal::{output, output_versioned},
};

/// What `--json` prints once the serving has ended.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Served {
    pub(crate) command_exit_code: Option<u8>,
    pub(crate) unanswered: Vec<FailedRequest>,
    /// The number of requests in the cassette, if it was written.
    pub(crate) requests_written: Option<usize>,
}

impl Served {
    pub(crate) fn print(&self, common: &Common) -> Result<(), Problem> {
        if common.json {
            output_versioned(self)
        } else {
            Ok(())
        }
    }
}

/// A handler of SIGINT and SIGTERM, which catches them from its creation on.
pub(crate) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    pub(crate) has_caught_one: bool,
}

impl Signals {
    pub(crate) fn catch() -> Result<Self, Problem> {
        let catch = |kind| {
            unix::signal(kind)
                .map_err(|error| Problem::incomplete(format!("cannot catch signals: {error}")))
        };
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            has_caught_one: false,
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let signal = tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        };
        self.has_caught_one = true;
        signal
    }
}

/// Runs `command` against `url` and returns its exit code. With no command, prints the URL and waits for a signal.
pub(crate) async fn serve(
    url: &str,
    variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    command: &[OsString],
    signals: &mut Signals,
    common: &Common,
) -> Result<Option<u8>, Problem> {
    let Some((program, arguments)) = command.split_first() else {
        output(|out| writeln!(out, "{url}"))?;
        signals.next().await;
        return Ok(None);
    };
    let with_url = |argument: &OsString| {
        argument.to_str().map_or_else(
            || argument.clone(),
            |text| {
                text.replace("{rpc_url}", url)
                    .replace("{ws_url}", &url.replacen("http", "ws", 1))
                    .into()
            },
        )
    };
    let uncached = chaintape_runner::client_argument(command);
    let mut command = Command::new(program);
    command
        .args(arguments.iter().map(with_url))
        .args(uncached)
        .envs(variables)
        .env_remove("RPC_HEADER");
    if common.json {
        command.stdout(io::stderr());
    }
    let guard = Guard::start().map_err(Problem::incomplete)?;
    exempt_loopback(&mut command);
    guard.mark(&mut command);
    let name = program.to_string_lossy();
    let mut child = command.kill_on_drop(true).spawn().map_err(|error| {
        Problem::usage(format!("cannot run {name}: {error}"))
            .with_help("check that it is installed, and on PATH")
    })?;
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status.map_err(|error| Problem::incomplete(format!("lost {name}: {error}")))?;
                guard.finish().await;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(Some(code.map_or(1, |code| code as u8)));
            }
            signal = signals.next() => {
                // A terminal has sent its Ctrl-C to the command already.
                let has_it = signal == Signal::INT && io::stdin().is_terminal();
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).filter(|_| !has_it) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }
}
