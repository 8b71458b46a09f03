//! The verdict of a check on one transaction, and the details of a failure.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::CheckKind;

/// What a check concluded about one transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing in the transaction concerns the check.
    NotTriggered,
    /// The check holds.
    Passed,
    /// The check could not be completed, so there is no verdict.
    Error(String),
    /// The check does not hold.
    Failed {
        /// The failure of each part that does not hold.
        failures: Vec<Failure>,
        /// The errors of any other parts that reached no verdict.
        errors: Vec<String>,
    },
}

/// A violation of one check, or of one function of an assertion or a suite.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The kind of the check that failed.
    #[serde(default)]
    pub kind: CheckKind,
    /// The name under which the failure is counted.
    #[serde(default)]
    pub check: String,
    /// The check's description from its file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The expression's text, or the function's signature. Without an ABI, it is the function's
    /// selector.
    pub function: String,
    /// The reason, such as a decoded revert. It may come from a contract, and so is untrusted text.
    pub reason: String,
    /// The index of the call at which the check failed, among all the transaction's frames.
    #[serde(skip)]
    pub call: Option<usize>,
    /// The function's `console.log` output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub console: Vec<String>,
    /// The values of the subexpressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

/// A subexpression of a failed check, with its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The subexpression's text.
    pub expression: String,
    /// The value before the transaction, or `None` if the subexpression is about the transaction
    /// itself.
    pub before: Option<String>,
    /// The value after the transaction.
    pub after: String,
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Failed {
            failures: vec![failure],
            errors: Vec::new(),
        }
    }
}

impl Verdict {
    /// Combines two verdicts. A failure outranks an error but keeps its message, and an error
    /// outranks a pass.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (
                Self::Failed {
                    mut failures,
                    mut errors,
                },
                Self::Failed {
                    failures: more,
                    errors: more_errors,
                },
            ) => {
                failures.extend(more);
                errors.extend(more_errors);
                Self::Failed { failures, errors }
            }
            (
                Self::Failed {
                    failures,
                    mut errors,
                },
                Self::Error(error),
            )
            | (
                Self::Error(error),
                Self::Failed {
                    failures,
                    mut errors,
                },
            ) => {
                // A function that runs for each call tends to repeat the same error.
                errors.extend(Some(error).filter(|error| errors.last() != Some(error)));
                Self::Failed { failures, errors }
            }
            (failed @ Self::Failed { .. }, _) | (_, failed @ Self::Failed { .. }) => failed,
            (Self::Error(first), Self::Error(more))
                if !first.contains(&more) && first.len() < 1000 =>
            {
                Self::Error(format!("{first}; {more}"))
            }
            (error @ Self::Error(_), _) | (_, error @ Self::Error(_)) => error,
            (Self::NotTriggered, Self::NotTriggered) => Self::NotTriggered,
            _ => Self::Passed,
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            expression,
            before,
            after,
        } = self;
        match before {
            Some(before) if before != after => {
                write!(f, "{expression}: {before} before, {after} after")
            }
            Some(_) => write!(f, "{expression}: {after}, before and after"),
            None => write!(f, "{expression}: {after}"),
        }
    }
}

impl Failure {
    /// The name of the check, or of the function for an assertion.
    pub fn subject(&self) -> &str {
        if self.kind == CheckKind::Check {
            &self.check
        } else {
            &self.function
        }
    }

    /// The check's name and description, if it has either. An assertion's function has no heading.
    fn heading(&self) -> Option<String> {
        let name = Some(&self.check)
            .filter(|name| self.kind == CheckKind::Check && **name != self.function);
        name.into_iter()
            .chain(&self.description)
            .cloned()
            .reduce(|name, description| format!("{name}: {description}"))
    }

    /// Formats the failure: what failed and why, followed by its logs and subexpressions.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.heading());
        lines.push(format!("{}: {}", self.function, self.reason));
        lines.extend(self.console.iter().map(|line| format!("log: {line}")));
        lines.extend(self.parts.iter().map(|part| format!("  {part}")));
        lines
    }
}
