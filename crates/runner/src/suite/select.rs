//! Choosing the tests of a run.

use std::{collections::BTreeSet, path::Path};

use chaintape_core::text::suggest;
use regex::Regex;
use sha2::{Digest, Sha256};

use crate::{Expression, Job, Records, Suite, Test};

/// What to run. Repeats of one positive filter are alternatives; everything else must hold together.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Expressions of the selection language.
    pub expressions: Vec<Expression>,
    /// Keeps the tests whose file ends with one of these paths.
    pub files: Vec<String>,
    /// Drops the tests whose file ends with one of these paths.
    pub not_files: Vec<String>,
    /// Keeps the tests with one of these names.
    pub titles: Vec<String>,
    /// Drops the tests with one of these names.
    pub not_titles: Vec<String>,
    /// Keeps the tests whose name or file matches one of these patterns.
    pub matches: Vec<Regex>,
    /// Drops the tests whose name or file matches one of these patterns.
    pub not_matches: Vec<Regex>,
    /// Whether to ignore the suite's `default_filter`.
    pub ignore_default_filter: bool,
    /// Keeps only this job's share of the tests that pass the filters.
    pub job: Option<Job>,
    /// The number of tests to drop from the start of that share.
    pub skip: usize,
    /// The most tests to keep after that.
    pub only: Option<usize>,
}

/// The outcome of a [`Selection`].
#[derive(Debug, Clone, Default)]
pub struct Selected<'a> {
    /// The tests, in the order that they are declared.
    pub tests: Vec<&'a Test>,
    /// The number of tests that matched, but were left out by the `default_filter`.
    pub held_back: usize,
    /// The job whose share this is.
    pub job: Option<Job>,
    /// A digest that is equal on every machine that splits the same tests by the same records.
    pub digest: String,
    /// A warning for each tag, title and file that no test has.
    pub warnings: Vec<String>,
}

impl Selection {
    /// Selects tests of the suite. `records` balance the jobs.
    pub fn apply<'a>(&self, suite: &'a Suite, records: &Records) -> Selected<'a> {
        let matching: Vec<_> = suite
            .tests
            .iter()
            .filter(|test| self.admits(test, records))
            .collect();
        let asked_tags: BTreeSet<_> = self
            .expressions
            .iter()
            .flat_map(|expression| expression.tags())
            .filter(|(_, is_wanted)| *is_wanted)
            .map(|(tag, _)| tag)
            .collect();
        let is_due = |test: &&Test| {
            let Some(filter) = suite
                .default_filter
                .as_ref()
                .filter(|_| !self.ignore_default_filter)
            else {
                return true;
            };
            // Asking for a tag lifts the filter's objection to that tag, and to no other.
            self.titles.contains(&test.name)
                || filter.holds(test, records)
                || filter.holds_without(test, records, &asked_tags)
        };
        let mut tests: Vec<_> = matching.iter().copied().filter(is_due).collect();
        let names_tests =
            !(asked_tags.is_empty() && self.files.is_empty() && self.matches.is_empty())
                || self.expressions.iter().any(Expression::compares);
        if tests.is_empty() && names_tests {
            tests.clone_from(&matching);
        }
        let held_back = matching.len() - tests.len();

        let (split, whole): (Vec<&Test>, Vec<_>) =
            tests.iter().partition(|test| test.kind.splits());
        let weights: Vec<_> = whole
            .iter()
            .map(|test| (test.name.as_str(), records.of(&test.name).milliseconds))
            .collect();
        // The parts of a split test fit together only if every job has the same definition.
        let definitions: Vec<_> = split.iter().map(|test| (&test.name, &test.kind)).collect();
        let inputs = (
            weights.iter().collect::<BTreeSet<_>>(),
            definitions,
            self.skip,
            self.only,
        );
        let digest = format!("{:x}", Sha256::digest(format!("{inputs:?}")))[..12].to_owned();
        if let Some(job) = self.job {
            let mut is_ours = job.share(&weights).into_iter();
            tests.retain(|test| test.kind.splits() || is_ours.next() == Some(true));
        }
        let tests = tests
            .into_iter()
            .skip(self.skip)
            .take(self.only.unwrap_or(usize::MAX))
            .collect();
        Selected {
            tests,
            held_back,
            job: self.job,
            digest,
            warnings: self.unknown_names(suite),
        }
    }

    fn admits(&self, test: &Test, records: &Records) -> bool {
        fn filter<T>(wanted: &[T], unwanted: &[T], has: impl Fn(&T) -> bool) -> bool {
            (wanted.is_empty() || wanted.iter().any(&has)) && !unwanted.iter().any(has)
        }
        filter(&self.files, &self.not_files, |file| is_in(test, file))
            && filter(&self.titles, &self.not_titles, |title| *title == test.name)
            && filter(&self.matches, &self.not_matches, |pattern| {
                pattern.is_match(&test.name) || pattern.is_match(&test.file)
            })
            && self
                .expressions
                .iter()
                .all(|expression| expression.holds(test, records))
    }

    fn unknown_names(&self, suite: &Suite) -> Vec<String> {
        let tags: BTreeSet<_> = suite
            .tests
            .iter()
            .flat_map(|test| &test.tags)
            .map(String::as_str)
            .collect();
        let named_tags = self
            .expressions
            .iter()
            .flat_map(|expression| expression.tags())
            .map(|(tag, _)| tag);
        let titles = || suite.tests.iter().map(|test| &test.name);
        let unknown_tags = named_tags
            .filter(|tag| !tags.contains(tag))
            .map(|tag| format!("no test has the tag `{tag}`{}", suggest(tag, &tags)));
        let unknown_titles = self
            .titles
            .iter()
            .chain(&self.not_titles)
            .filter(|title| titles().all(|name| name != *title));
        let unknown_files = self
            .files
            .iter()
            .chain(&self.not_files)
            .filter(|file| !suite.tests.iter().any(|test| is_in(test, file)));
        let idle_tags = suite.owners.idle_tags(&tags);
        // A default filter may name a tag that no test has yet, so only a likely typo gets a
        // warning.
        let mistyped = suite
            .default_filter
            .iter()
            .flat_map(Expression::tags)
            .filter_map(|(tag, _)| {
                let hint = Some(suggest(tag, &tags))
                    .filter(|hint| !tags.contains(tag) && hint.contains("did you mean"))?;
                Some(format!(
                    "the default_filter has the tag `{tag}`, which no test has{hint}"
                ))
            });
        unknown_tags
            .chain(mistyped)
            .chain(idle_tags.map(|(product, tag)| {
                format!(
                    "TESTOWNERS.json gives {product} the tag `{tag}`, which no test has{}",
                    suggest(tag, &tags)
                )
            }))
            .chain(
                unknown_titles
                    .map(|title| format!("no test is named `{title}`{}", suggest(title, titles()))),
            )
            .chain(unknown_files.map(|file| format!("no test is declared in `{file}`")))
            .collect()
    }
}

fn is_in(test: &Test, file: &str) -> bool {
    Path::new(&*test.file).ends_with(file.trim_start_matches("./"))
}
