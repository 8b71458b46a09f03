use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use alloy_primitives::keccak256;
use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Server, run, target_dir, tools};

/// Tells the end-to-end suite where the shared folder is.
pub const SHARED_VARIABLE: &str = "CHAINTAPE_SHARED";

/// The folder of real chain data, and of the tools that serve it. It is not part of this repository.
#[derive(Debug, Clone)]
pub struct Shared(PathBuf);

/// Anvil with a Uniswap history, and the ground truth about it.
#[derive(Debug)]
pub struct DexChain {
    /// The node.
    pub node: Server,
    /// The range, the target, and the transactions that touch it or break its invariant.
    pub manifest: Value,
}

/// What a node offers beside single reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// Nothing.
    Single,
    /// `eth_call` with overrides.
    Call,
    /// That, the bulk methods and traces.
    Full,
}

impl NodeKind {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Single, Self::Call, Self::Full];

    /// In words.
    pub fn name(self) -> &'static str {
        [
            "single reads only",
            "eth_call only",
            "bulk reads and traces",
        ][self as usize]
    }

    /// The arguments with which `provider` turns a node that has everything into one of this kind.
    pub fn denied(self) -> &'static [&'static str] {
        const DENIED: &[&str] = &[
            "--deny=eth_call",
            "--deny=eth_getStorageValues",
            "--deny=eth_getAccountInfo",
            "--deny=debug_",
            "--deny=trace_",
        ];
        [DENIED, &DENIED[1..], &[]][self as usize]
    }
}

impl Shared {
    /// The folder at `path`.
    pub fn at(path: &Path) -> Result<Self> {
        ensure!(
            path.join("data/ethereum/blocks").is_dir(),
            "{} does not hold the shared data",
            path.display()
        );
        Ok(Self(path.canonicalize()?))
    }

    /// The folder that `cargo xtask e2e` was given.
    pub fn from_env() -> Result<Self> {
        Self::at(Path::new(
            &env::var_os(SHARED_VARIABLE)
                .context("run this suite with `cargo xtask e2e --shared DIR`")?,
        ))
    }

    /// A path inside it.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.join(relative)
    }

    fn python(&self, tool: &str) -> Command {
        let mut command = Command::new("python3");
        command.arg(self.path("tools").join(tool));
        command
    }

    /// Serves a block file, or a folder of them.
    pub fn archive_node(&self, blocks: &Path, arguments: &[&str]) -> Result<Server> {
        Server::start(self.python("archive-node").arg(blocks).args(arguments))
    }

    /// The same with `eth_call`, the bulk methods and traces.
    pub fn full_archive_node(&self, blocks: &Path, arguments: &[&str]) -> Result<Server> {
        let anvil = tools::foundry("anvil");
        let node = self.archive_node(
            blocks,
            &[
                &["--anvil", &*anvil.to_string_lossy(), "--bulk", "--tracing"],
                arguments,
            ]
            .concat(),
        )?;
        Ok(node.with_children())
    }

    /// Puts a hosted provider's limits and faults in front of a node.
    pub fn provider(&self, upstream: &str, arguments: &[&str]) -> Result<Server> {
        Server::start(
            self.python("provider")
                .args(["--upstream", upstream])
                .args(arguments),
        )
    }

    /// The folder in which this version of the Uniswap chain is built, locked against other builders.
    fn dex_folder(&self) -> Result<(PathBuf, File)> {
        let source = self.path("tools/dex-chain");
        let version = keccak256(
            [
                fs::read(source.join("fill.ts"))?,
                fs::read(source.join("Actors.sol"))?,
            ]
            .concat(),
        );
        let folder = target_dir().join(format!("dex-chain/{}", &format!("{version:x}")[..12]));
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        Ok((folder, lock))
    }

    /// Mines the history on a fresh node, and returns the path of its manifest.
    fn fill(&self, folder: &Path, node: &Server, blocks: u32) -> Result<PathBuf> {
        tools::copy_folder(&self.path("tools/dex-chain"), folder)?;
        run(Command::new("npm")
            .args(["install", "--omit=dev"])
            .current_dir(folder))?;
        let fill = [
            "run",
            "--silent",
            "fill",
            "--",
            "--rpc-url",
            &node.url,
            "--blocks",
            &blocks.to_string(),
        ];
        run(Command::new("npm").args(fill).current_dir(folder))?;
        Ok(folder.join("manifest.json"))
    }

    /// A node of its own with this many blocks of Uniswap history, which is built once and kept.
    pub fn dex_chain(&self, blocks: u32) -> Result<DexChain> {
        let (folder, lock) = self.dex_folder()?;
        let state = folder.join(format!("state-{blocks}.json"));
        let manifest = folder.join(format!("manifest-{blocks}.json"));
        if !manifest.exists() {
            let node = Server::start(
                dex_anvil()
                    .arg("--preserve-historical-states")
                    .arg("--dump-state")
                    .arg(&state),
            )?;
            let filled = self.fill(&folder, &node, blocks)?;
            node.stop("TERM")?;
            fs::rename(filled, &manifest)?;
        }
        drop(lock);
        let node = Server::start(dex_anvil().arg("--load-state").arg(&state))?;
        Ok(DexChain {
            node,
            manifest: serde_json::from_slice(&fs::read(manifest)?)?,
        })
    }

    /// The same for a history that is too long to keep, and so is mined afresh.
    pub fn long_dex_chain(&self, blocks: u32) -> Result<DexChain> {
        let (folder, _lock) = self.dex_folder()?;
        let node = Server::start(dex_anvil().args(["--prune-history", "100000"]))?;
        Ok(DexChain {
            manifest: serde_json::from_slice(&fs::read(self.fill(&folder, &node, blocks)?)?)?,
            node,
        })
    }
}

fn dex_anvil() -> Command {
    let mut command = Command::new(tools::foundry("anvil"));
    command.args([
        "--port",
        "0",
        "--chain-id",
        "424242",
        "--hardfork",
        "prague",
        "--timestamp",
        "1750000000",
    ]);
    command
}
