//! Ranges in words, on chains of any pace.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use alloy_primitives::B256;
use async_trait::async_trait;
use chaintape_core::Span;
use chaintape_history::{
    Block, BlockRange, BlockRef, Header, History, HistoryError, HistorySource, KnownCode, Lookback,
    Read, StateValue,
};
use proptest::{prelude::*, test_runner::RngSeed};

type TimeOf = fn(u64, &[u64]) -> u64;

/// Knows only its blocks' times.
#[derive(Debug)]
struct Clock {
    head: u64,
    time_of: TimeOf,
    table: Vec<u64>,
    calls: AtomicU64,
}

#[async_trait]
impl HistorySource for Clock {
    async fn chain_id(&self) -> Result<u64, HistoryError> {
        Ok(1)
    }

    async fn head(&self) -> Result<u64, HistoryError> {
        Ok(self.head)
    }

    async fn header(&self, number: u64) -> Result<Header, HistoryError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        Ok(Header {
            number,
            timestamp: (self.time_of)(number, &self.table),
            ..Header::default()
        })
    }

    async fn block(&self, number: u64) -> Result<Block, HistoryError> {
        Err(HistoryError::NoSuchBlock(number))
    }

    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        Err(HistoryError::NoSuchTransaction(transaction))
    }

    async fn read(&self, _: &[Read], _: &KnownCode) -> Vec<Result<StateValue, HistoryError>> {
        Vec::new()
    }
}

/// The first block of the range from `time` on, and the headers that it took.
fn first_from(time: u64, head: u64, time_of: TimeOf, table: &[u64]) -> (u64, u64) {
    let clock = Arc::new(Clock {
        head,
        time_of,
        table: table.into(),
        calls: AtomicU64::new(0),
    });
    let range = BlockRange::Between(
        BlockRef::Time(jiff::Timestamp::from_second(time as i64).unwrap()),
        BlockRef::Latest,
    );
    let resolved =
        futures::FutureExt::now_or_never(range.resolve(&History::live(clock.clone()), &[], None));
    let Span::Blocks(blocks) = resolved.unwrap().unwrap().span else {
        panic!()
    };
    (*blocks.start(), clock.calls.load(Ordering::Relaxed))
}

#[test]
fn a_date_takes_a_handful_of_calls_at_the_pace_of_real_chains() {
    // Twelve seconds with a slot in a hundred missed, two seconds, and four blocks a second.
    let paces: [(u64, TimeOf); 3] = [
        (23_000_000, |block, _| {
            1_500_000_000 + 12 * (block + block / 97 + block / 1013)
        }),
        (140_000_000, |block, _| 1_500_000_000 + 2 * block),
        (400_000_000, |block, _| 1_600_000_000 + block / 4),
    ];
    for (head, time_of) in paces {
        for days in [1, 7, 30, 365, 1000] {
            let time = time_of(head, &[]) - days * 86_400 - 5;
            let (first, calls) = first_from(time, head, time_of, &[]);
            assert!(time_of(first, &[]) >= time && time_of(first - 1, &[]) < time);
            assert!(calls <= 8, "{calls} calls for {days} days of {head} blocks");
        }
    }
}

#[test]
fn a_date_is_found_at_any_pace() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(17),
        ..ProptestConfig::default()
    };
    let steps = prop::collection::vec(prop::sample::select(vec![0, 0, 1, 12, 12, 100_000]), 1..300);
    proptest!(config, |(steps in steps, share in 0..=1000_u64)| {
        let times: Vec<u64> = steps.iter().scan(1000, |time, step| Some(*time + step).inspect(|next| *time = *next)).collect();
        let time = times[times.len() - 1] * share / 1000;
        let (first, calls) = first_from(time, times.len() as u64 - 1, |block, times| times[block as usize], &times);
        prop_assert_eq!(first as usize, times.partition_point(|&own| own < time));
        prop_assert!(calls <= 26);
    });
}

#[test]
fn words_mean_what_people_mean_by_them_or_are_refused() {
    for (text, meant) in [
        ("19_000_000", "19000000"),
        ("0x10", "16"),
        (" Finalized", "finalized"),
        ("2024-5-31", "2024-05-31"),
        ("2024/05/31", "2024-05-31"),
        ("2024-05-31 14:00", "2024-05-31T14:00:00Z"),
        ("2024-05-31T14:00:00 UTC", "2024-05-31T14:00:00Z"),
        ("2024-05-31T14:00+02:00", "2024-05-31T12:00:00Z"),
    ] {
        assert_eq!(text.parse::<BlockRef>().unwrap().to_string(), meant);
    }
    for (text, message) in [
        ("01/02/2024", "ambiguous"),
        ("2024-05", "a whole date"),
        ("2024-02-30", "no such day"),
        ("2024-05-31T06:00[America/New_York]", "with +02:00"),
        ("finalised", "`finalized`"),
    ] {
        assert!(
            text.parse::<BlockRef>()
                .unwrap_err()
                .to_string()
                .contains(message),
            "{text}"
        );
    }
    for (text, meant) in [
        ("1_000", "1000"),
        ("500 blocks", "500"),
        ("7d", "7d"),
        ("2 Weeks", "2w"),
        ("1h30m", "1h 30m"),
    ] {
        assert_eq!(text.parse::<Lookback>().unwrap().to_string(), meant);
    }
    assert!(
        ["6M", "3m", "-1d", "0d", "soon"]
            .iter()
            .all(|text| text.parse::<Lookback>().is_err())
    );
    let config = ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(17),
        ..ProptestConfig::default()
    };
    proptest!(config, |(text in "(20[0-9]{2})?[-/.:Tz0-9 é]{0,16}")| {
        if let Ok(block) = text.parse::<BlockRef>() {
            prop_assert_eq!(block.to_string().parse(), Ok(block));
        }
    });
}
