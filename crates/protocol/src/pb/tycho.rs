//! `tycho.evm.v1`.

/// The `change` of something that is deleted.
pub const DELETION: i32 = 3;

#[derive(Clone, PartialEq, prost::Message)]
pub struct BlockChanges {
    #[prost(message, repeated, tag = "2")]
    pub changes: Vec<TransactionChanges>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TransactionChanges {
    #[prost(message, optional, tag = "1")]
    pub tx: Option<Transaction>,
    #[prost(message, repeated, tag = "2")]
    pub contract_changes: Vec<ContractChange>,
    #[prost(message, repeated, tag = "3")]
    pub entity_changes: Vec<EntityChanges>,
    #[prost(message, repeated, tag = "4")]
    pub component_changes: Vec<ProtocolComponent>,
    #[prost(message, repeated, tag = "5")]
    pub balance_changes: Vec<BalanceChange>,
    #[prost(message, repeated, tag = "6")]
    pub entrypoints: Vec<EntryPoint>,
    #[prost(message, repeated, tag = "7")]
    pub entrypoint_params: Vec<EntryPointParams>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Transaction {
    #[prost(bytes = "vec", tag = "1")]
    pub hash: Vec<u8>,
    #[prost(uint64, tag = "4")]
    pub index: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ProtocolComponent {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub tokens: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub contracts: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub static_att: Vec<Attribute>,
    #[prost(int32, tag = "5")]
    pub change: i32,
    #[prost(message, optional, tag = "6")]
    pub protocol_type: Option<ProtocolType>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ProtocolType {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub change: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct EntityChanges {
    #[prost(string, tag = "1")]
    pub component_id: String,
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct BalanceChange {
    #[prost(bytes = "vec", tag = "1")]
    pub token: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub balance: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub component_id: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ContractChange {
    #[prost(bytes = "vec", tag = "1")]
    pub address: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub balance: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub code: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub slots: Vec<ContractSlot>,
    #[prost(int32, tag = "5")]
    pub change: i32,
    #[prost(message, repeated, tag = "6")]
    pub token_balances: Vec<AccountBalanceChange>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ContractSlot {
    #[prost(bytes = "vec", tag = "2")]
    pub slot: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AccountBalanceChange {
    #[prost(bytes = "vec", tag = "1")]
    pub token: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub balance: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct EntryPoint {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bytes = "vec", tag = "2")]
    pub target: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct EntryPointParams {
    #[prost(string, tag = "1")]
    pub entrypoint_id: String,
    #[prost(message, optional, tag = "3")]
    pub rpc: Option<RpcTraceData>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RpcTraceData {
    #[prost(bytes = "vec", tag = "1")]
    pub caller: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub calldata: Vec<u8>,
}
