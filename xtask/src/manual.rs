//! Runs the commands that a page of the manual shows, and compares their output with the page.
//!
//! | Fenced block | What happens |
//! |---|---|
//! | `console` | each `$ command` runs, and must print the lines below it, on stdout or stderr |
//! | `sh` | each line runs, and its output is not compared |
//! | `toml file=NAME`, in any language | the block is written to that file |
//!
//! A command must exit with 0, or with N if it ends in `# exits with N`. In shown output, a line
//! of `...` stands for any lines, and `...` within a line for any text. An `export` or a `cd`
//! lasts to the end of the page. `cargo run --release --` runs the binary under test, and other
//! `cargo` commands are left to `.ci/run`, which runs them itself.
//!
//! With [`UPDATE_VARIABLE`] set, output that differs is rewritten in the page.

use std::{
    env, fs,
    io::{Read, Seek},
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::root;

/// Set this variable to rewrite the pages' output in place of failing on it.
pub const UPDATE_VARIABLE: &str = "CHAINTAPE_UPDATE_MANUAL";
const ELLIPSIS: &str = "...";

/// Runs `docs/tutorial.md` as it is written, in an empty folder, with no node and no variables.
pub fn follow_tutorial(binary: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let page = root().join("docs/tutorial.md");
    let binary = binary.canonicalize()?;
    let programs = binary.parent().context("the binary is in no folder")?;
    let terminal = Terminal {
        folder: folder.path().into(),
        path: vec![programs.into(), "/usr/bin".into(), "/bin".into()],
        variables: Vec::new(),
    };
    let commands = terminal.follow(&page)?;
    ensure!(commands > 0, "{} has no commands", page.display());
    Ok(())
}

/// Where a page's commands run. They inherit no variable.
#[derive(Debug)]
pub struct Terminal {
    /// The folder in which they start, which is also `HOME`.
    pub folder: PathBuf,
    /// The folders of `PATH`.
    pub path: Vec<PathBuf>,
    /// Further variables.
    pub variables: Vec<(&'static str, String)>,
}

impl Terminal {
    /// Runs a page from top to bottom, and returns the number of its commands.
    ///
    /// The error lists every command whose exit code or output is not as the page says.
    pub fn follow(&self, page: &Path) -> Result<usize> {
        let text = fs::read_to_string(page)?;
        let lines = Vec::from_iter(text.lines());
        let is_updating = env::var_os(UPDATE_VARIABLE).is_some_and(|value| value == "1");
        let mut lasting = String::new();
        let mut commands = 0;
        let mut faults = Vec::new();
        let mut updates = Vec::new();
        for step in steps(&lines).with_context(|| page.display().to_string())? {
            let (command, shown) = match step {
                Step::Write { name, text } => {
                    let script = format!("{lasting}printf %s \"$1\" > {name}");
                    let (code, output) = self.run(&script, &text)?;
                    ensure!(code == Some(0), "cannot write {name}: {output}");
                    continue;
                }
                Step::Run { command, shown } => (command, shown),
            };
            let script = command.replace("cargo run --release --", "chaintape");
            if script.starts_with("cargo ") {
                continue;
            }
            commands += 1;
            let (code, output) = self.run(&format!("{lasting}{script}"), "")?;
            if script.starts_with("export ") || script.starts_with("cd ") {
                lasting += &format!("{script}\n");
            }
            let expected = match command.split_once("# exits with ") {
                Some((_, code)) => code.parse()?,
                None => 0,
            };
            let printed = Vec::from_iter(output.lines().map(str::trim_end));
            let differing = shown.filter(|shown| !fits(&lines[shown.clone()], &printed));
            if code != Some(expected) {
                faults.push(format!(
                    "$ {command}\nended with {code:?}, not {expected}:\n{output}"
                ));
            } else if let Some(shown) = differing {
                // A fence in the output would end the block that shows it.
                if is_updating && !printed.iter().any(|line| line.starts_with("```")) {
                    updates.push((shown.clone(), updated(&lines[shown], &printed)));
                } else {
                    faults.push(format!(
                        "$ {command}\nthe page shows:\n{}\nbut it printed ({UPDATE_VARIABLE}=1 rewrites the page):\n{output}",
                        lines[shown].join("\n")
                    ));
                }
            }
        }
        if !updates.is_empty() {
            let mut rewritten = Vec::from_iter(lines.iter().map(|line| line.to_string()));
            for (shown, output) in updates.into_iter().rev() {
                rewritten.splice(shown, output);
            }
            fs::write(page, rewritten.join("\n") + "\n")?;
        }
        ensure!(
            faults.is_empty(),
            "{}:\n{}",
            page.display(),
            faults.join("\n")
        );
        Ok(commands)
    }

    /// The exit code of a script that has `argument` as `$1`, and its two streams as one.
    fn run(&self, script: &str, argument: &str) -> Result<(Option<i32>, String)> {
        let path = env::join_paths(&self.path)?;
        let mut streams = tempfile::tempfile()?;
        let status = Command::new("/bin/sh")
            .args(["-c", script, "sh", argument])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", path)
            .env("HOME", &self.folder)
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(streams.try_clone()?)
            .stderr(streams.try_clone()?)
            .status()?;
        let mut output = String::new();
        streams.rewind()?;
        streams.read_to_string(&mut output)?;
        Ok((status.code(), output))
    }
}

/// One thing that a page tells its reader to do.
#[derive(Debug, PartialEq)]
enum Step {
    Write {
        name: String,
        text: String,
    },
    Run {
        command: String,
        /// The lines of the page that show its output. A command of an `sh` block has none.
        shown: Option<Range<usize>>,
    },
}

fn steps(lines: &[&str]) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let fences = Vec::from_iter((0..lines.len()).filter(|&at| lines[at].starts_with("```")));
    let (blocks, unclosed) = fences.as_chunks();
    ensure!(unclosed.is_empty(), "a fenced block is not closed");
    for &[opening, closing] in blocks {
        let kind = lines[opening].trim_start_matches('`');
        let mut at = opening + 1;
        if let Some((_, name)) = kind.split_once(" file=") {
            steps.push(Step::Write {
                name: name.into(),
                text: lines[at..closing].join("\n") + "\n",
            });
        }
        let prompt = match kind {
            "console" => "$ ",
            "sh" => "",
            _ => continue,
        };
        while at < closing {
            let mut command = lines[at]
                .strip_prefix(prompt)
                .with_context(|| format!("line {} is the output of no command", at + 1))?
                .to_owned();
            at += 1;
            while command.ends_with('\\') && at < closing {
                command = format!("{command}\n{}", lines[at]);
                at += 1;
            }
            let first = at;
            while at < closing && !lines[at].starts_with(prompt) {
                at += 1;
            }
            let shown = (kind == "console").then_some(first..at);
            steps.push(Step::Run { command, shown });
        }
    }
    Ok(steps)
}

/// Whether the shown lines are the printed ones, but for what their ellipses leave out.
fn fits(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([ELLIPSIS, rest @ ..], _) => (0..=printed.len()).any(|at| fits(rest, &printed[at..])),
        ([pattern, rest @ ..], [line, later @ ..]) => line_fits(pattern, line) && fits(rest, later),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_fits(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once(ELLIPSIS) else {
        return pattern == line;
    };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).any(|at| line.get(at..).is_some_and(|end| line_fits(rest, end)))
    })
}

