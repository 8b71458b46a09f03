//! The `command` kind of test: a program, with any processes that it needs in the background.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use chaintape_forks::{Cue, Ending, MAX_OUTPUT_BYTES, Process, ProcessSpec};
use futures::future::{pending, select_all};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Mode, Pass, Routes, TestContext, TestError, TestKind, Upstream, client_argument,
    values::{Pattern, Seconds},
    variables::substitute,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const MEASURE_MARK: &str = "chaintape-measure ";

type Variables = BTreeMap<String, String>;

#[derive(Debug)]
pub(crate) struct CommandTest {
    pub(crate) command: Vec<String>,
    pub(crate) env: Variables,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) stdin: String,
    pub(crate) exit_code: i32,
    pub(crate) stdout_matches: Option<Pattern>,
    pub(crate) stderr_matches: Option<Pattern>,
    pub(crate) background: Vec<Background>,
    pub(crate) host: Option<String>,
    /// URLs by name, in addition to the endpoints of the command's project.
    pub(crate) upstreams: Variables,
    pub(crate) direct: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Background {
    name: Option<String>,
    command: Vec<String>,
    #[serde(default)]
    env: Variables,
    cwd: Option<PathBuf>,
    pub(crate) host: Option<String>,
    /// The output to wait for before the next process starts.
    ready: Option<Wait>,
    /// The output to wait for after the test's command has passed.
    until: Option<Wait>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "WaitFields")]
struct Wait {
    cue: Cue,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitFields {
    line: Option<Pattern>,
    event: Option<Value>,
    capture: Option<Variables>,
    timeout: Option<Seconds>,
}

impl TryFrom<WaitFields> for Wait {
    type Error = &'static str;

    fn try_from(fields: WaitFields) -> Result<Self, Self::Error> {
        let cue = match (fields.line, fields.event, fields.capture) {
            (Some(line), None, None) => Cue::Line(line.0),
            (None, Some(fields), capture) => Cue::Event {
                fields,
                capture: capture.unwrap_or_default(),
            },
            _ => return Err("wait for either a `line`, or an `event` with its `capture`"),
        };
        Ok(Self {
            cue,
            timeout: fields.timeout.map_or(DEFAULT_WAIT, |seconds| seconds.0),
        })
    }
}

impl Wait {
    async fn on(&self, name: &str, process: &Process) -> Result<Variables, TestError> {
        match timeout(self.timeout, process.wait_for(&self.cue)).await {
            Ok(Ok(captures)) => Ok(captures),
            Ok(Err(_)) => Err(error_for(
                process.wait().await,
                format!("{name} {} before {}", process.wait().await, self.cue),
            )),
            Err(_) => Err(TestError::Failed(format!(
                "{name} did not print {} within {:?}",
                self.cue, self.timeout
            ))),
        }
    }
}

/// Returns the error for a process that ended badly. A lost host leaves the test incomplete, not
/// failed.
fn error_for(ending: Ending, message: String) -> TestError {
    if ending == Ending::Lost {
        TestError::Incomplete(message)
    } else {
        TestError::Failed(message)
    }
}

/// Emits the measures in `stdout`: lines of the form `chaintape-measure NAME=VALUE`, and the
/// matches of the test's patterns.
fn take_measures(context: &TestContext, stdout: &str) -> Result<(), TestError> {
    let marked = stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix(MEASURE_MARK))
        .map(|rest| rest.split_once('=').unwrap_or((rest, "")));
    let patterns = context
        .test()
        .measures
        .iter()
        .filter_map(|(name, rule)| Some((name.as_str(), &rule.pattern.as_ref()?.0)));
    let matched = patterns.flat_map(|(name, pattern)| {
        pattern
            .captures_iter(stdout)
            .filter_map(move |found| Some((name, found.get(1)?.as_str())))
    });
    marked.chain(matched).try_for_each(|(name, value)| {
        context.measure(name.trim(), value.trim().parse().unwrap_or(f64::NAN))
    })
}

/// Describes one process of the test. The `variables` go into its environment, and replace
/// `${NAME}` in its arguments.
fn spec(
    context: &TestContext,
    command: &[String],
    own: &Variables,
    (cwd, host): (Option<&PathBuf>, Option<&String>),
    variables: &Variables,
) -> Result<ProcessSpec, TestError> {
    let mut variables = variables.clone();
    let mut remote = host.map(|host| context.host(host)).transpose()?;
    if let Some(remote) = &mut remote {
        variables.remove("CHAINTAPE_TEMP");
        // The proxy listens on this machine's loopback, so the remote host reaches it through a
        // tunnel.
        if let Some(here) = variables.get("RPC_URL").and_then(|url| {
            url.split_once("://127.0.0.1:")?
                .1
                .trim_end_matches('/')
                .parse()
                .ok()
        }) {
            let (there, _) = *remote.tunnel.insert((fastrand::u16(10_000..20_000), here));
            let [here, there] = [here, there].map(|port| format!("127.0.0.1:{port}"));
            variables
                .values_mut()
                .for_each(|value| *value = value.replace(&here, &there));
        }
    }
    let fill = |text: &str| substitute(text, |name| variables.get(name).cloned());
    let mut words: Vec<_> = command.iter().map(|word| fill(word)).collect();
    context.hide_keys_of(&words, cwd.map(PathBuf::as_path));
    words.extend(
        client_argument(&words)
            .filter(|_| variables.contains_key("RPC_URL"))
            .map(String::from),
    );
    let mut spec = match remote {
        Some(_) => ProcessSpec {
            folder: cwd.cloned(),
            remote,
            ..ProcessSpec::new(words)
        },
        None => context.process(words, cwd.map(PathBuf::as_path)),
    };
    spec.env.extend(
        variables
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.into()))),
    );
    for (name, value) in own {
        spec.env.push((
            name.clone(),
            Some(context.expand(name, &fill(value))?.into()),
        ));
    }
    Ok(spec)
}

