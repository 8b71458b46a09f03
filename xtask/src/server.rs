use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::run;

/// A child process that listens on loopback. It is killed when dropped.
#[derive(Debug)]
pub struct Server {
    child: Child,
    has_children: bool,
    /// Its URL.
    pub url: String,
}

impl Server {
    /// Starts a program that prints its URL, or says where it listens as Anvil or Hardhat does.
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let child = child.with_context(|| {
            format!(
                "cannot start {:?}; `cargo xtask e2e` installs the tools",
                command.get_program()
            )
        })?;
        let mut server = Self {
            child,
            has_children: false,
            url: String::new(),
        };
        let output = BufReader::new(server.child.stdout.take().context("no stdout")?);
        let (sender, receiver) = mpsc::channel();
        // Reads to the end, or the program would block on a full pipe.
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let url = line
                    .strip_prefix("Listening on ")
                    .map(|address| format!("http://{address}"));
                let hardhat = line
                    .split_once("server at ")
                    .and_then(|(_, rest)| rest.split('\u{1b}').next());
                let url = url.or(hardhat.map(Into::into));
                if let Some(url) = url.or(line.starts_with("http://").then_some(line)) {
                    let _ = sender.send(url);
                }
            }
        });
        server.url = receiver
            .recv_timeout(Duration::from_secs(120))
            .with_context(|| format!("{:?} printed no URL", command.get_program()))?;
        Ok(server)
    }

    /// Marks it as one that must be asked to end, so that it ends its own children.
    pub(crate) fn with_children(mut self) -> Self {
        self.has_children = true;
        self
    }

    fn signal(&self, signal: &str) -> Result<()> {
        run(Command::new("kill").args(["-s", signal, &self.child.id().to_string()]))
    }

    /// Asks one JSON-RPC call.
    pub fn rpc(&self, method: &str, params: Value) -> Result<Value> {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut reply: Value = ureq::post(&self.url)
            .send_json(call)?
            .body_mut()
            .read_json()?;
        if let Some(error) = reply.get("error") {
            bail!("{method}: {error}");
        }
        Ok(reply["result"].take())
    }

    /// The counters of `archive-node` or `provider`.
    pub fn stats(&self) -> Result<Value> {
        let origin: Vec<_> = self.url.split('/').take(3).collect();
        Ok(ureq::get(format!("{}/stats", origin.join("/")))
            .call()?
            .body_mut()
            .read_json()?)
    }

    /// Sends it a signal, such as `TERM`, and waits for its end.
    pub fn stop(mut self, signal: &str) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.has_children = false;
        Ok(self.child.wait()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.has_children || self.signal("TERM").is_err() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
