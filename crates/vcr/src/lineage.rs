//! Naming a node's state by the writes that have led to it.
//!
//! On a dev node, the same request has different answers before and after a write, such as a
//! transaction or `evm_mine`. So the recorder and the player both keep a name for the current
//! state, and a request is stored and matched together with it. An answer is thus only ever
//! replayed after the same writes in the same order.
//!
//! - The initial state's name is empty. A write replaces the name with a hash of the write and the
//!   old name.
//! - `evm_revert` restores the name that its snapshot had, and applies again the writes that a
//!   revert does not undo. So tests that revert between them can be replayed alone and in any
//!   order.
//! - The same write, sent from the same state a second time, leads to a new state, since its block
//!   has another timestamp and hash.
//! - Endpoints with one chain id share their states, since they may be one node's HTTP and
//!   WebSocket URLs.

use std::collections::HashMap;

use chaintape_core::{RawJson, RpcCall, RpcReply};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Request,
    cassette::{Sendable, split_endpoint},
    methods::{is_revertible, is_write, request_is_write},
};

/// The name of the initial state in a write's key. Release 0.1 recorded writes without a state, so
/// this tells the two apart.
pub(crate) const FIRST_STATE: &str = "start";

/// The sequence of states of one chain.
#[derive(Debug, Default)]
pub(crate) struct Lineage {
    /// The name of every state after the initial one, in order.
    later_states: Vec<String>,
    times_sent: HashMap<Request, u32>,
    snapshots: Vec<Snapshot>,
    /// The writes that no revert undoes, such as impersonation.
    settings: Vec<Request>,
}

#[derive(Debug)]
struct Snapshot {
    id: Option<u128>,
    state: String,
    settings: usize,
    endpoint: String,
}

/// The lineages of all endpoints.
#[derive(Debug, Default)]
pub(crate) struct Lineages {
    /// The index in `all` for each endpoint's name.
    places: HashMap<String, usize>,
    /// The index in `all` for each chain id.
    chains: HashMap<String, usize>,
    all: Vec<Lineage>,
}

impl Lineages {
    fn place_of(&mut self, path: &str) -> usize {
        *self
            .places
            .entry(split_endpoint(path).0.into())
            .or_insert_with(|| {
                self.all.push(Lineage::default());
                self.all.len() - 1
            })
    }

    pub(crate) fn at(&mut self, path: &str) -> &mut Lineage {
        let place = self.place_of(path);
        &mut self.all[place]
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.places.contains_key(split_endpoint(path).0)
    }

    /// Lets an endpoint share the states of the first one that had this chain id.
    pub(crate) fn join(&mut self, path: &str, chain_id: &RawJson) {
        let own = self.place_of(path);
        let shared = *self.chains.entry(chain_id.to_string()).or_insert(own);
        self.places.insert(split_endpoint(path).0.into(), shared);
    }
}

/// The prefix of a path that names its endpoint.
pub(crate) fn endpoint_of(path: &str) -> &str {
    &path[..path.len() - split_endpoint(path).1.len()]
}

/// The call that says which chain the endpoint of `path` is on.
pub(crate) fn chain_id_call(path: &str) -> RpcCall {
    RpcCall {
        path: endpoint_of(path).into(),
        ..RpcCall::new("eth_chainId", json!([]))
    }
}

impl Request {
    pub(crate) fn is_write(&self) -> bool {
        let is_http_write = || matches!(self.to_sendable(), Ok(Sendable::Http(request)) if request_is_write(&request));
        self.rpc_method().map_or_else(is_http_write, is_write)
    }
}

fn successor(state: &str, write: &Request) -> String {
    format!("{:x}", Sha256::digest(write.after(state).as_str()))[..16].into()
}

fn or_first(state: &str) -> &str {
    if state.is_empty() { FIRST_STATE } else { state }
}

fn snapshot_id(id: &Value) -> Option<u128> {
    id.as_u64()
        .map(Into::into)
        .or_else(|| u128::from_str_radix(id.as_str()?.trim_start_matches("0x"), 16).ok())
}

impl Lineage {
    /// The number of state changes so far.
    pub(crate) fn changes(&self) -> usize {
        self.later_states.len()
    }

    /// The name of the state after this many changes.
    pub(crate) fn state_after(&self, changes: usize) -> &str {
        changes
            .checked_sub(1)
            .and_then(|place| self.later_states.get(place))
            .map_or("", String::as_str)
    }

    pub(crate) fn state(&self) -> &str {
        self.state_after(self.changes())
    }

    /// The key under which a request is stored if it is sent now. A write also advances to the next
    /// state.
    pub(crate) fn key(&mut self, path: &str, request: &Request) -> Request {
        let method = request.rpc_method().unwrap_or_default();
        if !request.is_write() {
            let renames = |write: &Request| {
                write
                    .rpc_method()
                    .is_some_and(|own| own.ends_with("_reset") || own.ends_with("ChainId"))
            };
            let is_constant =
                ["eth_chainId", "net_version", "web3_clientVersion"].contains(&method);
            return request.after(if is_constant && !self.settings.iter().any(renames) {
                ""
            } else {
                self.state()
            });
        }
        // Another endpoint may be another node with the same chain id, so reverting to its
        // snapshots would not undo this write.
        self.snapshots
            .retain(|snapshot| snapshot.endpoint == split_endpoint(path).0);
        if let Some(key) = method
            .ends_with("_revert")
            .then(|| self.revert(request))
            .flatten()
        {
            return key;
        }
        let mut state = or_first(self.state()).to_owned();
        let times = self.times_sent.entry(request.after(&state)).or_default();
        *times += 1;
        if *times > 1 {
            state = format!("{state}.{times}");
        }
        self.settings
            .extend((!is_revertible(method)).then(|| request.clone()));
        self.later_states.push(successor(&state, request));
        request.after(&state)
    }

    /// Returns to the snapshot that the request names, if it is known. A snapshot's id depends on
    /// how many came before it, so the returned key names the snapshot's state instead.
    fn revert(&mut self, request: &Request) -> Option<Request> {
        let Sendable::Rpc(call) = request.to_sendable().ok()? else {
            return None;
        };
        let id = snapshot_id(&call.params.decode::<Value>().ok()?[0])?;
        let place = self
            .snapshots
            .iter()
            .rposition(|snapshot| snapshot.id == Some(id))?;
        let Snapshot {
            state, settings, ..
        } = self.snapshots.drain(place..).next()?;
        let key = Request::of_call(&RpcCall {
            params: json!([]).into(),
            ..call
        })
        .ok()?
        .after(or_first(&state));
        self.later_states.push(
            self.settings[settings..]
                .iter()
                .fold(state, |state, write| successor(&state, write)),
        );
        Some(key)
    }

    /// Remembers the snapshot that a call has taken, if it took one.
    pub(crate) fn note(&mut self, call: &RpcCall, reply: &RpcReply) {
        if let (true, RpcReply::Result(id)) = (call.method.ends_with("_snapshot"), reply) {
            let id = id.decode().ok().as_ref().and_then(snapshot_id);
            let endpoint = split_endpoint(&call.path).0.into();
            self.snapshots.push(Snapshot {
                id,
                state: self.state().into(),
                settings: self.settings.len(),
                endpoint,
            });
        }
    }
}
