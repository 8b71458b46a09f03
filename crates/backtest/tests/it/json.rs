//! Each result can be read back from its JSON, and then has the same conclusion.

use chaintape_backtest::{
    BacktestConfig, BacktestReport, Conclusion, ContractInspector, History, Interface, Job, Miner,
    NewCode, ReplayOptions, Span, address, backtest_part, estimate, replay,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::node::{Node, VAULT, fixture, live, solvency, vault_history};

fn read_back<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

async fn report_of(config: &BacktestConfig) -> BacktestReport {
    let part = backtest_part(vault_history(), config, &|_| {}, &|_| {}).await;
    part.unwrap().conclude().unwrap()
}

#[track_caller]
fn assert_survives(report: &BacktestReport, conclusion: Conclusion) {
    let copy = read_back(report);
    assert_eq!([report.conclusion(), copy.conclusion()], [conclusion; 2]);
    assert_eq!(json!(copy), json!(report));
    assert_eq!(copy.checks, report.checks);
}

#[tokio::test]
async fn a_backtest_keeps_each_conclusion() {
    for (blocks, conclusion) in [
        (4..=5, Conclusion::Holds),
        (4..=12, Conclusion::Failed),
        (6..=6, Conclusion::NothingChecked),
        (11..=14, Conclusion::Incomplete),
    ] {
        assert_survives(
            &report_of(&solvency(Span::Blocks(blocks))).await,
            conclusion,
        );
    }
}

#[tokio::test]
async fn a_check_that_never_ran_is_still_no_pass() {
    let interface = Interface::load(fixture("artifacts/Vault.json")).unwrap();
    let mut config = solvency(Span::Blocks(4..=5))
        .with_check("on rescue: false", &interface)
        .unwrap();
    assert_survives(&report_of(&config).await, Conclusion::NothingChecked);
    config.allow_unexercised = true;
    assert_survives(&report_of(&config).await, Conclusion::Holds);
}

#[tokio::test]
async fn a_patch_is_still_rejected_or_accepted() {
    let code = NewCode::load(&fixture("artifacts/PatchedVault.json"), None).unwrap();
    let mut config = BacktestConfig::empty(VAULT, Span::Blocks(4..=12));
    config.overrides.insert(VAULT, code);
    let report = report_of(&config).await;
    assert_survives(&report, Conclusion::Failed);
    assert_eq!(report.broken[0].first_block, 9);
    config.overrides.must_stop.push(report.broken[0].first_hash);
    assert_survives(&report_of(&config).await, Conclusion::Holds);
}

#[tokio::test]
async fn a_backtest_with_traces_is_read_without_them() {
    let mut config = solvency(Span::Blocks(9..=9));
    config.trace = true;
    let report = report_of(&config).await;
    let copy = read_back(&report);
    assert!(report.transactions[1].trace.is_some() && copy.transactions[1].trace.is_none());
    assert_eq!(copy.conclusion(), Conclusion::Failed);
}

#[tokio::test]
async fn a_replay_keeps_its_conclusion() {
    let diverging = Node::new(|_, method, params| {
        (method == "eth_getStorageAt" && params[2] == "0x8").then(|| Ok(json!("0x0")))
    });
    let options = ReplayOptions::default();
    for (history, blocks, conclusion) in [
        (vault_history(), 4..=12, Conclusion::Holds),
        (vault_history(), 11..=14, Conclusion::Incomplete),
        (live(diverging), 9..=9, Conclusion::Incomplete),
    ] {
        let result = replay(history, &Span::Blocks(blocks), &options, true, &|_| {}).await;
        let mut report = result.unwrap_or_else(|incomplete| *incomplete.0);
        let copy = read_back(&report);
        assert_eq!(copy.conclusion(), conclusion);
        // Traces are written, but not read back.
        for row in &mut report.transactions {
            row.trace = None;
        }
        assert_eq!(copy, report);
    }
}

#[tokio::test]
async fn an_estimate_is_read_back_whole() {
    let history = live(Node::new(|_, _, _| None));
    let config = solvency(Span::Blocks(4..=12));
    let estimate = estimate(&history, Job::Backtest(&config)).await.unwrap();
    // The node has no traces, so all nine blocks are replayed.
    assert_eq!(estimate.blocks, 9);
    assert_eq!(read_back(&estimate), estimate);
}

#[tokio::test]
async fn suggestions_keep_each_conclusion() {
    let token = address!("0xe7f1725E7734CE288F8367e1Bb143E90bb3F0512");
    let history = History::from_cassette(fixture("dollar.tape")).unwrap();
    let mut config = BacktestConfig::empty(token, Span::Blocks(2..=30));
    let inspector = ContractInspector::new(history.clone(), &config.span, &config.options).await;
    let inspected = inspector.unwrap().inspect(token).await.unwrap().unwrap();
    for (last, conclusion) in [
        (30, Conclusion::Holds),
        // So few blocks have too few transactions to learn from.
        (8, Conclusion::NothingChecked),
        (1000, Conclusion::Incomplete),
    ] {
        config.span = Span::Blocks(2..=last);
        let miner = Miner::new(config.clone(), &inspected, Interface::default()).await;
        let found = miner
            .unwrap()
            .suggest(history.clone(), &|_| {})
            .await
            .unwrap();
        let copy = read_back(&found);
        assert_eq!(
            [found.conclusion(), copy.conclusion()],
            [conclusion; 2],
            "{:?}",
            found.trouble
        );
        assert_eq!(json!(copy), json!(found));
    }
}
