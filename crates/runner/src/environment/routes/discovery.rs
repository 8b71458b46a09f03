//! Finds the endpoints that a command may use, in its environment, its arguments and its project.

use std::{collections::BTreeMap, env, path::Path, sync::LazyLock};

use chaintape_contracts::{FoundryProject, HardhatNetwork};
use chaintape_core::Endpoint;
use regex::Regex;

use super::{ROOT_VARIABLES, Routes, SEED, THREADS, URL, encoded};
use crate::{TestError, Upstream, environment::dotenv, variables::substitute};

/// A variable with one of these words in its name, and a URL for its value, names a node.
const NODE_WORDS: [&str; 7] = ["RPC", "WS", "WSS", "NODE", "PROVIDER", "FORK", "ARCHIVE"];

/// Matches a flag that names a node, and captures its URL.
static URL_ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?:(?:--fork-url|--rpc-url)|(?:forge|cast|anvil)[^;&|]*?\s-[fr])[\s=]+["']?((?:http|ws)s?://[^\s"';]+)"#,
    )
    .expect("the pattern is valid")
});

/// Returns `NAME` if the whole text is `${NAME}`.
fn variable_in(text: &str) -> Option<&str> {
    text.trim()
        .strip_prefix("${")?
        .strip_suffix('}')
        .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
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
        self.upstreams.insert(encoded(name), Upstream::at(url));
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
}
