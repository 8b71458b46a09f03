//! The replacement code that an override or a patch puts at an address.

use std::path::{Path, PathBuf};

use alloy_primitives::{Address, B256, Bytes, U256};
use chaintape_contracts::{Artifact, ArtifactError, Deployed, Interface, Library, describe_revert};
use chaintape_evm::{
    ExecError, Execution, FrameKind, LOCAL_GAS, Rules, State, StateError, bytecode,
    revm::{
        bytecode::{Bytecode, opcode},
        context::TxEnv,
        state::AccountInfo,
    },
};
use chaintape_history::StateKey;

/// The compiler's name in Vyper's metadata.
const VYPER: &[u8] = b"\x65vyper";
/// The start of solc's output, which sets the free memory pointer.
const SOLC: &[u8] = b"\x60\x40\x52";
/// EIP-170's limit on code size, which includes immutables.
const MAX_CODE_BYTES: usize = 24_576;
/// An offset in seconds or blocks that is more than a year, and not a multiple of any common
/// period.
const FAR_AHEAD: u64 = 40_000_003;

/// Runtime code, or the creation code that produces it if the contract has immutables.
#[derive(Debug, Clone)]
pub struct NewCode {
    code: Code,
    is_constructor: bool,
    /// The contract's ABI and storage layout, as far as its file has them.
    pub interface: Interface,
    /// The file that the code was loaded from.
    pub file: Option<PathBuf>,
    /// The encoded constructor arguments, if the artifact's constructor has to run.
    pub arguments: Option<Bytes>,
}

/// Runtime code and its hash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code(pub Bytecode, pub B256);

impl Code {
    fn new(bytes: Bytes) -> Self {
        let code = bytecode(bytes);
        let hash = code.hash_slow();
        Self(code, hash)
    }

    /// The code of an account.
    pub fn of(account: &AccountInfo) -> Self {
        Self(account.code.clone().unwrap_or_default(), account.code_hash)
    }

    /// Creates an account with this code.
    pub fn of_account(&self, balance: U256, nonce: u64) -> AccountInfo {
        AccountInfo::new(balance, nonce, self.1, self.0.clone())
    }
}

/// The reason why a transaction cannot be run on replacement code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum UpgradeError {
    #[error(transparent)]
    Execution(#[from] ExecError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(
        "the constructor for {0:#x} fails ({1}); check its arguments, or give a file with the \
         deployed code in hex"
    )]
    Constructor(Address, String),
    #[error(
        "an immutable for {0:#x} depends on who deploys it, or when; make it an argument, or give \
         a file with the deployed code in hex"
    )]
    Circumstances(Address),
    #[error(
        "the constructor for {0:#x} deploys a contract, which the past does not have; make its \
         address an argument"
    )]
    Children(Address),
    #[error(
        "the initialiser fails in a call from {0:#x} ({1}); check its arguments, or name its sender"
    )]
    Initializer(Address, String),
    #[error(
        "the initialiser calls {0:#x}, whose code runs for the proxy {1:#x}; give --target {1:#x}, \
         so that it migrates the proxy's state"
    )]
    InitializerOfImplementation(Address, Address),
}

impl NewCode {
    /// Wraps runtime code.
    pub fn deployed(code: Bytes) -> Self {
        Self {
            code: Code::new(code),
            is_constructor: false,
            interface: Interface::default(),
            file: None,
            arguments: None,
        }
    }

    /// Wraps creation code, which is followed by its encoded arguments.
    pub fn constructed(creation_code: Bytes) -> Self {
        Self {
            is_constructor: true,
            ..Self::deployed(creation_code)
        }
    }

    /// Reads a JSON artifact, or a file of runtime code in hex. `arguments` is a tuple literal of
    /// the constructor's arguments.
    pub fn load(path: &Path, arguments: Option<&str>) -> Result<Self, ArtifactError> {
        Self::load_linked(path, arguments, &[])
    }

    /// Like [`load`](Self::load), and links these libraries.
    pub fn load_linked(
        path: &Path,
        arguments: Option<&str>,
        libraries: &[Library],
    ) -> Result<Self, ArtifactError> {
        let own = Self::of(Deployed::load(path, libraries)?, arguments)
            .map_err(ArtifactError::in_file(path))?;
        Ok(Self {
            interface: Interface::load(path).unwrap_or_default(),
            file: Some(path.into()),
            ..own
        })
    }

