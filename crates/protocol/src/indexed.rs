//! A package's output as the store holds it, and components as they are read back.

use std::collections::{BTreeMap, BTreeSet};

use crate::ModelError;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use chaintape_core::text::shorten;
use num_bigint::BigInt;

use crate::{
    IndexChanges, IndexKey, IndexValues,
    pb::ethereum::Block,
    pb::tycho::{Attribute, BlockChanges, DELETION, ProtocolComponent, TransactionChanges},
    positions::Positions,
};

/// Both databases can index a key of this size.
pub(crate) const MAX_KEY_BYTES: usize = 1000;

/// A component as it is at the last block.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Component {
    /// In lower case.
    pub id: String,
    /// Its protocol type.
    pub type_name: String,
    /// What it trades.
    pub tokens: Vec<Address>,
    /// The contracts that it says it has.
    pub contracts: Vec<Address>,
    /// The transaction that it was created in.
    pub creation_tx: Bytes,
    /// What never changes.
    pub static_attributes: BTreeMap<String, Bytes>,
    /// Its state.
    pub attributes: BTreeMap<String, Bytes>,
    /// What it holds of each token.
    pub balances: BTreeMap<Address, U256>,
    /// The ticks at which a position begins or ends, if it is a pool that logs positions as Uniswap V3 or V4 do.
    pub initialized_ticks: BTreeSet<i32>,
    /// Those of its tokens, for a model that [needs them](crate::Model::needs_decimals).
    pub decimals: BTreeMap<Address, u8>,
    /// The last block's time.
    pub timestamp: u64,
}

impl Component {
    /// An attribute of either sort.
    pub fn attribute(&self, name: &str) -> Option<&Bytes> {
        self.attributes
            .get(name)
            .or(self.static_attributes.get(name))
    }

    /// An attribute as a big-endian number in two's complement. The error says that it is missing.
    pub fn signed(&self, name: &str) -> Result<BigInt, ModelError> {
        let bytes = self.attribute(name).filter(|bytes| bytes.len() <= 33);
        bytes
            .map(|bytes| BigInt::from_signed_bytes_be(bytes))
            .ok_or_else(|| format!("its state cannot be decoded: it has no number `{name}`"))
            .map_err(Into::into)
    }

    /// The same, with no sign.
    pub fn unsigned(&self, name: &str) -> Result<BigInt, ModelError> {
        self.signed(name).map(|_| {
            BigInt::from_bytes_be(
                num_bigint::Sign::Plus,
                self.attribute(name).map_or(&[], |bytes| bytes),
            )
        })
    }

    /// Its id, if that is an address.
    pub fn address(&self) -> Option<Address> {
        self.id.parse().ok()
    }

    /// Each token to sell, with each other token.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (Address, Address)> {
        self.tokens.iter().flat_map(|&sell| {
            self.tokens
                .iter()
                .filter(move |&&buy| buy != sell)
                .map(move |&buy| (sell, buy))
        })
    }

    pub(crate) fn balance_owner(&self) -> Option<Address> {
        self.attribute("balance_owner")
            .and_then(|owner| owner[..].try_into().ok())
    }
}

fn address(what: &str, bytes: &[u8]) -> Result<Address, String> {
    bytes
        .try_into()
        .map_err(|_| format!("{what} has {} bytes, but an address has 20", bytes.len()))
}

fn word(what: &str, bytes: &[u8]) -> Result<Vec<u8>, String> {
    let word = U256::try_from_be_slice(bytes.strip_prefix(&[0]).unwrap_or(bytes));
    word.map(|word| word.to_be_bytes_vec())
        .ok_or_else(|| format!("{what} has more than 256 bits"))
}

/// Changes that wait to be stored.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    pub(crate) changes: IndexChanges,
    /// The keys that go when a component is deleted, whether they are stored yet or not, by its id.
    owned: BTreeMap<String, BTreeSet<IndexKey>>,
    positions: Positions,
}

/// The kinds of value that belong to a component.
const OF_A_COMPONENT: [&str; 6] = [
    "component",
    "static",
    "attribute",
    "balance",
    "tick",
    "deleted",
];

impl Pending {
    /// Goes on from what the store has.
    pub(crate) fn after(saved: &IndexValues) -> Self {
        let mut pending = Self::default();
        for (key, value) in saved
            .iter()
            .filter(|(key, _)| OF_A_COMPONENT.contains(&&*key.kind))
        {
            pending
                .owned
                .entry(key.owner.clone())
                .or_default()
                .insert(key.clone());
            if let ("tick", Some(tick)) = (&*key.kind, tick_of(key)) {
                pending.positions.restore(&key.owner, tick, number(value));
            }
        }
        pending
    }

