//! Protocol tests on real Uniswap bytecode, with a package that is built from its source.

use std::{fs, process::Stdio, thread::sleep, time::Duration};

use serde_json::{Value, json};
use xtask::{DexChain, Exchange, Postgres, Tx};

use crate::{
    common::{Project, column, word},
    shared,
};

/// The demo package, pointed at a factory. `tests` follows the keys that every test file has.
pub(crate) fn package(factory: &str, module: &str, system: &str, tests: &str) -> Project {
    let project = Project::new("");
    let manifest =
        fs::read_to_string(xtask::root().join("fixtures/protocol/substreams.yaml")).unwrap();
    project.write(
        "substreams.yaml",
        &manifest.replace("0x9fe46736679d2d9a65f0992f2272de9f3c7fa6e0", factory),
    );
    fs::copy(xtask::package::build().unwrap(), project.path("pools.wasm")).unwrap();
    let adapter = format!(
        "adapter_contract: {}\nadapter_build_signature: constructor(address, uint256)\nadapter_build_args: {factory},0",
        json!(xtask::solidity::artifact("PairAdapter"))
    );
    let head = "substreams_yaml_path: substreams.yaml\nprotocol_type_names: [pool]\nskip_balance_check: false";
    project.write(
        "integration_test.tycho.yaml",
        &format!("{head}\nmodule_name: {module}\nprotocol_system: {system}\n{adapter}\n{tests}"),
    );
    project
}

fn address<'a>(chain: &'a DexChain, name: &str) -> &'a str {
    chain.manifest["addresses"][name].as_str().unwrap()
}

/// A test that expects a pool as the factory's log on the node has it.
fn creation(chain: &DexChain, factory: &str, pool: &str, attributes: &str, stop: &Value) -> String {
    let logs = chain
        .node
        .rpc(
            "eth_getLogs",
            json!([{ "fromBlock": "0x0", "address": factory }]),
        )
        .unwrap();
    let log = logs
        .as_array()
        .unwrap()
        .iter()
        .find(|log| log["data"].as_str().unwrap().contains(&pool[2..]))
        .unwrap();
    let tokens = [1, 2].map(|topic| &log["topics"][topic].as_str().unwrap()[26..]);
    let start = u64::from_str_radix(&log["blockNumber"].as_str().unwrap()[2..], 16).unwrap();
    let component = format!(
        "{{id: {pool}, tokens: {tokens:?}, creation_tx: {}, static_attributes: {attributes}}}",
        log["transactionHash"]
    );
    format!(
        "tests: [{{name: creation, start_block: {start}, stop_block: {stop}, expected_components: [{component}]}}]"
    )
}

#[track_caller]
fn assert_exact(report: &Value, swaps: usize) {
    let test = &report["tests"][0];
    assert_eq!(
        json!([test["outcome"], test["skips"], test["notes"]]),
        json!(["passed", [], []])
    );
    assert_eq!(
        (
            column(&test["swaps"], "quoted"),
            test["swaps"].as_array().unwrap().len()
        ),
        (column(&test["swaps"], "executed"), swaps)
    );
    assert_eq!(test["balances"], swaps / 3);
}

