//! Ethereum, its testnets, and every chain that follows its rules.

use alloy_eips::{
    eip2935::HISTORY_STORAGE_ADDRESS, eip4788::BEACON_ROOTS_ADDRESS,
    eip7002::WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS,
    eip7251::CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS,
};
use alloy_hardforks::{EthereumChainHardforks, mainnet::MAINNET_DAO_BLOCK};
use alloy_primitives::{Address, B256, U256, utils::Unit};
use chaintape_history::{
    Block, Consensus, Encoding, EthereumEncoding, Genesis, Header, Transaction,
};
use revm::{
    context::{TxEnv, result::ExecutionResult},
    context_interface::block::BlobExcessGasAndPrice,
    handler::SystemCallTx,
    primitives::hardfork::SpecId,
    state::{Account, EvmState},
};

use super::{ChainProfile, Hardfork, Provenance, schedule::Schedule};
use crate::{
    ExecError, ForkChoice, Machine, Observer, Rules, RulesError, State, machine::signer_of,
};

/// The blob fee grows as e^(excess / fraction), so it passes 2^128 wei before this exponent.
const MAX_BLOB_FEE_EXPONENT: u128 = 90;
/// Every block or uncle reward is a multiple of one ether divided by this.
const REWARD_PARTS: u64 = 32;

/// The profile of Ethereum. It knows the schedules of mainnet, Sepolia, Hoodi and Holesky.
#[derive(Debug, Clone)]
pub struct Ethereum {
    chain_id: u64,
    schedule: Option<Schedule>,
    /// The contracts of EIP-7002 and EIP-7251, which are called at the end of each block.
    request_contracts: [Address; 2],
    forced: Option<Hardfork>,
    provenance: Provenance,
    is_provable: bool,
    sampling_interval: Option<u64>,
}

impl Ethereum {
    /// The profile for this chain id. With `forced`, every block runs under that fork.
    pub fn new(chain_id: u64, forced: Option<Hardfork>) -> Self {
        let forks = match chain_id {
            1 => Some(EthereumChainHardforks::mainnet()),
            17_000 => Some(EthereumChainHardforks::holesky()),
            560_048 => Some(EthereumChainHardforks::hoodi()),
            11_155_111 => Some(EthereumChainHardforks::sepolia()),
            _ => None,
        };
        Self {
            chain_id,
            provenance: if forks.is_some() {
                Provenance::Known
            } else {
                Provenance::Assumed
            },
            schedule: forks.map(|forks| Schedule::new(forks, Some(Consensus::Ethash))),
            request_contracts: [
                WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS,
                CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS,
            ],
            forced,
            is_provable: true,
            sampling_interval: None,
        }
    }

    pub(super) fn with_schedule(self, schedule: Schedule, request_contracts: [Address; 2]) -> Self {
        Self {
            schedule: Some(schedule),
            request_contracts,
            provenance: Provenance::Known,
            ..self
        }
    }

    pub(super) fn of_genesis(genesis: &Genesis, forced: Option<Hardfork>) -> Self {
        let plain = Self::new(genesis.chain_id, forced);
        let request_contracts = [0, 1].map(|which| {
            genesis.request_contracts[which].unwrap_or(plain.request_contracts[which])
        });
        let scheduled = plain.with_schedule(Schedule::of_genesis(genesis), request_contracts);
        Self {
            provenance: Provenance::Genesis,
            ..scheduled
        }
    }

    /// Turns off the proof of blocks against their hashes, for a chain that hashes them
    /// differently.
    pub fn without_proofs(self) -> Self {
        Self {
            is_provable: false,
            ..self
        }
    }

    /// Adapts the profile to a dev node's fork of `chain`, which runs Ethereum's rules in place of
    /// that chain's.
    pub(super) fn for_dev_fork_of(self, chain: Option<&dyn ChainProfile>) -> Self {
        Self {
            sampling_interval: chain.and_then(ChainProfile::sampling_interval),
            ..self.without_proofs()
        }
    }

    fn fork_of(&self, header: &Header) -> (Hardfork, ForkChoice) {
        let scheduled = self
            .schedule
            .as_ref()
            .map(|schedule| schedule.fork_of(header));
        // A header with newer fields overrides the schedule: it is from a dev node with a borrowed
        // chain id, or from a fork that the schedule does not know yet.
        match (
            self.forced,
            scheduled.filter(|fork| !fork.is_older_than(header)),
        ) {
            (Some(fork), _) => (fork, ForkChoice::Forced),
            (None, Some(fork)) => (fork, ForkChoice::Scheduled),
            (None, None) => (Hardfork::inferred(header), ForkChoice::Inferred),
        }
    }

