//! Alerts, sent to webhooks on loopback.

use chaintape_backtest::Conclusion;
use chaintape_report::{Alerted, send_alert, send_alerts};
use chaintape_runner::Upstream;
use serde_json::Value;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::runs::{Project, assert_has, script_test};

const SECRET: &str = "/services/T01/B01/CANARYcanary12345";

/// A webhook that answers 404 until it is opened.
struct Slack(MockServer);

impl Slack {
    async fn closed() -> Self {
        Self(MockServer::builder().start().await)
    }

    /// Forgets what it has refused.
    async fn open(&self) {
        self.0.reset().await;
        Mock::given(path(SECRET))
            .respond_with(ResponseTemplate::new(200))
            .mount(&self.0)
            .await;
    }

    async fn start() -> Self {
        let slack = Self::closed().await;
        slack.open().await;
        slack
    }

    fn url(&self) -> String {
        self.0.uri() + SECRET
    }

    async fn alerts(&self) -> Vec<String> {
        let requests = self.0.received_requests().await.unwrap();
        let bodies = requests
            .iter()
            .map(|request| request.body_json::<Value>().unwrap());
        bodies
            .map(|body| body["text"].as_str().unwrap().into())
            .collect()
    }
}

fn alerted(sent: usize, held_back: usize) -> Alerted {
    Alerted {
        sent,
        held_back,
        problems: Vec::new(),
    }
}

#[tokio::test]
async fn a_slowed_test_alerts_its_owner_once_and_a_steady_one_never() {
    let owner = Slack::closed().await;
    let others = Slack::start().await;
    let configuration = [
        format!(
            "[alerts.slack]\nlending = '{}'\ndefault = '{}'\n",
            owner.url(),
            others.url()
        ),
        script_test(
            "slowed <!channel>",
            "echo chaintape-measure seconds=$(cat seconds)",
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
    ];
    let project = Project::new(&configuration.concat()).await;
    let test = async |seconds, gas| {
        project.write("seconds", seconds);
        project.write("gas", gas);
        let report = project.run().await;
        assert_eq!(report.conclusion(), Conclusion::Holds);
        let alerted = send_alerts(&report, &project.suite, Some(&project.store)).await;
        (report.tests[0].note.clone().unwrap_or_default(), alerted)
    };
    for seconds in ["9", "10", "11", "12"] {
        assert_eq!(test(seconds, "5").await, (String::new(), alerted(0, 0)));
    }

    // An alert that did not arrive silences nothing.
    let problem = &test("20", "5").await.1.problems[0];
    assert_has(problem, &["was not delivered", "404"]);
    assert!(!problem.contains("CANARY"), "{problem}");
    owner.open().await;
    for _ in 0..12 {
        let (note, _) = test("20", "5").await;
        assert_has(
            &note,
            &["seconds is 20, against 10.5 over the last 4 points (+90.5%"],
        );
    }
    let alerts = owner.alerts().await;
    assert!(
        matches!(&alerts[..], [only] if only.starts_with("slowed &lt;!channel&gt;\nregression: seconds is 20")),
        "{alerts:?}"
    );

    assert_eq!(test("20", "7").await.1, alerted(1, 1));
    assert_eq!(owner.alerts().await.len(), 2);
    assert_eq!(others.alerts().await.len(), 0);
}

#[tokio::test]
async fn the_limits_of_a_run_count_and_a_long_test_that_fails_alerts() {
    let slack = Slack::start().await;
    let long = ["a", "b", "c"].map(|name| script_test(name, "false", "measures.duration = {}"));
    let project = Project::new(&format!(
        "[alerts]\nmax_total = 2\nslack.default = '{}'\n{}{}",
        slack.url(),
        long.concat(),
        script_test("short", "false", "")
    ))
    .await;
    for expected in [alerted(2, 1), alerted(1, 2)] {
        let report = project.run().await;
        assert_eq!(
            send_alerts(&report, &project.suite, Some(&project.store)).await,
            expected
        );
    }
    assert_eq!(
        slack.alerts().await,
        ["a", "b", "c"].map(|name| format!("{name}\nfailed: sh exited with 1"))
    );
}

#[tokio::test]
async fn a_test_whose_owner_has_no_webhook_is_a_problem_and_not_silence() {
    let slack = Slack::start().await;
    let test = script_test("a", "false", "measures.duration = {}");
    let project = Project::new(&format!(
        "[alerts.slack]\nlending = '{}'\n{test}",
        slack.url()
    ))
    .await;
    let alerted = send_alerts(&project.run().await, &project.suite, None).await;
    assert_has(&alerted.problems.concat(), &["nobody is alerted of `a`"]);
    assert_eq!(slack.alerts().await.len(), 0);
}

#[tokio::test]
async fn a_long_alert_is_cut_and_holds_no_link_or_control_character() {
    let slack = Slack::start().await;
    let webhook = Upstream {
        url: Some(slack.url()),
        ..Upstream::default()
    };
    let news = "<x|y> & \x1b[2J\n".repeat(500);
    send_alert(&webhook, "bank", "vault", &news).await.unwrap();
    let line = "&lt;x|y&gt; &amp; \\u{1b}[2J\n";
    assert_eq!(
        slack.alerts().await,
        [format!("bank vault\n{}[...]", line.repeat(19))]
    );
}
