//! Ethereum, its testnets, and every chain that follows its rules.

use alloy_eips::{
    eip2935::HISTORY_STORAGE_ADDRESS, eip4788::BEACON_ROOTS_ADDRESS, eip7002::WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS,
    eip7251::CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS,
};
use alloy_evm::eth::dao_fork::{DAO_HARDFORK_ACCOUNTS, DAO_HARDFORK_BENEFICIARY};
use alloy_hardforks::{EthereumChainHardforks, mainnet::MAINNET_DAO_BLOCK};
use alloy_primitives::{Address, B256, U256};
use chaintape_history::{Block, Encoding, EthereumEncoding, Header, Transaction};
use revm::{
    context::{BlockEnv, CfgEnv, TxEnv, result::ExecutionResult},
    context_interface::block::BlobExcessGasAndPrice,
    handler::SystemCallTx,
    primitives::hardfork::SpecId,
    state::{Account, EvmState},
};

use super::{ChainProfile, Hardfork};
use crate::{ExecError, ForkChoice, Machine, Observer, Rules, RulesError, State, machine::signer_of};

/// The blob fee grows as e^(excess / fraction), so it passes 2^128 wei before this exponent.
const LARGEST_BLOB_FEE_EXPONENT: u128 = 90;

/// The profile of Ethereum. It knows the schedules of mainnet, Sepolia, Hoodi and Holesky.
#[derive(Debug, Clone)]
pub struct Ethereum {
    chain_id: u64,
    schedule: Option<EthereumChainHardforks>,
    forced: Option<Hardfork>,
    is_provable: bool,
}

impl Ethereum {
    /// The profile for this chain id. With `forced`, every block runs under that fork.
    pub fn new(chain_id: u64, forced: Option<Hardfork>) -> Self {
        let schedule = match chain_id {
            1 => Some(EthereumChainHardforks::mainnet()),
            17_000 => Some(EthereumChainHardforks::holesky()),
            560_048 => Some(EthereumChainHardforks::hoodi()),
            11_155_111 => Some(EthereumChainHardforks::sepolia()),
            _ => None,
        };
        Self { chain_id, schedule, forced, is_provable: true }
    }

    /// The same rules for a chain that hashes its blocks in a way of its own.
    pub fn without_proofs(self) -> Self {
        Self { is_provable: false, ..self }
    }

    fn fork_of(&self, header: &Header) -> (Hardfork, ForkChoice) {
        let scheduled = self.schedule.as_ref().map(|schedule| Hardfork::scheduled(schedule, header));
        // The header outranks the schedule: this is a dev node with a borrowed id, or a fork scheduled since.
        match (self.forced, scheduled.filter(|fork| !fork.is_older_than(header))) {
            (Some(fork), _) => (fork, ForkChoice::Forced),
            (None, Some(fork)) => (fork, ForkChoice::Scheduled),
            (None, None) => (Hardfork::inferred(header), ForkChoice::Inferred),
        }
    }
}

/// The field's value if the fork has it, and an error if the header then lacks it.
fn field_since<T>(
    since: SpecId,
    fork: Hardfork,
    field: &'static str,
    value: Option<T>,
) -> Result<Option<T>, RulesError> {
    if fork.spec() < since {
        return Ok(None);
    }
    value.map(Some).ok_or_else(|| RulesError::MissingField { field, fork: fork.to_string() })
}

/// Who has sealed a block of Clique, and so gets its fees. There `miner` is only the subject of a vote.
fn sealer(header: &Header) -> Option<Address> {
    let (rest, seal) = header.extra_data.as_ref()?.split_last_chunk::<65>()?;
    header.difficulty.filter(|turn| (U256::ONE..=U256::from(2)).contains(turn) && rest.len() >= 32)?;
    let unsealed = Header { extra_data: Some(rest.to_vec().into()), ..header.clone() };
    let [r, s] = [&seal[..32], &seal[32..64]].map(U256::from_be_slice);
    signer_of(&EthereumEncoding.header_hash(&unsealed), seal[64] == 1, r, s)
}

