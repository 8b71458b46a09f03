//! When each fork began.

use revm::primitives::hardfork::SpecId;

/// Oldest first. Base has Azul where OP Mainnet has Karst.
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
    Karst,
}

impl Fork {
    pub(super) fn spec(self) -> SpecId {
        match self {
            Self::Regolith => SpecId::MERGE,
            Self::Canyon => SpecId::SHANGHAI,
            Self::Ecotone | Self::Fjord | Self::Granite | Self::Holocene => SpecId::CANCUN,
            Self::Isthmus | Self::Jovian => SpecId::PRAGUE,
            Self::Azul | Self::Karst => SpecId::OSAKA,
        }
    }
}

/// Each fork's first timestamp, on the main networks and on the Sepolia ones.
const SHARED: [(Fork, u64, u64); 7] = [
    (Fork::Canyon, 1_704_992_401, 1_699_981_200),
    (Fork::Ecotone, 1_710_374_401, 1_708_534_800),
    (Fork::Fjord, 1_720_627_201, 1_716_998_400),
    (Fork::Granite, 1_726_070_401, 1_723_478_400),
    (Fork::Holocene, 1_736_445_601, 1_732_633_200),
    (Fork::Isthmus, 1_746_806_401, 1_744_905_600),
    (Fork::Jovian, 1_764_691_201, 1_763_568_001),
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Schedule {
    pub(super) first_block: u64,
    is_testnet: bool,
    newest: (Fork, u64),
}

impl Schedule {
    pub(super) fn of(chain_id: u64) -> Option<Self> {
        let (first_block, is_testnet, newest) = match chain_id {
            10 => (105_235_063, false, (Fork::Karst, 1_783_526_401)),
            11_155_420 => (0, true, (Fork::Karst, 1_781_712_001)),
            8453 => (0, false, (Fork::Azul, 1_779_991_200)),
            84_532 => (0, true, (Fork::Azul, 1_776_708_000)),
            _ => return None,
        };
        Some(Self { first_block, is_testnet, newest })
    }

    pub(super) fn at(self, timestamp: u64) -> Fork {
        let shared = SHARED.map(|(fork, main, test)| (fork, if self.is_testnet { test } else { main }));
        let active = shared.into_iter().chain([self.newest]).rfind(|(_, since)| *since <= timestamp);
        active.map_or(Fork::Regolith, |(fork, _)| fork)
    }
}
