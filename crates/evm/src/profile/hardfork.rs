//! Ethereum's hard forks, and which one a block is under.

use std::{fmt, str::FromStr};

use alloy_eips::eip7840::BlobParams;
use alloy_hardforks::{EthereumChainHardforks, EthereumHardfork as Fork, EthereumHardforks};
use chaintape_core::ParseError;
use chaintape_history::Header;
use revm::primitives::hardfork::SpecId;

/// The forks that change execution, oldest first, each with its other names.
const FORKS: [(Fork, SpecId, &[&str]); 17] = [
    (Fork::Frontier, SpecId::FRONTIER, &[]),
    (Fork::Homestead, SpecId::HOMESTEAD, &["dao"]),
    (Fork::Tangerine, SpecId::TANGERINE, &["tangerinewhistle"]),
    (Fork::SpuriousDragon, SpecId::SPURIOUS_DRAGON, &[]),
    (Fork::Byzantium, SpecId::BYZANTIUM, &[]),
    (Fork::Petersburg, SpecId::PETERSBURG, &["constantinople"]),
    (Fork::Istanbul, SpecId::ISTANBUL, &["muirglacier"]),
    (Fork::Berlin, SpecId::BERLIN, &[]),
    (
        Fork::London,
        SpecId::LONDON,
        &["arrowglacier", "grayglacier"],
    ),
    (Fork::Paris, SpecId::MERGE, &["merge"]),
    (Fork::Shanghai, SpecId::SHANGHAI, &["shapella"]),
    (Fork::Cancun, SpecId::CANCUN, &["dencun"]),
    (Fork::Prague, SpecId::PRAGUE, &["pectra"]),
    (Fork::Osaka, SpecId::OSAKA, &["fusaka"]),
    (Fork::Bpo1, SpecId::OSAKA, &[]),
    (Fork::Bpo2, SpecId::OSAKA, &[]),
    (Fork::Amsterdam, SpecId::AMSTERDAM, &["glamsterdam"]),
];

/// An Ethereum hard fork that this release can execute. It parses from its name, in any letter
/// case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hardfork {
    fork: Fork,
    spec: SpecId,
}

impl Hardfork {
    fn newest(is_active: impl Fn(Fork) -> bool) -> Self {
        let (fork, spec, _) = FORKS
            .into_iter()
            .rfind(|(fork, ..)| is_active(*fork))
            .unwrap_or(FORKS[0]);
        Self { fork, spec }
    }

    /// Every fork, oldest first.
    pub(super) fn all() -> [Self; FORKS.len()] {
        FORKS.map(|(fork, spec, _)| Self { fork, spec })
    }

    /// The first fork with this version of the EVM.
    pub(crate) fn of(spec: SpecId) -> Self {
        let (fork, spec, _) = FORKS
            .into_iter()
            .find(|(_, known, _)| *known >= spec)
            .unwrap_or(FORKS[0]);
        Self { fork, spec }
    }

    /// The fork that a schedule gives the block.
    pub(super) fn scheduled(
        schedule: &EthereumChainHardforks,
        header: &Header,
        is_merged: bool,
    ) -> Self {
        Self::newest(|fork| {
            (is_merged && fork == Fork::Paris)
                || schedule
                    .ethereum_fork_activation(fork)
                    .active_at_timestamp_or_number(header.timestamp, header.number)
        })
    }

    pub(super) fn fork(self) -> Fork {
        self.fork
    }

    /// The newest fork that the header's fields allow.
    pub(super) fn inferred(header: &Header) -> Self {
        let newest = match header {
            Header {
                slot_number: Some(_),
                ..
            } => Fork::Amsterdam,
            Header {
                requests_hash: Some(_),
                ..
            } => Fork::Osaka,
            Header {
                excess_blob_gas: Some(_),
                ..
            } => Fork::Cancun,
            Header {
                withdrawals_root: Some(_),
                ..
            } => Fork::Shanghai,
            Header {
                base_fee_per_gas: None,
                ..
            } => Fork::Berlin,
            Header {
                difficulty: Some(difficulty),
                ..
            } if !difficulty.is_zero() => Fork::London,
            Header { .. } => Fork::Paris,
        };
        Self::newest(|fork| fork == newest)
    }

    /// Whether the header has a field that only a later fork has.
    pub(super) fn is_older_than(self, header: &Header) -> bool {
        let introduced = [
            (header.base_fee_per_gas.is_some(), SpecId::LONDON),
            (header.withdrawals_root.is_some(), SpecId::SHANGHAI),
            (header.excess_blob_gas.is_some(), SpecId::CANCUN),
            (header.requests_hash.is_some(), SpecId::PRAGUE),
            (header.slot_number.is_some(), SpecId::AMSTERDAM),
        ];
        introduced
            .into_iter()
            .any(|(is_present, since)| is_present && self.spec < since)
    }

    /// The EVM version.
    pub fn spec(self) -> SpecId {
        self.spec
    }

    pub(super) fn blob_params(self) -> Option<BlobParams> {
        match self.fork {
            Fork::Cancun => Some(BlobParams::cancun()),
            Fork::Prague => Some(BlobParams::prague()),
            Fork::Osaka => Some(BlobParams::osaka()),
            Fork::Bpo1 => Some(BlobParams::bpo1()),
            Fork::Bpo2 | Fork::Amsterdam => Some(BlobParams::bpo2()),
            _ => None,
        }
    }
}

impl FromStr for Hardfork {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let found = FORKS.into_iter().find(|(fork, _, others)| {
            fork.name().eq_ignore_ascii_case(&name) || others.contains(&&*name)
        });
        found
            .map(|(fork, spec, _)| Self { fork, spec })
            .ok_or_else(|| {
                format!(
                    "unknown hard fork; use one of {}",
                    FORKS
                        .map(|(fork, ..)| fork.name().to_lowercase())
                        .join(", ")
                )
            })
            .map_err(Into::into)
    }
}

impl fmt::Display for Hardfork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.fork.name())
    }
}
