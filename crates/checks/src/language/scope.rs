//! The contracts that an expression can name.

use std::sync::LazyLock;

use alloy_json_abi::JsonAbi;
use alloy_primitives::Address;

/// So common that they need no ABI.
static ERC20: LazyLock<JsonAbi> = LazyLock::new(|| {
    let items = [
        "function totalSupply() view returns (uint256)",
        "function balanceOf(address) view returns (uint256)",
        "function allowance(address, address) view returns (uint256)",
        "function decimals() view returns (uint8)",
        "event Transfer(address indexed from, address indexed to, uint256 value)",
        "event Approval(address indexed owner, address indexed spender, uint256 value)",
    ];
    JsonAbi::parse(items).unwrap_or_default()
});

/// The contract that `this` means, and the ABIs that give functions and events their types.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// `this`.
    pub target: Address,
    /// Each ABI with its contract. One without is the target's.
    pub abis: Vec<(Option<Address>, JsonAbi)>,
}

impl Scope {
    /// The ABIs to try for a contract, best first. One that has its own is held to it.
    pub(super) fn abis_of(&self, contract: Option<Address>) -> Vec<&JsonAbi> {
        let own = self.abis.iter().filter(|(address, _)| Some(address.unwrap_or(self.target)) == contract);
        let own: Vec<_> = own.map(|(_, abi)| abi).collect();
        if own.is_empty() { [&*ERC20].into_iter().chain(self.abis.iter().map(|(_, abi)| abi)).collect() } else { own }
    }
}
