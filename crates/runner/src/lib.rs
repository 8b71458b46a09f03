//! The one place where chaintape's layers are wired together.
//!
//! A [`Source`] says where a run's answers come from, and opens as a [`Connection`].
//!
//! ```no_run
//! use chaintape_runner::Source;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let connection = Source::Fixture { cassette: "fixtures/vault.vcr.json".into() }.open().await?;
//! let block = connection.history().block(7).await?;
//! # Ok(()) }
//! ```

mod source;

pub use source::{Connection, Recording, Source, client_environment};