    /// The signer of a Clique block, who receives its fees. Under Clique, `miner` only names the
    /// subject of a vote.
    fn clique_signer(&self, header: &Header) -> Option<Address> {
        let is_mined = self
            .schedule
            .as_ref()
            .is_some_and(|schedule| schedule.consensus == Some(Consensus::Ethash));
        let (rest, seal) = header
            .extra_data
            .as_ref()
            .filter(|_| !is_mined)?
            .split_last_chunk::<65>()?;
        header
            .difficulty
            .filter(|turn| (U256::ONE..=U256::from(2)).contains(turn) && rest.len() >= 32)?;
        let unsealed = Header {
            extra_data: Some(rest.to_vec().into()),
            ..header.clone()
        };
        let [r, s] = [&seal[..32], &seal[32..64]].map(U256::from_be_slice);
        signer_of(
            &EthereumEncoding.header_hash(&unsealed),
            seal[64] == 1,
            r,
            s,
        )
    }

    /// Whether the block pays mining rewards. They include uncle rewards, whose recipients the
    /// header does not name.
    fn has_rewards(&self, header: &Header, rules: &Rules) -> bool {
        rules.spec() < SpecId::MERGE && self.clique_signer(header).is_none()
    }

    fn blob_price(
        &self,
        fork: Hardfork,
        header: &Header,
    ) -> Result<Option<BlobExcessGasAndPrice>, RulesError> {
        let Some((excess, mut params)) = header.excess_blob_gas.zip(fork.blob_params()) else {
            return Ok(None);
        };
        if let Some(fraction) = self
            .schedule
            .as_ref()
            .and_then(|schedule| schedule.blob_fraction(header.timestamp))
        {
            params.update_fraction = fraction.max(1).into();
        }
        let excess_blob_gas = excess.to::<u64>();
        if u128::from(excess_blob_gas) / params.update_fraction > MAX_BLOB_FEE_EXPONENT {
            return Err(RulesError::OutOfRange("excessBlobGas"));
        }
        Ok(Some(BlobExcessGasAndPrice {
            excess_blob_gas,
            blob_gasprice: params.calc_blob_fee(excess_blob_gas),
        }))
    }
}

impl ChainProfile for Ethereum {
    fn encoding(&self) -> Option<&dyn Encoding> {
        self.is_provable.then_some(&EthereumEncoding)
    }

    fn provenance(&self) -> Provenance {
        self.provenance
    }

    fn sampling_interval(&self) -> Option<u64> {
        self.sampling_interval
    }

    fn rules(&self, header: &Header) -> Result<Rules, RulesError> {
        self.schedule
            .iter()
            .filter(|_| self.forced.is_none())
            .try_for_each(|schedule| schedule.check(header))?;
        let (fork, choice) = self.fork_of(header);
        let is_merged = fork.spec() >= SpecId::MERGE;
        let needed = [
            (
                SpecId::CANCUN,
                "parentBeaconBlockRoot",
                header.parent_beacon_block_root.is_some(),
            ),
            (
                SpecId::CANCUN,
                "excessBlobGas",
                header.excess_blob_gas.is_some(),
            ),
            (SpecId::MERGE, "mixHash", header.mix_hash.is_some()),
            (
                SpecId::FRONTIER,
                "difficulty",
                header.difficulty.is_some() || is_merged,
            ),
            (
                SpecId::LONDON,
                "baseFeePerGas",
                header.base_fee_per_gas.is_some(),
            ),
            (
                SpecId::AMSTERDAM,
                "slotNumber",
                header.slot_number.is_some(),
            ),
        ];
        if let Some((_, field, _)) = needed
            .into_iter()
            .find(|(since, _, is_there)| fork.spec() >= *since && !is_there)
        {
            return Err(RulesError::MissingField {
                field,
                fork: fork.to_string(),
            });
        }
        let mut rules = Rules {
            choice,
            ..Rules::new(fork, fork.spec(), self.chain_id, header)
        };
        rules.block.beneficiary = self.clique_signer(header).unwrap_or(header.miner);
        rules.block.blob_excess_gas_and_price = self.blob_price(fork, header)?;
        Ok(rules)
    }

