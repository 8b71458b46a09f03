//! `chaintape protocol`, which lists and runs the tests of a DEX integration.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_backtest::Progress;
use chaintape_core::text::{count, printable, printable_lines};
use chaintape_evm::Hardfork;
use chaintape_protocol::{DEFAULT_FUEL, Models, Options, Outcome, Report, Stage, Test, TestFile};
use chaintape_runner::{Completeness, StoredComponents};
use clap::Subcommand;
use serde_json::{Value, json};

use super::coverage::{label, note_miss, note_recording};
use crate::{
    args::{SourceArgs, number},
    common::Common,
    exit::{Exit, Problem},
    terminal::{BlockBar, note, output, output_json},
};

/// Test a DEX integration from its integration_test.tycho.yaml: index, compare, quote and execute
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the file's tests, each on its own blocks
    #[command(
        after_help = "Example:\n  chaintape protocol range --package ethereum-balancer-v2 --rpc-url \"$RPC_URL\""
    )]
    Range {
        #[command(flatten)]
        tests: Tests,
        #[command(flatten)]
        run: RunArgs,
    },
    /// Index the protocol's whole history, and then try every component; run it again to resume
    #[command(
        after_help = "Example:\n  chaintape protocol full integration_test.tycho.yaml --stop-block 20000000"
    )]
    Full {
        #[command(flatten)]
        place: Place,
        /// The first block [default: the manifest's]
        #[arg(long, value_name = "N", value_parser = number)]
        initial_block: Option<u64>,
        /// The last block [default: the newest]
        #[arg(long, value_name = "N", value_parser = number)]
        stop_block: Option<u64>,
        #[command(flatten)]
        run: RunArgs,
    },
    /// List the tests of a file, or of every package in a folder and below it
    #[command(after_help = "Example:\n  chaintape protocol list protocols/substreams")]
    List(Tests),
}

#[derive(clap::Args)]
pub(crate) struct Place {
    /// The test file, or a folder that holds it or the package
    #[arg(value_name = "FILE", default_value = ".")]
    file: PathBuf,
    /// The package in that folder, or under its substreams/
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Tests {
    #[command(flatten)]
    place: Place,
    /// Only the tests whose name holds this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    match_test: String,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// Of index, compare, quote and execute; each brings those before it, and the first two always run [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    stages: Vec<Stage>,
    /// Where compiled contracts are [default: out, beside the file or above]
    #[arg(long, value_name = "DIR", help_heading = "ABIs")]
    artifacts: Option<PathBuf>,
    /// Build blocks from receipts, with no replay, for a package that reads only logs
    #[arg(long, help_heading = "Running")]
    logs_only: bool,
    /// Let a quote differ from its execution by this many basis points [default: the file's, else 0]
    #[arg(long, value_name = "N", value_parser = number, help_heading = "Running")]
    tolerance_bps: Option<u64>,
    /// Let a quote differ from its execution by this many of the token's smallest unit
    #[arg(long, value_name = "N", value_parser = number, help_heading = "Running")]
    tolerance_wei: Option<u64>,
    /// What a module may use on one block, in about as many wasm instructions
    #[arg(long, value_name = "N", value_parser = number, default_value_t = DEFAULT_FUEL, help_heading = "Running")]
    fuel: u64,
    /// Run every block under this hard fork, in place of the chain's schedule
    #[arg(long, value_name = "NAME", help_heading = "Chain")]
    hardfork: Option<Hardfork>,
    /// Show the calls of each quote by an adapter
    #[arg(long, help_heading = "Reports")]
    vm_simulation_traces: bool,
    /// Show the calls of each execution
    #[arg(long, help_heading = "Reports")]
    execution_traces: bool,
    #[command(flatten)]
    source: SourceArgs,
}

impl Place {
    fn load(&self) -> Result<TestFile, Problem> {
        let absent = || {
            Problem::usage(format!(
                "there is no such package in {}",
                self.file.display()
            ))
            .with_help("give the folder of packages, or a test file without --package")
        };
        load(&TestFile::locate(&self.file, self.package.as_deref()).ok_or_else(absent)?)
    }
}

fn load(path: &Path) -> Result<TestFile, Problem> {
    let file = TestFile::load(path).map_err(Problem::usage)?;
    file.warnings
        .iter()
        .for_each(|warning| note(format_args!("warning: {warning}")));
    Ok(file)
}

impl Tests {
    fn among(&self, file: &TestFile) -> Vec<Test> {
        file.tests
            .iter()
            .filter(|test| test.name.contains(&self.match_test))
            .cloned()
            .collect()
    }

