//! The size that FastLZ, at level 1, compresses bytes to. Since Fjord the L1 fee depends on it.

const WINDOW: usize = 8192;
/// The number of trailing bytes in which no match begins.
const TAIL: usize = 13;

/// The encoded size of literal bytes. Each run of up to 32 takes one more byte.
fn literal_size(length: usize) -> usize {
    length + length.div_ceil(32)
}

pub(super) fn compressed_size(input: &[u8]) -> usize {
    let triple = |at: usize| u32::from_le_bytes([input[at], input[at + 1], input[at + 2], 0]);
    let mut last_seen = vec![0; WINDOW];
    let mut visit = |at: usize| {
        std::mem::replace(
            &mut last_seen[(triple(at).wrapping_mul(2_654_435_769) >> 19) as usize],
            at,
        )
    };
    let mut size = 0;
    let mut written = 0;
    let mut at = 2;
    while at + 1 + TAIL < input.len() {
        let earlier = visit(at);
        if at - earlier >= WINDOW || triple(earlier) != triple(at) {
            at += 1;
            continue;
        }
        let rest = &input[at + 3..input.len() - 4];
        let length = rest
            .iter()
            .zip(&input[earlier + 3..])
            .position(|(a, b)| a != b)
            .map_or(rest.len(), |same| same + 1);
        size += literal_size(at - written)
            + 3 * ((length - 1) / 262)
            + if (length - 1) % 262 < 6 { 2 } else { 3 };
        visit(at + length);
        visit(at + length + 1);
        at += length + 2;
        written = at;
    }
    size + literal_size(input.len() - written)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_input_takes_more_than_its_literals(input in prop::collection::vec(0..3u8, 0..700)) {
            prop_assert!(super::compressed_size(&input) <= super::literal_size(input.len()));
        }
    }
}
