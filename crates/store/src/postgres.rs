//! Connecting to PostgreSQL, with the TLS that its URL asks for.

use std::error::Error;

use diesel_async::AsyncPgConnection;
use rustls_tokio_postgres::{
    MakeRustlsConnect, config_from_ca_cert, config_no_verify, config_platform_verifier,
    tokio_postgres::{
        Config, NoTls,
        config::{Host, SslMode},
    },
};
use url::Url;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// A server, and how far to trust it.
pub(crate) struct Server {
    config: Config,
    trust: Trust,
}

enum Trust {
    Anyone,
    SystemRoots,
    RootsIn(String),
}

impl Server {
    /// Reads `sslmode` and `sslrootcert` as libpq does, except that `verify-ca` checks the host's name too.
    pub(crate) fn parse(url: &Url) -> Result<Self, Failure> {
        let parameter = |name| {
            url.query_pairs()
                .filter(|(key, _)| key == name)
                .last()
                .map(|(_, value)| value)
        };
        let roots = parameter("sslrootcert").map(|file| match &*file {
            "system" => Trust::SystemRoots,
            file => Trust::RootsIn(file.into()),
        });
        let (mode, trust) = match (parameter("sslmode").as_deref(), roots) {
            (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
            (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, Trust::Anyone),
            (Some("require"), None) => (SslMode::Require, Trust::Anyone),
            (None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full"), roots) => {
                (SslMode::Require, roots.unwrap_or(Trust::SystemRoots))
            }
            (Some(_), _) => {
                return Err(
                    "sslmode must be disable, prefer, require, verify-ca or verify-full".into(),
                );
            }
        };
        // The driver refuses what it does not know.
        let is_ours =
            |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let others: Vec<_> = url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !is_ours(pair))
            .collect();
        let mut plain = url.clone();
        plain.set_query(Some(&others.join("&")));
        let mut config: Config = plain.as_str().parse()?;
        if config.get_hosts().is_empty() {
            // TLS needs a name for the server, and `hostaddr` gives none.
            for address in config.get_hostaddrs().to_vec() {
                config.host(address.to_string());
            }
        }
        let is_local_socket = config
            .get_hosts()
            .iter()
            .all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local_socket {
            SslMode::Disable
        } else {
            mode
        });
        Ok(Self { config, trust })
    }

    pub(crate) async fn connect(&self) -> Result<AsyncPgConnection, Failure> {
        if self.config.get_ssl_mode() == SslMode::Disable {
            let (client, connection) = self.config.connect(NoTls).await?;
            return Ok(
                AsyncPgConnection::try_from_client_and_connection(client, connection).await?,
            );
        }
        let tls = match &self.trust {
            Trust::Anyone => config_no_verify(),
            Trust::SystemRoots => config_platform_verifier()?,
            Trust::RootsIn(file) => {
                config_from_ca_cert(file).map_err(|error| format!("{file}: {error}"))?
            }
        };
        let (client, connection) = self.config.connect(MakeRustlsConnect::new(tls)).await?;
        Ok(AsyncPgConnection::try_from_client_and_connection(client, connection).await?)
    }
}
