//! The process guard, which kills a child and all its descendants when the owner drops it or dies.
//!
//! A program cannot clean up after its own SIGKILL, so a separate shell, `guard.sh`, does that. It
//! starts before the child, as the leader of the process group that the child joins. It then blocks
//! on a pipe whose other end only this program holds. The system closes that end however this
//! program ends.
//!
//! A descendant can leave the group, as with `setsid`. So the child also gets a uniquely named
//! environment variable, the *mark*, which its descendants inherit. When the pipe closes, the guard
//! kills every process that `/proc` shows with the mark, repeats that until none is left, and last
//! kills the group. Without `/proc`, only the group is killed.

use std::{io, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

const SCRIPT: &str = include_str!("guard.sh");

/// Kills a child and its descendants when it is dropped, or when this program dies. It starts
/// before the child, so no child is ever unguarded.
#[derive(Debug)]
pub struct Guard {
    leader: Child,
    group: Option<Pid>,
    mark: String,
}

impl Guard {
    /// Starts the guard process, as the leader of a new process group.
    pub fn start() -> io::Result<Self> {
        let mark = format!(
            "CHAINTAPE_CHILD_{:032X}",
            fastrand::u128(..) ^ u128::from(std::process::id())
        );
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SCRIPT, "chaintape-guard", &mark])
            .env_clear()
            .envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C")])
            .process_group(0);
        let leader = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            group: pid_of(&leader),
            leader,
            mark,
        })
    }

    pub(crate) fn adopt(&self, command: &mut Command) {
        self.mark(command.process_group(Pid::as_raw(self.group)));
    }

    /// Guards a command that must stay in this process group, to keep the terminal. That works on
    /// Linux only.
    pub fn mark(&self, command: &mut Command) {
        command.env(&self.mark, "1");
    }

    pub(crate) async fn signal(&mut self, signal: Signal) {
        // The guard closes its output once it ignores signals, and must not be signalled before
        // that.
        if let Some(mut output) = self.leader.stdout.take() {
            let _ = output.read_u8().await;
        }
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
    }

    pub(crate) fn leads(&self, child: Pid) -> bool {
        rustix::process::getpgid(Some(child)).ok() == self.group
    }

    /// Kills the child and its descendants, and waits until that is done. Dropping the guard does
    /// the same without waiting.
    pub async fn finish(mut self) {
        // `wait` closes the guard's input, which sets it off.
        let _ = self.leader.wait().await;
    }
}

pub(crate) fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
