//! The HTML of pages. What a browser makes of one is in the end-to-end suite.

use base64::{Engine, prelude::BASE64_STANDARD};
use chaintape_report::{Trends, write_backtest_html, write_suite_html};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::runs::{
    Project, THEFT, assert_has, script_test, solvency, vault_backtest, written, written_backtest,
};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--";

/// The content of the script element with this opening, as a browser delimits it.
fn script<'a>(page: &'a str, opening: &str) -> &'a str {
    let (_, rest) = page.split_once(opening).unwrap();
    rest.split_once("</script").unwrap().0
}

fn data(page: &str) -> Value {
    serde_json::from_str(script(page, r#"type="application/json">"#)).unwrap()
}

/// The page may fetch nothing, and run only the script that it came with.
#[track_caller]
fn assert_is_inert(page: &str) {
    let digest = BASE64_STANDARD.encode(Sha256::digest(script(page, r#"<script type="module">"#)));
    assert_has(
        page,
        &[
            "default-src 'none'",
            &format!("script-src 'sha256-{digest}'"),
        ],
    );
    assert!(!page.contains("<img") && !page.contains("<!--"), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backtests_page_holds_every_transaction_and_the_commands_of_its_finding() {
    let page = written_backtest(
        &vault_backtest(4, 12, solvency()).await,
        write_backtest_html,
    );
    assert_has(
        &page,
        &["<title>Failed: ", "The assertion failed on 1 transaction."],
    );
    let data = data(&page);
    let rows = data["rows"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["block"].clone())),
        [4, 4, 5, 7, 7, 8, 9, 9, 9, 11, 12]
    );
    assert_eq!(data["listed"], json!([THEFT]));
    assert_eq!(rows[7]["outcome"], "failed");
    assert_eq!(rows[7]["evidence"]["rerun"], format!("rerun {THEFT}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn text_from_a_check_or_the_chain_cannot_leave_the_data() {
    let text = json!(HOSTILE).to_string();
    let settings = json!({ "watch": [text], "check": format!("{text} == \"\"") });
    let page = written_backtest(&vault_backtest(4, 4, settings).await, write_backtest_html);
    assert_is_inert(&page);
    assert_has(
        data(&page)["rows"][0]["values"][0].as_str().unwrap(),
        &[HOSTILE],
    );
}

#[tokio::test]
async fn a_suites_page_escapes_names_and_output_and_colours_a_diff() {
    let test = script_test(
        HOSTILE,
        &format!(r"printf '{HOSTILE}\033'"),
        "snapshot = true",
    );
    let report = Project::new(&test).await.run().await;
    let page = written(|out| write_suite_html(&report, &Trends::default(), out));
    assert_is_inert(&page);
    let escaped = "&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!--";
    assert_has(
        &page,
        &[
            &format!(r#"<span class="name">{escaped}</span>"#),
            &format!(r#"<span class="added">+{escaped}\u{{1b}}</span>"#),
        ],
    );
}

#[tokio::test]
async fn a_measure_is_drawn_from_the_store_with_its_regression_marked() {
    let project = Project::new(&script_test(
        "a",
        "echo chaintape-measure gas=$(cat gas)",
        "",
    ))
    .await;
    for gas in ["9", "10", "11"] {
        project.write("gas", gas);
        project.run().await;
    }
    project.write("gas", "20");
    let report = project.run().await;
    let trends = Trends::load(&report, &project.store, &project.suite.project)
        .await
        .unwrap();
    let page = written(|out| write_suite_html(&report, &trends, out));
    assert_has(&page, &["gas, oldest first: 9, 10, 11, 20"]);
    assert_eq!(page.matches("<circle").count(), 1);
}
