//! Judges one executed EVM transaction.
//!
//! Everything that does so implements [`Check`], and returns a [`Verdict`]:
//!
//! | Check | Runs |
//! |---|---|
//! | [`Invariant`] | an [`Expression`]: one line in the manner of Solidity |
//! | [`Watch`] | an expression whose value is only recorded |
//! | [`Adopted`] | an [`Assertion`]: bytecode built for the Credible Layer, unchanged |
//! | [`Properties`] | the invariants of a Foundry, Echidna or Medusa suite |
//!
//! A verdict keeps a violation apart from an error, and both apart from a check that was not
//! triggered. This crate does not find or replay transactions: `chaintape-evm` supplies each as an
//! [`Executed`](chaintape_evm::Executed), and `chaintape-backtest` runs checks over a block range.
//!
//! # Parse a check
//!
//! A [`Scope`] says what `this` is, and which ABIs and storage layouts give names their types. The
//! ERC-20 functions need no ABI. Names and types are checked before anything runs.
//!
//! ```
//! use alloy_primitives::Address;
//! use chaintape_checks::{Expression, Scope};
//!
//! let token = Address::repeat_byte(0x11);
//! let scope = Scope { target: Some(token), ..Scope::default() };
//!
//! let check = Expression::parse_check("totalSupply() <= old(totalSupply())", "example", &scope)?;
//! assert_eq!(check.contract(), Some(token));
//!
//! let error = Expression::parse_check("totalSuply() > 0", "example", &scope).unwrap_err();
//! assert!(error.message.contains("did you mean `totalSupply`?"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Expression::judge`] runs the check on a transaction. [`ChecksFile`] reads named checks from
//! YAML or JSON, and [`Standard`] has ready-made ones for tokens, vaults, proxies and pools.
//!
//! # Evaluate an expression on a state
//!
//! An [`EvalContext`] supplies the state. This one is an empty chain at block 100.
//!
//! ```
//! use chaintape_checks::{EvalContext, Expression, Scope};
//! use chaintape_evm::{EmptyState, Rules, revm::primitives::hardfork::SpecId};
//! use chaintape_history::Header;
//!
//! let header = Header { number: 100, ..Header::default() };
//! let rules = Rules::new("cancun", SpecId::CANCUN, 1, &header);
//!
//! let expression = Expression::parse("block.number * 2 gwei", "example", &Scope::default())?;
//! let value = expression.evaluate(&EvalContext::still(&rules, &EmptyState))?;
//! assert_eq!(value.to_string(), "200000000000");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Load a Credible Layer assertion
//!
//! [`Assertion::load`] deploys the contract and records its triggers, and [`Assertion::judge`] runs
//! the functions that a transaction triggers. [`load_project`] reads a whole `credible.toml`.
//!
//! ```
//! use chaintape_checks::{Assertion, AssertionConfig};
//! use chaintape_contracts::Artifact;
//!
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let artifact = Artifact::load("fixtures/artifacts/VaultSolvency.json")?;
//! let config = AssertionConfig::new(&artifact, &[])?;
//! let assertion = Assertion::load(&config, 1)?;
//! assert_eq!(assertion.functions(), ["staysSolvent()"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Cargo features
//!
//! This crate has none.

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
