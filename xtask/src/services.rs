//! sshd and InfluxDB, each on a free loopback port.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::run;

/// A server with a folder of its own. It is killed when dropped.
#[derive(Debug)]
pub struct Service {
    child: Child,
    /// Its files.
    pub folder: TempDir,
    /// Its port.
    pub port: u16,
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Service {
    fn start(command: &mut Command, folder: TempDir, port: u16) -> Result<Self> {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let service = Self {
            child: child.with_context(|| format!("cannot start {:?}", command.get_program()))?,
            folder,
            port,
        };
        let listens = |_| {
            TcpStream::connect(("127.0.0.1", port))
                .inspect_err(|_| sleep(Duration::from_millis(50)))
                .is_ok()
        };
        ensure!(
            (0..1200).any(listens),
            "{:?} never listened",
            command.get_program()
        );
        Ok(service)
    }

    /// An sshd that lets the current user in with the file `key`, and whose own key is in `known_hosts`.
    pub fn sshd() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let port = free_port()?;
        for name in ["host", "key"] {
            run(Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f", name])
                .current_dir(&folder))?;
        }
        let path = folder.path().display().to_string();
        let host_key = fs::read_to_string(folder.path().join("host.pub"))?;
        fs::write(
            folder.path().join("known_hosts"),
            format!("[127.0.0.1]:{port} {host_key}"),
        )?;
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {path}/host\nAuthorizedKeysFile {path}/key.pub\nPidFile none\nStrictModes no\nPasswordAuthentication no\n"
        );
        fs::write(folder.path().join("sshd_config"), settings)?;
        // Only root's sshd needs this folder, and only root can make it.
        let _ = fs::create_dir_all("/run/sshd");
        Self::start(
            Command::new("/usr/sbin/sshd").args(["-D", "-f", &format!("{path}/sshd_config")]),
            folder,
            port,
        )
    }

    /// An InfluxDB 1 with the database `tests`.
    pub fn influxdb() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let port = free_port()?;
        let settings = format!(
            "reporting-enabled = false\nreporting-disabled = true\nbind-address = '127.0.0.1:{}'\n[meta]\ndir = 'meta'\n\
             [data]\ndir = 'data'\nwal-dir = 'wal'\n[monitor]\nstore-enabled = false\n[http]\nbind-address = '127.0.0.1:{port}'\n",
            free_port()?
        );
        fs::write(folder.path().join("influxdb.conf"), settings)?;
        let service = Self::start(
            Command::new("influxd")
                .args(["-config", "influxdb.conf"])
                .current_dir(folder.path()),
            folder,
            port,
        )?;
        service.query("CREATE DATABASE tests").map(|_| service)
    }

    /// The result of one InfluxQL statement.
    pub fn query(&self, statement: &str) -> Result<Value> {
        let mut answer = ureq::post(format!("http://127.0.0.1:{}/query", self.port))
            .send_form([("db", "tests"), ("q", statement)])?;
        Ok(answer.body_mut().read_json::<Value>()?["results"][0].take())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
