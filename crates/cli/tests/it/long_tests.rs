//! What a run prints of its measures and alerts.

use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::common::{Project, run, script_test};

const SECRET: &str = "/services/T01/B01/CANARYcanary12345";

#[tokio::test(flavor = "multi_thread")]
async fn a_regression_is_told_to_a_webhook_from_a_variable_until_it_is_accepted() {
    let slack = MockServer::start().await;
    Mock::given(path(SECRET))
        .respond_with(ResponseTemplate::new(200))
        .mount(&slack)
        .await;
    let measured = script_test(
        "a",
        "echo chaintape-measure gas=$GAS; echo $HOOK",
        "measures.gas.minimum_previous_count = 1",
    );
    let project = Project::new(&format!(
        "[alerts.slack]\ndefault = '${{HOOK}}'\n{measured}"
    ));
    let test = |flags: &str, gas: &str, hook: &str| {
        let mut line = project.line(&format!("test -v {flags}"));
        run(line.env("GAS", gas).env("HOOK", slack.uri() + hook))
            .exits(0)
            .never_says("CANARY")
    };
    test("", "10", SECRET).never_says("regression");
    test("", "20", &format!("{SECRET}x"))
        .says("regression: gas is 20")
        .says("was not delivered");
    test("", "20", SECRET).says("sent 1 alert, and held back 0");
    test("", "20", SECRET).says("sent 0 alerts, and held back 1");
    test("--accept-measures", "20", SECRET);
    test("", "20", SECRET).never_says("regression");
}
