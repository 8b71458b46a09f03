//! A vault behind a proxy, a lending pool and an oracle, where the harm is done without a call to the target.

use serde_json::{Value, json};
use xtask::{Anvil, Tx};

use crate::{
    common::{Project, Run, chaintape, column, node, word},
    lying_nodes::forward,
    shared,
};

const PRICE_IS_STEADY: &str = "approx(oracle().price(), old(oracle().price()), 20%)";

struct Protocol {
    anvil: Anvil,
    token: String,
    code: String,
    vault: String,
    oracle: String,
    pool: String,
}

fn call(to: &str, signature: &str, arguments: &[&str]) -> Tx {
    Tx::call(1, to, signature, arguments).unwrap()
}

impl Protocol {
    /// Its history begins with block 7.
    fn new() -> Self {
        let anvil = Anvil::start(&[]).unwrap();
        let [token, code, vault, oracle, pool] =
            ["Token", "SharesVault", "Proxy", "Oracle", "LendingPool"]
                .map(|name| anvil.deploy(name).unwrap());
        let set_up = [
            call(&vault, "upgradeTo(address)", &[&code]),
            call(&vault, "initialize(address)", &[&token]),
            call(
                &token,
                "mint(address,uint256)",
                &[&anvil.accounts[1], "1000000"],
            ),
            call(&oracle, "publish(uint256)", &["1000"]),
            call(&pool, "follow(address)", &[&oracle]),
        ];
        anvil.mine(&set_up).unwrap();
        Self {
            anvil,
            token,
            code,
            vault,
            oracle,
            pool,
        }
    }

    /// Mines these between two that concern nothing, and an idle block after them. Returns the first one's hash.
    fn mine(&self, transactions: &[Tx]) -> Value {
        let noise = [call(
            &self.token,
            "mint(address,uint256)",
            &[&self.anvil.accounts[5], "1"],
        )];
        let receipts = self
            .anvil
            .mine(&[&noise, transactions, &noise].concat())
            .unwrap();
        self.anvil.mine(&noise).unwrap();
        receipts[1]["transactionHash"].clone()
    }

    fn deposit(&self) -> Value {
        self.mine(&[call(
            &self.vault,
            "deposit(uint256,address)",
            &["1000", &self.anvil.accounts[1]],
        )])
    }

    /// Ends the history, far enough from the head for traces to count.
    fn range(&self) -> String {
        let last = self.anvil.rpc("eth_blockNumber", json!([])).unwrap();
        self.anvil.rpc("anvil_mine", json!(["0x10"])).unwrap();
        format!(
            "--from-block 7 --to-block {} --artifacts {}",
            last.as_str().unwrap(),
            word(xtask::root().join("fixtures/artifacts"))
        )
    }

    fn pool_check(&self) -> String {
        format!(
            "backtest --target {} --abi LendingPool --abi Oracle --check '{PRICE_IS_STEADY}' {}",
            self.pool,
            self.range()
        )
    }
}

fn failures(run: Run) -> Vec<Value> {
    let rows = run.exits(1).json()["transactions"]
        .as_array()
        .unwrap()
        .clone();
    rows.iter()
        .filter(|row| row["outcome"] == "failed")
        .map(|row| row["hash"].clone())
        .collect()
}

