//! What the project's chores and its end-to-end suite share: pinned tools, local nodes and the shared data.
//!
//! ```no_run
//! let anvil = xtask::Anvil::start(&[])?;
//! assert_eq!(anvil.rpc("eth_chainId", serde_json::json!([]))?, "0x7a69");
//! # Ok::<(), anyhow::Error>(())
//! ```

mod anvil;
mod corpus;
mod dollar;
mod exchange;
pub mod manual;
pub mod package;
mod postgres;
mod server;
mod services;
mod shared;
pub mod solana;
pub mod solidity;
pub mod tools;
mod two_chains;
mod vault;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

pub use crate::{
    anvil::{Anvil, Tx, calldata},
    corpus::{Corpus, Story},
    dollar::Dollar,
    exchange::Exchange,
    postgres::Postgres,
    server::Server,
    services::Service,
    shared::{DexChain, NodeKind, SHARED_VARIABLE, Shared},
    two_chains::TwoChains,
    vault::robbed_vault,
};

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CHAINTAPE_CHECKOUT"))
}

/// Cargo's target folder, where installed tools and generated chains are kept too.
pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The cargo that is running us, in the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // Build scripts watch these, and would run again because they differ from a shell's.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        status.success(),
        "{:?} ended with {status}",
        command.get_program()
    );
    Ok(())
}