/// The printed lines, with ellipses where the shown ones have them.
///
/// Each group of shown lines becomes what was printed from the line that is most like its first
/// to the line that is most like its last. A shown line that still fits is kept as it is.
fn updated(shown: &[&str], printed: &[&str]) -> Vec<String> {
    let most_like = |pattern: &str, from: usize| {
        let likeness = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            let shared = pattern
                .split_whitespace()
                .filter(|word| words.contains(word));
            (line_fits(pattern, line), shared.count())
        };
        // Of lines that are equally like it, `max_by_key` takes the last that it sees.
        (from..printed.len())
            .rev()
            .max_by_key(|&at| likeness(printed[at]))
    };
    let groups = Vec::from_iter(shown.split(|line| *line == ELLIPSIS));
    let mut lines = Vec::new();
    let mut next = 0;
    for (place, group) in groups.iter().enumerate() {
        let start = match group.first() {
            _ if place == 0 => 0,
            Some(first) => most_like(first, next).unwrap_or(next),
            None => printed.len(),
        };
        next = match group.last() {
            _ if place + 1 == groups.len() => printed.len(),
            Some(last) => most_like(last, start).map_or(start, |at| at + 1),
            None => start,
        };
        if place > 0 {
            lines.push(ELLIPSIS.to_owned());
        }
        lines.extend(printed[start..next].iter().map(|line| {
            let kept = group.iter().find(|pattern| line_fits(pattern, line));
            kept.unwrap_or(line).to_string()
        }));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(page: &str) -> Result<usize> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("page.md");
        fs::write(&path, page)?;
        let terminal = Terminal {
            folder: folder.path().into(),
            path: vec!["/usr/bin".into(), "/bin".into()],
            variables: Vec::new(),
        };
        terminal.follow(&path)
    }

    #[test]
    fn a_page_keeps_its_folder_its_variables_and_its_files() {
        let page = "```sh\nmkdir sub\ncd sub\nexport WORD=two\n```\n\
            ```text file=note\none\n```\n\
            ```console\n$ cat ../sub/note; \\\n  echo $WORD >&2; exit 3  # exits with 3\none\ntwo\n```\n";
        assert_eq!(follow(page).unwrap(), 4);
    }

    #[test]
    fn a_wrong_exit_code_or_a_malformed_block_is_an_error() {
        for page in [
            "```sh\nfalse\n```\n",
            "```console\n$ true  # exits with 1\n```\n",
            "```console\nno prompt\n```\n",
            "```console\n$ true\n",
        ] {
            assert!(follow(page).is_err(), "{page}");
        }
    }

    #[test]
    fn only_an_ellipsis_leaves_output_out() {
        let printed = ["a", "took 12 s", "c"];
        assert!(fits(&["a", "took ... s", "c"], &printed));
        assert!(fits(&["...", "c"], &printed));
        assert!(fits(&["a", "..."], &printed));
        assert!(!fits(&[], &printed));
        assert!(!fits(&["a", "c"], &printed));
        assert!(!fits(&["...", "c", "...", "a", "..."], &printed));
        assert!(!fits(&["a", "took ... min", "c"], &printed));
    }

    #[test]
    fn an_update_keeps_the_ellipses() {
        let shown = ["...", "found 3 blocks", "took ... s", "..."];
        let printed = ["start", "found 4 blocks", "new", "took 9 s", "end"];
        assert_eq!(
            updated(&shown, &printed),
            ["...", "found 4 blocks", "new", "took ... s", "..."]
        );
        assert_eq!(updated(&[], &printed), printed);
    }
}
