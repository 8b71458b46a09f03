//! A fork of the real chain at the end of one block, for view calls and simulated swaps.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_evm::{ChainProfile, Ethereum, Fork, Rules, State, token_balance, view};
use chaintape_history::{BlockId, Header, History};

use crate::report::StageError;

sol!(function decimals() returns (uint8););

pub(crate) struct ForkedChain {
    pub(crate) rules: Rules,
    past: Fork,
}

/// Whether the address is one of the two by which packages name the chain's native coin.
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

impl ForkedChain {
    /// Forks at the end of the block `after`, with the block environment of `header`.
    ///
    /// The rules are Osaka's on any block, since adapters are compiled for a recent EVM.
    pub(crate) fn new(
        history: History,
        chain_id: u64,
        after: BlockId,
        header: &Header,
    ) -> Result<Self, StageError> {
        let header = Header {
            mix_hash: header.mix_hash.or(Some(Default::default())),
            base_fee_per_gas: header.base_fee_per_gas.or(Some(Default::default())),
            excess_blob_gas: Some(Default::default()),
            parent_beacon_block_root: Some(Default::default()),
            ..header.clone()
        };
        let rules = Ethereum::new(chain_id, "osaka".parse().ok())
            .rules(&header)
            .map_err(StageError::incomplete)?;
        Ok(Self {
            rules,
            past: Fork::after(history, after),
        })
    }

    /// Runs `work` on the fork's state. It may first run on placeholders while missing state is
    /// fetched, so it must have no side effects.
    pub(crate) fn with_state<T>(&self, work: impl FnMut(&dyn State) -> T) -> Result<T, StageError> {
        self.past.run(work).map_err(StageError::incomplete)
    }

    pub(crate) fn balance(&self, token: Address, holder: Address) -> Result<U256, StageError> {
        self.with_state(|state| balance(&self.rules, state, token, holder))?
            .map_err(StageError::failed)
    }

    pub(crate) fn decimals(&self, token: Address) -> Result<Option<u8>, StageError> {
        let run = self.with_state(|state| {
            view(
                &self.rules,
                state,
                token,
                decimalsCall {}.abi_encode().into(),
            )
        })?;
        let result = run.map_err(StageError::failed)?.result;
        Ok(result
            .output()
            .and_then(|output| decimalsCall::abi_decode_returns(output).ok()))
    }

    pub(crate) fn code(&self, address: Address) -> Result<alloy_primitives::Bytes, StageError> {
        let account = self
            .with_state(|state| state.account(address))?
            .map_err(StageError::incomplete)?;
        Ok(account
            .and_then(|account| account.code)
            .map(|code| code.original_bytes())
            .unwrap_or_default())
    }
}
