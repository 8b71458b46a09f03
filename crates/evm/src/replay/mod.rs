//! Replaying history as one stream of verified blocks.
//!
//! From the outside in:
//!
//! - [`stream`] cuts a range into segments, runs several at once, and puts their blocks in order.
//! - [`segment`] loads one segment, decides which blocks carry state, and stores what they read.
//! - [`driver`] alternates between fetching and executing, with guesses from [`prefetch`].
//! - [`rounds`] executes as far as the loaded state allows.
//! - [`loaded`] holds that state, and turns missing values into placeholders.
//! - [`audit`] and [`balances`] check with the node what no receipt verifies.

mod audit;
mod balances;
mod block;
mod codes;
mod coverage;
mod driver;
mod fork;
mod inspector;
mod loaded;
mod mined;
mod prefetch;
mod rounds;
mod segment;
mod stream;
mod timeline;

pub use self::{
    block::{BlockReplay, BlockResult, UnverifiedBlock, VerifiedBlock},
    coverage::{Coverage, ForkUse, Gap, GapCause, Proven},
    driver::blocking,
    fork::{Fork, NextTransaction},
    inspector::{Executed, Replayed, TxInspector},
    stream::{ReplayOptions, Replayer},
};
pub use timeline::{Position, Timeline};
