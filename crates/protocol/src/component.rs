//! An indexed component, such as a pool, as models and stages see it.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, Bytes, U256};
use num_bigint::BigInt;

use crate::ModelError;

/// A component as it is at the last block.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Component {
    /// The component's id, in lower case.
    pub id: String,
    /// The name of the component's protocol type.
    pub type_name: String,
    /// The tokens that the component trades.
    pub tokens: Vec<Address>,
    /// The contracts that the package lists for the component.
    pub contracts: Vec<Address>,
    /// The hash of the transaction that created the component.
    pub creation_tx: Bytes,
    /// The attributes that were set at creation, and never change.
    pub static_attributes: BTreeMap<String, Bytes>,
    /// The attributes that make up the component's current state.
    pub attributes: BTreeMap<String, Bytes>,
    /// The indexed balance of each token.
    pub balances: BTreeMap<Address, U256>,
    /// The ticks at which a position begins or ends, if it is a pool that logs positions as Uniswap V3 or V4 do.
    pub initialized_ticks: BTreeSet<i32>,
    /// The decimals of each token, filled in only for a model that [needs
    /// them](crate::Model::needs_decimals).
    pub decimals: BTreeMap<Address, u8>,
    /// The timestamp of the last indexed block.
    pub timestamp: u64,
}

impl Component {
    /// Returns a state attribute, or else a static one of that name.
    pub fn attribute(&self, name: &str) -> Option<&Bytes> {
        self.attributes
            .get(name)
            .or(self.static_attributes.get(name))
    }

    /// Returns an attribute as a big-endian number in two's complement. It fails if the attribute
    /// is missing or too long.
    pub fn signed(&self, name: &str) -> Result<BigInt, ModelError> {
        let bytes = self.attribute(name).filter(|bytes| bytes.len() <= 33);
        bytes
            .map(|bytes| BigInt::from_signed_bytes_be(bytes))
            .ok_or_else(|| format!("its state cannot be decoded: it has no number `{name}`").into())
    }

    /// Like [`signed`](Self::signed), but for an unsigned number.
    pub fn unsigned(&self, name: &str) -> Result<BigInt, ModelError> {
        self.signed(name).map(|_| {
            BigInt::from_bytes_be(
                num_bigint::Sign::Plus,
                self.attribute(name).map_or(&[], |bytes| bytes),
            )
        })
    }

    /// Returns the component's id, if that is an address.
    pub fn address(&self) -> Option<Address> {
        self.id.parse().ok()
    }

    /// Iterates over every ordered pair of different tokens, as the one to sell and the one to buy.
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