#[test]
fn logs_storage_and_an_adapter_pass_every_stage_on_both_databases_and_offline() {
    let chain = shared().dex_chain(10).unwrap();
    let postgres = Postgres::start().unwrap();
    // Narrow positions, one of them around a word of the bitmap, so that swaps cross ticks. At two of those,
    // positions cancel out.
    for (low, high) in [
        ("-600", "1200"),
        ("60", "15360"),
        ("-30720", "-120"),
        ("1200", "2400"),
        ("-1800", "-600"),
    ] {
        let mint = Tx::call(
            0,
            address(&chain, "bot"),
            "addV3Liquidity(address,int24,int24,uint128)",
            &[address(&chain, "poolUsdGov"), low, high, "777 ether"],
        )
        .unwrap();
        let sender = &chain.node.rpc("eth_accounts", json!([])).unwrap()[1];
        chain
            .node
            .rpc(
                "eth_sendTransactionSync",
                json!([{ "from": sender, "to": mint.to, "data": mint.data, "gas": "0x100000" }]),
            )
            .unwrap();
    }
    let v2 = address(&chain, "v2Factory");
    let v3 = address(&chain, "v3Factory");
    let stop = json!(33);
    let pair = creation(
        &chain,
        v2,
        address(&chain, "pairUsdGov"),
        "{fee: 0x1e, decimals: 0x1212}",
        &stop,
    );
    let pool = creation(
        &chain,
        v3,
        address(&chain, "poolUsdGov"),
        "{fee: 0xbb8, tick_spacing: 0x3c}",
        &stop,
    );
    for (project, components) in [
        (
            package(
                v2,
                "map_reserves",
                "uniswap_v2",
                &format!("logs_only: true\n{pair}"),
            ),
            3,
        ),
        (package(v3, "map_ticks", "uniswap_v3", &pool), 2),
        (
            package(
                v2,
                "map_contracts",
                "vm:pair",
                &format!("initialized_accounts: [{v2}]\n{pair}"),
            ),
            3,
        ),
    ] {
        let record = format!(
            "--rpc-url {} --mode record --append --cassette c.json",
            chain.node.url
        );
        let live = format!(
            "--rpc-url {} --db-url {} --cache-size 1",
            chain.node.url, postgres.url
        );
        for (command, swaps) in [
            ("range", 6),
            ("full --initial-block 11 --stop-block 33", 6 * components),
        ] {
            let [first, on_postgres, offline] =
                [&*record, &live, "--cassette c.json --db-url own.db"].map(|source| {
                    project
                        .run(&format!("protocol {command} {source} --json"))
                        .exits(0)
                        .json()
                });
            assert_exact(&first, swaps);
            assert_eq!([&on_postgres, &offline], [&first; 2]);
        }
        let again = project
            .run(&format!("protocol full --initial-block 11 {live} --json"))
            .exits(0)
            .json();
        assert_eq!(again["tests"][0]["resumedAfter"], 33);
    }
}

#[test]
fn a_killed_full_test_goes_on_from_its_last_commit() {
    let chain = shared().dex_chain(10).unwrap();
    chain.node.rpc("anvil_mine", json!(["0x3e8"])).unwrap();
    let slow = shared()
        .provider(&chain.node.url, &["--latency-ms", "300"])
        .unwrap();
    let project = package(
        address(&chain, "v2Factory"),
        "map_reserves",
        "uniswap_v2",
        "",
    );
    let full = |url: &str| {
        format!("protocol full --logs-only --rpc-url {url} --db-url index.db --cache-size 1 --json")
    };
    let mut first = project
        .line(&full(&slow.url))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let blocks = || {
        slow.stats()
            .unwrap()
            .to_string()
            .split("\"eth_getBlockReceipts\":")
            .nth(1)
            .and_then(|rest| rest.split([',', '}']).next()?.parse().ok())
            .unwrap_or(0)
    };
    while blocks() < 500 && first.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    first.kill().and_then(|()| first.wait()).unwrap();
    let resumed = project.run(&full(&chain.node.url)).exits(0).json();
    assert!((4..1000).contains(&resumed["tests"][0]["resumedAfter"].as_u64().unwrap()));
    assert_exact(&resumed, 18);
    // A shorter run leaves the index where it is.
    assert_exact(
        &project
            .run(&format!("{} --stop-block 100", full(&chain.node.url)))
            .exits(0)
            .json(),
        18,
    );
    let again = project.run(&full(&chain.node.url)).exits(0).json();
    assert_eq!(
        again["tests"][0]["resumedAfter"],
        resumed["tests"][0]["blocks"][1]
    );
    let afresh = project
        .run(&format!("{} --no-cache", full(&chain.node.url)))
        .exits(0)
        .json();
    assert_eq!(
        json!([
            afresh["tests"][0]["resumedAfter"],
            afresh["tests"][0]["swaps"]
        ]),
        json!([null, resumed["tests"][0]["swaps"]])
    );
}

#[test]
fn entry_points_and_vaults_are_followed_and_a_package_that_needs_calls_refuses_logs() {
    let chain = shared().dex_chain(10).unwrap();
    let v2 = address(&chain, "v2Factory");
    let full = format!(
        "protocol full --initial-block 12 --rpc-url {} --json",
        chain.node.url
    );
    let project = package(v2, "map_contracts", "vm:pair", "");
    project
        .run(&full)
        .exits(1)
        .says(&format!("account not initialised: {v2}"));
    let manifest = project.read("substreams.yaml").replace(
        "map_contracts: \"\"",
        &format!("map_contracts: entry_point={v2}&id_suffix=0102"),
    );
    project.write("substreams.yaml", &manifest);
    assert_exact(
        &project
            .run(&full)
            .exits(0)
            .says(&format!("{}0102", address(&chain, "pairUsdGov")))
            .json(),
        18,
    );
    project
        .run(&format!("{full} --logs-only"))
        .exits(1)
        .says("account not initialised");
}

