//! What a `foundry.toml` says about a project's artifacts and nodes.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use chaintape_core::fs::read_text;
use chaintape_document::Diagnostic;
use serde::Deserialize;

/// The parts of a `foundry.toml` that chaintape uses. It has no `Debug` of its URLs, which may hold keys.
#[derive(Clone)]
pub struct FoundryProject {
    /// The folder of that file.
    pub root: PathBuf,
    /// The folder of the artifacts, relative to the root.
    pub out: PathBuf,
    /// Its `rpc_endpoints`, as they are written.
    pub endpoints: BTreeMap<String, String>,
    /// Those that only other profiles, or the user's own `foundry.toml`, have.
    pub other_endpoints: BTreeMap<String, String>,
    /// The `auth` of each endpoint that has one.
    pub authorizations: BTreeMap<String, String>,
    /// Its `eth_rpc_url`.
    pub fork_url: Option<String>,
    /// Those of all its profiles.
    pub all_fork_urls: Vec<String>,
    /// Whether it sets `fuzz.seed`.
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
            // The line itself is not shown, as it may hold a key.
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

    /// The parts of a file that apply, the weakest first.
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

/// A string, or the first one under one of these keys of a table.
fn text_in<'a>(value: &'a toml::Value, keys: &[&str]) -> Option<&'a str> {
    let inner = keys.iter().find_map(|key| value.get(key)).unwrap_or(value);
    inner.get(0).unwrap_or(inner).as_str()
}

impl FoundryProject {
    /// Reads the nearest `foundry.toml` going up, with the profile that `FOUNDRY_PROFILE` names.
    pub fn find(folder: &Path) -> Result<Option<Self>, Diagnostic> {
        Self::find_with_profile(folder, &env::var("FOUNDRY_PROFILE").unwrap_or_default())
    }

    /// The same with this profile.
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

/// Of two with one name, the later one counts.
fn endpoints_in<'a>(
    sections: impl Iterator<Item = &'a Section>,
) -> BTreeMap<&'a str, &'a toml::Value> {
    sections
        .flat_map(|section| &section.rpc_endpoints)
        .map(|(name, value)| (name.as_str(), value))
        .collect()
}
