//! A test from start to end. The first stage that fails ends it, once it has found all that is wrong.

mod balances;
mod compare;
mod dry_run;
mod execute;
mod index;
mod quotes;
mod tokens;

use std::{fmt, panic::resume_unwind, path::PathBuf, sync::Arc};

use chaintape_core::text::printable;
use chaintape_evm::Hardfork;
use chaintape_history::History;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::quotes::Quotes;
use crate::{
    Component, ComponentStore, Indexer, Models, Outcome, Report, Skip, Stage, Test, TestFile,
    chain::ForkedChain, report::StageError,
};

/// The chain, the store and the settings that protocol tests run with.
#[derive(Clone)]
pub struct Options {
    /// The history of the chain that the tests run on.
    pub history: History,
    /// The store that keeps the index.
    pub store: Arc<dyn ComponentStore>,
    /// Whether a full test resumes from the stored index, and leaves its own there. A recording
    /// must not resume, or its cassette would lack the earlier blocks.
    pub resumes: bool,
    /// The last stage to run. Index and compare always run.
    pub last_stage: Stage,
    /// The models of the protocol systems that need no adapter.
    pub models: Models,
    /// The folder with the adapter's artifact, if that is not in a usual Foundry output folder.
    pub artifacts: Option<PathBuf>,
    /// The fork that blocks are replayed under, in place of the chain's schedule.
    pub hardfork: Option<Hardfork>,
    /// The number of threads that replay blocks.
    pub threads: usize,
    /// Whether the report gets the call trace of each quote.
    pub simulation_traces: bool,
    /// Whether the report gets the call trace of each execution.
    pub execution_traces: bool,
    /// Called after each block with the number of blocks indexed, and their total.
    pub on_progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl Options {
    /// Creates options with the built-in models, all stages, and no resuming.
    pub fn new(history: History, store: Arc<dyn ComponentStore>) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, Into::into);
        let on_progress = Arc::new(|_, _| {});
        Self {
            history,
            store,
            resumes: false,
            last_stage: Stage::Execute,
            models: Models::default(),
            artifacts: None,
            hardfork: None,
            threads,
            simulation_traces: false,
            execution_traces: false,
            on_progress,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}

/// One test under way, on a thread that may block.
struct Run {
    file: TestFile,
    test: Test,
    options: Options,
    cancel: CancellationToken,
}

/// Runs one of a file's tests, or its [full](TestFile::full) one.
pub async fn run(
    file: &TestFile,
    test: &Test,
    mut indexer: Box<dyn Indexer>,
    options: &Options,
) -> Report {
    let run = Run {
        file: file.clone(),
        test: test.clone(),
        options: options.clone(),
        cancel: CancellationToken::new(),
    };
    let _stops_the_thread_if_dropped = run.cancel.clone().drop_guard();
    let work = move || {
        let mut report = Report {
            name: run.test.name.clone(),
            ..Report::default()
        };
        let (outcome, cause) = match run.stages(&mut *indexer, &mut report) {
            Ok(outcome) => (outcome, None),
            Err(StageError(outcome, cause)) => (outcome, Some(cause)),
        };
        // A failure outranks what could not be completed after it.
        report.outcome = if report.problems.is_empty() {
            outcome
        } else {
            Outcome::Failed
        };
        report.problems.extend(cause);
        report
    };
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(report) => report,
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(error)) => Report {
            name: test.name.clone(),
            outcome: Outcome::Error,
            problems: vec![error.to_string()],
            ..Report::default()
        },
    }
}

/// Blocks on a future, whose error makes the test incomplete.
fn wait<T, E: ToString>(future: impl Future<Output = Result<T, E>>) -> Result<T, StageError> {
    Handle::current()
        .block_on(future)
        .map_err(StageError::incomplete)
}

impl Run {
    fn check_cancelled(&self) -> Result<(), StageError> {
        if self.cancel.is_cancelled() {
            Err(StageError::incomplete("it was stopped"))
        } else {
            Ok(())
        }
    }

