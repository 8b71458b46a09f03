//! The families of chains that chaintape supports.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{ParseError, text::choose};

/// A family of chains that share a protocol. `Ethereum` stands for every EVM chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[allow(missing_docs, reason = "proper names")]
pub enum Chain {
    Ethereum,
    Solana,
    Sui,
    Tron,
}

impl Chain {
    /// All chain families.
    pub const ALL: [Self; 4] = [Self::Ethereum, Self::Solana, Self::Sui, Self::Tron];

    /// The family's name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ethereum => "ethereum",
            Self::Solana => "solana",
            Self::Sui => "sui",
            Self::Tron => "tron",
        }
    }
}

impl FromStr for Chain {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        choose("chain", text, &Self::ALL.map(|chain| (chain.name(), chain)))
    }
}

impl TryFrom<String> for Chain {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
