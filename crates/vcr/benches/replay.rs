//! Load time and replay throughput over loopback, for cassettes of two sizes. Client and proxy
//! share the machine.

use std::{error::Error, path::Path, time::Instant};

use chaintape_core::{RpcCall, RpcReply};
use chaintape_vcr::{Cassette, Request, Response, VcrProxy};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const CONNECTIONS: usize = 32;

fn params(index: usize) -> Value {
    json!([
        format!("0x{:040x}", index / 50),
        format!("0x{index:064x}"),
        "0x1312d00"
    ])
}

fn word(index: usize) -> String {
    format!("0x{:064x}", index * 7)
}

fn write(path: &Path, calls: usize) -> Outcome<()> {
    let mut cassette = Cassette::default();
    for index in 0..calls {
        let request = Request::of_call(&RpcCall::new("eth_getStorageAt", params(index)))?;
        cassette.push(
            request,
            &Response::Rpc(RpcReply::Result(json!(word(index)).into())),
            Timestamp::UNIX_EPOCH,
        )?;
    }
    Ok(cassette.save(path)?)
}

/// Asks every call once, checks the last answer of each request, and returns calls per second.
async fn throughput(url: &str, calls: usize, batch: usize) -> Outcome<f64> {
    let call = |index| json!({ "jsonrpc": "2.0", "id": index, "method": "eth_getStorageAt", "params": params(index) });
    let body = |first: usize| {
        if batch == 1 {
            call(first)
        } else {
            (first..first + batch).map(call).collect()
        }
    };
    let bodies: Vec<_> = (0..calls)
        .step_by(batch)
        .map(|first| (body(first).to_string(), word(first + batch - 1)))
        .collect();
    let client = reqwest::Client::builder().no_proxy().build()?;
    let started = Instant::now();
    let ask = async |(body, expected): (String, String)| -> Outcome<()> {
        let reply = client.post(url).body(body).send().await?.text().await?;
        if reply.contains(&expected) {
            Ok(())
        } else {
            Err(reply.into())
        }
    };
    stream::iter(bodies)
        .map(ask)
        .buffer_unordered(CONNECTIONS)
        .try_collect::<()>()
        .await?;
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    println!(
        "| Calls | File | Size | Load | Calls/s, one by one | Calls/s, batches of 100 |\n|--:|---|--:|--:|--:|--:|"
    );
    for (calls, name) in [(20_000, "json"), (200_000, "json"), (200_000, "json.zst")] {
        let path = folder.path().join(format!("{calls}.{name}"));
        write(&path, calls)?;
        let started = Instant::now();
        let proxy = VcrProxy::replay(&path).await?;
        let load = started.elapsed().as_secs_f64();
        let single = throughput(proxy.url(), calls, 1).await?;
        let batched = throughput(proxy.url(), calls, 100).await?;
        proxy.finish().await?;
        let megabytes = path.metadata()?.len() as f64 / 1e6;
        println!(
            "| {calls} | `.{name}` | {megabytes:.1} MB | {load:.2} s | {single:.0} | {batched:.0} |"
        );
    }
    Ok(())
}
