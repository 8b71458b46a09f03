//! `chaintape scenario`, which runs scenario files, or writes one from a transaction.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    thread::available_parallelism,
};

use alloy_primitives::{Address, B256};
use chaintape_checks::{ChecksFile, NamedContract, Runs};
use chaintape_contracts::{load_abis, locate_artifact};
use chaintape_core::{
    fs::{folder_of, write_atomically},
    text::{count, printable, split_call, split_list},
};
use chaintape_document::Node;
use chaintape_evm::Hardfork;
use chaintape_report::describe_runs;
use chaintape_runner::Completeness;
use chaintape_scenario::{
    BrokenChecks, Library, Outcome, Report, RunOptions, SCHEMA, Scenario, from_failure,
    from_transaction,
};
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
    /// The bindings of those that name none [default: the nearest bindings.yaml]
    #[arg(long, value_name = "FILE")]
    bindings: Option<PathBuf>,
    /// The seed of random sequences, in place of each file's
    #[arg(long, value_name = "N", value_parser = number)]
    seed: Option<u64>,
    /// Accept an assertion that none of the scenarios triggers
    #[arg(long)]
    allow_unexercised: bool,
    /// Run on a patch: a contract's name in the bindings or its address, and an artifact; repeatable
    #[arg(long = "override", value_name = "CONTRACT=ARTIFACT", conflicts_with_all = ["from_tx", "schema"])]
    overrides: Vec<String>,
    /// Instead, write the scenario that reproduces this transaction on a fork
    #[arg(long, value_name = "HASH")]
    from_tx: Option<B256>,
    /// The new file for it [default: stdout]
    #[arg(long, value_name = "FILE", requires = "from_tx")]
    out: Option<PathBuf>,
    /// An ABI, an artifact or a contract's name, by which its call is written out; repeatable
    #[arg(long, value_name = "ARTIFACT", requires = "from_tx")]
    abi: Vec<String>,
    /// The contract whose check it has broken, as in the backtest
    #[arg(long, value_name = "ADDRESS", requires = "from_tx", value_parser = chaintape_core::parse_address)]
    target: Option<Address>,
    /// Keep this check, so that the scenario fails until a patch mends it; repeatable
    #[arg(long, value_name = "EXPR", requires = "target")]
    check: Vec<String>,
    /// The same for a file of checks
    #[arg(long, value_name = "FILE", requires = "from_tx")]
    checks: Vec<PathBuf>,
    /// The same for an assertion
    #[arg(long, value_name = "ARTIFACT", requires = "target")]
    assertion: Vec<String>,
    /// Run its block under this hard fork, in place of the chain's schedule
    #[arg(long, value_name = "NAME", requires = "from_tx")]
    hardfork: Option<Hardfork>,
    /// Instead, print the JSON Schema of scenarios and bindings
    #[arg(long, conflicts_with = "from_tx")]
    schema: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    if args.schema {
        return output(|out| out.write_all(SCHEMA.as_bytes())).map(|()| Exit::Success);
    } else if let Some(hash) = args.from_tx {
        return reproduce(hash, &args, common).await;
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

impl Args {
    /// Returns `path` relative to the folder of the new scenario.
    fn as_named(&self, path: &Path) -> Result<String, Problem> {
        let whole = |path: &Path| {
            path.canonicalize()
                .map_err(|error| Problem::usage(format!("cannot read {}: {error}", path.display())))
        };
        let path = whole(path)?;
        let folder = whole(&folder_of(self.out.as_deref().unwrap_or(Path::new("x"))).join("."))?;
        let shared = folder
            .ancestors()
            .enumerate()
            .find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?)));
        Ok(shared
            .map_or(path.clone(), |(up, rest)| {
                Path::new(&"../".repeat(up)).join(rest)
            })
            .to_string_lossy()
            .into())
    }

    fn artifact(&self, name: &str, folder: &Path) -> Result<String, Problem> {
        self.as_named(&locate_artifact(name, folder, None).map_err(Problem::usage)?)
    }

    fn broken_checks(&self) -> Result<Option<BrokenChecks>, Problem> {
        if self.check.is_empty() && self.checks.is_empty() && self.assertion.is_empty() {
            return self.target.map_or(Ok(None), |_| {
                Err(Problem::usage(
                    "--target goes with --check, --checks or --assertion",
                ))
            });
        }
        let mut broken = BrokenChecks {
            target: self.target,
            checks: self.check.clone(),
            ..BrokenChecks::default()
        };
        broken.abis = self
            .abi
            .iter()
            .map(|name| self.artifact(name, Path::new("")))
            .collect::<Result<_, _>>()?;
        for path in &self.checks {
            broken.files.push(self.as_named(path)?);
            for NamedContract {
                name,
                address,
                abis,
            } in ChecksFile::load(path).map_err(Problem::usage)?.contracts
            {
                let text = |node: &Node| node.text().map(String::from).map_err(Problem::usage);
                let abis = abis
                    .iter()
                    .map(|abi| self.artifact(&text(abi)?, folder_of(path)));
                broken.contracts.push((
                    text(&name)?,
                    text(&address)?,
                    abis.collect::<Result<_, _>>()?,
                ));
            }
        }
        for (name, arguments) in self.assertion.iter().map(|text| split_call(text)) {
            let arguments = arguments
                .iter()
                .flat_map(|whole| split_list(&whole[1..whole.len() - 1]));
            broken.assertions.push((
                self.artifact(name, Path::new(""))?,
                arguments.map(String::from).collect(),
            ));
        }
        Ok(Some(broken))
    }
}

