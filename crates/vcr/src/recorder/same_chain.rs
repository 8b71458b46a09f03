//! Making sure that what is appended comes from the chain that the cassette has.

use std::io;

use chaintape_core::{RawJson, RpcCall, RpcReply, fs::FileError};
use serde_json::{Value, json};

use super::{RecordMode, Recorder};
use crate::{CassetteError, Request, Response, cassette::Sendable};

impl Recorder {
    /// Refuses to add one chain's answers to another's.
    pub(super) async fn check_chain(&self) -> Result<(), CassetteError> {
        for method in ["eth_chainId", "net_version", "getGenesisHash"] {
            let call = RpcCall::new(method, json!([]));
            let known = Request::of_call(&call).ok().and_then(|request| self.known(&request, false));
            let Some(Response::Rpc(RpcReply::Result(recorded))) = known else { continue };
            let live = self.confirm(call).await?;
            if live.as_str().eq_ignore_ascii_case(recorded.as_str()) {
                break;
            }
            let (recorded, live) = (recorded.to_string(), live.to_string());
            return Err(CassetteError::WrongChain { path: self.path.clone(), recorded, live });
        }
        Ok(())
    }

    /// The node's answer to a check. One that it does not answer has not passed.
    async fn confirm(&self, call: RpcCall) -> Result<RawJson, CassetteError> {
        let unconfirmed = |cause: String| CassetteError::Unconfirmed { path: self.path.clone(), cause };
        let method = call.method.clone();
        let reply = self.live.call(call).await.map_err(|error| unconfirmed(error.to_string()))?;
        reply.into_result().map_err(|error| unconfirmed(format!("{method}: {error}")))
    }

    /// Refuses to add to a history that the node no longer has. A block's hash vouches for all before it.
    pub(super) async fn check_history(&self) -> Result<(), CassetteError> {
        let hash = |block: &RawJson| {
            block.decode::<Value>().ok().and_then(|block| Some(block["hash"].as_str()?.to_lowercase()))
        };
        for source in [&self.resumed, &self.earlier].into_iter().filter(|_| self.mode == RecordMode::Append) {
            let is_other = |request: &Request| request.rpc_method() != Some("eth_getBlockByNumber");
            let blocks: io::Result<Vec<_>> =
                source.requests().and_then(|all| all.filter(|request| !request.as_ref().is_ok_and(is_other)).collect());
            let mut blocks: Vec<_> = blocks
                .map_err(FileError::on("read", &self.path))?
                .into_iter()
                .filter_map(|request| {
                    let Sendable::Rpc(call) = request.to_sendable().ok()? else { return None };
                    let number =
                        u64::from_str_radix(call.params.decode::<Value>().ok()?[0].as_str()?.strip_prefix("0x")?, 16)
                            .ok()?;
                    Some((number, request, call))
                })
                .collect();
            blocks.sort_unstable_by_key(|(number, ..)| *number);
            let newest = blocks.into_iter().rev().find_map(|(number, request, call)| {
                match source.answer(&request, usize::MAX) {
                    Ok(Some(Response::Rpc(RpcReply::Result(block)))) => Some((number, hash(&block)?, call)),
                    _ => None,
                }
            });
            if let Some((block, recorded, call)) = newest
                && hash(&self.confirm(call).await?) != Some(recorded)
            {
                return Err(CassetteError::OtherHistory { path: self.path.clone(), block });
            }
        }
        Ok(())
    }
}
