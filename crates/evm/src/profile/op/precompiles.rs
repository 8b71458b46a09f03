//! Ethereum's precompiles with `P256VERIFY`, and with limits on the input of four.

use std::sync::OnceLock;

use revm::precompile::{
    Precompile, PrecompileFn, PrecompileHalt, PrecompileOutput, PrecompileResult, PrecompileSpecId, Precompiles,
    bls12_381::{g1_msm, g2_msm, pairing},
    bn254, secp256r1,
};

use super::schedule::Fork;

static LIMITED: [Precompile; 4] = [bn254::pair::ISTANBUL, g1_msm::PRECOMPILE, g2_msm::PRECOMPILE, pairing::PRECOMPILE];

fn at_most<const WHICH: usize, const BYTES: usize>(input: &[u8], gas: u64, reservoir: u64) -> PrecompileResult {
    if input.len() > BYTES {
        return Ok(PrecompileOutput::halt(PrecompileHalt::other("the input is too long"), reservoir));
    }
    LIMITED[WHICH].execute(input, gas, reservoir)
}

/// In the order of [`LIMITED`].
fn limits(fork: Fork) -> Vec<PrecompileFn> {
    let bls_since_jovian: [PrecompileFn; 3] = [at_most::<1, 288_960>, at_most::<2, 278_784>, at_most::<3, 156_672>];
    match fork {
        Fork::Granite | Fork::Holocene => vec![at_most::<0, 112_687>],
        Fork::Isthmus => {
            vec![at_most::<0, 112_687>, at_most::<1, 513_760>, at_most::<2, 488_448>, at_most::<3, 235_008>]
        }
        Fork::Jovian | Fork::Azul => [&[at_most::<0, 81_984> as PrecompileFn], &bls_since_jovian[..]].concat(),
        Fork::Karst => [&[at_most::<0, 57_600> as PrecompileFn], &bls_since_jovian[..]].concat(),
        _ => Vec::new(),
    }
}

/// `None` while they are Ethereum's.
pub(super) fn of(fork: Fork) -> Option<&'static Precompiles> {
    static SETS: [OnceLock<Precompiles>; Fork::Karst as usize + 1] = [const { OnceLock::new() }; _];
    let build = || {
        let mut set = Precompiles::new(PrecompileSpecId::from_spec_id(fork.spec())).clone();
        set.extend((fork <= Fork::Jovian).then_some(secp256r1::P256VERIFY));
        let limited = LIMITED.iter().zip(limits(fork));
        set.extend(limited.map(|(plain, run)| Precompile::new(plain.id().clone(), *plain.address(), run)));
        set
    };
    (fork >= Fork::Fjord).then(|| SETS[fork as usize].get_or_init(build))
}
