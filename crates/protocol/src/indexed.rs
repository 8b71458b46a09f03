//! Reading components, contracts and entry points back from a stored index.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Bytes, U256};

use crate::{Component, IndexKey, IndexValues};

/// The longest owner or name in a key. SQLite and PostgreSQL can both index a key of this size.
pub(crate) const MAX_KEY_BYTES: usize = 1000;

/// All values of an index at its last block.
#[derive(Debug)]
pub(crate) struct Indexed(pub(crate) IndexValues);

pub(crate) fn number(bytes: &[u8]) -> U256 {
    U256::try_from_be_slice(bytes).unwrap_or_default()
}

pub(crate) fn tick_of(key: &IndexKey) -> Option<i32> {
    key.name[..].try_into().ok().map(i32::from_be_bytes)
}

impl Indexed {
    fn get(&self, kind: &str, owner: &str, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0
            .get(&IndexKey {
                kind: kind.into(),
                owner: owner.into(),
                name: name.as_ref().into(),
            })
            .map(Vec::as_slice)
    }

    /// Iterates over one owner's values of a kind, or over everyone's if `owner` is empty.
    fn all<'a>(
        &'a self,
        kind: &'a str,
        owner: &'a str,
    ) -> impl Iterator<Item = (&'a IndexKey, &'a Vec<u8>)> {
        let from = self.0.range(
            IndexKey {
                kind: kind.into(),
                owner: owner.into(),
                name: Vec::new(),
            }..,
        );
        from.take_while(move |(key, _)| {
            key.kind == kind && (owner.is_empty() || key.owner == owner)
        })
    }

    fn amounts(&self, kind: &str, owner: &str) -> BTreeMap<Address, U256> {
        self.all(kind, owner)
            .filter_map(|(key, value)| Some((key.name[..].try_into().ok()?, number(value))))
            .collect()
    }

    /// Returns every component, sorted by id.
    pub(crate) fn components(&self, timestamp: u64) -> Vec<Component> {
        let component = |id: &str| {
            let field = |name| self.get("component", id, name).unwrap_or_default();
            let addresses = |name| {
                field(name)
                    .as_chunks()
                    .0
                    .iter()
                    .map(Address::from)
                    .collect()
            };
            let attributes = |kind| {
                self.all(kind, id)
                    .map(|(key, value)| {
                        (
                            String::from_utf8_lossy(&key.name).into(),
                            value.clone().into(),
                        )
                    })
                    .collect()
            };
            Component {
                id: id.into(),
                type_name: String::from_utf8_lossy(field("type")).into(),
                tokens: addresses("tokens"),
                contracts: addresses("contracts"),
                creation_tx: Bytes::copy_from_slice(field("creation_tx")),
                static_attributes: attributes("static"),
                attributes: attributes("attribute"),
                balances: self.amounts("balance", id),
                initialized_ticks: self
                    .all("tick", id)
                    .filter_map(|(key, _)| tick_of(key))
                    .collect(),
                decimals: BTreeMap::new(),
                timestamp,
            }
        };
        self.all("component", "")
            .filter(|(key, _)| key.name == b"type")
            .map(|(key, _)| component(&key.owner))
            .collect()
    }

    pub(crate) fn code(&self, contract: Address) -> Option<&[u8]> {
        self.get("contract", &format!("{contract:#x}"), "code")
    }

    pub(crate) fn ether(&self, contract: Address) -> Option<U256> {
        self.get("contract", &format!("{contract:#x}"), "ether")
            .map(number)
    }

    pub(crate) fn slot(&self, contract: Address, slot: U256) -> Option<U256> {
        self.get("slot", &format!("{contract:#x}"), B256::from(slot))
            .map(number)
    }

    /// Returns the indexed token balances of the component's contracts, each as contract, token and
    /// amount.
    pub(crate) fn holdings(&self, component: &Component) -> Vec<(Address, Address, U256)> {
        let of = |&contract: &Address| {
            self.amounts("holding", &format!("{contract:#x}"))
                .into_iter()
                .map(move |(token, amount)| (contract, token, amount))
        };
        component
            .contracts
            .iter()
            .flat_map(of)
            .filter(|(_, token, _)| component.tokens.contains(token))
            .collect()
    }

    /// Iterates over the calls of the indexed entry points, each as caller, target and calldata.
    pub(crate) fn entry_points(&self) -> impl Iterator<Item = (Address, Address, Bytes)> {
        self.all("entry_call", "").filter_map(|(key, call)| {
            let target = self.get("entry_point", &key.owner, "")?.try_into().ok()?;
            let (caller, data) = call.split_first_chunk::<20>()?;
            Some((caller.into(), target, Bytes::copy_from_slice(data)))
        })
    }
}
