//! Reading a configuration into a [`Suite`].

mod chain;
mod document;
mod expand;
mod schema;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_core::{Chain, fs::folder_of, text::suggest};
use chaintape_document::Diagnostic;
use toml::Spanned;

use self::{
    chain::ChainSection,
    document::Document,
    schema::{Entry, General},
};
use crate::{
    Expression, Host, Mode, Owners, Rule, Suite, Test, TestSpec, Upstream,
    suite::{config_file::ConfigFile, snapshot, spec::DEFAULT_TIMEOUT},
};

pub use self::chain::MAX_TRANSACTIONS;

const FILE_NAMES: [&str; 2] = ["chaintape.toml", "config/tests.toml"];

impl Suite {
    /// The nearest configuration file, from `folder` upwards.
    pub fn find(folder: &Path) -> Option<PathBuf> {
        folder
            .ancestors()
            .flat_map(|folder| FILE_NAMES.map(|name| folder.join(name)))
            .find(|path| path.is_file())
    }

    /// Reads a configuration, the files that it includes, and `TESTOWNERS.json`. No variable is needed for that.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let folder = folder_of(path)
            .canonicalize()
            .map_err(|error| Diagnostic::new(path.display(), error))?;
        let root = if folder.ends_with("config") {
            folder_of(&folder)
        } else {
            &folder
        };
        let main = ConfigFile::read(root, &folder.join(path.file_name().unwrap_or_default()))?;
        let mut document: Document = main.parse()?;
        let general = &document.general.take().unwrap_or_default();

        let mut suite = Self::new(root);
        suite.project = general.project.clone().unwrap_or_default();
        suite.default_mode = general.default_mode.unwrap_or(Mode::Fixture);
        suite.snapshots = general
            .snapshots_dir
            .as_ref()
            .map_or(suite.snapshots, |folder| root.join(folder));
        suite.records = general
            .records
            .as_ref()
            .map_or(suite.records, |file| root.join(file));
        suite.owners = Owners::find(root, &folder)?;
        if let Some(filter) = &general.default_filter {
            let error = |error: Diagnostic| {
                main.error(
                    filter.span(),
                    format_args!("in default_filter: {}", error.message),
                )
            };
            suite.default_filter = Some(Expression::parse(filter.get_ref()).map_err(error)?);
        }

        let mut chains = document.take_chains();
        suite.hosts = document.hosts;
        suite.alerts = document.alerts;
        suite.influxdb = document.influxdb;
        let owners = || suite.owners.products().chain([Owners::DEFAULT]);
        if let Some((unknown, _)) = suite
            .alerts
            .webhooks()
            .find(|(owner, _)| owners().all(|known| known != *owner))
        {
            return Err(Diagnostic::new(
                &main.name,
                format_args!(
                    "[alerts.slack] has `{unknown}`, who is not in TESTOWNERS.json{}",
                    suggest(unknown, owners())
                ),
            ));
        }
        let mut transaction_tests = Vec::new();
        for (&chain, section) in &mut chains {
            section.fork.root = root.to_owned();
            suite
                .forks
                .insert(chain, (section.fork.clone(), section.forked()));
            transaction_tests.extend(
                std::mem::take(&mut section.tests)
                    .into_iter()
                    .map(|entry| (chain, entry)),
            );
        }
        let mut loader = Loader {
            root,
            general,
            chains: &chains,
            hosts: &suite.hosts,
            tests: Vec::new(),
            names: HashMap::new(),
            snapshots: HashMap::new(),
        };
        loader.add_all(&main, document.tests)?;
        for (chain, entry) in transaction_tests {
            let span = entry.name.span();
            let section = &chains[&chain];
            let (entry, kind) = entry
                .split(chain, section)
                .map_err(|message| main.error(span, message))?;
            loader.add(
                &main,
                &entry,
                Some(chain),
                (String::new(), kind),
                section.api(chain),
            )?;
        }
        let mut read = HashSet::from([main.name.clone()]);
        for pattern in &general.include {
            for path in main.glob(root, pattern)? {
                let included = ConfigFile::read(root, &path)?;
                if read.insert(included.name.clone()) {
                    loader.add_all(&included, included.parse::<schema::Included>()?.tests)?;
                }
            }
        }
        suite.tests = loader.tests;
        Ok(suite)
    }
}

/// Turns the entries of configuration files into tests, and keeps their names unique.
struct Loader<'a> {
    root: &'a Path,
    general: &'a General,
    chains: &'a BTreeMap<Chain, ChainSection>,
    hosts: &'a BTreeMap<String, Host>,
    tests: Vec<Test>,
    /// The file that declares each name.
    names: HashMap<String, Arc<str>>,
    /// The test that owns each snapshot, by its name in lower case.
    snapshots: HashMap<String, String>,
}

