//! The steps of a random sequence.

use std::sync::Arc;

use alloy_primitives::Address;
use chaintape_checks::Value;

use crate::{Stop, model::Action};

/// One random step.
#[derive(Clone)]
pub(super) struct Move {
    pub(super) action: Arc<Action>,
    pub(super) caller: Address,
    pub(super) arguments: Vec<Value>,
    /// The arguments that are the most that their range allowed. They stay that when other steps change.
    pub(super) maximal: Vec<usize>,
}

/// What came of a move. One that reverts leaves nothing behind.
pub(super) enum Effect {
    Held,
    Dropped,
    Broke(Stop),
}
