//! The overall result of a run.

use serde::{Deserialize, Serialize};

/// The overall result of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Conclusion {
    /// Something was checked, and everything that was checked holds.
    Holds,
    /// A check failed, or an override changed a transaction. The run may be incomplete as well.
    Failed,
    /// The run was complete, but had nothing to check.
    NothingChecked,
    /// No check failed, but some of the work could not be done.
    Incomplete,
}
