//! Reports in a real browser.

use std::{fs, path::Path, process::Command};

use alloy_primitives::{U256, hex};
use chaintape_backtest::{BacktestConfig, Interface, Outcome, Row, backtest};
use chaintape_core::Span;
use chaintape_report::{Backtest, write_backtest_html};
use chaintape_runner::Source;
use serde_json::{Value, json};
use xtask::{Anvil, Tx, calldata, solidity, tools};

use crate::common::{Project, chaintape, run, script_test, word};

const VAULT: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--\x1b[2J";
const SHOWN: &str = r"</script><img src=x onerror=alert(1)><!--\u{1b}[2J";

/// What the steps find. The page must ask for nothing, and raise no error.
fn browse(page: &Path, steps: &Value) -> Vec<Value> {
    let folder = Project(tempfile::tempdir_in(tools::folder()).unwrap());
    folder.write("browser.mjs", include_str!("clients/browser.mjs"));
    folder.write("steps.json", &steps.to_string());
    let mut node = Command::new("sh");
    node.args([
        "-c",
        r#"node browser.mjs "$(command -v chromium)" "$0" < steps.json"#,
    ])
    .arg(page);
    let seen = run(node.current_dir(&folder.0)).exits(0).json();
    assert_eq!(seen["incidents"], json!([]));
    seen["found"].as_array().unwrap().clone()
}

#[track_caller]
fn holds(found: &Value, text: &str) {
    assert!(
        found.as_str().unwrap().contains(text),
        "no {text:?} in {found}"
    );
}

#[test]
fn a_backtests_page_shows_the_theft_with_its_calls_and_filters() {
    let folder = Project::new("");
    let page = folder.path("report.html");
    chaintape(&format!(
        "backtest --target {VAULT} --from-block 4 --to-block 12 --cassette fixtures/vault.vcr.json --html {} \
         --artifacts fixtures/artifacts --assertion VaultSolvency --abi Vault --watch this.balance",
        word(&page)
    ))
    .exits(1);
    let steps = json!([
        ["text", "h1"],
        ["text", "article"],
        ["click", ".calls summary"],
        ["text", "article"],
        ["text", ".level"],
        ["count", ".mark"],
        ["selectOption", "#outcome", "skipped"],
        ["text", "#rows"],
        ["click", ".column:has(.mark)"],
        ["count", "#rows tr"],
    ]);
    let found = browse(&page, &steps);
    holds(&found[0], "Failed The assertion failed on 1 transaction.");
    holds(&found[1], "ShortfallGrew(0, 12000000000000000000)");
    holds(&found[1], "rescue(");
    assert!(!found[2].as_str().unwrap().contains("rescue("));
    holds(&found[3], "24 ether\n10 ether");
    holds(&found[5], "reverted on chain");
    assert_eq!((&found[4], &found[6]), (&json!(2), &json!(3)));
}

#[test]
fn no_value_is_drawn_over_blocks_that_were_not_searched() {
    let folder = Project::new("");
    let page = folder.path("report.html");
    let watch =
        "--from-block 11 --to-block 14 --cassette fixtures/vault.vcr.json --watch this.balance";
    chaintape(&format!(
        "backtest --target {VAULT} {watch} --html {}",
        word(&page)
    ))
    .exits(4);
    // Two of the four blocks are half of the chart's width.
    let found = browse(
        &page,
        &json!([
            ["count", ".gap"],
            ["count", ".line[d$='H550']"],
            ["text", "h1"]
        ]),
    );
    assert_eq!(found[..2], [4, 1]);
    holds(&found[2], "Incomplete");
}

#[test]
fn a_tokens_name_stays_text() {
    let anvil = Anvil::start(&[]).unwrap();
    let folder = Project::new("");
    let name = hex::encode(&calldata("f(bytes)", &[&hex::encode_prefixed(HOSTILE)]).unwrap()[4..]);
    let made = anvil
        .mine(&[Tx {
            data: solidity::creation_code("Coin").unwrap() + &name,
            ..Tx::default()
        }])
        .unwrap();
    let coin = made[0]["contractAddress"].as_str().unwrap();
    anvil
        .mine(&[Tx::call(0, coin, "transfer(address,uint256)", &[VAULT, "1"]).unwrap()])
        .unwrap();
    let abi = word(solidity::artifact("Coin"));
    let url = &anvil.url;
    let checks = r#"--check 'symbol() == "USD"' --watch 'symbol()' --html r.html --markdown r.md"#;
    folder
        .run(&format!("backtest --target {coin} --from-block 2 --to-block 2 --rpc-url {url} --abi {abi} {checks}"))
        .exits(1)
        .never_says("\x1b");
    let found = browse(
        &folder.path("r.html"),
        &json!([["text", "article"], ["count", "img"]]),
    );
    holds(&found[0], "<img src=x onerror=alert(1)>");
    assert_eq!(found[1], 0);
    assert!(!(folder.read("r.html") + &folder.read("r.md")).contains('\x1b'));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_transactions_are_drawn_a_page_at_a_time() {
    let history = Source::Fixture {
        cassette: xtask::root().join("fixtures/vault.vcr.json"),
    }
    .open()
    .await
    .unwrap()
    .history();
    let config = BacktestConfig::empty(VAULT.parse().unwrap(), Span::Blocks(4..=4))
        .with_check("this.balance >= 0", &Interface::default())
        .unwrap();
    let mut report = backtest(history, &config, &|_| {}).await.unwrap();
    let row = |n: u64| Row {
        hash: U256::from(n).into(),
        block: 4 + n / 2,
        outcome: if n % 1000 == 7 {
            Outcome::Failed
        } else {
            Outcome::Passed
        },
        reason: (n % 1000 == 7).then(|| HOSTILE.into()),
        starts_episode: n % 1000 == 7,
        values: vec![Some(n.to_string())],
        ..report.transactions[0].clone()
    };
    (
        report.transactions,
        report.watches,
        report.coverage.to_block,
    ) = (
        (0..100_000).map(row).collect(),
        vec!["n".into()],
        Some(50_003),
    );
    let folder = Project::new("");
    let backtest = Backtest {
        report: &report,
        evidence: &|_| None,
        commands: &|_| Default::default(),
    };
    write_backtest_html(
        &backtest,
        &mut fs::File::create(folder.path("r.html")).unwrap(),
    )
    .unwrap();
    let steps = json!([
        ["count", "body *"],
        ["click", "#later"],
        ["text", "#shown"],
        ["fill", "#search", "ONERROR"],
        ["text", "#shown"],
        ["fill", "#search", format!("{:064x}", 99_007)],
        ["text", "#rows"],
    ]);
    let found = browse(&folder.path("r.html"), &steps);
    assert!(found[0].as_u64().unwrap() < 5000);
    assert_eq!(found[1..3], ["101 to 200 of 100000", "1 to 100 of 100"]);
    holds(&found[3], SHOWN);
}

#[test]
fn a_suites_page_shows_owners_diffs_and_history() {
    let printer = script_test("printer", "cat text", "snapshot = true\ntags = ['print']");
    let project = Project::new(
        &(printer + &script_test("meter", "echo gas 7", "measures.gas.pattern = 'gas (\\d+)'")),
    );
    project.write("TESTOWNERS.json", r#"{"press": {"tags": ["print"]}}"#);
    project.write("text", "before\n");
    project.run("test --update-snapshots").exits(0);
    project.run("test").exits(0);
    project.write("text", HOSTILE);
    project.run("test --html run.html").exits(1);
    project.run("report --html stored.html").exits(1);
    assert_eq!(project.read("run.html"), project.read("stored.html"));
    let steps = json!([
        ["text", "h2"],
        ["text", ".removed"],
        ["text", ".added"],
        ["count", "polyline"],
        ["selectOption", "#outcome", "passed"],
        ["text", ".name"],
    ]);
    let found = browse(&project.path("stored.html"), &steps);
    assert_eq!(found[0], "press 1 failed\nno owner 1 passed");
    holds(&found[1], "-before");
    holds(&found[2], SHOWN);
    assert_eq!(found[3..], [json!(3), json!("meter")]);
}
