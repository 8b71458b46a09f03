//! Splitting tests over machines.

use std::{cmp::Reverse, collections::BinaryHeap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// One of several shares of a selection, written `I/N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// From 1.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

impl Job {
    /// For each name and weight, whether it is this job's: heaviest first, each goes to the job that has least.
    ///
    /// Only integers are used, and ties go by name, so every machine gets the same split.
    pub fn share(self, tests: &[(&str, u64)]) -> Vec<bool> {
        let mut order: Vec<_> = (0..tests.len()).collect();
        order.sort_unstable_by_key(|&index| (Reverse(tests[index].1), tests[index].0));
        let mut jobs: BinaryHeap<_> = (1..=self.count.min(tests.len())).map(|job| Reverse((0u128, job))).collect();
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
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let job = text
            .split_once('/')
            .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }));
        job.filter(|job| (1..=job.count).contains(&job.index)).ok_or("expected I/N with I from 1 to N, such as 2/5")
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
