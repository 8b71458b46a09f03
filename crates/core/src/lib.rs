//! The vocabulary of chaintape, and the seams between its layers.
//!
//! Everything from outside passes a [`Transport`], so every feature records, replays, retries and hides keys alike.
//! Its implementations live in other crates.
//!
//! ```
//! use chaintape_core::Endpoint;
//!
//! let endpoint: Endpoint = "https://node.example/v2/s3cr3t-k3y".parse()?;
//! assert_eq!(endpoint.to_string(), "https://node.example");
//! assert_eq!(endpoint.secrets().scrub_message("bad key s3cr3t-k3y"), "bad key [redacted]");
//! # Ok::<(), chaintape_core::EndpointError>(())
//! ```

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
