//! `chaintape init`: the files of a new project, or of the tutorial.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use chaintape_contracts::{Artifact, FoundryProject, locate_artifact};
use chaintape_core::{
    fs::{FileError, write_atomically},
    text::printable,
};
use regex::Regex;
use serde_json::json;

use crate::{
    common::Common,
    exit::{Exit, Problem},
    terminal::{output, output_json},
};

const CONFIGURATION: &str = "chaintape.toml";
const EXAMPLE: [(&str, &[u8]); 7] = [
    (
        "chaintape-example/vault.vcr.json",
        include_bytes!("../../starter/vault.vcr.json"),
    ),
    (
        "chaintape-example/deposit.yaml",
        include_bytes!("../../starter/deposit.yaml"),
    ),
    (
        "chaintape-example/Vault.json",
        include_bytes!("../../starter/Vault.json"),
    ),
    (
        "chaintape-example/VaultSolvency.json",
        include_bytes!("../../starter/VaultSolvency.json"),
    ),
    (
        "chaintape-example/Credible.sol",
        include_bytes!("../../starter/Credible.sol"),
    ),
    (
        "chaintape-example/src/Vault.sol",
        include_bytes!("../../starter/src/Vault.sol"),
    ),
    (
        "chaintape-example/src/VaultSolvency.sol",
        include_bytes!("../../starter/src/VaultSolvency.sol"),
    ),
];
/// The files that `docs/tutorial.md` starts from.
const TUTORIAL: [(&str, &[u8]); 7] = [
    (
        "dollar.tape",
        include_bytes!("../../starter/tutorial/dollar.tape"),
    ),
    (
        "artifacts/Dollar.json",
        include_bytes!("../../starter/tutorial/Dollar.json"),
    ),
    (
        "artifacts/HastyDollar.json",
        include_bytes!("../../starter/tutorial/HastyDollar.json"),
    ),
    (
        "artifacts/PatchedDollar.json",
        include_bytes!("../../starter/tutorial/PatchedDollar.json"),
    ),
    (
        "src/Dollar.sol",
        include_bytes!("../../starter/tutorial/Dollar.sol"),
    ),
    (
        "src/DollarPatches.sol",
        include_bytes!("../../starter/tutorial/DollarPatches.sol"),
    ),
    (
        "src/DollarProxy.sol",
        include_bytes!("../../starter/tutorial/DollarProxy.sol"),
    ),
];
const FORGE_TEST: &str = r#"
# Your fork tests, with no node in CI. They must fork at a fixed block.
[[tests]]
name = "forge test"
skip = "remove this line, and record it"
chain = "ethereum"
command = ["forge", "test"]
cassette = "forge.vcr.json"
"#;
const NEXT: &str = r#"Run its tests, offline:
  chaintape test
See what a backtest finds:
  chaintape backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --from-block 4 --to-block 12 \
    --cassette chaintape-example/vault.vcr.json --abi chaintape-example/Vault.json \
    --check 'this.balance >= totalDeposits()' --html report.html"#;
const TUTORIAL_NEXT: &str = r"Backtest the token, offline:
  chaintape backtest --target 0xe7f1725E7734CE288F8367e1Bb143E90bb3F0512 \
    --from-block deployment --cassette dollar.tape";

/// A URL in which nothing but a variable could be a key.
static KEYLESS: LazyLock<Regex> = LazyLock::new(|| {
    let variable = r"\$\{[A-Za-z0-9_]+\}";
    let word = r"(?:[a-z]{1,12}\d{0,2}|\d{1,3})";
    let host = format!(r"(?:{word}|{variable})(?:[.-]{word})*(?::\d+)?");
    let path = format!(r"(?:/(?:v\d|eth|ethereum|mainnet|rpc|{variable})?)*(?:\?\w+={variable})?");
    Regex::new(&format!("^(?:{variable}|https?://{host}{path})$")).expect("the pattern is valid")
});

/// Write a commented configuration, and an example that passes offline
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  chaintape init && chaintape test\n  chaintape init --assertion MyAssertion\n  chaintape init --tutorial"
)]
pub(crate) struct Args {
    /// The project's folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// The assertion of your first backtest: a contract's name, or its artifact
    #[arg(long, value_name = "ARTIFACT")]
    assertion: Option<String>,
    /// Write the tutorial's files instead: a token with a bug, its recorded history, and two patches
    #[arg(long, conflicts_with = "assertion")]
    tutorial: bool,
}

