//! The types and traits that all chaintape crates share.
//!
//! | Trait | Abstracts | Implemented in |
//! |---|---|---|
//! | [`Transport`] | JSON-RPC and HTTP requests | `chaintape-vcr` |
//! | [`Fetcher`] | the raw transactions of one chain | `chaintape-fetchers` |
//! | [`LocalForkManager`] | a local node that forks a chain | `chaintape-forks` |
//!
//! All network access goes through a [`Transport`], so every feature records, replays, retries and
//! redacts in the same way.
//!
//! # Keep API keys out of output
//!
//! An `Endpoint` prints only its origin, and knows which parts of its URL to redact from other
//! text.
//!
//! ```
//! use chaintape_core::Endpoint;
//!
//! let endpoint: Endpoint = "https://node.example/v2/s3cr3t-k3y".parse()?;
//! assert_eq!(endpoint.to_string(), "https://node.example");
//! assert_eq!(endpoint.secrets().scrub_message("bad key s3cr3t-k3y"), "bad key [redacted]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Decide what to do about a provider's error
//!
//! Providers use the same code for different problems, so [`ErrorClass`] reads the message too.
//! [`RangeQuery`] builds on it to split a block range until the node accepts it.
//!
//! ```
//! use chaintape_core::{ErrorClass, RpcError};
//!
//! let too_wide = RpcError::new(-32005, "query returned more than 10000 results");
//! let too_fast = RpcError::new(-32005, "project ID request rate exceeded");
//! assert_eq!(too_wide.class(), ErrorClass::TooWide);
//! assert_eq!(too_fast.class(), ErrorClass::Throttled);
//! ```
//!
//! # Validate what a user typed
//!
//! [`parse_address`] verifies checksums, and [`Span`] is the history that a run covers. [`text`]
//! words messages, and [`fs`] reads and writes files.
//!
//! ```
//! use chaintape_core::{Span, parse_address};
//!
//! assert!(parse_address("0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed").is_ok());
//! assert!(parse_address("0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAec").is_err());
//! assert_eq!(Span::ending_at(100, 10), Ok(Span::Blocks(91..=100)));
//! ```
//!
//! # Cargo features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `endpoint` | yes | `Endpoint` and `Secrets`, with the `url` crate |

mod address;
mod chain;
mod credential;
#[cfg(feature = "endpoint")]
mod endpoint;
mod error;
mod error_class;
mod fetcher;
mod fork;
pub mod fs;
mod headers;
mod json;
mod large_json;
mod outcome;
mod ranges;
mod rpc;
#[cfg(feature = "endpoint")]
mod secret_names;
#[cfg(feature = "endpoint")]
mod secrets;
mod span;
pub mod text;
mod transport;

pub use address::{TypedAddress, check_addresses, parse_address};
pub use chain::Chain;
pub use credential::{REDACTED, is_credential};
#[cfg(feature = "endpoint")]
pub use endpoint::{Endpoint, EndpointError};
pub use error::ParseError;
pub use error_class::ErrorClass;
pub use fetcher::{FetchError, FetchedTransaction, Fetcher, Status};
pub use fork::{ForkError, LocalForkManager, Simulation};
pub use headers::Headers;
pub use json::RawJson;
pub use large_json::{ItemBudget, read_large_json};
pub use outcome::Outcome;
pub use ranges::{RangeError, RangeQuery};
pub use rpc::{Intent, RpcCall, RpcError, RpcReply};
#[cfg(feature = "endpoint")]
pub use secrets::{Secrets, is_clients_credential, names_a_network};
pub use span::{Span, SpanError};
pub use transport::{
    HttpRequest, HttpResponse, Notifications, RpcResult, Transport, TransportError,
};
