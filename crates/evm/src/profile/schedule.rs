//! When each of Ethereum's forks begins on one chain.

use alloy_hardforks::{EthereumChainHardforks, EthereumHardfork, ForkCondition};
use chaintape_history::{Consensus, Genesis, Header};

use super::Hardfork;
use crate::RulesError;

/// Keys of a genesis that change nothing in how a transaction runs, or that are read on their own.
const WITHOUT_EFFECT: [&str; 8] = [
    "daofork",
    "eip155",
    "muirglacier",
    "arrowglacier",
    "grayglacier",
    "mergenetsplit",
    "mergefork",
    "eip160",
];

#[derive(Debug, Clone)]
pub(super) struct Schedule {
    forks: EthereumChainHardforks,
    /// The forks in a genesis file that are not modelled.
    unknown_forks: Vec<(String, ForkCondition)>,
    /// Whether the Merge activates at the first block with zero difficulty.
    pub(super) merges_by_difficulty: bool,
    /// The engine before the Merge. Only Ethash pays block rewards, and a chain that began with
    /// proof of stake has none.
    pub(super) consensus: Option<Consensus>,
    /// Each activation timestamp with its blob fee update fraction, in order. It is empty if the
    /// fractions are Ethereum's.
    pub(super) blob_fractions: Vec<(u64, u64)>,
}

impl Schedule {
    pub(super) fn new(forks: EthereumChainHardforks, consensus: Option<Consensus>) -> Self {
        Self {
            forks,
            unknown_forks: Vec::new(),
            merges_by_difficulty: false,
            consensus,
            blob_fractions: Vec::new(),
        }
    }

    pub(super) fn of_genesis(genesis: &Genesis) -> Self {
        let by_block = genesis
            .blocks
            .iter()
            .map(|(name, &block)| (name, ForkCondition::Block(block)));
        let by_time = genesis
            .times
            .iter()
            .map(|(name, &time)| (name, ForkCondition::Timestamp(time)));
        let mut forks = Vec::new();
        let mut unknown_forks = Vec::new();
        for (name, condition) in by_block
            .chain(by_time)
            .filter(|(name, _)| !WITHOUT_EFFECT.contains(&name.as_str()))
        {
            let fork = match name.as_str() {
                "eip150" => EthereumHardfork::Tangerine,
                "eip158" => EthereumHardfork::SpuriousDragon,
                // Petersburg is Constantinople without a gas price that never ran on mainnet, so
                // the two activate together.
                "constantinoplefix" | "petersburg"
                    if genesis.blocks.contains_key("constantinople") =>
                {
                    continue;
                }
                "constantinoplefix" => EthereumHardfork::Petersburg,
                // Blob-parameter-only forks change nothing but the blob fee.
                name if name.starts_with("bpo") && name.parse::<Hardfork>().is_err() => continue,
                name if let Ok(fork) = name.parse::<Hardfork>() => fork.fork(),
                name => {
                    unknown_forks.push((name.into(), condition));
                    continue;
                }
            };
            forks.push((fork, condition));
        }
        let fraction = |(name, &fraction): (&String, &u64)| {
            Some((*genesis.times.get(name)?, name.clone(), fraction))
        };
        let mut fractions = Vec::from_iter(genesis.blob_fractions.iter().filter_map(fraction));
        // If two forks activate at the same time, the newer one must sort last to take effect.
        fractions.sort_by_key(|(time, name, _)| {
            (
                *time,
                ["cancun", "prague", "osaka"]
                    .iter()
                    .position(|own| own == name)
                    .unwrap_or(usize::MAX),
            )
        });
        Self {
            unknown_forks,
            merges_by_difficulty: genesis.has_merge,
            blob_fractions: fractions
                .into_iter()
                .map(|(time, _, fraction)| (time, fraction))
                .collect(),
            ..Self::new(EthereumChainHardforks::new(forks), genesis.consensus)
        }
    }

    /// Fails if a fork that is not modelled has begun by this block.
    pub(super) fn check(&self, header: &Header) -> Result<(), RulesError> {
        let has_begun = |since: &ForkCondition| {
            since.active_at_timestamp_or_number(header.timestamp, header.number)
        };
        match self
            .unknown_forks
            .iter()
            .find(|(_, since)| has_begun(since))
        {
            Some((name, _)) => Err(RulesError::Unmodelled(format!(
                "the fork `{name}` in the genesis"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn fork_of(&self, header: &Header) -> Hardfork {
        let is_merged = self.merges_by_difficulty
            && header
                .difficulty
                .is_none_or(|difficulty| difficulty.is_zero());
        Hardfork::scheduled(&self.forks, header, is_merged)
    }

    pub(super) fn blob_fraction(&self, timestamp: u64) -> Option<u64> {
        self.blob_fractions
            .iter()
            .rfind(|(since, _)| *since <= timestamp)
            .map(|(_, fraction)| *fraction)
    }
}
