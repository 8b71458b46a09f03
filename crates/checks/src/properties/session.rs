//! The suite's own accounts on top of the chain's state, and the calls to the suite after one
//! transaction.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use alloy_primitives::{Address, B256, Bytes, TxKind, U256};
use chaintape_evm::{
    Executed, LocalTransaction, Location, Machine, Position, Rules, State, StateError, Timeline,
};
use revm::{
    context::TxEnv,
    state::{Account, AccountInfo},
};

use super::{PropertiesConfig, cheatcodes::Cheatcodes};
use crate::credible::{
    environment::{assertion_rules, service_account},
    interface::{DEV_CONSOLE, FOUNDRY_VM},
    run::describe_failure,
};

/// The gas limit of a call, which is enough to deploy a whole protocol. Nothing else bounds a
/// property's running time.
const GAS: u64 = 300_000_000;
/// The balance that Foundry gives a test contract and its sender.
const BALANCE: U256 = U256::from_limbs([u64::MAX, u32::MAX as u64, 0, 0]);

pub(super) type Footprint = Arc<HashSet<Location>>;

/// The changes to a suite's own state during one transaction's run.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    pub(super) accounts: HashMap<Address, AccountInfo>,
    pub(super) slots: HashMap<(Address, U256), U256>,
    footprint: Option<Footprint>,
}

/// The suite's state after each transaction so far.
#[derive(Debug, Default)]
pub(super) struct Store {
    accounts: Timeline<Address, AccountInfo>,
    slots: Timeline<(Address, U256), U256>,
    footprint: Timeline<(), Footprint>,
}

impl Store {
    pub(super) fn settle(
        &mut self,
        position: Position,
        Memory {
            accounts,
            slots,
            footprint,
        }: Memory,
    ) {
        self.accounts.settle(
            position,
            accounts.into_iter().map(|(key, value)| (key, Some(value))),
        );
        self.slots.settle(
            position,
            slots.into_iter().map(|(key, value)| (key, Some(value))),
        );
        self.footprint
            .settle(position, footprint.map(|own| ((), Some(own))));
    }

    /// The chain state that the suite read in its last run before this position.
    pub(super) fn footprint(&self, before: Position) -> Option<Footprint> {
        self.footprint.get(&(), before).cloned()
    }
}

/// The result of one call to the suite.
pub(super) struct CallResult {
    pub(super) failure: Option<String>,
    /// The reason why the call is inconclusive whether or not it failed, such as an unsupported
    /// cheatcode.
    pub(super) refusal: Option<String>,
    pub(super) output: Bytes,
    pub(super) console: Vec<String>,
    pub(super) reads_a_target: bool,
    /// Each contract that the suite deployed and whose storage the call read, with whether it was
    /// called with a target's address.
    pub(super) own_reads: Vec<(AccountInfo, bool)>,
}

/// The suite's state while it runs on one transaction: what is stored, plus uncommitted changes.
pub(super) struct Session<'a> {
    store: &'a Store,
    position: Position,
    config: &'a PropertiesConfig,
    pub(super) rules: Rules,
    pub(super) suite: Address,
    pub(super) memory: Memory,
    pub(super) is_set_up: bool,
    /// Each of the suite's contracts that was replaced, with the real address that replaced it.
    pub(super) replaced: Vec<(Address, Address)>,
    balances_read: HashSet<Address>,
}

