//! Who pays whom, around an execution that is Ethereum's.

use std::marker::PhantomData;

use alloy_primitives::{Address, TxKind, U256, address};
use chaintape_history::Transaction;
use revm::{
    context::{
        JournalTr, TxEnv,
        result::{EVMError, ExecutionResult, HaltReason, InvalidTransaction, ResultGas},
    },
    context_interface::journaled_state::account::JournaledAccountTr,
    handler::{FrameResult, Handler, MainnetEvm, post_execution, pre_execution},
    inspector::InspectorHandler,
    interpreter::{InitialAndFloorGas, interpreter::EthInterpreter},
};

use super::fees::Fees;
use crate::{Context, ExecError, Hooks, Machine, StateError, plain_steps::PlainSteps};

const BASE_FEE_VAULT: Address = address!("4200000000000000000000000000000000000019");
const L1_FEE_VAULT: Address = address!("420000000000000000000000000000000000001a");
const OPERATOR_FEE_VAULT: Address = address!("420000000000000000000000000000000000001b");

pub(super) fn with_fees(machine: &mut Machine<'_>, tx: TxEnv, fees: Fees) -> Result<ExecutionResult, ExecError> {
    machine.set_transaction(tx);
    Ok(OpHandler(Payment::Fees(fees), PhantomData).inspect_run(&mut machine.plain_steps())?)
}

pub(super) fn deposit(machine: &mut Machine<'_>, tx: &Transaction) -> Result<ExecutionResult, ExecError> {
    let mint = tx.other.get::<U256>("mint");
    let mint =
        mint.map_err(|_| ExecError::Unsupported("the deposit's `mint` is not a number".into()))?.unwrap_or_default();
    let context = &mut machine.evm.ctx;
    (context.cfg.disable_base_fee, context.cfg.disable_nonce_check) = (true, true);
    let kind = tx.to.map_or(TxKind::Create, TxKind::Call);
    let (caller, gas_limit, value, data) = (tx.from, tx.gas, tx.value, tx.input.clone());
    machine.set_transaction(TxEnv { caller, gas_limit, kind, value, data, chain_id: None, ..TxEnv::default() });
    match OpHandler(Payment::Mint(mint), PhantomData).inspect_run(&mut machine.plain_steps()) {
        // A deposit is in the block even if it is invalid. It then keeps what it minted, and uses all its gas.
        Err(EVMError::Transaction(_)) => {
            let mut sender = machine.evm.ctx.journaled_state.load_account_mut(caller)?;
            sender.data.incr_balance(mint);
            sender.data.bump_nonce();
            let gas = ResultGas::default().with_total_gas_spent(gas_limit);
            Ok(ExecutionResult::Halt { reason: HaltReason::OutOfFunds, gas, logs: Vec::new() })
        }
        result => Ok(result?),
    }
}

enum Payment {
    Fees(Fees),
    /// A deposit has paid on L1.
    Mint(U256),
}

struct OpHandler<'m, 'a>(Payment, PhantomData<&'m &'a ()>);

impl<'m, 'a> Handler for OpHandler<'m, 'a> {
    type Evm = PlainSteps<'m, MainnetEvm<Context<'a>, Hooks<'a>>>;
    type Error = EVMError<StateError>;
    type HaltReason = HaltReason;

    fn validate_against_state_and_deduct_caller(
        &self,
        evm: &mut Self::Evm,
        _: &mut InitialAndFloorGas,
    ) -> Result<(), Self::Error> {
        let context = &mut evm.evm.ctx;
        let mut sender = context.journaled_state.load_account_mut(context.tx.caller)?.data;
        let balance = *sender.balance();
        sender.set_balance(match self.0 {
            Payment::Mint(mint) => balance.saturating_add(mint),
            Payment::Fees(fees) => {
                let fee = fees.l1.saturating_add(fees.operator(context.tx.gas_limit));
                if fee > balance && !context.cfg.disable_balance_check {
                    let (fee, balance) = (Box::new(fee), Box::new(balance));
                    return Err(InvalidTransaction::LackOfFundForMaxFee { fee, balance }.into());
                }
                balance.saturating_sub(fee)
            }
        });
        pre_execution::validate_against_state_and_deduct_caller(context)
    }

    fn reimburse_caller(&self, evm: &mut Self::Evm, result: &mut FrameResult) -> Result<(), Self::Error> {
        let Payment::Fees(fees) = self.0 else { return Ok(()) };
        let unused = fees.operator(evm.evm.ctx.tx.gas_limit).saturating_sub(fees.operator(result.gas().used()));
        Ok(post_execution::reimburse_caller(&mut evm.evm.ctx, result.gas(), unused)?)
    }

    fn reward_beneficiary(&self, evm: &mut Self::Evm, result: &mut FrameResult) -> Result<(), Self::Error> {
        let Payment::Fees(fees) = self.0 else { return Ok(()) };
        post_execution::reward_beneficiary(&mut evm.evm.ctx, result.gas())?;
        let used = result.gas().used();
        let base_fee = U256::from(evm.evm.ctx.block.basefee) * U256::from(used);
        let takings = [(BASE_FEE_VAULT, base_fee), (L1_FEE_VAULT, fees.l1), (OPERATOR_FEE_VAULT, fees.operator(used))];
        for (vault, amount) in takings.into_iter().filter(|(_, amount)| !amount.is_zero()) {
            evm.evm.ctx.journaled_state.balance_incr(vault, amount)?;
        }
        Ok(())
    }
}

impl InspectorHandler for OpHandler<'_, '_> {
    type IT = EthInterpreter;
}
