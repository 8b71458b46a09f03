//! The address of an actor, and its key if it has one.

use alloy_primitives::{Address, B256, U256, b256, keccak256};
use chaintape_checks::Key;
use chaintape_core::parse_address;
use chaintape_document::{Diagnostic, Node};

/// The ten accounts that Anvil and Hardhat start with. Everyone knows these keys.
const DEVELOPMENT_KEYS: [B256; 10] = [
    b256!("ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80"),
    b256!("59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d"),
    b256!("5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a"),
    b256!("7c852118294e51e653712a81e05800f419141751be58f605c371e15141b007a6"),
    b256!("47e179ec197488593b187f80a00eb0da91f1b9d0b13f8733639f19c30a34926a"),
    b256!("8b3a350cf5c34c9194ca85829a2df0ec3153be0318b5e2d3348e872092edffba"),
    b256!("92db14e403b83dfe3df233f83dfa3a0d7096f21ca9b0d6d6b8d88b2b4ec1564e"),
    b256!("4bbbf85ce3377467afe5d46f804f221813b2bb87f24d81f60f1fcdbf7cbf4356"),
    b256!("dbda1821b80551c9d65939329250298aa3472ba22feea921c0cf5d620ea67b97"),
    b256!("2a871d0798f97d79848a013d4936a73bf4cc922c825d33c1cf7073dff6d409c6"),
];

/// Derives an actor's address from its name. Nobody has the key of such an address, so on a fork it
/// has no code and no past.
pub(super) fn derived_address(name: &str) -> Address {
    Address::from_word(keccak256(format!("chaintape actor {name}")))
}

/// Returns an actor's address, and its private key if one is known. `key` is the private key, or
/// `true` to derive one from the name.
pub(super) fn account_of(
    name: &str,
    actor: &Node,
    key: Option<&Node>,
) -> Result<(Address, Option<Key>), Diagnostic> {
    let address = actor
        .get("address")
        .map(|node| parse_address(node.text()?).map_err(|cause| node.error(cause)))
        .transpose()?;
    let known = || {
        DEVELOPMENT_KEYS
            .iter()
            .filter_map(|key| Key::new((*key).into()))
            .find(|key| Some(key.address()) == address)
    };
    let Some(node) = key.filter(|node| node.truth() != Ok(false)) else {
        return Ok((
            address.unwrap_or_else(|| derived_address(name)),
            address.and_then(|_| known()),
        ));
    };
    // The line is not shown, as it may hold a real key.
    let error = |cause: &str| Diagnostic::new(node.place(), cause);
    let key = match node.truth() {
        Ok(_) => known().or_else(|| Key::new(keccak256(format!("chaintape key {name}")).into())),
        Err(_) => node.text()?.parse::<U256>().ok().and_then(Key::new),
    };
    let key = key.ok_or_else(|| error("a key is `true`, or a number that secp256k1 takes"))?;
    if address.is_some_and(|address| address != key.address()) {
        return Err(error(
            "this key is not that of the actor's `address`; leave that out",
        ));
    }
    Ok((key.address(), Some(key)))
}
