//! ERC-4626 vaults. The standard leaves the formula to each vault, and has it answer `previewDeposit` and `previewRedeem`,
//! so those are run on what the package has indexed and what its entry points reach.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_contracts::Decoder;
use chaintape_evm::{LocalTransaction, State};

use super::{QuoteState, Route, Swap, TRADER, pool_of};
use crate::{Component, report::StageError};

sol! {
    function totalSupply() returns (uint256);
    function maxDeposit(address receiver) returns (uint256);
    function convertToAssets(uint256 shares) returns (uint256);
    function previewDeposit(uint256 assets) returns (uint256);
    function previewRedeem(uint256 shares) returns (uint256);

    function sellToVault(address vault, address token, uint256 amount);
}

/// A component whose id is a vault, and whose tokens are its asset and its share.
pub(crate) struct Vault<'a> {
    address: Address,
    quote_state: &'a QuoteState<'a>,
}

impl<'a> Vault<'a> {
    pub(crate) const SYSTEM: &'static str = "erc4626";

    pub(crate) fn new(
        component: &Component,
        quote_state: &'a QuoteState<'a>,
    ) -> Result<Self, StageError> {
        let address = pool_of(component).map_err(StageError::failed)?;
        if component.tokens.len() != 2 || !component.tokens.contains(&address) {
            return Err(StageError::failed(
                "its tokens must be its asset and the vault itself",
            ));
        }
        Ok(Self {
            address,
            quote_state,
        })
    }

    fn view<C: SolCall<Return = U256>>(&self, call: C) -> Result<U256, StageError> {
        let call = LocalTransaction::call(TRADER, self.address, call.abi_encode());
        let rules = &self.quote_state.last.rules;
        let run = self
            .quote_state
            .with_state(|state| call.run(rules, state, false))?
            .map_err(StageError::failed)?;
        self.quote_state
            .refuse_unknown_accounts(&run, &[TRADER, rules.block.beneficiary].into())?;
        if let Some(reason) = run.failure(|data| Decoder::default().revert(data)) {
            return Err(StageError::failed(format!(
                "{} reverted: {reason}",
                C::SIGNATURE
            )));
        }
        let answer = run
            .result
            .output()
            .and_then(|output| C::abi_decode_returns(output).ok());
        answer.ok_or_else(|| StageError::failed(format!("{} gives no number", C::SIGNATURE)))
    }

    /// Returns the most that can be sold: all shares, or as many assets as those are worth, up to
    /// `maxDeposit`.
    pub(crate) fn limit(&self, sell: Address) -> Result<U256, StageError> {
        let shares = self.view(totalSupplyCall {})?;
        if sell == self.address {
            return Ok(shares);
        }
        Ok(self
            .view(convertToAssetsCall { shares })?
            .min(self.view(maxDepositCall { receiver: TRADER })?))
    }

    pub(crate) fn is_empty_on_chain(&self) -> Result<bool, StageError> {
        let call = LocalTransaction::call(TRADER, self.address, totalSupplyCall {}.abi_encode());
        let last = self.quote_state.last;
        let run = last
            .with_state(|state: &dyn State| call.run(&last.rules, state, false))?
            .map_err(StageError::failed)?;
        Ok(run.result.is_success()
            && run
                .result
                .output()
                .is_some_and(|output| output[..] == [0; 32]))
    }

    pub(crate) fn quote(
        &self,
        &Swap { sell, amount, .. }: &Swap,
    ) -> Result<(U256, Route), StageError> {
        let bought = if sell == self.address {
            self.view(previewRedeemCall { shares: amount })
        } else {
            self.view(previewDepositCall { assets: amount })
        };
        Ok((
            bought?,
            Route::through_the_pool(
                sellToVaultCall {
                    vault: self.address,
                    token: sell,
                    amount,
                }
                .abi_encode(),
            ),
        ))
    }
}
