//! The vocabulary of chaintape, and the seams between its layers.
//!
//! Everything from outside passes a [`Transport`], so every feature records, replays, retries and hides keys alike.
//! The replay engine sees a chain only as an [`EvmHistory`]. Implementations live in other crates.
//!
//! ```
//! use chaintape_core::Endpoint;
//!
//! let endpoint: Endpoint = "https://node.example/v2/s3cr3t-k3y".parse()?;
//! assert_eq!(endpoint.to_string(), "https://node.example");
//! assert_eq!(endpoint.secrets().scrub_message("bad key s3cr3t-k3y"), "bad key [redacted]");
//! # Ok::<(), chaintape_core::EndpointError>(())
//! ```

mod block;
mod chain;
mod endpoint;
mod error_class;
mod fetcher;
mod fork;
pub mod fs;
mod history;
mod json;
mod rpc;
mod secrets;
mod span;
pub mod text;
mod transfer;
mod transport;

pub use block::{Block, Header, Receipt, Transaction, Withdrawal};
pub use chain::Chain;
pub use endpoint::{Endpoint, EndpointError};
pub use error_class::ErrorClass;
pub use fetcher::{FetchError, FetchedTransaction, Fetcher, Status};
pub use fork::{ForkError, LocalForkManager, Simulation};
pub use history::{AccountState, EvmHistory, HistoryError, Need, StateAfter, StateKey, StateValue, Survey};
pub use json::RawJson;
pub use rpc::{Intent, RpcCall, RpcError, RpcReply};
pub use secrets::{REDACTED, Secrets, is_clients_credential, is_credential, names_a_network};
pub use span::{Span, SpanError};
pub use transfer::{PastTransfer, Transfer};
pub use transport::{FactSink, FactSource, Headers, HttpRequest, HttpResponse, RpcResult, Transport, TransportError};
