use std::{collections::BTreeMap, fmt};

use alloy_primitives::hex;
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::{Chain, TransportError};

/// Real transactions of one chain.
#[async_trait]
pub trait Fetcher: fmt::Debug + Send + Sync {
    /// The transaction with this id, in the chain's own notation.
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError>;

    /// Up to `limit` of the newest transactions of an account, contract or program, newest first.
    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError>;
}

/// A transaction whose bytes have been proven against its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchedTransaction {
    /// Its chain.
    pub chain: Chain,
    /// Its hash, signature or digest.
    pub id: String,
    /// Its bytes, in the chain's own wire form.
    pub raw: Bytes,
    /// Its block, slot or checkpoint. `None` if it is pending, or if it is Tron's and too old for the service to tell.
    pub block: Option<u64>,
    /// Its place there, if the service tells.
    pub index: Option<u64>,
    /// In seconds since 1970.
    pub time: Option<i64>,
    /// How it ended.
    pub status: Status,
    /// Its type or version, such as `eip1559` or `v0`.
    pub version: String,
    /// What it calls: selectors, programs or functions.
    pub calls: Vec<String>,
    /// More of what it says, by name.
    pub details: BTreeMap<String, Value>,
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It took effect.
    Success,
    /// It is on the chain, but failed.
    Failed,
    /// The service does not tell.
    Unknown,
}

impl From<Option<bool>> for Status {
    fn from(has_succeeded: Option<bool>) -> Self {
        has_succeeded.map_or(Self::Unknown, |has_succeeded| {
            if has_succeeded {
                Self::Success
            } else {
                Self::Failed
            }
        })
    }
}

impl FetchedTransaction {
    /// Its bytes as the chain's tools write them: hex for Ethereum and Tron, base64 for Solana and Sui.
    pub fn raw_text(&self) -> String {
        match self.chain {
            Chain::Ethereum => hex::encode_prefixed(&self.raw),
            Chain::Tron => hex::encode(&self.raw),
            Chain::Solana | Chain::Sui => BASE64.encode(&self.raw),
        }
    }
}

impl Serialize for FetchedTransaction {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("raw", &self.raw_text())?;
        map.serialize_entry("block", &self.block)?;
        map.serialize_entry("index", &self.index)?;
        map.serialize_entry("time", &self.time)?;
        map.serialize_entry("status", &self.status)?;
        map.serialize_entry("version", &self.version)?;
        map.serialize_entry("calls", &self.calls)?;
        map.serialize_entry("details", &self.details)?;
        map.end()
    }
}

/// Why transactions could not be fetched. An address without any is no error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum FetchError {
    #[error("`{text}` is not {expected}")]
    Input {
        text: String,
        expected: &'static str,
    },
    #[error(
        "the service knows no transaction {0}; check the id and the network, and that it keeps history that old"
    )]
    UnknownId(String),
    #[error("the service refused: {0}")]
    Refused(String),
    #[error("the service's answer is malformed: {0}")]
    Malformed(String),
    #[error("the bytes that the service gave for {id} are not that transaction's: {cause}")]
    Unproven { id: String, cause: String },
    #[error(transparent)]
    Transport(#[from] TransportError),
}

impl FetchError {
    /// A [`Malformed`](Self::Malformed) error, for `map_err`.
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Self::Malformed(cause.to_string())
    }

    /// A word for the kind of error, for programs to tell them apart.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Input { .. } => "input",
            Self::UnknownId(_) => "unknownId",
            Self::Refused(_) | Self::Transport(TransportError::Unauthorized { .. }) => "refused",
            Self::Malformed(_) => "malformed",
            Self::Unproven { .. } => "unproven",
            Self::Transport(
                TransportError::RateLimited { .. } | TransportError::QuotaSpent { .. },
            ) => "rateLimited",
            Self::Transport(TransportError::Miss { .. }) => "cassetteMiss",
            Self::Transport(_) => "unavailable",
        }
    }
}
