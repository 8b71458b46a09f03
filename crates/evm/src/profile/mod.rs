//! Chain profiles: everything that differs from chain to chain.
//!
//! Adding a chain that is like Ethereum takes two files, and its row in `docs/replay.md`:
//!
//! 1. A module beside this one. If only the fork schedule differs, [`linea`] is the model. With
//!    fees, opcodes or transaction types of its own, [`scroll`] is.
//! 2. Its entry in [`profile_of`], in this file, which also lists the chains that are refused.

mod arbitrum;
mod dao;
mod ethereum;
mod hardfork;
mod interface;
mod linea;
mod op;
mod schedule;
mod scroll;
mod transaction;

use std::sync::Arc;

use chaintape_history::Genesis;

use self::{
    arbitrum::Arbitrum,
    interface::{compare_l1_fee, unmodelled},
    op::OpStack,
    scroll::Scroll,
};
use crate::RulesError;

pub use self::{
    ethereum::Ethereum,
    hardfork::Hardfork,
    interface::{ChainProfile, Provenance},
};

/// Chains whose fees, system transactions or opcodes are not Ethereum's, with their testnets.
const UNMODELLED: [(&str, &[u64]); 22] = [
    ("Abstract", &[2741, 11_124]),
    ("Arbitrum Nova", &[42_170]),
    ("Arbitrum Sepolia", &[421_614]),
    ("Avalanche", &[43_114, 43_113]),
    ("Berachain", &[80_094, 80_069]),
    ("Blast", &[81_457, 168_587_773]),
    ("BNB Smart Chain", &[56, 97]),
    ("Celo", &[42_220, 11_142_220]),
    ("Fraxtal", &[252, 2522]),
    ("Gnosis", &[100, 10_200]),
    ("HyperEVM", &[999]),
    ("Mantle", &[5000, 5003]),
    ("MegaETH", &[4326, 6343]),
    ("Monad", &[143, 10_143]),
    ("opBNB", &[204, 5611]),
    ("Polygon PoS", &[137, 80_002]),
    ("Polygon zkEVM", &[1101, 2442]),
    ("Sei", &[1329, 1328]),
    ("Silent Data", &[380_929]),
    ("Sonic", &[146, 14_601]),
    ("Taiko", &[167_000, 167_009]),
    ("zkSync Era", &[324, 300]),
];

fn shared(profile: impl ChainProfile + 'static) -> Arc<dyn ChainProfile> {
    Arc::new(profile)
}

/// The profile of a chain, by its genesis or else by its id. A chain that is known to have rules
/// which are not modelled is refused by name, unless a fork is `forced`.
pub fn profile_of(
    chain_id: u64,
    genesis: Option<&Genesis>,
    forced: Option<Hardfork>,
) -> Result<Arc<dyn ChainProfile>, RulesError> {
    match genesis {
        Some(genesis) if genesis.is_op_stack => {
            return OpStack::of_genesis(genesis, forced).map(shared);
        }
        Some(genesis) => return Ok(shared(Ethereum::of_genesis(genesis, forced))),
        None => {}
    }
    // These can run under a forced fork, and the next ones only under their own schedule.
    let with_any_fork = OpStack::new(chain_id, forced)
        .map(shared)
        .or_else(|| linea::profile(chain_id, forced).map(shared));
    let with_own_schedule = || {
        Scroll::new(chain_id)
            .map(shared)
            .or_else(|| Arbitrum::new(chain_id).map(shared))
    };
    let unmodelled = UNMODELLED.iter().find(|(_, ids)| ids.contains(&chain_id));
    match (with_any_fork, with_own_schedule(), unmodelled) {
        (Some(profile), ..) => Ok(profile),
        (None, None, None) => Ok(shared(Ethereum::new(chain_id, forced))),
        // A dev node's fork of such a chain runs Ethereum's rules.
        (None, own, _) if forced.is_some() => Ok(shared(
            Ethereum::new(chain_id, forced).for_dev_fork_of(own.as_deref()),
        )),
        (None, Some(profile), _) => Ok(profile),
        (None, None, Some((name, _))) => Err(RulesError::Unmodelled(name.to_string())),
    }
}
