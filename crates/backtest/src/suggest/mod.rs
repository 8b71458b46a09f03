//! Learning checks from a contract's history.
//!
//! One pass notes a [`Sample`] of each transaction: the calls to the contract, what has moved, and its views and
//! variables before and after. Each template then proposes rules from the earlier samples. A rule is kept if it has enough
//! samples there, is true of all of them, and is true of the later samples too, which had no part in its making.

mod calls;
mod flows;
mod relations;
mod sample;
mod trial;
mod vocabulary;

use std::collections::BTreeMap;

use alloy_primitives::Address;
use chaintape_checks::Deployment;
use chaintape_contracts::Interface;
use chaintape_evm::Coverage;
use chaintape_history::History;
use serde::{Deserialize, Serialize};

pub(crate) use self::sample::{Sample, Sampler};
use self::{trial::Trial, vocabulary::Vocabulary};
use crate::{
    BacktestConfig, BacktestError, Conclusion, InspectError, Inspected, OnProgress, Outcome,
    Recognised, StateView, backtest::run,
};

/// With fewer, a bound says next to nothing of the next transaction.
const MIN_TRANSACTIONS: usize = 30;
const HELD_OUT_PERCENT: usize = 30;

/// A check that history bears out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    /// What it says, in plain words. It may quote a contract, and so hold anything.
    pub name: String,
    /// The same in the check language.
    pub expression: String,
    /// The transactions that it was learnt from.
    pub samples: usize,
    /// The later ones on which it fails.
    pub held_out_failures: usize,
}

/// What a contract's history suggests.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestions {
    /// The contract.
    pub target: Address,
    /// What it is.
    pub contract: Recognised,
    /// The transactions that were sampled.
    pub transactions: usize,
    /// The last of those, which no rule was learnt from.
    pub held_out_transactions: usize,
    /// The signatures of the functions that the checks name.
    pub abi: Vec<String>,
    /// Whether they name state variables.
    pub needs_layout: bool,
    /// The symbol of each token that they name. It may hold anything.
    pub tokens: BTreeMap<Address, String>,
    /// The checks, the most useful first.
    pub checks: Vec<Suggestion>,
    /// The rules that have failed on the held-out part.
    pub left_out: Vec<Suggestion>,
    /// Why some transactions may be missing, so that nothing is suggested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The chain and the blocks.
    #[serde(flatten)]
    pub coverage: Coverage,
}

impl Suggestions {
    /// What the run comes to.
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
    /// The pass that it makes, with a watch for each value that it notes.
    pub config: BacktestConfig,
    vocabulary: Vocabulary,
    contract: Recognised,
    viewpoint: StateView,
}

impl Miner {
    /// A miner for the target and the span of `config`, which the chain shows as `inspected`.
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
        let viewpoint = inspected.viewpoint.clone();
        Ok(Self {
            config: BacktestConfig { watches, ..config },
            vocabulary,
            contract,
            viewpoint,
        })
    }

    /// Makes its pass, and says what has always been true.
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
        let mut trial = Trial::new(&samples, found.held_out_transactions);
        for asset in flows::busiest(&trial) {
            let named = move |rules: &_, state: &dyn chaintape_evm::State| {
                asset
                    .token()
                    .map(|token| Deployment::named(rules, state, token))
            };
            match self.viewpoint.run(named).await {
                Ok(token) => {
                    found.tokens.extend(
                        asset
                            .token()
                            .zip(token.as_ref().and_then(|token| token.symbol.clone())),
                    );
                    flows::propose(&mut trial, &self.vocabulary, asset, token);
                }
                Err(error) => {
                    return Ok(Suggestions {
                        trouble: Some(error.to_string()),
                        ..found
                    });
                }
            }
        }
        calls::propose(&mut trial, &self.vocabulary);
        relations::propose(&mut trial, &self.vocabulary);
        (found.checks, found.left_out) = trial.finish();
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
