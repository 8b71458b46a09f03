//! The flags that say where answers come from.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chaintape_contracts::FoundryProject;
use chaintape_core::{Chain, Endpoint, text::suggest};
use chaintape_fetchers::Provider;
use chaintape_history::Genesis;
use chaintape_runner::{Connection, Mode, Nodes, Routes, Source, Upstream, Upstreams};
use chaintape_vcr::{CassetteError, LiveOptions, LiveTransport, RecordMode};
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};

use super::{DEFAULT_CACHE_MB, file, positive};
use crate::{common::Common, exit::Problem, terminal::shell_line};

/// Returns the service at the URL `text`, or the one with that name in the nearest foundry.toml.
fn resolve_alias(text: &str) -> Result<Upstream, Problem> {
    let is_name = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let project = if is_name {
        FoundryProject::find(Path::new("")).map_err(Problem::usage)?
    } else {
        None
    };
    let Some(FoundryProject {
        endpoints,
        authorizations,
        ..
    }) = project.filter(|project| !project.endpoints.is_empty())
    else {
        return Ok(Upstream::at(text));
    };
    // The text is not repeated, as it may be a bare key.
    let unknown = || {
        Problem::usage(format!(
            "the node is neither a URL nor a name in foundry.toml{}",
            suggest(text, endpoints.keys())
        ))
    };
    let headers = authorizations
        .get(text)
        .map(|auth| ("authorization".into(), auth.clone()))
        .into_iter()
        .collect();
    Ok(Upstream {
        headers,
        ..Upstream::at(endpoints.get(text).ok_or_else(unknown)?)
    })
}

#[derive(Args)]
#[command(next_help_heading = "Provider")]
pub(crate) struct ProviderArgs {
    /// The most HTTP requests per second [default: slow down when the provider asks]
    #[arg(long, value_name = "N", value_parser = positive)]
    rps: Option<f64>,
    /// The deadline of each HTTP request
    #[arg(long, value_name = "SECONDS", value_parser = positive, default_value = "30")]
    request_timeout: f64,
    /// A header for each request to a node or an upstream, but not to an explorer, as 'Name: value'; repeatable
    #[arg(
        long,
        value_name = "HEADER",
        env = "RPC_HEADER",
        hide_env_values = true
    )]
    header: Vec<String>,
}

impl ProviderArgs {
    pub(crate) fn live_options(&self) -> LiveOptions {
        let timeout = Duration::from_secs_f64(self.request_timeout);
        LiveOptions {
            requests_per_second: self.rps,
            timeout,
            ..LiveOptions::default()
        }
    }

    fn with_headers(&self, mut endpoint: Endpoint) -> Result<Endpoint, Problem> {
        for header in self.header.iter().filter(|header| !header.is_empty()) {
            endpoint = endpoint
                .with_header(header)
                .map_err(|error| Problem::usage(format!("--header: {error}")))?;
        }
        Ok(endpoint)
    }

    fn connect_to(&self, endpoint: Endpoint) -> Result<Arc<LiveTransport>, Problem> {
        LiveTransport::new(self.with_headers(endpoint)?, &self.live_options())
            .map(Arc::new)
            .map_err(Problem::incomplete)
    }
}

#[derive(Args)]
pub(crate) struct UpstreamArgs {
    /// A service, or NAME=URL for one of several; repeatable [default: RPC_URL, and every endpoint of the project]
    #[arg(long, value_name = "[NAME=]URL")]
    upstream: Vec<String>,
    #[command(flatten)]
    provider: ProviderArgs,
}

