//! The five modes in which a test can run.

use std::{env, fmt, str::FromStr};

use chaintape_core::{ParseError, text::choose};
use serde::{Deserialize, Serialize};

/// Where a run's answers come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Mode {
    /// The cassette answers, and no connection is opened.
    Fixture,
    /// The service answers, and the cassette is written.
    Record,
    /// The service answers.
    Live,
    /// A local fork of the service, or of the cassette, answers.
    Fork,
    /// The test's stubs answer.
    Mock,
}

impl Mode {
    const NAMES: [(&str, Self); 5] = [
        ("fixture", Self::Fixture),
        ("record", Self::Record),
        ("live", Self::Live),
        ("fork", Self::Fork),
        ("mock", Self::Mock),
    ];

    /// The mode that `CHAINTAPE_MODE` names, or fork mode if `FORK_MODE` is `true`.
    pub fn from_env() -> Result<Option<Self>, ParseError> {
        let name = env::var("CHAINTAPE_MODE")
            .ok()
            .filter(|name| !name.is_empty());
        let is_forked = env::var("FORK_MODE")
            .is_ok_and(|value| value.eq_ignore_ascii_case("true") || value == "1");
        let name = name.or(is_forked.then(|| "fork".into()));
        name.map(|name| {
            name.parse()
                .map_err(|error| format!("CHAINTAPE_MODE: {error}").into())
        })
        .transpose()
    }
}

impl FromStr for Mode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        choose("mode", text, &Self::NAMES)
    }
}

impl TryFrom<String> for Mode {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