    fn load(&self) -> Result<(TestFile, Vec<Test>), Problem> {
        let file = self.place.load()?;
        let tests = self.among(&file);
        if tests.is_empty() {
            note("no test is selected; `chaintape protocol list` shows them all");
        }
        Ok((file, tests))
    }
}

pub(crate) async fn run(command: Command, common: &Common) -> Result<Exit, Problem> {
    match command {
        Command::List(tests) => list(&tests, common),
        Command::Range { tests, run } => {
            let (file, tests) = tests.load()?;
            run.all(&file, tests, common).await
        }
        Command::Full {
            place,
            initial_block,
            stop_block,
            run,
        } => {
            let file = place.load()?;
            run.all(&file, vec![file.full(initial_block, stop_block)], common)
                .await
        }
    }
}

fn describe(file: &TestFile, tests: &[Test]) -> Value {
    let describe = |test: &Test| {
        let components = test.expected.iter().map(|it| {
            json!({ "id": it.id, "tokens": it.tokens, "creationTx": it.creation_tx, "staticAttributes": it.static_attributes,
                "skipSimulation": it.skip_simulation, "skipExecution": it.skip_execution })
        });
        json!({ "name": test.name, "tags": ["ethereum", "protocol"], "startBlock": test.start_block, "stopBlock": test.stop_block,
            "initializedAccounts": test.initialized_accounts, "expectedComponents": components.collect::<Value>() })
    };
    json!({ "file": file.path.to_string_lossy(), "protocolSystem": file.system, "quotedBy": quoted_by(file),
        "skipBalanceCheck": file.skip_balance_check, "tests": tests.iter().map(describe).collect::<Value>() })
}

fn quoted_by(file: &TestFile) -> Option<&'static str> {
    if file.needs_adapter(&Models::default()) {
        file.adapter.as_ref().map(|_| "its adapter")
    } else {
        Some("a model")
    }
}

fn list(tests: &Tests, common: &Common) -> Result<Exit, Problem> {
    let Place {
        file: place,
        package,
    } = &tests.place;
    let is_tree = package.is_none() && place.is_dir();
    let mut packages = Vec::new();
    let mut exit = None;
    if is_tree {
        for path in TestFile::find_all(place).map_err(Problem::usage)? {
            match load(&path) {
                Ok(file) => packages.push((tests.among(&file), file)),
                Err(problem) => exit = Some(problem.report()),
            }
        }
        if packages.is_empty() && exit.is_none() {
            return Err(Problem::usage(format!(
                "there is no integration_test.tycho.yaml in or below {}",
                place.display()
            )));
        }
    } else {
        packages.push(tests.load().map(|(file, tests)| (tests, file))?);
    }
    if common.json {
        let own = TestFile::locate(place, package.as_deref());
        let own = packages
            .iter()
            .find(|(_, file)| Some(&file.path) == own.as_ref());
        let mut document = own.map_or(json!({}), |(tests, file)| describe(file, tests));
        document["version"] = 1.into();
        document["packages"] = packages
            .iter()
            .map(|(tests, file)| describe(file, tests))
            .collect();
        output_json(&document)?;
    } else {
        output(|out| {
            for (tests, file) in &packages {
                if is_tree {
                    let quotes = quoted_by(file).map_or("no model and no adapter".into(), |by| {
                        format!("quoted by {by}")
                    });
                    writeln!(
                        out,
                        "{}",
                        printable(&format!(
                            "{}: {}, {quotes}",
                            file.path.display(),
                            file.system
                        ))
                    )?;
                }
                for Test {
                    name,
                    start_block,
                    stop_block,
                    expected,
                    ..
                } in tests
                {
                    let first = start_block.unwrap_or_default();
                    let last = stop_block.unwrap_or_default();
                    let indent = if is_tree { "    " } else { "" };
                    let components = count(expected.len(), "component");
                    writeln!(
                        out,
                        "{indent}{}  blocks {first} to {last}, {components}",
                        printable(name)
                    )?;
                }
            }
            Ok(())
        })?;
    }
    let has_tests = packages.iter().any(|(tests, _)| !tests.is_empty());
    Ok(exit.unwrap_or(if has_tests {
        Exit::Success
    } else {
        Exit::NothingChecked
    }))
}

