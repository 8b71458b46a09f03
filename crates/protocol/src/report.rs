//! The result of a protocol test.

use std::{fmt, str::FromStr};

use alloy_primitives::Address;
use chaintape_core::{
    Outcome, ParseError,
    text::{choose, count, printable_lines},
};
use serde::{Deserialize, Serialize};

/// One test's result. It displays as lines for a terminal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The test's name.
    pub name: String,
    /// Whether the test passed, failed or had no verdict.
    pub outcome: Outcome,
    /// The last stage that the test reached.
    pub stage: Stage,
    /// Everything that went wrong in that stage. The texts may quote a package or a contract, so
    /// escape them before display.
    pub problems: Vec<String>,
    /// The first and the last block.
    pub blocks: Option<[u64; 2]>,
    /// The block that an earlier run had indexed up to.
    pub resumed_after: Option<u64>,
    /// How many components are indexed.
    pub components: usize,
    /// How many components were compared with the test file.
    pub compared: usize,
    /// How many balances were compared with the chain.
    pub balances: usize,
    /// Each quote, with its execution if it had one.
    pub swaps: Vec<SwapResult>,
    /// How each token of the tested components behaves in a transfer.
    pub tokens: Vec<TokenAnalysis>,
    /// The stages that were asked for and could not run, for all components or for one. With any, the test is no pass.
    pub not_run: Vec<NotRun>,
    /// The checks that were skipped, with the reasons.
    pub skips: Vec<Skip>,
    /// Observations that did not fail the test.
    pub notes: Vec<String>,
    /// Call trees, if they were asked for.
    pub traces: Vec<String>,
}

/// The stages, in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Running the package.
    #[default]
    Index,
    /// Comparing components with the file, and balances with the chain.
    Compare,
    /// Quoting from indexed state.
    Quote,
    /// Swapping on real state.
    Execute,
}

const STAGES: [(&str, Stage); 4] = [
    ("index", Stage::Index),
    ("compare", Stage::Compare),
    ("quote", Stage::Quote),
    ("execute", Stage::Execute),
];

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(STAGES[*self as usize].0)
    }
}

impl FromStr for Stage {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        choose("stage", name.trim(), &STAGES)
    }
}

/// A stage that could not run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotRun {
    /// The stage. The stages after it did not run either.
    pub stage: Stage,
    /// The reason.
    pub reason: String,
}

/// How a token behaves in a transfer to its pool and back, at the last block. What could not be tried is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenAnalysis {
    /// The token's address.
    pub address: Address,
    /// Whether a transfer goes through, and anything arrives.
    pub is_transferable: Option<bool>,
    /// The larger loss of the two transfers, in basis points.
    pub fee_bps: Option<u64>,
    /// The gas of the more expensive transfer, as a whole transaction.
    pub gas: Option<u64>,
    /// A description of the token's fee, or of why it cannot be transferred.
    pub oddity: Option<String>,
}

impl fmt::Display for TokenAnalysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_transferable, self.fee_bps.zip(self.gas)) {
            (Some(true), Some((fee, gas))) => write!(
                f,
                "token {:#x}: a fee of {fee} bps, {gas} gas",
                self.address
            ),
            (None, _) => write!(f, "token {:#x}: no transfer could be tried", self.address),
            _ => write!(f, "token {:#x}: it cannot be transferred", self.address),
        }
    }
}

/// One quoted swap, with what it bought when executed. Amounts are decimal text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct SwapResult {
    pub component: String,
    pub sell: Address,
    pub buy: Address,
    pub amount: String,
    pub quoted: String,
    pub executed: Option<String>,
}

/// Something that was not checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    /// The setting or cause behind the skip, such as `skip_execution`.
    pub what: String,
    /// The component's id, or `None` if the skip applies to all.
    pub component: Option<String>,
    /// Why.
    pub reason: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.traces.clone();
        lines.extend(
            self.resumed_after
                .map(|block| format!("resumed after block {block}")),
        );
        if let Some([first, last]) = self.blocks.filter(|_| self.stage != Stage::Index) {
            let executed = self
                .swaps
                .iter()
                .filter(|swap| swap.executed.is_some())
                .count();
            let components = count(self.components, "component");
            let balances = count(self.balances, "balance");
            let quotes = count(self.swaps.len(), "quote");
            lines.push(format!(
                "blocks {first} to {last}: {components}, {} compared, {balances}, {quotes}, {executed} executed",
                self.compared
            ));
        }
        lines.extend(self.skips.iter().map(
            |Skip {
                 what,
                 component,
                 reason,
             }| {
                format!(
                    "{what}{}: {reason}",
                    component
                        .as_ref()
                        .map(|id| format!(" for {id}"))
                        .unwrap_or_default()
                )
            },
        ));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.extend(
            self.not_run
                .iter()
                .map(|NotRun { stage, reason }| format!("{stage} cannot run: {reason}")),
        );
        lines.extend(
            self.problems
                .iter()
                .map(|problem| format!("{}: {problem}", self.stage)),
        );
        f.write_str(&printable_lines(&lines.join("\n")))
    }
}

/// The error that ends a stage: the outcome that it gives the test, and its message.
#[derive(Debug)]
pub(crate) struct StageError(pub(crate) Outcome, pub(crate) String);

impl StageError {
    pub(crate) fn failed(cause: impl ToString) -> Self {
        Self(Outcome::Failed, cause.to_string())
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self(Outcome::Invalid, cause.to_string())
    }

    pub(crate) fn incomplete(cause: impl ToString) -> Self {
        Self(Outcome::Error, cause.to_string())
    }
}

impl Report {
    pub(crate) fn cannot_run(&mut self, stage: Stage, reason: String) {
        self.not_run.push(NotRun { stage, reason });
    }

    /// Records the failure of one subject as a problem, so that the stage can go on to the others.
    /// Any other error is returned.
    pub(crate) fn note<T>(
        &mut self,
        subject: impl fmt::Display,
        outcome: Result<T, StageError>,
    ) -> Result<Option<T>, StageError> {
        match outcome {
            Err(StageError(Outcome::Failed, cause)) => {
                self.problems.push(format!("{subject}: {cause}"));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
