//! Sui, over GraphQL.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use blake2::{Blake2b, Digest, digest::consts::U32};
use chaintape_core::{Chain, FetchError, FetchedTransaction, Fetcher, HttpRequest, Transport};
use jiff::Timestamp;
use serde_json::{Value, json};
use sui_sdk_types::{Command, Transaction, TransactionKind, bcs::FromBcs};

use crate::request::{self, base58, invalid, number, prove};

const PAGE: usize = 50;
const FIELDS: &str = "digest transactionBcs signatures { signatureBytes } effects { status timestamp checkpoint { sequenceNumber } }";

/// Sui's transactions, as unsigned `TransactionData`. Each is proven by its digest.
///
/// An address is `0xPACKAGE`, `0xPACKAGE::module` or `0xPACKAGE::module::function`.
#[derive(Debug)]
pub struct SuiFetcher {
    transport: Arc<dyn Transport>,
}

impl SuiFetcher {
    /// Creates a fetcher over a transport to a GraphQL server.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport }
    }

    async fn query(&self, query: String, variables: Value) -> Result<Value, FetchError> {
        let request = HttpRequest::post_json(
            "",
            json!({ "query": query, "variables": variables }).to_string(),
        );
        let mut reply = request::json(&*self.transport, &request).await?;
        if let Some(message) = reply["error"]["message"].as_str() {
            return Err(FetchError::Refused(format!(
                "{message} (this is a JSON-RPC server; give the URL of Sui's GraphQL)"
            )));
        }
        match reply["errors"][0]["message"].as_str() {
            Some(message) => Err(FetchError::Refused(message.into())),
            None => reply
                .get_mut("data")
                .map(Value::take)
                .filter(Value::is_object)
                .ok_or_else(|| FetchError::malformed("it has no `data`")),
        }
    }
}

fn proven(id: &str, node: &Value) -> Result<FetchedTransaction, FetchError> {
    let encoded = node["transactionBcs"]
        .as_str()
        .ok_or_else(|| FetchError::Refused(format!("it no longer has the bytes of {id}")))?;
    let raw = BASE64.decode(encoded).map_err(FetchError::malformed)?;
    prove(
        id,
        &bs58::encode(
            Blake2b::<U32>::new_with_prefix("TransactionData::")
                .chain_update(&raw)
                .finalize(),
        )
        .into_string(),
    )?;

    // The bytes are proven even if they are of a kind that is newer than this decoder.
    let decoded = Transaction::from_bcs(&raw).ok();
    let (version, commands) = match decoded.as_ref().map(|tx| &tx.kind) {
        Some(TransactionKind::ProgrammableTransaction(program)) => {
            ("programmable", &program.commands[..])
        }
        Some(_) => ("system", &[][..]),
        None => ("unknown", &[][..]),
    };
    let call = |command: &Command| match command {
        Command::MoveCall(call) => Some(format!(
            "{}::{}::{}",
            call.package, call.module, call.function
        )),
        _ => None,
    };
    let signatures: Value = node["signatures"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|signature| signature["signatureBytes"].clone())
        .collect();
    let effects = &node["effects"];
    Ok(FetchedTransaction {
        chain: Chain::Sui,
        id: id.into(),
        block: number(&effects["checkpoint"]["sequenceNumber"]),
        index: None,
        time: effects["timestamp"]
            .as_str()
            .and_then(|time| time.parse().ok())
            .map(Timestamp::as_second),
        status: effects["status"]
            .as_str()
            .map(|status| status == "SUCCESS")
            .into(),
        version: version.into(),
        calls: commands.iter().filter_map(call).collect(),
        details: [
            (
                "sender".into(),
                json!(decoded.as_ref().map(|tx| tx.sender.to_string())),
            ),
            ("signatures".into(), signatures),
        ]
        .into(),
        raw: raw.into(),
    })
}

#[async_trait]
impl Fetcher for SuiFetcher {
    async fn transaction(&self, id: &str) -> Result<FetchedTransaction, FetchError> {
        let id = base58(id, 32, "a Sui transaction digest")?;
        let query =
            format!("query($digest: String!) {{ transaction(digest: $digest) {{ {FIELDS} }} }}");
        match &self.query(query, json!({ "digest": id })).await?["transaction"] {
            Value::Null => Err(FetchError::UnknownId(id.into())),
            node => proven(id, node),
        }
    }

    async fn latest(
        &self,
        address: &str,
        limit: usize,
    ) -> Result<Vec<FetchedTransaction>, FetchError> {
        let address = address.trim();
        let parts: Vec<_> = address.split("::").collect();
        let is_package = parts[0].strip_prefix("0x").is_some_and(|hex| {
            (1..=64).contains(&hex.len()) && hex.bytes().all(|b| b.is_ascii_hexdigit())
        });
        if !is_package || parts.len() > 3 || parts.contains(&"") {
            return Err(invalid(
                address,
                "0xPACKAGE, 0xPACKAGE::module or 0xPACKAGE::module::function",
            ));
        }
        let query = format!(
            "query($filter: TransactionFilter, $n: Int, $before: String) {{ transactions(last: $n, before: $before, filter: $filter) \
             {{ pageInfo {{ hasPreviousPage startCursor }} nodes {{ {FIELDS} }} }} }}"
        );
        let mut found = Vec::new();
        let mut before = Value::Null;
        let mut cursors = HashSet::new();
        while found.len() < limit {
            let variables = json!({ "filter": { "function": address }, "n": (limit - found.len()).min(PAGE), "before": before });
            let page = &self.query(query.clone(), variables).await?["transactions"];
            // A page runs from oldest to newest.
            for node in page["nodes"]
                .as_array()
                .ok_or_else(|| FetchError::malformed("it has no `nodes`"))?
                .iter()
                .rev()
            {
                found.push(proven(node["digest"].as_str().unwrap_or_default(), node)?);
            }
            before = page["pageInfo"]["startCursor"].clone();
            if page["pageInfo"]["hasPreviousPage"] != true {
                break;
            }
            if found.len() < limit && (before.is_null() || !cursors.insert(before.to_string())) {
                return Err(FetchError::malformed("its pages go in a circle"));
            }
        }
        found.truncate(limit);
        Ok(found)
    }
}
