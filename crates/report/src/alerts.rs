//! Slack alerts to the owners of tests, about regressions and failures of long-running tests.

use std::collections::{BTreeMap, HashSet};

use chaintape_core::{
    HttpRequest,
    text::{printable_lines, shorten},
};
use chaintape_runner::{Owners, RunReport, Suite, TestResult, Upstream};
use chaintape_store::Store;
use serde_json::json;

use crate::{DeliveryError, delivery::post};

const MAX_CHARACTERS: usize = 1000;
const MAX_LINES: usize = 20;

/// The outcome of sending a run's alerts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Alerted {
    /// The number of alerts that were delivered.
    pub sent: usize,
    /// The number of alerts that were not sent, because of a limit or a webhook that had failed.
    pub held_back: usize,
    /// The reason for each failed delivery. These hold no API key.
    pub problems: Vec<String>,
}

/// The alerts for one test, each as a topic and a text. Repeats are limited by topic, so that one
/// alert never silences another.
fn alerts_of(test: &TestResult, is_long: bool) -> Vec<(String, String)> {
    let regressions = test.measures.iter().filter(|measure| measure.is_regression);
    let news: Vec<_> = regressions
        .map(|measure| {
            (
                format!("measure {}", measure.name),
                format!("regression: {measure}"),
            )
        })
        .collect();
    if news.is_empty() && is_long && test.outcome.is_problem() {
        return vec![(
            "outcome".into(),
            format!(
                "{}: {}",
                test.outcome,
                test.reason.as_deref().unwrap_or_default()
            ),
        )];
    }
    news
}

/// The JSON of a Slack message: shortened, and with nothing that Slack would take for a link or a
/// mention.
fn message(project: &str, test: &str, news: &str) -> String {
    let whole = printable_lines(format!("{project} {test}\n{news}").trim_start());
    let lines = whole.lines().take(MAX_LINES).collect::<Vec<_>>().join("\n");
    let text = format!(
        "{}{}",
        shorten(&lines, MAX_CHARACTERS),
        if lines.len() < whole.len() {
            "\n[...]"
        } else {
            ""
        }
    );
    json!({ "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false }).to_string()
}

/// Sends one alert to a Slack webhook, with `news` as its text under the project and the subject.
pub async fn send_alert(
    webhook: &Upstream,
    project: &str,
    subject: &str,
    news: &str,
) -> Result<(), DeliveryError> {
    post(
        webhook,
        HttpRequest::post_json("", message(project, subject, news)),
    )
    .await
}

/// Sends the alerts of a run. The store remembers those that were delivered, and only those count
/// against a limit.
pub async fn send_alerts(report: &RunReport, suite: &Suite, store: Option<&Store>) -> Alerted {
    let settings = &suite.alerts;
    let mut alerted = Alerted::default();
    let webhooks = settings.webhooks().collect::<BTreeMap<_, _>>();
    let now = jiff::Timestamp::now().as_second();
    let long: HashSet<_> = suite
        .tests
        .iter()
        .filter(|test| !test.measures.is_empty())
        .map(|test| &test.name)
        .collect();
    let mut broken = Vec::new();
    for test in report.tests.iter().filter(|_| !webhooks.is_empty()) {
        let news = alerts_of(test, long.contains(&test.name));
        let mut owners: Vec<_> = test
            .owners
            .iter()
            .map(|owner| {
                if webhooks.contains_key(&**owner) {
                    owner
                } else {
                    Owners::DEFAULT
                }
            })
            .collect();
        owners.extend(test.owners.is_empty().then_some(Owners::DEFAULT));
        owners.sort_unstable();
        owners.dedup();
        for owner in owners.into_iter().filter(|_| !news.is_empty()) {
            let Some(webhook) = webhooks.get(owner) else {
                alerted.problems.push(format!(
                    "nobody is alerted of `{}`: [alerts.slack] has no `default`",
                    test.name
                ));
                continue;
            };
            let sent_before = alerted.sent;
            for (subject, text) in &news {
                let topic = json!([owner, test.name, subject]).to_string();
                // If the store cannot be read, the alert is sent: one too many is better than none.
                let last = if let Some(store) = store {
                    store
                        .last_alert(&suite.project, &topic)
                        .await
                        .ok()
                        .flatten()
                } else {
                    None
                };
                let is_over_a_limit = alerted.sent >= settings.max_total
                    || alerted.sent - sent_before >= settings.max_by_test;
                if is_over_a_limit
                    || broken.contains(&owner)
                    || last.is_some_and(|last| now - last < settings.period.into())
                {
                    alerted.held_back += 1;
                } else if let Err(cause) =
                    send_alert(webhook, &suite.project, &test.name, text).await
                {
                    alerted
                        .problems
                        .push(format!("the alert to {owner} was not delivered: {cause}"));
                    broken.push(owner);
                } else {
                    alerted.sent += 1;
                    if let Some(store) = store
                        && let Err(error) = store.note_alert(&suite.project, &topic, now).await
                    {
                        alerted
                            .problems
                            .push(format!("the alert to {owner} may be repeated: {error}"));
                    }
                }
            }
        }
    }
    alerted
}
