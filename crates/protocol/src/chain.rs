//! The real chain at the end of one block, for calls and swaps that never happened.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_evm::{ChainProfile, Ethereum, Fork, Rules, State, token_balance, view};
use chaintape_history::{BlockId, Header, History};

use crate::report::Fault;

sol!(function decimals() returns (uint8););

pub(crate) struct Chain {
    pub(crate) rules: Rules,
    past: Fork,
}

/// The two ways in which packages name the chain's own coin.
pub(crate) fn is_native(token: Address) -> bool {
    token.is_zero() || token == Address::repeat_byte(0xee)
}

pub(crate) fn balance(
    rules: &Rules,
    state: &dyn State,
    token: Address,
    holder: Address,
) -> Result<U256, String> {
    if is_native(token) {
        return Ok(state
            .account(holder)
            .map_err(|error| error.to_string())?
            .unwrap_or_default()
            .balance);
    }
    token_balance(rules, state, token, holder).map_err(|error| error.to_string())
}

impl Chain {
    /// The state after a block, seen from within the block of `header`.
    ///
    /// The rules are today's on any block, since adapters are compiled for those.
    pub(crate) fn new(
        history: History,
        chain_id: u64,
        after: BlockId,
        header: &Header,
    ) -> Result<Self, Fault> {
        let header = Header {
            mix_hash: header.mix_hash.or(Some(Default::default())),
            base_fee_per_gas: header.base_fee_per_gas.or(Some(Default::default())),
            excess_blob_gas: Some(Default::default()),
            parent_beacon_block_root: Some(Default::default()),
            ..header.clone()
        };
        let rules = Ethereum::new(chain_id, "osaka".parse().ok())
            .rules(&header)
            .map_err(Fault::incomplete)?;
        Ok(Self {
            rules,
            past: Fork::after(history, after),
        })
    }

    /// What `work` gives on the true state. It must have no other effect.
    pub(crate) fn settle<T>(&self, work: impl FnMut(&dyn State) -> T) -> Result<T, Fault> {
        self.past.run(work).map_err(Fault::incomplete)
    }

    pub(crate) fn balance(&self, token: Address, holder: Address) -> Result<U256, Fault> {
        self.settle(|state| balance(&self.rules, state, token, holder))?
            .map_err(Fault::failed)
    }

    pub(crate) fn decimals(&self, token: Address) -> Result<Option<u8>, Fault> {
        let run = self.settle(|state| {
            view(
                &self.rules,
                state,
                token,
                decimalsCall {}.abi_encode().into(),
            )
        })?;
        let result = run.map_err(Fault::failed)?.result;
        Ok(result
            .output()
            .and_then(|output| decimalsCall::abi_decode_returns(output).ok()))
    }

    pub(crate) fn code(&self, address: Address) -> Result<alloy_primitives::Bytes, Fault> {
        let account = self
            .settle(|state| state.account(address))?
            .map_err(Fault::incomplete)?;
        Ok(account
            .and_then(|account| account.code)
            .map(|code| code.original_bytes())
            .unwrap_or_default())
    }
}
