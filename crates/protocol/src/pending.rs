//! Turning a package's output into changes of an index's keys and values.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, U256, keccak256};
use chaintape_core::text::shorten;

use crate::{
    IndexChanges, IndexKey, IndexValues,
    indexed::{MAX_KEY_BYTES, number, tick_of},
    pb::{
        ethereum::Block,
        tycho::{Attribute, BlockChanges, DELETION, ProtocolComponent, TransactionChanges},
    },
    positions::{Positions, changes_in},
};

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

/// The changes of an index that have not been committed yet.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    pub(crate) changes: IndexChanges,
    /// Each component's keys, stored or pending, by its id. They are removed when it is deleted.
    owned: BTreeMap<String, BTreeSet<IndexKey>>,
    positions: Positions,
}

/// The kinds of value that belong to a component.
const COMPONENT_KINDS: [&str; 6] = [
    "component",
    "static",
    "attribute",
    "balance",
    "tick",
    "deleted",
];

impl Pending {
    /// Starts with no changes, on top of the values that the store has.
    pub(crate) fn after(saved: &IndexValues) -> Self {
        let mut pending = Self::default();
        for (key, value) in saved
            .iter()
            .filter(|(key, _)| COMPONENT_KINDS.contains(&&*key.kind))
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
        if COMPONENT_KINDS.contains(&kind) {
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
        for change in changes_in(block) {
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
            // Values that arrive after a deletion, such as a last balance, must not pass to a new
            // component with the same id.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        indexed::Indexed,
        pb::tycho::{BalanceChange, EntityChanges, ProtocolType, Transaction},
    };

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
