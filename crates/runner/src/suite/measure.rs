//! Numbers that a test emits, and how a regression is found in them.
//!
//! Each point is stored with a status. The baseline is the mean or median of the latest points,
//! back to the last accepted one at most. Points of regressions and of failed tests are left out. A
//! run has regressed if it is worse than the baseline by more than the margin.

use std::{collections::BTreeMap, fmt};

use chaintape_store::{MeasureRow, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::values::Pattern;

const USUAL: &str = "usual";
/// The status of the point from which the baseline starts afresh.
const ACCEPTED: &str = "accepted";
/// The status of a regression's points. They are left out of the baseline, which would otherwise
/// creep up to them.
const REGRESSED: &str = "regressed";
const FAILED: &str = "failed";

/// How one measure is judged.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub(crate) pattern: Option<Pattern>,
    margin: f64,
    previous_count: u16,
    minimum_previous_count: u16,
    check: Statistic,
    better: Direction,
    on_regression: Consequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Statistic {
    Mean,
    Median,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Lower,
    Higher,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Consequence {
    Alert,
    Fail,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            pattern: None,
            margin: 0.2,
            previous_count: 10,
            minimum_previous_count: 3,
            check: Statistic::Mean,
            better: Direction::Lower,
            on_regression: Consequence::Alert,
        }
    }
}

/// What one run of a test measured. It displays as its comparison with the baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measure {
    /// The name of the measure.
    pub name: String,
    /// The mode, and the job if the test is split. Only points of one series are compared.
    pub series: String,
    /// The time of the first point, in microseconds since 1970. Each further point is stored a
    /// microsecond later.
    pub taken_at: i64,
    /// All values that the test emitted under this name.
    pub points: Vec<f64>,
    /// The mean or median of the points.
    pub value: f64,
    /// The same statistic of earlier points, if there are enough.
    pub baseline: Option<f64>,
    /// The number of those earlier points.
    pub baseline_points: usize,
    /// The fraction of the baseline by which the value may be worse.
    pub margin: f64,
    /// Whether the value is worse than the margin allows.
    pub is_regression: bool,
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            value,
            baseline_points,
            margin,
            ..
        } = self;
        let short = |number: f64| {
            if number.abs() < 0.01 {
                number.to_string()
            } else {
                ((number * 1e4).round() / 1e4).to_string()
            }
        };
        let Some(baseline) = self.baseline else {
            return write!(f, "{name} is {}, with no baseline yet", short(*value));
        };
        let change = if baseline == 0.0 {
            String::new()
        } else {
            format!("{:+.1}%, and ", (value - baseline) / baseline.abs() * 100.0)
        };
        write!(
            f,
            "{name} is {}, against {} over the last {baseline_points} points ({change}the margin is {}%)",
            short(*value),
            short(baseline),
            short(margin * 100.0)
        )
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

impl Rule {
    pub(crate) fn check_all(rules: &BTreeMap<String, Self>) -> Result<(), String> {
        rules.iter().try_for_each(|(name, rule)| match rule {
            _ if !is_name(name) => Err(format!(
                "the measure `{name}` needs a name of letters, digits and `_.-`"
            )),
            Self { margin, .. } if !(0.0..=1000.0).contains(margin) => {
                Err(format!("the margin of `{name}` is a share, such as 0.2"))
            }
            _ if !(1..=rule.previous_count).contains(&rule.minimum_previous_count) => Err(format!(
                "minimum_previous_count of `{name}` must be from 1 to its previous_count"
            )),
            Self {
                pattern: Some(pattern),
                ..
            } if pattern.0.captures_len() != 2 => Err(format!(
                "the pattern of `{name}` needs one group, around the number"
            )),
            _ => Ok(()),
        })
    }

    pub(crate) fn fails(&self) -> bool {
        self.on_regression == Consequence::Fail
    }

    /// Returns the mean or median of `points`, which must not be empty.
    fn statistic(&self, points: &[f64]) -> f64 {
        let mut sorted = points.to_vec();
        sorted.sort_by(f64::total_cmp);
        let counted = if self.check == Statistic::Median {
            &sorted[(sorted.len() - 1) / 2..=sorted.len() / 2]
        } else {
            &sorted
        };
        // Summing offsets from the least point keeps the mean of equal points exact.
        counted[0]
            + counted
                .iter()
                .map(|point| (point - counted[0]) / counted.len() as f64)
                .sum::<f64>()
    }

    pub(crate) fn measure(&self, name: String, series: String, points: Vec<f64>) -> Measure {
        let taken_at = jiff::Timestamp::now().as_microsecond();
        let value = self.statistic(&points);
        Measure {
            name,
            series,
            taken_at,
            points,
            value,
            baseline: None,
            baseline_points: 0,
            margin: self.margin,
            is_regression: false,
        }
    }

