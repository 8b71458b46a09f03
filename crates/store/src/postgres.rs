//! Connecting to PostgreSQL, with the TLS that its URL asks for.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use chaintape_core::Secrets;
use diesel::connection::SimpleConnection;
use diesel_async::{AsyncPgConnection, async_connection_wrapper::AsyncConnectionWrapper};
use rustls_tokio_postgres::{
    MakeRustlsConnect, config_from_ca_cert, config_no_verify, config_platform_verifier,
    tokio_postgres::{
        Config, NoTls,
        config::{Host, SslMode},
    },
};
use tokio::{sync::OwnedMutexGuard, time::timeout};
use url::Url;

use crate::connection::{BoxError, Database, blocking, migrate};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const LONG_IDLE: Duration = Duration::from_millis(500);

pub(crate) type Connection = AsyncConnectionWrapper<AsyncPgConnection>;

/// A database that is locked for a query, with the time of its last one.
type Locked = OwnedMutexGuard<(Database, Instant)>;

/// A PostgreSQL server. Its errors are messages that hold no password.
pub(crate) struct Server {
    /// The host, the port and the database.
    pub(crate) name: String,
    settings: Settings,
    secrets: Secrets,
}

impl Server {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|_| "the URL is malformed")?;
        let mut secrets = Secrets::default();
        secrets.add(url.password().unwrap_or_default());
        url.query_pairs()
            .filter(|(key, _)| key == "password")
            .for_each(|(_, password)| secrets.add(&password));
        let settings = Settings::parse(&url).map_err(|error| with_causes(&error, &secrets))?;
        let name = format!(
            "{}:{}{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(5432),
            url.path()
        );
        Ok(Self {
            name,
            settings,
            secrets,
        })
    }

    /// Connects, and runs the migrations under an advisory lock that other processes wait for.
    pub(crate) async fn open(&self) -> Result<Database, String> {
        let open = async {
            let connection = timeout(CONNECT_TIMEOUT, self.settings.connect()).await??;
            blocking(move || {
                let mut connection = Connection::from(connection);
                connection.batch_execute(
                    "SET statement_timeout = '60s'; SET client_min_messages = warning; SELECT pg_advisory_lock(7413)",
                )?;
                migrate(&mut connection)?;
                connection.batch_execute("SELECT pg_advisory_unlock(7413)")?;
                Ok(Database::Postgres(Box::new(connection)))
            })
            .await
        };
        open.await
            .map_err(|error| with_causes(&error, &self.secrets))
    }

    /// Connects again if the server or a proxy has closed the connection during a long test.
    pub(crate) async fn reconnect_if_closed(&self, mut database: Locked) -> Result<Locked, String> {
        if database.1.elapsed() <= LONG_IDLE {
            return Ok(database);
        }
        let ping = move || {
            let is_alive = match &mut database.0 {
                Database::Postgres(connection) => connection.batch_execute("SELECT 1").is_ok(),
                Database::Sqlite(_) => true,
            };
            Ok((is_alive, database))
        };
        let (is_alive, mut database) = blocking(ping).await.map_err(|cause| cause.to_string())?;
        if !is_alive {
            database.0 = self.open().await?;
        }
        Ok(database)
    }
}

fn with_causes(error: &BoxError, secrets: &Secrets) -> String {
    let causes = std::iter::successors(Some(&**error as &dyn Error), |&error| error.source());
    secrets.scrub_message(
        &causes
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": "),
    )
}

/// How to reach a server, and how far to trust it.
struct Settings {
    config: Config,
    trust: Trust,
}

/// Which server certificates are accepted.
enum Trust {
    Anyone,
    SystemRoots,
    RootsIn(String),
}

impl Settings {
    /// Reads `sslmode` and `sslrootcert` as libpq does, except that `verify-ca` checks the host's name too.
    fn parse(url: &Url) -> Result<Self, BoxError> {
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
        // The driver rejects `sslrootcert` and some values of `sslmode`, so both are taken out of
        // its URL.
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

    async fn connect(&self) -> Result<AsyncPgConnection, BoxError> {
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
