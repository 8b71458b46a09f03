//! The contracts that an expression can name.

use std::sync::{Arc, LazyLock};

use alloy_json_abi::JsonAbi;
use alloy_primitives::Address;

use super::Expression;

/// So common that they need no ABI.
static ERC20: LazyLock<JsonAbi> = LazyLock::new(|| {
    let items = [
        "function totalSupply() view returns (uint256)",
        "function balanceOf(address) view returns (uint256)",
        "function allowance(address, address) view returns (uint256)",
        "function decimals() view returns (uint8)",
        "function transfer(address, uint256)",
        "function approve(address, uint256)",
        "function transferFrom(address, address, uint256)",
        "event Transfer(address indexed from, address indexed to, uint256 value)",
        "event Approval(address indexed owner, address indexed spender, uint256 value)",
    ];
    JsonAbi::parse(items).unwrap_or_default()
});

/// The contract that `this` means, and the ABIs that give functions and events their types.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// `this`. With none, every call names its contract.
    pub target: Option<Address>,
    /// Each ABI with its contract. One without is the target's.
    pub abis: Vec<(Option<Address>, JsonAbi)>,
    /// Accounts whose addresses come with each [`Moment`](super::Moment), each with its own ABI if it has one.
    pub addresses: Vec<(String, Option<JsonAbi>)>,
    /// Names for expressions.
    pub definitions: Vec<(String, Arc<Expression>)>,
    /// The same, written after an address and a dot. That address is their one variable.
    pub properties: Vec<(String, Arc<Expression>)>,
    /// Further units, each with its decimals.
    pub units: Vec<(String, u8)>,
}

impl Scope {
    /// The names of its addresses and definitions.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.addresses.iter().map(|(name, _)| name).chain(self.definitions.iter().map(|(name, _)| name))
    }

    /// The decimals of a unit of money.
    pub fn decimals_of(&self, unit: &str) -> Option<u8> {
        let own = self.units.iter().map(|(name, decimals)| (name.as_str(), *decimals));
        own.chain([("wei", 0), ("gwei", 9), ("ether", 18)])
            .find(|(name, _)| *name == unit)
            .map(|(_, decimals)| decimals)
    }

    /// ERC-20's, and then every one that it has.
    pub fn all_abis(&self) -> impl Iterator<Item = &JsonAbi> {
        let named = self.addresses.iter().filter_map(|(_, abi)| abi.as_ref());
        [&*ERC20].into_iter().chain(self.abis.iter().map(|(_, abi)| abi)).chain(named)
    }

    /// The ABIs to try for a contract, best first. One that has its own is held to it.
    pub(super) fn abis_of(&self, contract: Option<Address>) -> Vec<&JsonAbi> {
        let own = self.abis.iter().filter(|(address, _)| contract.is_some() && address.or(self.target) == contract);
        let own: Vec<_> = own.map(|(_, abi)| abi).collect();
        if own.is_empty() { self.all_abis().collect() } else { own }
    }
}
