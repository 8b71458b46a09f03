//! Which profile a chain id gets.

use std::sync::Arc;

use super::{ChainProfile, Ethereum, Hardfork, OpStack};
use crate::RulesError;

/// Chains whose fees, system transactions or opcodes are not Ethereum's, with their testnets.
const UNMODELLED: [(&str, &[u64]); 12] = [
    ("Arbitrum", &[42_161, 42_170, 421_614]),
    ("Avalanche", &[43_114, 43_113]),
    ("Blast", &[81_457, 168_587_773]),
    ("BNB Smart Chain", &[56, 97]),
    ("Celo", &[42_220, 11_142_220]),
    ("HyperEVM", &[999]),
    ("Mantle", &[5000, 5003]),
    ("Monad", &[143, 10_143]),
    ("Polygon PoS", &[137, 80_002]),
    ("Polygon zkEVM", &[1101, 2442]),
    ("Scroll", &[534_352, 534_351]),
    ("zkSync Era", &[324, 300]),
];

/// The profile of a chain: the OP stack's or Ethereum's. A chain that is known to follow neither is refused by name,
/// unless a fork is `forced`.
pub fn profile_of(chain_id: u64, forced: Option<Hardfork>) -> Result<Arc<dyn ChainProfile>, RulesError> {
    match (OpStack::new(chain_id, forced), UNMODELLED.iter().find(|(_, ids)| ids.contains(&chain_id))) {
        (Some(profile), _) => Ok(Arc::new(profile)),
        (None, Some((name, _))) if forced.is_none() => Err(RulesError::Unmodelled(name)),
        (None, Some(_)) => Ok(Arc::new(Ethereum::new(chain_id, forced).without_proofs())),
        (None, None) => Ok(Arc::new(Ethereum::new(chain_id, forced))),
    }
}
