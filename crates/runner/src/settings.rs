//! A replay and a backtest as users write them. Each option is spelled once, and is both a flag and a key of the
//! configuration.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use alloy_primitives::{Address, B256};
use chaintape_backtest::{BacktestConfig, NewCode, Overrides};
use chaintape_checks::{AssertionConfig, DEFAULT_GAS_LIMIT, Expression, Scope, literals, load_project};
use chaintape_contracts::{Artifact, Library, load_abis, locate_artifact, split_address};
use chaintape_core::{Span, TypedAddress, parse_address};
use chaintape_evm::{Hardfork, ReplayOptions};
use clap::{ArgGroup, Args, Command};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_with::{As, DisplayFromStr};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Gas is all that bounds an assertion's time and memory.
const MAX_GAS_LIMIT: u64 = 10_000_000_000;

/// A decimal or `0x` number, with `_` wherever it helps.
pub fn parse_number(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "");
    let parsed = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| "expected a whole number below 2^64".into())
}

/// Gives a struct the options that say which blocks to replay, and how. serde's `flatten` would do, but it loses the
/// line of a mistake and the suggestion for a misspelt key.
macro_rules! with_replay_options {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[command(about = None, long_about = None, group = ArgGroup::new("range").required(true))]
        pub struct $name {
            $($fields)*
            /// An ABI, an artifact or a contract's name; after ADDR=, that of another contract than the target; repeatable
            #[arg(long, value_name = "ARTIFACT", help_heading = "ABIs")]
            pub abi: Vec<String>,
            /// Where compiled contracts are; by default the `out` of the nearest foundry.toml, else artifacts
            #[arg(long, value_name = "DIR", help_heading = "ABIs")]
            pub artifacts: Option<PathBuf>,
            /// The first block
            #[arg(long, value_name = "N", value_parser = parse_number, help_heading = "Range")]
            #[arg(group = "range", requires = "to_block")]
            pub from_block: Option<u64>,
            /// The last block
            #[arg(long, value_name = "N", value_parser = parse_number, help_heading = "Range")]
            #[arg(requires = "from_block", conflicts_with_all = ["end_block", "tx"])]
            pub to_block: Option<u64>,
            /// The last block, with --block-range
            #[arg(long, value_name = "N", value_parser = parse_number, help_heading = "Range")]
            #[arg(group = "range", requires = "block_range")]
            pub end_block: Option<u64>,
            /// How many blocks, ending with --end-block
            #[arg(long, value_name = "K", value_parser = parse_number, help_heading = "Range")]
            #[arg(requires = "end_block", conflicts_with_all = ["from_block", "tx"])]
            pub block_range: Option<u64>,
            /// One transaction
            #[arg(long, value_name = "HASH", help_heading = "Range", group = "range")]
            pub tx: Option<B256>,
            /// Run every block under this hard fork, in place of the chain's schedule
            #[arg(long, value_name = "NAME", help_heading = "Chain")]
            #[serde(with = "As::<Option<DisplayFromStr>>")]
            pub hardfork: Option<Hardfork>,
            /// Stop unless the node or cassette is of this chain
            #[arg(long, value_name = "ID", value_parser = parse_number, help_heading = "Chain")]
            pub chain_id: Option<u64>,
        }

        impl $name {
            /// The blocks or the transaction that it names.
            pub fn span(&self) -> Result<Span, String> {
                match (self.from_block, self.to_block, self.end_block, self.block_range, self.tx) {
                    (Some(first), Some(last), None, None, None) => Span::between(first, last),
                    (None, None, Some(last), Some(count), None) => Span::ending_at(last, count),
                    (None, None, None, None, Some(hash)) => Ok(Span::Transaction(hash)),
                    _ => return Err(NO_RANGE.into()),
                }
                .map_err(|error| error.to_string())
            }

            /// How its blocks are executed.
            pub fn options(&self) -> ReplayOptions {
                ReplayOptions { hardfork: self.hardfork, chain_id: self.chain_id, ..ReplayOptions::default() }
            }
        }
    };
}

const NO_RANGE: &str = "a backtest needs `from_block` and `to_block`, or `end_block` and `block_range`, or `tx`";

with_replay_options! {
    /// The options of `chaintape replay`.
    pub struct ReplaySettings {}
}

