use std::{fs, process::Command};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{Anvil, Server, Shared, Tx, root, tools};

/// The project in `fixtures/two-chains`, with a node and a provider for each of its chains, and their keys in `.env`.
#[derive(Debug)]
pub struct TwoChains {
    /// A copy of the project.
    pub folder: TempDir,
    /// That of `mainnet` and that of `base`, whose ids are 1001 and 1002.
    pub providers: Vec<Server>,
    /// The nodes behind them.
    pub nodes: Vec<Anvil>,
}

impl TwoChains {
    /// Each provider gets these further arguments.
    pub fn start(shared: &Shared, arguments: &[&str]) -> Result<Self> {
        // Below the tools, so that Node finds their packages.
        let folder = tempfile::tempdir_in(tools::folder())?;
        tools::copy_folder(&root().join("fixtures/two-chains"), folder.path())?;
        fs::copy(
            root().join("crates/cli/tests/e2e/clients/solc.cjs"),
            folder.path().join("solc.cjs"),
        )?;
        let mut providers = Vec::new();
        let mut nodes = Vec::new();
        for id in ["1001", "1002"] {
            let node = nodes.push_mut(Anvil::start(&["--chain-id", id, "--hardfork", "prague"])?);
            let token = node.deploy("Token")?;
            node.mine(&[Tx::call(
                0,
                &token,
                "mint(address,uint256)",
                &[&node.accounts[1], id],
            )?])?;
            node.rpc("anvil_mine", json!([1]))?;
            providers.push(shared.provider(
                &node.url,
                &[&["--key", &format!("CANARY-key-{id}")], arguments].concat(),
            )?);
        }
        let mainnet = &providers[0].url;
        let base = &providers[1].url;
        let (host, key) = base
            .trim_start_matches("http://")
            .split_once('/')
            .context("no key")?;
        let variables = format!(
            "MAINNET_RPC_URL={mainnet}\r\nexport BASE_HOST='{host}'\nBASE_KEY={key}\nBASE_TOKEN=CANARY-token\nBASE_URL={base}\n"
        );
        fs::write(folder.path().join(".env"), variables)?;
        Ok(Self {
            folder,
            providers,
            nodes,
        })
    }

    /// Makes a command run in the project, with a home folder, and so with caches, of the project's own.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        // In CI Hardhat asks no questions.
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path().join("home"))
            .env("CI", "true")
    }

    /// The calls that both providers have had so far.
    pub fn calls(&self) -> Result<u64> {
        let of = |provider: &Server| provider.stats()?["calls"].as_u64().context("no calls");
        self.providers.iter().map(of).sum()
    }
}