impl ChainProfile for Ethereum {
    fn encoding(&self) -> Option<&dyn Encoding> {
        self.is_provable.then_some(&EthereumEncoding)
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        let (fork, choice) = self.fork_of(header);
        let mut cfg = CfgEnv::new_with_spec(fork.spec()).with_chain_id(self.chain_id);
        // Dev nodes mine what these checks refuse, and a mined transaction has passed its chain's own.
        cfg.disable_eip3607 = true;
        cfg.disable_block_gas_limit = true;
        if fork.spec() == SpecId::OSAKA {
            cfg.tx_gas_limit_cap = Some(u64::MAX);
        }

        field_since(SpecId::CANCUN, fork, "parentBeaconBlockRoot", header.parent_beacon_block_root)?;
        let excess = field_since(SpecId::CANCUN, fork, "excessBlobGas", header.excess_blob_gas)?;
        let blob_price =
            excess.map(|excess| excess.to::<u64>()).zip(fork.blob_params()).map(|(excess_blob_gas, params)| {
                if u128::from(excess_blob_gas) / params.update_fraction > LARGEST_BLOB_FEE_EXPONENT {
                    return Err(RulesError::OutOfRange("excessBlobGas"));
                }
                Ok(BlobExcessGasAndPrice { excess_blob_gas, blob_gasprice: params.calc_blob_fee(excess_blob_gas) })
            });
        let prevrandao = field_since(SpecId::MERGE, fork, "mixHash", header.mix_hash)?;
        let difficulty = match prevrandao {
            Some(_) => None,
            None => field_since(SpecId::FRONTIER, fork, "difficulty", header.difficulty)?,
        };
        let block = BlockEnv {
            number: U256::from(header.number),
            beneficiary: sealer(header).unwrap_or(header.miner),
            timestamp: U256::from(header.timestamp),
            gas_limit: header.gas_limit,
            basefee: field_since(SpecId::LONDON, fork, "baseFeePerGas", header.base_fee_per_gas)?
                .unwrap_or_default()
                .to(),
            difficulty: difficulty.unwrap_or_default(),
            prevrandao,
            blob_excess_gas_and_price: blob_price.transpose()?,
            slot_num: field_since(SpecId::AMSTERDAM, fork, "slotNumber", header.slot_number)?.unwrap_or_default().to(),
        };
        Ok(Rules { fork: fork.to_string(), choice, cfg, block, precompiles: None })
    }

    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        // A fork under another chain id serves the blocks of the chain that it came from, which were signed for that.
        let signed_for = block.transactions.iter().find_map(|(tx, _)| tx.chain_id.filter(|id| !id.is_zero()));
        match signed_for.map(|id| id.to()) {
            Some(id) if id != self.chain_id => Self::new(id, self.forced).rules(&block.header),
            _ => self.rules(&block.header),
        }
    }

    fn other_rules(&self, header: &Header, rules: &Rules) -> Vec<Rules> {
        let forks = Hardfork::all().into_iter().filter(|fork| !fork.is_older_than(header));
        let others = forks.filter_map(|fork| Self::new(rules.cfg.chain_id, Some(fork)).rules(header).ok());
        let mut others: Vec<_> = others.filter(|other| other.fork != rules.fork).collect();
        others.sort_by_key(|other| (other.spec() as u8).abs_diff(rules.spec() as u8));
        others
    }

    fn begin_block(&self, header: &Header, rules: &Rules, state: &dyn State) -> Result<EvmState, ExecError> {
        let mut changes = EvmState::default();
        if (self.chain_id, header.number) == (1, MAINNET_DAO_BLOCK) {
            changes.extend(drain_the_dao(state)?);
        }
        if rules.spec() >= SpecId::PRAGUE {
            changes.extend(system_call(rules, state, HISTORY_STORAGE_ADDRESS, header.parent_hash)?);
        }
        if let Some(root) = header.parent_beacon_block_root.filter(|_| rules.spec() >= SpecId::CANCUN) {
            changes.extend(system_call(rules, state, BEACON_ROOTS_ADDRESS, root)?);
        }
        Ok(changes)
    }

    fn changed_at_end(&self, header: &Header, rules: &Rules) -> Option<Vec<Address>> {
        // Before the Merge there are rewards, also for uncles, whose miners a block does not name.
        if !(SpecId::MERGE..=SpecId::OSAKA).contains(&rules.spec()) {
            return None;
        }
        let withdrawals = header.withdrawals.as_deref().or(header.withdrawals_root.is_none().then_some(&[]))?;
        let queues = [WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS, CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS];
        Some(withdrawals.iter().map(|withdrawal| withdrawal.address).chain(queues).collect())
    }

    fn execute(
        &self,
        rules: &Rules,
        state: &dyn State,
        tx: &Transaction,
        observer: &mut dyn Observer,
    ) -> Result<(ExecutionResult, EvmState), ExecError> {
        let mut machine = Machine::new(rules, state, observer);
        Ok((machine.transact(Self::tx_env(tx)?)?, machine.finish()))
    }
}

/// Calls a system contract, and keeps only its own changes. It warms nothing and pays nobody.
fn system_call(
    rules: &Rules,
    state: &dyn State,
    contract: Address,
    input: B256,
) -> Result<Option<(Address, Account)>, ExecError> {
    let mut nobody = ();
    let mut machine = Machine::new(rules, state, &mut nobody);
    machine.system_call(TxEnv::new_system_tx(contract, input.into()))?;
    Ok(machine.finish().remove_entry(&contract))
}

/// The irregular change of 2016: the DAO's ether moves to a refund contract before the block's first transaction.
fn drain_the_dao(state: &dyn State) -> Result<EvmState, ExecError> {
    let load =
        |address| Ok::<_, ExecError>(Account::from(state.account(address)?.unwrap_or_default()).with_touched_mark());
    let mut refund = load(DAO_HARDFORK_BENEFICIARY)?;
    let mut changes = EvmState::default();
    for address in DAO_HARDFORK_ACCOUNTS {
        let mut account = load(address)?;
        refund.info.balance = refund.info.balance.saturating_add(std::mem::take(&mut account.info.balance));
        changes.insert(address, account);
    }
    changes.insert(DAO_HARDFORK_BENEFICIARY, refund);
    Ok(changes)
}
