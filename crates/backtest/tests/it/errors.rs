//! A run that has not covered its range, or has checked nothing, is never `Ok`.

use async_trait::async_trait;
use chaintape_backtest::{
    BacktestConfig, BacktestError, Conclusion, FollowError, FollowState, Follower, GapCause,
    History, IncompleteReplay, Interface, NewCode, ReplayOptions, Span, address, backtest, replay,
};
use chaintape_core::{HttpRequest, HttpResponse, RpcCall, RpcResult, Transport, TransportError};

use crate::node::{live, solvency, vault_history};

const REFUSED: &str = "connection refused";

/// A node that fails every request as the live transport does when it cannot connect.
#[derive(Debug)]
struct Unreachable;

fn refused() -> TransportError {
    TransportError::Unreachable {
        endpoint: "the node".into(),
        cause: REFUSED.into(),
    }
}

#[async_trait]
impl Transport for Unreachable {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        calls.iter().map(|_| Err(refused())).collect()
    }

    async fn http(&self, _: &HttpRequest) -> Result<HttpResponse, TransportError> {
        Err(refused())
    }
}

/// Both a backtest and a replay of `span` must fail with this cause, and quote it.
async fn assert_incomplete(history: History, span: Span, cause: GapCause, words: &str) {
    let config = solvency(span.clone());
    let error = backtest(history.clone(), &config, &|_| {})
        .await
        .unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    let BacktestError::Incomplete(report) = error else {
        panic!("{error}")
    };
    assert_eq!(report.coverage.gaps[0].cause, cause);
    assert_eq!(report.conclusion(), Conclusion::Incomplete);

    let error = replay(history, &span, &ReplayOptions::default(), false, &|_| {})
        .await
        .unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    let IncompleteReplay(report) = error;
    assert_eq!(report.coverage.gaps[0].cause, cause);
    assert_eq!(report.conclusion(), Conclusion::Incomplete);
}

#[tokio::test]
async fn an_unreachable_node_is_an_error_that_names_the_cause() {
    assert_incomplete(
        live(Unreachable),
        Span::Blocks(4..=12),
        GapCause::Unavailable,
        REFUSED,
    )
    .await;
}

#[tokio::test]
async fn blocks_that_the_cassette_lacks_are_an_error_that_names_the_cause() {
    for blocks in [11..=14, 100..=101] {
        assert_incomplete(
            vault_history(),
            Span::Blocks(blocks),
            GapCause::CassetteMiss,
            "cassette",
        )
        .await;
    }
}

#[tokio::test]
async fn a_failure_beside_missing_blocks_is_in_the_errors_report() {
    let result = backtest(vault_history(), &solvency(Span::Blocks(4..=14)), &|_| {}).await;
    let Err(BacktestError::Incomplete(report)) = result else {
        panic!("{result:?}")
    };
    assert_eq!(report.counters.assertion_failures, 1);
    assert_eq!(report.conclusion(), Conclusion::Failed);
}

#[tokio::test]
async fn a_range_without_a_transaction_of_the_target_checks_nothing() {
    let result = backtest(vault_history(), &solvency(Span::Blocks(6..=6)), &|_| {}).await;
    let Err(BacktestError::NothingChecked(report)) = result else {
        panic!("{result:?}")
    };
    assert!(report.transactions.is_empty() && report.is_complete());
    assert_eq!(report.conclusion(), Conclusion::NothingChecked);
}

#[tokio::test]
async fn a_follower_refuses_a_patch_whose_state_it_would_lose() {
    let patch = concat!(
        env!("CHAINTAPE_CHECKOUT"),
        "/fixtures/artifacts/PatchedVault.json"
    );
    let mut config = solvency(Span::Blocks(4..=12));
    config
        .overrides
        .insert(config.target, NewCode::load(patch.as_ref(), None).unwrap());
    let mut follower = Follower::new(vault_history(), config, FollowState::new(4, 12, false));
    let error = follower.step(&|_| {}).await.unwrap_err();
    assert!(
        matches!(error, FollowError::Backtest(BacktestError::CannotFollow)),
        "{error}"
    );
}

#[tokio::test]
async fn a_patch_whose_layout_collides_fails_although_no_transaction_changes() {
    let artifact = |name| {
        format!(
            "{}/fixtures/artifacts/{name}.json",
            env!("CHAINTAPE_CHECKOUT")
        )
    };
    // The token's code, with the layout of quite another contract as the old one.
    let code = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
    for (old, conclusion) in [
        ("Dollar", Conclusion::Holds),
        ("AuditedVault", Conclusion::Failed),
    ] {
        let new = NewCode::load(artifact("PatchedDollar").as_ref(), None).unwrap();
        let config = BacktestConfig::empty(code, Span::Blocks(3..=30)).with_override(
            code,
            new,
            &Interface::load(artifact(old)).unwrap(),
        );
        let history =
            History::from_cassette(concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures/dollar.tape"))
                .unwrap();
        let report = backtest(history, &config, &|_| {}).await.unwrap();
        assert_eq!(report.changed_transactions, Some(0));
        assert_eq!(report.conclusion(), conclusion);
    }
}
