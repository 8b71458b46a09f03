//! `[alerts]` and `[influxdb]`: where measures and regressions are told.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;

use crate::Upstream;

/// Slack webhooks, and how much they may be used.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertSettings {
    /// By owner, with `default` for the rest.
    slack: BTreeMap<String, String>,
    /// For how many seconds one alert on a topic silences the next.
    pub period: u32,
    /// The most alerts of one run.
    pub max_total: usize,
    /// The most on one test, to each webhook.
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
        self.slack.iter().map(|(owner, url)| {
            (
                owner.as_str(),
                Upstream {
                    url: Some(url.clone()),
                    ..Upstream::default()
                },
            )
        })
    }
}

/// A database that takes InfluxDB's line protocol at `/write`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InfluxSettings {
    url: String,
    token: Option<String>,
    /// Its name.
    pub database: String,
    /// What goes before each measure's name.
    #[serde(default = "usual_prefix")]
    pub prefix: String,
    /// For every point.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// Its name in Grafana, if it is not the default data source.
    pub data_source: Option<String>,
}

fn usual_prefix() -> String {
    "chaintape_".into()
}

impl InfluxSettings {
    /// The same with the variables of its database and tags expanded. The error says which is not set.
    pub fn expanded(&self) -> Result<Self, String> {
        let expand = |text: &String| {
            crate::variables::expand(text).map_err(|name| format!("the variable {name} is not set"))
        };
        let tags = self
            .tags
            .iter()
            .map(|(name, value)| Ok((name.clone(), expand(value)?)));
        Ok(Self {
            database: expand(&self.database)?,
            tags: tags.collect::<Result<_, String>>()?,
            ..self.clone()
        })
    }

    /// The server.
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
