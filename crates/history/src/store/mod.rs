//! The one store of history, behind both cassettes and the cache.
//!
//! Everything is a [`Record`]. A cassette holds one history and finds its records by height, in a
//! packed or a JSON file. The cache holds many histories and finds the same records by block hash,
//! in a database.

mod cache;
mod cassette;
mod error;
mod json;
mod open;
mod packed;
mod record;
mod spool;
mod version1;

pub(crate) use self::{
    cache::Cache,
    record::{Key, Stored, covers, merge_ranges},
};
pub use self::{
    cache::{CacheError, CacheItem, CacheStore},
    cassette::{Anchors, Cassette},
    error::CassetteError,
    record::Record,
    version1::Version1,
};