    fn rules_of(&self, block: &Block) -> Result<Rules, RulesError> {
        // A fork under another chain id still serves the original chain's blocks, whose
        // transactions were signed for the original id.
        let signed_for = block
            .transactions
            .iter()
            .find_map(|(tx, _)| tx.chain_id.filter(|id| !id.is_zero()));
        match signed_for.map(|id| id.to()) {
            Some(id) if id != self.chain_id => Self::new(id, self.forced).rules(&block.header),
            _ => self.rules(&block.header),
        }
    }

    fn other_rules(&self, header: &Header, rules: &Rules) -> Vec<Rules> {
        let forks = Hardfork::all()
            .into_iter()
            .filter(|fork| !fork.is_older_than(header));
        let others = forks.filter_map(|fork| {
            Self {
                chain_id: rules.cfg.chain_id,
                forced: Some(fork),
                ..self.clone()
            }
            .rules(header)
            .ok()
        });
        let mut others: Vec<_> = others.filter(|other| other.fork != rules.fork).collect();
        others.sort_by_key(|other| (other.spec() as u8).abs_diff(rules.spec() as u8));
        others
    }

    fn begin_block(
        &self,
        header: &Header,
        rules: &Rules,
        state: &dyn State,
    ) -> Result<EvmState, ExecError> {
        let mut changes = EvmState::default();
        if (self.chain_id, header.number) == (1, MAINNET_DAO_BLOCK) {
            changes.extend(drain_the_dao(state)?);
        }
        if rules.spec() >= SpecId::PRAGUE {
            changes.extend(store_parent_hash(header, rules, state)?);
        }
        if let Some(root) = header
            .parent_beacon_block_root
            .filter(|_| rules.spec() >= SpecId::CANCUN)
        {
            changes.extend(system_call(rules, state, BEACON_ROOTS_ADDRESS, root)?);
        }
        Ok(changes)
    }

    fn changed_at_end(&self, Block { header, .. }: &Block, rules: &Rules) -> Option<Vec<Address>> {
        if self.has_rewards(header, rules) || rules.spec() > SpecId::OSAKA {
            return None;
        }
        let withdrawals = header
            .withdrawals
            .as_deref()
            .or(header.withdrawals_root.is_none().then_some(&[]))?;
        Some(
            withdrawals
                .iter()
                .map(|withdrawal| withdrawal.address)
                .chain(self.request_contracts)
                .collect(),
        )
    }

    fn may_end_with(
        &self,
        Block { header, .. }: &Block,
        rules: &Rules,
        account: Address,
        [left, end]: [U256; 2],
    ) -> bool {
        let withdrawals = header
            .withdrawals
            .iter()
            .flatten()
            .filter(|withdrawal| withdrawal.address == account);
        let left = withdrawals.fold(left, |sum, withdrawal| {
            sum.saturating_add(withdrawal.amount_wei())
        });
        let is_reward =
            |more: U256| (more % (Unit::ETHER.wei() / U256::from(REWARD_PARTS))).is_zero();
        left == end
            || (self.has_rewards(header, rules) && end.checked_sub(left).is_some_and(is_reward))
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

/// Writes the parent's hash to the EIP-2935 history contract, and returns the changes.
pub(super) fn store_parent_hash(
    header: &Header,
    rules: &Rules,
    state: &dyn State,
) -> Result<EvmState, ExecError> {
    let contract = system_call(rules, state, HISTORY_STORAGE_ADDRESS, header.parent_hash)?;
    Ok(contract.into_iter().collect())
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

/// Applies the DAO fork's irregular state change: the DAO's ether moves to a refund contract before
/// the block's first transaction.
fn drain_the_dao(state: &dyn State) -> Result<EvmState, ExecError> {
    let load = |address| {
        Ok::<_, ExecError>(
            Account::from(state.account(address)?.unwrap_or_default()).with_touched_mark(),
        )
    };
    let mut refund = load(super::dao::REFUND_CONTRACT)?;
    let mut changes = EvmState::default();
    for address in super::dao::DRAINED_ACCOUNTS {
        let mut account = load(address)?;
        refund.info.balance = refund
            .info
            .balance
            .saturating_add(std::mem::take(&mut account.info.balance));
        changes.insert(address, account);
    }
    changes.insert(super::dao::REFUND_CONTRACT, refund);
    Ok(changes)
}
