//! A replay and a backtest as users write them. Each option is spelled once, and is both a flag and a key of the
//! configuration.

mod assertions;
mod checks;
mod discovery;
mod draft;
mod load;
mod loaded;
mod patch;
mod properties;
mod suggest;

use std::{collections::BTreeSet, fmt::Display, path::PathBuf, str::FromStr};

use alloy_primitives::{Address, B256};
use chaintape_checks::literals;
use chaintape_core::{ParseError, Span, TypedAddress, parse_address};
use chaintape_evm::{Hardfork, ReplayOptions};
use chaintape_history::{BlockRange, BlockRef, Lookback, parse_number};
use clap::{ArgGroup, Args, Command};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;
use serde_with::{As, DisplayFromStr};

pub use self::{
    discovery::{AbiService, Lookup, SetupError},
    draft::Draft,
    loaded::LoadedBacktest,
    patch::load_patch,
};

/// Gives a struct the options that say which blocks to replay, and how. serde's `flatten` would do, but it loses the
/// line of a mistake and the suggestion for a misspelt key.
macro_rules! with_replay_options {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[command(about = None, long_about = None, group = ArgGroup::new("range"))]
        pub struct $name {
            $($fields)*
            /// An ABI, a storage layout, an artifact or a contract's name; after ADDR=, that of one contract; repeatable
            #[arg(long, alias = "layout", value_name = "ARTIFACT", help_heading = "ABIs")]
            #[serde(deserialize_with = "one_or_many")]
            pub abi: Vec<String>,
            /// Where compiled contracts are; by default the `out` of the nearest foundry.toml, else artifacts
            #[arg(long, value_name = "DIR", help_heading = "ABIs")]
            pub artifacts: Option<PathBuf>,
            /// The first block: a number, a date or time in UTC, deployment, latest, safe or finalized
            #[arg(long, value_name = "BLOCK", help_heading = "Range", group = "range")]
            #[serde(skip_serializing, deserialize_with = "as_typed")]
            pub from_block: Option<BlockRef>,
            /// The last block, written in the same way; a date means all of that day [default: latest]
            #[arg(long, value_name = "BLOCK", help_heading = "Range", conflicts_with_all = ["end_block", "tx"])]
            #[serde(skip_serializing, deserialize_with = "as_typed")]
            pub to_block: Option<BlockRef>,
            /// So many blocks, or a time such as 24h or 7d, back from the last block
            #[arg(long, value_name = "N|TIME", help_heading = "Range", group = "range")]
            #[serde(skip_serializing, deserialize_with = "as_typed")]
            pub last: Option<Lookback>,
            /// The last block, with --block-range
            #[arg(long, value_name = "N", value_parser = parse_number, help_heading = "Range")]
            #[arg(group = "range", requires = "block_range")]
            #[serde(skip_serializing)]
            pub end_block: Option<u64>,
            /// How many blocks, ending with --end-block
            #[arg(long, value_name = "K", value_parser = parse_number, help_heading = "Range")]
            #[arg(requires = "end_block", conflicts_with_all = ["from_block", "last", "tx"])]
            #[serde(skip_serializing)]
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
            /// Returns the blocks or the transaction that the options name.
            pub fn range(&self) -> Result<BlockRange, ParseError> {
                let end = self.to_block.unwrap_or(BlockRef::Latest);
                let range = match (self.from_block, self.last, self.end_block, self.block_range, self.tx) {
                    (Some(first), None, None, None, None) => BlockRange::Between(first, end),
                    (None, Some(last), None, None, None) => BlockRange::Last(last, end),
                    _ if self.to_block.is_some() => return Err(NO_RANGE.into()),
                    (None, None, Some(end), Some(count), None) => BlockRange::Last(Lookback::Blocks(count), BlockRef::Number(end)),
                    (None, None, None, None, Some(hash)) => BlockRange::Transaction(hash),
                    _ => return Err(NO_RANGE.into()),
                };
                range.fixed().transpose().map(|_| range).map_err(|error| error.to_string().into())
            }

            /// Returns the options with which the blocks are executed.
            pub fn options(&self) -> ReplayOptions {
                ReplayOptions { hardfork: self.hardfork, chain_id: self.chain_id, ..ReplayOptions::default() }
            }
        }
    };
}

const NO_RANGE: &str = "say which blocks in one way, such as `--last 7d`, `--from-block deployment` or `--tx HASH`; \
    a test's keys for these are `last`, `from_block` and `tx`";

