//! The `[hosts.NAME]` sections, which name machines that are reached over SSH.

use std::path::{Path, PathBuf};

use chaintape_forks::Remote;
use serde::Deserialize;

use crate::variables::expand;

/// Another machine. Its `${VARIABLES}` are expanded only when it is used.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    address: String,
    user: Option<String>,
    port: Option<u16>,
    identity: Option<String>,
    #[serde(default)]
    options: Vec<String>,
}

impl Host {
    /// Expands the host's settings. The error is the name of a variable that is not set.
    pub(crate) fn remote(&self, root: &Path) -> Result<Remote, String> {
        // ssh itself expands a leading `~`.
        let key = |path: String| {
            if path.starts_with('~') {
                PathBuf::from(path)
            } else {
                root.join(path)
            }
        };
        Ok(Remote {
            address: expand(&self.address)?,
            user: self.user.as_deref().map(expand).transpose()?,
            port: self.port,
            identity: self.identity.as_deref().map(expand).transpose()?.map(key),
            options: self
                .options
                .iter()
                .map(|option| expand(option))
                .collect::<Result<_, _>>()?,
            tunnel: None,
        })
    }
}
