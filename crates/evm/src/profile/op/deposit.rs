//! Executing OP-stack deposit transactions, which have paid on L1.

use alloy_primitives::U256;
use chaintape_history::Transaction;
use revm::{
    context::{
        JournalTr,
        result::{ExecutionResult, HaltReason, ResultGas},
    },
    context_interface::journaled_state::account::JournaledAccountTr,
};

use crate::{
    ExecError, Machine,
    fees::{Prepaid, mint},
    profile::transaction::l1_tx_env,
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
    context.cfg.disable_base_fee = true;
    context.cfg.disable_nonce_check = true;
    mint(context, tx.from, minted)?;
    let fees = Prepaid {
        gives_refunds: true,
    };
    match machine.transact_with(l1_tx_env(tx), &fees) {
        // A deposit is in the block even if it is invalid. It then keeps what it minted, and uses
        // all its gas.
        Err(ExecError::Invalid(_)) => {
            let mut sender = machine
                .context()
                .journaled_state
                .load_account_mut(tx.from)?;
            sender.data.incr_balance(minted);
            sender.data.bump_nonce();
            let gas = ResultGas::default().with_total_gas_spent(tx.gas);
            Ok(ExecutionResult::Halt {
                reason: HaltReason::OutOfFunds,
                gas,
                logs: Vec::new(),
            })
        }
        result => result,
    }
}
