//! Scenarios on forks of real bytecode and real blocks.

use std::fs;

use alloy_primitives::U256;
use serde_json::json;
use xtask::Tx;

use crate::{common::Project, shared};

#[test]
fn a_swap_on_a_fork_gets_what_anvil_gets_and_passes_again_offline() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Project::new("");
    let address = |name: &str| chain.manifest["addresses"][name].as_str().unwrap();
    let router = address("v2Router");
    let weth = address("weth");
    let usd = address("usd");
    let gov = address("gov");
    let trader = "0x70997970c51812dc3a010c7d01b50e0d17dc79c8";
    let swap = Tx::call(
        1,
        router,
        "swapExactETHForTokens(uint256,address[],address,uint256)",
        &["0", &format!("[{weth},{usd},{gov}]"), trader, "9999999999"],
    )
    .unwrap();
    let sent = json!([{ "from": trader, "to": router, "data": swap.data, "value": "0x14d1120d7b160000", "gas": "0x100000" }]);
    let hash = chain.node.rpc("eth_sendTransaction", sent).unwrap();
    chain.node.rpc("evm_mine", json!([])).unwrap();
    let receipt = chain
        .node
        .rpc("eth_getTransactionReceipt", json!([hash]))
        .unwrap();
    let paid = receipt["logs"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|log| log["address"] == gov)
        .unwrap();
    let [amount, gas] = [&paid["data"], &receipt["gasUsed"]]
        .map(|number| number.as_str().unwrap().parse::<U256>().unwrap());
    let scenario = |amount: U256| {
        format!(
            "bindings:
  fork: {{ block: {block} }}
  actors: {{ trader: {{ address: '{trader}' }}, whale: {{ usd: 5 ether, weth: 7 }} }}
  contracts:
    weth: {{ address: {weth} }}
    usd: {{ address: {usd} }}
    gov: {{ address: {gov} }}
    router:
      address: {router}
      abi: function swapExactETHForTokens(uint256, address[], address, uint256) payable returns (uint256[])
actions:
  - caller: trader
    call: router.swapExactETHForTokens(0, [weth, usd, gov], caller, 9999999999)
    value: 1.5 ether
    expect:
      result[2]: {amount}
      tx.gasUsed: {gas}
      usd.balanceOf(whale): 5 ether
      weth.balanceOf(whale): 7
    expectChange:
      gov.balanceOf(trader): {amount}",
            block = chain.manifest["toBlock"]
        )
    };
    project.write("swap.yaml", &scenario(amount));
    project
        .run(&format!(
            "scenario swap.yaml --mode record --cassette c.json --rpc-url {}",
            chain.node.url
        ))
        .exits(0);
    let planted = chain.manifest["planted"][1].as_str().unwrap();
    project
        .run(&format!(
            "scenario --from-tx {planted} --out bug.yaml --mode record --append --cassette c.json --rpc-url {}",
            chain.node.url
        ))
        .exits(0);
    drop(chain.node);
    project
        .run("scenario swap.yaml bug.yaml --cassette c.json -v")
        .exits(0)
        .says("gov.Transfer(from: 0x");
    project.write("swap.yaml", &scenario(amount + U256::from(1)));
    project
        .run("scenario swap.yaml --cassette c.json")
        .exits(1)
        .says("1 too low")
        .says("CALL trader → router value 1500000000000000000 (1.5 ether) swapExactETHForTokens(0, [weth, usd, gov]");
}

#[test]
fn mainnet_transactions_of_every_type_become_scenarios() {
    let project = Project::new("");
    let mut seen = Vec::new();
    let mut files: Vec<_> = fs::read_dir(shared().path("data/ethereum/blocks"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    for file in files.iter().rev() {
        let Some(number) = file
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .strip_prefix("mainnet-")
            .and_then(|name| name.split('.').next()?.parse::<u64>().ok())
        else {
            continue;
        };
        if number < 19_000_000 {
            continue;
        }
        let node = shared().archive_node(file, &[]).unwrap();
        for receipt in node
            .rpc("eth_getBlockReceipts", json!([format!("{number:#x}")]))
            .unwrap()
            .as_array()
            .unwrap()
        {
            // The node has only the state that the block read, which a balance of a token may go beyond.
            let kind = (receipt["type"].clone(), receipt["status"].clone());
            if receipt["logs"] == json!([]) && !seen.contains(&kind) {
                seen.push(kind);
                let gas = receipt["gasUsed"]
                    .as_str()
                    .unwrap()
                    .parse::<U256>()
                    .unwrap();
                let run = project.run(&format!(
                    "scenario --from-tx {} --rpc-url {}",
                    receipt["transactionHash"], node.url
                ));
                run.exits(0).says(&format!("tx.gasUsed: {gas}\n"));
            }
        }
    }
    assert!(seen.len() >= 5, "{seen:?}");
}

#[test]
fn the_published_example_of_the_format_runs_exactly_as_written() {
    let project = Project::new("");
    let article = fs::read_to_string(shared().path("seeds/002_065700a39260d3f2.txt")).unwrap();
    let bindings =
        crate::common::word(xtask::root().join("fixtures/scenarios/lending/bindings.yaml"));
    let files: Vec<_> = article
        .split("\n{\n")
        .skip(1)
        .map(|rest| format!("{{\n{}\n}}", rest.split_once("\n}").unwrap().0))
        .collect();
    assert_eq!(files.len(), 3);
    // The last has only comments where its steps would be.
    for (file, code) in files.iter().zip([0, 0, 3]) {
        project.write("s.json", file);
        project
            .run(&format!("scenario s.json --bindings {bindings}"))
            .exits(code);
    }
}
