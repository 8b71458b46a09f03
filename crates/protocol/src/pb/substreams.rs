//! `sf.substreams.v1`, and the calls of `sf.ethereum.substreams.v1`.

use std::collections::BTreeMap;

use super::ethereum::Timestamp;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Package {
    #[prost(message, optional, tag = "6")]
    pub(crate) modules: Option<Modules>,
    /// The network whose settings the modules have.
    #[prost(string, tag = "9")]
    pub(crate) network: String,
    #[prost(btree_map = "string, message", tag = "13")]
    pub(crate) networks: BTreeMap<String, NetworkParams>,
}

/// Settings by the module's name.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct NetworkParams {
    #[prost(btree_map = "string, uint64", tag = "1")]
    pub(crate) initial_blocks: BTreeMap<String, u64>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) params: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Modules {
    #[prost(message, repeated, tag = "1")]
    pub(crate) modules: Vec<Module>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) binaries: Vec<Binary>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Binary {
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) content: Vec<u8>,
}

/// One that is no store is a map.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Module {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "3")]
    pub(crate) kind_store: Option<KindStore>,
    #[prost(uint32, tag = "4")]
    pub(crate) binary_index: u32,
    #[prost(string, tag = "5")]
    pub(crate) binary_entrypoint: String,
    #[prost(message, repeated, tag = "6")]
    pub(crate) inputs: Vec<Input>,
    #[prost(uint64, tag = "8")]
    pub(crate) initial_block: u64,
    #[prost(message, optional, tag = "9")]
    pub(crate) block_filter: Option<Named>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct KindStore {
    #[prost(int32, tag = "1")]
    pub(crate) update_policy: i32,
}

/// It has one of these.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Input {
    #[prost(message, optional, tag = "1")]
    pub(crate) source: Option<Named>,
    #[prost(message, optional, tag = "2")]
    pub(crate) map: Option<Named>,
    #[prost(message, optional, tag = "3")]
    pub(crate) store: Option<StoreInput>,
    #[prost(message, optional, tag = "4")]
    pub(crate) params: Option<Named>,
}

/// Any message whose first field is all that matters.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Named {
    #[prost(string, tag = "1")]
    pub(crate) value: String,
}

/// Its `mode` is 2 for deltas.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoreInput {
    #[prost(string, tag = "1")]
    pub(crate) module_name: String,
    #[prost(int32, tag = "2")]
    pub(crate) mode: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoreDeltas {
    #[prost(message, repeated, tag = "1")]
    pub(crate) store_deltas: Vec<StoreDelta>,
}

/// Its `operation` counts from 1: create, update, delete.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoreDelta {
    #[prost(int32, tag = "1")]
    pub(crate) operation: i32,
    #[prost(uint64, tag = "2")]
    pub(crate) ordinal: u64,
    #[prost(string, tag = "3")]
    pub(crate) key: String,
    #[prost(bytes = "vec", tag = "4")]
    pub(crate) old_value: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub(crate) new_value: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Clock {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(uint64, tag = "2")]
    pub(crate) number: u64,
    #[prost(message, optional, tag = "3")]
    pub(crate) timestamp: Option<Timestamp>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RpcCalls {
    #[prost(message, repeated, tag = "1")]
    pub(crate) calls: Vec<RpcCall>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RpcCall {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) to_addr: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) data: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RpcResponses {
    #[prost(message, repeated, tag = "1")]
    pub(crate) responses: Vec<RpcResponse>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RpcResponse {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) raw: Vec<u8>,
    #[prost(bool, tag = "2")]
    pub(crate) failed: bool,
}
