//! What the managers share: a supervised node, and a way to ask it.

use std::{env, fmt, io, path::PathBuf, sync::Arc, time::Duration};

use chaintape_core::{ForkError, RpcCall, Secrets, Transport, TransportError};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{Process, ProcessError, ProcessSpec};

/// Makes a transport to the node at a URL.
pub type Connect = Arc<dyn Fn(&str) -> Result<Arc<dyn Transport>, TransportError> + Send + Sync>;

/// What to fork, and with which program.
#[derive(Clone)]
pub struct ForkConfig {
    /// The URL to fork. It goes on the node's command line, so it must hold no API key: give a
    /// proxy's URL.
    pub upstream: String,
    /// The block to fork at, where the node supports that. The default is the newest.
    pub block: Option<u64>,
    /// The port to listen on. The default is a free one.
    pub port: Option<u16>,
    /// The node's program, in place of its usual name on `PATH`.
    pub program: Option<PathBuf>,
    /// Further arguments for the program.
    pub arguments: Vec<String>,
    /// The time that the node may take to get ready.
    pub start_timeout: Duration,
    /// The function that makes a transport to the node.
    pub connect: Connect,
}

impl fmt::Debug for ForkConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForkConfig")
            .field("block", &self.block)
            .field("program", &self.program)
            .finish_non_exhaustive()
    }
}

pub(crate) fn failed(action: &str, cause: impl fmt::Display) -> ForkError {
    ForkError::Failed {
        action: action.into(),
        cause: cause.to_string(),
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    program: String,
    pub(crate) process: Process,
    pub(crate) url: String,
    transport: Option<Arc<dyn Transport>>,
    start_timeout: Duration,
    _home: TempDir,
}

impl Node {
    /// Starts a program. Unless the spec names a folder it gets an empty one, which is also its
    /// home, so that no cache, wallet or project of the user's changes what it does.
    pub(crate) fn spawn(
        mut spec: ProcessSpec,
        install: &str,
        config: &ForkConfig,
    ) -> Result<Self, ForkError> {
        let home = tempfile::tempdir().map_err(|error| failed("its start", error))?;
        if spec.folder.is_none() {
            spec.env.push(("HOME".into(), Some(home.path().into())));
            spec.folder = Some(home.path().into());
            if let Some(program) = spec
                .command
                .first_mut()
                .filter(|program| program.as_encoded_bytes().contains(&b'/'))
            {
                *program = std::path::absolute(&program)
                    .map_err(|error| failed("its start", error))?
                    .into();
            }
        }
        let is_secret = |(name, value): &(String, String)| {
            let mut secrets = Secrets::default();
            secrets.add_variable(name, value);
            name.contains("RPC_URL")
                || name == "RPC_HEADER"
                || secrets.scrub_message(value) != *value
        };
        let inherited = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        spec.env
            .extend(inherited.filter(is_secret).map(|(name, _)| (name, None)));
        let process = Process::spawn(&spec).map_err(|error| match error {
            ProcessError::Spawn { program, cause } if cause.kind() == io::ErrorKind::NotFound => {
                ForkError::Missing {
                    program,
                    install: install.into(),
                }
            }
            error => failed("its start", error),
        })?;
        Ok(Self {
            program: spec.program(),
            process,
            url: String::new(),
            transport: None,
            start_timeout: config.start_timeout,
            _home: home,
        })
    }

    pub(crate) fn listens_at(&mut self, url: String, config: &ForkConfig) -> Result<(), ForkError> {
        self.transport = Some((config.connect)(&url).map_err(|error| failed("its start", error))?);
        self.url = url;
        Ok(())
    }

    fn stopped(&self, cause: impl fmt::Display) -> ForkError {
        ForkError::Stopped {
            program: self.program.clone(),
            cause: cause.to_string(),
            output: self.process.output().tail(),
        }
    }

    pub(crate) async fn died(&self) -> ForkError {
        self.stopped(self.process.wait().await)
    }

    /// Waits for a step of the node's start. Fails if the node exits, or its start timeout passes.
    pub(crate) async fn starting<T>(
        &self,
        step: impl Future<Output = Option<T>>,
    ) -> Result<T, ForkError> {
        tokio::select! {
            biased;
            error = self.died() => Err(error),
            outcome = timeout(self.start_timeout, step) => match outcome {
                Ok(Some(value)) => Ok(value),
                Ok(None) => Err(self.died().await),
                Err(_) => Err(self.stopped(format_args!("was not ready within {:?}, its `start_timeout`", self.start_timeout))),
            },
        }
    }

    /// Polls `is_ready` until it returns true.
    pub(crate) async fn probe<F: Future<Output = bool>>(
        &self,
        is_ready: impl Fn() -> F,
    ) -> Result<(), ForkError> {
        self.starting(async {
            while !is_ready().await {
                sleep(Duration::from_millis(25)).await;
            }
            Some(())
        })
        .await
    }

    /// Polls a JSON-RPC method without parameters until the node returns a result.
    pub(crate) async fn wait_for_method(&self, method: &str) -> Result<(), ForkError> {
        self.probe(|| async { self.ask(method, json!([])).await.is_ok() })
            .await
    }

    pub(crate) fn transport(&self) -> Result<&dyn Transport, ForkError> {
        self.transport.as_deref().ok_or_else(not_started)
    }

    /// Calls a method. The inner error is the node's own message.
    pub(crate) async fn try_ask(
        &self,
        method: &str,
        params: Value,
    ) -> Result<Result<Value, String>, ForkError> {
        let reply = self
            .transport()?
            .call(RpcCall::new(method, params))
            .await
            .map_err(|error| failed(method, error))?;
        match reply.into_result() {
            Ok(result) => result
                .decode()
                .map(Ok)
                .map_err(|error| failed(method, error)),
            Err(error) => Ok(Err(error.message)),
        }
    }

    pub(crate) async fn ask(&self, method: &str, params: Value) -> Result<Value, ForkError> {
        self.try_ask(method, params)
            .await?
            .map_err(|message| failed(method, message))
    }
}

/// Fails unless the balance that was read back after funding is the one that was set.
pub(crate) fn check_funded<T: PartialEq + fmt::Display>(
    balance: T,
    wanted: T,
) -> Result<(), ForkError> {
    if balance == wanted {
        return Ok(());
    }
    Err(failed(
        "funding",
        format_args!("the balance is {balance}, not {wanted}"),
    ))
}

pub(crate) fn not_started() -> ForkError {
    failed("a request", "it has not been started")
}

/// The parts of `LocalForkManager` that are the same for every manager with a `node`.
pub(crate) trait HasNode {
    fn slot(&self) -> &Option<Node>;

    fn node(&self) -> Result<&Node, ForkError> {
        self.slot().as_ref().ok_or_else(not_started)
    }

    fn url(&self) -> &str {
        self.slot().as_ref().map_or("", |node| &node.url)
    }
}

pub(crate) async fn died(node: Option<&Node>) -> ForkError {
    match node {
        Some(node) => node.died().await,
        None => not_started(),
    }
}

pub(crate) async fn stop(node: Option<Node>) {
    if let Some(node) = node {
        node.process.stop().await;
    }
}
