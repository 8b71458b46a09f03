//! Running a process on another host, through the system's `ssh`.
//!
//! The script to run is sent over the connection's standard input, so no environment variable
//! appears among a process's arguments. That input then stays open: a line on it asks for a clean
//! stop, and its end kills whatever is left.

use std::{
    ffi::OsString,
    fmt::Write,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// ssh's exit code for its own failures. If the remote command exits with it, the script prints
/// [`OWN_255`].
pub(crate) const SSH_FAILED: i32 = 255;
pub(crate) const OWN_255: &str = "chaintape: the command itself exited with 255\n";

/// The remote command, which reads the script and runs it. Any login shell can run this, and `read`
/// leaves the rest of the input alone.
const BOOTSTRAP: &str = r#"exec sh -c 'IFS= read -r script && eval "$(printf %b "$script")"'"#;

/// A host that `ssh` can log in to without asking anything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Remote {
    /// A name, an address, or an alias of the user's ssh configuration.
    pub address: String,
    /// The user to log in as.
    pub user: Option<String>,
    /// The port of the ssh server.
    pub port: Option<u16>,
    /// The file of the private key.
    pub identity: Option<PathBuf>,
    /// Further options, each as `ssh -o` takes it.
    pub options: Vec<String>,
    /// A reverse tunnel: a port on the host's loopback, and the local port that it leads to.
    pub tunnel: Option<(u16, u16)>,
}

impl Remote {
    pub(crate) fn command(&self) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["ssh".into(), "-T".into()];
        // ssh uses the first value of a repeated option, so the user's come first.
        let own = [
            "BatchMode=yes",
            "ConnectTimeout=20",
            "ServerAliveInterval=15",
            "ExitOnForwardFailure=yes",
            "LogLevel=ERROR",
        ];
        let options = self
            .options
            .iter()
            .map(String::as_str)
            .chain(own)
            .map(|option| ("-o", Some(option.into())));
        let tunnel = self
            .tunnel
            .map(|(there, here)| format!("127.0.0.1:{there}:127.0.0.1:{here}").into());
        let given = [
            ("-l", self.user.clone().map(Into::into)),
            ("-p", self.port.map(|port| port.to_string().into())),
            ("-i", self.identity.clone().map(Into::into)),
            ("-R", tunnel),
        ];
        words.extend(
            options
                .chain(given)
                .filter_map(|(flag, value)| Some([flag.into(), value?]))
                .flatten(),
        );
        words.extend(["--", &self.address, BOOTSTRAP].map(Into::into));
        words
    }
}

/// Escapes bytes onto one line, for `printf %b`.
fn escaped(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, &byte| {
        let _ = if byte.is_ascii_alphanumeric() {
            write!(text, "{}", char::from(byte))
        } else {
            write!(text, "\\0{byte:03o}")
        };
        text
    })
}

/// Builds the one-line script that runs the command on the host. sshd has made the shell the leader
/// of a session and of a process group. Programs such as `timeout` leave the group, so the whole
/// session is signalled where `pkill` can.
pub(crate) fn script(
    command: &[OsString],
    env: &[(String, Option<OsString>)],
    folder: Option<&Path>,
    stdin: &[u8],
) -> io::Result<String> {
    let quote = |word: &[u8]| {
        shlex::bytes::try_quote(word)
            .map(|quoted| quoted.into_owned())
            .map_err(io::Error::other)
    };
    let mut start = Vec::new();
    for (name, value) in env {
        if name.is_empty()
            || name.starts_with(|c: char| c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(io::Error::other(format!(
                "a shell cannot set the variable `{name}`"
            )));
        }
        start.extend(match value {
            Some(value) => [
                b"export ",
                name.as_bytes(),
                b"=",
                &quote(value.as_bytes())?[..],
                b"\n",
            ]
            .concat(),
            None => format!("unset {name}\n").into(),
        });
    }
    start.extend(b"set --");
    for word in command {
        start.extend([b" ", &quote(word.as_bytes())?[..]].concat());
    }
    if let Some(folder) = folder {
        start.extend(
            [
                b"\ncd -- ",
                &quote(folder.as_os_str().as_bytes())?[..],
                b" || exit 255",
            ]
            .concat(),
        );
    }
    let input = if stdin.is_empty() {
        ":".into()
    } else {
        format!("printf %b '{}'", escaped(stdin))
    };
    let run = format!(
        r#"
command -v -- "$1" >/dev/null || {{ printf 'there is no program %s\n' "$1" >&2; exit 255; }}
exec 3<&0 4>&2 2>/dev/null
trap : TERM
signal() {{ pkill -"$1" -s $$ || kill -s "$1" -- -$$; }}
(trap '' TERM HUP; read -r _ <&3 && signal TERM && sleep 5; signal KILL) >/dev/null 4>&- &
{input} | (exec "$@" 2>&4 3<&- 4>&-)
set -- $?
(trap '' TERM HUP; while kill -s 0 $$; do sleep 0.02 || sleep 1; done; signal KILL) >/dev/null 4>&- &
[ "$1" != 255 ] || printf '{OWN_255}' >&4
exit "$1""#
    );
    Ok(escaped(&[&start, run.as_bytes()].concat()) + "\n")
}