#[test]
fn a_crash_and_a_donation_are_blamed_on_their_own_transactions_with_and_without_traces() {
    let protocol = Protocol::new();
    let project = Project::new("");
    let Protocol {
        token,
        vault,
        oracle,
        pool,
        anvil,
        ..
    } = &protocol;
    let borrow = call(pool, "borrow(uint256)", &["1"]);
    let publish = |price| call(oracle, "publish(uint256)", &[price]);
    protocol.deposit();
    protocol.mine(&[publish("1100")]);
    // It changes only a slot that no block with a call to the pool reads.
    let slip = protocol.mine(&[call(oracle, "correct(uint256)", &["500"])]);
    protocol.mine(&[publish("550")]);
    let flash = protocol.mine(&[publish("5000"), borrow.clone()]);
    let crash = protocol.mine(&[publish("500")]);
    let donation = protocol.mine(&[call(
        token,
        "move(address,address,uint256)",
        &[&anvil.accounts[1], vault, "1000"],
    )]);
    protocol.deposit();
    protocol.mine(&[borrow]);
    let last = protocol.mine(&[publish("1")]);
    let on_the_pool = protocol.pool_check();
    let share_price = "convertToAssets(1e18) == old(convertToAssets(1e18))";
    let on_the_vault = format!(
        "backtest --target {vault} --abi SharesVault --check '{share_price}' {}",
        protocol.range()
    );
    let untraced = shared()
        .provider(&anvil.url, &["--deny=trace_", "--deny=debug_"])
        .unwrap();
    for (backtest, blamed) in [
        (on_the_pool, vec![slip, flash, crash, last]),
        (on_the_vault, vec![donation]),
    ] {
        let run = |more: &str| project.run(&format!("{backtest} --json {more}"));
        let report = run(&format!("--rpc-url {}", untraced.url)).stdout;
        let record = format!("--rpc-url {} --cassette c --mode record", anvil.url);
        assert_eq!(
            run(&format!("{record} --calls-only")).exits(0).json()["checks"][0]["ran"],
            2
        );
        run("--cassette c").says("cassetteMiss").says("--append");
        for source in [
            format!("--rpc-url {}", anvil.url),
            format!("{record} --append"),
            record,
            "--cassette c".into(),
        ] {
            let run = run(&source);
            assert_eq!(run.stdout, report, "{source}");
            assert_eq!(failures(run), blamed);
        }
    }
}