impl RunArgs {
    async fn all(
        &self,
        file: &TestFile,
        tests: Vec<Test>,
        common: &Common,
    ) -> Result<Exit, Problem> {
        let mut late_error = Ok(());
        let reports = if tests.is_empty() {
            Vec::new()
        } else {
            self.run_each(file, tests, common, &mut late_error).await?
        };
        let amount = |outcome| {
            reports
                .iter()
                .filter(|report| report.outcome == outcome)
                .count()
        };
        let printed = if common.json {
            output_json(&json!({ "version": 1, "tests": reports }))
        } else {
            let others = [
                (
                    amount(Outcome::Error) + amount(Outcome::Invalid),
                    "with an error",
                ),
                (amount(Outcome::NothingChecked), "not checked in full"),
            ];
            let others = others.iter().filter(|(amount, _)| *amount > 0);
            let others: String = others
                .map(|(amount, name)| format!(", {amount} {name}"))
                .collect();
            let passed = amount(Outcome::Passed);
            let failed = amount(Outcome::Failed);
            output(|out| {
                writeln!(
                    out,
                    "{}: {passed} passed, {failed} failed{others}",
                    count(reports.len(), "test")
                )
            })
        };
        Ok(Exit::of(reports.iter().map(|report| report.outcome))
            .after_all([late_error.and(printed)]))
    }

    /// Runs the tests. An error in writing goes to `late_error`, so that it cannot hide a test's
    /// failure.
    async fn run_each(
        &self,
        file: &TestFile,
        tests: Vec<Test>,
        common: &Common,
        late_error: &mut Result<(), Problem>,
    ) -> Result<Vec<Report>, Problem> {
        file.indexer().map_err(Problem::usage)?;
        let connection = self.source.open(&self.source.source()?).await?;
        let scratch = tempfile::tempdir().map_err(Problem::incomplete)?;
        let resumes = tests.iter().any(|test| test.is_full) && self.source.may_cache();
        let mut place = common.cache(0);
        if !resumes {
            place
                .db_url
                .get_or_insert_with(|| scratch.path().join("index.db").to_string_lossy().into());
        }
        let store = place.open().await;
        let defaults = Options::new(
            connection.history(),
            Arc::new(StoredComponents(store.map_err(Problem::incomplete)?)),
        );
        let mut options = Options {
            resumes,
            last_stage: self.stages.iter().copied().max().unwrap_or(Stage::Execute),
            artifacts: self.artifacts.clone(),
            hardfork: self.hardfork,
            threads: common.jobs.map_or(defaults.threads, Into::into),
            simulation_traces: self.vm_simulation_traces,
            execution_traces: self.execution_traces,
            ..defaults
        };
        let mut reports = Vec::new();
        for mut test in tests {
            let mut indexer = file.indexer().map_err(Problem::usage)?;
            let bar = Arc::new(BlockBar::new(common));
            indexer.fuel = self.fuel;
            test.logs_only |= self.logs_only;
            test.tolerance.bps = self.tolerance_bps.unwrap_or(test.tolerance.bps);
            test.tolerance.wei = self.tolerance_wei.unwrap_or(test.tolerance.wei);
            let shown = Arc::downgrade(&bar);
            options.on_progress = Arc::new(move |blocks_done, blocks| {
                shown.upgrade().iter().for_each(|bar| {
                    bar.show(Progress {
                        blocks_done,
                        blocks,
                    })
                })
            });
            let report = reports
                .push_mut(chaintape_protocol::run(file, &test, Box::new(indexer), &options).await);
            drop(bar);
            if !common.json && (!common.quiet || report.outcome != Outcome::Passed) {
                output(|out| write_report(out, report, common))
                    .unwrap_or_else(|problem| *late_error = Err(problem));
            }
        }
        let outcomes = || reports.iter().map(|report: &Report| report.outcome);
        note_miss(
            connection.miss().is_some() && outcomes().any(|outcome| outcome == Outcome::Error),
        );
        match connection.close(Completeness::of_outcomes(outcomes())) {
            Ok(recording) => note_recording(recording.as_ref(), common),
            Err(error) => *late_error = Err(Problem::incomplete(error)),
        }
        Ok(reports)
    }
}

fn write_report(out: &mut dyn io::Write, report: &Report, common: &Common) -> io::Result<()> {
    writeln!(out, "{} {}", label(report.outcome), printable(&report.name))?;
    let swaps = report
        .swaps
        .iter()
        .filter(|_| common.verbose > 0)
        .map(|swap| {
            format!(
                "{}: {} of {:#x} is quoted {}, executed {}\n",
                swap.component,
                swap.amount,
                swap.sell,
                swap.quoted,
                swap.executed.as_deref().unwrap_or("never")
            )
        });
    let tokens = report
        .tokens
        .iter()
        .filter(|_| common.verbose > 0)
        .map(|token| format!("{token}\n"));
    printable_lines(&format!(
        "{}{report}",
        tokens.chain(swaps).collect::<String>()
    ))
    .lines()
    .try_for_each(|line| writeln!(out, "    {line}"))
}
