//! Why a step went no further.

use alloy_primitives::Bytes;
use chaintape_checks::EvalError;
use chaintape_core::Outcome;
use chaintape_document::{Diagnostic, Node};
use chaintape_evm::TokenError;
use chaintape_evm::{ExecError, StateError};

use crate::{Failure, Mismatch, Report};

/// Why a step went no further. One that is made from a string fails the step with that message.
#[derive(Debug)]
pub struct Stop(pub(crate) Cause);

#[derive(Debug)]
pub(crate) enum Cause {
    /// With why, and with its data unless it halted.
    Reverted(String, Option<Bytes>),
    Mismatches(Vec<Mismatch>),
    /// The caller has too little ether.
    Unaffordable(String),
    /// The same, once the step is known.
    Failed(Box<Failure>),
    Invalid(Diagnostic),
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
