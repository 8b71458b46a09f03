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
    Failed(Vec<Failure>),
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

impl Verdict {
    /// The verdict of two checks together. A failure outranks an error, and an error outranks a pass.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Failed(mut failures), Self::Failed(more)) => {
                failures.extend(more);
                Self::Failed(failures)
            }
            (failed @ Self::Failed(_), _) | (_, failed @ Self::Failed(_)) => failed,
            (error @ Self::Error(_), _) | (_, error @ Self::Error(_)) => error,
            (Self::NotTriggered, Self::NotTriggered) => Self::NotTriggered,
            _ => Self::Passed,
        }
    }
}