with_replay_options! {
    /// The options of `chaintape backtest`, and the keys of a test's `backtest`.
    pub struct BacktestSettings {
        /// The contract whose transactions are checked
        #[arg(long, value_name = "ADDR", required_unless_present_any = ["credible", "override"])]
        #[arg(value_parser = parse_address)]
        #[serde(deserialize_with = "as_address")]
        pub target: Option<Address>,
        /// A Credible Layer assertion: a contract's name, its artifact, a file of hex, or 0x and hex
        #[arg(long, value_name = "ARTIFACT")]
        pub assertion: Option<String>,
        /// Its constructor's arguments, as Solidity literals
        #[arg(long, value_name = "VALUE", num_args = 1.., allow_negative_numbers = true)]
        #[serde(deserialize_with = "as_literals")]
        pub args: Vec<String>,
        /// Run only this function, by name or by its 4 bytes; by default all that are registered
        #[arg(long, value_name = "NAME")]
        pub selector: Option<String>,
        /// Fail a function that uses more gas than this; 300000 by default
        #[arg(long, value_name = "N", value_parser = parse_number)]
        pub gas_limit: Option<u64>,
        /// Run every adopter and assertion of this credible.toml; with --target, only that adopter's
        #[arg(long, value_name = "FILE")]
        pub credible: Option<PathBuf>,
        /// What must be true after each transaction, such as 'totalSupply() >= old(totalSupply())'; repeatable
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
        pub check: Vec<String>,
        /// A value to note after each transaction; repeatable
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
        pub watch: Vec<String>,
        /// Run each transaction again with this code at that address, and report what differs; repeatable.
        /// For code with immutables, add the constructor's arguments: ADDR='Name(1, 0x...)'
        #[arg(id = "override", long, value_name = "ADDR=ARTIFACT")]
        #[serde(rename = "override")]
        pub overrides: Vec<String>,
        /// A library on the chain that an override or the assertion links; repeatable
        #[arg(long, value_name = "FILE:NAME:ADDR", value_delimiter = ',')]
        pub libraries: Vec<String>,
        /// Run checks and watches only on transactions that call the target, not on those that change what they read
        #[arg(long)]
        pub calls_only: bool,
        /// Accept a check, assertion or override that ran on nothing, beside others that held
        #[arg(long)]
        pub allow_unexercised: bool,
        /// Replay every block, even where the node's trace_filter says that none calls the target
        #[arg(long)]
        pub exhaustive: bool,
        /// In a test, the failures that make it pass
        #[arg(skip)]
        pub expect_failures: Option<ExpectedFailures>,
        /// In a test, whether every job takes a part of the range
        #[arg(skip)]
        pub split: bool,
    }
}

fn as_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Address>, D::Error> {
    Option::deserialize(deserializer).map(|address| address.map(|TypedAddress(address)| address))
}

fn as_literals<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Vec::<Value>::deserialize(deserializer).map(|values| literals(&values))
}

/// The transactions on which a test's checks should fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a list of transaction hashes")]
pub enum ExpectedFailures {
    /// This many.
    Count(usize),
    /// These.
    Exactly(BTreeSet<B256>),
}

