//! Points a command at the proxy, and keeps its routes in the cassette for a replay.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::available_parallelism,
};

use chaintape_core::RawJson;
use chaintape_vcr::Vcr;
use regex::Captures;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ROOT_VARIABLES, Routes, SEED, THREADS, URL, encoded};
use crate::{Upstream, client_environment};

/// The fuzz seed of a recording. Any would do, but a fixed one gives the same cassette each time.
const DEFAULT_SEED: &str = "0xc4a1";

/// The routes as a cassette keeps them, so that a replay needs no `.env`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recorded {
    variables: BTreeMap<String, String>,
    /// The aliases that the project does not have.
    aliases: BTreeSet<String>,
    web_sockets: BTreeSet<String>,
    fuzzer: BTreeMap<String, String>,
}

impl Routes {
    /// Returns one of the command's arguments, with each node's URL replaced by its path on the
    /// proxy at `url`.
    pub fn redirect_argument(&self, argument: &str, url: &str) -> String {
        let replacement = |found: &Captures<'_>| {
            let own = &found[0];
            let is_the_proxy = own
                .replace("localhost", "127.0.0.1")
                .trim_end_matches('/')
                .ends_with(&url[4..]);
            match self.arguments.get(own).filter(|_| !is_the_proxy) {
                Some(name) if own.starts_with("ws") => {
                    format!("{}/@{name}", url.replacen("http", "ws", 1))
                }
                Some(name) => format!("{url}/@{name}"),
                None => own.into(),
            }
        };
        URL.replace_all(argument, replacement).into()
    }

    /// Merges these routes with those that the cassette has kept.
    fn recorded(&self, vcr: &Vcr) -> Recorded {
        let cassette = vcr
            .player()
            .map(|player| player.cassette())
            .or(vcr.recorder().map(|recorder| recorder.earlier()));
        let mut earlier: Recorded = cassette
            .and_then(|cassette| cassette.environment()?.decode().ok())
            .unwrap_or_default();
        // A cassette is untrusted, so it may set variables only to the proxy's URLs and to plain
        // values.
        earlier.variables.retain(|name, to| {
            !name.contains(['=', '\0'])
                && to
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-.*%+".contains(c))
        });
        earlier
            .fuzzer
            .retain(|_, value| value.chars().all(|c| c.is_ascii_alphanumeric()));
        let is_websocket = |upstream: &Upstream| {
            upstream
                .endpoint()
                .is_ok_and(|endpoint| endpoint.is_websocket())
        };
        let web_sockets = self
            .upstreams
            .iter()
            .filter(|(_, upstream)| is_websocket(upstream))
            .map(|(name, _)| name.clone());
        let mut recorded = Recorded {
            variables: self.variables.clone(),
            aliases: self.new_aliases.clone(),
            web_sockets: web_sockets.collect(),
            fuzzer: BTreeMap::new(),
        };
        let threads = available_parallelism().map_or(1, Into::into).to_string();
        for (name, default) in [(SEED, DEFAULT_SEED.into()), (THREADS, threads)] {
            let own = self
                .fuzzer
                .get(name)
                .cloned()
                .flatten()
                .filter(|_| self.is_foundry || name == SEED);
            let value = own
                .or(earlier.fuzzer.remove(name))
                .or(self.is_foundry.then_some(default));
            recorded
                .fuzzer
                .extend(value.map(|value| (name.into(), value)));
        }
        if vcr
            .recorder()
            .is_none_or(|recorder| !recorder.would_replace())
        {
            let is_fresh =
                |name: &String| vcr.recorder().is_some() && self.variables.contains_key(name);
            recorded.variables.extend(
                earlier
                    .variables
                    .into_iter()
                    .filter(|(name, _)| !is_fresh(name)),
            );
            recorded.web_sockets.extend(earlier.web_sockets);
            recorded.aliases.extend(earlier.aliases);
        }
        recorded
            .variables
            .retain(|name, to| !(to.is_empty() && ROOT_VARIABLES.contains(&&**name)));
        recorded
    }

    /// Returns the variables that point a command at the proxy at `url`, which serves `vcr`. A
    /// recording also keeps the routes, for its replay.
    pub fn environment(&self, vcr: &Vcr, url: &str) -> BTreeMap<String, String> {
        let recorded = self.recorded(vcr);
        if let (Some(recorder), Ok(kept)) = (
            vcr.recorder().filter(|_| recorded != Recorded::default()),
            RawJson::encode(&recorded),
        ) {
            recorder.keep_environment(kept);
        }
        let url_of = |name: &str| {
            let origin = if recorded.web_sockets.contains(name) {
                url.replacen("http", "ws", 1)
            } else {
                url.into()
            };
            if name.is_empty() {
                origin
            } else {
                format!("{origin}/@{name}")
            }
        };
        let mut variables = BTreeMap::from(
            client_environment(&url_of(""))
                .map(|(name, value)| (name.to_owned(), value.to_owned())),
        );
        variables.extend(
            recorded
                .variables
                .iter()
                .map(|(variable, name)| (variable.clone(), url_of(name))),
        );
        variables.retain(|name, _| !self.direct.contains(name));
        let mut aliases = BTreeMap::from_iter(
            recorded
                .aliases
                .iter()
                .map(|alias| (alias, url_of(&encoded(alias)))),
        );
        for (alias, variable) in &self.aliases {
            let redirected = variable
                .as_ref()
                .and_then(|variable| variables.get(variable));
            aliases.insert(
                alias,
                redirected
                    .cloned()
                    .unwrap_or_else(|| url_of(&encoded(alias))),
            );
        }
        if self.is_foundry && !aliases.is_empty() {
            let entries = aliases
                .iter()
                .map(|(alias, url)| format!("{}={}", json!(alias), json!(url)));
            variables.insert(
                "FOUNDRY_RPC_ENDPOINTS".into(),
                format!("{{{}}}", Vec::from_iter(entries).join(",")),
            );
        }
        variables.extend(
            recorded
                .fuzzer
                .into_iter()
                .filter(|(name, _)| !self.fuzzer.contains_key(&**name)),
        );
        variables
    }
}
