//! Making sure that what is appended comes from the chain that the cassette has.

use std::collections::BTreeSet;

use chaintape_core::{RawJson, RpcCall, RpcReply, fs::FileError};
use serde_json::{Value, json};

use super::{RecordMode, Recorder};
use crate::{
    Cassette, CassetteError, Request, Response,
    cassette::{Sendable, split_endpoint},
};

const NAMES: [&str; 3] = ["eth_chainId", "net_version", "getGenesisHash"];
const BLOCK: &str = "eth_getBlockByNumber";

impl Recorder {
    /// The cassette's calls of these methods that went to an endpoint's root path before any write.
    fn calls_in(
        &self,
        source: &Cassette,
        methods: &[&str],
    ) -> Result<Vec<(Request, RpcCall)>, CassetteError> {
        let mut calls = Vec::new();
        for request in source
            .requests()
            .map_err(FileError::on("read", &self.path))?
        {
            let request = request.map_err(FileError::on("read", &self.path))?;
            if request
                .rpc_method()
                .is_some_and(|method| methods.contains(&method))
                && let (Ok(Sendable::Rpc(call)), None) = (request.to_sendable(), request.state())
                && split_endpoint(&call.path).1.is_empty()
            {
                calls.push((request, call));
            }
        }
        Ok(calls)
    }

    /// Refuses to append unless each endpoint has the chain id and the newest block that the
    /// cassette has for it.
    pub(super) async fn check_upstreams(&self) -> Result<(), CassetteError> {
        for source in [&self.resumed, &*self.earlier]
            .into_iter()
            .filter(|_| self.mode == RecordMode::Append)
        {
            let calls = self.calls_in(source, &[&NAMES[..], &[BLOCK]].concat())?;
            for path in BTreeSet::from_iter(calls.iter().map(|(_, call)| &call.path)) {
                self.check_chain(path).await?;
                self.check_history(
                    source,
                    calls
                        .iter()
                        .filter(|(_, call)| call.path == *path && call.method == BLOCK)
                        .collect(),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn check_chain(&self, path: &str) -> Result<(), CassetteError> {
        for method in NAMES {
            let call = RpcCall {
                path: path.into(),
                ..RpcCall::new(method, json!([]))
            };
            let stored_answer = Request::of_call(&call)
                .ok()
                .and_then(|request| self.stored_answer(&request, false));
            let Some(Response::Rpc(RpcReply::Result(recorded))) = stored_answer else {
                continue;
            };
            let live = self.confirm(call).await?;
            if live.as_str().eq_ignore_ascii_case(recorded.as_str()) {
                break;
            }
            let recorded = recorded.to_string();
            let live = live.to_string();
            return Err(CassetteError::WrongChain {
                path: self.path.clone(),
                recorded,
                live,
            });
        }
        Ok(())
    }

    /// Sends a call that checks the chain. A check that gets no answer has failed.
    async fn confirm(&self, call: RpcCall) -> Result<RawJson, CassetteError> {
        let unconfirmed = |cause: String| CassetteError::Unconfirmed {
            path: self.path.clone(),
            cause,
        };
        let method = call.method.clone();
        let reply = self
            .live
            .call(call)
            .await
            .map_err(|error| unconfirmed(error.to_string()))?;
        reply
            .into_result()
            .map_err(|error| unconfirmed(format!("{method}: {error}")))
    }

    /// Compares the newest recorded block with the node's. Its hash commits to all earlier blocks.
    async fn check_history(
        &self,
        source: &Cassette,
        blocks: Vec<&(Request, RpcCall)>,
    ) -> Result<(), CassetteError> {
        let hash = |block: &RawJson| {
            block
                .decode::<Value>()
                .ok()
                .and_then(|block| Some(block["hash"].as_str()?.to_lowercase()))
        };
        let number = |call: &RpcCall| {
            u64::from_str_radix(
                call.params.decode::<Value>().ok()?[0]
                    .as_str()?
                    .strip_prefix("0x")?,
                16,
            )
            .ok()
        };
        let mut blocks: Vec<_> = blocks
            .into_iter()
            .filter_map(|(request, call)| Some((number(call)?, request, call)))
            .collect();
        blocks.sort_unstable_by_key(|(number, ..)| *number);
        let newest = blocks
            .into_iter()
            .rev()
            .find_map(
                |(number, request, call)| match source.answer(request, usize::MAX) {
                    Ok(Some(Response::Rpc(RpcReply::Result(block)))) => {
                        Some((number, hash(&block)?, call))
                    }
                    _ => None,
                },
            );
        match newest {
            Some((block, recorded, call))
                if hash(&self.confirm(call.clone()).await?).as_ref() != Some(&recorded) =>
            {
                Err(CassetteError::OtherHistory {
                    path: self.path.clone(),
                    block,
                })
            }
            _ => Ok(()),
        }
    }
}
