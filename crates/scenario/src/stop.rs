//! The errors that end a step.

use alloy_primitives::Bytes;
use chaintape_checks::EvalError;
use chaintape_core::Outcome;
use chaintape_document::{Diagnostic, Node};
use chaintape_evm::{ExecError, StateError, TokenError};

use crate::{Failure, Mismatch, Report};

/// The error that ends a step. One that is made from a string fails the step with that message.
#[derive(Debug)]
pub struct Stop(pub(crate) Cause);

#[derive(Debug)]
pub(crate) enum Cause {
    /// A transaction reverted, with the decoded reason and the revert data. A halt has no data.
    Reverted(String, Option<Bytes>),
    /// Expectations were not met.
    Mismatches(Vec<Mismatch>),
    /// The caller has too little ether.
    Unaffordable(String),
    /// One of the causes above, after the failing step and its trace have been attached.
    Failed(Box<Failure>),
    /// The scenario or its bindings have a mistake.
    Invalid(Diagnostic),
    /// The run could not be completed, as when state cannot be fetched.
    Incomplete(String),
}

impl Stop {
    pub(crate) fn at(node: &Node, message: String) -> Self {
        Self(Cause::Mismatches(vec![Mismatch {
            message,
            place: Some(node.place()),
            ..Mismatch::default()
        }]))
    }

    pub(crate) fn incomplete(reason: impl ToString) -> Self {
        Self(Cause::Incomplete(reason.to_string()))
    }

    pub(crate) fn reason(&self) -> String {
        match &self.0 {
            Cause::Reverted(reason, _)
            | Cause::Unaffordable(reason)
            | Cause::Incomplete(reason) => reason.clone(),
            Cause::Mismatches(mismatches) => mismatches
                .iter()
                .map(|mismatch| &*mismatch.message)
                .collect::<Vec<_>>()
                .join("; "),
            Cause::Failed(failure) => failure.step.clone(),
            Cause::Invalid(error) => error.to_string(),
        }
    }

    /// Sets the report's outcome, and its failure or reason.
    pub(crate) fn fill(&self, report: &mut Report) {
        (report.outcome, report.failure, report.reason) = match &self.0 {
            Cause::Failed(failure) => (
                Outcome::Failed,
                Some((**failure).clone()),
                report.reason.take(),
            ),
            Cause::Reverted(..) | Cause::Unaffordable(_) | Cause::Mismatches(_) => {
                (Outcome::Failed, None, Some(self.reason()))
            }
            Cause::Invalid(_) => (Outcome::Invalid, None, Some(self.reason())),
            Cause::Incomplete(_) => (Outcome::Error, None, Some(self.reason())),
        };
    }
}

impl From<String> for Stop {
    fn from(message: String) -> Self {
        Self(Cause::Mismatches(vec![Mismatch {
            message,
            ..Mismatch::default()
        }]))
    }
}

impl From<EvalError> for Stop {
    fn from(error: EvalError) -> Self {
        error.to_string().into()
    }
}

impl From<TokenError> for Stop {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Execution(error) => error.into(),
            error => error.to_string().into(),
        }
    }
}

impl From<StateError> for Stop {
    fn from(error: StateError) -> Self {
        Self::incomplete(error)
    }
}

impl From<ExecError> for Stop {
    fn from(error: ExecError) -> Self {
        match error {
            ExecError::Invalid(reason) => {
                format!("the transaction cannot be sent: {reason}").into()
            }
            error => Self::incomplete(error),
        }
    }
}
