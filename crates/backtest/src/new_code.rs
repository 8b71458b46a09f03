//! The code that an override puts at an address.

use std::path::Path;

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_contracts::{Artifact, ArtifactError, describe_revert, runtime_code};
use chaintape_evm::{
    ExecError, Execution, FrameKind, LOCAL_GAS, Rules, State, StateError, bytecode,
    revm::{bytecode::Bytecode, context::TxEnv, state::AccountInfo},
};
use chaintape_history::StateKey;

/// How Vyper's metadata names the compiler.
const VYPER: &[u8] = b"\x65vyper";
/// In seconds or blocks: more than a year, and a multiple of no usual period.
const FAR_AHEAD: u64 = 40_000_003;

/// A contract's deployed code, or the constructor that fills in its immutables.
#[derive(Debug, Clone)]
pub struct NewCode {
    code: Code,
    is_constructor: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Code(Bytecode, B256);

impl Code {
    fn new(bytes: Bytes) -> Self {
        let code = bytecode(bytes);
        let hash = code.hash_slow();
        Self(code, hash)
    }

    pub(crate) fn of_account(&self, balance: U256, nonce: u64) -> AccountInfo {
        AccountInfo::new(balance, nonce, self.1, self.0.clone())
    }
}

/// Why a transaction cannot be run on new code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum UpgradeError {
    #[error(transparent)]
    Execution(#[from] ExecError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(
        "the constructor for {0:#x} fails ({1}); check its arguments, or give a file with the deployed code in hex"
    )]
    Constructor(Address, String),
    #[error(
        "an immutable for {0:#x} depends on who deploys it, or when; make it an argument, or give a file with the deployed code in hex"
    )]
    Circumstances(Address),
    #[error(
        "the constructor for {0:#x} deploys a contract, which the past does not have; make its address an argument"
    )]
    Children(Address),
}

impl NewCode {
    /// Code as it is on a chain.
    pub fn deployed(code: Bytes) -> Self {
        Self { code: Code::new(code), is_constructor: false }
    }

    /// Creation code, followed by its encoded arguments.
    pub fn constructed(creation_code: Bytes) -> Self {
        Self { code: Code::new(creation_code), is_constructor: true }
    }

    /// Reads a JSON artifact, or a file of deployed code in hex. `arguments` are the constructor's, as a tuple's literal.
    pub fn load(path: &Path, arguments: Option<&str>) -> Result<Self, ArtifactError> {
        let text = chaintape_core::fs::read_text(path)?;
        Self::parse(&text, arguments).map_err(|cause| ArtifactError::InFile { path: path.into(), cause: cause.into() })
    }

    fn parse(text: &str, arguments: Option<&str>) -> Result<Self, ArtifactError> {
        let deployed = runtime_code(text)?;
        if !text.trim_start().starts_with('{') {
            return arguments.map_or(Ok(Self::deployed(deployed)), |_| Err(ArtifactError::AlreadyDeployed));
        }
        // Not every artifact lists its immutables. solc writes each as a PUSH32 of zero; Vyper leaves no sign of them.
        let has_gap = deployed.windows(33).any(|window| window[0] == 0x7f && window[1..] == [0; 32]);
        let artifact = Artifact::parse(text);
        let is_vyper = |artifact: &Artifact| artifact.bytecode.windows(VYPER.len()).any(|window| window == VYPER);
        if !has_gap && !artifact.as_ref().is_ok_and(is_vyper) {
            return arguments
                .filter(|list| *list != "()")
                .map_or(Ok(Self::deployed(deployed)), |_| Err(ArtifactError::NoImmutables));
        }
        Ok(Self::constructed(artifact?.creation_code_with_tuple(arguments)?))
    }

    /// The code of a contract that is deployed at `address` now. Whatever else its constructor does is thrown away.
    pub(crate) fn at(&self, address: Address, rules: &Rules, state: &dyn State) -> Result<Code, UpgradeError> {
        if !self.is_constructor {
            return Ok(self.code.clone());
        }
        let state = Unborn { address, constructor: &self.code, below: state };
        let construct = |rules: &Rules, deployer| {
            let tx = TxEnv { caller: deployer, kind: address.into(), gas_limit: LOCAL_GAS, ..TxEnv::default() };
            let run = Execution::run(rules, &state, &|_| false, &|machine| machine.system_call(tx.clone()))?;
            if run.calls.frames().iter().any(|frame| matches!(frame.kind, FrameKind::Create | FrameKind::Create2)) {
                Err(UpgradeError::Children(address))
            } else if let Some(reason) = run.failure(|data| describe_revert(data, None)) {
                Err(UpgradeError::Constructor(address, reason))
            } else {
                Ok(run.result.into_output().unwrap_or_default())
            }
        };
        // Nobody knows who would have deployed it and when, so neither may matter.
        let mut later = rules.clone();
        later.block.number = later.block.number.saturating_add(U256::from(FAR_AHEAD));
        later.block.timestamp = later.block.timestamp.saturating_add(U256::from(FAR_AHEAD));
        let code = construct(rules, Address::repeat_byte(0xd1))?;
        if code == construct(&later, Address::repeat_byte(0xd2))? {
            Ok(Code::new(code))
        } else {
            Err(UpgradeError::Circumstances(address))
        }
    }
}

/// The state with a constructor and empty storage at an address, so that `address(this)` is the real one.
struct Unborn<'a> {
    address: Address,
    constructor: &'a Code,
    below: &'a dyn State,
}

impl State for Unborn<'_> {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.below.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        if address == self.address {
            Ok(Some(self.constructor.of_account(U256::ZERO, 1)))
        } else {
            self.below.account(address)
        }
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        if address == self.address { Ok(U256::ZERO) } else { self.below.storage(address, slot) }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.below.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.below.shadowed(key);
    }
}
