//! The jobs of a backtest, put together.

use alloy_primitives::B256;
use chaintape_report::{BacktestPart, MergeError, MergedBacktest, Partition};
use chaintape_runner::Job;

use crate::runs::{THEFT, solvency, vault_backtest, vault_part};

/// Blocks 4 to 12 of the vault in so many jobs, each by way of its JSON.
async fn parts(count: usize) -> Vec<BacktestPart> {
    let mut parts = Vec::new();
    for index in 1..=count {
        let job = Job { index, count };
        let (first, last) = job.blocks(&(4..=12)).unwrap().into_inner();
        let part = BacktestPart {
            part: Partition {
                job,
                checks: "solvency".into(),
                range: (4, 12),
                last_hash: Some(B256::repeat_byte(1)),
                rerun: format!("rerun {job} --tx {}", B256::ZERO),
                repro: format!("repro --tx {}", B256::ZERO),
                evidence: Default::default(),
            },
            partial: vault_part(first, last, solvency()).await,
        };
        parts.push(serde_json::from_str(&serde_json::to_string(&part).unwrap()).unwrap());
    }
    parts
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_in_any_order_give_the_report_of_one_run() {
    let alone = vault_backtest(4, 12, solvency()).await;
    for (count, job_of_the_theft) in [(1, "1/1"), (2, "2/2"), (9, "6/9")] {
        let mut parts = parts(count).await;
        parts.reverse();
        parts.push(parts[0].clone());
        let merged = MergedBacktest::of(parts).unwrap();
        assert_eq!(merged.report, alone, "{count}");
        let commands = merged.commands(&alone.transactions[7]);
        assert_eq!(
            commands.rerun,
            format!("rerun {job_of_the_theft} --tx {THEFT}")
        );
        assert_eq!(commands.repro, format!("repro --tx {THEFT}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_that_are_not_all_of_one_backtest_make_no_report() {
    let whole = parts(3).await;
    let assert_is_refused = |message: &str, spoil: &dyn Fn(&mut Vec<BacktestPart>)| {
        let mut parts = whole.clone();
        spoil(&mut parts);
        let error = MergedBacktest::of(parts).unwrap_err();
        assert!(matches!(error, MergeError::Incomplete(_)));
        assert!(error.to_string().contains(message), "{error}");
    };
    assert_is_refused("no job has left a result", &Vec::clear);
    assert_is_refused("job 2/3 is missing", &|parts| drop(parts.remove(1)));
    assert_is_refused("another number of jobs", &|parts| {
        parts[1].part.job.count = 4
    });
    assert_is_refused("other targets, checks or flags", &|parts| {
        parts[1].part.checks.clear()
    });
    assert_is_refused("another range", &|parts| parts[1].part.range.1 = 13);
    assert_is_refused("another fork of it", &|parts| {
        parts[1].part.last_hash = Some(B256::ZERO)
    });
    assert_is_refused("another chain", &|parts| {
        parts[1].partial.report.coverage.chain_id = Some(1)
    });
    assert_is_refused("does not cover its own blocks", &|parts| {
        parts[1].partial = parts[0].partial.clone()
    });
    assert_is_refused("job 2/3 is here twice", &|parts| {
        parts.push(parts[1].clone());
        parts[3].partial.report.transactions.clear();
    });
}
