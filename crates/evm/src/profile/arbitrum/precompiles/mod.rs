//! Arbitrum's EVM: its block numbers and hashes, and its stateful precompiles.
//!
//! A method pays for the words of its input and output, for opening ArbOS unless it is pure, and
//! for what it reads and writes there. A transaction that calls a method which is not modelled, or
//! a Stylus program, is reported as a gap.

mod methods;

use std::sync::OnceLock;

use alloy_primitives::{Address, B256, Bytes, U256, address, hex};
use revm::{
    bytecode::opcode::BLOBBASEFEE,
    interpreter::{CallInputs, Gas, InstructionResult, InterpreterResult},
    precompile::{Precompiles, secp256r1},
};

use self::methods::{Access, Invocation, METHODS, Revert};
use super::{
    arbos::{ARBOS, ArbOs, READ_GAS, words},
    system::l1_hash,
};
use crate::{Context, EvmExtension, ExecError, State, StateError, profile::unmodelled};

const STYLUS_PREFIX: [u8; 2] = [0xef, 0xf0];
const ARB_OWNER: Address = Address::with_last_byte(0x70);
const ARBOS_ACTS: Address = address!("00000000000000000000000000000000000a4b05");

/// Each precompile's last address byte, its name, and the ArbOS version that introduced it.
const PRECOMPILES: [(u8, &str, u64); 16] = [
    (0x64, "ArbSys", 0),
    (0x65, "ArbInfo", 0),
    (0x66, "ArbAddressTable", 0),
    (0x67, "ArbBLS", 0),
    (0x68, "ArbFunctionTable", 0),
    (0x69, "ArbosTest", 0),
    (0x6b, "ArbOwnerPublic", 0),
    (0x6c, "ArbGasInfo", 0),
    (0x6d, "ArbAggregator", 0),
    (0x6e, "ArbRetryableTx", 0),
    (0x6f, "ArbStatistics", 0),
    (0x70, "ArbOwner", 0),
    (0x71, "ArbWasm for Stylus", 30),
    (0x72, "ArbWasmCache for Stylus", 30),
    (0x73, "ArbNativeTokenManager", 41),
    (0xff, "ArbDebug", 0),
];

/// Arbitrum's EVM extension for one block, with what its precompiles report about the running
/// transaction.
#[derive(Debug, Clone, Default)]
pub(super) struct ArbitrumEvm {
    pub(super) version: u64,
    pub(super) number_offset: U256,
    pub(super) l1_fee: U256,
    /// Whether the transaction's sender is the alias of an L1 account.
    pub(super) is_from_l1: bool,
    /// The ticket that the transaction redeems, and the account that paid for the attempt.
    pub(super) retry: Option<(B256, Address)>,
    /// The result of a transaction that ArbOS has carried out itself, without running code.
    pub(super) outcome: Option<InstructionResult>,
}

impl ArbitrumEvm {
    pub(super) fn new(version: u64, number_offset: U256) -> Self {
        Self {
            version,
            number_offset,
            ..Self::default()
        }
    }

    fn named(&self) -> impl Iterator<Item = (Address, &'static str)> {
        let active = PRECOMPILES
            .into_iter()
            .filter(|(.., since)| *since <= self.version);
        active
            .map(|(last, name, _)| (Address::with_last_byte(last), name))
            .chain([(ARBOS_ACTS, "ArbosActs")])
    }

