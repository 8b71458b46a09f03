//! The contracts that an expression can name.

use std::sync::{Arc, LazyLock};

use alloy_json_abi::JsonAbi;
use alloy_primitives::Address;
use chaintape_contracts::{Enum, Interface};
use parking_lot::Mutex;

use super::{Expression, Key};

/// So common that they need no ABI.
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

/// The contract that `this` means, and the ABIs and layouts that give names their types.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// `this`. With none, every call names its contract.
    pub target: Option<Address>,
    /// In place of that, the place of `this` among the [`addresses`](Self::addresses).
    pub named_target: Option<usize>,
    /// Each ABI and layout with its contract. One without is the target's.
    pub abis: Vec<(Option<Address>, Interface)>,
    /// Whether `this` is another contract than the one that the ABIs without an address were given for.
    pub is_other_target: bool,
    /// What a file of checks declares of `this`. It comes before any ABI.
    pub signatures: Option<JsonAbi>,
    /// Names for addresses that are known already.
    pub constants: Vec<(String, Address)>,
    /// Accounts whose addresses come with each [`EvalContext`](super::Moment), each with its own ABI if it has one.
    pub addresses: Vec<(String, Option<Interface>)>,
    /// Names for expressions.
    pub definitions: Vec<(String, Arc<Expression>)>,
    /// The same, written after an address and a dot. That address is their one variable.
    pub properties: Vec<(String, Arc<Expression>)>,
    /// Takes each contract of which a parser has missed a name.
    pub unknown: Arc<Mutex<Vec<Expression>>>,
    /// The keys that can sign.
    pub keys: Vec<Key>,
    /// Enums beside those of the layouts.
    pub enums: Vec<Enum>,
    /// Further units, each with its decimals.
    pub units: Vec<(String, u8)>,
}

impl Scope {
    /// The names of its addresses and definitions.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let constants = self.constants.iter().map(|(name, _)| name);
        let addresses = self.addresses.iter().map(|(name, _)| name);
        constants
            .chain(addresses)
            .chain(self.definitions.iter().map(|(name, _)| name))
    }

    /// The decimals of a unit of money.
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

    /// ERC-20's, and then every one that it has.
    pub fn all_abis(&self) -> impl Iterator<Item = &JsonAbi> {
        [&*ERC20]
            .into_iter()
            .chain(self.interfaces().map(|interface| &interface.abi))
    }

    /// What was given for a contract, each with whether its address was named.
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
