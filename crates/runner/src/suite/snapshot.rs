//! Snapshots in insta's format, so that `cargo insta review` can review them.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use chaintape_core::fs::{read_text, write_atomically};
use serde_json::json;
use similar::TextDiff;

use crate::{SnapshotMode, Suite, Test, TestError};

const MAX_DIFF_LINES: usize = 200;

pub(crate) fn file_name(test: &str) -> String {
    // Otherwise the rows `x=1` and `x=-1` of a matrix would share a file.
    let test = test.replace("=-", "=minus ");
    let words: Vec<_> = test
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let stem = words.join("-");
    format!(
        "{}.snap",
        if stem.is_empty() {
            "test"
        } else {
            &stem[..stem.floor_char_boundary(200)]
        }
    )
}

/// Trims a text as insta does before it compares.
fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\n').trim_end()
}

/// Compares a passing test's output with its snapshot. A difference is the error, and `Ok(true)` is an update.
pub(crate) fn check(
    suite: &Suite,
    test: &Test,
    output: &str,
    mode: SnapshotMode,
) -> Result<bool, TestError> {
    let path = suite.snapshots.join(file_name(&test.name));
    let proposal = path.with_extension("snap.new");
    let name = suite.relative(&path).display();
    let output = trimmed(output);
    let stored = path
        .exists()
        .then(|| read_text(&path))
        .transpose()
        .map_err(TestError::input)?;
    let expected = stored.as_deref().map(|text| {
        text.strip_prefix("---")
            .and_then(|text| text.split_once("\n---"))
            .map(|(_, body)| trimmed(body))
    });
    let is_same = expected == Some(Some(output));
    let write = |path: &Path| {
        let header = format!(
            "---\nsource: {}\nexpression: {}\n---",
            json!(&*test.file),
            json!(test.name)
        );
        write_atomically(path, |out| writeln!(out, "{header}\n{output}"))
            .map_err(TestError::incomplete)
    };
    if is_same || mode == SnapshotMode::Update {
        if !is_same {
            write(&path)?;
        }
        if mode != SnapshotMode::Compare {
            let _ = fs::remove_file(proposal);
        }
        return Ok(!is_same);
    }
    let problem = match expected {
        Some(None) => {
            return Err(TestError::Input(format!(
                "{name} has no `---` header; --update-snapshots writes it afresh"
            )));
        }
        Some(Some(_)) => format!("the output differs from {name}"),
        None => format!("there is no snapshot {name}"),
    };
    if mode == SnapshotMode::Propose
        && let Err(error) = write(&proposal)
    {
        tracing::warn!("{error}");
    }
    let old = expected
        .flatten()
        .map(|text| format!("{text}\n"))
        .unwrap_or_default();
    let new = format!("{output}\n");
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(&old, &new)
        .unified_diff()
        .header("snapshot", "output")
        .to_string();
    let mut lines: Vec<_> = diff.lines().take(MAX_DIFF_LINES + 1).collect();
    if let Some(last) = lines.get_mut(MAX_DIFF_LINES) {
        *last = "...";
    }
    Err(TestError::Failed(format!(
        "{problem}; accept it with --update-snapshots or `cargo insta review`\n{}",
        lines.join("\n")
    )))
}

/// The snapshots in the suite's folder that belong to none of its tests, selected or not.
pub fn unowned_snapshots(suite: &Suite) -> Vec<PathBuf> {
    let owned: HashSet<_> = suite
        .tests
        .iter()
        .filter(|test| test.snapshot)
        .map(|test| file_name(&test.name))
        .collect();
    let is_unowned = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(".new").unwrap_or(&name);
        name.ends_with(".snap") && !owned.contains(name)
    };
    let mut paths: Vec<_> = fs::read_dir(&suite.snapshots)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(is_unowned)
        .collect();
    paths.sort();
    paths
}
