//! The fetchers with no connection. The end-to-end suite has real nodes and replies captured from mainnet.

mod recorded;
mod scripted;
