//! Snapshots in insta's format, so that `cargo insta review` can review them.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use chaintape_core::fs::{read_text, write_atomically};
use regex::Regex;
use serde::Deserialize;
use serde_json::json;
use similar::TextDiff;

use crate::{Suite, Test, TestError, config::Pattern};

const MOST_DIFF_LINES: usize = 200;

static LINE_END: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\r+\n").expect("the pattern is valid"));
static LOOPBACK_PORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(127\.0\.0\.1|localhost):\d+").expect("the pattern is valid"));

/// What a run does about an output that differs from its snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMode {
    /// Fail, and write nothing.
    Compare,
    /// Fail, and write the output beside the snapshot as `.snap.new`.
    Propose,
    /// Replace the snapshot, and pass.
    Update,
}

impl SnapshotMode {
    /// `Compare` in CI, and `Propose` elsewhere.
    pub fn from_env() -> Self {
        let is_ci = std::env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&value.to_lowercase().as_str()));
        if is_ci { Self::Compare } else { Self::Propose }
    }
}

/// Something that varies between runs, and what stands for it in a snapshot.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redaction {
    pattern: Pattern,
    replacement: Option<String>,
}

impl Redaction {
    /// Replaces each match. `$1` in the replacement is the first group.
    pub fn new(pattern: Regex, replacement: impl Into<String>) -> Self {
        Self { pattern: Pattern(pattern), replacement: Some(replacement.into()) }
    }
}

pub(crate) fn file_name(test: &str) -> String {
    // Or the rows `x=1` and `x=-1` of a matrix would share a file.
    let test = test.replace("=-", "=minus ");
    let words: Vec<_> =
        test.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let stem = words.join("-");
    format!("{}.snap", if stem.is_empty() { "test" } else { &stem[..stem.floor_char_boundary(200)] })
}

/// `output` without what varies: the user's redactions, these folders, and loopback ports.
pub(crate) fn redacted(output: &str, redactions: &[Redaction], folders: &[(&Path, &str)]) -> String {
    let mut text = LINE_END.replace_all(output, "\n").into_owned();
    for (folder, name) in folders.iter().filter(|(folder, _)| folder.parent().is_some()) {
        text = without_folder(&text, &folder.to_string_lossy(), name);
    }
    for Redaction { pattern, replacement } in redactions {
        text = pattern.0.replace_all(&text, replacement.as_deref().unwrap_or("[redacted]")).into_owned();
    }
    LOOPBACK_PORT.replace_all(&text, "$1:[port]").into_owned()
}

/// A root of `/src` is not in `contracts/src`, nor in `/srcs`.
fn without_folder(text: &str, folder: &str, name: &str) -> String {
    let is_in_a_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(folder) {
        // Only a root of one name is likely to be the end of another path.
        let is_within = (folder.matches('/').count() == 1 && text[..start].ends_with(is_in_a_name))
            || text[start + folder.len()..].starts_with(is_in_a_name);
        if !is_within {
            replaced.extend([&text[copied..start], name]);
            copied = start + folder.len();
        }
    }
    replaced + &text[copied..]
}

/// As insta compares.
fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\n').trim_end()
}

/// Compares a passing test's output with its snapshot. A difference is the error, and `Ok(true)` is an update.
pub(crate) fn check(suite: &Suite, test: &Test, output: &str, mode: SnapshotMode) -> Result<bool, TestError> {
    let path = suite.snapshots.join(file_name(&test.name));
    let (proposal, name, output) = (path.with_extension("snap.new"), suite.relative(&path).display(), trimmed(output));
    let stored = path.exists().then(|| read_text(&path)).transpose().map_err(TestError::input)?;
    let expected = stored
        .as_deref()
        .map(|text| text.strip_prefix("---").and_then(|text| text.split_once("\n---")).map(|(_, body)| trimmed(body)));
    let is_same = expected == Some(Some(output));
    let write = |path: &Path| {
        let header = format!("---\nsource: {}\nexpression: {}\n---", json!(&*test.file), json!(test.name));
        write_atomically(path, |out| writeln!(out, "{header}\n{output}")).map_err(TestError::incomplete)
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
            return Err(TestError::Input(format!("{name} has no `---` header; --update-snapshots writes it afresh")));
        }
        Some(Some(_)) => format!("the output differs from {name}"),
        None => format!("there is no snapshot {name}"),
    };
    if mode == SnapshotMode::Propose {
        write(&proposal)?;
    }
    let (old, new) = (expected.flatten().map(|text| format!("{text}\n")).unwrap_or_default(), format!("{output}\n"));
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(&old, &new)
        .unified_diff()
        .header("snapshot", "output")
        .to_string();
    let mut lines: Vec<_> = diff.lines().take(MOST_DIFF_LINES + 1).collect();
    if let Some(last) = lines.get_mut(MOST_DIFF_LINES) {
        *last = "...";
    }
    Err(TestError::Failed(format!(
        "{problem}; accept it with --update-snapshots or `cargo insta review`\n{}",
        lines.join("\n")
    )))
}

/// The snapshots in the suite's folder that belong to none of its tests, selected or not.
pub fn unowned_snapshots(suite: &Suite) -> Vec<PathBuf> {
    let owned: HashSet<_> = suite.tests.iter().filter(|test| test.snapshot).map(|test| file_name(&test.name)).collect();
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

#[test]
fn a_folder_is_replaced_only_where_it_is_a_whole_path() {
    let text = redacted("/src/a contracts/src/b /srcs (/src)\r\r\n", &[], &[(Path::new("/src"), "[root]")]);
    assert_eq!(text, "[root]/a contracts/src/b /srcs ([root])\n");
}
