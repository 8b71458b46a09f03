//! The keys of a configuration, as `docs/reference.md` lists them.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use chaintape_core::Chain;
use chaintape_history::BlockRange;
use serde::Deserialize;
use toml::Spanned;

use crate::{
    BacktestSettings, Mode, Redaction, Rule, Stub, TestKind,
    suite::kinds::{Background, CommandTest},
    values::{Pattern, Seconds},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Included {
    #[serde(default)]
    pub(super) tests: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct General {
    pub(super) project: Option<String>,
    pub(super) default_mode: Option<Mode>,
    pub(super) default_filter: Option<Spanned<String>>,
    pub(super) fixtures_dir: Option<PathBuf>,
    pub(super) snapshots_dir: Option<PathBuf>,
    pub(super) records: Option<PathBuf>,
    pub(super) include: Vec<Spanned<String>>,
    pub(super) timeout: Option<Seconds>,
    pub(super) retry: Option<u32>,
    pub(super) redactions: Vec<Redaction>,
}

/// One test of an entry: the suffix for the entry's name, and what the test does.
pub(super) type Variant = (String, Arc<dyn TestKind>);

/// One `[[tests]]` entry, with the keys of every kind of test.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub(super) name: Name,
    #[serde(default)]
    pub(super) tags: Vec<Tag>,
    pub(super) chain: Option<Chain>,
    pub(super) skip: Option<String>,
    pub(super) mode: Option<Mode>,
    pub(super) cassette: Option<PathBuf>,
    pub(super) rpc_url: Option<String>,
    pub(super) genesis: Option<PathBuf>,
    #[serde(default)]
    pub(super) stubs: Vec<Stub>,
    pub(super) timeout: Option<Seconds>,
    pub(super) retry: Option<u32>,
    pub(super) snapshot: Option<bool>,
    #[serde(default)]
    pub(super) redactions: Vec<Redaction>,

    #[serde(default)]
    pub(super) measures: BTreeMap<String, Rule>,
    pub(super) host: Option<String>,
    pub(super) command: Option<Vec<String>>,
    pub(super) env: Option<BTreeMap<String, String>>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) stdin: Option<String>,
    pub(super) exit_code: Option<i32>,
    pub(super) stdout_matches: Option<Pattern>,
    pub(super) stderr_matches: Option<Pattern>,
    pub(super) background: Option<Vec<Background>>,
    pub(super) upstreams: Option<BTreeMap<String, String>>,
    pub(super) direct: Option<Vec<String>>,

    pub(super) backtest: Option<BacktestSettings>,
    pub(super) scenario: Option<Spanned<String>>,
    pub(super) bindings: Option<PathBuf>,
    #[serde(rename = "override")]
    pub(super) overrides: Option<Vec<String>>,
    pub(super) protocol: Option<Spanned<String>>,
    pub(super) artifacts: Option<PathBuf>,
    #[cfg(feature = "protocol")]
    pub(super) stages: Option<Vec<chaintape_protocol::Stage>>,
    #[cfg(not(feature = "protocol"))]
    pub(super) stages: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Name(pub(super) Spanned<String>);

impl Default for Name {
    fn default() -> Self {
        Self(Spanned::new(0..0, String::new()))
    }
}

impl Entry {
    /// Takes the entry's chain and tests, and fails if its keys mix several kinds. `expanded` holds
    /// the tests that came from scenario or protocol files.
    pub(super) fn take_kind(
        &mut self,
        expanded: Vec<Vec<Variant>>,
    ) -> Result<(Option<Chain>, Vec<Variant>), String> {
        let mut kinds: Vec<_> = expanded
            .into_iter()
            .map(|variants| (Some(Chain::Ethereum), variants))
            .collect();
        if let Some(command) = self.command.take() {
            if command.is_empty() {
                return Err("its `command` is empty".into());
            }
            let test = CommandTest {
                command,
                env: self.env.take().unwrap_or_default(),
                cwd: self.cwd.take(),
                stdin: self.stdin.take().unwrap_or_default(),
                exit_code: self.exit_code.take().unwrap_or(0),
                stdout_matches: self.stdout_matches.take(),
                stderr_matches: self.stderr_matches.take(),
                background: self.background.take().unwrap_or_default(),
                host: self.host.take(),
                upstreams: self.upstreams.take().unwrap_or_default(),
                direct: self.direct.take().unwrap_or_default(),
            };
            kinds.push((self.chain, vec![(String::new(), Arc::new(test))]));
        }
        if let Some(test) = self.backtest.take() {
            if matches!(test.range()?, BlockRange::Transaction(_)) && test.split {
                return Err("one `tx` cannot be split".into());
            }
            kinds.push((Some(Chain::Ethereum), vec![(String::new(), Arc::new(test))]));
        }

        let for_commands = [
            ("env", self.env.is_some()),
            ("cwd", self.cwd.is_some()),
            ("stdin", self.stdin.is_some()),
            ("exit_code", self.exit_code.is_some()),
            ("stdout_matches", self.stdout_matches.is_some()),
            ("stderr_matches", self.stderr_matches.is_some()),
            ("background", self.background.is_some()),
            ("host", self.host.is_some()),
            ("upstreams", self.upstreams.is_some()),
            ("direct", self.direct.is_some()),
        ];
        match (
            kinds.pop().filter(|_| kinds.is_empty()),
            for_commands.into_iter().find(|(_, is_given)| *is_given),
        ) {
            (None, _) => Err(
                "a test needs exactly one of `command`, `backtest`, `scenario` and `protocol`"
                    .into(),
            ),
            _ if self.bindings.is_some() => {
                Err("`bindings` is for a test with a `scenario`".into())
            }
            _ if self.overrides.is_some() => {
                Err("`override` is for a `scenario`, or goes under `backtest`".into())
            }
            _ if self.stages.is_some() => Err("`stages` is for a test with a `protocol`".into()),
            _ if self.artifacts.is_some() => {
                Err("`artifacts` is for a `protocol`, or goes under `backtest`".into())
            }
            (_, Some((key, _))) => Err(format!("`{key}` is for a test with a `command`")),
            (Some((chain, _)), _) if self.chain.is_some() && self.chain != chain => {
                Err("this kind of test runs on `ethereum` only".into())
            }
            (Some(kind), _) => Ok(kind),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Tag(pub(super) String);

impl TryFrom<String> for Tag {
    type Error = &'static str;

    fn try_from(tag: String) -> Result<Self, Self::Error> {
        let is_word = !tag.is_empty()
            && !tag.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',');
        (is_word && tag != "true" && tag != "false")
            .then_some(Self(tag))
            .ok_or("a tag is one word, and not `true` or `false`")
    }
}
