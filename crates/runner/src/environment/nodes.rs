//! Several services as one transport, so that one cassette holds them all.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use chaintape_core::{
    HttpRequest, HttpResponse, Notifications, RpcCall, RpcReply, RpcResult, Secrets, Transport,
    TransportError,
};
use chaintape_vcr::{Cassette, LiveTransport, split_endpoint};
use futures::future::join_all;

use crate::{CacheSettings, environment::fork_reads::ForkReads};

/// Services by name. A request whose path starts with `/@NAME` goes to that one, and any other to the one with no name.
#[derive(Debug, Default)]
pub struct Nodes {
    /// The transport to each service, or why there is none.
    pub(crate) named: BTreeMap<String, Result<Arc<dyn Transport>, String>>,
    pub(crate) secrets: Secrets,
    /// The explorer, which takes the requests that are not JSON-RPC.
    explorer: Option<Arc<LiveTransport>>,
    /// The history cache, from which a fork's reads may be answered.
    pub cache: Option<CacheSettings>,
    /// Whether to ask the node again for state that the previous cassette has of the same block.
    pub asks_for_everything: bool,
}

impl Nodes {
    pub(crate) fn of(node: &Arc<LiveTransport>, explorer: &Option<Arc<LiveTransport>>) -> Self {
        let mut nodes = Self {
            explorer: explorer.clone(),
            ..Self::default()
        };
        explorer
            .iter()
            .for_each(|explorer| nodes.secrets.extend(&explorer.endpoint().secrets()));
        nodes.add("", Ok(node.clone()));
        nodes
    }

    pub(crate) fn add(&mut self, name: &str, node: Result<Arc<LiveTransport>, String>) {
        node.iter()
            .for_each(|node| self.secrets.extend(&node.endpoint().secrets()));
        self.named.insert(name.into(), node.map(|node| node as _));
    }

    /// Wraps each service in [`ForkReads`], which may answer from the `earlier` cassette.
    pub(crate) fn for_forks(&self, earlier: &Arc<Cassette>) -> Self {
        let earlier = if self.asks_for_everything {
            Arc::default()
        } else {
            earlier.clone()
        };
        let wrap = |name: &str, node| {
            Arc::new(ForkReads::new(
                name,
                node,
                earlier.clone(),
                self.cache.clone(),
            )) as _
        };
        let named = self
            .named
            .iter()
            .map(|(name, node)| (name.clone(), node.clone().map(|node| wrap(name, node))));
        Self {
            named: named.collect(),
            explorer: self.explorer.clone(),
            ..Self::default()
        }
    }

    /// Returns the service that a path names, and the rest of the path.
    fn route(&self, path: &str) -> Result<(&dyn Transport, String), TransportError> {
        let (name, below) = split_endpoint(path);
        match self.named.get(name) {
            Some(Ok(node)) => Ok((&**node, below.into())),
            Some(Err(cause)) => Err(TransportError::Invalid(cause.clone())),
            None => Err(TransportError::Invalid(format!(
                "there is no endpoint `{name}`; give --upstream {name}=URL"
            ))),
        }
    }
}

#[async_trait]
impl Transport for Nodes {
    async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
        let ask = async |calls: &[RpcCall]| match self.route(&calls[0].path) {
            Ok((node, _)) if calls[0].path.is_empty() => node.batch(calls).await,
            Ok((node, path)) => {
                let below = |call: &RpcCall| RpcCall {
                    path: path.clone(),
                    ..call.clone()
                };
                node.batch(&calls.iter().map(below).collect::<Vec<_>>())
                    .await
            }
            Err(error) => vec![Err(error); calls.len()],
        };
        let mut groups = Vec::new();
        for calls in calls.chunk_by(|a, b| a.path == b.path) {
            groups.push(ask(calls));
        }
        join_all(groups).await.concat()
    }

    async fn http(&self, request: &HttpRequest) -> Result<HttpResponse, TransportError> {
        if let Some(explorer) = &self.explorer {
            return explorer.http(request).await;
        }
        let (node, path) = self.route(&request.path)?;
        node.http(&HttpRequest {
            path,
            ..request.clone()
        })
        .await
    }

    async fn subscribe<'a>(
        &'a self,
        call: RpcCall,
    ) -> Result<(RpcReply, Notifications<'a>), TransportError> {
        let (node, path) = self.route(&call.path)?;
        node.subscribe(RpcCall { path, ..call }).await
    }

    fn calls_made(&self) -> u64 {
        self.named
            .values()
            .flatten()
            .map(|node| node.calls_made())
            .sum()
    }
}