impl UpstreamArgs {
    /// Finds the routes of a command in the current folder, and connects to them. URLs are parsed
    /// here, since clap's errors would quote them.
    pub(crate) fn connect(
        &self,
        command: &[String],
        direct: &[String],
    ) -> Result<(Routes, Nodes), Problem> {
        let is_name = |name: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let from_variable = env::var("RPC_URL")
            .ok()
            .filter(|url| !url.is_empty() && !self.provider.header.is_empty());
        let mut given = BTreeMap::new();
        for text in self
            .upstream
            .iter()
            .chain(from_variable.iter().filter(|_| self.upstream.is_empty()))
        {
            let (name, url) = text
                .split_once('=')
                .filter(|(name, _)| is_name(name))
                .unwrap_or(("", text));
            let mut upstream = resolve_alias(url)?;
            let endpoint = upstream
                .endpoint()
                .map_err(|error| Problem::usage(format!("--upstream: {error}")))?;
            upstream.headers = self
                .provider
                .with_headers(endpoint)?
                .expose_headers()
                .iter()
                .cloned()
                .collect();
            if given.insert(name.to_owned(), upstream).is_some() {
                return Err(Problem::usage("two upstreams have the same name, or none")
                    .with_help("write each as NAME=URL"));
            }
        }
        let routes = Routes::find(Path::new(""), command, given, direct).map_err(Problem::usage)?;
        let nodes = routes.nodes(&Upstreams::new(self.provider.live_options()));
        Ok((
            routes,
            nodes.map_err(|error| {
                Problem::usage(format!("no node to ask: {error}"))
                    .with_help("or give --upstream URL")
            })?,
        ))
    }
}

/// Parses the modes that need no configured test: all but fork and mock.
fn modes() -> impl TypedValueParser<Value = Mode> {
    let modes = [
        (
            "fixture",
            "Answer from the cassette, and open no connection",
        ),
        ("record", "Ask the node, and write the cassette"),
        ("live", "Ask the node"),
    ];
    PossibleValuesParser::new(modes.map(|(name, help)| PossibleValue::new(name).help(help)))
        .try_map(|name| name.parse::<Mode>())
}

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub(crate) struct SourceArgs {
    /// The node, or its name in foundry.toml's rpc_endpoints; for history, an archive node [env: RPC_URL]
    #[arg(long, value_name = "URL")]
    rpc_url: Option<String>,
    /// The cassette to replay or record; its history is packed, unless the name ends in .json or .json.zst
    #[arg(long, value_name = "FILE", value_parser = file)]
    cassette: Option<PathBuf>,
    /// Where answers come from [default: fixture with --cassette, else live]
    #[arg(long, ignore_case = true, value_parser = modes())]
    mode: Option<Mode>,
    /// With --mode record: add to the cassette, and continue a recording that did not finish
    #[arg(long)]
    append: bool,
    /// Read and keep no history from other runs
    #[arg(long, conflicts_with = "append")]
    no_cache: bool,
    /// The most that the cache of live history holds; 0 is the same as --no-cache
    #[arg(
        long,
        value_name = "MB",
        env = "CHAINTAPE_CACHE_MB",
        default_value_t = DEFAULT_CACHE_MB
    )]
    cache_size: u32,
    /// The chain's forks and consensus, as geth's genesis file or its `config`; a recording keeps them
    #[arg(long, value_name = "FILE", value_parser = file)]
    genesis: Option<PathBuf>,
    #[command(flatten)]
    provider: ProviderArgs,
}

pub(crate) const HOW_TO_RECORD: &str =
    "record it by running the same command with `--mode record --append --rpc-url URL`";

impl SourceArgs {
    fn flagged_url(&self) -> Option<&str> {
        self.rpc_url.as_deref().filter(|url| !url.is_empty())
    }

    /// Whether `--rpc-url` is given, and not only `RPC_URL` set.
    pub(crate) fn has_url(&self) -> bool {
        self.flagged_url().is_some()
    }

    pub(crate) fn source(&self) -> Result<Source, Problem> {
        self.source_over(|| self.connect_to(Provider::Rpc, Chain::Ethereum, None))
    }

    /// Returns the source, with the history cache in front if it is live.
    pub(crate) fn cached_source(&self, common: &Common) -> Result<Source, Problem> {
        let mut source = self.source()?;
        if let Source::Live { cache, .. } = &mut source {
            *cache = self.may_cache().then(|| common.cache(self.cache_size));
        }
        Ok(source)
    }

    fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.cassette.is_some() {
            Mode::Fixture
        } else {
            Mode::Live
        })
    }

    /// Whether the run may use the cache. A recording may not, since it would lack what was cached.
    pub(crate) fn may_cache(&self) -> bool {
        !self.no_cache && self.cache_size > 0 && self.mode() == Mode::Live
    }

    pub(crate) fn source_from(&self, upstream: &Upstream) -> Result<Source, Problem> {
        self.source_over(|| {
            self.provider
                .connect_to(upstream.endpoint().map_err(Problem::usage)?)
        })
    }

    /// The source of a command that asks only this provider.
    pub(crate) fn source_at(
        &self,
        provider: Provider,
        chain: Chain,
        api_url: Option<&str>,
    ) -> Result<Source, Problem> {
        let is_explorer = matches!(provider, Provider::Etherscan | Provider::Blockscout);
        if is_explorer
            && api_url.is_none()
            && self.has_url()
            && self.rpc_url == env::var("RPC_URL").ok()
        {
            return Err(
                Problem::usage("RPC_URL is a node, which must not get an explorer's key")
                    .with_help("leave out --rpc-url, or give the explorer's URL as --api-url"),
            );
        }
        self.source_over(|| self.connect_to(provider, chain, api_url.or(self.flagged_url())))
    }

    pub(crate) fn connect_to(
        &self,
        provider: Provider,
        chain: Chain,
        url: Option<&str>,
    ) -> Result<Arc<LiveTransport>, Problem> {
        let node = self
            .rpc_url
            .clone()
            .or(env::var("RPC_URL").ok())
            .filter(|url| !url.is_empty());
        let url = url.or(node.as_deref().filter(|_| provider == Provider::Rpc));
        if url.is_none() && provider.default_url(chain).is_none() {
            return Err(Problem::usage("no node to ask")
                .with_help("give --rpc-url URL or set RPC_URL, or replay a --cassette FILE"));
        }
        let upstream = url.map(resolve_alias).transpose()?.unwrap_or_default();
        let upstream = Upstream {
            provider: Some((provider, chain)),
            ..upstream
        };
        let endpoint = upstream.endpoint().map_err(Problem::usage)?;
        match provider {
            Provider::Rpc => self.provider.connect_to(endpoint),
            _ => LiveTransport::new(endpoint, &self.provider.live_options())
                .map(Arc::new)
                .map_err(Problem::incomplete),
        }
    }

    fn source_over(
        &self,
        upstream: impl Fn() -> Result<Arc<LiveTransport>, Problem>,
    ) -> Result<Source, Problem> {
        let mode = self.mode();
        if self.append && mode != Mode::Record {
            return Err(Problem::usage("--append needs --mode record"));
        }
        let cassette = || {
            self.cassette
                .clone()
                .ok_or_else(|| Problem::usage("this mode needs --cassette FILE"))
        };
        Ok(match mode {
            Mode::Fixture => Source::Fixture {
                cassette: cassette()?,
            },
            Mode::Live | Mode::Fork | Mode::Mock => {
                self.cassette.iter().for_each(|cassette| {
                    tracing::warn!(
                        "--mode live neither reads nor writes {}",
                        cassette.display()
                    )
                });
                Source::Live {
                    upstream: upstream()?,
                    explorer: None,
                    cache: None,
                }
            }
            Mode::Record => {
                let mode = if self.append {
                    RecordMode::Append
                } else {
                    RecordMode::Replace
                };
                Source::Record {
                    cassette: cassette()?,
                    upstream: upstream()?,
                    explorer: None,
                    mode,
                }
            }
        })
    }

    pub(crate) async fn open(&self, source: &Source) -> Result<Connection, Problem> {
        let genesis = self
            .genesis
            .as_deref()
            .map(Genesis::load)
            .transpose()
            .map_err(Problem::usage)?;
        let connection = source.open().await.map_err(|error| match error {
            CassetteError::Missing(_) => Problem::usage(error).with_help(HOW_TO_RECORD),
            error => error.into(),
        })?;
        Ok(connection.with_genesis(genesis))
    }

    /// Returns the flags that select the same source again, quoted for a shell. They never hold an
    /// API key.
    pub(crate) fn flags(&self, source: &Source, was_recorded: bool) -> String {
        let node = |upstream: &LiveTransport| match upstream.endpoint() {
            endpoint if endpoint.is_bare() => shell_line(&["--rpc-url", &endpoint.to_string()]),
            _ => r#"--rpc-url "$RPC_URL""#.into(),
        };
        let origin = match source {
            Source::Record { upstream, .. } if !was_recorded => node(upstream),
            Source::Fixture { cassette } | Source::Record { cassette, .. } => {
                shell_line(&["--cassette", &cassette.to_string_lossy()])
            }
            Source::Live { upstream, .. } => node(upstream),
        };
        match &self.genesis {
            Some(genesis) => format!(
                "{} {origin}",
                shell_line(&["--genesis", &genesis.to_string_lossy()])
            ),
            None => origin,
        }
    }
}
