//! Human-readable traces of transactions. Nothing here affects a verdict.

mod capture;
mod text;

use std::collections::BTreeMap;

use alloy_primitives::{Address, I256, Log, U256, utils::format_units};
use chaintape_contracts::Preimages;
use chaintape_evm::{CallTree, Rules, State, StorageChange};
use serde::Serialize;

pub use self::text::{TraceText, draw_tree, trace_lines};
use crate::{AssertionTrace, Deployment};

/// The unit in which a token's amounts are shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Token {
    /// The token's symbol, made safe for a terminal.
    pub symbol: String,
    /// The token's decimals.
    pub decimals: u8,
}

impl Token {
    pub(crate) fn ether() -> Self {
        Self {
            symbol: "ether".into(),
            decimals: 18,
        }
    }

    pub(crate) fn at(rules: &Rules, state: &dyn State, address: Address) -> Option<Self> {
        let Deployment {
            symbol, decimals, ..
        } = Deployment::named(rules, state, address);
        Some(Self {
            symbol: symbol?,
            decimals: decimals?,
        })
    }

    /// Formats a raw amount, such as `1.5 USDC`.
    pub fn amount(&self, raw: U256) -> String {
        match format_units(raw, self.decimals) {
            Ok(units) => format!(
                "{} {}",
                if units.contains('.') {
                    units.trim_end_matches('0').trim_end_matches('.')
                } else {
                    &units
                },
                self.symbol
            ),
            Err(_) => format!("{raw}e-{} {}", self.decimals, self.symbol),
        }
    }
}

/// The trace of a transaction, and of the assertions that ran on it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Trace {
    /// The transaction's calls.
    pub calls: CallTree,
    /// The transaction's storage changes, in all contracts.
    pub storage: Vec<StorageChange>,
    /// The trace of each run of an assertion function.
    pub assertions: Vec<AssertionTrace>,
    /// The details that only the text form needs.
    #[serde(skip)]
    pub details: Details,
}

/// The part of a trace that is not serialised.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Details {
    /// Each log, including reverted ones, with the index of its frame and the number of frames
    /// begun before it.
    logs: Vec<(usize, usize, Log)>,
    preimages: Preimages,
    /// The code offsets of the last branches of each failed frame, oldest first.
    branches: BTreeMap<usize, Vec<usize>>,
    tokens: BTreeMap<Address, Token>,
    /// The net gain for each token and account. `None` stands for ether.
    gains: BTreeMap<(Option<Address>, Address), I256>,
    /// The indexes of the frames at which a check failed.
    marks: Vec<usize>,
}
