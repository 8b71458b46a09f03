//! The sections of the main configuration file.

use std::collections::BTreeMap;

use chaintape_core::Chain;
use serde::Deserialize;

use super::{
    chain::ChainSection,
    schema::{Entry, General},
};
use crate::{AlertSettings, Host, InfluxSettings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub(super) general: Option<General>,
    ethereum: Option<ChainSection>,
    solana: Option<ChainSection>,
    sui: Option<ChainSection>,
    tron: Option<ChainSection>,
    #[serde(default)]
    pub(super) hosts: BTreeMap<String, Host>,
    #[serde(default)]
    pub(super) alerts: AlertSettings,
    pub(super) influxdb: Option<InfluxSettings>,
    #[serde(default)]
    pub(super) tests: Vec<Entry>,
}

impl Document {
    pub(super) fn take_chains(&mut self) -> BTreeMap<Chain, ChainSection> {
        let sections = [
            &mut self.ethereum,
            &mut self.solana,
            &mut self.sui,
            &mut self.tron,
        ];
        Chain::ALL
            .into_iter()
            .zip(sections)
            .filter_map(|(chain, section)| Some((chain, section.take()?)))
            .collect()
    }
}
