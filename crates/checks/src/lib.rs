//! Judges one executed transaction.
//!
//! An [`Assertion`] is bytecode built for the Credible Layer, run unchanged. An [`Expression`] is one line in
//! the manner of Solidity. Both are a [`Check`]. Finding and replaying the transactions is left to others.
//!
//! ```no_run
//! use std::path::Path;
//!
//! use chaintape_checks::{Assertion, AssertionConfig};
//! use chaintape_contracts::Artifact;
//!
//! let artifact = Artifact::load(Path::new("out/Cap.sol/Cap.json"))?;
//! let config = AssertionConfig::new(&artifact, &["1 ether".into()])?;
//! let assertion = Assertion::load(&config, 1)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod activity;
mod check;
mod console;
mod credible;
mod file;
mod flows;
mod language;
mod new_code;
mod properties;
mod readings;
mod runs;
mod standards;
mod trace;
mod verdict;

pub use check::{Adopted, Check, CheckContext, Invariant, Watch, token_windows};
pub use credible::{
    Assertion, AssertionConfig, AssertionTrace, DEFAULT_GAS_LIMIT, LoadError, literals,
    load_project,
};
pub use file::{ChecksFile, NamedContract, WrittenCheck};
pub use flows::Flows;
pub use language::{
    EvalContext, EvalError, Expression, ExpressionError, HolderTotals, Holders, Invocation, Key,
    OnState, Scope, Type, Value,
};
pub use new_code::{Code, NewCode, UpgradeError, is_solc};
pub use properties::{Environment, Memory, Project, Properties, PropertiesConfig, SuiteError};
pub use readings::{Readings, ReadingsAround, Tracker, is_constant};
pub use runs::{CheckKind, Count, Run, Runs, flat_runs};
pub use standards::{Deployment, ProxyKind, Standard, TokenKind};
pub use trace::{Token, Trace, TraceText, draw_tree, trace_lines};
pub use verdict::{Failure, Part, Verdict};
