//! The one stream of verified blocks.
//!
//! [`stream`] cuts a range into segments and puts their blocks back in order. [`segment`] takes one segment from the
//! history to its verdicts, [`rounds`] executes it between round trips, and [`loaded`] holds the state that has arrived.

mod audit;
mod balances;
mod block;
mod codes;
mod coverage;
mod driver;
mod fork;
mod guesses;
mod inspector;
mod loaded;
mod mined;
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
