//! The result of a scenario.

use std::{fmt, path::PathBuf};

use chaintape_checks::Runs;
use chaintape_core::{
    Outcome,
    fs::{FileError, write_atomically},
    text::printable,
};
use serde::{Deserialize, Serialize};

/// One scenario's result. It displays as what went wrong, fit for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The scenario's name.
    pub name: String,
    /// The path of the scenario's file.
    pub file: String,
    /// Whether the scenario passed, failed or had no verdict.
    pub outcome: Outcome,
    /// Why there is no verdict, or what random steps did.
    pub reason: Option<String>,
    /// The step that failed, if one did.
    pub failure: Option<Failure>,
    /// The shortest random sequence that was found to fail.
    pub found: Option<Counterexample>,
    /// The gas that the scenario's own steps used, without the set-up and random steps.
    pub gas_used: u64,
    /// How often each assertion and patch ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Runs>,
    /// The steps with their events, and then every state key, if a transcript was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
}

/// A step that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The step's number, and what it does.
    pub step: String,
    /// The step's file and line.
    pub place: String,
    /// Every expectation, invariant and check that failed in the step.
    pub mismatches: Vec<Mismatch>,
    /// The call traces of the step's transactions, with names in place of addresses.
    pub trace: Vec<String>,
}

/// One failed expectation. Its texts may quote a contract, so escape them before display.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    /// What is wrong.
    pub message: String,
    /// The file and line of the expectation.
    pub place: Option<String>,
    /// The expected value.
    pub expected: Option<String>,
    /// The actual value.
    pub actual: Option<String>,
    /// How far the actual value is from the expected one, such as `5 USD too high`.
    pub difference: Option<String>,
    /// The values that a check is made of, or the events that were emitted.
    pub details: Vec<String>,
}

/// A random sequence that fails, as an ordinary scenario.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counterexample {
    /// How many random steps it has.
    pub steps: usize,
    /// A path beside the original scenario, with a hash of the content in its name.
    pub path: PathBuf,
    /// The scenario, as YAML.
    pub text: String,
}

impl Counterexample {
    /// Writes the file, unless it is there: someone may have edited it since.
    pub fn save(&self) -> Result<(), FileError> {
        if self.path.exists() {
            Ok(())
        } else {
            write_atomically(&self.path, |out| out.write_all(self.text.as_bytes()))
        }
    }
}

impl Mismatch {
    fn lines(&self) -> impl Iterator<Item = String> {
        let place = self
            .place
            .as_ref()
            .map(|place| format!(" ({place})"))
            .unwrap_or_default();
        let values = [
            ("expected", &self.expected),
            ("actual", &self.actual),
            ("difference", &self.difference),
        ];
        let values = values
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name:<12}{}", value.as_ref()?)));
        let below = values
            .chain(self.details.iter().cloned())
            .map(|line| format!("    {line}"));
        [format!("  {}{place}", self.message)]
            .into_iter()
            .chain(below)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self
            .reason
            .iter()
            .flat_map(|reason| reason.lines())
            .map(String::from)
            .collect();
        if let Some(Failure {
            step,
            place,
            mismatches,
            trace,
        }) = &self.failure
        {
            lines.push(format!("{step} ({place})"));
            lines.extend(mismatches.iter().flat_map(Mismatch::lines));
            lines.extend(trace.first().map(|_| "  Calls:".into()));
            lines.extend(trace.iter().map(|line| format!("    {line}")));
        }
        if let Some(Counterexample { path, text, .. }) = &self.found {
            lines.push(format!("As a scenario, {}:", path.display()));
            lines.extend(text.lines().map(|line| format!("    {line}")));
        }
        f.write_str(
            &lines
                .iter()
                .map(|line| printable(line))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}