#[test]
fn a_token_that_takes_a_fee_on_transfer_is_named() {
    let exchange = Exchange::start(true).unwrap();
    let project = package(&exchange.factory, "map_reserves", "uniswap_v2", "");
    let run = project.run(&format!("protocol full --rpc-url {}", exchange.anvil.url));
    run.exits(1)
        .says("execute: ")
        .says(&format!("; {} takes a fee on transfer", exchange.token));
    project
        .run(&format!(
            "protocol full --rpc-url {} --tolerance-bps 102",
            exchange.anvil.url
        ))
        .exits(0)
        .says("takes a fee on transfer");
    let report = project
        .run(&format!(
            "protocol full --rpc-url {} --stages compare --json",
            exchange.anvil.url
        ))
        .exits(0)
        .json();
    for token in report["tests"][0]["tokens"].as_array().unwrap() {
        assert_eq!(
            token["feeBps"],
            if token["address"] == exchange.token {
                100
            } else {
                0
            }
        );
        assert!(
            token["isTransferable"] == true
                && (21_000..100_000).contains(&token["gas"].as_u64().unwrap())
        );
    }
}

#[test]
fn published_test_files_load_however_they_are_saved_with_their_hex_as_written() {
    let project = Project::new("");
    let mut all = Vec::new();
    for name in [
        "balancer-v2",
        "fluid",
        "maverick-v2",
        "uniswap-v2",
        "uniswap-v3",
    ] {
        let path = shared().path(&format!("data/protocol-tests/ethereum-{name}.yaml"));
        let text = fs::read_to_string(&path).unwrap();
        let listed = project
            .run(&format!("protocol list {} --json", word(&path)))
            .exits(0)
            .never_says("warning");
        assert_eq!(
            listed.json()["tests"].as_array().unwrap().len(),
            text.lines()
                .filter(|line| line.trim().starts_with("- name:"))
                .count()
        );
        for saved in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('"', ""),
        ] {
            project.write("saved.yaml", &saved);
            assert_eq!(
                project
                    .run("protocol list saved.yaml --json")
                    .exits(0)
                    .json()["tests"],
                listed.json()["tests"],
                "{name}"
            );
        }
        all.push(listed.json());
    }
    let attributes = |file: usize, test: usize| {
        &all[file]["tests"][test]["expectedComponents"][0]["staticAttributes"]
    };
    assert_eq!(
        [
            &attributes(2, 0)["tick_spacing"],
            &attributes(2, 1)["tick_spacing"],
            &attributes(2, 1)["kinds"],
            &attributes(3, 0)["fee"]
        ],
        ["0x08b8", "0x02", "0x0f", "0x1e"]
    );
    assert_eq!(
        json!([
            all[1]["tests"][0]["initializedAccounts"][0],
            all[1]["skipBalanceCheck"]
        ]),
        json!([
            "0x91716c4eda1fb55e84bf8b4c7085f84285c19085",
            "Vault like structure"
        ])
    );
}

#[test]
fn a_pool_is_empty_only_if_the_chain_agrees_and_empty_pools_alone_are_no_pass() {
    let exchange = Exchange::start(false).unwrap();
    let create = Tx::call(
        0,
        &exchange.factory,
        "createPair(address,address)",
        &[
            &exchange.token,
            &exchange.anvil.deploy("TaxedCoin").unwrap(),
        ],
    );
    exchange.anvil.mine(&[create.unwrap()]).unwrap();
    let project = package(
        &exchange.factory,
        "map_contracts",
        "vm:pair",
        &format!("initialized_accounts: [{}]", exchange.factory),
    );
    let full = format!("protocol full --rpc-url {}", exchange.anvil.url);
    project
        .run(&full)
        .exits(0)
        .says("2 components")
        .says("6 executed")
        .says("empty for 0x");
    project
        .run(&format!("{full} --initial-block 8"))
        .exits(1)
        .says("every component is empty");
}
