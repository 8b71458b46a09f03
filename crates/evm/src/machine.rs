//! revm, set up for one transaction.

use std::fmt;

use alloy_primitives::{Address, Log, U256};
use revm::{
    ExecuteEvm, Inspector, MainBuilder, MainContext,
    bytecode::opcode,
    context::{
        BlockEnv, CfgEnv, TxEnv,
        result::{EVMError, ExecutionResult},
    },
    handler::{MainnetEvm, MainnetHandler},
    inspector::InspectorHandler,
    interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome, Interpreter, interpreter_types::Jumps},
    state::EvmState,
};

use crate::{Db, Rules, State, StateError};

/// revm's context, over any [`State`].
pub type Context<'a> = revm::Context<BlockEnv, TxEnv, CfgEnv, Db<'a>>;

/// Sees the frames of a transaction, and may answer a call in place of its target.
#[allow(unused_variables)]
pub trait Observer {
    /// A call begins. An outcome returned here replaces its execution.
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        None
    }

    /// A call has ended.
    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {}

    /// A creation begins.
    fn create(&mut self, context: &mut Context<'_>, inputs: &CreateInputs) {}

    /// A creation has ended.
    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {}

    /// The running contract has sent its balance away with `SELFDESTRUCT`.
    fn selfdestruct(&mut self, contract: Address, heir: Address, value: U256) {}

    /// The running contract has emitted the newest of the context's logs.
    fn logged(&mut self, context: &Context<'_>) {}

    /// Whether [`hashed`](Self::hashed) is to be called, which slows execution.
    fn sees_hashes(&self) -> bool {
        false
    }

    /// `KECCAK256` is about to hash these bytes.
    fn hashed(&mut self, input: &[u8]) {}
}

impl Observer for () {}

/// Why a transaction did not run to an end. A revert is a result, not an error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExecError {
    /// The rules do not admit it on this state.
    #[error("{0}")]
    Invalid(String),
    /// The chain's profile cannot run it.
    #[error("{0}")]
    Unsupported(String),
    /// State was missing.
    #[error(transparent)]
    State(#[from] StateError),
}

impl From<EVMError<StateError>> for ExecError {
    fn from(error: EVMError<StateError>) -> Self {
        match error {
            EVMError::Database(error) => Self::State(error),
            EVMError::Transaction(error) => Self::Invalid(error.to_string()),
            error => Self::Unsupported(error.to_string()),
        }
    }
}

/// An EVM for one transaction. Its changes go nowhere until they are committed to an [`Overlay`](crate::Overlay).
pub struct Machine<'a> {
    /// revm itself, for a [`ChainProfile`](crate::ChainProfile) to run its own handler on.
    pub evm: MainnetEvm<Context<'a>, Hooks<'a>>,
}

impl<'a> Machine<'a> {
    /// A machine that reads `state` and reports to `observer`.
    pub fn new(rules: &Rules, state: &'a dyn State, observer: &'a mut dyn Observer) -> Self {
        let context =
            revm::Context::mainnet().with_db(Db(state)).with_cfg(rules.cfg.clone()).with_block(rules.block.clone());
        let mut evm = context.build_mainnet_with_inspector(Hooks { sees_hashes: observer.sees_hashes(), observer });
        evm.precompiles.precompiles = rules.precompiles.unwrap_or(evm.precompiles.precompiles);
        Self { evm }
    }

    /// Runs a whole transaction under Ethereum's handler.
    pub fn transact(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.evm.ctx.tx = tx;
        Ok(MainnetHandler::<_, EVMError<StateError>, _>::default().inspect_run(&mut self.evm)?)
    }

    /// Runs only the call: no validation, nonce, intrinsic gas or fee.
    pub fn system_call(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.evm.ctx.tx = tx;
        Ok(MainnetHandler::<_, EVMError<StateError>, _>::default().inspect_run_system_call(&mut self.evm)?)
    }

    /// Everything that was read or changed.
    pub fn finish(mut self) -> EvmState {
        self.evm.finalize()
    }
}

impl fmt::Debug for Machine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}

/// An [`Observer`] as revm's inspector.
#[allow(missing_debug_implementations)]
pub struct Hooks<'a> {
    observer: &'a mut dyn Observer,
    sees_hashes: bool,
}

impl Hooks<'_> {
    #[cold]
    fn show_hash_input(&mut self, interpreter: &Interpreter) {
        if let (opcode::KECCAK256, [.., length, offset]) =
            (interpreter.bytecode.opcode(), &interpreter.stack.data()[..])
        {
            let (offset, length): (usize, usize) = (offset.saturating_to(), length.saturating_to());
            if let Some(input) = interpreter.memory.context_memory().get(offset..offset.saturating_add(length)) {
                self.observer.hashed(input);
            }
        }
    }
}

impl<'a> Inspector<Context<'a>> for Hooks<'_> {
    #[inline]
    fn step(&mut self, interpreter: &mut Interpreter, _: &mut Context<'a>) {
        if self.sees_hashes {
            self.show_hash_input(interpreter);
        }
    }

    fn call(&mut self, context: &mut Context<'a>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        self.observer.call(context, inputs)
    }

    fn call_end(&mut self, context: &mut Context<'a>, _: &CallInputs, outcome: &mut CallOutcome) {
        self.observer.call_end(context, outcome);
    }

    fn create(&mut self, context: &mut Context<'a>, inputs: &mut CreateInputs) -> Option<CreateOutcome> {
        self.observer.create(context, inputs);
        None
    }

    fn create_end(&mut self, context: &mut Context<'a>, _: &CreateInputs, outcome: &mut CreateOutcome) {
        self.observer.create_end(context, outcome);
    }

    fn log(&mut self, context: &mut Context<'a>, _: Log) {
        self.observer.logged(context);
    }

    fn selfdestruct(&mut self, contract: Address, heir: Address, value: U256) {
        self.observer.selfdestruct(contract, heir, value);
    }
}
