//! A small chain in memory, on which the tests execute transactions.

use std::path::Path;

use alloy_primitives::{Address, B256, U64, U128, U256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::{Assertion, AssertionConfig, CheckContext, Flows, LoadError, Verdict};
use chaintape_contracts::Artifact;
use chaintape_evm::{
    ChainProfile, Ethereum, Executed, Execution, Overlay, Rules, State, StateError, account_info,
};
use chaintape_history::{Header, HistoryError, StateKey, Transaction};
use revm::state::AccountInfo;

pub(crate) const SENDER: Address = Address::repeat_byte(0xaa);

/// A state in which only the sender has a balance, and every read of `0xdead` fails.
struct Genesis;

fn unless_lost<T>(address: Address, value: T) -> Result<T, StateError> {
    let lost = StateError::Unavailable {
        key: StateKey::Account(address),
        cause: Box::new(HistoryError::NoSuchBlock(0)),
    };
    if address == Address::left_padding_from(&[0xde, 0xad]) {
        Err(lost)
    } else {
        Ok(value)
    }
}

impl State for Genesis {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        chaintape_evm::EmptyState.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        let balance = if address == SENDER {
            U256::from(u128::MAX)
        } else {
            U256::ZERO
        };
        unless_lost(address, account_info(balance, 0, Default::default()))
    }

    fn storage(&self, address: Address, _: U256) -> Result<U256, StateError> {
        unless_lost(address, U256::ZERO)
    }

    fn block_hash(&self, _: u64) -> Result<B256, StateError> {
        Ok(B256::ZERO)
    }
}

pub(crate) fn config(name: &str, arguments: &[&str]) -> AssertionConfig {
    let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
    AssertionConfig::new(&artifact(name), &arguments).unwrap()
}

pub(crate) fn load(config: &AssertionConfig) -> Result<Assertion, LoadError> {
    Assertion::load(config, 31_337)
}

pub(crate) fn artifact(name: &str) -> Artifact {
    Artifact::load(
        Path::new(env!("CHAINTAPE_CHECKOUT")).join(format!("fixtures/artifacts/{name}.json")),
    )
    .unwrap()
}

/// A chain with two `Probe` contracts and a `Driver`. The first probe is the adopter.
pub(crate) struct World {
    rules: Rules,
    state: Overlay,
    nonce: u64,
    pub(crate) probe: Address,
    pub(crate) second: Address,
    pub(crate) driver: Address,
}

/// A transaction to judge.
pub(crate) struct Call {
    pub(crate) to: Address,
    pub(crate) input: Vec<u8>,
    pub(crate) value: u64,
}

impl World {
    pub(crate) fn new() -> Self {
        let header = Header {
            number: 100,
            timestamp: 1005,
            gas_limit: 30_000_000,
            mix_hash: Some(B256::ZERO),
            base_fee_per_gas: Some(U64::from(7)),
            excess_blob_gas: Some(U64::ZERO),
            parent_beacon_block_root: Some(B256::ZERO),
            ..Header::default()
        };
        let rules = Ethereum::new(31_337, None).rules(&header).unwrap();
        let [probe, second, driver] = [0, 1, 2].map(|nonce| SENDER.create(nonce));
        let mut world = Self {
            rules,
            state: Overlay::default(),
            nonce: 0,
            probe,
            second,
            driver,
        };
        for name in ["Probe", "Probe", "Driver"] {
            world.deploy(name);
        }
        world
    }

    fn execute(&self, to: Option<Address>, input: Vec<u8>, value: u64) -> (Transaction, Execution) {
        let tx = Transaction {
            from: SENDER,
            to,
            nonce: Some(U64::from(self.nonce)),
            gas: 5_000_000,
            gas_price: Some(U128::from(9)),
            chain_id: Some(U64::from(31_337)),
            value: U256::from(value),
            input: input.into(),
            ..Transaction::default()
        };
        let env = Ethereum::tx_env(&tx).unwrap();
        let execution = Execution::run(
            &self.rules,
            &self.state.over(&Genesis),
            &|_| true,
            &|machine| machine.transact(env.clone()),
        );
        let execution = execution.unwrap();
        assert!(execution.result.is_success(), "{:?}", execution.result);
        (tx, execution)
    }

    /// Deploys a contract, and commits the deployment.
    pub(crate) fn deploy(&mut self, name: &str) -> Address {
        let address = SENDER.create(self.nonce);
        self.keep(None, artifact(name).bytecode.to_vec());
        address
    }

    pub(crate) fn keep(&mut self, to: Option<Address>, input: Vec<u8>) {
        let (_, execution) = self.execute(to, input, 0);
        self.state.commit(&execution.changes, self.rules.spec());
        self.nonce += 1;
    }

    /// Runs a call without committing it, and passes the execution to `inspect`.
    pub(crate) fn inspect<T>(&self, call: Call, inspect: impl FnOnce(&Executed<'_>) -> T) -> T {
        let (transaction, execution) = self.execute(Some(call.to), call.input, call.value);
        let before = self.state.over(&Genesis);
        let profile = Ethereum::new(31_337, None);
        inspect(&Executed {
            rules: &self.rules,
            profile: &profile,
            transaction: &transaction,
            index: 0,
            earlier: &[],
            execution: &execution,
            before: &before,
        })
    }

    pub(crate) fn judge(&self, config: &AssertionConfig, call: Call) -> Verdict {
        self.inspect(call, |tx| {
            load(config)
                .unwrap()
                .judge(self.probe, tx, &mut CheckContext::new(&Flows::default()))
        })
    }
}

sol! {
    function mint(address to, uint256 value);
    function play(address probe, address second, address token, bool isHostile);
}

/// A world with a `Token`, of which the probe holds 1,000, and a `Scene`.
pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) token: Address,
    scene: Address,
}

impl Stage {
    pub(crate) fn new() -> Self {
        let mut world = World::new();
        let token = world.deploy("Token");
        let scene = world.deploy("Scene");
        world.keep(
            Some(token),
            mintCall {
                to: world.probe,
                value: U256::from(1000),
            }
            .abi_encode(),
        );
        Self {
            world,
            token,
            scene,
        }
    }

    pub(crate) fn scene(&self, is_hostile: bool) -> Call {
        let probe = self.world.probe;
        let second = self.world.second;
        let token = self.token;
        Call {
            to: self.scene,
            input: playCall {
                probe,
                second,
                token,
                isHostile: is_hostile,
            }
            .abi_encode(),
            value: 0,
        }
    }
}
