//! Linea, which runs Ethereum's rules. It was sealed by Clique until its Merge.

use alloy_hardforks::{EthereumChainHardforks, EthereumHardfork as Fork, ForkCondition};
use alloy_primitives::address;
use chaintape_history::Consensus;

use super::{Ethereum, Hardfork, schedule::Schedule};

/// Linea has no blobs, and keeps Cancun's update fraction for the blob fee.
const BLOB_FRACTION: u64 = 3_338_477;

/// The profile of Linea or Linea Sepolia.
pub(super) fn profile(chain_id: u64, forced: Option<Hardfork>) -> Option<Ethereum> {
    // The times of Shanghai to Osaka, and the contracts of EIP-7002 and EIP-7251.
    let (times, request_contracts) = match chain_id {
        59_144 => (
            [1_761_213_600, 1_761_645_600, 1_761_646_200, 1_764_798_551],
            [
                address!("66355689a9f067eeb9dc9d899E4192676988279C"),
                address!("F0e003F0dE2d583Ae28FA8cBF66aa096CdAce3ff"),
            ],
        ),
        59_141 => (
            [1_759_147_200, 1_759_233_600, 1_760_004_000, 1_764_583_200],
            [
                address!("0e97F666F1d99A60590F7Ce7fA5A5a7C754Ff714"),
                address!("94d94fac95855ed81294ed76f6b3da899e7063a8"),
            ],
        ),
        _ => return None,
    };
    let later = [Fork::Shanghai, Fork::Cancun, Fork::Prague, Fork::Osaka]
        .into_iter()
        .zip(times.map(ForkCondition::Timestamp));
    let forks = EthereumChainHardforks::new(later.chain([(Fork::London, ForkCondition::Block(0))]));
    let mut schedule = Schedule::new(forks, Some(Consensus::Clique));
    schedule.merges_by_difficulty = true;
    schedule.blob_fractions = vec![(0, BLOB_FRACTION)];
    Some(Ethereum::new(chain_id, forced).with_schedule(schedule, request_contracts))
}
