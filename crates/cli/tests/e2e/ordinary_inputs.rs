//! Nodes, artifacts and environments as people have them.

use alloy_primitives::{U256, hex, keccak256};
use chaintape_history::{Encoding, EthereumEncoding, Header};
use serde_json::json;
use xtask::{Anvil, Tx, solidity, tools};

use crate::common::{Project, chaintape, column, run, word};

fn create(anvil: &Anvil, data: String) -> serde_json::Value {
    anvil
        .mine(&[Tx {
            data,
            ..Tx::default()
        }])
        .unwrap()
        .remove(0)
}

#[test]
fn code_of_any_size_replays_as_its_node_took_it() {
    for (flags, status) in [(&["--disable-code-size-limit"][..], "0x1"), (&[], "0x0")] {
        let anvil = Anvil::start(flags).unwrap();
        // It returns 30,000 bytes.
        assert_eq!(create(&anvil, "0x6175306000f3".into())["status"], status);
        chaintape(&format!(
            "replay --from-block 1 --to-block 1 --rpc-url {}",
            anvil.url
        ))
        .exits(0);
    }
}

#[test]
fn a_fork_under_another_chain_id_replays_the_blocks_of_both_chains() {
    let origin = Anvil::start(&["--chain-id", "777"]).unwrap();
    let probe = origin.deploy("Probe").unwrap();
    let announce = [Tx::call(0, &probe, "announce()", &[]).unwrap()];
    origin.mine(&announce).unwrap();
    let fork = Anvil::start(&[
        "--fork-url",
        &origin.url,
        "--chain-id",
        "31337",
        "--no-storage-caching",
    ])
    .unwrap();
    fork.mine(&[Tx::call(0, &probe, "set(uint256)", &["1"]).unwrap()])
        .unwrap();
    let report = chaintape(&format!(
        "replay --from-block 2 --to-block 3 --json --rpc-url {}",
        fork.url
    ))
    .exits(0)
    .json();
    assert_eq!(column(&report["transactions"], "outcome"), ["verified"; 2]);
}

#[test]
fn a_fork_is_blamed_only_if_another_one_matches() {
    let anvil = Anvil::start(&["--hardfork", "prague"]).unwrap();
    // Osaka raises the least that MODEXP costs.
    let call = Tx {
        to: Some(format!("0x{:040x}", 5)),
        data: "0x".into(),
        ..Tx::default()
    };
    anvil.mine(&[call]).unwrap();
    let replay = format!("replay --from-block 1 --to-block 1 --rpc-url {}", anvil.url);
    chaintape(&replay)
        .exits(4)
        .says("matches under Prague: give --hardfork prague");
    chaintape(&format!("{replay} --hardfork prague")).exits(0);
}

#[test]
fn an_override_links_libraries_that_are_on_the_chain() {
    let anvil = Anvil::start(&[]).unwrap();
    let mut code = solidity::creation_code("Linked").unwrap();
    let mut flags = String::new();
    for (name, file) in [("Doubling", "test/Linked.sol:"), ("Squaring", "")] {
        let address = anvil.deploy(name).unwrap();
        let hash = hex::encode(keccak256(format!("test/Linked.sol:{name}")));
        code = code.replace(&format!("__${}$__", &hash[..34]), &address[2..]);
        flags += &format!(" --libraries {file}{name}:{address}");
    }
    let linked = create(&anvil, format!("{code}{:064x}", 3))["contractAddress"]
        .as_str()
        .unwrap()
        .to_owned();
    anvil
        .mine(&[Tx::call(0, &linked, "result()", &[]).unwrap()])
        .unwrap();
    let patch = format!("--override {linked}=fixtures/artifacts/Linked.json");
    let backtest = format!(
        "backtest {patch} --from-block 4 --to-block 4 --rpc-url {}",
        anvil.url
    );
    chaintape(&backtest).exits(2).says("--libraries");
    chaintape(&format!("{backtest}{flags}"))
        .exits(0)
        .says("ran in 1 transaction: it breaks 0, and changes 0");
}

