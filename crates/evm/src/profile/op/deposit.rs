//! Deposits, which have paid on L1.

use alloy_primitives::{TxKind, U256};
use chaintape_history::Transaction;
use revm::{
    context::{
        JournalTr, TxEnv,
        result::{ExecutionResult, HaltReason, ResultGas},
    },
    context_interface::journaled_state::account::JournaledAccountTr,
};

use crate::{
    ExecError, Machine,
    fees::{Prepaid, mint},
};

pub(super) fn run(
    machine: &mut Machine<'_>,
    tx: &Transaction,
) -> Result<ExecutionResult, ExecError> {
    let minted = tx.other.get::<U256>("mint");
    let minted = minted
        .map_err(|_| ExecError::Unsupported("the deposit's `mint` is not a number".into()))?
        .unwrap_or_default();
    let context = machine.context();
    (
        context.cfg.disable_base_fee,
        context.cfg.disable_nonce_check,
    ) = (true, true);
    mint(context, tx.from, minted)?;
    let kind = tx.to.map_or(TxKind::Create, TxKind::Call);
    let caller = tx.from;
    let gas_limit = tx.gas;
    let value = tx.value;
    let data = tx.input.clone();
    let env = TxEnv {
        caller,
        gas_limit,
        kind,
        value,
        data,
        chain_id: None,
        ..TxEnv::default()
    };
    match machine.transact_with(
        env,
        &Prepaid {
            gives_refunds: true,
        },
    ) {
        // A deposit is in the block even if it is invalid. It then keeps what it minted, and uses all its gas.
        Err(ExecError::Invalid(_)) => {
            let mut sender = machine.context().journaled_state.load_account_mut(caller)?;
            sender.data.incr_balance(minted);
            sender.data.bump_nonce();
            let gas = ResultGas::default().with_total_gas_spent(gas_limit);
            Ok(ExecutionResult::Halt {
                reason: HaltReason::OutOfFunds,
                gas,
                logs: Vec::new(),
            })
        }
        result => result,
    }
}
