//! Re-executes EVM history on revm, and verifies each transaction against its receipt.
//!
//! A [`Replayer`] turns a span of a [`History`](chaintape_history::History) into a stream of
//! [`VerifiedBlock`]s. It loads state in batches as execution needs it, and runs each block under
//! the rules of its [`ChainProfile`]. The examples use a cassette of a demo vault, and work the
//! same on the history of a node.
//!
//! # Verify a range of blocks
//!
//! Each item of the stream is a verified block, or says why a block is not one. [`Coverage`]
//! collects those reasons as [`Gap`]s. A result holds for the whole range only if there is none.
//!
//! ```
//! use std::sync::Arc;
//!
//! use chaintape_core::Span;
//! use chaintape_evm::{GapCause, ReplayOptions, Replayer};
//! use chaintape_history::History;
//! use futures::StreamExt;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let history = History::from_cassette("fixtures/vault.tape")?;
//! let replayer = Replayer::plan(history, &Span::Blocks(4..=13), &ReplayOptions::default())
//!     .await
//!     .map_err(|coverage| coverage.first_gap().reason)?;
//!
//! let mut coverage = replayer.coverage.clone();
//! let mut blocks = replayer.stream(Arc::new(()));
//! while let Some(block) = blocks.next().await {
//!     coverage.note(&block);
//! }
//!
//! // The cassette ends with block 12.
//! assert_eq!(coverage.gaps.len(), 1);
//! assert_eq!(coverage.gaps[0].from_block, Some(13));
//! assert_eq!(coverage.gaps[0].cause, GapCause::CassetteMiss);
//! # Ok(()) }
//! ```
//!
//! # Inspect each transaction
//!
//! A [`TxInspector`] sees each verified transaction with its call tree, its changes, and the
//! state before and after it. It may also be run on placeholder state to learn what it reads, so
//! it returns a finding and has no side effects.
//!
//! ```
//! # use std::sync::Arc;
//! # use chaintape_core::Span;
//! # use chaintape_history::History;
//! # use futures::StreamExt;
//! use chaintape_evm::{Executed, ReplayOptions, Replayer, TxInspector};
//!
//! struct CallDepth;
//!
//! impl TxInspector for CallDepth {
//!     type Finding = usize;
//!
//!     fn inspect(&self, tx: &Executed<'_>) -> usize {
//!         let frames = tx.execution.calls.frames();
//!         frames.iter().map(|frame| frame.depth).max().unwrap_or(0)
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! let replayer = Replayer::plan(history, &Span::Blocks(9..=9), &ReplayOptions::default())
//!     .await
//!     .map_err(|coverage| coverage.first_gap().reason)?;
//! let mut blocks = replayer.stream(Arc::new(CallDepth));
//! let verified = blocks.next().await.ok_or("no block")?;
//! let (block, depths) = verified.map_err(|failed| failed.gap.reason)?.into_findings();
//!
//! // A deposit, a theft through another contract, and a withdrawal.
//! assert_eq!(block.header.number, 9);
//! assert_eq!(depths, [0, 2, 1]);
//! # Ok(()) }
//! ```
//!
//! # Run your own calls on past state
//!
//! A [`Fork`] is the state after a block or just before a transaction. On it, [`view`] works as
//! `eth_call` does, and a [`LocalTransaction`] needs no signature and pays no fee. Neither changes
//! the fork: to build on a transaction, commit its changes to an [`Overlay`].
//!
//! ```
//! # use chaintape_history::History;
//! use alloy_primitives::{address, b256, utils::parse_ether};
//! use alloy_sol_types::{SolCall, sol};
//! use chaintape_evm::{Fork, LocalTransaction, ReplayOptions, blocking};
//!
//! sol! { function rescue(address to, uint256 amount); }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! let theft = b256!("0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091");
//! let (fork, next) = Fork::before(history, theft, &ReplayOptions::default())
//!     .await
//!     .map_err(|gap| gap.reason)?;
//!
//! // Could an ordinary depositor have emptied the vault at that point?
//! let vault = address!("0x5fbdb2315678afecb367f032d93f642f64180aa3");
//! let user = address!("0x3c44cdddb6a900fa2b585dd299e03d12fa4293bc");
//! let call = rescueCall { to: user, amount: parse_ether("24")? };
//! let tx = LocalTransaction::call(user, vault, call.abi_encode());
//!
//! // `Fork::run` may wait for the node, so it needs a thread that can block.
//! let execution = blocking(move || fork.run(|state| tx.run(&next.rules, state, false))).await??;
//! assert!(execution.result.is_success());
//! assert!(execution.changes[&vault].info.balance.is_zero());
//! # Ok(()) }
//! ```
//!
//! # Replay another chain
//!
//! [`profile_of`] picks a chain's profile by its id or its genesis file. For a chain with rules of
//! its own, implement [`ChainProfile`] and pass it in [`ReplayOptions::profile`]. If the chain is
//! like Ethereum, the profile runs a [`Machine`] with its own [`Fees`] and [`EvmExtension`].

mod calls;
mod db;
mod erc20;
mod execution;
mod extension;
mod fast_steps;
mod fees;
mod footprint;
mod journal;
mod local;
mod machine;
mod profile;
mod replay;
mod rules;
mod state;
mod verify;

pub use calls::{CallTree, Frame, FrameKind, OUT_OF_GAS, TracePosition};
pub use db::{Db, UNFETCHED_NONCE, real_nonce};
pub use erc20::{TokenError, balance_of, give_tokens, raise_balance, token_balance};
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
