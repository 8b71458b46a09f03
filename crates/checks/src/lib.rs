//! Judges one executed transaction.
//!
//! An [`Assertion`] is bytecode built for the Credible Layer, run unchanged. Finding and replaying the transactions
//! is left to others.
//!
//! ```no_run
//! use std::path::Path;
//!
//! use chaintape_checks::{Assertion, AssertionConfig};
//! use chaintape_evm::Artifact;
//!
//! let artifact = Artifact::load(Path::new("out/Cap.sol/Cap.json"))?;
//! let config = AssertionConfig::new(&artifact, &["1 ether".into()])?;
//! let assertion = Assertion::load(&config, 1)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod credible;
mod verdict;

pub use credible::{Assertion, AssertionConfig, DEFAULT_GAS_LIMIT, LoadError};
pub use verdict::{Failure, Verdict};
