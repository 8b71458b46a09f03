use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Result;
use tempfile::TempDir;

use crate::run;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A PostgreSQL server with an empty database, on a free loopback port. It is stopped when dropped.
#[derive(Debug)]
pub struct Postgres {
    folder: TempDir,
    /// Its URL.
    pub url: String,
}

impl Postgres {
    /// Starts one, from Debian's layout or else from `PATH`.
    pub fn start() -> Result<Self> {
        Self::start_with(|_| Ok(()))
    }

    /// Starts one that takes only TLS, with a certificate for 127.0.0.1 alone.
    pub fn start_with_tls() -> Result<Self> {
        Self::start_with(|server| {
            let new_key = [
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-nodes",
            ];
            let certify = |words: &str| {
                run(server
                    .program("openssl")
                    .args(new_key)
                    .args(words.split(' '))
                    .stderr(Stdio::null()))
            };
            certify("-subj /CN=authority -keyout root.key -out root.crt")?;
            certify(
                "-subj /CN=server -keyout data/server.key -out data/server.crt -CA root.crt -CAkey root.key \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
            )?;
            fs::write(
                server.folder.path().join("data/postgresql.auto.conf"),
                "ssl = on",
            )?;
            Ok(fs::write(
                server.folder.path().join("data/pg_hba.conf"),
                "hostssl all all 127.0.0.1/32 trust",
            )?)
        })
    }

    /// The certificate of the authority behind [`start_with_tls`](Self::start_with_tls).
    pub fn root_certificate(&self) -> PathBuf {
        self.folder.path().join("root.crt")
    }

    /// Its URL by way of its Unix socket.
    pub fn socket_url(&self) -> String {
        self.url.replace(
            "127.0.0.1",
            &self.folder.path().display().to_string().replace('/', "%2F"),
        )
    }

    fn start_with(configure: impl FnOnce(&Self) -> Result<()>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        if folder.path().metadata()?.uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let server = Self {
            folder,
            url: format!("postgres://tester@127.0.0.1:{port}/postgres"),
        };
        run(server.program("initdb").args([
            "--no-sync",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--username=tester",
        ]))?;
        configure(&server)?;
        let options = format!(
            "-p {port} -h 127.0.0.1 -k '{}' -F",
            server.folder.path().display()
        );
        run(server
            .program("pg_ctl")
            .args(["start", "--wait", "--log=log", "-o", &options]))?;
        Ok(server)
    }

    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten();
        let installed = versions
            .map(|version| version.path().join("bin").join(name))
            .filter(|path| path.exists())
            .max();
        let mut command = Command::new(installed.unwrap_or_else(|| PathBuf::from(name)));
        command
            .current_dir(&self.folder)
            .env("PGDATA", self.folder.path().join("data"))
            .stdout(Stdio::null());
        if self
            .folder
            .path()
            .metadata()
            .is_ok_and(|folder| folder.uid() == NOBODY)
        {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self
            .program("pg_ctl")
            .args(["stop", "--mode=immediate"])
            .status();
    }
}
