//! `chaintape scenario`, which runs scenario files, or writes one from a transaction.

mod from_tx;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    thread::available_parallelism,
};

use alloy_primitives::{Address, B256};
use chaintape_checks::Runs;
use chaintape_core::{
    parse_address,
    text::{count, printable},
};
use chaintape_evm::Hardfork;
use chaintape_report::describe_runs;
use chaintape_runner::Completeness;
use chaintape_scenario::{Library, Outcome, Report, RunOptions, SCHEMA, Scenario};
use serde_json::json;

use super::coverage::{label, note_miss, note_recording};
use crate::{
    args::{SourceArgs, number},
    common::Common,
    exit::{Exit, Problem},
    terminal::{note, output, output_json},
};

/// Run scenarios from JSON, YAML or CSV files, on fresh contracts or on a fork
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  chaintape scenario scenarios/*.yaml\n  chaintape scenario --from-tx $HASH --out bug.yaml"
)]
pub(crate) struct Args {
    /// The scenarios
    #[arg(value_name = "FILE", required_unless_present_any = ["from_tx", "schema"], conflicts_with_all = ["from_tx", "schema"])]
    files: Vec<PathBuf>,
    /// The bindings of the scenarios that name none [default: the nearest bindings.yaml]
    #[arg(long, value_name = "FILE")]
    bindings: Option<PathBuf>,
    /// The seed of random sequences, in place of each file's
    #[arg(long, value_name = "N", value_parser = number)]
    seed: Option<u64>,
    /// Accept an assertion that none of the scenarios triggers
    #[arg(long, help_heading = "Checks")]
    allow_unexercised: bool,
    /// Run on a patch: a contract's name in the bindings or its address, and an artifact; repeatable
    #[arg(long = "override", value_name = "CONTRACT=ARTIFACT", conflicts_with_all = ["from_tx", "schema"])]
    overrides: Vec<String>,
    /// Instead, write the scenario that reproduces this transaction on a fork
    #[arg(long, value_name = "HASH")]
    from_tx: Option<B256>,
    /// The file for the new scenario [default: stdout]
    #[arg(
        long,
        value_name = "FILE",
        requires = "from_tx",
        help_heading = "From a transaction"
    )]
    out: Option<PathBuf>,
    /// An ABI, an artifact or a contract's name, by which its call is written out; repeatable
    #[arg(
        long,
        value_name = "ARTIFACT",
        requires = "from_tx",
        help_heading = "From a transaction"
    )]
    abi: Vec<String>,
    /// The contract whose check it has broken, as in the backtest
    #[arg(long, value_name = "ADDRESS", requires = "from_tx", value_parser = parse_address, help_heading = "From a transaction")]
    target: Option<Address>,
    /// Keep this check, so that the scenario fails until a patch fixes it; repeatable
    #[arg(
        long,
        value_name = "EXPR",
        requires = "target",
        help_heading = "From a transaction"
    )]
    check: Vec<String>,
    /// Keep the checks of this file in the scenario
    #[arg(
        long,
        value_name = "FILE",
        requires = "from_tx",
        help_heading = "From a transaction"
    )]
    checks: Vec<PathBuf>,
    /// Keep this assertion in the scenario
    #[arg(
        long,
        value_name = "ARTIFACT",
        requires = "target",
        help_heading = "From a transaction"
    )]
    assertion: Vec<String>,
    /// Run its block under this hard fork, in place of the chain's schedule
    #[arg(
        long,
        value_name = "NAME",
        requires = "from_tx",
        help_heading = "From a transaction"
    )]
    hardfork: Option<Hardfork>,
    /// Instead, print the JSON Schema of scenarios and bindings
    #[arg(long, conflicts_with = "from_tx", help_heading = "Reports")]
    schema: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    if args.schema {
        return output(|out| out.write_all(SCHEMA.as_bytes())).map(|()| Exit::Success);
    } else if let Some(hash) = args.from_tx {
        return from_tx::reproduce(hash, &args, common).await;
    }
    let mut library = Library::default().with_bindings(args.bindings.clone());
    let mut scenarios = Vec::new();
    for text in &args.overrides {
        library = library
            .with_override(text, Path::new(""))
            .map_err(Problem::usage)?;
    }
    for file in args
        .files
        .iter()
        .filter(|file| !Library::is_bindings(file) && Some(*file) != args.bindings.as_ref())
    {
        scenarios.extend(library.load(file).map_err(Problem::usage)?);
    }
    let connection = if scenarios.iter().any(Scenario::is_forked) {
        Some(args.source.open(&args.source.source()?).await?)
    } else {
        None
    };
    let options = RunOptions {
        history: connection.as_ref().map(|connection| connection.history()),
        transcripts: common.verbose > 0,
        seed: args.seed,
        allow_unexercised: args.allow_unexercised,
        threads: common.jobs.or(available_parallelism().ok()),
    };
    let reports = chaintape_scenario::run(&scenarios, &options).await;
    let outcomes = || reports.iter().map(|report| report.outcome);
    let has_missed = connection
        .as_ref()
        .is_some_and(|connection| connection.miss().is_some());
    let recording =
        connection.map(|connection| connection.close(Completeness::of_outcomes(outcomes())));
    let printed = if common.json {
        output_json(&json!({ "version": 1, "tests": reports }))
    } else {
        output(|out| write_reports(out, &reports, common))
    };
    for found in reports.iter().filter_map(|report| report.found.as_ref()) {
        match found.save() {
            Ok(()) => note(format_args!(
                "the failing sequence is in {}",
                printable(&found.path.to_string_lossy())
            )),
            Err(error) => drop(Problem::incomplete(error).report()),
        }
    }
    note_miss(has_missed && outcomes().any(|outcome| outcome == Outcome::Error));
    let recorded = recording
        .transpose()
        .map(|recording| note_recording(recording.flatten().as_ref(), common));
    Ok(Exit::of(outcomes()).after_all([printed, recorded.map_err(Problem::incomplete)]))
}

fn write_reports(out: &mut dyn Write, reports: &[Report], common: &Common) -> io::Result<()> {
    for report in reports
        .iter()
        .filter(|report| !common.quiet || report.outcome != Outcome::Passed)
    {
        writeln!(out, "{} {}", label(report.outcome), printable(&report.name))?;
        let text = report.to_string();
        report
            .transcript
            .iter()
            .flat_map(|text| text.lines())
            .chain(text.lines())
            .try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
    }
    let mut checks = Vec::new();
    reports
        .iter()
        .for_each(|report| Runs::add_all(&mut checks, &report.checks));
    describe_runs(&checks, &|name| printable(name).into_owned())
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))?;
    let [passed, failed] = [Outcome::Passed, Outcome::Failed].map(|outcome| {
        reports
            .iter()
            .filter(|report| report.outcome == outcome)
            .count()
    });
    let others = Some(reports.len() - passed - failed)
        .filter(|others| *others > 0)
        .map(|others| format!(", {others} without a verdict"));
    writeln!(
        out,
        "{}: {passed} passed, {failed} failed{}",
        count(reports.len(), "scenario"),
        others.unwrap_or_default()
    )
}
