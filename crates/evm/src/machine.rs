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
    fast_steps::FastSteps,
    fees::FeeHandler,
    real_nonce,
};

/// revm's context, over any [`State`] and with the chain's [`EvmExtension`].
pub type Context<'a> =
    revm::Context<BlockEnv, TxEnv, CfgEnv, Db<'a>, Journal<Db<'a>>, Option<Arc<dyn EvmExtension>>>;

pub(crate) type Evm<'a> = revm::context::Evm<
    Context<'a>,
    InspectorAdapter<'a>,
    EthInstructions<EthInterpreter, Context<'a>>,
    ChainPrecompiles,
    EthFrame,
>;

/// An object-safe counterpart of revm's `Inspector`. It sees the frames of a transaction, and may
/// answer a call in place of its target.
#[allow(unused_variables)]
pub trait Observer {
    /// Called when a call begins. An outcome returned here replaces its execution.
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        None
    }

    /// Called when a call has ended.
    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {}

    /// Called before a creation. An account returned here becomes the creator in place of `caller`,
    /// and must be loaded already.
    fn creator(&mut self, context: &mut Context<'_>, caller: Address) -> Option<Address> {
        None
    }

    /// Called when a creation begins.
    fn create(&mut self, context: &mut Context<'_>, inputs: &CreateInputs) {}

    /// Called when a creation has ended.
    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {}

    /// Called when a contract has sent its balance away with `SELFDESTRUCT`.
    fn selfdestruct(&mut self, contract: Address, beneficiary: Address, value: U256) {}

    /// Called after a log is emitted. It is the last of the context's logs.
    fn logged(&mut self, context: &Context<'_>) {}

    /// Whether to call the opcode hooks, from [`hashed`](Self::hashed) on. They slow execution.
    fn sees_opcodes(&self) -> bool {
        false
    }

    /// Called before `KECCAK256` hashes these bytes.
    fn hashed(&mut self, input: &[u8]) {}

    /// Called before the `JUMPI` at this offset of the running code.
    fn branched(&mut self, offset: usize) {}

    /// Called before `SSTORE` writes this slot, even if the value stays the same.
    fn stored(&mut self, contract: Address, slot: U256) {}

    /// Called before `BALANCE` or `SELFBALANCE` reads this account's balance.
    fn read_balance(&mut self, account: Address) {}

    /// Called before an opcode reads the block environment, as `TIMESTAMP` does.
    fn read_block(&mut self) {}
}

impl Observer for () {}

/// Why a transaction did not run to an end. A revert is a result, not an error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExecError {
    /// The transaction is invalid on this state.
    #[error("{0}")]
    Invalid(String),
    /// The chain's profile cannot run the transaction.
    #[error("{0}")]
    Unsupported(String),
    /// State could not be loaded.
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

/// An EVM for one transaction. Its changes go nowhere until they are committed to an
/// [`Overlay`](crate::Overlay).
pub struct Machine<'a> {
    evm: Evm<'a>,
}

impl<'a> Machine<'a> {
    /// A machine that reads `state` and reports to `observer`.
    pub fn new(rules: &Rules, state: &'a dyn State, observer: &'a mut dyn Observer) -> Self {
        let db = Db {
            state,
            sender: None,
            resolve_nonces_of: Vec::new(),
            resolves_contract_nonces: rules.spec() >= SpecId::AMSTERDAM,
        };
        let context = revm::Context::mainnet()
            .with_db(db)
            .with_cfg(rules.cfg.clone())
            .with_block(rules.block.clone());
        let context = context.with_chain(rules.extension.clone());
        let inspector = InspectorAdapter {
            sees_opcodes: observer.sees_opcodes(),
            observer,
        };
        Self {
            evm: Evm::new_with_inspector(
                context,
                inspector,
                instructions(rules),
                ChainPrecompiles::of(rules),
            ),
        }
    }

    /// revm's context, for the changes that a chain makes around a transaction.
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
                db.resolve_nonces_of.extend(authority);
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

    fn fast_steps(&mut self) -> FastSteps<'_, Evm<'a>> {
        FastSteps {
            inspects_opcodes: self.evm.inspector.sees_opcodes,
            evm: &mut self.evm,
        }
    }

    /// Runs a whole transaction with Ethereum's fees.
    pub fn transact(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.transact_with(tx, &())
    }

    /// Runs a whole transaction with a chain's own fees.
    pub fn transact_with(
        &mut self,
        tx: TxEnv,
        fees: &dyn Fees,
    ) -> Result<ExecutionResult, ExecError> {
        self.set_transaction(tx);
        FeeHandler::new(fees).inspect_run(&mut self.fast_steps())
    }

    /// Runs only the call: no validation, nonce, intrinsic gas or fee.
    pub fn system_call(&mut self, tx: TxEnv) -> Result<ExecutionResult, ExecError> {
        self.evm.ctx.tx = tx;
        FeeHandler::new(&()).inspect_run_system_call(&mut self.fast_steps())
    }

    /// Returns every account and slot that was read or changed.
    pub fn finish(mut self) -> EvmState {
        self.evm.ctx.journaled_state.finalize()
    }
}

impl fmt::Debug for Machine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}

/// Recovers the signer of `hash`, if the signature is valid.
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
            journal.database.resolve_nonces_of.push(address);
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

/// Adapts an [`Observer`] to revm's `Inspector`.
pub(crate) struct InspectorAdapter<'a> {
    observer: &'a mut dyn Observer,
    sees_opcodes: bool,
}

impl InspectorAdapter<'_> {
    #[cold]
    fn show_opcode(&mut self, interpreter: &Interpreter) {
        let contract = interpreter.input.target_address;
        match (interpreter.bytecode.opcode(), &interpreter.stack.data()[..]) {
            (opcode::KECCAK256, [.., length, offset]) => {
                let offset: usize = offset.saturating_to();
                let length: usize = length.saturating_to();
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

impl<'a> Inspector<Context<'a>> for InspectorAdapter<'_> {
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

    fn selfdestruct(&mut self, contract: Address, beneficiary: Address, value: U256) {
        self.observer.selfdestruct(contract, beneficiary, value);
    }
}
