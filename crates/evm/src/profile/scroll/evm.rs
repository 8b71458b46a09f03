//! Scroll's opcodes and precompiles, which leave out what its circuits could not prove.

use std::sync::OnceLock;

use alloy_eips::eip2935::{HISTORY_SERVE_WINDOW, HISTORY_STORAGE_ADDRESS};
use alloy_primitives::{B256, U256, keccak256, map::B256Map};
use revm::{
    bytecode::opcode::{BASEFEE, BLOBBASEFEE, BLOBHASH, SELFDESTRUCT},
    precompile::{
        Precompile, PrecompileFn, PrecompileHalt, PrecompileOutput, PrecompileResult, Precompiles,
        blake2, bn254, hash, modexp, secp256r1, utilities::right_pad,
    },
};

use super::Fork;
use crate::{EvmExtension, State, StateError};

const MAX_PAIRING_BYTES: usize = 768;

#[derive(Debug)]
pub(super) struct ScrollEvm {
    pub(super) fork: Fork,
    pub(super) chain_id: u64,
    pub(super) stated_fees: B256Map<U256>,
}

fn refuse(_: &[u8], _: u64, reservoir: u64) -> PrecompileResult {
    Ok(PrecompileOutput::halt(
        PrecompileHalt::other("Scroll does not support this"),
        reservoir,
    ))
}

fn short_modexp(input: &[u8], gas: u64, reservoir: u64) -> PrecompileResult {
    if right_pad::<96>(input)
        .chunks(32)
        .any(|length| U256::from_be_slice(length) > U256::from(32))
    {
        return refuse(input, gas, reservoir);
    }
    modexp::BERLIN.execute(input, gas, reservoir)
}

fn short_pairing(input: &[u8], gas: u64, reservoir: u64) -> PrecompileResult {
    if input.len() > MAX_PAIRING_BYTES {
        return refuse(input, gas, reservoir);
    }
    bn254::pair::ISTANBUL.execute(input, gas, reservoir)
}

fn precompiles(fork: Fork) -> Precompiles {
    let replaced = |plain: Precompile, run: PrecompileFn| {
        Precompile::new(plain.id().clone(), *plain.address(), run)
    };
    let mut set = Precompiles::berlin().clone();
    set.extend([
        replaced(hash::RIPEMD160, refuse),
        replaced(blake2::FUN, refuse),
    ]);
    set.extend((fork < Fork::Bernoulli).then(|| replaced(hash::SHA256, refuse)));
    set.extend((fork < Fork::Feynman).then(|| replaced(bn254::pair::ISTANBUL, short_pairing)));
    if fork >= Fork::Galileo {
        set.extend([modexp::OSAKA, secp256r1::P256VERIFY_OSAKA]);
    } else {
        set.extend([replaced(modexp::BERLIN, short_modexp)]);
        set.extend((fork >= Fork::EuclidV2).then_some(secp256r1::P256VERIFY));
    }
    set
}

impl EvmExtension for ScrollEvm {
    fn stated_fee(&self, transaction: B256) -> Option<U256> {
        self.stated_fees.get(&transaction).copied()
    }

    fn precompiles(&self) -> Option<&'static Precompiles> {
        static SETS: [OnceLock<Precompiles>; Fork::GalileoV2 as usize + 1] =
            [const { OnceLock::new() }; _];
        Some(SETS[self.fork as usize].get_or_init(|| precompiles(self.fork)))
    }

    fn invalid_opcodes(&self) -> &'static [u8] {
        if self.fork < Fork::Curie {
            &[SELFDESTRUCT, BLOBHASH, BLOBBASEFEE, BASEFEE]
        } else {
            &[SELFDESTRUCT, BLOBHASH, BLOBBASEFEE]
        }
    }

    fn block_hash(&self, state: &dyn State, number: u64) -> Result<U256, StateError> {
        if self.fork < Fork::Feynman {
            return Ok(
                keccak256([self.chain_id, number].map(u64::to_be_bytes).as_flattened()).into(),
            );
        }
        state.storage(
            HISTORY_STORAGE_ADDRESS,
            U256::from(number % HISTORY_SERVE_WINDOW as u64),
        )
    }
}
