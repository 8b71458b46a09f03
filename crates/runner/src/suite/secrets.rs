//! Collects the secrets that a test might print, from the environment, the configuration and the
//! project's files, so that reports can be scrubbed of them.

use std::{collections::BTreeMap, env, fs, path::Path};

use chaintape_core::Secrets;

use crate::{
    Suite,
    variables::{expand, substitute},
};

/// Returns the secrets that every test of a suite inherits.
pub(crate) fn ambient_secrets(suite: &Suite, test_arguments: &[(String, String)]) -> Secrets {
    let mut secrets = project_secrets(&suite.root);
    let mut upstreams: Vec<_> = suite
        .forks
        .values()
        .map(|(_, upstream)| upstream)
        .chain(suite.tests.iter().map(|test| &test.upstream))
        .collect();
    let reporters: Vec<_> = suite
        .alerts
        .webhooks()
        .map(|(_, webhook)| webhook)
        .chain(suite.influxdb.iter().map(|influx| influx.upstream()))
        .collect();
    // A value that does not parse as a URL cannot be taken apart, so all of it is secret.
    let mistyped = reporters
        .iter()
        .filter(|reporter| reporter.endpoint().is_err());
    mistyped
        .filter_map(|reporter| expand(reporter.url.as_ref()?).ok())
        .for_each(|text| secrets.add(&text));
    upstreams.extend(&reporters);
    upstreams.dedup();
    upstreams
        .iter()
        .filter_map(|upstream| upstream.endpoint().ok())
        .for_each(|endpoint| secrets.extend(&endpoint.secrets()));
    let inherited = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    inherited
        .chain(test_arguments.iter().cloned())
        .for_each(|(name, value)| secrets.add_variable(&name, &value));
    secrets
}

/// Returns the secrets in the `.env` files and `foundry.toml` of this folder and its ancestors.
pub(crate) fn project_secrets(folder: &Path) -> Secrets {
    let folder = folder.join(".").canonicalize().unwrap_or_default();
    let mut variables = Vec::new();
    let mut settings = Vec::new();
    for entry in folder
        .ancestors()
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flatten()
        .flatten()
    {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_dotenv = name.starts_with(".env") || name.ends_with(".env");
        // Foundry quotes the lines of a file that it cannot parse, so this must work on invalid
        // files too.
        if (is_dotenv || name == "foundry.toml") && entry.path().is_file() {
            let text = fs::read(entry.path()).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            if is_dotenv {
                variables.extend(text.lines().filter_map(variable));
                // A value in quotes may take several lines, and each is then printed by itself.
                let long = text
                    .split("=\"")
                    .skip(1)
                    .filter_map(|rest| rest.split_once('"'))
                    .filter(|(value, _)| value.contains('\n'));
                variables.extend(
                    long.flat_map(|(value, _)| value.lines())
                        .map(|line| ("SECRET".into(), line.into())),
                );
            } else {
                settings.extend(strings(&text))
            }
        }
    }
    let mut secrets = Secrets::default();
    let known = BTreeMap::from_iter(variables.clone());
    let filled = |text: &str| {
        substitute(text, |name| {
            env::var(name).ok().or(known.get(name).cloned())
        })
    };
    for (name, value) in variables.iter().chain(&settings) {
        secrets.add_private_variable(name, &filled(value));
        // The file's value is secret even where the environment overrides it.
        secrets.add_private_variable(name, &substitute(value, |name| known.get(name).cloned()));
    }
    secrets
}

/// The name and value in a line of a `.env` file.
fn variable(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once('=').or(line.split_once(": "))?;
    let value = value.trim();
    let value = match value.chars().next().filter(|quote| "\"'`".contains(*quote)) {
        Some(quote) => value[1..].split(quote).next()?,
        None => value.split(" #").next()?,
    };
    let name = name
        .split_whitespace()
        .last()?
        .trim_start_matches(['\u{feff}', '#']);
    Some((name.into(), value.trim().into()))
}

/// Returns the strings of a `foundry.toml` that may hold secrets, each under a variable name that
/// tells [`Secrets`] what kind it is.
fn strings(text: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut table = "";
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') && !line.contains('=') {
            table = line;
        }
        let parts: Vec<_> = line.split(['"', '\'']).collect();
        for pair in parts.chunks_exact(2) {
            let key = pair[0]
                .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
                .find(|word| !word.is_empty());
            let name = match key.unwrap_or_default() {
                "auth" => "authorization",
                "key" => "api_key",
                _ if table.contains("rpc_endpoints") || line.starts_with("rpc_endpoints") => {
                    "rpc_url"
                }
                key if key.contains("key")
                    || key.contains("url")
                    || key.contains("mnemonic")
                    || key.contains("jwt") =>
                {
                    key
                }
                _ => continue,
            };
            let value = if name == "authorization" {
                pair[1].rsplit(' ').next().unwrap_or_default()
            } else {
                pair[1]
            };
            found.push((name.to_owned(), value.to_owned()));
        }
    }
    found
}
