//! ERC-4626 vaults. The standard leaves the formula to each vault, and has it answer `previewDeposit` and `previewRedeem`,
//! so those are run on what the package has indexed and what its entry points reach.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_contracts::Decoder;
use chaintape_evm::{LocalTransaction, State};

use super::{OffChain, Route, Swap, TRADER, pool_of};
use crate::{Component, report::Fault};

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
    off_chain: &'a OffChain<'a>,
}

impl<'a> Vault<'a> {
    pub(crate) const SYSTEM: &'static str = "erc4626";

    pub(crate) fn new(component: &Component, off_chain: &'a OffChain<'a>) -> Result<Self, Fault> {
        let address = pool_of(component).map_err(Fault::failed)?;
        if component.tokens.len() != 2 || !component.tokens.contains(&address) {
            return Err(Fault::failed(
                "its tokens must be its asset and the vault itself",
            ));
        }
        Ok(Self { address, off_chain })
    }

    fn ask<C: SolCall<Return = U256>>(&self, call: C) -> Result<U256, Fault> {
        let call = LocalTransaction::call(TRADER, self.address, call.abi_encode());
        let rules = &self.off_chain.last.rules;
        let run = self
            .off_chain
            .settle(|state| call.run(rules, state, false))?
            .map_err(Fault::failed)?;
        self.off_chain
            .refuse_strangers(&run, &[TRADER, rules.block.beneficiary].into())?;
        if let Some(reason) = run.failure(|data| Decoder::default().revert(data)) {
            return Err(Fault::failed(format!(
                "{} reverted: {reason}",
                C::SIGNATURE
            )));
        }
        let answer = run
            .result
            .output()
            .and_then(|output| C::abi_decode_returns(output).ok());
        answer.ok_or_else(|| Fault::failed(format!("{} gives no number", C::SIGNATURE)))
    }

    /// All shares, or as many assets as those are worth.
    pub(crate) fn limit(&self, sell: Address) -> Result<U256, Fault> {
        let shares = self.ask(totalSupplyCall {})?;
        if sell == self.address {
            return Ok(shares);
        }
        Ok(self
            .ask(convertToAssetsCall { shares })?
            .min(self.ask(maxDepositCall { receiver: TRADER })?))
    }

    pub(crate) fn is_empty_on_chain(&self) -> Result<bool, Fault> {
        let call = LocalTransaction::call(TRADER, self.address, totalSupplyCall {}.abi_encode());
        let last = self.off_chain.last;
        let run = last
            .settle(|state: &dyn State| call.run(&last.rules, state, false))?
            .map_err(Fault::failed)?;
        Ok(run.result.is_success()
            && run
                .result
                .output()
                .is_some_and(|output| output[..] == [0; 32]))
    }

    pub(crate) fn quote(&self, &Swap { sell, amount, .. }: &Swap) -> Result<(U256, Route), Fault> {
        let bought = if sell == self.address {
            self.ask(previewRedeemCall { shares: amount })
        } else {
            self.ask(previewDepositCall { assets: amount })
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
