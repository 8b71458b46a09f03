//! Routes every endpoint that a project names through one proxy, without changing its files.
//!
//! Each endpoint gets a path of its own on the proxy, `/@NAME`. [`discovery`] finds the endpoints
//! in `.env`, `foundry.toml`, Hardhat's configuration and the command's arguments. [`redirect`]
//! points the command at those paths: by the variable that holds the URL, or else by the Foundry
//! variables that override `foundry.toml`.

mod discovery;
mod redirect;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;

use crate::{Nodes, TestError, Upstream, Upstreams};

const ROOT_VARIABLES: [&str; 2] = ["RPC_URL", "ETH_RPC_URL"];
const SEED: &str = "FOUNDRY_FUZZ_SEED";
/// The variable for Forge's thread count, on which the fuzzer's inputs depend.
const THREADS: &str = "RAYON_NUM_THREADS";

static URL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:http|ws)s?://[^\s"';]+"#).expect("the pattern is valid"));

/// The endpoints that a command may use, and how it is told where they are.
#[derive(Debug, Clone, Default)]
pub struct Routes {
    /// The endpoints by name. The empty name is the upstream in `RPC_URL`.
    upstreams: BTreeMap<String, Upstream>,
    /// The endpoint that each variable points to.
    variables: BTreeMap<String, String>,
    /// Foundry's `rpc_endpoints`, each with its variable if its value is just `${VARIABLE}`.
    aliases: BTreeMap<String, Option<String>>,
    /// The endpoint of each URL among the command's arguments.
    arguments: BTreeMap<String, String>,
    /// The names that the user gave, and that the project does not have.
    new_aliases: BTreeSet<String>,
    /// The endpoints and variables that are not routed through the proxy.
    direct: Vec<String>,
    /// The fuzzer's variables that the user has set. The value is `None` where `foundry.toml` has
    /// the setting.
    fuzzer: BTreeMap<&'static str, Option<String>>,
    is_foundry: bool,
}

/// Encodes a name as one segment of a URL's path.
fn encoded(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

impl Routes {
    /// Connects to the endpoints. One whose variable is unset fails only when it is asked, unless
    /// all of them are unusable.
    pub fn nodes(&self, upstreams: &Upstreams) -> Result<Nodes, TestError> {
        let mut nodes = Nodes::default();
        for (name, upstream) in &self.upstreams {
            let about = |error| {
                if name.is_empty() {
                    format!("{error}")
                } else {
                    format!("the endpoint `{name}`: {error}")
                }
            };
            nodes.add(name, upstreams.connect(upstream).map_err(about));
        }
        match nodes
            .named
            .values()
            .next_back()
            .filter(|_| nodes.named.values().all(Result::is_err))
        {
            Some(Err(cause)) => Err(TestError::Input(cause.clone())),
            _ => Ok(nodes),
        }
    }
}
