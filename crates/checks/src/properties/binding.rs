//! Points a suite's variable at a real contract, after `setUp` has deployed a fresh one.
//!
//! The variable is found by the storage layout, by probing its getter, or by comparing the
//! selectors of the suite's contracts with those of the real one. The suite's handlers hold the
//! fresh address too, so it is replaced throughout the suite's storage and code.

use std::collections::BTreeSet;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Selector, U256};
use chaintape_contracts::{Interface, Position, StorageType};
use chaintape_core::{check_addresses, text::suggest};
use chaintape_evm::{State, bytecode, view};

use super::session::Session;
use crate::Deployment;

const NO_LAYOUT: &str = "make it public, or build with `forge build --extra-output storageLayout`";

/// The outer error is missing state, and the inner one is an invalid binding.
type Bound<T> = Result<Result<T, String>, String>;

fn word_at(session: &Session<'_>, slot: U256) -> U256 {
    session
        .memory
        .slots
        .get(&(session.suite, slot))
        .copied()
        .unwrap_or_default()
}

fn write(session: &mut Session<'_>, at: Position, bytes: usize, value: &DynSolValue) {
    let mask = U256::MAX >> (256 - 8 * bytes);
    let shift = 8 * at.offset;
    let word = U256::from_be_bytes(value.as_word().unwrap_or_default().0);
    let word = if matches!(value, DynSolValue::FixedBytes(..)) {
        word >> (256 - 8 * bytes)
    } else {
        word & mask
    };
    let rest = word_at(session, at.slot) & !(mask << shift);
    session
        .memory
        .slots
        .insert((session.suite, at.slot), rest | (word << shift));
}

fn replace(bytes: &mut [u8], fresh: Address, real: Address) -> bool {
    let places = Vec::from_iter(memchr::memmem::find_iter(bytes, &fresh[..]));
    places
        .iter()
        .for_each(|&place| bytes[place..place + 20].copy_from_slice(&real[..]));
    !places.is_empty()
}

fn replace_everywhere(session: &mut Session<'_>, fresh: Address, real: Address) {
    for word in session.memory.slots.values_mut() {
        let mut bytes = B256::from(*word);
        replace(&mut bytes.0, fresh, real);
        *word = bytes.into();
    }
    // Immutables are stored in the code.
    for account in session.memory.accounts.values_mut() {
        let mut code = account
            .code
            .clone()
            .unwrap_or_default()
            .original_bytes()
            .to_vec();
        if replace(&mut code, fresh, real) {
            account.set_code(bytecode(code.into()));
        }
    }
    session.replaced.push((fresh, real));
}

/// Calls a getter, and returns its result if that is a non-zero address.
fn address_from(
    session: &Session<'_>,
    chain: &dyn State,
    contract: Address,
    getter: Selector,
) -> Result<Option<Address>, String> {
    let result = view(
        &session.rules,
        &session.over(chain),
        contract,
        getter.into(),
    )
    .map_err(|error| error.to_string())?
    .result;
    let word = result
        .output()
        .filter(|_| result.is_success())
        .and_then(|output| B256::try_from(&output[..]).ok());
    Ok(word
        .filter(|word| word[..12] == [0; 12] && !word.is_zero())
        .map(Address::from_word))
}

/// Binds related contracts too. If a getter of a replaced contract returns another of the suite's
/// contracts, as a vault's `asset()` does, that one is replaced by what the real contract returns.
pub(super) fn bind_related(session: &mut Session<'_>, chain: &dyn State) -> Result<(), String> {
    let mut next = 0;
    while let Some(&(fresh, real)) = session.replaced.get(next) {
        next += 1;
        let found = Deployment::locate(&session.rules, &session.over(chain), fresh)
            .map_err(|error| error.to_string())?;
        let [getters, _] = found
            .map(|own| own.bytecode().getters_and_actions())
            .unwrap_or_default();
        for getter in getters {
            let is_left = |own: &Address| {
                session.is_own(*own)
                    && *own != session.suite
                    && session.replaced.iter().all(|(done, _)| done != own)
            };
            if let Some(own) = address_from(session, chain, fresh, getter)?.filter(is_left)
                && let Some(its) = address_from(session, chain, real, getter)?
            {
                replace_everywhere(session, own, its);
            }
        }
    }
    Ok(())
}

/// Locates a public variable without a layout. The slot is the one that its getter reads, and the
/// offset is found by writing a 1 at each byte.
fn locate_by_getter(
    session: &mut Session<'_>,
    chain: &dyn State,
    interface: &Interface,
    name: &str,
) -> Option<(Position, StorageType)> {
    let getter = interface
        .abi
        .function(name)?
        .iter()
        .find(|own| own.inputs.is_empty() && own.outputs.len() == 1)?;
    let kind: DynSolType = getter.outputs[0].ty.parse().ok()?;
    let bytes = match kind {
        DynSolType::Address => 20,
        DynSolType::Bool => 1,
        DynSolType::Uint(bits) | DynSolType::Int(bits) => bits / 8,
        _ => return None,
    };
    let ask = |session: &Session<'_>| {
        view(
            &session.rules,
            &session.over(chain),
            session.suite,
            getter.selector().into(),
        )
        .ok()
    };
    let slots = Vec::from_iter(
        ask(session)?
            .changes
            .get(&session.suite)?
            .storage
            .keys()
            .copied(),
    );
    let [slot] = slots[..] else { return None };
    let key = (session.suite, slot);
    let original = word_at(session, slot);
    let offset = (0..=32 - bytes).find(|offset| {
        session.memory.slots.insert(key, U256::ONE << (8 * offset));
        ask(session)
            .and_then(|run| run.result.into_output())
            .is_some_and(|output| output[..] == B256::with_last_byte(1))
    });
    session.memory.slots.insert(key, original);
    Some((
        Position {
            slot,
            offset: offset?,
        },
        StorageType::Word { kind, bytes },
    ))
}

