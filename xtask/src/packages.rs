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

fn stdout(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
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
        names.push(name.to_owned());
    }
    Ok(names)
}

/// The packages, unpacked outside the checkout.
struct Unpacked {
    folder: tempfile::TempDir,
    names: Vec<String>,
}

impl Unpacked {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}-{VERSION}"))
    }

    /// A cargo for which these stand in for the registry's, and which reuses what is built.
    fn cargo(&self, subcommand: &str) -> Command {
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

    fn use_alone(&self, name: &str, item: &str) -> Result<()> {
        let user = self.path(&format!("user-of-{name}"));
        fs::create_dir_all(user.join("src"))?;
        fs::write(
            user.join("Cargo.toml"),
            format!(
                "package = {{ name = 'user', edition = '2024' }}\ndependencies.{name} = '{VERSION}'"
            ),
        )?;
        fs::write(
            user.join("src/lib.rs"),
            format!("pub use {}::{item};", name.replace('-', "_")),
        )?;
        fs::copy(root().join("Cargo.lock"), user.join("Cargo.lock"))?;
        run(self.cargo("check").arg("--quiet").current_dir(&user))?;
        let tree = stdout(
            self.cargo("tree")
                .args(["--quiet", "--prefix", "none"])
                .current_dir(&user),
        )?;
        let heavy = tree
            .lines()
            .find(|line| line.starts_with("revm") || line.starts_with("diesel"));
        ensure!(heavy.is_none(), "{name} brings {heavy:?}");
        Ok(())
    }

    /// Installs the binary, and takes a new user's first steps with it in an empty folder.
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
        chaintape("init").and_then(|()| chaintape("test"))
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

/// With `thorough`, cargo also builds each package by itself, and the last commit is installed from a git URL.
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
    let unpacked = unpack(names, &target.join("package"))?;
    unpacked.use_alone("chaintape-vcr", "Cassette")?;
    unpacked.use_alone("chaintape-fetchers", "EvmFetcher")?;
    unpacked.use_alone("chaintape-history", "History")?;
    let mut from_packages = unpacked.cargo("install");
    from_packages.arg("--path").arg(unpacked.path("chaintape"));
    unpacked.install(from_packages)?;
    if thorough {
        let mut from_git = cargo();
        from_git
            .current_dir(&unpacked.folder)
            .env("CARGO_TARGET_DIR", target_dir());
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
