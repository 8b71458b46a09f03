//! `backtest --follow`, which checks each new block until a signal arrives.
//!
//! Three loops run concurrently on one task: one checks blocks, one raises an alert when that falls
//! behind, and one delivers alerts. Alerts are queued in the state file, so that neither a failing
//! webhook nor a kill loses one.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use chaintape_backtest::{
    BacktestConfig, FollowError, FollowEvent, FollowState, Follower, Outcome,
};
use chaintape_core::{Span, text::printable};
use chaintape_history::BlockRef;
use chaintape_report::{Backtest, alerts_for, describe_event, send_alert};
use chaintape_runner::{FollowFile, Following, Owners, Source, Upstream};
use console::style;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Args, display::Display, start::Start};
use crate::{
    args::{file, positive},
    child::Signals,
    commands::coverage::Document,
    common::Common,
    exit::{Exit, Problem},
    project::suite_if_any,
    terminal::{note, output, output_json_line},
};

/// The longest pause between tries while the node or the webhook fails.
const MAX_PAUSE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);
/// A chain may pause for this many times the allowed lag before its node counts as stuck.
const LAGS_WITHOUT_A_BLOCK: u32 = 10;
const MAX_WAITING_ALERTS: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Following")]
pub(super) struct FollowArgs {
    /// After the range, check each new block until a signal, with alerts to the webhook of [alerts.slack]
    #[arg(long, conflicts_with_all = ["end_block", "tx", "override", "properties", "cassette", "estimate", "watch_out", "html", "markdown"])]
    follow: bool,
    /// Where it keeps its place [default: in .chaintape/]
    #[arg(long, value_name = "FILE", value_parser = file, requires = "follow")]
    pub(super) state: Option<PathBuf>,
    /// How often it asks for the newest block
    #[arg(long, value_name = "SECONDS", value_parser = positive, default_value = "0.5", requires = "follow")]
    poll: f64,
    /// Alert once it has been behind the head, or without the node, for this long
    #[arg(long, value_name = "SECONDS", value_parser = positive, default_value = "30", requires = "follow")]
    pub(super) max_lag: f64,
}

impl FollowArgs {
    pub(super) fn is_on(&self) -> bool {
        self.follow
    }
}

/// The state that the three loops share.
struct FollowLoops<'a> {
    args: &'a Args,
    common: &'a Common,
    source: &'a Source,
    display: Display<'a>,
    file: FollowFile,
    following: RefCell<Following>,
    /// The webhook, the project and the subject of its alerts.
    reporter: Option<(Upstream, String, String)>,
    /// When the follower last had nothing left to check. `moved_at` is when it last saw a new
    /// block.
    caught_up_at: Cell<Instant>,
    moved_at: Cell<Instant>,
    stall_reason: RefCell<Option<String>>,
    /// Whether a block of the initial range was finished since the lag was last looked at.
    has_progressed: AtomicBool,
}