/// Finds the one contract that the suite deployed and stores, and whose selectors resemble those of
/// the `real` one. It is the last resort if a variable cannot be located.
fn find_similar_contract(
    session: &Session<'_>,
    chain: &dyn State,
    real: Address,
) -> Bound<Address> {
    let state = session.over(chain);
    let selectors = |address| {
        let found = Deployment::locate(&session.rules, &state, address)
            .map_err(|error| error.to_string())?;
        Ok::<_, String>(
            found
                .map(|own| own.bytecode().selectors().clone())
                .unwrap_or_default(),
        )
    };
    let words = session
        .memory
        .slots
        .iter()
        .filter(|((address, _), _)| *address == session.suite)
        .map(|(_, word)| B256::from(*word));
    let held = words.flat_map(|word| Vec::from_iter(word.windows(20).map(Address::from_slice)));
    let wanted = selectors(real)?;
    let mut best = Vec::new();
    for fresh in
        BTreeSet::from_iter(held.filter(|&own| session.is_own(own) && own != session.suite))
    {
        let own = selectors(fresh)?;
        let percent =
            (100 * own.intersection(&wanted).count()).checked_div(own.union(&wanted).count());
        best.extend((percent >= Some(50)).then_some(fresh));
    }
    Ok(match best[..] {
        [] => Err(format!(
            "the suite holds no contract of its own like the one at {real:#x}; {NO_LAYOUT}"
        )),
        [fresh] => Ok(fresh),
        _ => Err(format!(
            "the suite holds several contracts like the one at {real:#x}; {NO_LAYOUT}"
        )),
    })
}

/// Sets the suite's variable `name` to the literal `text`.
pub(super) fn bind(
    session: &mut Session<'_>,
    chain: &dyn State,
    interface: &Interface,
    name: &str,
    text: &str,
) -> Bound<()> {
    let variables = Vec::from_iter(
        interface
            .layouts()
            .flatten()
            .filter(|layout| layout.has_storage)
            .flat_map(|layout| &layout.variables),
    );
    let declared = variables
        .iter()
        .rfind(|own| own.name == name)
        .map(|own| (own.position, (*own.kind).clone()));
    let literal = |kind: &DynSolType| {
        check_addresses(text)?;
        kind.coerce_str(text)
            .map_err(|_| format!("`{text}` is not a {kind}"))
    };
    let Some((position, kind)) =
        declared.or_else(|| locate_by_getter(session, chain, interface, name))
    else {
        let real = literal(&DynSolType::Address)
            .ok()
            .and_then(|value| value.as_address());
        if let Some((getter, real)) = interface
            .abi
            .function(name)
            .and_then(|all| all.first())
            .zip(real)
            && let Some(fresh) = address_from(session, chain, session.suite, getter.selector())?
                .filter(|&own| session.is_own(own))
        {
            replace_everywhere(session, fresh, real);
            return Ok(Ok(()));
        }
        return match real.filter(|_| variables.is_empty()) {
            Some(real) => Ok(find_similar_contract(session, chain, real)?
                .map(|fresh| replace_everywhere(session, fresh, real))),
            None if variables.is_empty() => Ok(Err(format!("its place is unknown; {NO_LAYOUT}"))),
            None => Ok(Err(format!(
                "the suite has no such variable in storage{}",
                suggest(name, variables.iter().map(|own| &own.name))
            ))),
        };
    };
    let value = match kind
        .abi_type()
        .map_err(String::from)
        .and_then(|kind| literal(&kind))
    {
        Ok(value) => value,
        Err(error) => return Ok(Err(error)),
    };
    match (&kind, value.as_array()) {
        (StorageType::Word { bytes, .. }, _) => {
            let fresh = kind
                .read(position, &|slot| Ok(word_at(session, slot)))?
                .as_address()
                .filter(|&own| session.is_own(own) && own != session.suite);
            fresh
                .zip(value.as_address())
                .into_iter()
                .for_each(|(fresh, real)| replace_everywhere(session, fresh, real));
            write(session, position, *bytes, &value);
        }
        (StorageType::Array { item, .. }, Some(items))
            if let StorageType::Word { bytes, .. } = **item =>
        {
            write(session, position, 32, &U256::from(items.len()).into());
            for (index, item) in items.iter().enumerate() {
                write(
                    session,
                    kind.item(position, U256::from(index), &|_| Ok(U256::MAX))?,
                    bytes,
                    item,
                );
            }
        }
        _ => {
            return Ok(Err(
                "only an address, a number, a flag, or a list of those can be".into(),
            ));
        }
    }
    Ok(Ok(()))
}
