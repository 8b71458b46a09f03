//! The protobuf messages that go into and come out of a package. `cargo xtask protobuf` generates them from `proto/`.

#![allow(
    missing_docs,
    reason = "the fields are named as in the published schemas"
)]

/// `sf.ethereum.type.v2`.
pub mod ethereum {
    /// The `detail_level` of a block that has receipts, but no calls.
    pub const BASE: i32 = 2;

    include!("sf.ethereum.type.v2.rs");
}

#[allow(unreachable_pub, reason = "it is generated")]
pub(crate) mod substreams {
    include!("sf.substreams.v1.rs");
}

/// `tycho.evm.v1`.
pub mod tycho {
    /// The `change` of something that is deleted.
    pub const DELETION: i32 = 3;

    include!("tycho.evm.v1.rs");
}