impl BacktestSettings {
    /// The flags that put the same checks to one transaction.
    pub fn flags_for(&self, tx: B256) -> Vec<String> {
        let (from_block, to_block, end_block, block_range, chain_id, watch, exhaustive) = Default::default();
        let alone = Self {
            tx: Some(tx),
            from_block,
            to_block,
            end_block,
            block_range,
            chain_id,
            watch,
            exhaustive,
            ..self.clone()
        };
        let values = serde_json::to_value(alone).unwrap_or_default();
        let mut words = Vec::new();
        let command = Self::augment_args(Command::new(""));
        let mut arguments: Vec<_> = command.get_arguments().collect();
        arguments.sort_by_key(|argument| !["target", "tx"].contains(&argument.get_id().as_str()));
        for argument in arguments {
            let (flag, value) =
                (format!("--{}", argument.get_long().unwrap_or_default()), &values[argument.get_id().as_str()]);
            for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                match value {
                    Value::Bool(true) => words.push(flag.clone()),
                    Value::String(text) => words.extend([flag.clone(), text.clone()]),
                    Value::Number(number) => words.extend([flag.clone(), number.to_string()]),
                    _ => {}
                }
            }
        }
        words
    }

    /// Reads the files, relative to `folder`, and checks the expressions.
    pub fn config(&self, folder: &Path) -> Result<BacktestConfig, Error> {
        let span = self.span()?;
        if self.gas_limit > Some(MAX_GAS_LIMIT) {
            return Err(format!("the gas limit is too high; the most is {MAX_GAS_LIMIT}").into());
        }
        let libraries = self.libraries.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>()?;
        let (assertions, overrides) = (self.assertions(folder, &libraries)?, self.load_overrides(folder, &libraries)?);
        let has_expressions = !self.check.is_empty() || !self.watch.is_empty();
        if assertions.is_empty() && !has_expressions && self.overrides.is_empty() {
            return Err("nothing to check: give an assertion, a credible.toml, a check, a watch or an override".into());
        }
        let implied = assertions.iter().map(|(adopter, _)| *adopter).chain(overrides.addresses()).next();
        let target = self
            .target
            .or(implied.filter(|_| !has_expressions))
            .ok_or("a check or a watch needs `target`, the contract that `this` means")?;
        let scope = Scope {
            target: Some(target),
            abis: load_abis(&self.abi, folder, self.artifacts.as_deref())?,
            ..Scope::default()
        };
        let checks = self.check.iter().map(|text| Expression::parse_check(text, "check", &scope));
        let watches = self.watch.iter().map(|text| Expression::parse(text, "watch", &scope));
        Ok(BacktestConfig {
            assertions,
            checks: checks.collect::<Result<_, _>>()?,
            watches: watches.collect::<Result<_, _>>()?,
            overrides,
            exhaustive: self.exhaustive,
            calls_only: self.calls_only,
            allow_unexercised: self.allow_unexercised,
            options: self.options(),
            ..BacktestConfig::empty(target, span)
        })
    }

    fn assertions(&self, folder: &Path, libraries: &[Library]) -> Result<Vec<(Address, AssertionConfig)>, Error> {
        let mut assertions = Vec::new();
        if let Some(project) = &self.credible {
            let artifacts = self.artifacts.as_ref().map(|artifacts| folder.join(artifacts));
            assertions = load_project(&folder.join(project), artifacts.as_deref())?;
            assertions.retain(|(adopter, _)| self.target.is_none_or(|target| target == *adopter));
            if assertions.is_empty() {
                return Err(format!("{} has no assertion for the target", project.display()).into());
            }
        }
        match &self.assertion {
            Some(source) => {
                let (artifact, name) = if source.starts_with("0x") && !source.contains(['.', '/']) {
                    (Artifact::parse(source)?, None)
                } else {
                    let path = locate_artifact(source, folder, self.artifacts.as_deref())?;
                    (
                        Artifact::load_linked(&path, libraries)?,
                        path.file_prefix().map(|name| name.to_string_lossy().into_owned()),
                    )
                };
                let config = AssertionConfig::new(&artifact, &self.args)?;
                let target = self.target.ok_or("an assertion needs a target")?;
                assertions.push((target, AssertionConfig { selector: self.selector.clone(), name, ..config }));
            }
            None if self.selector.is_some() || !self.args.is_empty() => {
                return Err("a selector or args need an assertion".into());
            }
            None => {}
        }
        assertions.iter_mut().for_each(|(_, config)| config.gas_limit = self.gas_limit.unwrap_or(DEFAULT_GAS_LIMIT));
        Ok(assertions)
    }

    fn load_overrides(&self, folder: &Path, libraries: &[Library]) -> Result<Overrides, Error> {
        let mut overrides = Overrides::default();
        for text in &self.overrides {
            let (address, path) =
                split_address(text)?.ok_or_else(|| format!("an override is ADDRESS=ARTIFACT, not `{text}`"))?;
            let (name, arguments) = path.split_at(path.find('(').filter(|_| path.ends_with(')')).unwrap_or(path.len()));
            let path = locate_artifact(name.trim_end(), folder, self.artifacts.as_deref())?;
            if overrides.insert(
                address,
                NewCode::load_linked(&path, Some(arguments).filter(|text| !text.is_empty()), libraries)?,
            ) {
                return Err(format!("{address:#x} is overridden twice").into());
            }
        }
        Ok(overrides)
    }
}