async fn reproduce(hash: B256, args: &Args, common: &Common) -> Result<Exit, Problem> {
    if args.out.as_ref().is_some_and(|path| {
        path.extension()
            .is_none_or(|ending| ending != "yaml" && ending != "yml")
    }) {
        return Err(Problem::usage("the scenario is written as YAML")
            .with_help("end the name of --out with .yaml"));
    } else if let Some(path) = args.out.as_ref().filter(|path| path.exists()) {
        return Err(
            Problem::usage(format!("{} exists", path.display())).with_help("give --out a new name")
        );
    }
    let abis: Vec<_> = load_abis(&args.abi, Path::new(""), None)
        .map_err(Problem::usage)?
        .into_iter()
        .map(|(_, own)| own.abi)
        .collect();
    let broken = args.broken_checks()?;
    let connection = args.source.open(&args.source.source()?).await?;
    let path = args.out.as_deref().unwrap_or(Path::new("scenario.yaml"));
    let text = match &broken {
        Some(broken) => from_failure(connection.history(), hash, broken, args.hardfork, path).await,
        None => from_transaction(connection.history(), hash, &abis, args.hardfork)
            .await
            .map(Some),
    };
    note_recording(
        connection
            .close(Completeness::whole_if(text.is_ok()))
            .map_err(Problem::incomplete)?
            .as_ref(),
        common,
    );
    let text =
        text.map_err(|reason| Problem::incomplete(format!("cannot reproduce {hash}: {reason}")))?;
    let holds = || Problem {
        exit: Exit::NothingChecked,
        ..Problem::usage(format!("none of these checks fails on {hash}"))
    };
    let text = text.ok_or_else(holds)?;
    if let Some(path) = &args.out {
        write_atomically(path, |out| out.write_all(text.as_bytes()))
            .map_err(Problem::incomplete)?;
    }
    match (common.json, &args.out) {
        (true, _) => output_json(&json!({ "version": 1, "scenario": text }))?,
        (false, None) => output(|out| out.write_all(text.as_bytes()))?,
        (false, Some(path)) if broken.is_some() => note(format_args!(
            "wrote {}, which fails until --override mends it",
            path.display()
        )),
        (false, Some(path)) => note(format_args!("wrote {}, which passes", path.display())),
    }
    Ok(Exit::Success)
}
