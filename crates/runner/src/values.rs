//! Values that a configuration writes as numbers or text.

use std::time::Duration;

use regex::Regex;
use serde::Deserialize;

/// A duration, written as a number of seconds.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        (0.001..=1e9)
            .contains(&seconds)
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("expected seconds, from 0.001 to 1000000000")
    }
}

/// A regular expression.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(pub(crate) Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        // The last line has the cause; the others draw the pattern.
        let cause = |error: regex::Error| {
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .replace("error: ", "")
        };
        Regex::new(&pattern)
            .map(Self)
            .map_err(|error| format!("not a regular expression: {}", cause(error)))
    }
}
