//! The crates as someone gets them who has no checkout.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::{cargo, root, run, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The rule of `docs/architecture.md`. A crate may use the later layers of each line that it is in.
const LAYERS: [&str; 2] = [
    "cli > report > runner > backtest scenario protocol > checks > contracts evm > document history > core",
    "cli > report > runner > vcr fetchers forks store > core",
];

pub(crate) fn stdout(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed\n{}",
        String::from_utf8_lossy(&output.stdout)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Checks that each published crate keeps to the rule, and returns their names.
fn published_crates() -> Result<Vec<String>> {
    let metadata: Value = serde_json::from_str(&stdout(cargo().args([
        "metadata",
        "--no-deps",
        "--format-version=1",
    ]))?)?;
    let mut names = Vec::new();
    for package in metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|package| package["publish"].is_null())
    {
        let name = package["name"].as_str().context("a package has no name")?;
        let own = name.strip_prefix("chaintape-").unwrap_or("cli");
        let below = |line: &'static str| {
            line.split('>')
                .skip_while(|layer| !layer.split(' ').any(|name| name == own))
                .skip(1)
        };
        let allowed: BTreeSet<_> = LAYERS
            .into_iter()
            .flat_map(below)
            .flat_map(str::split_whitespace)
            .collect();
        let dependencies = package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|used| used["kind"] != "dev");
        for used in
            dependencies.filter_map(|used| used["name"].as_str()?.strip_prefix("chaintape-"))
        {
            ensure!(allowed.contains(used), "{own} may not depend on {used}");
        }
        let map = fs::read_to_string(root().join("docs/architecture.md"))?;
        ensure!(
            map.contains(&format!("| `{own}` |")),
            "docs/architecture.md lacks {own}"
        );
        names.push(name.to_owned());
    }
    Ok(names)
}

/// The packages, unpacked outside the checkout.
pub(crate) struct Unpacked {
    folder: tempfile::TempDir,
    names: Vec<String>,
}

impl Unpacked {
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}-{VERSION}"))
    }

    /// A cargo for which these stand in for the registry's, and which reuses what is built.
    pub(crate) fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo();
        cargo
            .current_dir(&self.folder)
            .env("CARGO_TARGET_DIR", target_dir())
            .arg(subcommand);
        for name in self.names.iter().filter(|name| *name != "chaintape") {
            cargo
                .arg("--config")
                .arg(format!("patch.crates-io.{name}.path={:?}", self.path(name)));
        }
        cargo
    }

    /// An install from the packages. They have no profile, and with the checkout's the dependencies are built already.
    fn install_quickly(&self) -> Result<Command> {
        let manifest = fs::read_to_string(root().join("Cargo.toml"))?;
        let start = manifest
            .find("[profile.")
            .context("the workspace has no profile")?;
        let profiles = self.folder.path().join("profiles.toml");
        fs::write(&profiles, &manifest[start..])?;
        let mut install = self.cargo("install");
        install.arg("--config").arg(profiles);
        for name in &self.names {
            install
                .arg("--config")
                .arg(format!("profile.release.package.{name}.opt-level=0"));
        }
        Ok(install)
    }

    /// Installs the binary, and takes a new user's first steps and the tutorial with it, each in an empty folder.
    fn install(&self, mut cargo_install: Command) -> Result<()> {
        let home = tempfile::tempdir()?;
        let project = tempfile::tempdir()?;
        run(cargo_install
            .args(["--quiet", "--locked", "--root"])
            .arg(home.path()))?;
        let chaintape = |command| {
            run(Command::new(home.path().join("bin/chaintape"))
                .arg(command)
                .env_clear()
                .current_dir(&project))
        };
        chaintape("init")?;
        chaintape("test")?;
        xtask::manual::follow_tutorial(&home.path().join("bin/chaintape"))
    }
}

fn unpack(names: Vec<String>, from: &Path) -> Result<Unpacked> {
    // Always the same place, or each run would leave another build in the target folder.
    let _ = fs::remove_dir_all(std::env::temp_dir().join("chaintape-packages"));
    let folder = tempfile::Builder::new()
        .prefix("chaintape-packages")
        .rand_bytes(0)
        .tempdir()?;
    for name in &names {
        // With today's times, or cargo might take them for what it built before.
        run(Command::new("tar")
            .arg("-xmf")
            .arg(from.join(format!("{name}-{VERSION}.crate")))
            .current_dir(&folder))?;
    }
    Ok(Unpacked { folder, names })
}

/// With `thorough`, cargo also builds each package by itself, the install is optimised, and the last commit is installed
/// from a git URL.
pub(crate) fn check(thorough: bool) -> Result<()> {
    let names = published_crates()?;
    // In a folder that it has verified in before, cargo builds against the siblings that it saw then.
    let fresh = thorough.then(tempfile::tempdir).transpose()?;
    let target = fresh
        .as_ref()
        .map_or_else(target_dir, |folder| folder.path().to_owned());
    let mut package = cargo();
    package.env("CARGO_TARGET_DIR", &target);
    package
        .args(["package", "--quiet", "--locked", "--allow-dirty"])
        .args((!thorough).then_some("--no-verify"));
    run(package.args(names.iter().flat_map(|name| ["--package", name])))?;
    if thorough {
        // Each feature of the runner by itself, since only the defaults are verified.
        for feature in ["", "suite", "protocol", "postgres", "solana", "sui"] {
            run(cargo()
                .args([
                    "clippy",
                    "--quiet",
                    "--locked",
                    "--package=chaintape-runner",
                ])
                .args([
                    "--no-default-features",
                    "--features",
                    feature,
                    "--",
                    "-Dwarnings",
                ]))?;
        }
    }
    let unpacked = unpack(names, &target.join("package"))?;
    crate::library_uses::check(&unpacked)?;
    let mut from_packages = if thorough {
        unpacked.cargo("install")
    } else {
        unpacked.install_quickly()?
    };
    from_packages.arg("--path").arg(unpacked.path("chaintape"));
    unpacked.install(from_packages)?;
    if thorough {
        let mut from_git = cargo();
        // In the shared target folder, cargo would take the checkout's build for this one.
        from_git
            .current_dir(&unpacked.folder)
            .env("CARGO_TARGET_DIR", &target);
        from_git.args([
            "install",
            "chaintape",
            "--git",
            &format!("file://{}", root().display()),
        ]);
        unpacked.install(from_git)?;
    }
    Ok(())
}
