//! Running a child process under a [`Guard`], with its output kept.
//!
//! One task supervises each child. It copies both output streams, samples the memory, and on
//! request sends SIGTERM and later SIGKILL. The child counts as ended only once the guard has
//! killed its descendants and the output is complete.

use std::{
    ffi::OsString, fmt, fs, io, os::unix::process::ExitStatusExt, path::PathBuf, process::Stdio,
    sync::Arc, time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::{mpsc, oneshot, watch},
    time::{Instant, interval, sleep_until, timeout},
};

use crate::{
    Captures, Cue, MAX_OUTPUT_BYTES, Output, Remote, exempt_loopback,
    guard::{Guard, pid_of},
    output::Stream,
    remote::{self, OWN_255, SSH_FAILED},
};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// What to run. It is never passed through a shell. `Debug` shows only the program.
#[derive(Clone, Default)]
pub struct ProcessSpec {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables to set, or with `None` to remove.
    pub env: Vec<(String, Option<OsString>)>,
    /// The working directory.
    pub folder: Option<PathBuf>,
    /// The bytes for standard input.
    pub stdin: Vec<u8>,
    /// The host to run on, if not this one. The folder and the program are then that host's.
    pub remote: Option<Remote>,
}

impl ProcessSpec {
    /// This program with these arguments.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn program(&self) -> String {
        self.command
            .first()
            .map(|program| program.to_string_lossy().into_owned())
            .unwrap_or_default()
    }
}

impl fmt::Debug for ProcessSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProcessSpec({})", self.program())
    }
}

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The process exited with this code.
    Code(i32),
    /// The process was killed by this signal.
    Signal(i32),
    /// The remote host could not be reached or could not start the process, or the connection was
    /// lost.
    Lost,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::Lost => f.write_str("could not be run on its host, or the connection was lost"),
        }
    }
}

/// Why a process did not do what was waited for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum ProcessError {
    #[error("cannot run {program}: {cause}; check that it is installed, and on PATH")]
    Spawn { program: String, cause: io::Error },
    #[error("{program} {ending} before {awaited}")]
    Ended {
        program: String,
        ending: Ending,
        awaited: String,
    },
}

#[derive(Debug, Default)]
struct State {
    streams: [Stream; 2],
    peak_memory: u64,
    /// How the process ended. It is set once all descendants are gone and the output is complete.
    ending: Option<Ending>,
}

/// A running child, in a process group of its own. Clones share it.
///
/// When it ends, or the last clone is dropped, or this program dies in any way, everything that it
/// started is killed.
#[derive(Debug, Clone)]
pub struct Process {
    program: Arc<str>,
    state: watch::Receiver<State>,
    stops: mpsc::UnboundedSender<()>,
}

impl Process {
    /// Starts the process. This needs a Tokio runtime.
    pub fn spawn(spec: &ProcessSpec) -> Result<Self, ProcessError> {
        let Some(host) = &spec.remote else {
            return Self::start(spec, spec.program(), false);
        };
        let script = remote::script(
            &spec.command,
            &spec.env,
            spec.folder.as_deref(),
            &spec.stdin,
        )
        .map_err(|cause| ProcessError::Spawn {
            program: spec.program(),
            cause,
        })?;
        Self::start(
            &ProcessSpec {
                stdin: script.into(),
                ..ProcessSpec::new(host.command())
            },
            spec.program(),
            true,
        )
    }

    fn start(spec: &ProcessSpec, name: String, is_remote: bool) -> Result<Self, ProcessError> {
        let error = |cause| ProcessError::Spawn {
            program: spec.program(),
            cause,
        };
        let (program, arguments) = spec
            .command
            .split_first()
            .ok_or_else(|| error(io::Error::other("the command is empty")))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command.stdin(if spec.stdin.is_empty() {
            Stdio::null()
        } else {
            Stdio::piped()
        });
        for (name, value) in &spec.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        exempt_loopback(&mut command);
        if let Some(folder) = &spec.folder {
            if !folder.is_dir() {
                return Err(error(io::Error::other(format!(
                    "there is no folder {}",
                    folder.display()
                ))));
            }
            command.current_dir(folder);
        }
        let guard = Guard::start().map_err(error)?;
        guard.adopt(&mut command);
        let mut child = command.spawn().map_err(error)?;

        let (remote_stop, remote_stop_requested) = oneshot::channel();
        if let Some(mut stdin) = child.stdin.take() {
            let input = spec.stdin.clone();
            // Write errors are ignored, since a child need not read all its input.
            tokio::spawn(async move {
                stdin.write_all(&input).await?;
                if remote_stop_requested.await.is_ok() {
                    stdin.write_all(b"\n").await
                } else {
                    Ok(())
                }
            });
        }
        let (sender, state) = watch::channel(State::default());
        let (stops, stop_requests) = mpsc::unbounded_channel();
        tokio::spawn(supervise(
            child,
            guard,
            is_remote.then_some(remote_stop),
            sender,
            stop_requests,
        ));
        Ok(Self {
            program: name.into(),
            state,
            stops,
        })
    }

