//! A subscription's notifications, which a cassette stores as the answers to a pseudo-call.

use chaintape_core::{RawJson, RpcCall};
use serde::{Deserialize, Serialize};

use crate::{Request, lineage::endpoint_of};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Notification {
    /// The notification's sequence number across all subscriptions.
    pub(crate) number: u64,
    /// The last request that was answered before the notification and after the last write, and how
    /// many times it had been answered.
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
