//! Pushes measures to InfluxDB, and builds a Grafana dashboard that shows them.

use std::collections::BTreeSet;

use chaintape_core::{Headers, HttpRequest};
use chaintape_runner::{InfluxSettings, RunReport};
use serde_json::{Value, json};

use crate::{DeliveryError, delivery::post};

const LINES_AT_ONCE: usize = 5000;

/// Replaces backslashes and control characters, which the line protocol cannot safely hold in a
/// name.
fn plain(name: &str) -> String {
    name.replace('\\', "/").replace(char::is_control, " ")
}

fn escaped(name: &str, special: &str) -> String {
    plain(name)
        .chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// Pushes every point of the run's measures, and returns their number. Pushing the same run again
/// changes nothing.
pub async fn push_measures(
    report: &RunReport,
    project: &str,
    settings: &InfluxSettings,
) -> Result<usize, DeliveryError> {
    if report.tests.iter().all(|test| test.measures.is_empty()) {
        return Ok(0);
    }
    let settings = settings.expanded().map_err(|error| error.to_string())?;
    let mut lines = Vec::new();
    for (test, measure) in report
        .tests
        .iter()
        .flat_map(|test| test.measures.iter().map(move |measure| (test, measure)))
    {
        let own = [
            ("project", project),
            ("series", &measure.series),
            ("test", &test.name),
        ];
        let tags = settings
            .tags
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| own.iter().all(|(taken, _)| taken != name))
            .chain(own)
            .filter(|(_, value)| !value.is_empty());
        let tags: String = tags
            .map(|(name, value)| format!(",{}={}", escaped(name, ", ="), escaped(value, ", =")))
            .collect();
        let name = escaped(&format!("{}{}", settings.prefix, measure.name), ", ");
        lines.extend(
            measure
                .points
                .iter()
                .zip(measure.taken_at..)
                .map(|(value, at)| format!("{name}{tags} value={value} {at}000\n")),
        );
    }
    let path = format!(
        "/write?{}",
        url::form_urlencoded::Serializer::new(String::new())
            .append_pair("db", &settings.database)
            .finish()
    );
    for lines in lines.chunks(LINES_AT_ONCE) {
        let headers = Headers(vec![(
            "content-type".into(),
            "text/plain; charset=utf-8".into(),
        )]);
        post(
            &settings.upstream(),
            HttpRequest {
                headers,
                ..HttpRequest::post_json(&path, lines.concat())
            },
        )
        .await?;
    }
    Ok(lines.len())
}

/// A dashboard to import, with a row for each test and a graph for each of its measures.
pub fn grafana_dashboard(report: &RunReport, project: &str, settings: &InfluxSettings) -> Value {
    let mut panels = Vec::new();
    let mut top = 0;
    let mut add = |height: u32, mut panel: Value| {
        panel["id"] = json!(panels.len() + 1);
        panel["gridPos"] = json!({ "x": 0, "y": top, "w": 24, "h": height });
        panels.push(panel);
        top += height;
    };
    for test in report.tests.iter().filter(|test| !test.measures.is_empty()) {
        add(1, json!({ "type": "row", "title": test.name }));
        for name in test
            .measures
            .iter()
            .map(|measure| &measure.name)
            .collect::<BTreeSet<_>>()
        {
            let from = escaped(&format!("{}{name}", settings.prefix), "\"");
            let test = escaped(&test.name, "'");
            let project = escaped(project, "'");
            let query = format!(
                "SELECT MEAN(\"value\") FROM \"{from}\" WHERE \"test\" = '{test}' AND \"project\" = '{project}' AND $timeFilter \
                 GROUP BY time($__interval), \"series\" fill(none)"
            );
            add(
                8,
                json!({
                    "type": "timeseries", "title": name, "datasource": settings.data_source,
                    "fieldConfig": { "defaults": { "unit": if name == "duration" { "s" } else { "short" } }, "overrides": [] },
                    "targets": [{ "refId": "A", "query": query, "rawQuery": true, "resultFormat": "time_series", "alias": "$tag_series" }],
                }),
            );
        }
    }
    let uid: String = "chaintape-"
        .chars()
        .chain(project.chars().filter(char::is_ascii_alphanumeric))
        .take(40)
        .collect();
    let title = format!("chaintape {project}");
    json!({ "uid": uid.trim_end_matches('-'), "title": title.trim_end(), "schemaVersion": 30, "time": { "from": "now-30d", "to": "now" }, "panels": panels })
}
