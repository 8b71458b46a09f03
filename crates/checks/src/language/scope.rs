//! The names, contracts and ABIs that an expression can refer to.

use std::sync::{Arc, LazyLock};

use alloy_json_abi::JsonAbi;
use alloy_primitives::Address;
use chaintape_contracts::{Enum, Interface};
use parking_lot::Mutex;

use super::{Expression, Key};

/// The ERC-20 functions and events, which can be used without an ABI.
pub(super) static ERC20: LazyLock<JsonAbi> = LazyLock::new(|| {
    let items = [
        "function totalSupply() view returns (uint256)",
        "function balanceOf(address owner) view returns (uint256)",
        "function allowance(address owner, address spender) view returns (uint256)",
        "function decimals() view returns (uint8)",
        "function transfer(address to, uint256 value)",
        "function approve(address spender, uint256 value)",
        "function transferFrom(address from, address to, uint256 value)",
        "event Transfer(address indexed from, address indexed to, uint256 value)",
        "event Approval(address indexed owner, address indexed spender, uint256 value)",
    ];
    JsonAbi::parse(items).unwrap_or_default()
});

/// The environment that an expression is parsed in: what `this` is, and the ABIs and storage
/// layouts that give names their types.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The contract that `this` refers to. Without one, every call must name its contract.
    pub target: Option<Address>,
    /// The index of `this` in [`addresses`](Self::addresses). It takes precedence over `target`.
    pub named_target: Option<usize>,
    /// The known ABIs and layouts, each with its contract's address. One without an address belongs
    /// to the target.
    pub abis: Vec<(Option<Address>, Interface)>,
    /// Whether the ABIs without an address were given for another contract than `this`.
    pub is_other_target: bool,
    /// The signatures that a checks file declares for `this`. They take precedence over any ABI.
    pub signatures: Option<JsonAbi>,
    /// Named addresses whose values are known at parse time.
    pub constants: Vec<(String, Address)>,
    /// Named addresses whose values each [`EvalContext`](super::EvalContext) supplies, each with
    /// its ABI if it has one.
    pub addresses: Vec<(String, Option<Interface>)>,
    /// Named expressions.
    pub definitions: Vec<(String, Arc<Expression>)>,
    /// Named expressions that are written after an address and a dot. That address is their only
    /// variable.
    pub properties: Vec<(String, Arc<Expression>)>,
    /// Collects each contract on which the parser failed to find a name.
    pub unknown: Arc<Mutex<Vec<Expression>>>,
    /// The private keys that `sign` and `permit` can use.
    pub keys: Vec<Key>,
    /// Enums in addition to those in the storage layouts.
    pub enums: Vec<Enum>,
    /// Additional units for numbers, each with its decimals.
    pub units: Vec<(String, u8)>,
}

impl Scope {
    /// The names of the scope's addresses and definitions.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let constants = self.constants.iter().map(|(name, _)| name);
        let addresses = self.addresses.iter().map(|(name, _)| name);
        constants
            .chain(addresses)
            .chain(self.definitions.iter().map(|(name, _)| name))
    }

    /// The decimals of a currency unit, such as 9 for `gwei`.
    pub fn decimals_of(&self, unit: &str) -> Option<u8> {
        let own = self
            .units
            .iter()
            .map(|(name, decimals)| (name.as_str(), *decimals));
        own.chain([("wei", 0), ("gwei", 9), ("ether", 18)])
            .find(|(name, _)| *name == unit)
            .map(|(_, decimals)| decimals)
    }

    pub(super) fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        let named = self
            .addresses
            .iter()
            .filter_map(|(_, interface)| interface.as_ref());
        self.abis
            .iter()
            .map(|(_, interface)| interface)
            .chain(named)
    }

    /// The ERC-20 ABI, followed by every ABI in the scope.
    pub fn all_abis(&self) -> impl Iterator<Item = &JsonAbi> {
        [&*ERC20]
            .into_iter()
            .chain(self.interfaces().map(|interface| &interface.abi))
    }

    /// The interfaces given for a contract, each with whether it was given explicitly for that
    /// address.
    pub(super) fn interfaces_of(
        &self,
        contract: Address,
    ) -> impl Iterator<Item = (bool, &Interface)> {
        let target = self.target.filter(|_| !self.is_other_target);
        let own = self
            .abis
            .iter()
            .filter(move |(address, _)| address.or(target) == Some(contract));
        own.map(|(address, interface)| (address.is_some(), interface))
    }
}