with_replay_options! {
    /// The options of `chaintape replay`.
    pub struct ReplaySettings {}
}

with_replay_options! {
    /// The options of `chaintape suggest`.
    pub struct SuggestSettings {
        /// The contract whose history is learnt from
        #[arg(long, value_name = "ADDR", value_parser = parse_address)]
        pub target: Address,
        /// Replay every block, even where the node's trace_filter says that none calls the target
        #[arg(long, help_heading = "Range")]
        pub exhaustive: bool,
    }
}

with_replay_options! {
    /// The options of `chaintape backtest`, and the keys of a test's `backtest`.
    pub struct BacktestSettings {
        /// The contract whose transactions are checked; repeatable
        #[arg(long, value_name = "ADDR", required_unless_present_any = ["credible", "override", "checks", "properties"])]
        #[arg(value_parser = parse_address, value_delimiter = ',')]
        #[serde(deserialize_with = "as_addresses")]
        pub target: Vec<Address>,
        /// A Credible Layer assertion for each target: a contract's name, its artifact, a file of hex, or 0x and hex;
        /// after ADDR=, for that adopter alone; repeatable, each with its own arguments as in 'Cap(1 ether)'
        #[arg(long, value_name = "ARTIFACT", help_heading = "Assertions and properties")]
        #[serde(deserialize_with = "one_or_many")]
        pub assertion: Vec<String>,
        /// A suite of Foundry, Echidna or Medusa properties to run after each transaction: a contract's name, or its artifact;
        /// repeatable
        #[arg(long, value_name = "ARTIFACT", help_heading = "Assertions and properties")]
        #[serde(deserialize_with = "one_or_many")]
        pub properties: Vec<String>,
        /// After its setUp(), point this variable of the suite at a real contract, or give it a value; repeatable
        #[arg(long, value_name = "NAME=VALUE", requires = "properties", help_heading = "Assertions and properties")]
        #[serde(deserialize_with = "one_or_many")]
        pub bind: Vec<String>,
        /// The constructor's arguments of the assertion or the suite, as Solidity literals
        #[arg(long, value_name = "VALUE", num_args = 1.., allow_negative_numbers = true, help_heading = "Assertions and properties")]
        #[serde(deserialize_with = "as_literals")]
        pub args: Vec<String>,
        /// Run only this function, by name or by its 4 bytes; by default all that are registered
        #[arg(long, value_name = "NAME", help_heading = "Assertions and properties")]
        pub selector: Option<String>,
        /// Fail a function that uses more gas than this; 300000 by default
        #[arg(long, value_name = "N", value_parser = parse_number, help_heading = "Assertions and properties")]
        pub gas_limit: Option<u64>,
        /// Run every adopter and assertion of this credible.toml; with --target, only that adopter's
        #[arg(long, value_name = "FILE", help_heading = "Assertions and properties")]
        pub credible: Option<PathBuf>,
        /// What must be true after each transaction, such as 'totalSupply() >= old(totalSupply())'; repeatable
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
        #[serde(deserialize_with = "one_or_many")]
        pub check: Vec<String>,
        /// A YAML or JSON file of named checks; repeatable
        #[arg(long, value_name = "FILE", help_heading = "Checks")]
        #[serde(deserialize_with = "one_or_many")]
        pub checks: Vec<PathBuf>,
        /// Run the standard checks that fit each target too; with nothing else to check, they run anyway
        #[arg(long, requires = "target", help_heading = "Checks")]
        pub standard: bool,
        /// A value to note after each transaction; repeatable
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true, help_heading = "Checks")]
        #[serde(deserialize_with = "one_or_many")]
        pub watch: Vec<String>,
        /// Run history as if this code had been at that address from the range's start, and report what differs; repeatable.
        /// For code with immutables, add the constructor's arguments: ADDR='Name(1, 0x...)'
        #[arg(id = "override", long, value_name = "ADDR=ARTIFACT", help_heading = "Patches")]
        #[serde(rename = "override", deserialize_with = "one_or_many")]
        pub overrides: Vec<String>,
        /// Start each transaction from the real state, not from what the new code has left
        #[arg(long, requires = "override", help_heading = "Patches")]
        pub isolated: bool,
        /// A call that migrates the state once the new code is in place, such as 'initializeV2(5 ether)'
        #[arg(long, alias = "initialiser", value_name = "CALL", requires = "override", help_heading = "Patches")]
        pub initializer: Option<String>,
        /// Its sender [default: the contract's owner()]
        #[arg(long, value_name = "ADDR", value_parser = parse_address, requires = "initializer", help_heading = "Patches")]
        pub initializer_from: Option<Address>,
        /// A transaction that must revert with the new code, while nothing else breaks; repeatable
        #[arg(long, value_name = "HASH", value_delimiter = ',', requires = "override", help_heading = "Patches")]
        #[serde(deserialize_with = "one_or_many")]
        pub must_stop: Vec<B256>,
        /// A library on the chain that an override, an assertion or a suite links; repeatable
        #[arg(long, value_name = "FILE:NAME:ADDR", value_delimiter = ',', help_heading = "Patches")]
        pub libraries: Vec<String>,
        /// Run checks and watches only on transactions that call the target, not on those that change what they read
        #[arg(long, help_heading = "Checks")]
        pub calls_only: bool,
        /// Accept a check, assertion or override that ran on nothing, beside others that held
        #[arg(long, help_heading = "Checks")]
        pub allow_unexercised: bool,
        /// Replay every block, even where the node's trace_filter says that none calls the target
        #[arg(long, help_heading = "Range")]
        pub exhaustive: bool,
        /// In a test, the failures that make it pass
        #[arg(skip)]
        pub expect_failures: Option<ExpectedFailures>,
        /// In a test, whether every job takes a part of the range
        #[arg(skip)]
        pub split: bool,
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(items) => items,
        one => vec![one],
    };
    items
        .into_iter()
        .map(|item| {
            item.try_into()
                .map_err(|error: toml::de::Error| Error::custom(error.message()))
        })
        .collect()
}

