//! Turns the settings of `suggest` into a [`Miner`].

use std::path::Path;

use chaintape_backtest::{BacktestConfig, Miner};
use chaintape_contracts::{Interface, load_abis};

use super::{
    SuggestSettings,
    discovery::{Discovery, Lookup, SetupError},
};

impl SuggestSettings {
    /// Looks up the target, and chooses the values to sample in each of its transactions. Files are
    /// relative to `folder`.
    pub async fn miner(&self, folder: &Path, lookup: &Lookup) -> Result<Miner, SetupError> {
        let range = self.range().map_err(SetupError::input)?;
        let options = self.options();
        let artifacts = self.artifacts.as_deref();
        let given = load_abis(&self.abi, folder, artifacts).map_err(SetupError::input)?;
        let span = range
            .resolve(&lookup.history, &[self.target], options.chain_id)
            .await?
            .span;
        let mut discovery =
            Discovery::start(lookup, (&span, &options), (folder, artifacts)).await?;
        discovery.look_up(self.target).await?;
        let known = discovery
            .known
            .remove(&self.target)
            .flatten()
            .ok_or(SetupError::NoCode(self.target))?;
        let mut interface = Interface::default();
        given
            .into_iter()
            .filter(|(own, _)| own.is_none_or(|own| own == self.target))
            .for_each(|(_, own)| interface.extend(own));
        interface.fill_in(known.interface());
        let config = BacktestConfig {
            exhaustive: self.exhaustive,
            options,
            ..BacktestConfig::empty(self.target, span)
        };
        Ok(Miner::new(config, &known.inspected, interface).await?)
    }
}
