//! Checks of all that is not the workspace's own Rust.

use std::{ffi::OsStr, fs, path::PathBuf, process::Command};

use anyhow::Result;
use xtask::{cargo, root, run, target_dir, tools};

const PAGE_SCRIPTS: [&str; 2] = [
    "crates/report/src/html/backtest.js",
    "crates/report/src/html/suite.js",
];

fn in_root(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub(crate) fn lint() -> Result<()> {
    let conda = tools::conda(
        "lint",
        &[
            "actionlint=1.7.12",
            "cargo-deny=0.19.0",
            "cargo-machete=0.9.1",
            "ruff=0.16.9",
        ],
    )?;
    let python = tools::python(
        "lint",
        &["check-jsonschema==0.40.0", "kubernetes-validate==1.37.0"],
    )?;

    for project in [
        "fixtures/contracts",
        "fixtures/two-chains",
        "crates/cli/tests/e2e/clients",
    ] {
        run(Command::new(tools::foundry("forge"))
            .args(["fmt", "--check"])
            .current_dir(root().join(project)))?;
    }
    for project in ["xtask/surfpool", "fixtures/package"] {
        run(cargo()
            .args(["fmt", "--check"])
            .current_dir(root().join(project)))?;
    }
    let mut clippy = cargo();
    clippy
        .args(["clippy", "--locked", "--", "-D", "warnings"])
        .current_dir(root().join("fixtures/package"));
    run(clippy.env("CARGO_TARGET_DIR", target_dir().join("package-lint")))?;

    run(in_root(tools::npm_bin("oxlint")).args([
        "--deny-warnings",
        "crates",
        "fixtures/two-chains",
    ]))?;
    run(in_root(conda.join("ruff")).args(["check", "--no-cache", "crates"]))?;
    let strictly = [
        "--noEmit",
        "--allowJs",
        "--checkJs",
        "--strict",
        "--target",
        "es2023",
        "--moduleDetection",
        "force",
    ];
    run(in_root(tools::npm_bin("tsc"))
        .args(strictly)
        .args(PAGE_SCRIPTS))?;

    run(in_root(conda.join("actionlint")).args([
        "examples/ci/github-tests.yml",
        "examples/ci/github-nightly.yml",
    ]))?;
    let schema_check = || in_root(python.join("check-jsonschema"));
    run(schema_check().args([
        "--builtin-schema",
        "vendor.gitlab-ci",
        "examples/ci/gitlab-ci.yml",
    ]))?;
    run(in_root(python.join("kubernetes-validate"))
        .args(["--strict", "examples/kubernetes/job.yaml"]))?;
    run(in_root(tools::npm_bin("dockerfile-utils"))
        .args(["lint", "examples/kubernetes/Dockerfile"]))?;
    let (bindings, scenarios): (Vec<_>, Vec<_>) = scenario_files()?
        .into_iter()
        .partition(|file| file.ends_with("bindings.yaml"));
    run(schema_check().args([
        "--schemafile",
        "crates/checks/checks.schema.json",
        "fixtures/checks/audited-vault.yaml",
        "fixtures/checks/vault.yaml",
    ]))?;
    run(schema_check()
        .args(["--schemafile", "crates/scenario/bindings.schema.json"])
        .args(bindings))?;
    run(schema_check()
        .args(["--schemafile", "crates/scenario/scenario.schema.json"])
        .args(scenarios))?;

    run(in_root(conda.join("cargo-deny")).args([
        "--locked",
        "--all-features",
        "check",
        "licenses",
        "sources",
    ]))?;
    run(in_root(conda.join("cargo-machete"))
        .env_remove("CARGO")
        .args(["crates", "xtask"]))
}

fn scenario_files() -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in [
        "fixtures/scenarios/lending",
        "fixtures/scenarios/vault",
        "crates/cli/starter",
    ] {
        for entry in fs::read_dir(root().join(folder))? {
            files.extend(
                Some(entry?.path())
                    .filter(|path| path.extension().is_some_and(|ending| ending == "yaml")),
            );
        }
    }
    Ok(files)
}
