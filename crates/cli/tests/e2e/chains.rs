//! Where fees go, which no receipt shows.

use alloy_primitives::{Address, U256};
use chaintape_evm::{State, profile_of};
use chaintape_history::Genesis;
use serde_json::{Value, json};
use xtask::Server;

use crate::{
    block_files::{BlockFile, typed},
    common::{Project, chaintape, node, word},
    lying_nodes::forward,
    shared,
};

const GENESIS: &str = "data/ethereum/runs/execapis/genesis.json";

fn serve(run: &str, flags: &[&str]) -> Server {
    shared()
        .archive_node(
            &shared().path(&format!("data/ethereum/runs/{run}/blocks")),
            &[&["--network", run], flags].concat(),
        )
        .unwrap()
}

#[test]
fn each_block_leaves_the_state_that_the_next_one_finds() {
    let genesis = Genesis::load(&shared().path(GENESIS)).unwrap();
    for (run, genesis) in [
        ("scroll", None),
        ("linea", None),
        ("optimism", None),
        ("execapis", Some(&genesis)),
    ] {
        let files = BlockFile::all_in(&format!("data/ethereum/runs/{run}/blocks"));
        let profile = profile_of(typed(&files[0].0["chainId"]), genesis, None).unwrap();
        let mut changed = 0;
        let changes: Vec<_> = files.iter().map(|file| file.execute(&*profile).0).collect();
        for (place, next) in files.iter().enumerate() {
            for (address, listed) in next.0["preState"].as_object().unwrap() {
                let address: Address = address.parse().unwrap();
                // Rewards and withdrawals may come between two blocks that list an account.
                let earlier = files[..place]
                    .iter()
                    .rposition(|file| !file.listed(address).is_null());
                let Some(earlier) =
                    earlier.filter(|earlier| run != "execapis" || earlier + 1 == place)
                else {
                    continue;
                };
                let file = &files[earlier];
                let block = files[earlier].block();
                let rules = profile.rules_of(&block).unwrap();
                let left = changes[earlier].over(file);
                let what = format!("{run} {} {address}", block.header.number);
                let [was, own, theirs] = [file as &dyn State, &left, next]
                    .map(|state| state.account(address).unwrap().unwrap_or_default());
                assert!(
                    profile.may_end_with(&block, &rules, address, [own.balance, theirs.balance]),
                    "{what}"
                );
                assert_eq!(
                    (own.nonce, own.code_hash),
                    (theirs.nonce, theirs.code_hash),
                    "{what}"
                );
                changed += usize::from(was.balance != own.balance);
                let later = profile.changed_at_end(&block, &rules).unwrap_or_default();
                let slots = listed["storage"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .filter(|_| !later.contains(&address));
                for (slot, value) in
                    slots.filter(|(slot, _)| !file.listed(address)["storage"][slot].is_null())
                {
                    assert_eq!(
                        left.storage(address, slot.parse().unwrap()),
                        Ok(typed(value)),
                        "{what} {slot}"
                    );
                }
            }
        }
        assert!(changed >= 5, "{run}: {changed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chain_with_fees_of_its_own_is_not_trusted_on_its_receipts() {
    let scroll = serve("scroll", &["--unknown-state", "zero"]);
    let project = Project::new("");
    let url = scroll.url.clone();
    project
        .run(&format!(
            "replay --from-block 14919991 --to-block 14920010 --rpc-url {url}"
        ))
        .exits(0);
    let renamed = node(move |call| match call["method"].as_str() {
        Some("eth_chainId") => json!({ "jsonrpc": "2.0", "id": call["id"], "result": "0x12345" }),
        _ => forward(&url, call),
    })
    .await;
    let files = BlockFile::all_in("data/ethereum/runs/scroll/blocks");
    let first = files
        .iter()
        .find_map(|file| file.block().transactions.first().map(|(tx, _)| tx.hash))
        .unwrap();
    for range in [
        "--from-block 14919991 --to-block 14920010".into(),
        format!("--tx {first}"),
    ] {
        let replay = format!("replay {range} --rpc-url {} --cassette a", renamed.uri());
        project
            .run(&format!("{replay} --mode record"))
            .exits(4)
            .says("matches its receipts, but leaves");
        assert_ne!(project.run(&replay).code, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_known_chains_balances_are_compared_too() {
    let linea = serve("linea", &[]);
    let url = linea.url.clone();
    let first = BlockFile::all_in("data/ethereum/runs/linea/blocks")[0]
        .block()
        .header;
    let generous = node(move |call| {
        let mut reply = forward(&url, call);
        if call["method"] == "eth_getBalance" && call["params"][1]["blockHash"] == json!(first.hash)
        {
            reply["result"] =
                json!(typed::<Option<U256>>(&reply["result"]).map(|wei| wei + U256::ONE));
        } else if call["method"] == "eth_call"
            && call["params"][1]["blockHash"] == json!(first.hash)
            && let Some(output) = typed::<Option<alloy_primitives::Bytes>>(&reply["result"])
        {
            // The bulk reader's first word is a balance.
            let mut output = output.to_vec();
            output[31] ^= 1;
            reply["result"] = json!(alloy_primitives::Bytes::from(output));
        }
        reply
    })
    .await;
    let replay = |url: &str| {
        chaintape(&format!(
            "replay --from-block 2982051 --to-block 2982051 --rpc-url {url}"
        ))
    };
    replay(&linea.url).exits(0);
    replay(&generous.uri())
        .exits(4)
        .says("wei where the node has");
}

#[test]
fn a_genesis_gives_the_rules_to_commands_and_to_tests() {
    let node = serve("execapis", &[]);
    let genesis = shared().path(GENESIS);
    let last = format!(
        "replay --from-block 54 --to-block 54 --rpc-url {}",
        node.url
    );
    chaintape(&last)
        .exits(4)
        .says("cannot be compared with the node's")
        .says("give --genesis FILE");
    chaintape(&format!("{last} --genesis {}", word(&genesis)))
        .exits(0)
        .says("(Bpo2)");

    let block = BlockFile::all_in("data/ethereum/runs/execapis/blocks")[53].block();
    let target = block
        .transactions
        .iter()
        .find_map(|(tx, receipt)| tx.to.filter(|_| !receipt.logs.is_empty()))
        .unwrap();
    let project = Project::new(&format!(
        "[ethereum]\nrpc_url = '{}'\ngenesis = 'config.json'\n[[tests]]\nname = 'a'\ncassette = 'a'\n\
         backtest = {{ target = '{target}', from_block = 54, to_block = 54, check = ['block.number == 54'] }}",
        node.url
    ));
    let mut config =
        serde_json::from_slice::<Value>(&std::fs::read(genesis).unwrap()).unwrap()["config"].take();
    project.write("config.json", &config.to_string());
    project.run("test --mode record").exits(0);
    project.run("test").exits(0);
    config["chainId"] = json!(5);
    project.write("config.json", &config.to_string());
    project.run("test").exits(4).says("the genesis of chain 5");
}
