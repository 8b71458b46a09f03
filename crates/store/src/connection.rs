//! Opening an SQLite or PostgreSQL database, and running its migrations.

use std::{
    error::Error,
    fmt,
    fs::{self, File},
    path::Path,
    sync::Arc,
    time::Instant,
};

use chaintape_core::fs::folder_of;
use diesel::{
    backend::Backend, connection::SimpleConnection, migration::MigrationSource, prelude::*,
};
use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};
use tokio::{sync::Mutex, task::spawn_blocking};

#[cfg(feature = "postgres")]
use crate::postgres::{self, Server};

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

const MIGRATIONS: EmbeddedMigrations = embed_migrations!();

pub(crate) enum Database {
    Sqlite(SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(Box<postgres::Connection>),
}

/// Runs the same diesel code on whichever database is open.
macro_rules! with_connection {
    ($store:expr, |$connection:ident| $body:expr) => {
        $store
            .with(move |database| match database {
                $crate::connection::Database::Sqlite($connection) => $body,
                #[cfg(feature = "postgres")]
                $crate::connection::Database::Postgres(boxed) => {
                    let $connection = &mut **boxed;
                    $body
                }
            })
            .await
    };
}
pub(crate) use with_connection;

/// An open database. Clones share its connection.
#[derive(Clone)]
pub struct Store {
    /// The connection, with the time of its last query.
    database: Arc<Mutex<(Database, Instant)>>,
    location: Arc<Location>,
    name: Arc<str>,
}

/// A failure of the database. It never holds a password.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot use the database {name}: {cause}")]
pub struct StoreError {
    name: String,
    cause: String,
}

enum Location {
    File(String),
    #[cfg(feature = "postgres")]
    Postgres(Box<Server>),
}

impl Location {
    /// Parses a path or a URL. Also returns the name, free of passwords, that messages use for it.
    fn parse(text: &str) -> Result<(String, Self), StoreError> {
        let malformed = |cause: String| StoreError {
            name: "at that URL".into(),
            cause,
        };
        match text.split_once("://").map(|(scheme, _)| scheme) {
            // Taking a malformed connection string for a file name would write its password to the
            // disk.
            None if text.starts_with("postgres:")
                || text.starts_with("postgresql:")
                || ["host=", "dbname=", "password="]
                    .iter()
                    .any(|key| text.contains(key)) =>
            {
                Err(malformed(
                    "write it as postgres://user@host/database".into(),
                ))
            }
            Some("sqlite") if text.contains('?') => {
                Err(malformed("an SQLite file takes no parameters".into()))
            }
            None | Some("sqlite") => {
                let path = text
                    .strip_prefix("sqlite://")
                    .or(text.strip_prefix("sqlite:"))
                    .unwrap_or(text);
                Ok((path.into(), Self::File(path.into())))
            }
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                let server = Server::parse(text).map_err(malformed)?;
                Ok((server.name.clone(), Self::Postgres(Box::new(server))))
            }
            #[cfg(not(feature = "postgres"))]
            Some("postgres" | "postgresql") => Err(malformed(
                "this build has no PostgreSQL; turn on the cargo feature `postgres`".into(),
            )),
            Some(_) => Err(malformed("give a file, or a postgres:// URL".into())),
        }
    }
}

impl Store {
    /// Checks that [`open`](Self::open) can parse `location`, without opening anything.
    pub fn validate(location: &str) -> Result<(), StoreError> {
        Location::parse(location).map(drop)
    }

    /// Opens a `postgres://` URL, or else the SQLite file at this path or `sqlite:` URL, which is made if need be.
    pub async fn open(location: &str) -> Result<Self, StoreError> {
        let (name, location) = Location::parse(location)?;
        let database = match &location {
            Location::File(path) => {
                let path = path.clone();
                blocking(move || open_sqlite(&path))
                    .await
                    .map_err(|error| error.to_string())
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(server) => server.open().await,
        };
        let database = database.map_err(|cause| StoreError {
            name: name.clone(),
            cause,
        })?;
        Ok(Self {
            database: Arc::new(Mutex::new((database, Instant::now()))),
            location: Arc::new(location),
            name: name.into(),
        })
    }

    /// Returns the file's path, or the server and database. It holds no password.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Database) -> QueryResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        // The lock is awaited before a blocking thread is taken, so that waiting callers do not
        // hold a thread each.
        let mut database = self.database.clone().lock_owned().await;
        let failed = |cause| StoreError {
            name: self.name.to_string(),
            cause,
        };
        match &*self.location {
            Location::File(_) => {}
            #[cfg(feature = "postgres")]
            Location::Postgres(server) => {
                database = server.reconnect_if_closed(database).await.map_err(failed)?
            }
        }
        let work = move || {
            let outcome = query(&mut database.0);
            database.1 = Instant::now();
            Ok(outcome?)
        };
        blocking(work)
            .await
            .map_err(|cause| failed(cause.to_string()))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({})", self.name)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T, BoxError> {
    spawn_blocking(work).await?
}

fn open_sqlite(path: &str) -> Result<Database, BoxError> {
    fs::create_dir_all(folder_of(Path::new(path)))?;
    // Switching to WAL ignores the busy timeout, so a file lock makes processes take turns.
    let lock = File::create(format!("{path}-lock"))?;
    lock.lock()?;
    let mut connection = SqliteConnection::establish(path)?;
    connection.batch_execute(
        "PRAGMA busy_timeout = 60000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON",
    )?;
    migrate(&mut connection)?;
    Ok(Database::Sqlite(connection))
}

pub(crate) fn migrate<DB: Backend>(
    connection: &mut impl MigrationHarness<DB>,
) -> Result<(), BoxError> {
    let known = MigrationSource::<DB>::migrations(&MIGRATIONS)?;
    let is_known = |version: &_| {
        known
            .iter()
            .any(|migration| migration.name().version() == *version)
    };
    if !connection.applied_migrations()?.iter().all(is_known) {
        return Err("a newer chaintape, or another program, has written it; upgrade, or use another database".into());
    }
    connection.run_pending_migrations(MIGRATIONS).map(drop)
}