/// Foundry's endpoints. The first is the one to use: mainnet's, if there is one.
fn ranked(foundry: Option<&FoundryProject>) -> Vec<(&String, &String)> {
    let mut all: Vec<_> = foundry
        .iter()
        .flat_map(|project| &project.endpoints)
        .collect();
    all.sort_by_key(|(name, _)| {
        !["mainnet", "ethereum", "eth"].contains(&name.to_lowercase().as_str())
    });
    all
}

fn endpoints(foundry: Option<&FoundryProject>) -> String {
    let all = ranked(foundry);
    let lines = all.iter().enumerate().map(|(place, (name, url))| {
        let comment = if place == 0 { "" } else { "# " };
        let name = printable(name);
        match KEYLESS.is_match(url) {
            true => format!("{comment}rpc_url = {} # {name} in foundry.toml", json!(url)),
            false => format!(
                "{comment}rpc_url = \"${{RPC_URL}}\" # {name} in foundry.toml may hold a key, so it is not copied"
            ),
        }
    });
    if all.is_empty() {
        r#"rpc_url = "${RPC_URL}""#.into()
    } else {
        lines.collect::<Vec<_>>().join("\n")
    }
}

fn configuration(args: &Args) -> Result<String, Problem> {
    let foundry = FoundryProject::find(&args.folder).map_err(Problem::usage)?;
    let mut checks = Vec::from_iter(foundry.as_ref().map(|project| {
        let folder = args.folder.canonicalize().unwrap_or_default();
        let above: PathBuf = folder
            .strip_prefix(&project.root)
            .iter()
            .flat_map(|below| below.iter())
            .map(|_| "..")
            .collect();
        format!(
            "# Where contracts are found by name.\nartifacts = {}",
            json!(above.join(&project.out).to_string_lossy())
        )
    }));
    checks.push(match &args.assertion {
        Some(name) => {
            locate_artifact(name, &args.folder, None).and_then(|path| Artifact::load(&path)).map_err(Problem::usage)?;
            format!("assertion = {}", json!(name))
        }
        None => "# A Credible Layer assertion, or one line that must hold after each transaction.\n\
            # assertion = \"MyAssertion\"\n# abi = [\"MyContract\"]\ncheck = [\"this.balance >= old(this.balance)\"]"
            .into(),
    });
    Ok(include_str!("../../starter/chaintape.toml")
        .replace("{forge}", if foundry.is_some() { FORGE_TEST } else { "" })
        .replace("{checks}", &checks.join("\n"))
        .replace("{endpoints}", &endpoints(foundry.as_ref())))
}

pub(crate) fn run(args: &Args, common: &Common) -> Result<Exit, Problem> {
    let exists = |path: &Path| {
        Problem::usage(format!("{} exists already", path.display()))
            .with_help("move it away, or give a new folder: `chaintape init DIR`")
    };
    if common.config.is_some() {
        return Err(Problem::usage("init writes chaintape.toml")
            .with_help("give its folder in place of --config"));
    } else if let Some(path) = [CONFIGURATION, "config/tests.toml"]
        .iter()
        .map(|name| args.folder.join(name))
        .find(|path| path.exists())
    {
        return Err(exists(&path));
    }
    fs::create_dir_all(&args.folder)
        .map_err(FileError::on("make", &args.folder))
        .map_err(Problem::usage)?;
    let settings;
    let (files, written, next) = if args.tutorial {
        (
            TUTORIAL.to_vec(),
            "dollar.tape, artifacts/ and src/",
            TUTORIAL_NEXT,
        )
    } else {
        settings = configuration(args)?;
        // The configuration comes last, so that a run that was cut short can be repeated.
        let files = [&EXAMPLE[..], &[(CONFIGURATION, settings.as_bytes())]].concat();
        (files, "chaintape.toml and chaintape-example/", NEXT)
    };
    let files: Vec<_> = files
        .into_iter()
        .map(|(name, bytes)| (args.folder.join(name), bytes))
        .collect();
    if let Some((path, _)) = files
        .iter()
        .find(|(path, bytes)| path.exists() && !fs::read(path).is_ok_and(|old| old == *bytes))
    {
        return Err(exists(path));
    }
    for (path, bytes) in &files {
        write_atomically(path, |out| out.write_all(bytes)).map_err(Problem::incomplete)?;
    }
    if common.json {
        output_json(
            &json!({ "version": 1, "files": files.iter().map(|(path, _)| path.to_string_lossy()).collect::<Vec<_>>() }),
        )?;
    } else if !common.quiet {
        let place = Some(&args.folder)
            .filter(|folder| *folder != Path::new("."))
            .map(|folder| format!(" in {}. Go there", folder.display()));
        output(|out| {
            writeln!(
                out,
                "Wrote {written}{}.\n\n{next}",
                printable(&place.unwrap_or_default())
            )
        })?;
    }
    Ok(Exit::Success)
}
