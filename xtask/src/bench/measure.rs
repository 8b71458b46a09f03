//! What one run of a program costs.

use std::{
    fmt, fs,
    io::Seek,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::Server;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cost {
    pub(super) seconds: f64,
    pub(super) requests: f64,
    pub(super) calls: f64,
    pub(super) units: f64,
    pub(super) megabytes: f64,
    pub(super) peak_megabytes: f64,
}

impl Cost {
    pub(super) fn growth_from(self, tenth: Self) -> String {
        let time = self.seconds / tenth.seconds;
        let memory = self.peak_megabytes / tenth.peak_megabytes;
        format!("ten times the range: {time:.1} times the time, {memory:.1} times the memory")
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            seconds,
            requests,
            calls,
            units,
            megabytes,
            peak_megabytes,
        } = self;
        write!(
            f,
            "{seconds:6.2} s {requests:6} requests {calls:6} calls {units:7} units {megabytes:5.1} MB sent {peak_megabytes:4.0} MB peak"
        )
    }
}

/// The first of these counters that there is. One that is kept by method is added up.
pub(super) fn number(counters: &Value, names: &[&str]) -> f64 {
    let total = |counter: &Value| {
        counter.as_f64().or_else(|| {
            Some(
                counter
                    .as_object()?
                    .values()
                    .filter_map(Value::as_f64)
                    .sum(),
            )
        })
    };
    names
        .iter()
        .find_map(|name| total(&counters[name]))
        .unwrap_or_default()
}

/// Runs a command that must end with this status, and returns its output. Memory is read from Linux's `/proc`.
pub(super) fn measure(command: &mut Command, node: &Server, status: i32) -> Result<(Cost, String)> {
    let before = node.stats()?;
    let mut output = tempfile::tempfile()?;
    let started = Instant::now();
    let mut child = command.stdout(output.try_clone()?).spawn()?;
    let has_ended = AtomicBool::new(false);
    let status_file = format!("/proc/{}/status", child.id());
    let watch_memory = || {
        let mut kilobytes = 0.0;
        while !has_ended.load(Ordering::Relaxed) {
            // Little work for the long runs.
            thread::sleep((started.elapsed() / 50).max(Duration::from_millis(4)));
            let memory = fs::read_to_string(&status_file).unwrap_or_default();
            let peak = memory.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse()
                    .ok()
            });
            kilobytes = peak.unwrap_or(kilobytes);
        }
        kilobytes / 1024.0
    };
    let (ended, seconds, peak_megabytes) = thread::scope(|scope| {
        let watcher = scope.spawn(watch_memory);
        let ended = child.wait();
        let seconds = started.elapsed().as_secs_f64();
        has_ended.store(true, Ordering::Relaxed);
        (ended, seconds, watcher.join().unwrap_or_default())
    });
    let ended = ended?;
    let after = node.stats()?;
    ensure!(
        ended.code() == Some(status),
        "{command:?} ended with {ended}"
    );
    let spent = |names: &[&str]| number(&after, names) - number(&before, names);
    let requests = spent(&["http_requests", "httpRequests"]);
    let calls = spent(&["calls"]);
    let megabytes = spent(&["bytes_out"]) / 1e6;
    output.rewind()?;
    Ok((
        Cost {
            seconds,
            requests,
            calls,
            units: spent(&["units"]),
            megabytes,
            peak_megabytes,
        },
        std::io::read_to_string(output)?,
    ))
}

/// The run of the middle time, of three.
pub(super) fn median(mut run: impl FnMut() -> Result<Cost>) -> Result<Cost> {
    let mut costs = [run()?, run()?, run()?];
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(costs[1])
}
