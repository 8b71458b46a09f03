//! The steps of a random sequence.

use std::sync::Arc;

use alloy_primitives::Address;
use chaintape_checks::Value;

use crate::{Stop, model::Action};

/// One random step.
#[derive(Clone)]
pub(super) struct RandomStep {
    pub(super) action: Arc<Action>,
    pub(super) caller: Address,
    pub(super) arguments: Vec<Value>,
    /// The indices of the arguments that are at their parameter's maximum. They follow that maximum
    /// when shrinking changes earlier steps.
    pub(super) maximal: Vec<usize>,
}

/// The result of a random step. A step that reverts is discarded, with all of its changes.
pub(super) enum Effect {
    Passed,
    Discarded,
    Failed(Stop),
}
