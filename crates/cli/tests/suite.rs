//! A configuration under `cargo test`, as a user would run theirs.

use std::{path::Path, process::ExitCode};

fn main() -> ExitCode {
    // Some of its tests run the binary, which is on no `PATH` yet.
    let folder = Path::new(env!("CARGO_BIN_EXE_chaintape"))
        .parent()
        .map(Path::to_owned);
    chaintape_runner::harness_with(xtask::root().join("config/tests.toml"), |options| {
        options.path_prefix = folder
    })
}
