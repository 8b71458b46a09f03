use std::fmt;

use serde::{Deserialize, Serialize};

use crate::CheckKind;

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// Whether it is a check's or an assertion's.
    #[serde(default)]
    pub kind: CheckKind,
    /// The name under which it is counted.
    #[serde(default)]
    pub check: String,
    /// What its file says about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The expression, or the assertion function: its signature, or its selector if there is no ABI.
    pub function: String,
    /// The decoded revert reason. It comes from a contract, and may hold anything.
    pub reason: String,
    /// The place of the call that it is about, among all the transaction's frames.
    #[serde(skip)]
    pub call: Option<usize>,
    /// What the function wrote with `console.log`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub console: Vec<String>,
    /// The values that an expression was made of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

/// A part of an expression, with its values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
        Self::Failed {
            failures: vec![failure],
            errors: Vec::new(),
        }
    }
}

impl Verdict {
    /// The verdict of two checks together. A failure outranks an error, which it keeps, and an error outranks a pass.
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
                // A function that runs for each call tends to fail for each in the same way.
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
    /// A check's name, or an assertion's function.
    pub fn subject(&self) -> &str {
        if self.kind == CheckKind::Check {
            &self.check
        } else {
            &self.function
        }
    }

    /// A check's own name with its description, if it has either. An assertion's function needs none.
    fn heading(&self) -> Option<String> {
        let name = Some(&self.check)
            .filter(|name| self.kind == CheckKind::Check && **name != self.function);
        name.into_iter()
            .chain(&self.description)
            .cloned()
            .reduce(|name, description| format!("{name}: {description}"))
    }

    /// What has failed and why, and then what is behind that, indented.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.heading());
        lines.push(format!("{}: {}", self.function, self.reason));
        lines.extend(self.console.iter().map(|line| format!("log: {line}")));
        lines.extend(self.parts.iter().map(|part| format!("  {part}")));
        lines
    }
}
