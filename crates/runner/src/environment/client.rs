//! The variables and arguments that point another program at a proxy.

use std::{ffi::OsStr, path::Path};

/// The variables that point a client at a proxy.
pub fn client_environment(url: &str) -> [(&'static str, &str); 3] {
    // What Foundry took from its own cache would be missing from the cassette.
    [
        ("RPC_URL", url),
        ("ETH_RPC_URL", url),
        ("FOUNDRY_NO_STORAGE_CACHING", "true"),
    ]
}

/// Returns the extra argument that a client's command needs, if any.
///
/// State that Anvil takes from its own cache would be missing from the cassette, and only a flag
/// turns that cache off.
pub fn client_argument(command: &[impl AsRef<OsStr>]) -> Option<&'static str> {
    const NO_CACHE: &str = "--no-storage-caching";
    let (program, arguments) = command.split_first()?;
    let has = |flag: &str| {
        arguments
            .iter()
            .any(|argument| argument.as_ref().to_string_lossy().starts_with(flag))
    };
    let forks = Path::new(program).ends_with("anvil")
        && ["--fork-url", "--rpc-url", "-f"].into_iter().any(has);
    (forks && !has(NO_CACHE)).then_some(NO_CACHE)
}
