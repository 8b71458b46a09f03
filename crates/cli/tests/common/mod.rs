//! Running the real binary.

use std::{ffi::OsStr, path::Path, process::Command};

use serde_json::Value;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// The binary in the checkout's root, without the variables that it reads or the user's cache.
pub(crate) fn command<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chaintape"));
    command
        .args(arguments)
        .current_dir(xtask::root())
        .env("CHAINTAPE_CACHE_MB", "0");
    for name in [
        "RPC_URL",
        "RPC_HEADER",
        "RUST_LOG",
        "CI",
        "CLICOLOR_FORCE",
        "CHAINTAPE_MODE",
        "CHAINTAPE_DB_URL",
        "FORK_MODE",
        "CHAINTAPE_RUN_ID",
        "GITHUB_RUN_ID",
        "CI_PIPELINE_ID",
        "JOB_COMPLETION_INDEX",
        "GITHUB_RUN_ATTEMPT",
        "CI_JOB_ID",
    ] {
        command.env_remove(name);
    }
    command
}

/// The same, from words as a shell would split them.
pub(crate) fn line(words: &str) -> Command {
    command(shlex::split(words).unwrap())
}

pub(crate) fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let run = Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    };
    assert!(!run.stderr.contains("panicked"), "{}", run.stderr);
    run
}

pub(crate) fn chaintape(words: &str) -> Run {
    run(&mut line(words))
}

/// A path as one word.
pub(crate) fn word(path: impl AsRef<Path>) -> String {
    shlex::try_quote(path.as_ref().to_str().unwrap())
        .unwrap()
        .into_owned()
}

impl Run {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            code,
            "{}\n{}",
            self.stderr,
            chaintape_core::text::shorten(&self.stdout, 4000)
        );
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// One member of each item of a list.
pub(crate) fn column(list: &Value, name: &str) -> Vec<Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[name].clone())
        .collect()
}

/// A project in a temporary folder.
pub(crate) struct Project(pub(crate) tempfile::TempDir);

impl Project {
    /// `{fixtures}` in the configuration stands for the checkout's folder of that name.
    pub(crate) fn new(configuration: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write(
            "chaintape.toml",
            &configuration.replace(
                "{fixtures}",
                xtask::root().join("fixtures").to_str().unwrap(),
            ),
        );
        project
    }

    pub(crate) fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn line(&self, words: &str) -> Command {
        let mut command = line(words);
        command.current_dir(&self.0);
        command
    }

    pub(crate) fn run(&self, words: &str) -> Run {
        run(&mut self.line(words))
    }
}

/// A test that runs a shell script, with these further lines.
pub(crate) fn script_test(name: &str, script: &str, more: &str) -> String {
    format!("[[tests]]\nname = {name:?}\ncommand = ['sh', '-c', '''{script}''']\n{more}\n")
}

/// A run's tests, without what they took.
pub(crate) fn verdicts(report: &Value) -> Vec<Value> {
    let mut tests = report["tests"].as_array().unwrap().clone();
    tests
        .iter_mut()
        .for_each(|test| (test["milliseconds"], test["peakMemory"]) = (Value::Null, Value::Null));
    tests
}

/// A node that gives each call the reply that `answer` makes for it.
pub(crate) async fn node(answer: impl Fn(&Value) -> Value + Send + Sync + 'static) -> MockServer {
    let server = MockServer::builder().start().await;
    let respond = move |request: &Request| {
        ResponseTemplate::new(200).set_body_json(match request.body_json().unwrap() {
            Value::Array(calls) => calls.iter().map(&answer).collect(),
            call => answer(&call),
        })
    };
    Mock::given(any())
        .respond_with(respond)
        .mount(&server)
        .await;
    server
}