    /// Waits for the process to end.
    pub async fn wait(&self) -> Ending {
        let mut state = self.state.clone();
        let ended = state.wait_for(|state| state.ending.is_some()).await;
        ended
            .ok()
            .and_then(|state| state.ending)
            .unwrap_or(Ending::Signal(Signal::KILL.as_raw()))
    }

    /// Sends SIGTERM, and kills the process if it has not ended after five seconds.
    pub async fn stop(&self) -> Ending {
        let _ = self.stops.send(());
        self.wait().await
    }

    /// Waits for a ready line on either stream, which may have been printed already. Fails at once
    /// if the process ends without it.
    pub async fn wait_for(&self, cue: &Cue) -> Result<Captures, ProcessError> {
        let mut state = self.state.clone();
        let mut cursors = [0; 2];
        let mut unfinished = [Vec::new(), Vec::new()];
        loop {
            let (new_bytes, ending) = {
                let state = state.borrow_and_update();
                (
                    [0, 1].map(|index| state.streams[index].since(&mut cursors[index])),
                    state.ending,
                )
            };
            for (text, new_bytes) in unfinished.iter_mut().zip(new_bytes) {
                // Only whole lines are matched, or a port could be read before its last digit.
                let whole = new_bytes
                    .iter()
                    .rposition(|&byte| byte == b'\n')
                    .map_or(0, |newline| text.len() + newline + 1);
                text.extend(new_bytes);
                let whole = if ending.is_some() || text.len() > MAX_OUTPUT_BYTES {
                    text.len()
                } else {
                    whole
                };
                if let Some(captures) = String::from_utf8_lossy(&text[..whole])
                    .lines()
                    .find_map(|line| cue.find(line))
                {
                    return Ok(captures);
                }
                text.drain(..whole);
            }
            if ending.is_some() || state.changed().await.is_err() {
                return Err(ProcessError::Ended {
                    program: self.program.to_string(),
                    ending: self.wait().await,
                    awaited: cue.to_string(),
                });
            }
        }
    }

    /// The process's output so far.
    pub fn output(&self) -> Output {
        let [stdout, stderr] = &self.state.borrow().streams;
        Output {
            stdout: stdout.since(&mut 0),
            stderr: stderr.since(&mut 0),
            is_cut: stdout.is_cut(),
        }
    }

    /// The peak resident memory that was sampled, in bytes, without the children's. It is 0 where
    /// the system does not report it.
    pub fn peak_memory(&self) -> u64 {
        self.state.borrow().peak_memory
    }
}

/// Runs until the child has ended. A remote process is stopped through `remote_stop`, and not with
/// a signal.
async fn supervise(
    mut child: Child,
    mut guard: Guard,
    mut remote_stop: Option<oneshot::Sender<()>>,
    state: watch::Sender<State>,
    mut stops: mpsc::UnboundedReceiver<()>,
) {
    let stdout = copy(child.stdout.take(), 0, state.clone());
    let stderr = copy(child.stderr.take(), 1, state.clone());
    let copying = tokio::spawn(async { tokio::join!(stdout, stderr) });
    let pid = pid_of(&child);
    let mut samples = interval(Duration::from_millis(200));
    let mut deadline = None;
    let is_remote = remote_stop.is_some();
    let status = loop {
        tokio::select! {
            status = child.wait() => break status.ok(),
            request = stops.recv(), if deadline.is_none() => {
                if let Some(remote_stop) = remote_stop.take() {
                    let _ = remote_stop.send(());
                } else {
                    guard.signal(Signal::TERM).await;
                    if let Some(pid) = pid.filter(|&pid| !guard.leads(pid)) {
                        let _ = kill_process(pid, Signal::TERM);
                    }
                }
                // With every handle gone, nobody waits for a clean stop.
                deadline = Some(Instant::now() + if request.is_some() { GRACE } else { Duration::ZERO });
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                let _ = child.start_kill();
                break child.wait().await.ok();
            }
            _ = samples.tick(), if !is_remote => {
                let peak = pid.and_then(peak_memory_of).unwrap_or(0);
                state.send_if_modified(|state| {
                    state.peak_memory = state.peak_memory.max(peak);
                    false
                });
            }
        }
    };
    guard.finish().await;
    // Only a process that has hidden from the guard can still hold the pipes.
    let _ = timeout(Duration::from_secs(2), copying).await;
    let ending = status.and_then(|status| {
        status
            .code()
            .map(Ending::Code)
            .or(status.signal().map(Ending::Signal))
    });
    let is_lost = is_remote
        && ending == Some(Ending::Code(SSH_FAILED))
        && !String::from_utf8_lossy(&state.borrow().streams[1].since(&mut 0)).contains(OWN_255);
    let ending = if is_lost { Some(Ending::Lost) } else { ending };
    state
        .send_modify(|state| state.ending = ending.or(Some(Ending::Signal(Signal::KILL.as_raw()))));
}

async fn copy(source: Option<impl AsyncRead + Unpin>, index: usize, state: watch::Sender<State>) {
    let Some(mut source) = source else { return };
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = source.read(&mut buffer).await {
        state.send_modify(|state| state.streams[index].push(&buffer[..length]));
    }
}

fn peak_memory_of(pid: Pid) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
