//! How a chain's EVM differs from Ethereum's.
//!
//! These differences hold for everything that runs on the chain's state: a mined transaction, a
//! check's call, or a step of a scenario.

use std::fmt;

use alloy_primitives::{Address, B256, Bytes, U256, map::AddressSet};
use revm::{
    bytecode::opcode,
    context::ContextError,
    handler::{EthPrecompiles, PrecompileProvider, instructions::EthInstructions},
    interpreter::{
        CallInputs, Gas, Instruction, InstructionContext, InstructionResult, InterpreterResult,
        interpreter::EthInterpreter,
    },
    precompile::Precompiles,
    primitives::{BLOCK_HASH_HISTORY, hardfork::SpecId},
};

use crate::{Context, ExecError, Rules, State, StateError};

/// A chain's own opcodes and precompiles. The defaults are Ethereum's.
#[allow(unused_variables)]
pub trait EvmExtension: fmt::Debug + Send + Sync {
    /// The stateless precompiles, in place of Ethereum's.
    fn precompiles(&self) -> Option<&'static Precompiles> {
        None
    }

    /// Handles a call in place of its target, as a stateful precompile does. Returning
    /// [`ExecError::Unsupported`] reports the transaction as a [`Gap`](crate::Gap).
    fn call(
        &self,
        context: &mut Context<'_>,
        inputs: &CallInputs,
    ) -> Result<Option<InterpreterResult>, ExecError> {
        Ok(None)
    }

    /// The addresses that are warm from the start, besides the stateless precompiles.
    fn warm_addresses(&self) -> Vec<Address> {
        Vec::new()
    }

    /// The opcodes that the chain lacks.
    fn invalid_opcodes(&self) -> &'static [u8] {
        &[]
    }

    /// The amount by which `NUMBER` is lower than the block's own number.
    fn number_offset(&self) -> U256 {
        U256::ZERO
    }

    /// The result of `BLOCKHASH` for one of the last 256 block numbers.
    fn block_hash(&self, state: &dyn State, number: u64) -> Result<U256, StateError> {
        state.block_hash(number).map(Into::into)
    }

    /// The L1 data fee that the receipt states for one of the block's transactions.
    fn stated_fee(&self, transaction: B256) -> Option<U256> {
        None
    }

    /// An account in whose storage the chain does its gas and fee accounting. Its changes do not
    /// count as a transaction's own.
    fn fee_ledger(&self) -> Option<Address> {
        None
    }
}

type Step<'s, 'a> = InstructionContext<'s, Context<'a>, EthInterpreter>;

/// The value of the `NUMBER` opcode in this context.
pub fn number_seen(context: &Context<'_>) -> U256 {
    context.block.number.wrapping_sub(
        context
            .chain
            .as_ref()
            .map_or(U256::ZERO, |chain| chain.number_offset()),
    )
}

fn number(step: Step<'_, '_>) -> Result<(), InstructionResult> {
    step.interpreter
        .stack
        .push(number_seen(step.host))
        .then_some(())
        .ok_or(InstructionResult::StackOverflow)
}

fn block_hash(Step { interpreter, host }: Step<'_, '_>) -> Result<(), InstructionResult> {
    let number = interpreter.stack.pop()?;
    let is_recent = (U256::ONE..=U256::from(BLOCK_HASH_HISTORY))
        .contains(&number_seen(host).saturating_sub(number));
    let hash = match host.chain.as_ref().filter(|_| is_recent) {
        Some(chain) => {
            chain.block_hash(host.journaled_state.database.state, number.saturating_to())
        }
        None => Ok(U256::ZERO),
    };
    let hash = hash.map_err(|error| abort(host, error.into()).result)?;
    interpreter
        .stack
        .push(hash)
        .then_some(())
        .ok_or(InstructionResult::StackOverflow)
}

/// Builds the instruction table for these rules.
pub(crate) fn instructions<'a>(rules: &Rules) -> EthInstructions<EthInterpreter, Context<'a>> {
    let mut instructions = EthInstructions::new_mainnet_with_spec(rules.spec());
    if let Some(extension) = &rules.extension {
        let table = instructions.instruction_table_mut();
        table[usize::from(opcode::NUMBER)] = Instruction::new(number);
        table[usize::from(opcode::BLOCKHASH)] = Instruction::new(block_hash);
        for &opcode in extension.invalid_opcodes() {
            table[usize::from(opcode)] = Instruction::unknown();
        }
    }
    instructions
}

/// Aborts the whole transaction with an error, and returns the result for the current frame.
pub(crate) fn abort(context: &mut Context<'_>, error: ExecError) -> InterpreterResult {
    context.error = Err(match error {
        ExecError::State(error) => ContextError::Db(error),
        error => ContextError::Custom(error.to_string()),
    });
    InterpreterResult::new(
        InstructionResult::FatalExternalError,
        Bytes::new(),
        Gas::new(0),
    )
}

/// A chain's precompiles as revm's `PrecompileProvider`.
pub(crate) struct ChainPrecompiles {
    stateless: EthPrecompiles,
    /// All warm addresses, or `None` if only the stateless precompiles are warm.
    warm: Option<AddressSet>,
}

impl ChainPrecompiles {
    pub(crate) fn of(rules: &Rules) -> Self {
        let mut stateless = EthPrecompiles::new(rules.spec());
        let Some(extension) = &rules.extension else {
            return Self {
                stateless,
                warm: None,
            };
        };
        stateless.precompiles = extension.precompiles().unwrap_or(stateless.precompiles);
        let others = Some(extension.warm_addresses()).filter(|others| !others.is_empty());
        let warm = others.map(|others| {
            stateless
                .warm_addresses()
                .iter()
                .copied()
                .chain(others)
                .collect()
        });
        Self { stateless, warm }
    }
}

impl<'a> PrecompileProvider<Context<'a>> for ChainPrecompiles {
    type Output = InterpreterResult;

    fn set_spec(&mut self, _: SpecId) -> bool {
        false
    }

    fn run(
        &mut self,
        context: &mut Context<'a>,
        inputs: &CallInputs,
    ) -> Result<Option<InterpreterResult>, String> {
        match context
            .chain
            .clone()
            .map_or(Ok(None), |chain| chain.call(context, inputs))
        {
            Ok(None) => self.stateless.run(context, inputs),
            Ok(answer) => Ok(answer),
            Err(error) => Ok(Some(abort(context, error))),
        }
    }

    fn warm_addresses(&self) -> &AddressSet {
        self.warm
            .as_ref()
            .unwrap_or_else(|| self.stateless.warm_addresses())
    }
}
