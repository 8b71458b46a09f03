//! Routes every endpoint that a project names through one proxy, without changing its files.
//!
//! Each endpoint gets a path of its own on the proxy, `/@NAME`. [`discovery`] finds the endpoints
//! in `.env`, `foundry.toml`, Hardhat's configuration and the command's arguments. [`redirect`]
//! points the command at those paths: by the variable that holds the URL, or else by the Foundry
//! variables that override `foundry.toml`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::Path,
    sync::LazyLock,
    thread::available_parallelism,
};

use chaintape_contracts::{FoundryProject, HardhatNetwork};
use chaintape_core::{Endpoint, RawJson};
use chaintape_vcr::Vcr;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Nodes, TestError, Upstream, Upstreams, client_environment, dotenv, variables::substitute,
};

const ROOT_VARIABLES: [&str; 2] = ["RPC_URL", "ETH_RPC_URL"];
/// A variable with one of these words in its name, and a URL for its value, names a node.
const NODE_WORDS: [&str; 7] = ["RPC", "WS", "WSS", "NODE", "PROVIDER", "FORK", "ARCHIVE"];
const SEED: &str = "FOUNDRY_FUZZ_SEED";
/// The variable for Forge's thread count, on which the fuzzer's inputs depend.
const THREADS: &str = "RAYON_NUM_THREADS";
/// The fuzz seed of a recording. Any would do, but a fixed one gives the same cassette each time.
const DEFAULT_SEED: &str = "0xc4a1";

/// Matches a flag that names a node, and captures its URL.
static URL_ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?:(?:--fork-url|--rpc-url)|(?:forge|cast|anvil)[^;&|]*?\s-[fr])[\s=]+["']?((?:http|ws)s?://[^\s"';]+)"#,
    )
    .expect("the pattern is valid")
});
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

/// Returns `NAME` if the whole text is `${NAME}`.
fn variable_in(text: &str) -> Option<&str> {
    text.trim()
        .strip_prefix("${")?
        .strip_suffix('}')
        .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// Encodes a name as one segment of a URL's path.
fn encoded(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

/// Returns the value of a flag: the next word, or what follows its `=`.
fn value_of<'a>(command: &'a [String], flag: &str) -> Option<&'a str> {
    let mut words = command.iter().flat_map(|word| word.split([' ', '=']));
    words.find(|word| *word == flag).and(words.next())
}

/// Whether there is a command, and its program is none of these.
fn may_be_a_script(command: &[String], programs: &[&str]) -> bool {
    command.first().is_some_and(|program| {
        programs
            .iter()
            .all(|name| !Path::new(program).ends_with(name))
    })
}

impl Routes {
    /// Finds the routes of a command that runs in `folder`.
    ///
    /// The `given` upstreams override the project's, and the one with an empty name is that of
    /// `RPC_URL`. The `direct` endpoints and variables are left alone.
    pub fn find(
        folder: &Path,
        command: &[String],
        given: BTreeMap<String, Upstream>,
        direct: &[String],
    ) -> Result<Self, TestError> {
        let mut known = dotenv::variables_for(folder);
        known.extend(
            env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
        );
        known.retain(|_, value| !value.is_empty());
        let profile = value_of(command, "FOUNDRY_PROFILE")
            .or(known.get("FOUNDRY_PROFILE").map(String::as_str));
        let root = folder.join(
            value_of(command, "--root")
                .filter(|root| folder.join(root).is_dir())
                .unwrap_or_default(),
        );
        let foundry = FoundryProject::find_with_profile(&root, profile.unwrap_or_default())
            .map_err(TestError::input)?;
        let networks = HardhatNetwork::find_all(folder).map_err(TestError::input)?;

        let mut routes = Self {
            direct: direct.to_vec(),
            fuzzer: [SEED, THREADS]
                .into_iter()
                .filter_map(|name| Some((name, Some(known.get(name)?.clone()))))
                .collect(),
            ..Self::default()
        };
        let mut roots = ROOT_VARIABLES.iter().filter_map(|name| known.get(*name));
        let first = roots.next();
        let second = roots.next();
        let aliased = first.and_then(|name| foundry.as_ref()?.endpoints.get(name));
        routes.add(
            "",
            None,
            aliased.or(first).map_or("${RPC_URL}", String::as_str),
        );
        routes
            .variables
            .extend(ROOT_VARIABLES.map(|name| (name.into(), String::new())));
        if !given.contains_key("") && second.is_some() && first != second {
            routes.variables.remove(ROOT_VARIABLES[1]);
        }
        if let Some(project) = &foundry {
            routes.add_foundry(project, &known);
            routes.add_other_profiles(project, command, &known)?;
        }
        routes.add_arguments(command);
        routes.add_hardhat(&networks, command, &known)?;
        for (variable, url) in &known {
            let names_a_node = variable
                .to_uppercase()
                .split('_')
                .any(|word| NODE_WORDS.contains(&word));
            if names_a_node
                && !routes.variables.contains_key(variable)
                && url.parse::<Endpoint>().is_ok()
            {
                routes.add(variable, Some(variable), url);
            }
        }
        for upstream in routes.upstreams.values_mut() {
            let texts = upstream.url.iter_mut().chain(upstream.headers.values_mut());
            texts.for_each(|text| *text = substitute(text, |name| known.get(name).cloned()));
        }
        given.into_iter().for_each(|(name, upstream)| {
            routes.replace(&name, upstream, foundry.as_ref(), &networks)
        });
        Ok(routes)
    }