/// The chain's state, overlaid with the suite's accounts.
pub(super) struct WithSuite<'a> {
    session: &'a Session<'a>,
    chain: &'a dyn State,
    /// The sender of the current call, which is funded as Foundry's is.
    sender: Option<Address>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        store: &'a Store,
        tx: &Executed<'_>,
        suite: Address,
        config: &'a PropertiesConfig,
    ) -> Self {
        let position = tx.position();
        let mut rules = LocalTransaction::rules(&assertion_rules(tx.rules));
        rules.cfg.limit_contract_initcode_size = Some(usize::MAX);
        rules.cfg.disable_eip3607 = true;
        let is_set_up = store.footprint(position).is_some();
        let memory = Memory::default();
        let balances_read = HashSet::new();
        Self {
            store,
            position,
            config,
            rules,
            suite,
            memory,
            is_set_up,
            replaced: Vec::new(),
            balances_read,
        }
    }

    fn own_account(&self, address: Address) -> Option<&AccountInfo> {
        self.memory
            .accounts
            .get(&address)
            .or_else(|| self.store.accounts.get(&address, self.position))
    }

    pub(super) fn is_own(&self, address: Address) -> bool {
        self.own_account(address).is_some()
    }

    pub(super) fn over(&'a self, chain: &'a dyn State) -> WithSuite<'a> {
        WithSuite {
            session: self,
            chain,
            sender: None,
        }
    }

    pub(super) fn balances_read(&self) -> impl Iterator<Item = Location> {
        self.balances_read.iter().copied().map(Location::Balance)
    }

    pub(super) fn into_memory(self, footprint: Footprint) -> Memory {
        Memory {
            footprint: Some(footprint),
            ..self.memory
        }
    }

    /// Runs a call or a creation, and keeps its changes to the suite's own accounts. An error means
    /// that state is missing.
    pub(super) fn call(
        &mut self,
        chain: &dyn State,
        caller: Address,
        to: Option<Address>,
        data: Bytes,
    ) -> Result<CallResult, String> {
        let state = WithSuite {
            session: self,
            chain,
            sender: Some(caller),
        };
        let mut cheatcodes = Cheatcodes::new(self.config, self.is_set_up);
        let kind = to.map_or(TxKind::Create, TxKind::Call);
        let chain_id = Some(self.rules.cfg.chain_id);
        let mut machine = Machine::new(&self.rules, &state, &mut cheatcodes);
        let result = machine.transact(TxEnv {
            tx_type: 0,
            caller,
            kind,
            data,
            gas_limit: GAS,
            chain_id,
            ..TxEnv::default()
        });
        let result = result.map_err(|error| error.to_string())?;
        let changes = machine.finish();
        cheatcodes.missing.take().map_or(Ok(()), Err)?;
        let is_read = |(address, account): &(&Address, &Account)| {
            self.is_own(**address) && **address != self.suite && !account.storage.is_empty()
        };
        let own_reads = changes.iter().filter(is_read).map(|(address, account)| {
            (
                account.info.clone(),
                cheatcodes.asked_about_a_target.contains(address),
            )
        });
        let own_reads = own_reads.collect();
        for (address, account) in changes.into_iter().filter(|_| result.is_success()) {
            if account.is_created()
                || cheatcodes.etched.contains(&address)
                || (self.is_own(address) && account.is_touched())
            {
                self.memory.slots.extend(
                    account
                        .changed_storage_slots()
                        .map(|(&slot, value)| ((address, slot), value.present_value)),
                );
                let balance = if to.is_none() && address == self.suite {
                    BALANCE
                } else {
                    account.info.balance
                };
                self.memory.accounts.insert(
                    address,
                    AccountInfo {
                        balance,
                        ..account.info
                    },
                );
            }
        }
        self.balances_read.extend(&cheatcodes.balances_read);
        let failure = describe_failure(&result, Some(self.config.abi())).or(cheatcodes.failure);
        let output = result.into_output().unwrap_or_default();
        let refusal = cheatcodes.refusal;
        let reads_a_target = cheatcodes.reads_a_target
            || cheatcodes
                .asked_about_a_target
                .iter()
                .any(|&callee| !self.is_own(callee));
        Ok(CallResult {
            failure,
            refusal,
            output,
            console: cheatcodes.console,
            reads_a_target,
            own_reads,
        })
    }
}

impl State for WithSuite<'_> {
    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        match self.session.own_account(address) {
            Some(own) => Ok(Some(own.clone())),
            None if [FOUNDRY_VM, DEV_CONSOLE].contains(&address) => Ok(Some(service_account(&[0]))),
            None if Some(address) == self.sender => Ok(Some(AccountInfo {
                balance: BALANCE,
                nonce: 1,
                ..AccountInfo::default()
            })),
            // Foundry's default test address may hold ether on chain, but nothing is deployed
            // there.
            None if address == self.session.suite => Ok(None),
            None => self.chain.account(address),
        }
    }

    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        self.chain.base_nonce(address)
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, StateError> {
        let Session {
            memory,
            store,
            position,
            ..
        } = self.session;
        match self.session.is_own(address) || address == FOUNDRY_VM {
            true => Ok(memory
                .slots
                .get(&(address, slot))
                .or_else(|| store.slots.get(&(address, slot), *position))
                .copied()
                .unwrap_or_default()),
            false => self.chain.storage(address, slot),
        }
    }

    fn block_hash(&self, number: u64) -> Result<B256, StateError> {
        self.chain.block_hash(number)
    }
}