    fn of(
        Deployed { code, artifact }: Deployed,
        arguments: Option<&str>,
    ) -> Result<Self, ArtifactError> {
        let Some(artifact) = artifact else {
            return arguments.map_or(Ok(Self::deployed(code)), |_| {
                Err(ArtifactError::AlreadyDeployed)
            });
        };
        // Not every artifact lists its immutables. solc writes each as a `PUSH32` of zero, and
        // Vyper appends them to the code.
        let has_gap = code
            .windows(33)
            .any(|window| window[0] == 0x7f && window[1..] == [0; 32]);
        let is_vyper = |artifact: &Artifact| {
            artifact
                .bytecode
                .windows(VYPER.len())
                .any(|window| window == VYPER)
        };
        let arguments = arguments.filter(|list| *list != "()");
        if has_gap
            || artifact.as_ref().is_ok_and(is_vyper)
            || (!is_solc(&code) && (arguments.is_some() || reads_past_its_end(&code)))
        {
            let artifact = artifact?;
            let code = artifact.creation_code_with_tuple(arguments)?;
            return Ok(Self {
                arguments: Some(code.slice(artifact.bytecode.len()..)),
                ..Self::constructed(code)
            });
        }
        arguments.map_or(Ok(Self::deployed(code)), |_| {
            Err(ArtifactError::NoImmutables)
        })
    }

    /// The runtime code that a deployment at `address` would have in this state. The constructor's
    /// other effects are discarded.
    pub fn at(
        &self,
        address: Address,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<Code, UpgradeError> {
        if !self.is_constructor {
            return Ok(self.code.clone());
        }
        let state = ConstructorState {
            address,
            constructor: &self.code,
            below: state,
        };
        let construct = |rules: &Rules, deployer| {
            let tx = TxEnv {
                caller: deployer,
                kind: address.into(),
                gas_limit: LOCAL_GAS,
                ..TxEnv::default()
            };
            let run = Execution::run(rules, &state, &|_| false, &|machine| {
                machine.system_call(tx.clone())
            })?;
            if run
                .calls
                .frames()
                .iter()
                .any(|frame| matches!(frame.kind, FrameKind::Create | FrameKind::Create2))
            {
                Err(UpgradeError::Children(address))
            } else if let Some(reason) = run.failure(|data| describe_revert(data, None)) {
                Err(UpgradeError::Constructor(address, reason))
            } else {
                Ok(run.result.into_output().unwrap_or_default())
            }
        };
        // The real deployer and time are unknown, so the code must be the same for any.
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

/// Whether the code starts like solc's output.
pub fn is_solc(code: &[u8]) -> bool {
    code.windows(SOLC.len())
        .take(4)
        .any(|window| window == SOLC)
}

/// Whether a `CODECOPY` closely follows the push of an offset past the end of the code, which is
/// how Vyper reads immutables.
fn reads_past_its_end(code: &[u8]) -> bool {
    let mut place = 0;
    let mut pushed_at = None;
    while let Some(&byte) = code.get(place) {
        let size = if (opcode::PUSH1..=opcode::PUSH32).contains(&byte) {
            usize::from(byte - opcode::PUSH0)
        } else {
            0
        };
        let pushed = code
            .get(place + 1..=place + size)
            .map(U256::from_be_slice)
            .unwrap_or_default();
        if (code.len()..code.len() + MAX_CODE_BYTES).contains(&pushed.saturating_to()) {
            pushed_at = Some(place);
        } else if byte == opcode::CODECOPY
            && pushed_at.is_some_and(|pushed_at| place - pushed_at < 24)
        {
            return true;
        }
        place += 1 + size;
    }
    false
}

/// Overlays creation code and empty storage on an address, so that the constructor sees the real
/// `address(this)`.
struct ConstructorState<'a> {
    address: Address,
    constructor: &'a Code,
    below: &'a dyn State,
}

impl State for ConstructorState<'_> {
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
        if address == self.address {
            Ok(U256::ZERO)
        } else {
            self.below.storage(address, slot)
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.below.block_hash(number)
    }

    fn shadowed(&self, key: StateKey) {
        self.below.shadowed(key);
    }
}