#[test]
fn an_impersonated_transaction_hides_no_signed_one_from_a_fetch() {
    let anvil = Anvil::start(&["--auto-impersonate"]).unwrap();
    let probe = anvil.deploy("Probe").unwrap();
    let whale = format!("0x{}", "11".repeat(20));
    let set = Tx::call(0, &probe, "set(uint256)", &["1"]).unwrap();
    let signed = anvil.mine(std::slice::from_ref(&set)).unwrap().remove(0);
    anvil
        .rpc("anvil_setBalance", json!([whale, "0xde0b6b3a7640000"]))
        .unwrap();
    anvil
        .rpc(
            "eth_sendTransaction",
            json!([{ "from": whale, "to": probe, "data": set.data }]),
        )
        .unwrap();
    anvil.rpc("evm_mine", json!([])).unwrap();
    chaintape(&format!(
        "fetch ethereum --address {probe} --json --rpc-url {}",
        anvil.url
    ))
    .exits(0)
    .says(signed["transactionHash"].as_str().unwrap())
    .says(&whale)
    .says(r#""impersonated": true"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_reaches_the_proxy_past_a_companys_also_by_a_websocket() {
    let anvil = Anvil::start(&[]).unwrap();
    let project = Project::new("");
    let cast = word(tools::foundry("cast"));
    let office = wiremock::MockServer::start().await;
    project
        .run(&format!(
            "vcr record --upstream {} --cassette c.json -- {cast} chain-id",
            anvil.url
        ))
        .exits(0);
    let mut replay = project.line(&format!("vcr replay --cassette c.json -- {cast} chain-id"));
    run(replay
        .env("HTTP_PROXY", office.uri())
        .env("NO_PROXY", "intranet.example")
        .env_remove("no_proxy"))
    .exits(0)
    .says("31337");
    assert!(office.received_requests().await.unwrap().is_empty());
    let script = format!(r#"{cast} chain-id --rpc-url "ws${{RPC_URL#http}}""#);
    project
        .run(&format!(
            "vcr replay --cassette c.json -- sh -c {}",
            word(script)
        ))
        .exits(0)
        .says("31337");
}

#[test]
fn code_with_its_immutables_after_it_and_no_metadata_is_constructed() {
    // As Vyper lays it out: the code returns the word after its own end, and the constructor puts its argument there.
    let constructor = "602d600c600039602d6000f3";
    let code = "602061000d60003960206000f3";
    let anvil = Anvil::start(&[]).unwrap();
    let project = Project::new("");
    let abi = json!([{ "type": "constructor", "inputs": [{ "name": "a", "type": "uint256" }] }]);
    let artifact = json!({ "abi": abi, "bytecode": format!("0x{constructor}{code}"), "bytecode_runtime": format!("0x{code}") });
    project.write("A.json", &artifact.to_string());
    let address = create(&anvil, format!("0x{constructor}{code}{:064x}", 3))["contractAddress"]
        .as_str()
        .unwrap()
        .to_owned();
    anvil
        .mine(&[Tx::call(0, &address, "a()", &[]).unwrap()])
        .unwrap();
    for (arguments, exit) in [("(3)", 0), ("(4)", 1), ("", 2)] {
        let patch = format!("--override '{address}=A.json{arguments}'");
        project
            .run(&format!(
                "backtest {patch} --from-block 2 --to-block 2 --rpc-url {}",
                anvil.url
            ))
            .exits(exit);
    }
}

#[test]
fn on_a_clique_chain_the_fees_go_to_the_signer() {
    let anvil = Anvil::start(&["--hardfork", "london"]).unwrap();
    let key = "42".repeat(32);
    let wallet = |words: &[&str]| {
        let mut cast = std::process::Command::new(tools::foundry("cast"));
        run(cast.arg("wallet").args(words).args(["--private-key", &key]))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    };
    let mut header: Header = serde_json::from_value(
        anvil
            .rpc("eth_getBlockByNumber", json!(["0x0", false]))
            .unwrap(),
    )
    .unwrap();
    (header.difficulty, header.extra_data) = (Some(U256::from(2)), Some(vec![0; 32].into()));
    let mut seal = hex::decode(wallet(&[
        "sign",
        "--no-hash",
        &EthereumEncoding.header_hash(&header).to_string(),
    ]))
    .unwrap();
    seal[64] -= 27;
    header.extra_data = Some([&[0; 32], &seal[..]].concat().into());
    let rules = chaintape_evm::profile_of(777, None, Some("london".parse().unwrap()))
        .unwrap()
        .rules(&header)
        .unwrap();
    assert_eq!(rules.block.beneficiary.to_string(), wallet(&["address"]));
}
