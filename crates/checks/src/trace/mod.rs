//! What a transaction did, in enough detail to be read. Nothing here bears on a verdict.

mod capture;
mod text;

use std::collections::BTreeMap;

use alloy_primitives::{Address, I256, Log, U256, utils::format_units};
use chaintape_contracts::Preimages;
use chaintape_evm::{CallTree, Rules, State, StorageChange};
use serde::Serialize;

pub use self::text::{TraceText, draw_tree, trace_lines};
use crate::{AssertionTrace, Deployment};

/// What amounts are counted in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Token {
    /// Its symbol, fit for a terminal.
    pub symbol: String,
    /// Its decimals.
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

    /// Such as `1.5 USDC`.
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

/// What a transaction did, and what its assertions did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Trace {
    /// Its calls.
    pub calls: CallTree,
    /// Its changes to the storage of any contract.
    pub storage: Vec<StorageChange>,
    /// Each run of an assertion function.
    pub assertions: Vec<AssertionTrace>,
    /// What only its words need.
    #[serde(skip)]
    pub details: Details,
}

/// The part of a trace that is not in the JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Details {
    /// Each log, also of calls that reverted: the place of its frame, and how many frames had begun.
    logs: Vec<(usize, usize, Log)>,
    preimages: Preimages,
    /// For each frame that failed, the offsets of its last branches, oldest first.
    branches: BTreeMap<usize, Vec<usize>>,
    tokens: BTreeMap<Address, Token>,
    /// Of each token, or with none of ether.
    gains: BTreeMap<(Option<Address>, Address), I256>,
    /// The frames at which a check has failed.
    marks: Vec<usize>,
}
