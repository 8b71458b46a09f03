//! Anvil, Forge, solc and the JavaScript clients, at the versions that `xtask/tools/package.json` pins.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{root, run, target_dir};

/// Where they are installed.
pub fn folder() -> PathBuf {
    target_dir().join("tools")
}

/// Installs them with npm, unless these versions are there.
pub fn install() -> Result<()> {
    let source = root().join("xtask/tools");
    let folder = folder();
    let wanted = fs::read(source.join("package-lock.json"))?;
    let stamp = folder.join("installed.json");
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    fs::create_dir_all(&folder)?;
    for name in ["package.json", "package-lock.json"] {
        fs::copy(source.join(name), folder.join(name))?;
    }
    run(Command::new("npm")
        .args(["ci", "--ignore-scripts"])
        .current_dir(&folder))?;
    Ok(fs::write(stamp, wanted)?)
}

/// `anvil`, `forge` or `cast`: the program itself, not npm's launcher, which a kill would not get past.
pub fn foundry(name: &str) -> PathBuf {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = if ARCH == "aarch64" { "arm64" } else { "amd64" };
    folder().join(format!(
        "node_modules/@foundry-rs/{name}-{os}-{arch}/bin/{name}"
    ))
}

/// A program that an npm package provides.
pub fn npm_bin(name: &str) -> PathBuf {
    folder().join("node_modules/.bin").join(name)
}

/// The folder of programs in `prefix`, which `install` fills unless these packages are there.
fn environment(
    prefix: &Path,
    packages: &[&str],
    install: impl FnOnce() -> Result<()>,
) -> Result<PathBuf> {
    let stamp = prefix.join("installed");
    let wanted = packages.join(" ");
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        install()?;
        fs::write(stamp, wanted)?;
    }
    Ok(prefix.join("bin"))
}

/// The folder of programs of these conda-forge packages, which are installed on first use.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = folder().join(format!("conda-{name}"));
    let create = [
        "create",
        "--yes",
        "--quiet",
        "--channel",
        "conda-forge",
        "--prefix",
    ];
    environment(&prefix, packages, || {
        run(Command::new("micromamba")
            .args(create)
            .arg(&prefix)
            .args(packages))
    })
}

/// The same for packages from PyPI.
pub fn python(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = folder().join(format!("python-{name}"));
    environment(&prefix, packages, || {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear"])
            .arg(&prefix))?;
        run(Command::new(prefix.join("bin/pip"))
            .args(["install", "--quiet"])
            .args(packages))
    })
}

/// insta's reviewer, which is built from crates.io on first use.
pub fn cargo_insta() -> Result<PathBuf> {
    const VERSION: &str = "1.49.0";
    let root = folder().join(format!("cargo-insta-{VERSION}"));
    let program = root.join("bin/cargo-insta");
    if !program.exists() {
        let install = [
            "install",
            "cargo-insta",
            "--locked",
            "--debug",
            "--quiet",
            "--version",
            VERSION,
            "--root",
        ];
        run(crate::cargo()
            .args(install)
            .arg(&root)
            .env_remove("CARGO_TARGET_DIR"))?;
    }
    Ok(program)
}

/// The launcher in `xtask/surfpool`, which is built on first use.
pub fn surfpool() -> Result<PathBuf> {
    static BUILT: std::sync::Mutex<bool> = std::sync::Mutex::new(false);
    let target = target_dir().join("surfpool");
    if let Ok(mut is_built) = BUILT.lock()
        && !*is_built
    {
        run(crate::cargo()
            .args(["build", "--locked", "--quiet"])
            .current_dir(root().join("xtask/surfpool"))
            .env("CARGO_TARGET_DIR", &target))?;
        *is_built = true;
    }
    Ok(target.join("debug/surfpool"))
}

/// `PATH`, with Anvil, Cast and Surfpool in front.
pub fn path_with_nodes() -> Result<std::ffi::OsString> {
    let folders = [foundry("anvil"), foundry("cast"), surfpool()?]
        .into_iter()
        .filter_map(|program| Some(program.parent()?.to_owned()));
    Ok(std::env::join_paths(folders.chain(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    )))?)
}

/// Copies the files of a folder, and makes the copies writable.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name()))?,
            false => fs::write(to.join(entry.file_name()), fs::read(entry.path())?)?,
        }
    }
    Ok(())
}
