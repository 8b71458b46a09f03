//! A chain's section of the configuration, such as `[ethereum]`, with its transaction tests.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use chaintape_core::Chain;
use chaintape_fetchers::Provider;
use serde::Deserialize;
use toml::Spanned;

use super::schema::{Entry, Name, Tag};
use crate::{
    ForkSettings, Mode, Redaction, Rule, Stub, TestKind, Upstream,
    suite::{
        kinds::{Encoding, TransactionsTest},
        snapshot,
    },
    values::Seconds,
};

/// The most transactions that one test or command fetches.
pub const MAX_TRANSACTIONS: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ChainSection {
    pub(super) enabled: Option<bool>,
    rpc_url: Option<String>,
    pub(super) genesis: Option<PathBuf>,
    fork_rpc: Option<String>,
    headers: BTreeMap<String, String>,
    rps: Option<f64>,
    api_provider: Option<Provider>,
    api_url: Option<String>,
    api_key: Option<String>,
    chain_id: Option<u64>,
    parser: Vec<String>,
    encoding: Option<Encoding>,
    min_success_rate: Option<Rate>,
    pub(super) fork: ForkSettings,
    pub(super) tests: Vec<TransactionsEntry>,
}

impl ChainSection {
    fn at(&self, url: Option<&String>) -> Upstream {
        Upstream {
            url: url.cloned(),
            headers: self.headers.clone(),
            requests_per_second: self.rps,
            ..Upstream::default()
        }
    }

    pub(super) fn node(&self) -> Upstream {
        self.at(self.rpc_url.as_ref().or(self.fork_rpc.as_ref()))
    }

    pub(super) fn forked(&self) -> Upstream {
        self.at(self.fork_rpc.as_ref().or(self.rpc_url.as_ref()))
    }

    /// Returns the service from which this chain's transactions are fetched.
    pub(super) fn api(&self, chain: Chain) -> Upstream {
        let provider = self.api_provider.unwrap_or(Provider::Rpc);
        // The node's headers are not for an explorer.
        let base = if provider == Provider::Rpc {
            self.node()
        } else {
            Upstream {
                requests_per_second: self.rps,
                ..Upstream::default()
            }
        };
        Upstream {
            url: self.api_url.clone().or(base.url.clone()),
            provider: Some((provider, chain)),
            key: self.api_key.clone(),
            ..base
        }
    }
}

/// A fraction, written as `0.95` or as the percentage `95`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (0.0..=100.0)
            .contains(&rate)
            .then(|| Self(if rate > 1.0 { rate / 100.0 } else { rate }))
            .ok_or("expected a share such as 0.95, or 95")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TransactionsEntry {
    pub(super) name: Spanned<String>,
    #[serde(alias = "contract", alias = "program_id", alias = "package")]
    address: Option<String>,
    module: Option<String>,
    function: Option<String>,
    #[serde(default)]
    transactions: Vec<String>,
    limit: Option<usize>,
    #[serde(default)]
    diverse: bool,
    parser: Option<Vec<String>>,
    encoding: Option<Encoding>,
    min_success_rate: Option<Rate>,

    #[serde(default)]
    tags: Vec<Tag>,
    skip: Option<String>,
    mode: Option<Mode>,
    cassette: Option<PathBuf>,
    #[serde(default)]
    stubs: Vec<Stub>,
    timeout: Option<Seconds>,
    retry: Option<u32>,
    snapshot: Option<bool>,
    #[serde(default)]
    redactions: Vec<Redaction>,
    #[serde(default)]
    measures: BTreeMap<String, Rule>,
}

impl TransactionsEntry {
    /// Splits the entry into the settings that every test has, and its kind.
    pub(super) fn split(
        self,
        chain: Chain,
        section: &ChainSection,
    ) -> Result<(Entry, Arc<dyn TestKind>), String> {
        let provider = section.api_provider.unwrap_or(Provider::Rpc);
        let limit = self.limit.unwrap_or(10);
        provider.check(chain).map_err(|error| error.to_string())?;
        let address = match (self.address, self.module, self.function) {
            (None, None, None) if self.transactions.is_empty() => {
                return Err("it needs an `address` (or `contract`, `program_id`, `package`), or `transactions`".into());
            }
            (address, None, None) => address,
            (Some(package), Some(module), function) if chain == Chain::Sui => Some(
                [package, module]
                    .into_iter()
                    .chain(function)
                    .collect::<Vec<_>>()
                    .join("::"),
            ),
            _ => {
                return Err("`module` and `function` narrow a Sui `package`, in that order".into());
            }
        };
        if !(1..=MAX_TRANSACTIONS).contains(&limit) {
            return Err(format!("its `limit` must be from 1 to {MAX_TRANSACTIONS}"));
        }
        let test = TransactionsTest {
            chain,
            provider,
            chain_id: section.chain_id,
            address,
            ids: self.transactions,
            limit,
            diverse: self.diverse,
            parser: self.parser.unwrap_or_else(|| section.parser.clone()),
            encoding: self.encoding.or(section.encoding),
            min_success_rate: self
                .min_success_rate
                .or(section.min_success_rate)
                .map_or(0.95, |rate| rate.0),
        };
        let by_name = || {
            snapshot::file_name(self.name.get_ref())
                .replace(".snap", ".vcr.json")
                .into()
        };
        let entry = Entry {
            tags: self.tags,
            skip: self.skip,
            mode: self.mode,
            cassette: self
                .cassette
                .or_else(|| self.stubs.is_empty().then(by_name)),
            stubs: self.stubs,
            timeout: self.timeout,
            retry: self.retry,
            snapshot: self.snapshot.or(Some(true)),
            redactions: self.redactions,
            measures: self.measures,
            name: Name(self.name),
            ..Entry::default()
        };
        Ok((entry, Arc::new(test)))
    }
}
