//! The [`Fetcher`] trait, and the raw transactions that it returns.

use std::{collections::BTreeMap, fmt};

use alloy_primitives::hex;
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::{Chain, TransportError};

/// Fetches real transactions from one chain.
#[async_trait]
pub trait Fetcher: fmt::Debug + Send + Sync {
    /// Fetches the transaction with this id, which is in the chain's own notation.
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError>;

    /// Fetches up to `limit` of the latest transactions of an account, contract or program, newest
    /// first.
    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError>;
}

/// A transaction whose bytes have been verified against its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchedTransaction {
    /// The chain that the transaction is on.
    pub chain: Chain,
    /// The transaction's hash, signature or digest.
    pub id: String,
    /// The transaction in the chain's own wire format.
    pub raw: Bytes,
    /// The block, slot or checkpoint. It is `None` for a pending transaction, and for a Tron
    /// transaction that is too old for the service to report.
    pub block: Option<u64>,
    /// The transaction's index in its block, if the service reports it.
    pub index: Option<u64>,
    /// The block's time, in seconds since the Unix epoch.
    pub time: Option<i64>,
    /// Whether the transaction succeeded.
    pub status: Status,
    /// The transaction's type or version, such as `eip1559` or `v0`.
    pub version: String,
    /// The selectors, programs or functions that the transaction calls.
    pub calls: Vec<String>,
    /// Further chain-specific fields, by name.
    pub details: BTreeMap<String, Value>,
}

/// The execution status of a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The transaction succeeded.
    Success,
    /// The transaction was included, but failed.
    Failed,
    /// The service does not report the status.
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
    /// Encodes the raw bytes as the chain's tools do: hex for Ethereum and Tron, and base64 for
    /// Solana and Sui.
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

/// The reason why transactions could not be fetched. An address without transactions is not an
/// error.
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
        "the service knows no transaction {0}; check the id and the network, and that it keeps \
         history that old"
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
    /// Creates a [`Malformed`](Self::Malformed) error, for `map_err`.
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Self::Malformed(cause.to_string())
    }

    /// A stable name for the kind of error, for machine-readable output.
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