impl Loader<'_> {
    fn add_all(&mut self, file: &ConfigFile, entries: Vec<Entry>) -> Result<(), Diagnostic> {
        entries.into_iter().try_for_each(|mut entry| {
            let span = entry.name.0.span();
            let mut hosts = entry.host.iter().chain(
                entry
                    .background
                    .iter()
                    .flatten()
                    .filter_map(|process| process.host.as_ref()),
            );
            if let Some(unknown) = hosts.find(|host| !self.hosts.contains_key(*host)) {
                return Err(file.error(
                    span,
                    format_args!(
                        "there is no [hosts.{unknown}]{}",
                        suggest(unknown, self.hosts.keys())
                    ),
                ));
            }
            let expanded = [
                expand::scenarios(file, self.root, &mut entry)?,
                expand::protocols(file, self.root, &mut entry)?,
            ];
            let expanded = expanded.into_iter().flatten().collect();
            let (chain, variants) = entry
                .take_kind(expanded)
                .map_err(|message| file.error(span, message))?;
            // The chain's headers and genesis are not for another host.
            let section = chain
                .and_then(|chain| self.chains.get(&chain))
                .filter(|_| entry.rpc_url.is_none());
            entry.genesis = entry.genesis.take().or_else(|| section?.genesis.clone());
            let node = section.map(ChainSection::node).unwrap_or_default();
            let upstream = entry.rpc_url.take().map_or(node, Upstream::at);
            variants
                .into_iter()
                .try_for_each(|variant| self.add(file, &entry, chain, variant, upstream.clone()))
        })
    }

    fn add(
        &mut self,
        file: &ConfigFile,
        entry: &Entry,
        chain: Option<Chain>,
        (suffix, kind): schema::Variant,
        upstream: Upstream,
    ) -> Result<(), Diagnostic> {
        let general = self.general;
        let section = chain.and_then(|chain| self.chains.get(&chain));
        let snapshot = entry.snapshot.unwrap_or(false);
        let name = Spanned::new(
            entry.name.0.span(),
            format!("{}{suffix}", entry.name.0.get_ref()),
        );
        self.claim(file, &name, snapshot)?;
        Rule::check_all(&entry.measures).map_err(|message| file.error(name.span(), message))?;
        if snapshot && kind.splits() {
            return Err(file.error(
                name.span(),
                "no job sees all of a split backtest, so it has no snapshot; use `expect_failures`",
            ));
        }

        let mut test = Test::new(name.into_inner(), kind);
        test.tags.extend(
            entry
                .tags
                .iter()
                .map(|tag| tag.0.clone())
                .chain(chain.map(|chain| chain.name().into())),
        );
        let is_disabled = section.is_some_and(|section| section.enabled == Some(false));
        let fixtures = general
            .fixtures_dir
            .as_deref()
            .unwrap_or(Path::new("fixtures"));
        let in_place = |cassette: PathBuf| {
            if cassette.components().count() == 1 {
                self.root.join(fixtures).join(cassette)
            } else {
                self.root.join(cassette)
            }
        };
        let spec = TestSpec {
            file: file.name.clone(),
            chain,
            skip: entry.skip.clone().or_else(|| {
                chain
                    .filter(|_| is_disabled)
                    .map(|chain| format!("[{chain}] is not enabled"))
            }),
            mode: entry.mode,
            cassette: entry.cassette.clone().map(in_place),
            upstream,
            genesis: entry.genesis.as_ref().map(|path| self.root.join(path)),
            stubs: entry.stubs.clone(),
            timeout: entry
                .timeout
                .or(general.timeout)
                .map_or(DEFAULT_TIMEOUT, |seconds| seconds.0),
            retry: entry.retry.or(general.retry).unwrap_or(0),
            snapshot,
            measures: entry.measures.clone(),
            redactions: general
                .redactions
                .iter()
                .chain(&entry.redactions)
                .cloned()
                .collect(),
            ..test.spec
        };
        self.tests.push(Test {
            spec,
            kind: test.kind,
        });
        Ok(())
    }

    /// Reserves a test's name and its snapshot's file name, or fails if either is taken.
    fn claim(
        &mut self,
        file: &ConfigFile,
        name: &Spanned<String>,
        has_snapshot: bool,
    ) -> Result<(), Diagnostic> {
        let text = name.get_ref();
        let error = |message: String| Err(file.error(name.span(), message));
        if text.trim().is_empty() || text.contains(char::is_control) || text.len() > 1000 {
            return error("a name is one line of text, of up to 1000 bytes".into());
        }
        if let Some(other) = self.names.insert(text.clone(), file.name.clone()) {
            return error(format!("{other} has a test named `{text}` already"));
        }
        match has_snapshot
            .then(|| {
                self.snapshots
                    .insert(snapshot::file_name(text).to_lowercase(), text.clone())
            })
            .flatten()
        {
            Some(other) => error(format!(
                "this test and `{other}` would share the snapshot {}; rename one",
                snapshot::file_name(text)
            )),
            None => Ok(()),
        }
    }
}
