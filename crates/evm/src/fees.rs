//! A chain's fee rules, as a revm handler around an execution that is otherwise Ethereum's.

use std::{cell::Cell, marker::PhantomData};

use alloy_primitives::{Address, U256};
use revm::{
    context::{
        JournalTr,
        result::{HaltReason, InvalidTransaction},
    },
    context_interface::{Transaction, journaled_state::account::JournaledAccountTr},
    handler::{FrameResult, Handler, post_execution, pre_execution},
    inspector::InspectorHandler,
    interpreter::{Gas, GasTracker, InitialAndFloorGas, interpreter::EthInterpreter},
};

use crate::{Context, ExecError, fast_steps::FastSteps, machine::Evm};

/// What a chain charges for one transaction besides its gas, and who receives the fees. The
/// defaults are Ethereum's.
#[allow(unused_variables)]
pub trait Fees {
    /// The wei that the sender pays before it buys its gas, such as an L1 data fee.
    fn upfront(&self) -> U256 {
        U256::ZERO
    }

    /// The gas that is charged before execution and earns no refund.
    fn data_gas(&self) -> u64 {
        0
    }

    /// The most gas that execution may use, given the intrinsic gas. The excess is withheld during
    /// execution and returned afterwards.
    fn execution_gas_cap(&self, intrinsic: u64) -> u64 {
        u64::MAX
    }

    /// Whether clearing storage earns gas back.
    fn gives_refunds(&self) -> bool {
        true
    }

    /// Pays the fee recipients, after the sender has been reimbursed for unused gas.
    fn settle(
        &self,
        context: &mut Context<'_>,
        gas: &Gas,
        has_succeeded: bool,
    ) -> Result<(), ExecError> {
        Ok(post_execution::reward_beneficiary(context, gas)?)
    }
}

/// Ethereum's fees.
impl Fees for () {}

/// The fees of a transaction that has already paid on L1: nobody is paid.
pub(crate) struct Prepaid {
    pub(crate) gives_refunds: bool,
}

impl Fees for Prepaid {
    fn gives_refunds(&self) -> bool {
        self.gives_refunds
    }

    fn settle(&self, _: &mut Context<'_>, _: &Gas, _: bool) -> Result<(), ExecError> {
        Ok(())
    }
}

/// The price that the running transaction pays for each unit of gas.
pub(crate) fn gas_price(context: &Context<'_>) -> U256 {
    U256::from(context.tx.effective_gas_price(context.block.basefee.into()))
}

/// Credits an account without debiting another. For an amount of zero the account is not loaded.
pub(crate) fn mint(
    context: &mut Context<'_>,
    account: Address,
    wei: U256,
) -> Result<(), ExecError> {
    if !wei.is_zero() {
        context.journaled_state.balance_incr(account, wei)?;
    }
    Ok(())
}

/// Takes ether from an account, and returns whether it had that much.
pub(crate) fn burn(
    context: &mut Context<'_>,
    account: Address,
    wei: U256,
) -> Result<bool, ExecError> {
    Ok(wei.is_zero()
        || context
            .journaled_state
            .load_account_mut(account)?
            .data
            .decr_balance(wei))
}

pub(crate) struct FeeHandler<'m, 'a> {
    fees: &'m dyn Fees,
    held_gas: Cell<u64>,
    evm: PhantomData<&'a ()>,
}

impl<'m> FeeHandler<'m, '_> {
    pub(crate) fn new(fees: &'m dyn Fees) -> Self {
        Self {
            fees,
            held_gas: Cell::new(0),
            evm: PhantomData,
        }
    }
}

impl<'m, 'a: 'm> Handler for FeeHandler<'m, 'a> {
    type Evm = FastSteps<'m, Evm<'a>>;
    type Error = ExecError;
    type HaltReason = HaltReason;

    fn validate_against_state_and_deduct_caller(
        &self,
        evm: &mut Self::Evm,
        intrinsic: &mut InitialAndFloorGas,
    ) -> Result<(), ExecError> {
        let context = &mut evm.evm.ctx;
        let upfront = self.fees.upfront();
        let initial_gas = intrinsic
            .initial_regular_gas
            .saturating_add(self.fees.data_gas());
        let gas_limit = context.tx.gas_limit;
        if initial_gas > gas_limit {
            return Err(InvalidTransaction::CallGasCostMoreThanGasLimit {
                initial_gas,
                gas_limit,
            }
            .into());
        }
        if !burn(context, context.tx.caller, upfront)? && !context.cfg.disable_balance_check {
            return Err(ExecError::Invalid(format!(
                "its sender cannot pay {upfront} wei for its data"
            )));
        }
        pre_execution::validate_against_state_and_deduct_caller(context)
    }

    fn tx_gas(&self, evm: &mut Self::Evm, intrinsic: &InitialAndFloorGas) -> GasTracker {
        use revm::context::Cfg;
        let Context { tx, cfg, .. } = &evm.evm.ctx;
        let (remaining, reservoir) =
            intrinsic.initial_gas_and_reservoir(tx.gas_limit, cfg.tx_gas_limit_cap());
        let remaining = remaining.saturating_sub(self.fees.data_gas());
        self.held_gas.set(
            remaining.saturating_sub(self.fees.execution_gas_cap(intrinsic.initial_regular_gas)),
        );
        GasTracker::new(tx.gas_limit, remaining - self.held_gas.get(), reservoir)
    }

    fn refund(
        &self,
        evm: &mut Self::Evm,
        result: &mut FrameResult,
        for_delegations: i64,
    ) -> Result<(), ExecError> {
        let gas = result.gas_mut();
        let prices = &evm.evm.ctx.cfg.gas_params;
        // revm caps the refund at a share of the gas spent, and data gas must not count towards
        // that.
        gas.erase_cost(self.held_gas.get() + self.fees.data_gas());
        post_execution::refund(prices, gas, for_delegations);
        gas.set_remaining(gas.remaining() - self.fees.data_gas());
        if !self.fees.gives_refunds() {
            gas.set_refund(0);
        }
        Ok(())
    }

    fn reward_beneficiary(
        &self,
        evm: &mut Self::Evm,
        result: &mut FrameResult,
    ) -> Result<(), ExecError> {
        self.fees.settle(
            &mut evm.evm.ctx,
            result.gas(),
            result.instruction_result().is_ok(),
        )
    }
}

impl<'m, 'a: 'm> InspectorHandler for FeeHandler<'m, 'a> {
    type IT = EthInterpreter;
}
