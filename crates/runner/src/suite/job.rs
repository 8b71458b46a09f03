//! Splitting tests over machines.

use std::{cmp::Reverse, collections::BinaryHeap, env, fmt, ops::RangeInclusive, str::FromStr};

use chaintape_core::ParseError;
use serde::{Deserialize, Serialize};

/// One of several CI jobs that share the work of a run, written `I/N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// The number of this job, from 1.
    pub index: usize,
    /// The number of jobs.
    pub count: usize,
}

/// The place of a run in a CI pipeline: its leg, and its try. Only a later try of the same leg
/// replaces a failure.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// The leg, such as one row of a matrix, as far as the CI tells them apart.
    pub leg: String,
    /// The number of the try, which is higher for a later one.
    pub number: u64,
}

impl Attempt {
    /// Reads `CHAINTAPE_LEG` and `CHAINTAPE_RUN_ATTEMPT`, or else GitHub's or GitLab's variables.
    pub fn from_env() -> Self {
        let first = |names: [&str; 3]| {
            names
                .into_iter()
                .find_map(|name| env::var(name).ok())
                .unwrap_or_default()
        };
        let number = first(["CHAINTAPE_RUN_ATTEMPT", "GITHUB_RUN_ATTEMPT", "CI_JOB_ID"])
            .parse()
            .unwrap_or_default();
        Self {
            leg: first(["CHAINTAPE_LEG", "GITHUB_JOB", "CI_JOB_NAME"]),
            number,
        }
    }
}

impl Job {
    /// Parses `I/N`, `gitlab` for a job of GitLab's `parallel`, or `kubernetes/N` for a pod of an
    /// Indexed Job of N.
    pub fn resolve(text: &str) -> Result<Self, ParseError> {
        let number = |name: &str, platform: &str| {
            let value = env::var(name)
                .ok()
                .and_then(|value| value.trim().parse::<usize>().ok());
            value.ok_or_else(|| format!("{name} is not a number here; it is set in {platform}"))
        };
        let written = match text.split_once('/').unwrap_or((text, "")) {
            ("gitlab", "") => {
                format!(
                    "{}/{}",
                    number("CI_NODE_INDEX", "a job with `parallel`")?,
                    number("CI_NODE_TOTAL", "GitLab")?
                )
            }
            ("kubernetes", count) => format!(
                "{}/{count}",
                number(
                    "JOB_COMPLETION_INDEX",
                    "a Job with `completionMode: Indexed`"
                )?
                .saturating_add(1)
            ),
            _ => text.into(),
        };
        written.parse().map_err(|cause| {
            format!("{cause}, or `gitlab`, or `kubernetes/N`, but this is {written}").into()
        })
    }

    /// Returns this job's part of a range, or `None` if there are too few blocks for it to get one.
    pub fn blocks(self, all: &RangeInclusive<u64>) -> Option<RangeInclusive<u64>> {
        let first = u128::from(*all.start());
        let length = u128::from(all.end().checked_sub(*all.start())?) + 1;
        let border =
            |jobs: usize| Some(first + (length * jobs as u128).checked_div(self.count as u128)?);
        let start = border(self.index.checked_sub(1)?)?;
        let end = border(self.index)?;
        Some(start.try_into().ok()?..=end.checked_sub(1)?.try_into().ok()?)
            .filter(|own| !own.is_empty())
    }

    /// Returns, for each name and weight, whether the test belongs to this job.
    ///
    /// The tests are dealt out heaviest first, each to the job with the least load. Only integers
    /// are used, and ties go by name, so every machine computes the same split.
    pub fn share(self, tests: &[(&str, u64)]) -> Vec<bool> {
        let mut order: Vec<_> = (0..tests.len()).collect();
        order.sort_unstable_by_key(|&index| (Reverse(tests[index].1), tests[index].0));
        let mut jobs: BinaryHeap<_> = (1..=self.count.min(tests.len()))
            .map(|job| Reverse((0u128, job)))
            .collect();
        let mut is_ours = vec![false; tests.len()];
        for index in order {
            if let Some(mut lightest) = jobs.peek_mut() {
                let Reverse((load, job)) = &mut *lightest;
                *load += u128::from(tests[index].1.max(1));
                is_ours[index] = *job == self.index;
            }
        }
        is_ours
    }
}

impl FromStr for Job {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let job = text.split_once('/').and_then(|(index, count)| {
            Some(Self {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        });
        job.filter(|job| (1..=job.count).contains(&job.index))
            .ok_or_else(|| "expected I/N with I from 1 to N, such as 2/5".into())
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