    fn add(&mut self, name: &str, variable: Option<&str>, url: &str) {
        self.upstreams.insert(
            encoded(name),
            Upstream {
                url: Some(url.into()),
                ..Upstream::default()
            },
        );
        self.variables
            .extend(variable.map(|variable| (variable.into(), encoded(name))));
    }

    fn add_foundry(&mut self, project: &FoundryProject, known: &BTreeMap<String, String>) {
        self.is_foundry = true;
        if project.has_fuzz_seed {
            self.fuzzer.entry(SEED).or_default();
        }
        for (alias, url) in project.endpoints.iter().chain(&project.other_endpoints) {
            let variable = variable_in(url);
            let auth = project.authorizations.get(alias);
            if self
                .direct
                .iter()
                .any(|name| name == alias || Some(&**name) == variable)
            {
                self.direct.extend(variable.map(String::from));
                continue;
            }
            // An unset variable stays unset, since a test may skip itself for that reason.
            self.add(
                alias,
                variable.filter(|name| {
                    known.contains_key(*name) && !self.variables.contains_key(*name)
                }),
                url,
            );
            let headers = &mut self.upstreams.entry(encoded(alias)).or_default().headers;
            headers.extend(auth.map(|auth| ("authorization".into(), auth.clone())));
            // Every alias is overridden, since a script may choose another profile, or read `.env`
            // again.
            self.aliases.insert(
                alias.clone(),
                variable.filter(|_| auth.is_none()).map(String::from),
            );
        }
        if let Some(url) = project
            .fork_url
            .as_ref()
            .filter(|url| url.contains("://") || url.contains("${"))
        {
            self.add(
                "eth_rpc_url",
                Some("FOUNDRY_ETH_RPC_URL"),
                known.get("FOUNDRY_ETH_RPC_URL").unwrap_or(url),
            );
        }
    }

