//! Re-executes EVM history on revm, and proves each transaction against its receipt.
//!
//! A [`Replayer`] loads state lazily from an [`EvmHistory`](chaintape_core::EvmHistory), runs a block under the
//! rules of its [`ChainProfile`], and shows each verified transaction to an [`Examiner`]. What to conclude from a
//! transaction is left to others.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use chaintape_core::EvmHistory;
//! use chaintape_evm::{Ethereum, Executed, Examiner, Replayer};
//!
//! struct CountCalls;
//!
//! impl Examiner for CountCalls {
//!     type Finding = usize;
//!
//!     fn examine(&self, tx: &Executed<'_>) -> usize {
//!         tx.execution.calls.frames().len()
//!     }
//! }
//!
//! # async fn example(history: Arc<dyn EvmHistory>) -> Result<(), Box<dyn std::error::Error>> {
//! let profile = Ethereum::new(history.chain_id().await?, None);
//! let replayer = Replayer::new(history, Arc::new(profile), 4);
//! let replay = replayer.block(19_932_148, None, Arc::new(CountCalls)).await?;
//! # Ok(()) }
//! ```

mod calls;
mod erc20;
mod execution;
mod journal;
mod local;
mod machine;
mod profile;
mod replay;
mod state;
mod verify;

pub use calls::{CallTree, Frame, FrameKind, Mark};
pub use erc20::{give_tokens, raise_balance, token_balance};
pub use execution::{Execution, StorageChange};
pub use journal::{Snapshot, TxJournal};
pub use local::{LOCAL_GAS, LocalTransaction, view};
pub use machine::{Context, ExecError, Hooks, Machine, Observer};
pub use profile::{ChainProfile, Ethereum, ForkChoice, Hardfork, OpStack, Rules, RulesError, profile_of};
pub use replay::{BlockReplay, Examiner, Executed, PastState, ReplayError, Replayed, Replayer};
pub use revm;
pub use state::{Db, EmptyState, Layered, Overlay, State, StateError, account_info, bytecode};
pub use verify::Divergence;