#[test]
fn a_change_is_found_where_nothing_calls_the_target_and_an_idle_block_takes_one_read() {
    let protocol = Protocol::new();
    protocol.anvil.rpc("anvil_mine", json!(["0xc8"])).unwrap();
    let crash = protocol.mine(&[call(&protocol.oracle, "publish(uint256)", &["100"])]);
    let backtest = protocol.pool_check();
    let node = shared().provider(&protocol.anvil.url, &[]).unwrap();
    assert_eq!(
        failures(chaintape(&format!(
            "{backtest} --json --rpc-url {}",
            node.url
        ))),
        std::slice::from_ref(&crash)
    );
    let alone = format!(
        "{} --tx {}",
        backtest.split(" --from-block").next().unwrap(),
        crash.as_str().unwrap()
    );
    chaintape(&format!(
        "{alone} --artifacts fixtures/artifacts --rpc-url {}",
        node.url
    ))
    .exits(1)
    .says("does not call the target");

    protocol.mine(&[call(&protocol.pool, "borrow(uint256)", &["1"])]);
    protocol.anvil.rpc("anvil_mine", json!(["0xc8"])).unwrap();
    let backtest = protocol.pool_check();
    let before = node.stats().unwrap()["calls"].as_u64().unwrap();
    chaintape(&format!(
        "{} --rpc-url {}",
        backtest.replace("--from-block 7", "--from-block 209"),
        node.url
    ))
    .exits(0);
    let calls = node.stats().unwrap()["calls"].as_u64().unwrap() - before;
    assert!(calls < 218 + 80, "{calls} calls for 218 blocks");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_the_traces_omit_shows_in_the_state() {
    for is_last in [false, true] {
        let anvil = Anvil::start(&[]).unwrap();
        let [vault, thief] = ["Vault", "Thief"].map(|name| anvil.deploy(name).unwrap());
        let deposit = [call(&vault, "deposit(address)", &[&thief]).paying(1000)];
        anvil.mine(&deposit).unwrap();
        let theft = anvil
            .mine(&[call(&thief, "steal(address)", &[&vault])])
            .unwrap()[0]["transactionHash"]
            .clone();
        anvil.mine(if is_last { &[] } else { &deposit }).unwrap();
        anvil.rpc("anvil_mine", json!(["0x10"])).unwrap();
        let url = anvil.url.clone();
        let shallow = node(move |call| {
            let mut reply = forward(&url, call);
            if call["method"] == "trace_filter" {
                reply["result"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|trace| trace["traceAddress"] == json!([]));
            }
            reply
        })
        .await;
        let backtest = format!(
            "backtest --target {vault} --assertion fixtures/artifacts/VaultSolvency.json --json"
        );
        let run = chaintape(&format!(
            "{backtest} --from-block 3 --to-block 8 --rpc-url {}",
            shallow.uri()
        ));
        assert_eq!(failures(run.says("left out a call"))[0], theft);
    }
}

#[test]
fn an_implementation_is_refused_as_a_target_and_a_patch_counts_only_until_its_upgrade() {
    let protocol = Protocol::new();
    let Protocol {
        vault, code, anvil, ..
    } = &protocol;
    protocol.deposit();
    protocol.deposit();
    let next = anvil.deploy("SharesVault").unwrap();
    let upgrade = protocol.mine(&[call(vault, "upgradeTo(address)", &[&next])]);
    protocol.deposit();
    let range = protocol.range();
    let backtest =
        |words: &str| chaintape(&format!("backtest {words} {range} --rpc-url {}", anvil.url));
    backtest(&format!(
        "--target {code} --abi SharesVault --check 'asset() == old(asset())'"
    ))
    .exits(2)
    .says(&format!("behind the proxy {vault}"));
    for target in [format!("--target {vault}"), String::new()] {
        let patch = format!("{target} --override {code}=SharesVault");
        backtest(&patch)
            .exits(3)
            .says("ran in 2 transactions: it breaks 0, and changes 0")
            .says(upgrade.as_str().unwrap())
            .says(&next);
        backtest(&format!("{patch} --allow-unexercised")).exits(0);
    }
    let selector = &alloy_primitives::keccak256("initialize(address)").to_string()[..10];
    backtest(&format!(
        "--target {vault} --assertion Selective --args {selector}"
    ))
    .exits(0)
    .says("Never ran: `seldom()`");
    backtest(&format!(
        "--target {vault} --assertion Selective --args 0xdeadbeef"
    ))
    .exits(2)
    .says("does not have");
    let nobody = format!("0x{}", "12".repeat(20));
    backtest(&format!(
        "--target {vault} --check 'count({nobody}.Transfer) == 0'"
    ))
    .exits(2)
    .says("has no code");
}

#[test]
fn a_watcher_counts_what_is_unwrapped_and_has_no_verdict_where_logs_do_not_explain_a_balance() {
    let anvil = Anvil::start(&[]).unwrap();
    let [token, pool] = ["Wrapped", "Probe"].map(|name| anvil.deploy(name).unwrap());
    let change =
        |name: &str, value| call(&token, &format!("{name}(address,uint256)"), &[&pool, value]);
    anvil.mine(&[change("wrap", "1000")]).unwrap();
    anvil.rpc("anvil_mine", json!(["0x20"])).unwrap();
    for _ in 36..=37 {
        anvil.mine(&[change("unwrap", "60")]).unwrap();
    }
    anvil
        .mine(&[change("rebase", "100"), call(&pool, "set(uint256)", &["1"])])
        .unwrap();
    let project = Project::new("");
    let backtest = format!(
        "backtest --target {pool} --assertion {} --args {token} --json",
        word(xtask::solidity::artifact("Breaker"))
    );
    for source in [
        format!("--rpc-url {} --mode record --cassette c", anvil.url),
        "--cassette c".into(),
    ] {
        let report = project
            .run(&format!(
                "{backtest} --from-block 36 --to-block 37 {source}"
            ))
            .exits(1)
            .json();
        assert_eq!(
            column(&report["transactions"], "outcome"),
            ["skipped", "failed"]
        );
    }
    project
        .run(&format!(
            "{backtest} --from-block 38 --to-block 38 --rpc-url {}",
            anvil.url
        ))
        .exits(4)
        .says("do not explain the balance");
}

#[test]
fn events_an_oracle_with_no_code_and_a_reading_that_moves_with_time_are_followed_too() {
    let protocol = Protocol::new();
    let Protocol {
        token,
        vault,
        oracle,
        pool,
        anvil,
        ..
    } = &protocol;
    let second_epoch = format!("0x{:040x}", 1);
    let mint = |to| call(token, "mint(address,uint256)", &[to, "500"]);
    let gift = protocol.mine(&[mint(vault)]);
    protocol.mine(&[call(pool, "follow(address)", &[&anvil.accounts[2]])]);
    protocol.mine(&[call(pool, "follow(address)", &[oracle])]);
    protocol.deposit();
    anvil.rpc("anvil_mine", json!(["0x60"])).unwrap();
    let late = protocol.mine(&[mint(&second_epoch)]);
    let range = protocol.range();
    let run = |check: String| {
        chaintape(&format!(
            "backtest --target {vault} --abi LendingPool --abi Oracle --check '{check}' {range} --json --rpc-url {}",
            anvil.url
        ))
    };
    assert_eq!(
        failures(run(format!(
            "sum({token}.Transfer.value, to == this) != 500"
        ))),
        [gift]
    );
    assert_eq!(
        failures(run(format!(
            "{token}.balanceOf(address(block.number / 100)) == 0"
        ))),
        [late]
    );
    run(format!("{pool}.oracle().price() > 0"))
        .exits(4)
        .says("has no code");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_calls_that_the_traces_omit_are_found_although_they_cancel_out() {
    let protocol = Protocol::new();
    let Protocol { oracle, anvil, .. } = &protocol;
    protocol.mine(&[call(oracle, "publish(uint256)", &["900"])]);
    let hidden =
        ["1", "900"].map(|price| protocol.mine(&[call(oracle, "correct(uint256)", &[price])]));
    let range = protocol.range();
    let url = anvil.url.clone();
    let dip = hidden[0].clone();
    let forgetful = node(move |call| {
        let mut reply = forward(&url, call);
        if call["method"] == "trace_filter" {
            reply["result"]
                .as_array_mut()
                .unwrap()
                .retain(|trace| !hidden.contains(&trace["transactionHash"]));
        }
        reply
    })
    .await;
    let backtest =
        format!("backtest --target {oracle} --abi Oracle --check 'price() > 100' {range} --json");
    assert_eq!(
        failures(chaintape(&format!(
            "{backtest} --rpc-url {}",
            forgetful.uri()
        ))),
        [dip]
    );
}

#[test]
fn a_check_on_both_balances_of_a_real_pool_takes_under_800_calls() {
    let chain = shared().dex_chain(100).unwrap();
    let manifest = &chain.manifest;
    let node = shared().provider(&chain.node.url, &[]).unwrap();
    let holds = |side| {
        let reserves = format!(r#"call(this, "getReserves()(uint112,uint112,uint32)")[{side}]"#);
        format!(r#"call(this, "token{side}()(address)").balanceOf(this) >= {reserves}"#)
    };
    let range = format!(
        "--from-block {} --to-block {}",
        manifest["fromBlock"], manifest["toBlock"]
    );
    let backtest = format!(
        "backtest --target {} {range} --check '{} && {}'",
        manifest["target"],
        holds(0),
        holds(1)
    );
    let report = chaintape(&format!("{backtest} --json --rpc-url {}", node.url)).json();
    let found = column(&report["transactions"], "hash");
    assert!(
        report["gaps"] == json!([])
            && column(&manifest["touching"], "hash")
                .iter()
                .all(|hash| found.contains(hash))
    );
    let calls = node.stats().unwrap()["calls"].as_u64().unwrap();
    assert!(calls < 800, "{calls} calls");
}
