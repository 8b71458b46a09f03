//! A configuration under `cargo test`, as a user would run theirs.

fn main() -> std::process::ExitCode {
    chaintape_runner::harness(concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/tests.toml"))
}