    fn has(&self, kind: &str, id: &str, name: &str) -> bool {
        let key = IndexKey {
            kind: kind.into(),
            owner: id.to_lowercase(),
            name: name.into(),
        };
        self.owned
            .get(&key.owner)
            .is_some_and(|keys| keys.contains(&key))
    }

    fn forget(&mut self, id: &str) {
        let id = id.to_lowercase();
        self.changes.extend(
            self.owned
                .remove(&id)
                .into_iter()
                .flatten()
                .map(|key| (key, None)),
        );
        self.positions.forget(&id);
    }

    fn put(
        &mut self,
        kind: &str,
        owner: &str,
        name: impl AsRef<[u8]>,
        value: Option<Vec<u8>>,
    ) -> Result<(), String> {
        if owner.is_empty()
            || owner.contains('\0')
            || owner.len().max(name.as_ref().len()) > MAX_KEY_BYTES
        {
            return Err(format!(
                "an id or a name of {:?} is empty, has a NUL, or has more than {MAX_KEY_BYTES} bytes",
                shorten(owner, 100)
            ));
        }
        let key = IndexKey {
            kind: kind.into(),
            owner: owner.to_lowercase(),
            name: name.as_ref().into(),
        };
        if OF_A_COMPONENT.contains(&kind) {
            let owned = self.owned.entry(key.owner.clone()).or_default();
            if value.is_some() {
                owned.insert(key.clone());
            } else {
                owned.remove(&key);
            }
        }
        self.changes.insert(key, value);
        Ok(())
    }

    fn put_attributes(
        &mut self,
        kind: &str,
        id: &str,
        attributes: Vec<Attribute>,
    ) -> Result<(), String> {
        attributes.into_iter().try_for_each(
            |Attribute {
                 name,
                 value,
                 change,
             }| { self.put(kind, id, name, (change != DELETION).then_some(value)) },
        )
    }

    /// Adds a block's output. The error says what is wrong with it.
    pub(crate) fn add(
        &mut self,
        block: &Block,
        mut output: BlockChanges,
        type_names: &[String],
    ) -> Result<(), String> {
        output
            .changes
            .sort_by_key(|changes| changes.tx.as_ref().map(|tx| tx.index));
        output
            .changes
            .into_iter()
            .try_for_each(|changes| self.add_transaction(changes, type_names))?;
        for change in crate::positions::changes_in(block) {
            if self.has("component", &change.pool, "type") {
                for (tick, gross) in self.positions.apply(&change) {
                    let value = (!gross.is_zero()).then(|| gross.to_be_bytes_vec());
                    self.put("tick", &change.pool, tick.to_be_bytes(), value)?;
                }
            }
        }
        Ok(())
    }

    fn add_transaction(
        &mut self,
        changes: TransactionChanges,
        type_names: &[String],
    ) -> Result<(), String> {
        let tx = changes.tx.ok_or("a change has no `tx`")?;
        for ProtocolComponent {
            id,
            tokens,
            contracts,
            static_att,
            change,
            protocol_type,
        } in changes.component_changes
        {
            // What a package says of a deleted component, such as a last balance, is not that of its successor.
            if change == DELETION || self.has("deleted", &id, "") {
                self.forget(&id);
            }
            if change == DELETION {
                self.put("deleted", &id, "", Some(Vec::new()))?;
                continue;
            }
            let type_name = protocol_type.unwrap_or_default().name;
            if !type_names.contains(&type_name) {
                return Err(format!(
                    "{id} has the type `{type_name}`, which is not among the file's protocol_type_names"
                ));
            }
            tokens.iter().chain(&contracts).try_for_each(|bytes| {
                address("a component's token or contract", bytes).map(drop)
            })?;
            for (name, value) in [
                ("type", type_name.into()),
                ("tokens", tokens.concat()),
                ("contracts", contracts.concat()),
                ("creation_tx", tx.hash.clone()),
            ] {
                self.put("component", &id, name, Some(value))?;
            }
            self.put_attributes("static", &id, static_att)?;
        }
        for entity in changes.entity_changes {
            self.put_attributes("attribute", &entity.component_id, entity.attributes)?;
        }
        for change in changes.balance_changes {
            let id = String::from_utf8(change.component_id)
                .map_err(|_| "a balance's component_id is the id as text, not as bytes")?;
            self.put(
                "balance",
                &id,
                address("a balance's token", &change.token)?,
                Some(word("a balance", &change.balance)?),
            )?;
        }
        for contract in changes.contract_changes {
            let owner = format!("{:#x}", address("a contract", &contract.address)?);
            if contract.change == DELETION || !contract.code.is_empty() {
                self.put("contract", &owner, "code", Some(contract.code))?;
            }
            if !contract.balance.is_empty() {
                self.put(
                    "contract",
                    &owner,
                    "ether",
                    Some(word("a contract's balance", &contract.balance)?),
                )?;
            }
            for slot in contract.slots {
                self.put(
                    "slot",
                    &owner,
                    word("a slot", &slot.slot)?,
                    Some(word("a slot's value", &slot.value)?),
                )?;
            }
            for held in contract.token_balances {
                self.put(
                    "holding",
                    &owner,
                    address("a balance's token", &held.token)?,
                    Some(word("a balance", &held.balance)?),
                )?;
            }
        }
        for point in changes.entrypoints {
            self.put(
                "entry_point",
                &point.id,
                "",
                Some(address("an entry point's target", &point.target)?.to_vec()),
            )?;
        }
        for (id, rpc) in changes
            .entrypoint_params
            .into_iter()
            .filter_map(|given| Some((given.entrypoint_id, given.rpc?)))
        {
            let caller = if rpc.caller.is_empty() {
                Address::ZERO
            } else {
                address("an entry point's caller", &rpc.caller)?
            };
            let call = [&caller[..], &rpc.calldata].concat();
            self.put("entry_call", &id, keccak256(&call), Some(call))?;
        }
        Ok(())
    }
}

