//! Digests of the inputs of a test, so that `--resume` and `report` can tell whether a result is
//! stale.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::{RunReport, Suite, Test, TestSpec};

/// The bytes that are hashed at each end of a large file. A packed cassette ends in a checksum of
/// all its content.
const HASHED_BYTES: u64 = 32 << 20;

/// The extensions of the untracked files that count as changes. Other untracked files are mostly
/// the output of runs.
const SOURCES: [&str; 14] = [
    "sol", "vy", "yul", "huff", "move", "cairo", "sh", "js", "cjs", "mjs", "ts", "py", "rs", "go",
];
const BUILT_FOLDERS: [&str; 5] = ["node_modules", "target", "out", "cache", "artifacts"];
const MAX_FILES_WALKED: usize = 100_000;

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))[..16].to_owned()
}

/// The inputs on which one test's result depends.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// A digest of the test's entry in the configuration.
    pub definition: String,
    /// A digest of each file that the test read, by its path from the root.
    pub files: BTreeMap<PathBuf, String>,
}

/// The digests of a project's files, cached by size and modification time.
#[derive(Debug)]
pub(crate) struct Files {
    root: PathBuf,
    known: Mutex<HashMap<(PathBuf, u64, SystemTime), String>>,
}

fn hash_file(path: &Path, length: u64) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new_with_prefix(length.to_be_bytes());
    io::copy(&mut (&file).take(HASHED_BYTES), &mut hasher)?;
    file.seek(SeekFrom::Start(
        length.saturating_sub(HASHED_BYTES).max(HASHED_BYTES),
    ))?;
    io::copy(&mut file, &mut hasher)?;
    Ok(digest(hasher.finalize()))
}

impl Files {
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            known: Mutex::default(),
        }
    }

    /// The file's path from the root, and its digest. `None` if there is no such file.
    pub(crate) fn entry(&self, path: &Path) -> Option<(PathBuf, String)> {
        let whole = if path.starts_with(&self.root) {
            path.into()
        } else {
            self.root.join(path)
        };
        let file = fs::metadata(&whole)
            .ok()
            .filter(|file| file.is_file() && whole.to_str().is_some())?;
        let key = (whole.clone(), file.len(), file.modified().ok()?);
        let known = self.known.lock().get(&key).cloned();
        let digest = known.or_else(|| hash_file(&whole, file.len()).ok())?;
        self.known.lock().insert(key, digest.clone());
        Some((
            whole.strip_prefix(&self.root).unwrap_or(&whole).into(),
            digest,
        ))
    }

    /// Returns an input file that has changed. A missing file counts only if `must_exist`.
    pub(crate) fn changed<'a>(&self, inputs: &'a Inputs, must_exist: bool) -> Option<&'a Path> {
        let differs = |(path, then): &(&PathBuf, &String)| {
            self.entry(path)
                .map_or(must_exist, |(_, now)| now != **then)
        };
        inputs.files.iter().find(differs).map(|(path, _)| &**path)
    }
}

/// Returns a test's definition, as text that does not depend on the project's location.
pub(crate) fn definition(test: &Test, root: &Path) -> String {
    let TestSpec {
        cassette,
        stubs,
        snapshot,
        redactions,
        measures,
        mode,
        timeout,
        upstream,
        genesis,
        ..
    } = &test.spec;
    let text = format!(
        "{:?}",
        (
            &test.kind,
            cassette,
            stubs,
            snapshot,
            redactions,
            measures,
            mode,
            timeout,
            &upstream.url,
            genesis
        )
    );
    text.replace(&format!("\"{}/", root.display()), "\"")
}

/// The state of a project's checkout.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    /// The commit, if git or the CI's variables give one.
    pub commit: Option<String>,
    /// A digest of the uncommitted changes, if a test runs a program that may read any file.
    pub changes: Option<String>,
}

impl Checkout {
    pub(crate) fn of(root: &Path, with_changes: bool) -> Self {
        let git = |words: &[&str]| {
            let output = Command::new("git")
                .args(words)
                .current_dir(root.join("."))
                .env("GIT_OPTIONAL_LOCKS", "0")
                .output();
            output
                .ok()
                .filter(|output| output.status.success())
                .map(|output| output.stdout)
        };
        let commit = git(&["rev-parse", "HEAD"])
            .map(|line| String::from_utf8_lossy(&line).trim().to_owned());
        let changes = with_changes.then(|| {
            let listed = commit
                .as_ref()
                .and_then(|_| git(&["ls-files", "-z", "--others", "--exclude-standard"]));
            let untracked = listed.map_or_else(
                || files_in(root),
                |names| {
                    String::from_utf8_lossy(&names)
                        .split('\0')
                        .map(|name| root.join(name))
                        .collect()
                },
            );
            let is_source = |path: &&PathBuf| {
                path.extension()
                    .is_some_and(|own| SOURCES.iter().any(|end| own == *end))
            };
            let files = Files::new(root);
            let sources: Vec<_> = untracked
                .iter()
                .filter(is_source)
                .map(|path| files.entry(path))
                .collect();
            format!(
                "{:?} {sources:?}",
                git(&["diff", "--no-ext-diff", "HEAD"]).map(digest)
            )
        });
        let from_ci = || {
            ["GITHUB_SHA", "CI_COMMIT_SHA"]
                .into_iter()
                .find_map(|name| env::var(name).ok())
        };
        Self {
            commit: commit.or_else(from_ci),
            changes: changes.map(digest),
        }
    }
}

fn files_in(root: &Path) -> Vec<PathBuf> {
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || BUILT_FOLDERS.contains(&&*name))
    };
    let entries = WalkDir::new(root.join("."))
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_own);
    entries
        .flatten()
        .take(MAX_FILES_WALKED)
        .map(DirEntry::into_path)
        .collect()
}

impl RunReport {
    /// Returns why this report does not describe the project's current state, or `None` if it does.
    ///
    /// Unless the run `is_local`, missing files and uncommitted changes are ignored: its artifacts
    /// may never have been built here, and its jobs may have changed their checkouts.
    pub fn why_stale(&self, suite: &Suite, is_local: bool) -> Option<String> {
        let then = &self.checkout;
        let files = Files::new(&suite.root);
        let now = Checkout::of(&suite.root, is_local && then.changes.is_some());
        if let Some((then, now)) = then
            .commit
            .as_ref()
            .zip(now.commit)
            .filter(|(then, now)| *then != now)
        {
            return Some(format!(
                "it ran on commit {then}, and the project is at {now}"
            ));
        }
        let tests: HashMap<_, _> = suite.tests.iter().map(|test| (&test.name, test)).collect();
        let changed = self.tests.iter().find_map(|result| {
            let inputs = result.inputs.as_ref()?;
            let name = &result.name;
            if digest(definition(tests.get(name)?, &suite.root)) != inputs.definition {
                return Some(format!("the test `{name}` has changed since it ran"));
            }
            files
                .changed(inputs, is_local)
                .map(|path| format!("{} has changed since `{name}` ran", path.display()))
        });
        let has_changes = now.changes.is_some() && now.changes != then.changes;
        changed.or(has_changes.then(|| "the checkout has changed since it ran".into()))
    }
}
