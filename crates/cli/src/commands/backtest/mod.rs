mod display;
mod watched;

use std::{
    path::{Path, PathBuf},
    sync::atomic::AtomicUsize,
};

use alloy_primitives::{Address, B256};
use chaintape_backtest::{BacktestConfig, Outcome, Request, Row, backtest_streaming};
use chaintape_checks::DEFAULT_GAS_LIMIT;
use chaintape_contracts::Decoder;
use chaintape_report::Backtest;
use chaintape_runner::{Recording, Source};

use self::display::Display;
use super::{
    coverage::{Document, advise},
    outputs::PageArgs,
    trace::AbiArgs,
};
use crate::{
    args::{ChainArgs, Common, RangeArgs, SourceArgs, number, open, source_flags},
    exit::{Exit, Problem},
    terminal::{BlockBar, output, output_json, shell_line},
};

/// Check an invariant, or try new code, on every past transaction that called a contract
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  chaintape backtest --target 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2 \\\n    \
    --end-block 19932148 --block-range 100 --assertion out/Cap.sol/Cap.json --args '1 ether'\n  \
    chaintape backtest --target $VAULT --abi Vault.json --from-block 4 --to-block 12 \\\n    \
    --check 'this.balance >= totalDeposits()'")]
pub(crate) struct Args {
    /// The contract whose transactions are checked
    #[arg(long, value_name = "ADDR", required_unless_present_any = ["credible", "overrides"])]
    target: Option<Address>,
    /// A Credible Layer assertion: a contract's name, its artifact, a file of hex, or 0x and hex
    #[arg(long, value_name = "ARTIFACT")]
    assertion: Option<String>,
    /// Its constructor's arguments, as Solidity literals
    #[arg(long, value_name = "VALUE", num_args = 1.., allow_negative_numbers = true)]
    args: Vec<String>,
    /// Run only this function, by name or by its 4 bytes [default: all that are registered]
    #[arg(long, value_name = "NAME")]
    selector: Option<String>,
    /// Fail a function that uses more gas than this
    #[arg(long, value_name = "N", value_parser = gas_limit, default_value_t = DEFAULT_GAS_LIMIT)]
    gas_limit: u64,
    /// Run every adopter and assertion of this credible.toml; with --target, only that adopter's
    #[arg(long, value_name = "FILE")]
    credible: Option<PathBuf>,
    /// What must be true after each transaction, such as 'totalSupply() >= old(totalSupply())'; repeatable
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    check: Vec<String>,
    /// A value to note after each transaction; repeatable
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    watch: Vec<String>,
    /// Write the watched values to this file: CSV if it ends in .csv, else JSON
    #[arg(long, value_name = "FILE", requires = "watch")]
    watch_out: Option<PathBuf>,
    /// Run each transaction again with this code at that address, and report what differs; repeatable.
    /// For code with immutables, add the constructor's arguments: ADDR='Name(1, 0x...)'
    #[arg(long = "override", value_name = "ADDR=ARTIFACT")]
    overrides: Vec<String>,
    /// Show the transaction's calls, the target's storage changes, and the assertions' calls
    #[arg(long, requires = "tx")]
    trace: bool,
    /// Replay every block, even where the node's trace_filter says that none calls the target
    #[arg(long)]
    exhaustive: bool,
    #[command(flatten)]
    abis: AbiArgs,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    chain: ChainArgs,
    #[command(flatten)]
    pages: PageArgs,
}

/// Gas is all that bounds an assertion's time and memory.
fn gas_limit(text: &str) -> Result<u64, String> {
    number(text).and_then(|gas| if gas <= 10_000_000_000 { Ok(gas) } else { Err("the most is 10000000000".into()) })
}

