//! Quotes from indexed state alone: by a model's own maths, or by an adapter in an EVM.

mod adapter;
mod concentrated;
mod constant_product;
mod rocket_pool;
mod slipstream;
mod solidly;
mod state;
mod tick_math;
mod uniswap_v4;
mod vault;

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
};

use alloy_primitives::{Address, Bytes, U256, address};
use num_bigint::{BigInt, Sign};

pub(crate) use self::{
    adapter::{Adapter, Simulation},
    state::QuoteState,
    vault::Vault,
};
pub use self::{
    concentrated::ConcentratedLiquidity, constant_product::ConstantProduct,
    rocket_pool::RocketPool, slipstream::Slipstream, solidly::Solidly, uniswap_v4::UniswapV4,
};
use crate::Component;

/// The account that sells, in quotes and in executions.
pub(crate) const TRADER: Address = address!("f847a638E44186F3287ee9F8cAF73FF4d4B80784");

static POOL_SWAPPER: LazyLock<Bytes> =
    LazyLock::new(|| runtime_code(include_str!("../../contracts/PoolSwapper.json")));

fn runtime_code(artifact: &str) -> Bytes {
    let artifact: serde_json::Value = serde_json::from_str(artifact).unwrap_or_default();
    artifact["deployedBytecode"]["object"]
        .as_str()
        .and_then(|code| code.parse().ok())
        .expect("the committed artifact has code")
}

/// A sale of an exact amount.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Swap {
    pub sell: Address,
    pub buy: Address,
    pub amount: U256,
}

/// How a swap is made on chain: a contract that the seller has approved, and a call of it that pays the seller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The address at which the contract's code is put.
    pub address: Address,
    /// The contract's runtime code.
    pub code: Bytes,
    /// The calldata of the swap.
    pub data: Bytes,
}

impl Route {
    fn through_the_pool(data: Vec<u8>) -> Self {
        Self {
            address: Address::repeat_byte(0x5a),
            code: POOL_SWAPPER.clone(),
            data: data.into(),
        }
    }
}

chaintape_core::message_error! {
    /// A model has no answer for a component. Make one from a message with `into`.
    ModelError
}

/// A protocol's swap maths, over indexed state. An error says why the component has no answer.
pub trait Model: fmt::Debug + Send + Sync {
    /// Returns the largest amount of `sell` that the component takes.
    fn limit(&self, component: &Component, sell: Address, buy: Address)
    -> Result<U256, ModelError>;

    /// Returns the amount that the swap buys.
    fn quote(&self, component: &Component, swap: &Swap) -> Result<U256, ModelError>;

    /// Returns the call that makes the swap on chain.
    fn route(&self, component: &Component, swap: &Swap) -> Result<Route, ModelError>;

    /// Returns why the model cannot quote this component, if it cannot. The test then neither fails
    /// nor passes.
    fn unsupported(&self, _component: &Component) -> Option<String> {
        None
    }

    /// Whether an adapter that the test file names is used instead, since it may know hooks and
    /// settings that the model does not.
    fn defers_to_adapter(&self) -> bool {
        false
    }

    /// Whether a component must come with its tokens' `decimals`, which are then read from the chain.
    fn needs_decimals(&self) -> bool {
        false
    }
}

/// The model of each protocol system that has one. Any other needs an adapter.
#[derive(Debug, Clone)]
pub struct Models(pub(crate) BTreeMap<String, Arc<dyn Model>>);

impl Models {
    /// Adds or replaces a system's model.
    pub fn insert(&mut self, system: &str, model: impl Model + 'static) {
        self.0.insert(system.into(), Arc::new(model));
    }

    /// Whether a system can be quoted with no adapter.
    pub fn has(&self, system: &str) -> bool {
        self.0.contains_key(system) || system == Vault::SYSTEM
    }
}

impl Default for Models {
    fn default() -> Self {
        let mut models = Self(BTreeMap::new());
        for (system, fee_bps) in [
            ("uniswap_v2", 30),
            ("sushiswap_v2", 30),
            ("pancakeswap_v2", 25),
        ] {
            models.insert(system, ConstantProduct { fee_bps });
        }
        for system in ["uniswap_v3", "pancakeswap_v3"] {
            models.insert(system, ConcentratedLiquidity);
        }
        for system in ["uniswap_v4", "uniswap_v4_hooks"] {
            models.insert(system, UniswapV4);
        }
        for system in ["aerodrome_slipstreams", "velodrome_slipstreams"] {
            models.insert(system, Slipstream);
        }
        models.insert(
            "aerodrome_v1",
            Solidly {
                volatile_fee_bps: 30,
                stable_fee_bps: 5,
            },
        );
        models.insert("rocketpool", RocketPool);
        models
    }
}

fn big(number: U256) -> BigInt {
    BigInt::from_bytes_be(Sign::Plus, &number.to_be_bytes::<32>())
}

fn word(number: &BigInt) -> Result<U256, ModelError> {
    let (sign, digits) = number.to_bytes_be();
    U256::try_from_be_slice(&digits)
        .filter(|_| sign != Sign::Minus)
        .ok_or_else(|| format!("its state gives the amount {number}").into())
}

fn pool_of(component: &Component) -> Result<Address, ModelError> {
    component
        .address()
        .ok_or_else(|| "its id is not the address of its pool".into())
}

/// Returns a signed attribute, which must lie within `range`.
fn bounded_attribute(
    component: &Component,
    name: &str,
    range: RangeInclusive<i32>,
) -> Result<i32, ModelError> {
    let number = i32::try_from(component.signed(name)?)
        .ok()
        .filter(|number| range.contains(number));
    number.ok_or_else(|| format!("its state cannot be decoded: `{name}` is out of range").into())
}

/// Reads a fee as Aerodrome's and Velodrome's factories store it: 0 means the default, given as
/// `None`, and 420 means no fee.
fn custom_fee(component: &Component, name: &str, most: i32) -> Result<Option<i32>, ModelError> {
    Ok(
        match component
            .attribute(name)
            .map(|_| bounded_attribute(component, name, 0..=most))
            .transpose()?
        {
            None | Some(0) => None,
            Some(420) => Some(0),
            fee => fee,
        },
    )
}
