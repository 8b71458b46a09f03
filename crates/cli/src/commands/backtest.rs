use std::{
    io::{self, Write},
    path::Path,
};

use alloy_primitives::{Address, B256};
use chaintape_backtest::{BacktestConfig, BacktestReport, Conclusion, Outcome, Row, backtest};
use chaintape_checks::{AssertionConfig, DEFAULT_GAS_LIMIT};
use chaintape_core::text::{count, printable};
use chaintape_evm::Artifact;
use chaintape_runner::{Recording, Source};
use console::style;

use super::coverage::{Document, advise, describe, write_gaps};
use crate::{
    args::{ChainArgs, Common, RangeArgs, SourceArgs, number, open, source_flags},
    exit::{Exit, Problem},
    terminal::{BlockBar, output, output_json, shell_line},
};

/// Without `-v`, only this many transactions without a verdict are listed: they tend to have one cause.
const MOST_ERRORS_SHOWN: usize = 10;

/// Check an assertion on every past transaction that called a contract
#[derive(clap::Args)]
#[command(after_help = "Example:\n  chaintape backtest --target 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 \\\n    \
    --end-block 19932148 --block-range 100 --assertion out/Cap.sol/Cap.json --args '1 ether'")]
pub(crate) struct Args {
    /// The contract whose transactions are checked
    #[arg(long, value_name = "ADDR")]
    target: Address,
    /// A Credible Layer assertion: a Foundry or Hardhat artifact, a file of hex, or 0x and hex
    #[arg(long, value_name = "ARTIFACT")]
    assertion: String,
    /// Its constructor's arguments, as Solidity literals
    #[arg(long, value_name = "VALUE", num_args = 1.., allow_negative_numbers = true)]
    args: Vec<String>,
    /// Run only this function, by name or by its 4 bytes [default: all that are registered]
    #[arg(long, value_name = "NAME")]
    selector: Option<String>,
    /// Fail a function that uses more gas than this
    #[arg(long, value_name = "N", value_parser = gas_limit, default_value_t = DEFAULT_GAS_LIMIT)]
    gas_limit: u64,
    /// Replay every block, even where the node's trace_filter says that none calls the target
    #[arg(long)]
    exhaustive: bool,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    chain: ChainArgs,
}

/// Gas is all that bounds an assertion's time and memory.
fn gas_limit(text: &str) -> Result<u64, String> {
    number(text).and_then(|gas| if gas <= 10_000_000_000 { Ok(gas) } else { Err("the most is 10000000000".into()) })
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let span = args.range.span()?;
    let artifact = Artifact::resolve(&args.assertion, Path::new("")).map_err(Problem::usage)?;
    let assertion =
        AssertionConfig::new(&artifact, &args.args).map_err(|error| Problem::usage(format!("--args: {error}")))?;
    let assertion = AssertionConfig { selector: args.selector.clone(), gas_limit: args.gas_limit, ..assertion };
    let config = BacktestConfig {
        exhaustive: args.exhaustive,
        options: args.chain.options(common),
        ..BacktestConfig::new(args.target, span, assertion)
    };

    let source = args.source.source()?;
    let connection = open(&source).await?;
    let report = {
        let bar = BlockBar::new(common);
        backtest(connection.history(), &config, &|progress| bar.show(progress)).await.map_err(Problem::usage)?
    };
    let recording = connection.close_after(&report.coverage, report.is_complete(), report.conclusion());
    if common.json {
        output_json(&Document::new(report.conclusion(), &report))?;
    } else {
        let source_flags = source_flags(&source, matches!(recording, Ok(Some(Recording::Written { .. }))));
        output(|out| write_report(out, &report, common, &|hash| format!("{} {source_flags}", args.rerun(hash))))?;
    }
    let is_miss = |row: &Row| {
        row.outcome == Outcome::Error && row.reason.as_ref().is_some_and(|reason| reason.contains("the cassette"))
    };
    let has_misses = matches!(source, Source::Fixture { .. }) && report.transactions.iter().any(is_miss);
    advise(&report.coverage, has_misses, recording.map_err(Problem::incomplete)?.as_ref(), common);
    Ok(report.conclusion().into())
}