impl FollowLoops<'_> {
    fn print_line(&self, label: &str, text: &str) -> Result<(), Problem> {
        output(|out| writeln!(out, "{} {}", style(label).bold(), printable(text)))
    }

    fn print(&self, event: &FollowEvent) -> Result<(), Problem> {
        match event {
            _ if self.common.json => output_json_line(event),
            FollowEvent::Transaction(row) => {
                let has_values = !row.values.is_empty() && row.outcome != Outcome::Error;
                match row.starts_episode || has_values || self.common.verbose > 0 {
                    true => {
                        let commands = self.args.commands(
                            &Span::Transaction(row.hash),
                            (row.hash, false),
                            self.source,
                            false,
                        );
                        output(|out| self.display.write_row(out, row, "failed", &commands))
                    }
                    false => Ok(()),
                }
            }
            FollowEvent::RangeFinished { to_block, .. } => self.print_line(
                "FOLLOWING",
                &format!("all is checked up to block {to_block}"),
            ),
            FollowEvent::NoVerdict { is_new: false, .. } if self.common.verbose == 0 => Ok(()),
            _ => {
                describe_event(event).map_or(Ok(()), |(label, text)| self.print_line(label, &text))
            }
        }
    }

    /// Saves the state together with the alerts that it has led to, so that a kill loses none.
    fn save(
        &self,
        state: Option<&FollowState>,
        alerts: impl IntoIterator<Item = String>,
    ) -> Result<(), Problem> {
        let mut following = self.following.borrow_mut();
        state
            .into_iter()
            .for_each(|state| following.state.clone_from(state));
        following
            .alerts
            .extend(alerts.into_iter().filter(|_| self.reporter.is_some()));
        if following.alerts.len() > MAX_WAITING_ALERTS {
            following.alerts.truncate(MAX_WAITING_ALERTS - 1);
            following.alerts.push_back(
                "Too many alerts were waiting, so some are left out; the follower's output has them.".into(),
            );
        }
        self.file.save(&following).map_err(Problem::incomplete)
    }

    async fn check(&self, follower: &mut Follower) -> Result<Infallible, Problem> {
        let poll = Duration::from_secs_f64(self.args.follow.poll);
        let mut pause = poll;
        let has_progressed = &self.has_progressed;
        loop {
            let is_live = follower.state().is_live();
            match follower
                .step(&|_| has_progressed.store(!is_live, Ordering::Relaxed))
                .await
            {
                Err(FollowError::Backtest(mistake)) => return Err(Problem::usage(mistake)),
                Err(FollowError::Stalled(reason)) => {
                    if self.stall_reason.replace(Some(reason.clone())).is_none() {
                        tracing::warn!("{}; trying again", printable(&reason));
                    }
                    sleep(pause).await;
                    pause = pause.mul_f32(1.25).min(MAX_PAUSE).max(poll);
                }
                Ok(step) => {
                    pause = poll;
                    self.stall_reason.take();
                    step.events.iter().try_for_each(|event| self.print(event))?;
                    if !step.events.is_empty() {
                        self.moved_at.set(Instant::now());
                        self.save(
                            Some(follower.state()),
                            step.events.iter().flat_map(alerts_for),
                        )?;
                    }
                    if follower.state().next_block() > step.head {
                        // The head that it has reached was the newest when the step began.
                        self.caught_up_at.set(step.began);
                        sleep(poll.saturating_sub(step.began.elapsed())).await;
                    }
                }
            }
        }
    }

    /// Alerts once when the checks fall behind the head, and once when they catch up.
    async fn monitor_lag(&self) -> Result<Infallible, Problem> {
        let max_lag = Duration::from_secs_f64(self.args.follow.max_lag);
        let mut is_behind = false;
        loop {
            sleep(TICK * 4).await;
            if self.has_progressed.swap(false, Ordering::Relaxed) {
                [&self.caught_up_at, &self.moved_at]
                    .into_iter()
                    .for_each(|time| time.set(Instant::now()));
            }
            let lag = self.caught_up_at.get().elapsed();
            let quiet = self.moved_at.get().elapsed();
            let reason = match self.stall_reason.borrow().clone() {
                stall_reason if lag > max_lag => Some(stall_reason.unwrap_or_else(|| {
                    "the node is slow or silent, or the blocks come too fast".into()
                })),
                _ => (quiet > max_lag * LAGS_WITHOUT_A_BLOCK)
                    .then(|| format!("the node has had no new block for {} s", quiet.as_secs())),
            };
            if std::mem::replace(&mut is_behind, reason.is_some()) == is_behind {
                continue;
            }
            let next = self.following.borrow().state.next_block();
            let (event, label, text) = match &reason {
                Some(reason) => (
                    "behind",
                    "BEHIND",
                    format!("nothing is checked from block {next} on: {reason}"),
                ),
                None => (
                    "caughtUp",
                    "CAUGHT UP",
                    format!("all is checked before block {next}"),
                ),
            };
            match self.common.json {
                true => output_json_line(
                    &json!({ "event": event, "nextBlock": next, "reason": reason }),
                )?,
                false => self.print_line(label, &text)?,
            }
            self.save(None, [format!("{label} {text}")])?;
        }
    }

    /// Sends the waiting alerts in order, each until it has arrived.
    async fn deliver(&self) -> Result<(), Problem> {
        let oldest = || self.following.borrow().alerts.front().cloned();
        while let Some(((webhook, project, subject), alert)) = self.reporter.as_ref().zip(oldest())
        {
            if let Err(cause) = send_alert(webhook, project, subject, &alert).await {
                tracing::warn!(
                    "an alert was not delivered, and will be sent again: {}",
                    printable(&cause.to_string())
                );
                sleep(MAX_PAUSE).await;
            } else {
                self.following.borrow_mut().alerts.pop_front();
                self.save(None, [])?;
            }
        }
        Ok(())
    }

    async fn keep_delivering(&self, is_stopping: &Cell<bool>) -> Result<(), Problem> {
        loop {
            let was_stopping = is_stopping.get();
            self.deliver().await?;
            if was_stopping {
                return Ok(());
            }
            sleep(TICK).await;
        }
    }

    fn conclude(&self, config: &BacktestConfig) -> Result<Exit, Problem> {
        let report = self.following.borrow().state.report(config);
        let backtest = Backtest {
            report: &report,
            evidence: &|_| None,
            commands: &|_| Default::default(),
        };
        if self.common.json {
            let mut summary = json!(Document::new(report.conclusion(), &report));
            summary["event"] = "stopped".into();
            summary.as_object_mut().into_iter().for_each(|keys| {
                keys.retain(|key, _| !["version", "transactions"].contains(&&**key))
            });
            output_json_line(&summary)?;
        } else {
            output(|out| self.display.write_summary(out, &backtest))?;
        }
        let is_finished = self.following.borrow().state.is_live();
        if !is_finished {
            note("The range is not finished; the same command goes on with it.");
        }
        Ok(Exit::from(report.conclusion()).after((!is_finished).then_some(Exit::Incomplete)))
    }
}

