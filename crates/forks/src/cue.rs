//! Ready lines: output by which a process shows that it has started.

use std::{collections::BTreeMap, fmt};

use regex::Regex;
use serde_json::Value;

/// Named values from the line or event that was waited for.
pub type Captures = BTreeMap<String, String>;

/// A ready line: a line of a process's output to wait for, matched as text or as a JSON event.
#[derive(Debug, Clone)]
#[doc(alias("ready line", "ReadyLine"))]
pub enum Cue {
    /// A line in which the pattern is found. Its named groups are captured.
    Line(Regex),
    /// A line of JSON that contains everything in `fields`.
    Event {
        /// The members that the event must have. Nested objects are matched in the same way.
        fields: Value,
        /// For each name to capture, a JSON pointer such as `/node/port`.
        capture: BTreeMap<String, String>,
    },
}

impl Cue {
    /// A line in which this regular expression is found.
    pub fn line(pattern: &str) -> Result<Self, regex::Error> {
        Regex::new(pattern).map(Self::Line)
    }

    pub(crate) fn find(&self, line: &str) -> Option<Captures> {
        match self {
            Self::Line(pattern) => {
                let found = pattern.captures(line)?;
                Some(
                    pattern
                        .capture_names()
                        .flatten()
                        .filter_map(|name| Some((name.into(), found.name(name)?.as_str().into())))
                        .collect(),
                )
            }
            Self::Event { fields, capture } => {
                let event = serde_json::from_str(line)
                    .ok()
                    .filter(|event| has(event, fields))?;
                let text = |value: &Value| {
                    value
                        .as_str()
                        .map_or_else(|| value.to_string(), String::from)
                };
                capture
                    .iter()
                    .map(|(name, pointer)| Some((name.clone(), text(event.pointer(pointer)?))))
                    .collect()
            }
        }
    }
}

fn has(event: &Value, fields: &Value) -> bool {
    match fields {
        Value::Object(fields) => {
            event.is_object()
                && fields
                    .iter()
                    .all(|(name, field)| event.get(name).is_some_and(|value| has(value, field)))
        }
        other => event == other,
    }
}

impl fmt::Display for Cue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(pattern) => write!(f, "a line with /{pattern}/"),
            Self::Event { fields, .. } => write!(f, "the event {fields}"),
        }
    }
}
