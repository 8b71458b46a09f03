//! EVM chains over JSON-RPC.

mod explorer;
mod fetcher;
mod transaction;

pub use self::{explorer::Explorer, fetcher::EvmFetcher, transaction::raw_transaction};