    /// Routes the `eth_rpc_url` of other profiles, any of which a script may choose. A literal URL
    /// there is an error, as no variable overrides it for one profile alone.
    fn add_other_profiles(
        &mut self,
        project: &FoundryProject,
        command: &[String],
        known: &BTreeMap<String, String>,
    ) -> Result<(), TestError> {
        let has_own_profile =
            known.contains_key("FOUNDRY_PROFILE") || value_of(command, "FOUNDRY_PROFILE").is_some();
        if project.fork_url.is_some()
            || has_own_profile
            || !may_be_a_script(command, &["forge", "cast", "anvil"])
        {
            return Ok(());
        }
        for url in &project.all_fork_urls {
            match variable_in(url) {
                Some(variable)
                    if known.contains_key(variable) && !self.variables.contains_key(variable) =>
                {
                    self.add(variable, Some(variable), url)
                }
                None if url.contains("://")
                    && !self.direct.iter().any(|name| name == "eth_rpc_url") =>
                {
                    return Err(TestError::Input(
                        "a profile of foundry.toml has a URL as its `eth_rpc_url`, which would be live if the command \
                         chose that profile; set FOUNDRY_PROFILE for chaintape, or give --direct eth_rpc_url"
                            .into(),
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_arguments(&mut self, command: &[String]) {
        let line = command.join(" ");
        let starts_a_node = line.contains("anvil") || line.contains("hardhat node");
        for found in URL_ARGUMENT
            .captures_iter(&line)
            .filter(|_| !self.direct.iter().any(|name| name == "rpc-url"))
            .collect::<Vec<_>>()
        {
            let url = &found[1];
            let is_its_own = starts_a_node
                && may_be_a_script(command, &["anvil"])
                && url.parse().is_ok_and(|url| Endpoint::is_loopback(&url));
            if !is_its_own && !self.arguments.contains_key(url) {
                let name = format!("rpc-url-{}", self.arguments.len() + 1);
                self.add(&name, None, url);
                self.arguments.insert(url.into(), name);
            }
        }
    }

    /// Returns one of the command's arguments, with each node's URL replaced by its path on the
    /// proxy at `url`.
    pub fn lead(&self, argument: &str, url: &str) -> String {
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

    fn add_hardhat(
        &mut self,
        networks: &[HardhatNetwork],
        command: &[String],
        known: &BTreeMap<String, String>,
    ) -> Result<(), TestError> {
        let may_be_hardhat = may_be_a_script(command, &["forge", "cast", "anvil", "node"]);
        for HardhatNetwork {
            name,
            variable,
            url,
        } in networks
        {
            let is_used = may_be_hardhat
                && (name == "forking" || value_of(command, "--network") == Some(name));
            let is_local = name != "forking"
                && url
                    .as_ref()
                    .and_then(|url| url.parse().ok())
                    .is_some_and(|url| Endpoint::is_loopback(&url));
            match (
                variable,
                variable
                    .as_ref()
                    .and_then(|variable| known.get(variable))
                    .or(url.as_ref()),
            ) {
                _ if self.direct.contains(name) => self.direct.extend(variable.clone()),
                (Some(variable), Some(url))
                    if !self.variables.contains_key(variable)
                        && (!variable.ends_with(name) || URL.is_match(url)) =>
                {
                    self.add(variable, Some(variable), url)
                }
                (None, Some(_)) if is_used && !is_local => {
                    return Err(TestError::Input(format!(
                        "Hardhat's `{name}` has its URL in the configuration, so it cannot be led to the proxy and would be \
                         live; take the whole URL from a variable, or give --direct {name}"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Sets the upstream of an alias, a Hardhat network or a variable. An unknown name becomes a
    /// new alias, with the variable `NAME_RPC_URL`.
    fn replace(
        &mut self,
        name: &str,
        upstream: Upstream,
        foundry: Option<&FoundryProject>,
        networks: &[HardhatNetwork],
    ) {
        let of_alias = foundry.and_then(|project| variable_in(project.endpoints.get(name)?));
        let of_network = networks
            .iter()
            .find(|network| network.name == name)
            .and_then(|own| own.variable.as_deref());
        let is_variable =
            name.contains(char::is_uppercase) && !self.upstreams.contains_key(&encoded(name));
        let by_convention = format!(
            "{}_RPC_URL",
            name.to_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        );
        let variable = match of_alias.or(of_network).or(is_variable.then_some(name)) {
            None if self.upstreams.contains_key(&encoded(name)) => None,
            None => {
                self.new_aliases.insert(name.into());
                Some(&*by_convention)
            }
            variable => variable,
        };
        let endpoint = variable.map(|variable| {
            self.variables
                .entry(variable.into())
                .or_insert_with(|| encoded(name))
                .clone()
        });
        self.upstreams.extend(
            endpoint
                .into_iter()
                .chain([encoded(name)])
                .map(|name| (name, upstream.clone())),
        );
    }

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
            let led = variable
                .as_ref()
                .and_then(|variable| variables.get(variable));
            aliases.insert(
                alias,
                led.cloned().unwrap_or_else(|| url_of(&encoded(alias))),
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
