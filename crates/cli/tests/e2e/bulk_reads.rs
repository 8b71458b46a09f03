//! Every way of reading state gives the same report, and no node's limit or lie gets into one.

use serde_json::{Value, json};
use xtask::{Anvil, NodeKind, Server, Tx};

use crate::{
    common::{Project, chaintape, column, node, word},
    lying_nodes::forward,
    shared,
};

const WETH: &str = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2";

fn archive_of(number: u64) -> Server {
    shared()
        .full_archive_node(
            &shared().path(&format!("data/ethereum/blocks/mainnet-{number}.json.gz")),
            &[],
        )
        .unwrap()
}

fn counter(provider: &Server, name: &str) -> u64 {
    provider.stats().unwrap()[name].as_u64().unwrap()
}

#[test]
fn a_real_block_gives_one_report_on_every_kind_of_node_and_behind_every_limit() {
    let number = 11_743_952;
    let call = NodeKind::Call.denied();
    let archive = archive_of(number);
    let assertion = word(shared().path("data/assertions/WethBacking.json"));
    let backtest = format!(
        "backtest --target {WETH} --assertion {assertion} --gas-limit 3000000 --from-block {number} --to-block {number} --json -v"
    );
    let cases: [(&[&str], &[&str], &str, u64); 8] = [
        (NodeKind::Single.denied(), &[], "using single reads", 2500),
        (call, &[], "using eth_call", 60),
        (&[], &[], "using prestateTracer", 16),
        (
            &[],
            &["--ignore-overrides"],
            "using eth_getStorageValues",
            1000,
        ),
        (call, &["--ignore-overrides"], "ignores overrides", 2500),
        (
            call,
            &["--max-call-reply", "100000"],
            "at most 96000 bytes",
            120,
        ),
        (
            call,
            &["--max-batch", "3", "--rps", "500", "--rps-in-units"],
            "using eth_call",
            80,
        ),
        (&[], &["--fault-rate", "0.3"], "using eth_call", 150),
    ];
    let mut reports = Vec::new();
    for (denied, limits, way, most_calls) in cases {
        let provider = shared()
            .provider(&archive.url, &[denied, limits].concat())
            .unwrap();
        let run = chaintape(&format!("{backtest} --rpc-url {}", provider.url))
            .exits(0)
            .says(way);
        let calls = counter(&provider, "calls");
        assert!(
            calls <= most_calls,
            "{calls} calls with {denied:?} {limits:?}"
        );
        reports.push(
            run.says(&format!(
                "Made {} to the node",
                chaintape_core::text::count(calls as usize, "call")
            ))
            .stdout,
        );
    }
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn the_reader_runs_under_the_rules_of_every_real_block() {
    let archive = shared()
        .full_archive_node(&shared().path("data/ethereum/blocks"), &[])
        .unwrap();
    let provider = shared()
        .provider(&archive.url, NodeKind::Call.denied())
        .unwrap();
    // `archive-node` has no Anvil for Spurious Dragon, which is the fork of this block's parent.
    for number in crate::mainnet::numbers()
        .into_iter()
        .filter(|&number| number != 4_370_000)
    {
        let replay = format!(
            "replay --from-block {number} --to-block {number} --rpc-url {} -v",
            provider.url
        );
        chaintape(&replay)
            .exits(0)
            .says("using eth_call")
            .never_says("without eth_call")
            .never_says("limits eth_call");
    }
    assert!(
        provider.stats().unwrap()["methods"]["eth_getStorageAt"]
            .as_u64()
            .unwrap_or(0)
            < 50
    );
}

/// A chain whose third block follows a list of so many slots, of which each names the next.
fn linked(length: &str) -> (Anvil, String) {
    let anvil = Anvil::start(&[]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "link(uint256)", &[length]).unwrap()])
        .unwrap();
    anvil
        .mine(&[Tx::call(0, &probe, "follow()", &[]).unwrap()])
        .unwrap();
    (anvil, probe.to_lowercase())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_is_not_the_readers_own_is_never_taken() {
    type Spoil = fn(call: &mut Value, contract: &str, ask: &dyn Fn(&Value) -> Value) -> Value;
    let spoils: [Spoil; 5] = [
        |call, _, ask| {
            let mut reply = ask(call);
            reply["result"] = reply["result"]
                .as_str()
                .map(|hex| &hex[..hex.len() - 64])
                .into();
            reply
        },
        // Too little gas for any request, and for those that read much.
        |call, _, ask| {
            call["params"][0]["gas"] = "0x10000".into();
            ask(call)
        },
        |call, _, ask| {
            call["params"][0]["gas"] = "0x3a000".into();
            ask(call)
        },
        // The identity precompile, which gives the right length and the wrong words.
        |call, contract, ask| {
            call["params"][2]
                .get_mut(contract)
                .into_iter()
                .for_each(|account| account["code"] = "0x366000600037366000f3".into());
            ask(call)
        },
        // An override that replaces the whole account.
        |call, _, ask| {
            call["params"][2]
                .as_object_mut()
                .unwrap()
                .values_mut()
                .for_each(|account| account["state"] = json!({}));
            ask(call)
        },
    ];
    let (anvil, probe) = linked("6");
    let replay = "replay --from-block 3 --to-block 3 --trace --json --rpc-url";
    let honest = chaintape(&format!("{replay} {}", anvil.url))
        .exits(0)
        .stdout;
    for spoil in spoils {
        let url = anvil.url.clone();
        let probe = probe.clone();
        let spoiling = node(move |call| match call["method"].as_str().unwrap() {
            "eth_call" => spoil(&mut call.clone(), &probe, &|call| forward(&url, call)),
            "eth_getStorageValues" => {
                json!({ "id": call["id"], "error": { "code": -32601, "message": "Method not found" } })
            }
            _ => forward(&url, call),
        })
        .await;
        assert_eq!(
            chaintape(&format!("{replay} {}", spoiling.uri()))
                .exits(0)
                .stdout,
            honest
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_access_list_names_the_keys_where_there_is_no_tracer() {
    let (anvil, probe) = linked("100");
    let tracer = json!({ "tracer": "prestateTracer" });
    let trace = anvil
        .rpc("debug_traceBlockByNumber", json!(["0x3", tracer]))
        .unwrap();
    let slots: Vec<_> = trace[0]["result"][&probe]["storage"]
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect();
    let list = json!([{ "address": probe, "storageChanges": [], "storageReads": slots, "balanceChanges": [] }]);
    let url = anvil.url.clone();
    let listing = node(
        move |call| match call["method"] == "eth_getBlockAccessList" {
            true => json!({ "id": call["id"], "result": list }),
            false => forward(&url, call),
        },
    )
    .await;
    let provider = shared()
        .provider(&listing.uri(), &["--deny=debug_"])
        .unwrap();
    chaintape(&format!(
        "replay --from-block 3 --to-block 3 -v --rpc-url {}",
        provider.url
    ))
    .exits(0)
    .says("using eth_getBlockAccessList");
    assert!(counter(&provider, "calls") < 35);
}

#[test]
fn code_that_an_earlier_run_has_cached_is_not_sent_again() {
    let archive = shared()
        .full_archive_node(
            &shared().path("data/ethereum/runs/optimism/blocks"),
            &["--network", "optimism"],
        )
        .unwrap();
    let bytes_after = |earlier: Option<&str>| {
        let project = Project::new("");
        let replay = |range: &str| {
            let provider = shared()
                .provider(&archive.url, NodeKind::Call.denied())
                .unwrap();
            project
                .run(&format!(
                    "replay {range} --cache-size 100 --db-url cache.db --rpc-url {}",
                    provider.url
                ))
                .exits(0);
            counter(&provider, "bytes_out")
        };
        earlier.map(replay);
        replay("--from-block 109279689 --to-block 109279689")
    };
    let cold = bytes_after(None);
    let warm = bytes_after(Some("--from-block 109279675 --to-block 109279688"));
    assert!(
        warm < cold * 3 / 4,
        "{warm} bytes after other blocks, and {cold} without"
    );
}

#[test]
fn an_estimate_is_within_a_factor_of_two_and_runs_nothing_else() {
    let chain = shared().dex_chain(100).unwrap();
    let target = &chain.manifest["target"];
    let first = &chain.manifest["fromBlock"];
    let last = &chain.manifest["toBlock"];
    let assertion = word(shared().path("data/assertions/ConstantProduct.json"));
    let optimism = shared()
        .full_archive_node(
            &shared().path("data/ethereum/runs/optimism/blocks"),
            &["--network", "optimism"],
        )
        .unwrap();
    let backtest = format!(
        "backtest --target {target} --assertion {assertion} --from-block {first} --to-block {last}"
    );
    let replay = "replay --from-block 109279675 --to-block 109279689";
    let on_optimism = NodeKind::ALL.map(|kind| (&optimism, kind, replay, 15));
    for (node, kind, command, blocks) in [(&chain.node, NodeKind::Full, &*backtest, 100)]
        .into_iter()
        .chain(on_optimism)
    {
        let provider = shared().provider(&node.url, kind.denied()).unwrap();
        let project = Project::new("");
        let command = format!("{command} --json --rpc-url {}", provider.url);
        let estimate = project
            .run(&format!("{command} --estimate --mode record --cassette c"))
            .exits(0)
            .json();
        assert!(!project.path("c").exists() && estimate["seconds"].as_f64() > Some(0.0));
        let sampled = counter(&provider, "calls");
        assert_eq!(project.run(&command).json()["gaps"], json!([]));
        let estimated = estimate["calls"].as_u64().unwrap();
        let made = counter(&provider, "calls") - sampled;
        assert!(
            (made / 2..=made * 2).contains(&estimated),
            "{estimated} for {made} calls, {kind:?}"
        );
        assert_eq!(estimate["blocks"], blocks);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_end_of_a_block_is_left_out_unless_the_traces_turn_out_to_omit_calls() {
    let anvil = Anvil::start(&[]).unwrap();
    let [dial, probe] = ["Dial", "Probe"].map(|name| anvil.deploy(name).unwrap());
    anvil
        .mine(&[Tx::call(0, &probe, "link(uint256)", &["50"]).unwrap()])
        .unwrap();
    let turn = |from, to| Tx::call(from, &dial, "turn(uint256)", &[to]).unwrap();
    anvil
        .mine(&[turn(1, "10"), Tx::call(2, &probe, "follow()", &[]).unwrap()])
        .unwrap();
    anvil.mine(&[]).unwrap();
    let omitted =
        anvil.mine(&[turn(1, "20"), turn(2, "30")]).unwrap()[0]["transactionHash"].clone();
    anvil.rpc("anvil_mine", json!(["0x10"])).unwrap();
    let abi = word(xtask::solidity::artifact("Dial"));
    for lies in [false, true] {
        let url = anvil.url.clone();
        let omitted = omitted.clone();
        let tracing = node(move |call| {
            let mut reply = forward(&url, call);
            if lies && call["method"] == "trace_filter" {
                reply["result"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|trace| trace["transactionHash"] != omitted);
            }
            reply
        })
        .await;
        let backtest = format!(
            "backtest --target {dial} --abi {abi} --watch reading() --calls-only --from-block 4 --to-block 7 --json"
        );
        let report = chaintape(&format!("{backtest} --rpc-url {}", tracing.uri()))
            .exits(0)
            .json();
        assert_eq!(
            column(&report["transactions"], "values"),
            [["10"], ["20"], ["30"]].map(|values| json!(values))
        );
        let requests = tracing.received_requests().await.unwrap();
        let has_read_the_probe = requests.iter().any(|request| {
            String::from_utf8_lossy(&request.body).contains(&probe.to_lowercase()[2..])
        });
        assert_eq!(has_read_the_probe, lies);
    }
}
