//! Measures in InfluxDB's line protocol, sent to a server on loopback, and their dashboard.

use chaintape_report::{grafana_dashboard, push_measures};
use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::runs::{Project, assert_has, script_test};

const TOKEN: &str = "CANARYcanary12345";

/// A server that answers so, and a project that pushes two points of one measure to it.
async fn measured(answer: ResponseTemplate) -> (MockServer, Project) {
    let server = MockServer::builder().start().await;
    Mock::given(path("/write"))
        .respond_with(answer)
        .mount(&server)
        .await;
    let script = "echo chaintape-measure gas=7; echo chaintape-measure gas=8.5";
    let configuration = format!(
        "[influxdb]\nurl = '{}'\ntoken = '{TOKEN}'\ndatabase = 'a&b'\ntags = {{ host = 'one two', test = 'forged' }}\n{}{}",
        server.uri(),
        script_test("it's a=b, c", script, ""),
        script_test("unmeasured", "true", "")
    );
    (server, Project::new(&configuration).await)
}

#[tokio::test]
async fn each_point_is_a_line_with_a_time_of_its_own_and_escaped_tags() {
    let (server, project) = measured(ResponseTemplate::new(204)).await;
    let mut report = project.run().await;
    report.tests[0].measures[0].taken_at = 1_700_000_000_000_000;
    let settings = project.suite.influxdb.as_ref().unwrap();
    assert_eq!(
        push_measures(&report, "bank\nx\\", settings).await.unwrap(),
        2
    );

    let requests = server.received_requests().await.unwrap();
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].url.query(), Some("db=a%26b"));
    assert_eq!(
        requests[0].headers["authorization"],
        format!("Token {TOKEN}")
    );
    let key = r"chaintape_gas,host=one\ two,project=bank\ x/,series=fixture,test=it's\ a\=b\,\ c";
    assert_eq!(
        String::from_utf8_lossy(&requests[0].body),
        format!("{key} value=7 1700000000000000000\n{key} value=8.5 1700000000000001000\n")
    );
}

#[tokio::test]
async fn a_refusal_is_an_error_without_the_token() {
    let refusal = ResponseTemplate::new(400).set_body_string(format!("no database for {TOKEN}"));
    let (_server, project) = measured(refusal).await;
    let settings = project.suite.influxdb.as_ref().unwrap();
    let error = push_measures(&project.run().await, "", settings)
        .await
        .unwrap_err()
        .to_string();
    assert_has(&error, &["400", "no database for"]);
    assert!(!error.contains("CANARY"), "{error}");
}

#[tokio::test]
async fn a_dashboard_has_a_graph_for_each_measure_and_quotes_names_in_its_query() {
    let (_server, project) = measured(ResponseTemplate::new(204)).await;
    let settings = project.suite.influxdb.as_ref().unwrap();
    let dashboard = grafana_dashboard(&project.run().await, "bank", settings);
    let panels = dashboard["panels"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(
            panels
                .iter()
                .map(|panel| json!([panel["type"], panel["title"]]))
        ),
        [json!(["row", "it's a=b, c"]), json!(["timeseries", "gas"])]
    );
    assert_has(
        panels[1]["targets"][0]["query"].as_str().unwrap(),
        &[r#"FROM "chaintape_gas" WHERE "test" = 'it\'s a=b, c' AND "project" = 'bank'"#],
    );
}
