//! The PhEvm functions that call contracts on a snapshot, and compare the results.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, SolValue};
use chaintape_evm::{Context, Machine, Observer};
use revm::{
    context::result::ExecutionResult,
    interpreter::{CallInputs, CallOutcome, CallScheme, CallValue},
};

use super::{
    super::{
        arithmetic::{Ratio, is_near},
        environment::{Answer, from_caller},
        interface::{
            PhEvm::staticcallAtCall, StaticCallResult, balanceOfCall, totalAssetsCall,
            totalSupplyCall,
        },
        views::View,
    },
    Answered, BASE_GAS, PhEvmHook, returning, words,
};

/// The gas that the Credible Layer's library gives to each read.
const READ_LIMIT: u64 = 500_000;

/// The gas that the reads of one precompile call have used, and their limit.
pub(super) struct Budget {
    used: u64,
    available: u64,
}

impl PhEvmHook<'_> {
    fn static_call(
        &mut self,
        target: Address,
        data: Bytes,
        gas: u64,
        view: View,
    ) -> Result<ExecutionResult, String> {
        let state = self.views.at(view);
        let mut as_adopter = StaticFrom(Some(self.adopter));
        let tx = from_caller(self.rules, target.into(), data, 0, gas);
        Machine::new(self.rules, &state, &mut as_adopter)
            .system_call(tx)
            .map_err(|error| self.abort(error))
    }

    pub(super) fn staticcall_at(
        &mut self,
        call: &staticcallAtCall,
        view: View,
        available: u64,
    ) -> Answered {
        let overhead = BASE_GAS + self.snapshot_gas(view);
        if call.gas.saturating_add(overhead) >= available {
            return Ok(Answer::OutOfGas);
        }
        let result = self.static_call(call.target, call.data.clone(), call.gas, view)?;
        let data = result.output().cloned().unwrap_or_default();
        let gas = overhead + result.gas().total_gas_spent() + 3 * words(data.len());
        Ok(Answer::Return {
            output: StaticCallResult {
                ok: result.is_success(),
                data,
            }
            .abi_encode(),
            gas,
        })
    }

    /// Makes a static call, and returns the first word of its output.
    fn read(
        &mut self,
        target: Address,
        data: &[u8],
        view: View,
        budget: &mut Budget,
    ) -> Result<U256, String> {
        if budget.used >= budget.available {
            return Err("out of gas while reading the snapshots".into());
        }
        let result = self.static_call(target, Bytes::copy_from_slice(data), READ_LIMIT, view)?;
        budget.used += result.gas().total_gas_spent();
        let word = result
            .output()
            .filter(|_| result.is_success())
            .and_then(|output| output.first_chunk::<32>());
        word.map(|word| U256::from_be_bytes(*word))
            .ok_or_else(|| format!("the read of {target:#x} at {view:?} failed"))
    }

    /// The views before and after the transaction and each of its calls, without those that repeat
    /// a state.
    pub(super) fn all_views(&self) -> Vec<View> {
        let calls =
            (0..self.views.calls.len()).flat_map(|id| [View::PreCall(id), View::PostCall(id)]);
        let mut views: Vec<_> = calls.chain([View::PostTx]).collect();
        views.sort_by_key(|&view| self.views.mark(view).journal);
        views.dedup_by_key(|view| self.views.mark(*view).journal);
        views.insert(0, View::PreTx);
        views
    }

    /// Returns whether `measure` stays within the tolerance of its first value in every view. A
    /// view in which it is `None` is skipped.
    fn is_steady(
        &mut self,
        views: &[View],
        tolerance_bps: U256,
        available: u64,
        measure: impl Fn(&mut Self, View, &mut Budget) -> Result<Option<Ratio>, String>,
    ) -> Answered {
        let mut budget = Budget { used: 0, available };
        let mut baseline = None;
        for &view in views {
            if let Some(value) = measure(self, view, &mut budget)?
                && !is_near(value, *baseline.get_or_insert(value), tolerance_bps)
            {
                return Ok(returning(&false, budget.used));
            }
        }
        Ok(returning(&true, budget.used))
    }

    pub(super) fn answer_is_steady(
        &mut self,
        target: Address,
        data: &[u8],
        bps: U256,
        views: &[View],
        gas: u64,
    ) -> Answered {
        self.is_steady(views, bps, gas, |hook, view, budget| {
            Ok(Some((hook.read(target, data, view, budget)?, U256::ONE)))
        })
    }

    pub(super) fn conserves_balance(
        &mut self,
        token: Address,
        account: Address,
        views: &[View],
        gas: u64,
    ) -> Answered {
        self.answer_is_steady(
            token,
            &balanceOfCall(account).abi_encode(),
            U256::ZERO,
            views,
            gas,
        )
    }

    pub(super) fn share_price_is_steady(
        &mut self,
        vault: Address,
        bps: U256,
        views: &[View],
        gas: u64,
    ) -> Answered {
        self.is_steady(views, bps, gas, |hook, view, budget| {
            let supply = hook.read(vault, &totalSupplyCall::SELECTOR, view, budget)?;
            let assets = (!supply.is_zero())
                .then(|| hook.read(vault, &totalAssetsCall::SELECTOR, view, budget));
            Ok(assets.transpose()?.map(|assets| (assets, supply)))
        })
    }
}

/// Turns a transaction's top-level frame into a `STATICCALL` from this address.
struct StaticFrom(Option<Address>);

impl Observer for StaticFrom {
    fn call(&mut self, _: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        call.caller = self.0.take()?;
        call.scheme = CallScheme::StaticCall;
        call.is_static = true;
        call.value = CallValue::Apparent(U256::ZERO);
        None
    }
}
