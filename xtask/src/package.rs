//! Building the Substreams package in `fixtures/package`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow};

use crate::{cargo, root, run, target_dir, tools};

const TARGET: &str = "wasm32-unknown-unknown";

/// The usual compiler if it has the target, and else conda-forge's.
fn rustc() -> Result<PathBuf> {
    let libraries = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()?
        .stdout;
    if Path::new(String::from_utf8(libraries)?.trim()).is_dir() {
        return Ok("rustc".into());
    }
    let installed = tools::conda(
        "wasm",
        &["rust=1.96.0", &format!("rust-std-{TARGET}=1.96.0")],
    );
    Ok(installed
        .with_context(|| format!("run `rustup target add {TARGET}`, or install micromamba"))?
        .join("rustc"))
}

fn compile() -> Result<PathBuf> {
    let target = target_dir().join("package");
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let sources = home
        .or(env::home_dir().map(|home| home.join(".cargo")))
        .context("no home folder")?
        .join("registry/src");
    let mut build = cargo();
    build
        .args([
            "build",
            "--locked",
            "--quiet",
            "--release",
            "--target",
            TARGET,
        ])
        .current_dir(root().join("fixtures/package"));
    // Panic messages would otherwise hold this machine's paths.
    run(Command::new("cargo")
        .args(["fetch", "--locked", "--quiet"])
        .current_dir(root().join("fixtures/package")))?;
    let registries = sources.read_dir()?.map(|entry| {
        Ok(format!(
            "--remap-path-prefix={}=crates",
            entry?.path().display()
        ))
    });
    let flags = registries.collect::<Result<Vec<_>>>()?.join("\x1f");
    run(build
        .env("RUSTC", rustc()?)
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_ENCODED_RUSTFLAGS", flags))?;
    Ok(target.join(TARGET).join("release/pools.wasm"))
}

/// The wasm file, built once in each process.
pub fn build() -> Result<PathBuf> {
    static BUILT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    BUILT
        .get_or_init(|| compile().map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(|error| anyhow!(error))
}
