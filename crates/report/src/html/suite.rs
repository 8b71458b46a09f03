//! The page of a run of tests.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use chaintape_core::text::{printable, printable_lines};
use chaintape_runner::{RunReport, TestResult};
use chaintape_store::{Store, StoreError};
use maud::{Markup, html};

use super::{Page, filters, tile};
use crate::{
    describe_runs,
    suite_text::{OUTCOMES, by_owner, count_outcomes, heading, summary},
};

const POINTS_IN_A_TREND: u8 = 30;

/// The values of a trend, oldest first, each with whether it was a regression.
type Points = Vec<(f64, bool)>;

/// The latest durations and measures of a run's tests.
#[derive(Debug, Default)]
pub struct Trends {
    durations: BTreeMap<String, Points>,
    /// The points of each measure, by the names of its test, itself and its series.
    measures: BTreeMap<[String; 3], Points>,
}

impl Trends {
    /// Reads the trends of the tests in `report` from the store.
    pub async fn load(
        report: &RunReport,
        store: &Store,
        project: &str,
    ) -> Result<Self, StoreError> {
        let mut trends = Self::default();
        for (test, passes) in store
            .latest_passes(project, POINTS_IN_A_TREND.into())
            .await?
        {
            let seconds = passes
                .iter()
                .rev()
                .map(|&(milliseconds, _)| (milliseconds as f64 / 1000.0, false));
            trends.durations.insert(test, seconds.collect());
        }
        for test in &report.tests {
            for measure in &test.measures {
                let points = measure
                    .history(store, project, &test.name, POINTS_IN_A_TREND.into())
                    .await?;
                trends.measures.insert(
                    [&test.name, &measure.name, &measure.series].map(String::clone),
                    points,
                );
            }
        }
        Ok(trends)
    }
}

fn sparkline(points: Option<&Points>, what: &str) -> Markup {
    let Some(points) = points.filter(|points| points.len() > 1) else {
        return html! { span.trend {} };
    };
    // The axis includes zero, so that noise looks small.
    let (least, most) = points
        .iter()
        .fold((0f64, 0f64), |(least, most), (value, _)| {
            (least.min(*value), most.max(*value))
        });
    let x = |place: usize| 3 + place * 114 / (points.len() - 1);
    let y = |value: f64| {
        (21.0 - 18.0 * (value - least) / (most - least).max(f64::MIN_POSITIVE)).round()
    };
    let path: Vec<_> = points
        .iter()
        .enumerate()
        .map(|(place, (value, _))| format!("{},{}", x(place), y(*value)))
        .collect();
    let values: Vec<_> = points.iter().map(|(value, _)| value.to_string()).collect();
    html! {
        svg.trend viewBox="0 0 120 24" role="img" {
            title { (printable(what)) ", oldest first: " (values.join(", ")) }
            polyline points=(path.join(" ")) {}
            @for (place, (value, is_regression)) in points.iter().enumerate() {
                @if *is_regression { circle.failed cx=(x(place)) cy=(y(*value)) r="3" {} }
            }
        }
    }
}

/// Renders a failure's reason, and colours the lines of a snapshot's diff.
fn reason(text: &str) -> Markup {
    let text = printable_lines(text);
    let (start, diff) = text.split_at(text.find("\n--- snapshot\n").unwrap_or(text.len()));
    let class = |line: &str| {
        [('+', "added"), ('-', "removed")]
            .into_iter()
            .find(|(sign, _)| line.starts_with(*sign))
    };
    html! { pre { (start) @for line in diff.lines() { span class=[class(line).map(|(_, class)| class)] { (line) } "\n" } } }
}

fn result(test: &TestResult, trends: &Trends) -> Markup {
    let has_regression = test.measures.iter().any(|measure| measure.is_regression);
    html! {
        details.test data-outcome=(test.outcome) open[test.outcome.is_problem() || has_regression] {
            summary {
                span class={ "badge " (test.outcome) } { (test.outcome) }
                span.name { (printable(&test.name)) }
                (sparkline(trends.durations.get(&test.name), "seconds of its latest passes"))
                span.time { (format!("{:.2} s", test.milliseconds as f64 / 1000.0)) }
            }
            p.quiet { (printable(&test.file)) " · " (printable(&test.tags.join(", "))) }
            @if let Some(text) = &test.reason { (reason(text)) }
            @if let Some(note) = &test.note { p { (printable(note)) } }
            @if !test.checks.is_empty() { pre { (printable_lines(&describe_runs(&test.checks, &str::to_owned).join("\n"))) } }
            @for measure in &test.measures {
                p.measure.failed[measure.is_regression] {
                    (sparkline(trends.measures.get(&[&test.name, &measure.name, &measure.series].map(String::clone)), &measure.name))
                    (printable(&measure.to_string()))
                }
            }
            @if !test.output.is_empty() { details { summary { "Output" } pre { (printable_lines(&test.output)) } } }
        }
    }
}

/// Writes the verdict, and each owner's results with their diffs, durations and measures.
pub fn write_suite_html(
    report: &RunReport,
    trends: &Trends,
    out: &mut dyn Write,
) -> io::Result<()> {
    let outcomes = OUTCOMES.map(|outcome| outcome.to_string());
    let body = html! {
        @if let Some(reason) = &report.interruption { p.caveat { b { "INCOMPLETE" } " " (printable(reason)) } }
        @if let Some(reason) = report.objection() { p.caveat { b { "FAILED" } " " (printable(&reason)) } }
        dl.tiles { @for (name, outcome) in outcomes.iter().zip(OUTCOMES) { (tile(name, report.count(outcome) as u64, name)) } }
        div.filters { (filters("name, tag or reason", &outcomes)) }
        @for (owner, tests) in by_owner(report) {
            section.owner {
                h2 { (printable(owner)) " " span.quiet { (count_outcomes(tests.iter().copied())) } }
                @for test in tests { (result(test, trends)) }
            }
        }
    };
    let title = &format!(
        "Tests of {}, in {:.1} s",
        printable(&report.started_at),
        report.milliseconds as f64 / 1000.0
    );
    Page {
        title,
        heading: heading(report.conclusion()),
        verdict: &summary(report),
        body,
        script: include_str!("suite.js"),
    }
    .write(out)
}