impl Args {
    /// The command that checks only this transaction, but for its source.
    fn rerun(&self, hash: B256) -> String {
        let (target, hash) = (format!("{:#x}", self.target), hash.to_string());
        let mut words = ["chaintape", "backtest", "--target", &target, "--tx", &hash, "--assertion", &self.assertion]
            .map(String::from)
            .to_vec();
        if !self.args.is_empty() {
            words.push("--args".into());
            words.extend(self.args.iter().cloned());
        }
        words.extend(self.selector.iter().flat_map(|selector| ["--selector".into(), selector.clone()]));
        if self.gas_limit != DEFAULT_GAS_LIMIT {
            words.extend(["--gas-limit".into(), self.gas_limit.to_string()]);
        }
        words.extend(self.chain.words());
        shell_line(&words)
    }
}

fn write_report(
    out: &mut dyn Write,
    report: &BacktestReport,
    common: &Common,
    rerun: &dyn Fn(B256) -> String,
) -> io::Result<()> {
    let mut errors = 0;
    for row in &report.transactions {
        errors += usize::from(matches!(row.outcome, Outcome::ReplayFailed | Outcome::Error));
        let label = match row.outcome {
            Outcome::Failed => style("FAILED").red().bold(),
            Outcome::Passed | Outcome::Skipped if common.verbose == 0 => continue,
            Outcome::ReplayFailed | Outcome::Error if common.verbose == 0 && errors > MOST_ERRORS_SHOWN => continue,
            Outcome::Passed => style("passed").green(),
            Outcome::Skipped => style("skipped").dim(),
            Outcome::ReplayFailed => style("REPLAY FAILED").yellow().bold(),
            Outcome::Error => style("ERROR").yellow().bold(),
        };
        writeln!(out, "{label} block {}, transaction {}: {}", row.block, row.index, row.hash)?;
        for failure in &row.failures {
            writeln!(out, "    {}: {}", printable(&failure.function), printable(&failure.reason))?;
            failure.console.iter().try_for_each(|line| writeln!(out, "    log: {}", printable(line)))?;
        }
        match &row.reason {
            Some(_) if row.outcome == Outcome::Failed => {
                writeln!(out, "    {} {}\n", style("rerun:").dim(), printable(&rerun(row.hash)))?
            }
            Some(reason) => writeln!(out, "    {}", printable(reason))?,
            None => {}
        }
    }
    if common.verbose == 0 && errors > MOST_ERRORS_SHOWN {
        writeln!(out, "... and {} more without a verdict; -v lists them", errors - MOST_ERRORS_SHOWN)?;
    }
    write_gaps(out, &report.coverage)?;
    write_summary(out, report)
}

fn write_summary(out: &mut dyn Write, report: &BacktestReport) -> io::Result<()> {
    let counters = report.counters;
    writeln!(out, "Backtest of {:#x} in {}", report.target, describe(&report.coverage))?;
    for (name, value) in [
        ("transactions found", counters.total_transactions),
        ("processed", counters.processed_transactions),
        ("passed", counters.successful_validations),
        ("skipped", counters.skipped_transactions),
        ("assertion failures", counters.assertion_failures),
        ("replay failures", counters.replay_failures),
        ("unknown errors", counters.unknown_errors),
    ] {
        writeln!(out, "  {name:<20}{value:>7}")?;
    }
    let incomplete = if report.is_complete() { "" } else { " The run is also incomplete." };
    let ending = match report.conclusion() {
        Conclusion::Holds => {
            style(format!("The assertion held on {}.", count(counters.successful_validations, "transaction"))).green()
        }
        Conclusion::Failed => {
            style(format!("The assertion failed on {}.{incomplete}", count(counters.assertion_failures, "transaction")))
                .red()
        }
        Conclusion::Incomplete => {
            style("The run is incomplete, so it does not show that the assertion holds.".into()).yellow()
        }
        Conclusion::NothingChecked if counters.total_transactions == 0 => style(
            "Nothing was checked: no transaction here calls the target. Check the address, the range and the chain."
                .into(),
        )
        .yellow(),
        Conclusion::NothingChecked => {
            style("Nothing was checked: every transaction was skipped; -v says why.".into()).yellow()
        }
    };
    writeln!(out, "{}", ending.bold())
}
