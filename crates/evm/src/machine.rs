//! revm, set up for one transaction.

use std::{fmt, sync::Arc};

use alloy_eips::eip7702::{RecoveredAuthority, RecoveredAuthorization};
use alloy_primitives::{Address, B256, B512, Log, U256};
use revm::{
    Database, Inspector, Journal, MainContext,
    bytecode::opcode,
    context::{
        BlockEnv, CfgEnv, ContextError, JournalTr, TxEnv,
        result::{ExecutionResult, FromStringError, InvalidHeader, InvalidTransaction},
    },
    context_interface::{CreateScheme, either::Either},
    handler::{EthFrame, instructions::EthInstructions},
    inspector::InspectorHandler,
    interpreter::{
        CallInputs, CallOutcome, CreateInputs, CreateOutcome, Interpreter,
        interpreter::EthInterpreter, interpreter_types::Jumps,
    },
    precompile::secp256k1::ecrecover,
    primitives::hardfork::SpecId,
    state::EvmState,
};

use crate::{
    Db, EvmExtension, Fees, Rules, State, StateError,
    extension::{ChainPrecompiles, abort, instructions},
    fees::FeeHandler,
    plain_steps::PlainSteps,
    real_nonce,
};

/// revm's context, over any [`State`] and with the chain's [`EvmExtension`].
pub type Context<'a> =
    revm::Context<BlockEnv, TxEnv, CfgEnv, Db<'a>, Journal<Db<'a>>, Option<Arc<dyn EvmExtension>>>;

pub(crate) type Evm<'a> = revm::context::Evm<
    Context<'a>,
    Hooks<'a>,
    EthInstructions<EthInterpreter, Context<'a>>,
    ChainPrecompiles,
    EthFrame,
>;

/// Sees the frames of a transaction, and may answer a call in place of its target.
#[allow(unused_variables)]
pub trait Observer {
    /// A call begins. An outcome returned here replaces its execution.
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        None
    }

    /// A call has ended.
    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {}

    /// A creation is about to begin. An account returned here, which must be loaded, makes it in place of its `caller`.
    fn creator(&mut self, context: &mut Context<'_>, caller: Address) -> Option<Address> {
        None
    }

    /// A creation begins.
    fn create(&mut self, context: &mut Context<'_>, inputs: &CreateInputs) {}

    /// A creation has ended.
    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {}

    /// The running contract has sent its balance away with `SELFDESTRUCT`.
    fn selfdestruct(&mut self, contract: Address, heir: Address, value: U256) {}

    /// The running contract has emitted the newest of the context's logs.
    fn logged(&mut self, context: &Context<'_>) {}

    /// Whether those that follow are to be called, which slows execution.
    fn sees_opcodes(&self) -> bool {
        false
    }

    /// `KECCAK256` is about to hash these bytes.
    fn hashed(&mut self, input: &[u8]) {}

    /// The `JUMPI` at this offset of the running code is about to decide.
    fn branched(&mut self, offset: usize) {}

    /// `SSTORE` is about to write this slot, even if with the value that it has.
    fn stored(&mut self, contract: Address, slot: U256) {}

    /// `BALANCE` or `SELFBALANCE` is about to read this account's.
    fn read_balance(&mut self, account: Address) {}

    /// An opcode is about to read something that differs from block to block, such as the time.
    fn read_block(&mut self) {}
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

impl From<InvalidTransaction> for ExecError {
    fn from(error: InvalidTransaction) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<InvalidHeader> for ExecError {
    fn from(error: InvalidHeader) -> Self {
        Self::Unsupported(error.to_string())
    }
}

impl From<ContextError<StateError>> for ExecError {
    fn from(error: ContextError<StateError>) -> Self {
        match error {
            ContextError::Db(error) => Self::State(error),
            ContextError::Custom(reason) => Self::Unsupported(reason),
        }
    }
}

impl FromStringError for ExecError {
    fn from_string(reason: String) -> Self {
        Self::Unsupported(reason)
    }
}

/// An EVM for one transaction. Its changes go nowhere until they are committed to an [`Overlay`](crate::Overlay).
pub struct Machine<'a> {
    evm: Evm<'a>,
}

impl<'a> Machine<'a> {
    /// A machine that reads `state` and reports to `observer`.
    pub fn new(rules: &Rules, state: &'a dyn State, observer: &'a mut dyn Observer) -> Self {
        let db = Db {
            state,
            sender: None,
            exact: Vec::new(),
            contracts_are_exact: rules.spec() >= SpecId::AMSTERDAM,
        };
        let context = revm::Context::mainnet()
            .with_db(db)
            .with_cfg(rules.cfg.clone())
            .with_block(rules.block.clone());
        let context = context.with_chain(rules.extension.clone());
        let hooks = Hooks {
            sees_opcodes: observer.sees_opcodes(),
            observer,
        };
        Self {
            evm: Evm::new_with_inspector(
                context,
                hooks,
                instructions(rules),
                ChainPrecompiles::of(rules),
            ),
        }
    }

    /// Its context, for what a chain changes around a transaction.
    pub fn context(&mut self) -> &mut Context<'a> {
        &mut self.evm.ctx
    }

    fn set_transaction(&mut self, mut tx: TxEnv) {
        let context = &mut self.evm.ctx;
        let db = &mut context.journaled_state.database;
        db.sender = (!context.cfg.disable_nonce_check).then_some((tx.caller, tx.nonce));
        for authorization in &mut tx.authorization_list {
            if let Either::Left(signed) = authorization {
                let signer = signed
                    .signature()
                    .ok()
                    .filter(|signature| signature.normalize_s().is_none());
                let authority = signer.and_then(|signature| {
                    signer_of(
                        &signed.signature_hash(),
                        signature.v(),
                        signature.r(),
                        signature.s(),
                    )
                });
                db.exact.extend(authority);
                let authority =
                    authority.map_or(RecoveredAuthority::Invalid, RecoveredAuthority::Valid);
                *authorization = Either::Right(RecoveredAuthorization::new_unchecked(
                    signed.inner().clone(),
                    authority,
                ));
            }
        }
        context.tx = tx;
    }

    fn plain_steps(&mut self) -> PlainSteps<'_, Evm<'a>> {
        PlainSteps {
            is_off: self.evm.inspector.sees_opcodes,
            evm: &mut self.evm,
        }
    }

    /// Runs a whole transaction with Ethereum's fees.
    pub fn transact(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.transact_with(tx, &())
    }

    /// The same with a chain's own.
    pub fn transact_with(
        &mut self,
        tx: TxEnv,
        fees: &dyn Fees,
    ) -> Result<ExecutionResult, ExecError> {
        self.set_transaction(tx);
        FeeHandler::new(fees).inspect_run(&mut self.plain_steps())
    }

    /// Runs only the call: no validation, nonce, intrinsic gas or fee.
    pub fn system_call(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.evm.ctx.tx = tx;
        FeeHandler::new(&()).inspect_run_system_call(&mut self.plain_steps())
    }

    /// Everything that was read or changed.
    pub fn finish(mut self) -> EvmState {
        self.evm.ctx.journaled_state.finalize()
    }
}

impl fmt::Debug for Machine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}

