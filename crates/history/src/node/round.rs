//! One round of reads, which the read methods answer in turn.

use chaintape_core::RawJson;

use super::{
    client::Client,
    pinning::{BlockPinning, StateCall},
};
use crate::{HistoryError, Read, StateValue};

/// A read, and its result once some method has returned one.
pub(super) struct Pending {
    pub(super) read: Read,
    pub(super) result: Option<Result<StateValue, HistoryError>>,
}

/// The reads that have no result yet and that `takes` accepts.
pub(super) fn unanswered<'a>(
    reads: &'a mut [&mut Pending],
    takes: impl Fn(&Read) -> bool,
) -> Vec<&'a mut Pending> {
    reads
        .iter_mut()
        .map(|pending| &mut **pending)
        .filter(|pending| pending.result.is_none() && takes(&pending.read))
        .collect()
}

/// Sends state calls to the node, each pinned to its block.
#[derive(Clone, Copy)]
pub(super) struct StateRpc<'a> {
    pub(super) client: &'a Client,
    pub(super) pinning: &'a BlockPinning,
}

impl StateRpc<'_> {
    pub(super) async fn ask(self, calls: &[StateCall]) -> Vec<Result<RawJson, HistoryError>> {
        self.pinning.ask(self.client, calls).await
    }
}
