//! The EVM environment that assertions run in, and the helpers with which a hook emulates a
//! precompile in it.

use alloy_primitives::{Address, B256, Bytes, TxKind, U256};
use alloy_sol_types::{Revert, SolError};
use chaintape_evm::{Context, Rules};
use revm::{
    bytecode::Bytecode,
    context::{CfgEnv, TxEnv},
    context_interface::{
        block::BlobExcessGasAndPrice,
        cfg::gas_params::{GasId, GasParams},
    },
    interpreter::{CallInputs, CallOutcome, Gas, InstructionResult, InterpreterResult},
    primitives::hardfork::SpecId,
    state::AccountInfo,
};

use super::interface::CALLER;

/// The checked block's environment, with the hard fork raised to at least Cancun so that current
/// compilers' output runs.
pub(crate) fn assertion_rules(checked: &Rules) -> Rules {
    let spec = checked.spec().max(SpecId::CANCUN);
    // Gas stays at Osaka's prices, or one gas limit would mean two things in a range that crosses
    // Amsterdam.
    let mut cfg =
        CfgEnv::new_with_spec(spec.min(SpecId::OSAKA)).with_chain_id(checked.cfg.chain_id);
    cfg.spec = spec;
    cfg.amsterdam_eip7708_disabled = true;
    cfg.disable_block_gas_limit = true;
    cfg.tx_gas_limit_cap = Some(u64::MAX);
    cfg.limit_contract_code_size = Some(1 << 20);

    let mut block = checked.block.clone();
    // Before the Merge, the `PREVRANDAO` opcode returned the difficulty.
    block.prevrandao.get_or_insert(B256::from(block.difficulty));
    block
        .blob_excess_gas_and_price
        .get_or_insert(BlobExcessGasAndPrice {
            excess_blob_gas: 0,
            blob_gasprice: 1,
        });
    Rules {
        cfg,
        block,
        ..checked.clone()
    }
}

/// Prices `SSTORE` like `SLOAD`, because an assertion's writes are never persisted.
pub(crate) fn price_writes_as_reads(params: &mut GasParams) {
    let extras = [
        GasId::sstore_set_without_load_cost(),
        GasId::sstore_reset_without_cold_load_cost(),
        GasId::sstore_set_refund(),
        GasId::sstore_reset_refund(),
        GasId::sstore_clearing_slot_refund(),
    ];
    params.override_gas(extras.map(|id| (id, 0)));
    // A cold write pays this on top of the warm price, and a cold read only the difference.
    params.override_gas([(
        GasId::cold_storage_cost(),
        params.cold_storage_additional_cost(),
    )]);
}

pub(crate) fn from_caller(
    rules: &Rules,
    kind: TxKind,
    data: Bytes,
    nonce: u64,
    gas_limit: u64,
) -> TxEnv {
    let gas_price = rules.block.basefee.into();
    let chain_id = Some(rules.cfg.chain_id);
    TxEnv {
        caller: CALLER,
        kind,
        data,
        nonce,
        gas_limit,
        gas_price,
        chain_id,
        ..TxEnv::default()
    }
}

pub(crate) fn rich_account(nonce: u64, code: Bytecode) -> AccountInfo {
    AccountInfo::new(U256::MAX, nonce, code.hash_slow(), code)
}

/// The account of an emulated precompile. It has placeholder code, because Solidity refuses to call
/// an address without any.
pub(crate) fn service_account(code: &'static [u8]) -> AccountInfo {
    rich_account(1, Bytecode::new_legacy(Bytes::from_static(code)))
}

/// The result of a call to an emulated precompile.
pub(crate) enum Answer {
    Return { output: Vec<u8>, gas: u64 },
    Revert(String),
    OutOfGas,
}

impl Answer {
    pub(crate) const DONE: Self = Self::Return {
        output: Vec::new(),
        gas: 0,
    };

    pub(crate) fn into_outcome(self, call: &CallInputs) -> CallOutcome {
        let mut gas = Gas::new(call.gas_limit);
        let (result, output) = match self {
            Self::Return {
                output,
                gas: charge,
            } if charge == 0 || (charge < call.gas_limit && gas.record_regular_cost(charge)) => {
                (InstructionResult::Return, output)
            }
            Self::Revert(reason) => (InstructionResult::Revert, Revert::from(reason).abi_encode()),
            Self::Return { .. } | Self::OutOfGas => {
                gas.spend_all();
                (InstructionResult::OutOfGas, Vec::new())
            }
        };
        CallOutcome::new(
            InterpreterResult::new(result, output.into(), gas),
            call.return_memory_offset.clone(),
        )
    }
}

/// The calldata, if this is a call to the precompile at `service`. A `DELEGATECALL` does not count,
/// and runs the placeholder code.
pub(crate) fn input_for(
    service: Address,
    context: &Context<'_>,
    call: &CallInputs,
) -> Option<Bytes> {
    (call.target_address == service).then(|| call.input.bytes(context))
}
