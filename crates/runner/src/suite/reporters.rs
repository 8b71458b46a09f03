//! The `[alerts]` and `[influxdb]` sections, which say where regressions and measures are sent.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;

use crate::{Upstream, variables};

/// Slack webhooks, and how much they may be used.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertSettings {
    /// The webhook of each owner, with `default` for all others.
    slack: BTreeMap<String, String>,
    /// For how many seconds one alert on a topic silences the next.
    pub period: u32,
    /// The most alerts of one run.
    pub max_total: usize,
    /// The most alerts about one test, for each webhook.
    pub max_by_test: usize,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            slack: BTreeMap::new(),
            period: 86_400,
            max_total: 100,
            max_by_test: 2,
        }
    }
}

impl AlertSettings {
    /// Each webhook, with its owner.
    pub fn webhooks(&self) -> impl Iterator<Item = (&str, Upstream)> {
        self.slack
            .iter()
            .map(|(owner, url)| (owner.as_str(), Upstream::at(url)))
    }
}

/// A database that takes InfluxDB's line protocol at `/write`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InfluxSettings {
    url: String,
    token: Option<String>,
    /// The name of the database.
    pub database: String,
    /// The prefix of each measure's name.
    #[serde(default = "usual_prefix")]
    pub prefix: String,
    /// The tags that every point gets.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// The name of the data source in Grafana, if it is not the default one.
    pub data_source: Option<String>,
}

fn usual_prefix() -> String {
    "chaintape_".into()
}

/// A setting names an environment variable that has no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the variable {0} is not set")]
pub struct UnsetVariable(pub String);

impl InfluxSettings {
    /// Returns these settings with the variables in the database and the tags expanded.
    pub fn expanded(&self) -> Result<Self, UnsetVariable> {
        let expand = |text: &String| variables::expand(text).map_err(UnsetVariable);
        let tags = self
            .tags
            .iter()
            .map(|(name, value)| Ok((name.clone(), expand(value)?)));
        Ok(Self {
            database: expand(&self.database)?,
            tags: tags.collect::<Result<_, UnsetVariable>>()?,
            ..self.clone()
        })
    }

    /// Returns the server, with its token as a header.
    pub fn upstream(&self) -> Upstream {
        let headers = self
            .token
            .iter()
            .map(|token| ("Authorization".into(), format!("Token {token}")))
            .collect();
        Upstream {
            url: Some(self.url.clone()),
            headers,
            ..Upstream::default()
        }
    }
}

impl fmt::Debug for AlertSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlertSettings")
            .field("owners", &self.slack.keys())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for InfluxSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InfluxSettings")
            .field("database", &self.database)
            .finish_non_exhaustive()
    }
}
