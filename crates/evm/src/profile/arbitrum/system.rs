//! The transactions that ArbOS carries out itself: its own, deposits, and the submissions of
//! retryable tickets.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256, bytes, keccak256};
use alloy_sol_types::{SolCall, sol};
use chaintape_history::Transaction;
use revm::{
    context::{
        JournalTr, TxEnv,
        result::{ExecutionResult, ResultGas},
    },
    interpreter::InstructionResult,
};

use super::{
    arbos::{ArbOs, L1_BLOCKS, STYLUS, Slot, Subspace, VERSION},
    encoding::{DEPOSIT, SUBMIT_RETRYABLE, SubmitRetryableTx},
    precompiles::ArbitrumEvm,
    pricing::{TRANSACTION_GAS_LIMIT, l2},
};
use crate::{ExecError, Machine, bytecode, fees::mint, profile::unmodelled};

sol! {
    function startBlock(uint256 l1_base_fee, uint64 l1_block, uint64 l2_block, uint64 seconds);
    function batchPostingReport(uint256, address, uint64, uint64, uint256);
    function batchPostingReportV2(uint256, address, uint64, uint64, uint64, uint64, uint256);
}

const L1_HASHES: u64 = 256;
const TICKETS_REAPED_IN_A_BLOCK: usize = 2;

/// The slot of the hash that stands in for a recent L1 block's.
pub(super) fn l1_hash(number: u64) -> Slot {
    Subspace::of(L1_BLOCKS).at(1 + number % L1_HASHES)
}

pub(super) fn is_batch_report(tx: &Transaction) -> bool {
    let reports = [
        batchPostingReportCall::SELECTOR,
        batchPostingReportV2Call::SELECTOR,
    ];
    tx.type_id() == super::INTERNAL
        && reports
            .iter()
            .any(|selector| tx.input.starts_with(selector))
}

impl ArbOs<'_, '_> {
    /// Advances to a new L1 block number. The L1 block before it gets the hash of the L2 parent,
    /// and skipped ones get hashes derived from that.
    fn record_l1_block(&mut self, l1_block: u64) -> Result<(), ExecError> {
        let current = Subspace::of(L1_BLOCKS).at(0);
        let known = self.number(current)?;
        let last = l1_block.saturating_sub(1);
        if l1_block <= known {
            return Ok(());
        }
        let parent = self
            .context
            .block
            .number
            .saturating_to::<u64>()
            .saturating_sub(1);
        let parent: B256 = self
            .context
            .journaled_state
            .database
            .state
            .block_hash(parent)?;
        for number in known.max(last.saturating_sub(L1_HASHES)) + 1..last {
            self.set(
                l1_hash(number),
                keccak256([&parent[..], &number.to_le_bytes()].concat()).into(),
            )?;
        }
        self.set(l1_hash(last), parent.into())?;
        self.set_number(current, l1_block)
    }

    fn upgrade(&mut self, to: u64) -> Result<(), ExecError> {
        if (self.version, to) != (40, 51) {
            return Err(unmodelled(format_args!(
                "the upgrade from ArbOS {} to {to}",
                self.version
            )));
        }
        // The code of a new precompile is one invalid opcode, so that Solidity takes it for a
        // contract.
        let native_token_manager = Address::with_last_byte(0x73);
        self.context
            .journaled_state
            .load_account(native_token_manager)?;
        self.context
            .journaled_state
            .set_code(native_token_manager, bytecode(bytes!("fe")));
        // The stack of Stylus is capped at 22,000, in the sixth to ninth bytes of its parameters.
        let parameters = Subspace::of(STYLUS).below(&[0]).at(0);
        let mut packed = self.get(parameters)?.to_be_bytes::<32>();
        let depth = U256::from_be_slice(&packed[5..9]).to::<u32>().min(22_000);
        packed[5..9].copy_from_slice(&depth.to_be_bytes());
        self.set(parameters, U256::from_be_bytes(packed))?;
        self.set_number(l2(TRANSACTION_GAS_LIMIT), 32_000_000)?;
        self.set_number(Subspace::ROOT.at(VERSION), to)
    }

    fn start_block(&mut self, input: &[u8]) -> Result<(), ExecError> {
        let start = startBlockCall::abi_decode(input)
            .map_err(|_| unmodelled("an internal transaction of a new kind"))?;
        let stored = self.number(Subspace::ROOT.at(VERSION))?;
        let of_header = std::mem::replace(&mut self.version, stored);
        self.record_l1_block(start.l1_block)?;
        (0..TICKETS_REAPED_IN_A_BLOCK).try_for_each(|_| self.reap())?;
        self.update_base_fee(start.seconds)?;
        if stored == of_header {
            Ok(())
        } else {
            self.upgrade(of_header)
        }
    }
}

pub(super) fn run(
    machine: &mut Machine<'_>,
    mut evm: ArbitrumEvm,
    tx: &Transaction,
) -> Result<ExecutionResult, ExecError> {
    let context = machine.context();
    let mut arbos = ArbOs::open(context, evm.version);
    let gas_used = match tx.type_id() {
        DEPOSIT => mint(arbos.context, tx.from, tx.value).map(|()| Some(0))?,
        SUBMIT_RETRYABLE => arbos.submit(&SubmitRetryableTx::of(tx)?)?,
        _ if is_batch_report(tx) => Some(0),
        _ => arbos.start_block(&tx.input).map(|()| Some(0))?,
    };
    // One frame, which runs no code, shows the transaction to checks and moves a deposit's ether.
    evm.outcome = Some(if gas_used.is_some() {
        InstructionResult::Stop
    } else {
        InstructionResult::Revert
    });
    context.chain = Some(Arc::new(evm));
    let value = if tx.type_id() == DEPOSIT {
        tx.value
    } else {
        U256::ZERO
    };
    let kind = tx.to.unwrap_or(tx.from).into();
    let data = tx.input.clone();
    let mut result = machine.system_call(TxEnv {
        caller: tx.from,
        kind,
        value,
        data,
        gas_limit: 0,
        ..TxEnv::default()
    })?;
    if let ExecutionResult::Success { gas, .. } = &mut result {
        *gas = ResultGas::default().with_total_gas_spent(gas_used.unwrap_or_default());
    }
    Ok(result)
}
