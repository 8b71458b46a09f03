//! Learns checks from a contract's history.
//!
//! # Learning
//!
//! 1. The contract's *quantities* are chosen: the balances, views and variables that can be read
//!    and can change (see `vocabulary`).
//! 2. One backtest pass takes a [`Sample`] of each transaction: its calls to the contract, the
//!    assets that moved, and each quantity before and after.
//! 3. The samples are split in chain order. The first 70% are for training, and the rest are held
//!    out.
//! 4. Templates fit rules to the training samples: about assets (`flows`), calls (`calls`) and
//!    quantities (`relations`). A numeric bound gets a margin over the largest value seen.
//!
//! # Validation
//!
//! A rule must apply to enough training samples, and be true of them all. It is then tried on the
//! held-out samples, which played no part in fitting it. One failure there moves it to
//! [`Suggestions::left_out`]. The others are ranked by kind, and the best are suggested (see
//! `validate`). If any block or transaction could not be sampled, nothing is suggested, because
//! that one might be the counterexample.

mod calls;
mod flows;
mod relations;
mod sample;
mod validate;
mod vocabulary;

use std::collections::BTreeMap;

use alloy_primitives::Address;
use chaintape_checks::Deployment;
use chaintape_contracts::Interface;
use chaintape_evm::{Coverage, State};
use chaintape_history::History;
use serde::{Deserialize, Serialize};

pub(crate) use self::sample::{Sample, Sampler};
use self::{validate::Validator, vocabulary::Vocabulary};
use crate::{
    BacktestConfig, BacktestError, Conclusion, InspectError, Inspected, OnProgress, Outcome,
    Recognised, StateView, backtest::run,
};

/// With fewer transactions than this, a bound says next to nothing about the next one.
const MIN_TRANSACTIONS: usize = 30;
const HELD_OUT_PERCENT: usize = 30;

/// A rule that was learnt from a contract's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    /// The rule in plain words. This is untrusted text, as it may quote a contract.
    pub name: String,
    /// The rule in the check language.
    pub expression: String,
    /// The number of transactions that it was learnt from.
    pub samples: usize,
    /// The number of held-out transactions on which it fails.
    pub held_out_failures: usize,
}

/// The checks that were learnt from a contract's history.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestions {
    /// The contract's address.
    pub target: Address,
    /// The contract's description.
    pub contract: Recognised,
    /// The number of transactions that were sampled.
    pub transactions: usize,
    /// The number of the latest transactions that were held out to validate the rules.
    pub held_out_transactions: usize,
    /// The signatures of the functions that the checks name.
    pub abi: Vec<String>,
    /// Whether the checks name state variables, and so need a storage layout.
    pub needs_layout: bool,
    /// The symbol of each token that the checks name. Symbols are untrusted text.
    pub tokens: BTreeMap<Address, String>,
    /// The checks, the most useful first.
    pub checks: Vec<Suggestion>,
    /// The rules that have failed on the held-out part.
    pub left_out: Vec<Suggestion>,
    /// The reason why some transactions may be missing, in which case nothing is suggested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The chain and the blocks.
    #[serde(flatten)]
    pub coverage: Coverage,
}

impl Suggestions {
    /// The overall result. It is [`Conclusion::Holds`] if any check is suggested.
    pub fn conclusion(&self) -> Conclusion {
        match self.trouble {
            Some(_) => Conclusion::Incomplete,
            None if self.checks.is_empty() => Conclusion::NothingChecked,
            None => Conclusion::Holds,
        }
    }
}

/// Learns checks for one contract.
#[derive(Debug)]
pub struct Miner {
    /// The backtest that takes the samples, with a watch for each quantity.
    pub config: BacktestConfig,
    vocabulary: Vocabulary,
    contract: Recognised,
    state: StateView,
}

impl Miner {
    /// A miner for the target and the span of `config`. `inspected` is that target, from a
    /// [`ContractInspector`](crate::ContractInspector).
    pub async fn new(
        config: BacktestConfig,
        inspected: &Inspected,
        interface: Interface,
    ) -> Result<Self, InspectError> {
        let vocabulary = Vocabulary::of(inspected, interface).await?;
        let watches = vocabulary
            .quantities
            .iter()
            .map(|quantity| quantity.expression.clone())
            .collect();
        let contract = inspected.recognised();
        let state = inspected.state_view.clone();
        Ok(Self {
            config: BacktestConfig { watches, ..config },
            vocabulary,
            contract,
            state,
        })
    }

    /// Samples the span, and returns the rules that were true throughout it.
    pub async fn suggest(
        &self,
        history: History,
        on_progress: OnProgress<'_>,
    ) -> Result<Suggestions, BacktestError> {
        let sampler = self.vocabulary.sampler();
        let mut samples = Vec::new();
        let (partial, _) = run(
            history,
            &self.config,
            &mut None,
            Some((sampler, &mut samples)),
            on_progress,
            &|_| {},
        )
        .await?;
        let rows = partial.report.transactions;
        let undecided = rows
            .into_iter()
            .find(|row| matches!(row.outcome, Outcome::Error | Outcome::ReplayFailed));
        let undecided = undecided.map(|row| {
            format!(
                "transaction {}: {}",
                row.hash,
                row.reason.unwrap_or_default()
            )
        });
        samples.sort_by_key(|sample| sample.place);
        let mut found = Suggestions {
            target: self.config.target,
            contract: self.contract.clone(),
            transactions: samples.len(),
            held_out_transactions: samples.len() * HELD_OUT_PERCENT / 100,
            abi: Vec::new(),
            needs_layout: false,
            tokens: BTreeMap::new(),
            checks: Vec::new(),
            left_out: Vec::new(),
            trouble: partial
                .report
                .coverage
                .gaps
                .first()
                .map(ToString::to_string)
                .or(undecided),
            coverage: partial.report.coverage,
        };
        if found.trouble.is_some() || samples.len() < MIN_TRANSACTIONS {
            return Ok(found);
        }
        let mut validator = Validator::new(&samples, found.held_out_transactions);
        for asset in flows::busiest(&validator) {
            let named = move |rules: &_, state: &dyn State| {
                asset
                    .token()
                    .map(|token| Deployment::named(rules, state, token))
            };
            match self.state.run(named).await {
                Ok(token) => {
                    found.tokens.extend(
                        asset
                            .token()
                            .zip(token.as_ref().and_then(|token| token.symbol.clone())),
                    );
                    flows::propose(&mut validator, &self.vocabulary, asset, token);
                }
                Err(error) => {
                    return Ok(Suggestions {
                        trouble: Some(error.to_string()),
                        ..found
                    });
                }
            }
        }
        calls::propose(&mut validator, &self.vocabulary);
        relations::propose(&mut validator, &self.vocabulary);
        (found.checks, found.left_out) = validator.finish();
        found.tokens.retain(|token, _| {
            found
                .checks
                .iter()
                .any(|check| check.expression.contains(&token.to_string()))
        });
        found.needs_layout = self.vocabulary.needs_layout(&found.checks);
        found.abi = self.vocabulary.signatures_in(&found.checks);
        Ok(found)
    }
}
