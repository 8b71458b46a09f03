//! The OP stack's precompiles: Ethereum's with `P256VERIFY` and input limits, and Base's own.

use std::sync::OnceLock;

use alloy_primitives::{Address, address};
use revm::{
    interpreter::{CallInputs, InterpreterResult},
    precompile::{
        Precompile, PrecompileFn, PrecompileHalt, PrecompileOutput, PrecompileResult,
        PrecompileSpecId, Precompiles,
        bls12_381::{g1_msm, g2_msm, pairing},
        bn254, secp256r1,
    },
};

use super::schedule::Fork;
use crate::{Context, EvmExtension, ExecError, profile::unmodelled};

/// Base's precompiles at fixed addresses, each with the fork that brought it.
const NATIVE: [(Address, Fork, &str); 5] = [
    (
        address!("b20f000000000000000000000000000000000000"),
        Fork::Beryl,
        "the B20 factory",
    ),
    (
        address!("8453000000000000000000000000000000000001"),
        Fork::Beryl,
        "the activation registry",
    ),
    (
        address!("8453000000000000000000000000000000000002"),
        Fork::Beryl,
        "the policy registry",
    ),
    (
        address!("813000000000000000000000000000000000aa01"),
        Fork::Cobalt,
        "the nonce manager",
    ),
    (
        address!("813000000000000000000000000000000000aa02"),
        Fork::Cobalt,
        "the transaction context",
    ),
];
/// The prefix of a B20 token's address. A variant byte of 0 or 1 follows it.
const B20_PREFIX: [u8; 10] = [0xb2, 0, 0, 0, 0, 0, 0, 0, 0, 0];

static LIMITED: [Precompile; 4] = [
    bn254::pair::ISTANBUL,
    g1_msm::PRECOMPILE,
    g2_msm::PRECOMPILE,
    pairing::PRECOMPILE,
];

fn at_most<const WHICH: usize, const BYTES: usize>(
    input: &[u8],
    gas: u64,
    reservoir: u64,
) -> PrecompileResult {
    if input.len() > BYTES {
        return Ok(PrecompileOutput::halt(
            PrecompileHalt::other("the input is too long"),
            reservoir,
        ));
    }
    LIMITED[WHICH].execute(input, gas, reservoir)
}

/// The size-limited versions of the precompiles in [`LIMITED`], in that order.
fn limits(fork: Fork) -> Vec<PrecompileFn> {
    let bls_since_jovian: [PrecompileFn; 3] = [
        at_most::<1, 288_960>,
        at_most::<2, 278_784>,
        at_most::<3, 156_672>,
    ];
    match fork {
        Fork::Granite | Fork::Holocene => vec![at_most::<0, 112_687>],
        Fork::Isthmus => {
            vec![
                at_most::<0, 112_687>,
                at_most::<1, 513_760>,
                at_most::<2, 488_448>,
                at_most::<3, 235_008>,
            ]
        }
        Fork::Jovian | Fork::Azul | Fork::Beryl | Fork::Cobalt | Fork::Denim => [
            &[at_most::<0, 81_984> as PrecompileFn],
            &bls_since_jovian[..],
        ]
        .concat(),
        Fork::Karst => [
            &[at_most::<0, 57_600> as PrecompileFn],
            &bls_since_jovian[..],
        ]
        .concat(),
        Fork::Lagoon => vec![
            at_most::<0, 57_600>,
            at_most::<1, 130_720>,
            at_most::<2, 130_752>,
            at_most::<3, 130_560>,
        ],
        _ => Vec::new(),
    }
}

impl Fork {
    /// Whether this fork is one of Base's own, and no older than `first`.
    fn is_base_fork_since(self, first: Self) -> bool {
        (first..=Self::Denim).contains(&self)
    }
}

impl EvmExtension for Fork {
    fn precompiles(&self) -> Option<&'static Precompiles> {
        static SETS: [OnceLock<Precompiles>; Fork::ALL.len()] = [const { OnceLock::new() }; _];
        let build = || {
            let mut set = Precompiles::new(PrecompileSpecId::from_spec_id(self.spec())).clone();
            set.extend((*self <= Self::Jovian).then_some(secp256r1::P256VERIFY));
            let limited = LIMITED.iter().zip(limits(*self));
            set.extend(
                limited
                    .map(|(plain, run)| Precompile::new(plain.id().clone(), *plain.address(), run)),
            );
            set
        };
        (*self >= Self::Fjord).then(|| SETS[*self as usize].get_or_init(build))
    }

    fn warm_addresses(&self) -> Vec<Address> {
        NATIVE
            .iter()
            .filter(|(_, since, _)| self.is_base_fork_since(*since))
            .map(|(address, ..)| *address)
            .collect()
    }

    fn call(
        &self,
        _: &mut Context<'_>,
        inputs: &CallInputs,
    ) -> Result<Option<InterpreterResult>, ExecError> {
        let called = inputs.bytecode_address;
        let token = (called.starts_with(&B20_PREFIX) && called[10] <= 1).then_some((
            called,
            Self::Beryl,
            "the B20 token",
        ));
        match NATIVE
            .into_iter()
            .find(|(address, ..)| *address == called)
            .or(token)
        {
            Some((_, since, name)) if self.is_base_fork_since(since) => Err(unmodelled(
                format_args!("{name} {called:#x}, a precompile of Base's {since:?} fork"),
            )),
            _ => Ok(None),
        }
    }
}
