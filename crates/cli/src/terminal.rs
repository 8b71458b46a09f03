//! Results go to stdout; progress and diagnostics to stderr.

use std::{
    env,
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use chaintape_backtest::Progress;
use chaintape_core::text::printable_lines;
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::{
    common::Common,
    exit::{Exit, Problem},
};

pub(crate) fn start_logging(common: &Common) {
    let levels = [LevelFilter::WARN, LevelFilter::INFO, LevelFilter::DEBUG];
    let level = if common.quiet {
        LevelFilter::ERROR
    } else {
        *levels
            .get(usize::from(common.verbose))
            .unwrap_or(&LevelFilter::TRACE)
    };
    let targets = env::var("RUST_LOG")
        .ok()
        .filter(|text| !text.is_empty())
        .and_then(|text| text.parse::<Targets>().ok());
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .without_time()
        .with_target(false);
    // The HTTP libraries log whole URLs and headers.
    let only_ours = filter_fn(|event| event.target().starts_with("chaintape"));
    let layer = layer
        .with_filter(targets.unwrap_or_else(|| Targets::new().with_default(level)))
        .with_filter(only_ours);
    tracing_subscriber::registry().with(layer).init();
}

/// Prints one line to stderr.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes a result to stdout. A closed pipe, as after `head`, is not an error.
pub(crate) fn output(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Problem> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Problem::incomplete(
            format!("cannot write the result: {error}"),
        )),
        _ => Ok(()),
    }
}

static HAS_PRINTED_JSON: AtomicBool = AtomicBool::new(false);

/// Prints the JSON document of a run that stopped before it had printed one.
fn output_json_error(message: &str) -> Result<(), Problem> {
    if HAS_PRINTED_JSON.load(Ordering::Relaxed) {
        return Ok(());
    }
    output_versioned(&serde_json::json!({ "conclusion": "incomplete", "error": message }))
}

pub(crate) fn output_json(document: &impl Serialize) -> Result<(), Problem> {
    HAS_PRINTED_JSON.store(true, Ordering::Relaxed);
    output(|out| {
        serde_json::to_writer_pretty(&mut *out, document)?;
        writeln!(out)
    })
}

/// A progress bar of blocks, shown only on a terminal and cleared on drop.
pub(crate) struct BlockBar(ProgressBar);

impl BlockBar {
    pub(crate) fn new(common: &Common) -> Self {
        if common.quiet || !io::stderr().is_terminal() {
            return Self(ProgressBar::hidden());
        }
        let style = ProgressStyle::with_template(
            "{spinner} {wide_bar} {human_pos}/{human_len} blocks, {elapsed}, ETA {eta}",
        );
        let bar = ProgressBar::no_length()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    /// Hides the bar while `write` runs.
    pub(crate) fn suspend(&self, write: impl FnOnce()) {
        self.0.suspend(write);
    }

    pub(crate) fn show(&self, progress: Progress) {
        self.0.set_length(progress.blocks);
        self.0.set_position(progress.blocks_done);
    }
}

impl Drop for BlockBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Quotes a command, so that it can be pasted into a shell.
pub(crate) fn shell_line<S: AsRef<str>>(words: &[S]) -> String {
    let quoted = words.iter().map(|word| {
        shlex::try_quote(word.as_ref())
            .unwrap_or_default()
            .into_owned()
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// A JSON object with a `version` before its own keys.
#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

/// Prints one event of a stream as a line of JSON, with `"version": 1` added.
pub(crate) fn output_json_line(body: &impl Serialize) -> Result<(), Problem> {
    output(|out| {
        serde_json::to_writer(&mut *out, &Versioned { version: 1, body })?;
        writeln!(out)
    })
}

/// Prints a JSON document, with `"version": 1` added.
pub(crate) fn output_versioned(body: &impl Serialize) -> Result<(), Problem> {
    output_json(&Versioned { version: 1, body })
}

impl Problem {
    /// Reports what ended the whole command. With `--json`, exit 4 has a document too.
    pub(crate) fn report_as_result(self, is_json: bool) -> Exit {
        if is_json && self.exit == Exit::Incomplete {
            // The message on stderr and the exit code say it anyway.
            let _ = output_json_error(&self.message);
        }
        self.report()
    }

    pub(crate) fn report(self) -> Exit {
        note(format_args!(
            "{} {}",
            style("error:").for_stderr().red().bold(),
            printable_lines(&self.message)
        ));
        if let Some(help) = self.help {
            note(format_args!(
                "{} {}",
                style(" help:").for_stderr().cyan(),
                printable_lines(&help)
            ));
        }
        self.exit
    }
}
