//! Calls and transactions that were never on a chain.

use alloy_primitives::{Address, Bytes, TxKind, U256};
use revm::context::{TxEnv, result::ExecutionResult};

use crate::{ExecError, Execution, Machine, Observer, Rules, State};

/// The gas limit of a call or transaction that was never on a chain.
pub const LOCAL_GAS: u64 = 30_000_000;

/// Calls `to` from the zero address, as `eth_call` does.
pub fn view(
    rules: &Rules,
    state: &dyn State,
    to: Address,
    data: Bytes,
) -> Result<Execution, ExecError> {
    Execution::run(rules, state, &|_| false, &|machine| {
        machine.system_call(view_tx(to, data.clone()))
    })
}

/// Calls `to` as [`view`] does, but reports to `observer` and builds no call tree.
pub fn observed_view(
    rules: &Rules,
    state: &dyn State,
    (to, data): (Address, Bytes),
    observer: &mut dyn Observer,
) -> Result<ExecutionResult, ExecError> {
    let mut machine = Machine::new(rules, state, observer);
    machine.context().journaled_state.transient_storage =
        state.transient_storage().cloned().unwrap_or_default();
    machine.system_call(view_tx(to, data))
}

fn view_tx(to: Address, data: Bytes) -> TxEnv {
    TxEnv {
        kind: to.into(),
        data,
        gas_limit: LOCAL_GAS,
        ..TxEnv::default()
    }
}

/// A whole transaction that needs no signature and pays no fee.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in a transaction")]
pub struct LocalTransaction {
    pub from: Address,
    pub to: Option<Address>,
    pub data: Bytes,
    pub value: U256,
    pub gas: u64,
}

impl LocalTransaction {
    /// A call of `to` with no value and [`LOCAL_GAS`].
    pub fn call(from: Address, to: Address, data: impl Into<Bytes>) -> Self {
        Self {
            from,
            to: Some(to),
            data: data.into(),
            value: U256::ZERO,
            gas: LOCAL_GAS,
        }
    }

    /// The rules that a local transaction runs under. Contracts see the block's base fee, but it is
    /// not charged.
    pub fn rules(block: &Rules) -> Rules {
        let mut rules = block.clone();
        rules.cfg.disable_base_fee = true;
        rules.cfg.disable_nonce_check = true;
        rules
    }

    /// Executes the transaction on `state`, without committing its changes.
    pub fn run(
        &self,
        rules: &Rules,
        state: &dyn State,
        with_journal: bool,
    ) -> Result<Execution, ExecError> {
        let rules = Self::rules(rules);
        let tx = TxEnv {
            tx_type: 0,
            caller: self.from,
            kind: self.to.map_or(TxKind::Create, TxKind::Call),
            data: self.data.clone(),
            value: self.value,
            gas_limit: self.gas,
            chain_id: Some(rules.cfg.chain_id),
            ..TxEnv::default()
        };
        Execution::run(&rules, state, &|_| with_journal, &|machine| {
            machine.transact(tx.clone())
        })
    }
}