/// An index, as the store gave it back.
#[derive(Debug)]
pub(crate) struct Indexed(pub(crate) IndexValues);

fn number(bytes: &[u8]) -> U256 {
    U256::try_from_be_slice(bytes).unwrap_or_default()
}

fn tick_of(key: &IndexKey) -> Option<i32> {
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

    /// The values of a kind: one owner's, or with `""` everyone's.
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

    /// In the order of their ids.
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

    /// What each of the component's contracts is said to hold of its tokens.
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

    /// Caller, target and calldata.
    pub(crate) fn entry_points(&self) -> impl Iterator<Item = (Address, Address, Bytes)> {
        self.all("entry_call", "").filter_map(|(key, call)| {
            let target = self.get("entry_point", &key.owner, "")?.try_into().ok()?;
            let (caller, data) = call.split_first_chunk::<20>()?;
            Some((caller.into(), target, Bytes::copy_from_slice(data)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb::tycho::{BalanceChange, EntityChanges, ProtocolType, Transaction};

    /// A transaction that creates or deletes the component, and gives it an attribute and a balance named by `mark`.
    fn output(change: i32, mark: u8) -> BlockChanges {
        let attributes = vec![Attribute {
            name: mark.to_string(),
            value: vec![1],
            change: 1,
        }];
        let component = ProtocolComponent {
            id: "0xAB".into(),
            static_att: attributes.clone(),
            change,
            protocol_type: Some(ProtocolType {
                name: "pool".into(),
            }),
            ..ProtocolComponent::default()
        };
        let changes = TransactionChanges {
            tx: Some(Transaction::default()),
            component_changes: vec![component],
            entity_changes: vec![EntityChanges {
                component_id: "0xab".into(),
                attributes,
            }],
            balance_changes: vec![BalanceChange {
                token: vec![mark; 20],
                balance: vec![1],
                component_id: b"0xab".into(),
            }],
            ..TransactionChanges::default()
        };
        BlockChanges {
            changes: vec![changes],
        }
    }

    #[test]
    fn a_component_that_is_created_again_starts_clean_also_after_a_resume() {
        for resumes in [false, true] {
            let mut saved = IndexValues::new();
            let mut pending = Pending::default();
            let mut counts = Vec::new();
            for (change, mark) in [(2, 1), (DELETION, 2), (2, 3)] {
                pending
                    .add(&Block::default(), output(change, mark), &["pool".into()])
                    .unwrap();
                for (key, value) in std::mem::take(&mut pending.changes) {
                    saved.remove(&key);
                    saved.extend(value.map(|value| (key, value)));
                }
                if resumes {
                    pending = Pending::after(&saved);
                }
                counts.push(Indexed(saved.clone()).components(0).len());
            }
            let component = Indexed(saved).components(0).remove(0);
            assert_eq!(counts, [1, 0, 1]);
            assert_eq!(
                Vec::from_iter(
                    component
                        .attributes
                        .keys()
                        .chain(component.static_attributes.keys())
                ),
                ["3", "3"]
            );
            assert_eq!(
                Vec::from_iter(component.balances.into_keys()),
                [Address::repeat_byte(3)]
            );
        }
    }
}