    /// Runs a precompile, and returns its result with the gas that it used.
    fn answer(
        &self,
        context: &mut Context<'_>,
        inputs: &CallInputs,
        name: &str,
    ) -> Result<(Result<Vec<u8>, Revert>, u64), ExecError> {
        let address = inputs.bytecode_address;
        let input = inputs.input.bytes(context);
        let mut arbos = ArbOs::open(context, self.version);
        let refusal = Ok((Err(Revert::Plain), u64::MAX));
        let Some((selector, arguments)) = input.split_first_chunk::<4>() else {
            return refusal;
        };
        if address == ARB_OWNER && !arbos.is_owner(inputs.caller)? {
            return refusal;
        }
        let Some(method) = METHODS.iter().find(|method| method.is(address, selector)) else {
            return Err(unmodelled(format_args!(
                "the method {} of Arbitrum's precompile {name}",
                hex::encode_prefixed(selector)
            )));
        };
        let is_allowed = (method.access == Access::Pure || inputs.target_address == address)
            && (method.access <= Access::View || !inputs.is_static)
            && (method.access == Access::Payable || inputs.call_value().is_zero());
        if !is_allowed || arguments.len() < 32 * method.arity() {
            return refusal;
        }
        arbos.charge(
            3 * words(arguments.len())
                + if method.access == Access::Pure {
                    0
                } else {
                    READ_GAS
                },
        );
        let mut invocation = Invocation {
            arbos,
            evm: self,
            inputs,
            input: &input,
        };
        let result = match (method.run)(&mut invocation) {
            Err(Revert::Abort(error)) => return Err(error),
            Err(Revert::Plain) if self.version < 11 => return refusal,
            result => result,
        };
        if let Ok(output) | Err(Revert::With(output)) = &result {
            invocation.arbos.charge(3 * words(output.len()));
        }
        // Calls to ArbOwner are free for a chain owner.
        Ok((
            result,
            if address == ARB_OWNER {
                0
            } else {
                invocation.arbos.gas_used
            },
        ))
    }
}

impl EvmExtension for ArbitrumEvm {
    fn precompiles(&self) -> Option<&'static Precompiles> {
        static WITH_P256: OnceLock<Precompiles> = OnceLock::new();
        let with_p256 = || {
            let mut set = Precompiles::cancun().clone();
            set.extend([secp256r1::P256VERIFY]);
            set
        };
        match self.version {
            ..30 => Some(Precompiles::berlin()),
            30..50 => Some(WITH_P256.get_or_init(with_p256)),
            50.. => None,
        }
    }

    fn call(
        &self,
        context: &mut Context<'_>,
        inputs: &CallInputs,
    ) -> Result<Option<InterpreterResult>, ExecError> {
        let called = inputs.bytecode_address;
        let mut gas = Gas::new(inputs.gas_limit);
        if let Some(outcome) = self.outcome {
            return Ok(Some(InterpreterResult::new(outcome, Bytes::new(), gas)));
        }
        if inputs
            .known_bytecode
            .1
            .original_byte_slice()
            .starts_with(&STYLUS_PREFIX)
        {
            return Err(unmodelled(format_args!("the Stylus program {called:#x}")));
        }
        let found = called
            .starts_with(&[0; 17])
            .then(|| self.named().find(|(address, _)| *address == called));
        let Some((_, name)) = found.flatten() else {
            return Ok(None);
        };
        let (result, gas_used) = self.answer(context, inputs, name)?;
        let (status, output) = match result {
            _ if !gas.record_regular_cost(gas_used) => {
                gas.spend_all();
                (InstructionResult::Revert, Vec::new())
            }
            Ok(output) => (InstructionResult::Return, output),
            Err(Revert::With(output)) => (InstructionResult::Revert, output),
            Err(_) => (InstructionResult::Revert, Vec::new()),
        };
        Ok(Some(InterpreterResult::new(status, output.into(), gas)))
    }

    fn warm_addresses(&self) -> Vec<Address> {
        self.named().map(|(address, _)| address).collect()
    }

    fn invalid_opcodes(&self) -> &'static [u8] {
        &[BLOBBASEFEE]
    }

    fn number_offset(&self) -> U256 {
        self.number_offset
    }

    fn block_hash(&self, state: &dyn State, number: u64) -> Result<U256, StateError> {
        state.storage(ARBOS, l1_hash(number).0)
    }

    fn fee_ledger(&self) -> Option<Address> {
        Some(ARBOS)
    }
}