/// The account that has signed `hash` with this signature, if it is a valid one.
pub(crate) fn signer_of(hash: &B256, parity: bool, r: U256, s: U256) -> Option<Address> {
    let signature = B512::from_slice(&[r.to_be_bytes::<32>(), s.to_be_bytes()].concat());
    ecrecover(&signature, parity.into(), hash)
        .ok()
        .map(Address::from_word)
}

/// Gives the creator and the new address their real nonces, where the creation depends on them.
fn resolve_nonces(context: &mut Context<'_>, inputs: &CreateInputs) -> Result<(), StateError> {
    let journal = &mut context.journaled_state;
    let mut resolve = |address| match journal.inner.state.get_mut(&address) {
        Some(account) => real_nonce(journal.database.state, address, account.info.nonce)
            .inspect(|&nonce| account.info.nonce = nonce),
        None => {
            journal.database.exact.push(address);
            let account = journal.database.basic(address)?;
            Ok(account.map_or(0, |info| info.nonce))
        }
    };
    let nonce = if inputs.scheme() == CreateScheme::Create {
        resolve(inputs.caller())?
    } else {
        0
    };
    resolve(inputs.created_address(nonce)).map(drop)
}

/// An [`Observer`] as revm's inspector.
pub(crate) struct Hooks<'a> {
    observer: &'a mut dyn Observer,
    sees_opcodes: bool,
}

impl Hooks<'_> {
    #[cold]
    fn show_opcode(&mut self, interpreter: &Interpreter) {
        let contract = interpreter.input.target_address;
        match (interpreter.bytecode.opcode(), &interpreter.stack.data()[..]) {
            (opcode::KECCAK256, [.., length, offset]) => {
                let (offset, length): (usize, usize) =
                    (offset.saturating_to(), length.saturating_to());
                if let Some(input) = interpreter
                    .memory
                    .context_memory()
                    .get(offset..offset.saturating_add(length))
                {
                    self.observer.hashed(input);
                }
            }
            (opcode::JUMPI, _) => self.observer.branched(interpreter.bytecode.pc()),
            (opcode::SSTORE, &[.., slot]) => self.observer.stored(contract, slot),
            (opcode::BALANCE, &[.., account]) => self
                .observer
                .read_balance(Address::from_word(account.into())),
            (opcode::SELFBALANCE, _) => self.observer.read_balance(contract),
            (
                opcode::BLOCKHASH..=opcode::GASLIMIT
                | opcode::BASEFEE
                | opcode::BLOBBASEFEE
                | opcode::SLOTNUM,
                _,
            ) => {
                self.observer.read_block();
            }
            _ => {}
        }
    }
}

impl<'a> Inspector<Context<'a>> for Hooks<'_> {
    #[inline]
    fn step(&mut self, interpreter: &mut Interpreter, _: &mut Context<'a>) {
        if self.sees_opcodes {
            self.show_opcode(interpreter);
        }
    }

    fn call(&mut self, context: &mut Context<'a>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        self.observer.call(context, inputs)
    }

    fn call_end(&mut self, context: &mut Context<'a>, _: &CallInputs, outcome: &mut CallOutcome) {
        self.observer.call_end(context, outcome);
    }

    fn create(
        &mut self,
        context: &mut Context<'a>,
        inputs: &mut CreateInputs,
    ) -> Option<CreateOutcome> {
        if let Some(creator) = self.observer.creator(context, inputs.caller()) {
            inputs.set_call(creator);
        }
        let resolved = resolve_nonces(context, inputs);
        self.observer.create(context, inputs);
        Some(CreateOutcome::new(
            abort(context, resolved.err()?.into()),
            None,
        ))
    }

    fn create_end(
        &mut self,
        context: &mut Context<'a>,
        _: &CreateInputs,
        outcome: &mut CreateOutcome,
    ) {
        self.observer.create_end(context, outcome);
    }

    fn log(&mut self, context: &mut Context<'a>, _: Log) {
        self.observer.logged(context);
    }

    fn selfdestruct(&mut self, contract: Address, heir: Address, value: U256) {
        self.observer.selfdestruct(contract, heir, value);
    }
}