fn as_addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Address>, D::Error> {
    Ok(one_or_many(deserializer)?
        .into_iter()
        .map(|TypedAddress(address)| address)
        .collect())
}

/// Reads a string, or a TOML number or date, as the flag of the same name would be parsed.
fn as_typed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Datetime(time) => time.to_string(),
        other => {
            return Err(Error::custom(format!(
                "expected a number, a date or a string, but found {}",
                other.type_str()
            )));
        }
    };
    text.parse().map(Some).map_err(Error::custom)
}

fn as_literals<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Vec::<Value>::deserialize(deserializer).map(|values| literals(&values))
}

/// The transactions on which a test's checks should fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a number, or a list of transaction hashes"
)]
pub enum ExpectedFailures {
    /// This many transactions should fail.
    Count(usize),
    /// Exactly these transactions should fail.
    Exactly(BTreeSet<B256>),
}

impl BacktestSettings {
    fn runs_standards(&self) -> bool {
        let lists = [
            &self.assertion,
            &self.check,
            &self.watch,
            &self.overrides,
            &self.properties,
        ];
        self.standard
            || (lists.iter().all(|list| list.is_empty())
                && self.checks.is_empty()
                && self.credible.is_none())
    }

    /// Whether a transaction's verdict depends on the ones before it.
    pub(crate) fn is_ordered(&self) -> bool {
        !self.properties.is_empty() || !(self.overrides.is_empty() || self.isolated)
    }

    /// Returns the flags of `chaintape backtest` that run the same checks on `span`.
    pub fn flags_for(&self, span: &Span) -> Vec<String> {
        let tx = if let Span::Transaction(hash) = span {
            Some(*hash)
        } else {
            None
        };
        let alone = Self {
            tx,
            chain_id: None,
            watch: Vec::new(),
            must_stop: Vec::new(),
            exhaustive: false,
            ..self.clone()
        };
        let mut values = serde_json::to_value(alone).unwrap_or_default();
        if let Span::Blocks(blocks) = span {
            values["from_block"] = (*blocks.start()).into();
            values["to_block"] = (*blocks.end()).into();
        }
        let mut words = Vec::new();
        let command = Self::augment_args(Command::new(""));
        let mut arguments: Vec<_> = command.get_arguments().collect();
        arguments.sort_by_key(|argument| {
            !["target", "tx", "from_block", "to_block"].contains(&argument.get_id().as_str())
        });
        for argument in arguments {
            let flag = format!("--{}", argument.get_long().unwrap_or_default());
            let value = &values[argument.get_id().as_str()];
            for value in value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
            {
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
}