/// Resolves when a background process ends badly.
async fn first_crash(running: &[(String, Process)]) -> TestError {
    let crash = |(name, process): &(String, Process)| {
        let name = name.clone();
        let process = process.clone();
        Box::pin(async move {
            match process.wait().await {
                Ending::Code(0) => pending().await,
                ending => error_for(ending, format!("the background process {name} {ending}")),
            }
        })
    };
    if running.is_empty() {
        pending().await
    } else {
        select_all(running.iter().map(crash)).await.0
    }
}

impl CommandTest {
    fn routes(&self, context: &TestContext) -> Result<Routes, TestError> {
        let named = self
            .upstreams
            .iter()
            .map(|(name, url)| (name.clone(), Upstream::at(url)));
        let root = Some((String::new(), context.test().upstream.clone()))
            .filter(|(_, own)| *own != Upstream::default());
        let folder = context.root().join(
            self.cwd
                .as_deref()
                .filter(|_| self.host.is_none())
                .unwrap_or(Path::new("")),
        );
        let settings = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let command: Vec<_> = self.command.iter().cloned().chain(settings).collect();
        Routes::find(&folder, &command, named.chain(root).collect(), &self.direct)
    }
}

#[async_trait]
impl TestKind for CommandTest {
    fn name(&self) -> &'static str {
        "command"
    }

    fn outside_inputs(&self) -> Option<Vec<PathBuf>> {
        let background = self
            .background
            .iter()
            .map(|background| (&background.cwd, &background.command));
        let commands = [(&self.cwd, &self.command)].into_iter().chain(background);
        let paths = commands.flat_map(|(cwd, words)| {
            words
                .iter()
                .flat_map(|word| word.split([' ', '=']))
                .map(|word| cwd.clone().unwrap_or_default().join(word))
        });
        Some(paths.collect())
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let mut variables = context.variables();
        let is_forked = context.mode() == Mode::Fork && context.test().chain.is_some();
        if is_forked {
            variables.extend(
                context
                    .fork(None)
                    .await?
                    .variables(&Routes::default())
                    .await?,
            );
        } else if context.names_a_service() || !self.upstreams.is_empty() {
            let routes = self.routes(context)?;
            variables.extend(
                context
                    .environment_with(Some(routes.clone()))
                    .await?
                    .variables(&routes)
                    .await?,
            );
        }
        let mut running = Vec::new();
        for background in &self.background {
            let name = background
                .name
                .as_ref()
                .or(background.command.first())
                .cloned()
                .unwrap_or_default();
            let process = context.spawn(
                &name,
                &spec(
                    context,
                    &background.command,
                    &background.env,
                    (background.cwd.as_ref(), background.host.as_ref()),
                    &variables,
                )?,
            )?;
            if let Some(ready) = &background.ready {
                variables.extend(ready.on(&name, &process).await?);
            }
            running.push((name, process));
        }

        let main = ProcessSpec {
            stdin: self.stdin.clone().into(),
            ..spec(
                context,
                &self.command,
                &self.env,
                (self.cwd.as_ref(), self.host.as_ref()),
                &variables,
            )?
        };
        let process = context.spawn("", &main)?;
        let ending = tokio::select! {
            biased;
            crash = first_crash(&running) => return Err(crash),
            ending = process.wait() => ending,
        };
        if ending != Ending::Code(self.exit_code) {
            let expected = if self.exit_code == 0 {
                String::new()
            } else {
                format!(", not with {}", self.exit_code)
            };
            return Err(error_for(
                ending,
                format!("{} {ending}{expected}", self.command[0]),
            ));
        }
        let output = process.output();
        let stdout = String::from_utf8_lossy(&output.stdout);
        if output.is_cut
            && (stdout.contains(MEASURE_MARK)
                || context
                    .test()
                    .measures
                    .keys()
                    .any(|name| name != "duration"))
        {
            return Err(TestError::Incomplete(format!(
                "measures are read from at most {} MiB of output",
                MAX_OUTPUT_BYTES >> 20
            )));
        }
        take_measures(context, &stdout)?;
        for (stream, pattern, bytes) in [
            ("stdout", &self.stdout_matches, &output.stdout),
            ("stderr", &self.stderr_matches, &output.stderr),
        ] {
            if let Some(Pattern(pattern)) = pattern
                .as_ref()
                .filter(|pattern| !pattern.0.is_match(&String::from_utf8_lossy(bytes)))
            {
                return Err(TestError::Failed(format!(
                    "its {stream} does not match /{pattern}/"
                )));
            }
        }
        for (background, (name, process)) in self.background.iter().zip(&running) {
            if let Some(until) = &background.until {
                tokio::select! {
                    biased;
                    crash = first_crash(&running) => return Err(crash),
                    seen = until.on(name, process) => seen?,
                };
            }
        }
        match (context.test().snapshot, output.is_cut) {
            (false, _) => Ok(Pass::default()),
            (true, false) => Ok(Pass {
                output: Some(exact_text(&output.stdout)),
                ..Pass::default()
            }),
            (true, true) => Err(TestError::Incomplete(format!(
                "a snapshot holds at most {} MiB",
                MAX_OUTPUT_BYTES >> 20
            ))),
        }
    }
}

/// Converts output to text. Invalid UTF-8 is escaped, so that a snapshot still notices a change in
/// it.
pub(super) fn exact_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
        let _ = write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        text
    })
}
