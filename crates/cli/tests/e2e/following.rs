//! `--follow` through a theft, reorgs, an outage and a kill.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, channel},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    audits::Audit,
    common::{Project, node, word},
    lying_nodes::forward,
};

/// Only a test that has failed waits so long.
const PATIENCE: Duration = Duration::from_secs(120);

struct Follower(Child, Receiver<Value>);

impl Follower {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (sender, receiver) = channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        Self(child, receiver)
    }

    /// The next event of this kind that has all these members.
    #[track_caller]
    fn awaits(&self, kind: &str, members: Value) -> Value {
        loop {
            let event = self.1.recv_timeout(PATIENCE).unwrap();
            if event["event"] == kind
                && members
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(key, value)| event[key] == *value)
            {
                return event;
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_ends_with_what_a_backtest_finds_and_alerts_once_for_each_turn() {
    let audit = Audit::new();
    let is_down = Arc::new(AtomicBool::new(false));
    let alerts = Arc::new(Mutex::new(Vec::new()));
    let url = audit.anvil.url.clone();
    let down = is_down.clone();
    let received = alerts.clone();
    // It fails only to give state, which is the outage that could most easily pass for a block with no verdict.
    let flaky = node(move |call| {
        match down.load(Ordering::Relaxed) && !call["method"].as_str().unwrap().contains("Block") {
            true => {
                json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32000, "message": "missing trie node" } })
            }
            false => forward(&url, call),
        }
    });
    let webhook = node(move |alert| {
        received.lock().unwrap().push(
            alert["text"]
                .as_str()
                .unwrap()
                .lines()
                .nth(1)
                .unwrap()
                .split([' ', '`'])
                .next()
                .unwrap()
                .to_owned(),
        );
        json!({})
    });
    let flaky = flaky.await;
    let webhook = webhook.await;
    let project = Project::new(&format!(
        "[alerts.slack]\ndefault = '{}/hook/CANARY-0123456789'\n",
        webhook.uri()
    ));
    let alerted = |expected: &[&str]| {
        let has_all = |_| {
            alerts.lock().unwrap().len() >= expected.len()
                || (thread::sleep(Duration::from_millis(50)), false).1
        };
        assert!((0..2400).any(has_all));
        assert_eq!(std::mem::take(&mut *alerts.lock().unwrap()), expected);
    };
    let checks =
        "--check 'sum(holders, balanceOf(holder)) == totalSupply()' --check '1 / (feeBps - 7) < 2'";
    let abi = word(xtask::solidity::artifact("AuditedVault"));
    let backtest = format!(
        "backtest --target {} --abi {abi} {checks} --from-block 7 --rpc-url {} --json",
        audit.vault,
        flaky.uri()
    );
    let follow = format!("{backtest} --follow --poll 0.05 --max-lag 6");
    let balance = |value| {
        audit.call(
            0,
            "correct(address,uint256)",
            &[&audit.anvil.accounts[3], value],
        )
    };
    let honest = || {
        audit.mine(audit.call(
            1,
            "transfer(address,uint256)",
            &[&audit.anvil.accounts[2], "1"],
        ))
    };
    let rpc = |method, params| audit.anvil.rpc(method, params).unwrap();

    // An episode that is over before it starts is told, and not alerted.
    audit.mine(balance("1"));
    audit.mine(balance("1000"));
    let follower = Follower::start(&mut project.line(&follow));
    follower.awaits("episodeEnded", json!({ "live": false }));
    follower.awaits("rangeFinished", json!({ "toBlock": 8 }));
    project
        .run(&follow)
        .exits(2)
        .says("another chaintape is following");

    // The theft moves to another block, and then leaves the chain.
    let snapshot = rpc("evm_snapshot", json!([]));
    let theft = audit.mine(balance("5000"));
    follower.awaits(
        "episodeStarted",
        json!({ "firstHash": theft, "firstBlock": 9, "live": true }),
    );
    alerted(&["BROKEN"]);
    let raw = rpc("eth_getRawTransactionByHash", json!([theft]));
    rpc("evm_revert", json!([snapshot]));
    let snapshot = rpc("evm_snapshot", json!([]));
    rpc("eth_sendRawTransaction", json!([raw]));
    rpc("evm_mine", json!([1_750_009_000]));
    follower.awaits(
        "confirmed",
        json!({ "finding": "episodeStarted", "hash": theft }),
    );
    rpc("evm_revert", json!([snapshot]));
    honest();
    follower.awaits(
        "withdrawn",
        json!({ "finding": "episodeStarted", "hash": theft }),
    );
    alerted(&["WITHDRAWN"]);

    is_down.store(true, Ordering::Relaxed);
    let theft = audit.mine(balance("6000"));
    honest();
    follower.awaits("behind", json!({ "nextBlock": 10 }));
    is_down.store(false, Ordering::Relaxed);
    follower.awaits("episodeStarted", json!({ "firstHash": theft }));
    follower.awaits("caughtUp", json!({}));
    alerted(&["BEHIND", "BROKEN", "CAUGHT"]);

    // A kill between an alert's delivery and the note of that would repeat the alert.
    honest();
    follower.awaits("checked", json!({ "toBlock": 12 }));
    drop(follower);
    let mend = (honest(), audit.mine(balance("1000"))).1;
    let mut follower = Follower::start(&mut project.line(&follow));
    follower.awaits(
        "episodeEnded",
        json!({ "firstHash": theft, "transactions": 4, "restored": { "hash": mend, "block": 14 } }),
    );
    audit.mine(audit.call(0, "setFee(uint16)", &["7"]));
    honest();
    follower.awaits("checked", json!({ "toBlock": 16 }));
    alerted(&["RESTORED", "NO"]);

    xtask::run(Command::new("kill").arg(follower.0.id().to_string())).unwrap();
    let summary = follower.awaits("stopped", json!({}));
    let report = project.run(&backtest).exits(1).json();
    assert_eq!(follower.0.wait().unwrap().code(), Some(1));
    for (key, value) in report
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| *key != "transactions")
    {
        assert_eq!(summary[key], *value, "{key}");
    }
    assert!(alerts.lock().unwrap().is_empty());
    let files = std::fs::read_dir(project.path(".chaintape"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    assert!(!files.collect::<String>().contains("CANARY"));
}

#[test]
fn no_block_is_skipped_below_its_start_or_when_its_checks_change() {
    let audit = Audit::new();
    let project = Project::new("");
    let follow = format!(
        "backtest --rpc-url {} --json --follow --poll 0.05 --check 'this.balance >= old(this.balance)'",
        audit.anvil.url
    );
    project
        .run(&format!("{follow} --target 0x{:040x}", 0xbad))
        .exits(2)
        .says("has no code");
    let follow = format!("{follow} --target {}", audit.vault);
    let rpc = |method, params| audit.anvil.rpc(method, params).unwrap();
    let steal = || audit.mine(audit.call(0, "refund(uint256)", &["1"]));
    let honest = || {
        audit.mine(audit.call(
            1,
            "transfer(address,uint256)",
            &[&audit.anvil.accounts[2], "1"],
        ))
    };

    let snapshot = rpc("evm_snapshot", json!([]));
    honest();
    honest();
    let follower = Follower::start(&mut project.line(&follow));
    follower.awaits("rangeFinished", json!({ "toBlock": 8 }));
    rpc("evm_revert", json!([snapshot]));
    let theft = (steal(), honest(), honest()).0;
    follower.awaits(
        "episodeStarted",
        json!({ "firstHash": theft, "firstBlock": 7, "live": true }),
    );
    honest();
    follower.awaits("checked", json!({ "toBlock": 10 }));
    drop(follower);

    let theft = (steal(), honest(), honest()).0;
    let follower =
        Follower::start(&mut project.line(&format!("{follow} --check 'totalSupply() > 0'")));
    follower.awaits(
        "episodeStarted",
        json!({ "firstHash": theft, "live": true }),
    );
}
