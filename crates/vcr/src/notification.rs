//! A subscription's notification as a cassette stores it: as one answer to a call that nobody sends.

use chaintape_core::{RawJson, RpcCall};
use serde::{Deserialize, Serialize};

use crate::{Request, lineage::endpoint_of};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Notification {
    /// Its place among those of all subscriptions.
    pub(crate) number: u64,
    /// The last request that was answered before it since the last write, and how often that had been by then.
    pub(crate) follows: Option<(RawJson, usize)>,
    pub(crate) message: RawJson,
}

impl Notification {
    /// The call whose answers are the notifications of a subscription.
    pub(crate) fn call(path: &str, subscription: &RawJson) -> Option<Request> {
        let params: RawJson = format!("[{subscription}]").parse().ok()?;
        Request::of_call(&RpcCall {
            path: endpoint_of(path).into(),
            ..RpcCall::new("chaintape_notifications", params)
        })
        .ok()
    }
}
