//! Reads the artifact folder and the RPC endpoints from a `foundry.toml`.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use chaintape_core::fs::read_text;
use chaintape_document::Diagnostic;
use serde::Deserialize;

/// The parts of a `foundry.toml` that chaintape uses. Its `Debug` form omits URLs, which may
/// contain API keys.
#[derive(Clone)]
pub struct FoundryProject {
    /// The folder that contains `foundry.toml`.
    pub root: PathBuf,
    /// The folder of the artifacts, relative to the root.
    pub out: PathBuf,
    /// The `rpc_endpoints` of the active profile, with variables not yet expanded.
    pub endpoints: BTreeMap<String, String>,
    /// The endpoints that only other profiles or `~/.foundry/foundry.toml` define.
    pub other_endpoints: BTreeMap<String, String>,
    /// The `auth` of each endpoint that has one.
    pub authorizations: BTreeMap<String, String>,
    /// The `eth_rpc_url` of the active profile.
    pub fork_url: Option<String>,
    /// The `eth_rpc_url` of every profile.
    pub all_fork_urls: Vec<String>,
    /// Whether the active profile sets `fuzz.seed`.
    pub has_fuzz_seed: bool,
}

impl std::fmt::Debug for FoundryProject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FoundryProject")
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    out: Option<PathBuf>,
    #[serde(alias = "rpc-endpoints")]
    rpc_endpoints: BTreeMap<String, toml::Value>,
    #[serde(alias = "eth-rpc-url")]
    eth_rpc_url: Option<String>,
    fuzz: BTreeMap<String, toml::Value>,
    extends: Option<toml::Value>,
    profile: BTreeMap<String, Section>,
    /// The old spelling of `[profile.default]`.
    default: Option<Box<Section>>,
}

impl Section {
    fn read(path: &Path) -> Result<Self, Diagnostic> {
        let text = read_text(path).map_err(|error| Diagnostic::new(path.display(), error.cause))?;
        toml::from_str(&text).map_err(|error| {
            // The line itself is not shown, as it may contain an API key.
            let line = text
                .bytes()
                .take(error.span().unwrap_or_default().start)
                .filter(|&byte| byte == b'\n')
                .count();
            Diagnostic::new(
                format!("{}:{}", path.display(), line + 1),
                "Foundry cannot read this; `forge config` says why",
            )
        })
    }

    /// The sections that apply to a profile, from lowest to highest precedence.
    fn in_force(&self, profile: &str) -> impl Iterator<Item = &Self> {
        let profiles = ["default", profile].into_iter();
        let named = profiles.filter_map(|wanted| {
            self.profile
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        });
        [self]
            .into_iter()
            .chain(self.default.as_deref())
            .chain(named.map(|(_, section)| section))
    }
}

/// Reads a string, which may be wrapped in an array, or in a table under one of these keys.
fn text_in<'a>(value: &'a toml::Value, keys: &[&str]) -> Option<&'a str> {
    let inner = keys.iter().find_map(|key| value.get(key)).unwrap_or(value);
    inner.get(0).unwrap_or(inner).as_str()
}

impl FoundryProject {
    /// Reads the nearest `foundry.toml` in `folder` or its ancestors, with the profile that
    /// `FOUNDRY_PROFILE` names.
    pub fn find(folder: &Path) -> Result<Option<Self>, Diagnostic> {
        Self::find_with_profile(folder, &env::var("FOUNDRY_PROFILE").unwrap_or_default())
    }

    /// Like [`find`](Self::find), with an explicit profile.
    pub fn find_with_profile(folder: &Path, profile: &str) -> Result<Option<Self>, Diagnostic> {
        let folder = folder
            .join(".")
            .canonicalize()
            .map_err(|error| Diagnostic::new(folder.display(), error))?;
        let Some(root) = folder
            .ancestors()
            .find(|folder| folder.join("foundry.toml").is_file())
        else {
            return Ok(None);
        };
        let file = Section::read(&root.join("foundry.toml"))?;
        let base = file
            .in_force(profile)
            .filter_map(|section| text_in(section.extends.as_ref()?, &["path"]))
            .last();
        let base = base
            .map(|name| Section::read(&root.join(name)))
            .transpose()?
            .unwrap_or_default();
        let sections = || base.in_force(profile).chain(file.in_force(profile));
        let out = env::var_os("FOUNDRY_OUT")
            .map(PathBuf::from)
            .or(sections().filter_map(|section| section.out.clone()).last());
        let users = env::home_dir()
            .and_then(|home| Section::read(&home.join(".foundry/foundry.toml")).ok())
            .unwrap_or_default();
        let others = users
            .in_force(profile)
            .chain(base.profile.values())
            .chain(file.profile.values());
        let others = endpoints_in(others);
        let own = endpoints_in(sections());
        let url = |(&name, value): (&&str, &&toml::Value)| {
            Some((
                name.into(),
                text_in(value, &["endpoint", "url", "endpoints"])?.into(),
            ))
        };
        let auth = |(&name, value): (&&str, &&toml::Value)| {
            Some((name.into(), value.get("auth")?.as_str()?.into()))
        };
        let others = || others.iter().filter(|(name, _)| !own.contains_key(*name));
        Ok(Some(Self {
            root: root.into(),
            out: out.unwrap_or_else(|| "out".into()),
            endpoints: own.iter().filter_map(url).collect(),
            other_endpoints: others().filter_map(url).collect(),
            authorizations: own.iter().chain(others()).filter_map(auth).collect(),
            fork_url: sections()
                .filter_map(|section| section.eth_rpc_url.clone())
                .last(),
            all_fork_urls: file
                .profile
                .values()
                .filter_map(|section| section.eth_rpc_url.clone())
                .collect(),
            has_fuzz_seed: sections().any(|section| section.fuzz.contains_key("seed")),
        }))
    }
}

/// Collects the endpoints of these sections. A later section overrides an earlier one.
fn endpoints_in<'a>(
    sections: impl Iterator<Item = &'a Section>,
) -> BTreeMap<&'a str, &'a toml::Value> {
    sections
        .flat_map(|section| &section.rpc_endpoints)
        .map(|(name, value)| (name.as_str(), value))
        .collect()
}
