//! Measures against their history, and the alerts that follow.

use serde_json::Value;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::common::{Project, Run, run, script_test};

const SECRET: &str = "/services/T01/B01/CANARYcanary12345";

async fn slack() -> MockServer {
    let server = MockServer::start().await;
    Mock::given(path(SECRET))
        .respond_with(ResponseTemplate::new(200))
        .mount(&server)
        .await;
    server
}

async fn alerts(server: &MockServer) -> Vec<String> {
    let requests = server
        .received_requests()
        .await
        .unwrap()
        .into_iter()
        .filter(|request| request.url.path() == SECRET);
    requests
        .map(|request| {
            request.body_json::<Value>().unwrap()["text"]
                .as_str()
                .unwrap()
                .into()
        })
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slowed_test_alerts_its_owner_once_and_a_steady_one_never() {
    let owner = slack().await;
    let others = slack().await;
    let project = Project::new(
        &[
            "[alerts.slack]\nlending = '${LENDING}'\ndefault = '${OTHERS}'\n".into(),
            script_test(
                "slowed <!channel>",
                "echo chaintape-measure seconds=$(cat seconds); echo $LENDING",
                "tags = ['lending']",
            ),
            script_test(
                "steady",
                "echo gas: 100",
                "measures.gas.pattern = 'gas: (\\d+)'",
            ),
            script_test(
                "later",
                "echo chaintape-measure gas=$(cat gas)",
                "tags = ['lending']",
            ),
        ]
        .concat(),
    );
    project.write(
        "TESTOWNERS.json",
        r#"{ "lending": { "tags": ["lending"] } }"#,
    );
    let test = |seconds: &str, gas: &str, hook: &str| -> Run {
        project.write("seconds", seconds);
        project.write("gas", gas);
        run(project
            .line("test -v")
            .env("LENDING", owner.uri() + hook)
            .env("OTHERS", others.uri() + SECRET))
        .exits(0)
        .never_says("CANARY")
    };
    ["9", "10", "11", "12"]
        .into_iter()
        .for_each(|seconds| drop(test(seconds, "5", SECRET).never_says("regression")));
    // An alert that did not arrive silences nothing.
    test("20", "5", &format!("{SECRET}x"))
        .says("was not delivered")
        .says("404");
    (0..12).for_each(|_| {
        drop(
            test("20", "5", SECRET)
                .says("seconds is 20, against 10.5 over the last 4 points (+90.5%"),
        )
    });
    assert!(
        matches!(&alerts(&owner).await[..], [only] if only.starts_with("slowed &lt;!channel&gt;\nregression: seconds is 20"))
    );
    test("20", "7", SECRET).says("sent 1 alert, and held back 1");
    assert_eq!(
        (alerts(&owner).await.len(), alerts(&others).await.len()),
        (2, 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limits_of_a_run_count_and_a_long_test_that_fails_alerts() {
    let server = slack().await;
    let failing = ["a", "b", "c"]
        .map(|name| script_test(name, "false", "measures.duration = {}"))
        .concat();
    let project = Project::new(&format!(
        "[alerts]\nmax_total = 2\nslack.default = '{}{SECRET}'\n{failing}{}",
        server.uri(),
        script_test("short", "false", "")
    ));
    project
        .run("test")
        .exits(1)
        .says("sent 2 alerts, and held back 1");
    project
        .run("test")
        .exits(1)
        .says("sent 1 alert, and held back 2");
    assert_eq!(
        alerts(&server).await,
        ["a", "b", "c"].map(|name| format!("{name}\nfailed: sh exited with 1"))
    );
}

#[test]
fn a_regression_may_fail_until_it_is_accepted_and_a_measure_must_be_emitted() {
    let project = Project::new(&script_test(
        "a",
        "cat said",
        "measures.gas = { on_regression = 'fail', minimum_previous_count = 1, margin = 0 }",
    ));
    for (said, flags, code, message) in [
        ("chaintape-measure gas=100", "", 0, ""),
        ("chaintape-measure gas=101", "", 1, "--accept-measures"),
        ("chaintape-measure gas=101", "--accept-measures", 0, ""),
        ("chaintape-measure gas=101", "", 0, ""),
        (
            "chaintape-measure gas=102",
            "",
            1,
            "against 101 over the last 2 points",
        ),
        ("chaintape-measure gas=1,5", "", 1, "a plain number"),
        ("", "", 1, "did not emit the measure `gas`"),
    ] {
        project.write("said", said);
        project
            .run(&format!("test {flags}"))
            .exits(code)
            .says(message);
    }
}

#[test]
fn a_run_of_many_points_is_compared_with_whole_runs_and_a_regression_updates_no_snapshot() {
    let rule = "snapshot = true\nmeasures.gas = { pattern = '(\\d+)', margin = 0.05, on_regression = 'fail' }";
    let project = Project::new(&script_test("t", "cat points", rule));
    let points =
        |first: &str, then: &str| project.write("points", &(first.repeat(10) + &then.repeat(10)));
    points("200\n", "21\n");
    (0..3).for_each(|_| drop(project.run("test --update-snapshots").exits(0)));
    points("21\n", "200\n");
    project.run("test --update-snapshots").exits(0);
    points("38\n", "360\n");
    project
        .run("test --update-snapshots")
        .exits(1)
        .says("+80.1%")
        .never_says("snapshot updated");
}
