//! Opening a cassette as a [`History`].

use std::{path::Path, sync::Arc};

use crate::{Cassette, CassetteError, History};

impl History {
    /// The history in the cassette at `path`, as `chaintape backtest --mode record` writes it.
    pub fn from_cassette(path: impl AsRef<Path>) -> Result<Self, CassetteError> {
        let path = path.as_ref();
        let cassette = Cassette::open(path)?.ok_or_else(|| CassetteError::Invalid {
            path: path.into(),
            cause:
                "it is missing, or holds no history of version 2; record it with `--mode record`"
                    .into(),
        })?;
        Ok(Self::offline(Arc::new(cassette)))
    }
}
