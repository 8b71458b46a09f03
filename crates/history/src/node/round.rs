//! One round of reads, as the ways of reading answer it bit by bit.

use chaintape_core::RawJson;

use super::{
    anchor::{Anchor, StateCall},
    client::Client,
};
use crate::{HistoryError, Read, StateValue};

/// A read, and its result once some way has given one.
pub(super) struct Pending {
    pub(super) read: Read,
    pub(super) result: Option<Result<StateValue, HistoryError>>,
}

/// Those of the reads that have no result yet and that `takes` accepts.
pub(super) fn open<'a>(
    reads: &'a mut [&mut Pending],
    takes: impl Fn(&Read) -> bool,
) -> Vec<&'a mut Pending> {
    reads
        .iter_mut()
        .map(|pending| &mut **pending)
        .filter(|pending| pending.result.is_none() && takes(&pending.read))
        .collect()
}

/// Where a way of reading sends its calls.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) client: &'a Client,
    pub(super) anchor: &'a Anchor,
}

impl Line<'_> {
    pub(super) async fn ask(self, calls: &[StateCall]) -> Vec<Result<RawJson, HistoryError>> {
        self.anchor.ask(self.client, calls).await
    }
}
