use std::sync::{Arc, atomic::Ordering};

use alloy_primitives::{Address, Log, U8, U256};
use chaintape_evm::{Divergence, Replayed};

use crate::chain::{CONTRACT, Chain, RETURN_GAS, cancun_header, mainnet, outputs, returning};

/// Returns the slot that slot 1 names. On a placeholder it reads slot 0, which the node refuses.
fn indirect() -> (Vec<u8>, u64) {
    (
        returning(&[0x60, 1, 0x54, 0x54]),
        21_000 + 3 + 2 * 2_100 + RETURN_GAS,
    )
}

#[tokio::test]
async fn independent_reads_share_their_rounds_and_refused_guesses_change_nothing() {
    let mut chain = Chain::new(cancun_header());
    let (code, gas) = indirect();
    for number in 1..=50 {
        let contract = Address::repeat_byte(number);
        chain.account(contract, 0, &code);
        chain.slot(contract, 1, 9);
        chain.slot(contract, 9, number.into());
        chain.call(contract, gas);
    }
    let chain = Arc::new(chain);
    let replay = chain.clone().replay_as(mainnet()).await;
    assert_eq!(
        outputs(&replay.transactions),
        (1..=50).map(U256::from).collect::<Vec<_>>()
    );
    assert_eq!(chain.rounds.load(Ordering::SeqCst), 3);
}

#[tokio::test]
async fn a_needed_read_that_fails_is_an_error_and_never_zero() {
    let mut chain = Chain::new(cancun_header());
    let (code, gas) = indirect();
    chain.account(CONTRACT, 0, &code);
    chain.slot(CONTRACT, 1, 9);
    chain.call(CONTRACT, gas);
    chain.call(Address::ZERO, 21_000);
    let [Replayed::Failed(error), Replayed::Unreached] = &chain.replay().await[..] else {
        panic!()
    };
    assert!(
        error.to_string().contains("slot 0x9 of 0xcccc")
            && error.to_string().contains("archive node"),
        "{error}"
    );
}

#[tokio::test]
async fn each_transaction_sees_the_last_ones_writes_but_not_its_warmth_or_transient_storage() {
    // slot 0 += 1; return TLOAD(0) + slot 0, after TSTORE(0, 100)
    let code = [
        0x5f, 0x5c, 0x60, 100, 0x5f, 0x5d, 0x5f, 0x54, 0x60, 1, 0x01, 0x80, 0x5f, 0x55, 0x01,
    ];
    let gas = 21_000
        + (2 + 100)
        + (3 + 2 + 100)
        + (2 + 2_100)
        + (3 + 3 + 3)
        + (2 + 2_900)
        + 3
        + RETURN_GAS;
    let mut chain = Chain::new(cancun_header());
    chain.account(CONTRACT, 0, &returning(&code));
    chain.slot(CONTRACT, 0, 5);
    chain.call(CONTRACT, gas);
    chain.call(CONTRACT, gas);
    assert_eq!(outputs(&chain.replay().await), [6, 7].map(U256::from));
}

#[tokio::test]
async fn a_difference_is_named_and_ends_the_block() {
    let emitted = Log::new_unchecked(CONTRACT, vec![], vec![0].into());
    type Alter<'a> = &'a dyn Fn(&mut chaintape_history::Receipt);
    let cases: [(Alter<'_>, [&str; 3]); 4] = [
        (
            &|receipt| receipt.status = Some(U8::ZERO),
            ["status", "0 (failure)", "1 (success)"],
        ),
        (
            &|receipt| receipt.gas_used = 21_000,
            ["gasUsed", "21000", "21391"],
        ),
        (&|receipt| receipt.logs.clear(), ["logs.length", "0", "1"]),
        (
            &|receipt| receipt.logs[0].data.data = vec![7].into(),
            ["logs[0].data", "0x07", "0x00"],
        ),
    ];
    for (alter, [field, expected, actual]) in cases {
        let mut chain = Chain::new(cancun_header());
        chain.account(CONTRACT, 0, &[0x60, 1, 0x5f, 0xa0]);
        let (_, receipt) = chain.call(CONTRACT, 21_000 + 3 + 2 + 375 + 8 + 3);
        receipt.logs.push(emitted.clone());
        alter(receipt);
        chain.call(Address::ZERO, 21_000);
        let [Replayed::Diverged { divergence, .. }, Replayed::Unreached] =
            &chain.replay().await[..]
        else {
            panic!()
        };
        assert_eq!(
            *divergence,
            Divergence {
                field: field.into(),
                expected: expected.into(),
                actual: actual.into()
            }
        );
    }
}

#[tokio::test]
async fn a_mined_transaction_that_the_state_does_not_admit_diverges() {
    let mut chain = Chain::new(cancun_header());
    chain.call(Address::ZERO, 21_000).0.value = U256::from(u64::MAX);
    assert!(
        matches!(&chain.replay().await[..], [Replayed::Diverged { divergence, .. }] if divergence.field == "validity")
    );
}

#[tokio::test]
async fn a_nonce_is_fetched_only_for_a_creation_and_counts_on_from_there() {
    // CREATE with no code, and return the address.
    let code = returning(&[0x5f, 0x5f, 0x5f, 0xf0]);
    let gas = 21_000 + 3 * 2 + 32_000 + RETURN_GAS;
    let factory = || {
        let mut chain = Chain::new(cancun_header());
        chain.account(CONTRACT, 0, &code);
        [7, 8]
            .iter()
            .for_each(|&nonce| chain.account(CONTRACT.create(nonce), 0, &[]));
        chain.call(CONTRACT, gas);
        chain.call(CONTRACT, gas);
        chain
    };
    let [Replayed::Failed(error), _] = &factory().replay().await[..] else {
        panic!()
    };
    assert!(error.to_string().contains("the nonce of 0xcccc"), "{error}");
    let mut chain = factory();
    chain.nonce(CONTRACT, 7);
    assert_eq!(
        outputs(&chain.replay().await),
        [7, 8].map(|nonce| U256::from_be_slice(&CONTRACT.create(nonce)[..]))
    );
}

#[tokio::test]
async fn an_address_with_ether_is_taken_only_if_it_has_a_nonce() {
    let code = returning(&[0x5f, 0x5f, 0x5f, 0xf0]);
    let spent = 21_000 + 3 * 2 + 32_000;
    // A collision burns all the gas that the creation was given, which is all but a 64th.
    for (nonce, created, burnt) in [
        (0, CONTRACT.create(1), 0),
        (1, Address::ZERO, 200_000 - spent - (200_000 - spent) / 64),
    ] {
        let mut chain = Chain::new(cancun_header());
        chain.account(CONTRACT, 0, &code);
        chain.nonce(CONTRACT, 1);
        chain.account(CONTRACT.create(1), 5, &[]);
        chain.nonce(CONTRACT.create(1), nonce);
        chain.call(CONTRACT, spent + burnt + RETURN_GAS);
        assert_eq!(
            outputs(&chain.replay().await),
            [U256::from_be_slice(&created[..])]
        );
    }
}
