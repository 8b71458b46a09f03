//! Asking a contract a question.

use alloy_primitives::{Address, Bytes};
use chaintape_evm::{ExecError, Machine, Rules, State};
use revm::context::{TxEnv, result::ExecutionResult};

const VIEW_GAS: u64 = 30_000_000;

/// Calls `to` from the zero address, as `eth_call` does, and keeps nothing.
pub(crate) fn view(rules: &Rules, state: &dyn State, to: Address, data: Bytes) -> Result<ExecutionResult, ExecError> {
    let tx = TxEnv { kind: to.into(), data, gas_limit: VIEW_GAS, ..TxEnv::default() };
    Machine::new(rules, state, &mut ()).system_call(tx)
}
