//! Re-executes EVM history on revm, and proves each transaction against its receipt.
//!
//! A [`Replayer`] turns a span of a [`History`](chaintape_history::History) into one stream of [`VerifiedBlock`]s. It
//! loads state as it turns out to be needed, runs each block under the rules of its [`ChainProfile`], and shows each
//! verified transaction to an [`TxInspector`]. What to conclude from a transaction is left to others.
//!
//! ```
//! use std::sync::Arc;
//!
//! use chaintape_core::Span;
//! use chaintape_evm::{TxInspector, Executed, ReplayOptions, Replayer};
//! use chaintape_history::{Cassette, History};
//! use futures::StreamExt;
//!
//! struct CountCalls;
//!
//! impl TxInspector for CountCalls {
//!     type Finding = usize;
//!
//!     fn examine(&self, tx: &Executed<'_>) -> usize {
//!         tx.execution.calls.frames().len()
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() {
//! # let path = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures/vault.tape");
//! let history = History::offline(Arc::new(Cassette::open(path).unwrap().unwrap()));
//! let replayer = Replayer::plan(history, &Span::Blocks(4..=4), &ReplayOptions::default()).await.unwrap();
//! let mut blocks = replayer.stream(Arc::new(CountCalls));
//! while let Some(verified) = blocks.next().await {
//!     let (block, calls) = verified.unwrap().into_findings();
//!     assert_eq!((block.header.number, calls), (4, vec![1, 1]));
//! }
//! # }
//! ```

mod calls;
mod db;
mod erc20;
mod execution;
mod extension;
mod fees;
mod footprint;
mod journal;
mod local;
mod machine;
mod plain_steps;
mod profile;
mod replay;
mod rules;
mod state;
mod verify;

pub use calls::{CallTree, Frame, FrameKind, OUT_OF_GAS, TracePosition};
pub use db::{Db, UNFETCHED_NONCE, real_nonce};
pub use erc20::{balance_of, give_tokens, raise_balance, token_balance};
pub use execution::{Execution, StorageChange};
pub use extension::{EvmExtension, number_seen};
pub use fees::Fees;
pub use footprint::{Footprint, Location, Recorder};
pub use journal::{Snapshot, TxJournal};
pub use local::{LOCAL_GAS, LocalTransaction, observed_view, view};
pub use machine::{Context, ExecError, Machine, Observer};
pub use profile::{ChainProfile, Ethereum, Hardfork, Provenance, profile_of};
pub use replay::{
    BlockReplay, BlockResult, Coverage, Executed, Fork, ForkUse, Gap, GapCause, NextTransaction,
    Position, Proven, ReplayOptions, Replayed, Replayer, Timeline, TxInspector, UnverifiedBlock,
    VerifiedBlock, blocking,
};
pub use revm;
pub use rules::{ForkChoice, Rules, RulesError};
pub use state::{EmptyState, Layered, Overlay, State, StateError, account_info, bytecode};
pub use verify::Divergence;
