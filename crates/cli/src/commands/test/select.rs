//! The flags that choose tests, and the list of them.

use std::path::PathBuf;

use chaintape_core::text::{count, printable};
use chaintape_runner::{Expression, Job, Selection, Suite, Test};
use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

use crate::{
    common::Common,
    exit::Problem,
    terminal::{output, output_json},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub(super) struct SelectArgs {
    /// Tags and comparisons, such as 'backtest && /slow' or 'title =~ vault'; all must hold
    #[arg(value_name = "EXPR", help_heading = None)]
    expressions: Vec<String>,
    /// Tests declared in a file whose path ends with this
    #[arg(short, long, value_name = "PATH")]
    file: Vec<String>,
    /// Leave out the tests declared in a file whose path ends with this
    #[arg(long, value_name = "PATH")]
    not_file: Vec<String>,
    /// The test with this name
    #[arg(
        short,
        long,
        value_name = "NAME",
        alias = "test",
        allow_hyphen_values = true
    )]
    title: Vec<String>,
    /// Leave out the test with this name
    #[arg(
        long,
        value_name = "NAME",
        alias = "not-test",
        allow_hyphen_values = true
    )]
    not_title: Vec<String>,
    /// Tests whose name or file matches this regular expression, in any letter case
    #[arg(short, long = "match", value_name = "REGEX", value_parser = any_case)]
    matches: Vec<Regex>,
    /// Leave out the tests whose name or file matches this regular expression
    #[arg(long, value_name = "REGEX", value_parser = any_case)]
    not_match: Vec<Regex>,
    /// Also the tests that the default_filter holds back
    #[arg(long, alias = "ignore-default-filter")]
    all: bool,
    /// Only this share of the selection, balanced by recorded durations; or `gitlab`, or `kubernetes/N`
    #[arg(long, value_name = "I/N", value_parser = Job::resolve, help_heading = "Many machines")]
    job: Option<Job>,
    /// The recorded durations [default: the configuration's records file]
    #[arg(long, value_name = "FILE", help_heading = "Many machines")]
    pub(super) records: Option<PathBuf>,
    /// Leave out the first N
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip: usize,
    /// Take at most N
    #[arg(long, value_name = "N")]
    only: Option<usize>,
}

#[derive(clap::Args)]
pub(crate) struct RunId {
    /// What the jobs of one run have in common [default: GitHub's run or GitLab's pipeline]
    #[arg(
        long,
        value_name = "ID",
        env = "CHAINTAPE_RUN_ID",
        help_heading = "Many machines"
    )]
    run_id: Option<String>,
}

impl RunId {
    /// Returns the id that the user gave, if any.
    pub(crate) fn given(&self) -> Option<&str> {
        self.run_id.as_deref().filter(|id| !id.is_empty())
    }

    /// Returns the user's id, or else the CI's.
    pub(crate) fn get(&self) -> Option<String> {
        let from_ci = ["GITHUB_RUN_ID", "CI_PIPELINE_ID"].map(|name| std::env::var(name).ok());
        [self.run_id.clone()]
            .into_iter()
            .chain(from_ci)
            .flatten()
            .find(|id| !id.is_empty())
    }
}

fn any_case(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).case_insensitive(true).build()
}

pub(crate) fn expressions(texts: &[String]) -> Result<Vec<Expression>, Problem> {
    texts
        .iter()
        .map(|text| Expression::parse(text).map_err(Problem::usage))
        .collect()
}

impl SelectArgs {
    pub(super) fn selection(&self) -> Result<Selection, Problem> {
        Ok(Selection {
            expressions: expressions(&self.expressions)?,
            files: self.file.clone(),
            not_files: self.not_file.clone(),
            titles: self.title.clone(),
            not_titles: self.not_title.clone(),
            matches: self.matches.clone(),
            not_matches: self.not_match.clone(),
            ignore_default_filter: self.all,
            job: self.job,
            skip: self.skip,
            only: self.only,
        })
    }
}

pub(crate) fn list_json(suite: &Suite, tests: &[&Test]) -> Result<(), Problem> {
    let describe = |test: &&Test| json!({ "name": test.name, "file": &*test.file, "tags": test.tags, "owners": suite.owners.of(test) });
    output_json(&json!({ "version": 1, "tests": tests.iter().map(describe).collect::<Value>() }))
}

/// `file`, `title` and `tags`, between tabs.
pub(crate) fn tsv_row(test: &Test) -> String {
    format!(
        "{}\t{}\t{}",
        printable(&test.file),
        printable(&test.name),
        test.tags.iter().cloned().collect::<Vec<_>>().join(" ")
    )
}

pub(super) fn list(
    suite: &Suite,
    tests: &[&Test],
    as_tsv: bool,
    common: &Common,
) -> Result<(), Problem> {
    if common.json {
        return list_json(suite, tests);
    }
    let width = tests
        .iter()
        .map(|test| test.name.chars().count())
        .max()
        .unwrap_or(0)
        .min(60);
    output(|out| {
        for test in tests {
            match as_tsv {
                true => writeln!(out, "{}", tsv_row(test))?,
                false => writeln!(
                    out,
                    "{:width$}  {}",
                    printable(&test.name),
                    test.tags.iter().cloned().collect::<Vec<_>>().join(", ")
                )?,
            }
        }
        if as_tsv || common.quiet {
            Ok(())
        } else {
            writeln!(out, "{}", count(tests.len(), "test"))
        }
    })
}