    fn compare(&self, measure: &mut Measure, earlier: &[f64]) {
        measure.baseline_points = earlier.len();
        measure.baseline =
            (earlier.len() >= self.minimum_previous_count.into()).then(|| self.statistic(earlier));
        let sign = if self.better == Direction::Lower {
            1.0
        } else {
            -1.0
        };
        measure.is_regression = measure.baseline.is_some_and(|baseline| {
            sign * (measure.value - baseline) > baseline.abs() * self.margin
        });
    }
}

/// How a run's points relate to the baseline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BaselineUse {
    Compared,
    Accepted,
    /// The test failed, so its points may cover only part of its work, and never count.
    Excluded,
}

impl Measure {
    fn row(&self, project: &str, test: &str, place: usize, standing: &str) -> MeasureRow {
        let value = self.points.get(place).copied().unwrap_or_default();
        MeasureRow {
            project: project.into(),
            test: test.into(),
            name: self.name.clone(),
            series: self.series.clone(),
            taken_at: self.taken_at + place as i64,
            value,
            standing: standing.into(),
        }
    }

    /// Returns up to `limit` of the latest stored points, oldest first, each with whether it was a
    /// regression.
    pub async fn history(
        &self,
        store: &Store,
        project: &str,
        test: &str,
        limit: i64,
    ) -> Result<Vec<(f64, bool)>, StoreError> {
        let rows = store
            .latest_measures(
                &self.row(project, test, 0, ""),
                &[USUAL, ACCEPTED, REGRESSED],
                limit,
            )
            .await?;
        Ok(rows
            .iter()
            .rev()
            .map(|row| (row.value, row.standing == REGRESSED))
            .collect())
    }

    /// Compares the measure with its baseline, and then stores its points.
    pub(crate) async fn keep(
        &mut self,
        rule: &Rule,
        baseline_use: BaselineUse,
        store: &Store,
        project: &str,
        test: &str,
    ) -> Result<(), StoreError> {
        if baseline_use == BaselineUse::Compared {
            // Take whole runs, since the last points of a run need not be typical of it.
            let wanted =
                usize::from(rule.previous_count).next_multiple_of(self.points.len().max(1));
            let rows = store
                .latest_measures(
                    &self.row(project, test, 0, ""),
                    &[USUAL, ACCEPTED],
                    wanted as i64,
                )
                .await?;
            let since_accepted = rows
                .iter()
                .position(|row| row.standing == ACCEPTED)
                .map_or(rows.len(), |place| place + 1);
            rule.compare(
                self,
                &rows[..since_accepted]
                    .iter()
                    .map(|row| row.value)
                    .collect::<Vec<_>>(),
            );
        }
        let standing = |place| match baseline_use {
            BaselineUse::Excluded => FAILED,
            BaselineUse::Accepted if place == 0 => ACCEPTED,
            _ if self.is_regression => REGRESSED,
            _ => USUAL,
        };
        store
            .add_measures(
                (0..self.points.len())
                    .map(|place| self.row(project, test, place, standing(place)))
                    .collect(),
            )
            .await
    }
}

#[test]
fn a_regression_is_worse_than_the_baseline_by_more_than_the_margin() {
    let judge = |rule: &Rule, now: &[f64], earlier: &[f64]| {
        let mut measure = rule.measure("m".into(), String::new(), now.to_vec());
        rule.compare(&mut measure, earlier);
        measure.baseline.map(|_| measure.is_regression)
    };
    let usual = Rule::default();
    let median = Rule {
        check: Statistic::Median,
        ..Rule::default()
    };
    assert_eq!(
        [&[120.0][..], &[120.1], &[1.0]].map(|now| judge(&usual, now, &[90.0, 100.0, 110.0])),
        [Some(false), Some(true), Some(false)]
    );
    assert_eq!(judge(&usual, &[999.0], &[1.0, 1.0]), None);
    assert_eq!(
        [&usual, &median].map(|rule| judge(rule, &[10.0, 10.0, 90.0], &[10.0; 3])),
        [Some(true), Some(false)]
    );
    assert_eq!(judge(&usual, &[-9.0], &[-10.0; 3]), Some(false));
    assert_eq!(
        judge(
            &Rule {
                better: Direction::Higher,
                ..Rule::default()
            },
            &[79.0],
            &[100.0; 3]
        ),
        Some(true)
    );
    assert_eq!(
        judge(
            &Rule {
                margin: 0.0,
                ..Rule::default()
            },
            &[0.1],
            &[0.1; 7]
        ),
        Some(false)
    );
}
