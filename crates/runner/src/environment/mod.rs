//! Gives a test or a command its chain: from a cassette, a live service, a local fork or stubs.
//!
//! [`TestEnvironment`] is the entry for a test, and [`Source`] for a command. Both open a
//! [`Connection`], which pairs a transport with the typed history behind it. This half of the crate
//! builds without the feature `suite`.

mod cassette;
mod client;
mod dotenv;
mod fork;
mod fork_reads;
mod mock;
mod mode;
mod nodes;
mod routes;
mod source;
mod stale;
mod test_environment;
mod upstream;

#[cfg(feature = "suite")]
pub(crate) use self::test_environment::HOW_TO_RECORD;
pub use self::{
    cassette::CassetteFile,
    client::{client_argument, client_environment},
    dotenv::load_dotenv,
    fork::ForkSettings,
    mock::Stub,
    mode::Mode,
    nodes::Nodes,
    routes::Routes,
    source::{Completeness, Connection, Recording, Source},
    test_environment::{BYPASSED, Setup, TestEnvironment},
    upstream::{Upstream, Upstreams},
};

/// The settings of the history cache. Without the feature `suite` there is no store to keep it in,
/// so this type has no values.
#[cfg(not(feature = "suite"))]
#[derive(Debug, Clone)]
pub enum CacheSettings {}

#[cfg(not(feature = "suite"))]
impl CacheSettings {
    pub(crate) async fn history(
        &self,
        _: std::sync::Arc<chaintape_history::Node>,
    ) -> chaintape_history::History {
        match *self {}
    }
}