pub(super) async fn run(mut args: Args, common: &Common) -> Result<Exit, Problem> {
    let mut signals = Signals::catch()?;
    if args
        .settings
        .to_block
        .is_some_and(|last| last != BlockRef::Latest)
    {
        return Err(Problem::usage(
            "--follow goes on to the newest block, so it takes no --to-block",
        ));
    } else if args.settings.last.is_none() {
        args.settings.from_block.get_or_insert(BlockRef::Latest);
    }
    let draft = args.settings.draft(Path::new(""))?;
    let suite = suite_if_any(common)?;
    let webhook = suite
        .alerts
        .webhooks()
        .find(|(owner, _)| *owner == Owners::DEFAULT)
        .map(|(_, webhook)| webhook);
    match &webhook {
        Some(webhook) => drop(webhook.endpoint().map_err(Problem::usage)?),
        None => note(
            "note: no alerts are sent, as no chaintape.toml here has a `default` under [alerts.slack]",
        ),
    }
    let source = args
        .explorer
        .source(&args.source, common)
        .map_err(|problem| draft.into_error().map_or(problem, Problem::from))?;
    let lookup = args.explorer.lookup(&args.source.open(&source).await?);
    let Start {
        loaded,
        file,
        following,
    } = tokio::select! {
        started = Start::with_retries(&args, &suite, &lookup, webhook.as_ref()) => started?,
        _ = signals.next() => return Err(Problem::incomplete("it was stopped before it had begun")),
    };
    let next = following.state.next_block();
    let mut config = loaded.over(Span::Blocks(next..=next));
    config.options.threads = common.jobs;
    if !common.quiet {
        note(format_args!(
            "{} block {next}. The place is kept in {}; delete that to start again.",
            if following.state.is_live() {
                "Going on with"
            } else {
                "Starting with"
            },
            file.path().display()
        ));
    }
    let mut follower = Follower::new(lookup.history, config.clone(), following.state.clone());
    let loops = FollowLoops {
        args: &args,
        common,
        source: &source,
        display: args.display(&config, common),
        file,
        following: RefCell::new(following),
        reporter: webhook.map(|webhook| {
            (
                webhook,
                suite.project.clone(),
                format!("following {:#x}", config.target),
            )
        }),
        caught_up_at: Cell::new(Instant::now()),
        moved_at: Cell::new(Instant::now()),
        stall_reason: RefCell::default(),
        has_progressed: AtomicBool::new(false),
    };
    loops.save(None, [])?;
    let is_stopping = Cell::new(false);
    let mut delivery = std::pin::pin!(loops.keep_delivering(&is_stopping));
    let stopped = tokio::select! {
        Err(problem) = loops.check(&mut follower) => Err(problem),
        Err(problem) = loops.monitor_lag() => Err(problem),
        Err(problem) = &mut delivery => return Err(problem),
        _ = signals.next() => Ok(()),
    };
    if let Err(problem) = &stopped {
        drop(loops.save(
            None,
            [format!(
                "STOPPED nothing is checked any more: {}",
                problem.message
            )],
        ));
    }
    is_stopping.set(true);
    if !matches!(timeout(Duration::from_secs(3), delivery).await, Ok(Ok(()))) {
        note("warning: some alerts are not delivered yet; the same command sends them");
    }
    stopped.and_then(|()| loops.conclude(&config))
}
