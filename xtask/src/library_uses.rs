//! The tests of `docs/library.md`, each as a project of its own.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result, ensure};
use xtask::{root, tools};

use crate::packages::{Unpacked, stdout};

/// What the features are there to keep out of these builds.
const HEAVY: [&str; 4] = ["wasmi", "diesel", "tokio-postgres", "sui-sdk-types"];

/// The first block of code in this language.
fn block<'a>(text: &'a str, language: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("```{language}\n"))?;
    rest.split("```").next()
}

/// Builds and runs each test from the packages, and compares its count of packages with the page's.
pub(crate) fn check(unpacked: &Unpacked) -> Result<()> {
    let page = fs::read_to_string(root().join("docs/library.md"))?;
    let common = block(&page, "toml").context("the page names no dependencies")?;
    let uses: Vec<_> = page
        .split("\n## ")
        .filter_map(|section| Some((section, block(section, "rust")?)))
        .collect();
    ensure!(uses.len() == 4, "the page has {} tests", uses.len());
    let project = unpacked.path("user");
    tools::copy_folder(&root().join("fixtures"), &project.join("fixtures"))?;
    fs::create_dir_all(project.join("src"))?;
    for (section, test) in uses {
        let title = section.lines().next().unwrap_or_default();
        let dependency = block(section, "toml").context("a test names no crate")?;
        fs::write(
            project.join("Cargo.toml"),
            format!("package = {{ name = 'user', edition = '2024' }}\n{common}{dependency}"),
        )?;
        fs::write(project.join("src/lib.rs"), test)?;
        fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
        let packages = packages_of(unpacked, &project)?;
        ensure!(
            section.contains(&format!("\n{} packages.", packages.len())),
            "docs/library.md: \"{title}\" has {} packages",
            packages.len()
        );
        let is_heavy = |package: &&String| HEAVY.iter().any(|name| package.starts_with(name));
        let heavy = packages.iter().find(is_heavy);
        ensure!(heavy.is_none(), "\"{title}\" brings {heavy:?}");
        let printed = stdout(
            unpacked
                .cargo("test")
                .args(["--quiet", "--lib"])
                .env("CARGO_PROFILE_DEV_DEBUG", "false")
                .current_dir(&project),
        )?;
        ensure!(
            printed.contains("ok. 1 passed"),
            "\"{title}\" printed {printed}"
        );
    }
    Ok(())
}

/// The name and version of each package that the project's tests need.
fn packages_of(unpacked: &Unpacked, project: &Path) -> Result<BTreeSet<String>> {
    let tree = stdout(
        unpacked
            .cargo("tree")
            .args([
                "--quiet",
                "--prefix=none",
                "--target=x86_64-unknown-linux-gnu",
            ])
            .current_dir(project),
    )?;
    let package = |line: &str| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    Ok(tree.lines().skip(1).map(package).collect())
}
