use serde::Serialize;

/// What a check concluded about one transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing in the transaction concerns the check.
    NotTriggered,
    /// It holds.
    Passed,
    /// The check could not be completed, so there is no verdict.
    Error(String),
    /// It does not hold.
    Failed {
        /// Each part that does not hold.
        failures: Vec<Failure>,
        /// Why other parts had no result.
        errors: Vec<String>,
    },
}

/// One check that does not hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Failure {
    /// The expression, or the assertion function: its signature, or its selector if there is no ABI.
    pub function: String,
    /// The decoded revert reason. It comes from a contract, and may hold anything.
    pub reason: String,
    /// What the function wrote with `console.log`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub console: Vec<String>,
    /// The values that an expression was made of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

/// A part of an expression, with its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Part {
    /// Its text.
    pub expression: String,
    /// Before the transaction, unless it speaks of the transaction itself.
    pub before: Option<String>,
    /// After the transaction.
    pub after: String,
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Failed { failures: vec![failure], errors: Vec::new() }
    }
}

impl Verdict {
    /// The verdict of two checks together. A failure outranks an error, which it keeps, and an error outranks a pass.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Failed { mut failures, mut errors }, Self::Failed { failures: more, errors: more_errors }) => {
                failures.extend(more);
                errors.extend(more_errors);
                Self::Failed { failures, errors }
            }
            (Self::Failed { failures, mut errors }, Self::Error(error))
            | (Self::Error(error), Self::Failed { failures, mut errors }) => {
                // A function that runs for each call tends to fail for each in the same way.
                errors.extend(Some(error).filter(|error| errors.last() != Some(error)));
                Self::Failed { failures, errors }
            }
            (failed @ Self::Failed { .. }, _) | (_, failed @ Self::Failed { .. }) => failed,
            (error @ Self::Error(_), _) | (_, error @ Self::Error(_)) => error,
            (Self::NotTriggered, Self::NotTriggered) => Self::NotTriggered,
            _ => Self::Passed,
        }
    }
}