    fn stages(
        &self,
        indexer: &mut dyn Indexer,
        report: &mut Report,
    ) -> Result<Outcome, StageError> {
        let artifact = if self.options.last_stage >= Stage::Quote {
            self.adapter_artifact()
        } else {
            Ok(None)
        };
        if let Err(StageError(_, cause)) = &artifact {
            // The user is warned at once, and not only after hours of indexing.
            tracing::warn!("the quote stage cannot run: {}", printable(cause));
        }
        let history = &self.options.history;
        let chain_id = wait(history.chain_id())?;
        let (first, header, indexed) = self.index(chain_id, indexer, report)?;
        let chain_after = |block| ForkedChain::new(history.clone(), chain_id, block, &header);
        let last = chain_after(header.id())?;
        let mut components = indexed.components(header.timestamp);
        if self
            .options
            .models
            .0
            .get(&self.file.system)
            .is_some_and(|model| model.needs_decimals())
            && matches!(artifact, Ok(None))
        {
            for component in components
                .iter_mut()
                .filter(|component| self.is_wanted(component))
            {
                for &token in &component.tokens {
                    component
                        .decimals
                        .extend(last.decimals(token)?.map(|decimals| (token, decimals)));
                }
            }
        }
        report.stage = Stage::Compare;
        report.components = components.len();
        if !self.test.is_full {
            compare::compare(&self.test.expected, &components, report);
        }
        let chosen = self.choose(&components, report)?;
        match &self.file.skip_balance_check {
            Some(reason) => report.skips.push(Skip {
                what: "skip_balance_check".into(),
                component: None,
                reason: reason.clone(),
            }),
            None => balances::check(
                &chosen,
                &components,
                &indexed,
                &chain_after(first.parent())?,
                &last,
                report,
            )?,
        }
        let mut outcome = Outcome::Passed;
        let mut quotes = Quotes::default();
        match artifact {
            _ if !report.problems.is_empty() || self.options.last_stage < Stage::Quote => {}
            Ok(artifact) => {
                report.stage = Stage::Quote;
                quotes = self.quote_all(
                    &chosen,
                    artifact,
                    &indexed,
                    &chain_after(first.id())?,
                    &last,
                    report,
                )?;
            }
            Err(StageError(own, cause)) => {
                outcome = own;
                report.cannot_run(Stage::Quote, cause);
            }
        }
        if report.problems.is_empty() {
            self.analyse_tokens(&chosen, &quotes, &last, report)?;
            if self.options.last_stage == Stage::Execute && report.stage == Stage::Quote {
                report.stage = Stage::Execute;
                self.execute_all(&quotes, &last, report)?;
            }
        }
        for stage in [Stage::Quote, Stage::Execute]
            .into_iter()
            .filter(|stage| *stage > self.options.last_stage)
        {
            report.skips.push(Skip {
                what: "stages".into(),
                component: None,
                reason: format!("{stage} was not asked for"),
            });
        }
        // After a reorg the problems may come from blocks that are no longer the chain's, so they
        // are dropped.
        wait(history.confirm(header.id())).inspect_err(|_| report.problems.clear())?;
        if report.compared + report.balances + report.swaps.len() == 0
            && report.problems.is_empty()
            && report.not_run.is_empty()
        {
            return Err(StageError(
                Outcome::NothingChecked,
                "nothing was checked: everything is skipped or excluded".into(),
            ));
        }
        Ok(if report.not_run.is_empty() {
            outcome
        } else {
            outcome.max(Outcome::NothingChecked)
        })
    }

    fn is_wanted(&self, component: &Component) -> bool {
        let Test {
            expected, is_full, ..
        } = &self.test;
        *is_full
            || expected.is_empty()
            || expected.iter().any(|expected| expected.id == component.id)
    }

    /// Returns the components to check, quote and execute, and reports those that are excluded.
    fn choose<'a>(
        &self,
        components: &'a [Component],
        report: &mut Report,
    ) -> Result<Vec<&'a Component>, StageError> {
        let wanted = components
            .iter()
            .filter(|component| self.is_wanted(component));
        let (left_out, chosen): (Vec<_>, Vec<_>) =
            wanted.partition(|component| self.test.excluded.contains(&component.id));
        let skip = |component: &Component| Skip {
            what: "excluded_components".into(),
            component: Some(component.id.clone()),
            reason: "the test leaves it out".into(),
        };
        report.skips.extend(left_out.into_iter().map(skip));
        if components.is_empty() && report.problems.is_empty() {
            return Err(StageError::failed(
                "nothing was checked: no component was indexed; check the blocks, the chain and the package's params",
            ));
        }
        Ok(chosen)
    }
}
