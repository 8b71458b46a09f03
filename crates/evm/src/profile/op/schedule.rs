//! When each fork begins on each chain.

use chaintape_history::Genesis;
use revm::primitives::hardfork::SpecId;

use crate::{Hardfork, RulesError};

const CHAINS: &str = include_str!("chains.csv");

/// The OP stack's forks, oldest first. After Jovian, Base has Azul to Denim, and the other chains
/// have Karst and Lagoon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fork {
    Regolith,
    Canyon,
    Ecotone,
    Fjord,
    Granite,
    Holocene,
    Isthmus,
    Jovian,
    Azul,
    Beryl,
    Cobalt,
    Denim,
    Karst,
    Lagoon,
}

impl Fork {
    pub(super) const ALL: [Self; 14] = {
        use Fork::*;
        [
            Regolith, Canyon, Ecotone, Fjord, Granite, Holocene, Isthmus, Jovian, Azul, Beryl,
            Cobalt, Denim, Karst, Lagoon,
        ]
    };

    fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|fork| format!("{fork:?}").eq_ignore_ascii_case(name))
    }

    pub(super) fn spec(self) -> SpecId {
        match self {
            Self::Regolith => SpecId::MERGE,
            Self::Canyon => SpecId::SHANGHAI,
            Self::Ecotone | Self::Fjord | Self::Granite | Self::Holocene => SpecId::CANCUN,
            Self::Isthmus | Self::Jovian => SpecId::PRAGUE,
            _ => SpecId::OSAKA,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Schedule {
    pub(super) name: &'static str,
    pub(super) first_block: u64,
    /// Each fork with its activation timestamp.
    forks: Vec<(Fork, u64)>,
}

impl Schedule {
    fn parse(row: &'static str) -> Option<(u64, Self)> {
        let [id, name, first_block, forks] =
            Vec::from_iter(row.trim_end().split(',')).try_into().ok()?;
        let fork = |entry: &str| {
            entry
                .split_once('=')
                .and_then(|(name, time)| Fork::named(name).zip(time.parse().ok()))
        };
        let forks = forks.split(' ').map(fork).collect::<Option<_>>()?;
        Some((
            id.parse().ok()?,
            Self {
                name,
                first_block: first_block.parse().ok()?,
                forks,
            },
        ))
    }

    pub(super) fn of(chain_id: u64) -> Option<Self> {
        CHAINS
            .lines()
            .filter_map(Self::parse)
            .find(|(id, _)| *id == chain_id)
            .map(|(_, schedule)| schedule)
    }

    pub(super) fn of_genesis(genesis: &Genesis) -> Result<Self, RulesError> {
        // Ethereum's forks follow from the stack's, and Delta only changes how batches are posted.
        let own = genesis
            .times
            .iter()
            .filter(|(name, _)| name.parse::<Hardfork>().is_err() && *name != "delta");
        let fork = |(name, &time): (&String, &u64)| {
            let unknown = || RulesError::Unmodelled(format!("the fork `{name}` in the genesis"));
            Ok((Fork::named(name).ok_or_else(unknown)?, time))
        };
        let first_block = genesis.blocks.get("bedrock").copied().unwrap_or_default();
        Ok(Self {
            name: "this chain",
            first_block,
            forks: own.map(fork).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn at(&self, timestamp: u64) -> Fork {
        let active = self.forks.iter().filter(|(_, since)| *since <= timestamp);
        active
            .map(|(fork, _)| *fork)
            .max()
            .unwrap_or(Fork::Regolith)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_parses_with_its_forks_in_order() {
        for row in CHAINS.lines().filter(|row| !row.starts_with('#')) {
            let (_, schedule) = Schedule::parse(row).expect(row);
            assert!(schedule.forks.is_sorted(), "{row}");
        }
    }
}