pub(crate) async fn run(args: Args, common: &Common) -> Result<Exit, Problem> {
    let config = args.request().config(args.range.span()?, Path::new("")).map_err(Problem::usage)?;
    let config = BacktestConfig {
        exhaustive: args.exhaustive,
        trace: args.trace,
        trace_findings: args.pages.html.is_some(),
        options: args.chain.options(common),
        ..config
    };
    let source = args.abis.source(&args.source)?;
    args.watch_out.as_deref().map_or(Ok(()), |path| watched::check_place(path, &source))?;
    let connection = open(&source).await?;
    let display =
        Display { config: &config, common, shows_values: args.watch_out.is_none(), errors: AtomicUsize::new(0) };
    let rerun = |row: &Row, was_recorded| format!("{} {}", args.rerun(row.hash), source_flags(&source, was_recorded));
    // A trace waits for its ABIs, and a command to run again for its cassette.
    let streams = !common.json && !args.trace && !matches!(source, Source::Record { .. });
    let mut report = {
        let (history, bar) = (args.source.history(&connection, common).await, BlockBar::new(common));
        let show = |row: &Row| {
            if streams && display.shows(row) {
                // The summary goes the same way, and reports a failure to write.
                bar.suspend(|| {
                    drop(output(|out| display.write_row(out, row, &Decoder::default(), &rerun(row, false))))
                });
            }
        };
        backtest_streaming(history, &config, &|progress| bar.show(progress), &show).await.map_err(Problem::usage)?
    };
    let traces = report.transactions.iter().filter_map(|row| Some(&row.trace.as_ref()?.calls));
    let mut decoder = args.abis.decoder(&args.abis.load()?, &connection, report.coverage.chain_id, traces).await?;
    config.assertions.iter().for_each(|(_, assertion)| assertion.teach(&mut decoder));
    let recording = connection.close_after(&report.coverage, report.is_complete(), report.conclusion());
    let was_recorded = matches!(recording, Ok(Some(Recording::Written { .. })));
    let backtest =
        Backtest { config: &config, report: &report, decoder: &decoder, rerun: &|row| rerun(row, was_recorded) };
    let unwritten = args.pages.write(&backtest);
    if common.json {
        // The document is the same with and without a page.
        report.transactions.iter_mut().filter(|_| !args.trace).for_each(|row| row.trace = None);
        output_json(&Document::new(report.conclusion(), &report))?;
    } else {
        output(|out| {
            for row in report.transactions.iter().filter(|row| !streams && display.shows(row)) {
                display.write_row(out, row, &decoder, &rerun(row, was_recorded))?;
            }
            display.write_summary(out, &backtest)
        })?;
    }
    match &args.watch_out {
        Some(path) if report.is_complete() => watched::write(path, &report).map_err(Problem::incomplete)?,
        Some(path) => tracing::warn!("{} is not written, since the run is incomplete", path.display()),
        None => {}
    }
    let is_miss = |row: &Row| {
        row.outcome == Outcome::Error && row.reason.as_ref().is_some_and(|reason| reason.contains("the cassette"))
    };
    let has_misses = matches!(source, Source::Fixture { .. }) && report.transactions.iter().any(is_miss);
    advise(&report.coverage, has_misses, recording.map_err(Problem::incomplete)?.as_ref(), common);
    Ok(Exit::from(report.conclusion()).after(unwritten))
}

impl Args {
    fn request(&self) -> Request {
        Request {
            target: self.target,
            assertion: self.assertion.clone(),
            args: self.args.clone(),
            selector: self.selector.clone(),
            gas_limit: Some(self.gas_limit),
            credible: self.credible.clone(),
            artifacts: self.abis.artifacts.clone(),
            abis: self.abis.abi.clone(),
            checks: self.check.clone(),
            watches: self.watch.clone(),
            overrides: self.overrides.clone(),
        }
    }

    /// The command that checks only this transaction, but for its source.
    fn rerun(&self, hash: B256) -> String {
        let mut words = vec!["chaintape".to_owned(), "backtest".into()];
        let mut add =
            |flag: &str, values: Vec<String>| words.extend(values.into_iter().flat_map(|value| [flag.into(), value]));
        let path = |path: &Option<PathBuf>| path.iter().map(|path| path.display().to_string()).collect();
        add("--target", self.target.iter().map(|target| format!("{target:#x}")).collect());
        add("--tx", vec![hash.to_string()]);
        add("--assertion", Vec::from_iter(self.assertion.clone()));
        add("--args", self.args.clone());
        add("--selector", Vec::from_iter(self.selector.clone()));
        add("--gas-limit", Vec::from_iter((self.gas_limit != DEFAULT_GAS_LIMIT).then(|| self.gas_limit.to_string())));
        add("--credible", path(&self.credible));
        add("--artifacts", path(&self.abis.artifacts));
        add("--abi", self.abis.abi.clone());
        add("--check", self.check.clone());
        add("--override", self.overrides.clone());
        words.extend(self.chain.words());
        shell_line(&words)
    }
}
