use std::fs;

use serde_json::json;
use xtask::Server;

use crate::common::{chaintape, line, word};

const DEMO: &str = "fixtures/vault.vcr.json";

/// The binary itself is the client: it asks `RPC_URL` for the chain id first of all.
fn client() -> String {
    format!(
        "{} replay --from-block 7 --to-block 7",
        word(env!("CARGO_BIN_EXE_chaintape"))
    )
}

fn demo_node() -> Server {
    Server::start(&mut line(&format!("vcr replay --cassette {DEMO}"))).unwrap()
}

#[test]
fn the_commands_exit_code_is_passed_on_unless_it_hides_a_miss() {
    let replay = |script: &str| {
        chaintape(&format!(
            "vcr replay --cassette {DEMO} -- sh -c {}",
            word(script)
        ))
    };
    replay(r#"test "$RPC_URL" = "$ETH_RPC_URL" && test "$RPC_URL" = {rpc_url}"#)
        .exits(3)
        .says("no request reached the proxy");
    replay("exit 37").exits(37);
    replay("kill -9 $$").exits(137);
    replay(&format!("{} || true", client()))
        .exits(4)
        .says("asked    eth_blockNumber")
        .says("vcr record --append");
    chaintape(&format!("vcr replay --cassette {DEMO} -- no-such-program")).exits(2);
}

#[test]
fn with_json_stdout_holds_only_the_document() {
    let script = word(format!("echo chatter; {} || exit 7", client()));
    let run = chaintape(&format!(
        "vcr replay --json --cassette {DEMO} -- sh -c {script}"
    ))
    .exits(4)
    .says("chatter");
    let document = run.json();
    assert_eq!(
        [&document["commandExitCode"], &document["requestsWritten"]],
        [&json!(7), &json!(null)]
    );
    assert!(
        document["unanswered"][0]["request"]
            .as_str()
            .unwrap()
            .starts_with("eth_blockNumber")
    );

    let node = demo_node();
    let folder = tempfile::tempdir().unwrap();
    let cassette = word(folder.path().join("c.json"));
    let record = chaintape(&format!(
        "vcr record --json --upstream {} --cassette {cassette} -- true",
        node.url
    ));
    assert_eq!(
        record.exits(3).json(),
        json!({ "version": 1, "commandExitCode": 0, "unanswered": [], "requestsWritten": null })
    );
}

#[test]
fn a_recording_is_written_on_a_signal_and_not_by_a_failed_or_idle_command() {
    let node = demo_node();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    let record = format!(
        "vcr record --upstream {} --cassette {}",
        node.url,
        word(&path)
    );
    let proxy = Server::start(&mut line(&record)).unwrap();
    assert_eq!(proxy.rpc("eth_chainId", json!([])).unwrap(), "0x7a69");
    chaintape(&format!("{record} -- true"))
        .exits(2)
        .says("another process is recording");
    assert!(proxy.stop("TERM").unwrap().success());
    let good = fs::read(&path).unwrap();

    chaintape(&format!("{record} -- true"))
        .exits(3)
        .says("no request reached the proxy");
    chaintape(&format!("{record} -- {}", client()))
        .exits(4)
        .says("was not written");
    assert_eq!(fs::read(&path).unwrap(), good);
}

#[test]
fn prune_keeps_what_was_used_and_check_finds_what_changed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    fs::copy(xtask::root().join(DEMO), &path).unwrap();
    let cassette = format!("--cassette {}", word(&path));
    chaintape(&format!("vcr prune {cassette} -- true")).exits(3);
    let proxy = Server::start(&mut line(&format!("vcr prune {cassette}"))).unwrap();
    proxy.rpc("eth_chainId", json!([])).unwrap();
    proxy
        .rpc(
            "eth_getBalance",
            json!(["0x5FbDB2315678afecb367f032d93F642f64180aa3", "0x4"]),
        )
        .unwrap();
    assert!(proxy.stop("INT").unwrap().success());
    assert_eq!(
        chaintape(&format!("vcr show {cassette} --json")).json()["methods"],
        json!({ "eth_chainId": 1, "eth_getBalance": 1 })
    );
    // The two deposits of block 4.
    let fifteen_ether = format!("{:#x}", 15 * 10u128.pow(18));
    chaintape(&format!("vcr show {cassette} --search 5FBDB2"))
        .exits(0)
        .says(&fifteen_ether)
        .says("1 of 2");

    let node = demo_node();
    let check = format!("vcr check {cassette} --upstream {}", node.url);
    chaintape(&check).exits(0).says("2 fresh");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.replace(&fifteen_ether, "0x0")).unwrap();
    chaintape(&check)
        .exits(1)
        .says("STALE eth_getBalance")
        .says(r#"result: recorded "0x0""#);
    fs::write(&path, text.replace("0x7a69", "0x1")).unwrap();
    chaintape(&check).exits(4).says("the upstream is on chain");
}

#[test]
fn an_append_that_the_node_does_not_confirm_still_has_a_document() {
    let node = demo_node();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    fs::copy(xtask::root().join(DEMO), &path).unwrap();
    // Below this path the node has nothing.
    let append = format!(
        "--cassette {} --mode record --append --rpc-url {}/other",
        word(&path),
        node.url
    );
    let document = chaintape(&format!(
        "replay --from-block 4 --to-block 4 {append} --json"
    ))
    .exits(4)
    .json();
    assert_eq!(document["conclusion"], "incomplete");
    assert!(
        document["error"]
            .as_str()
            .unwrap()
            .contains("so nothing is added")
    );
}

#[test]
fn a_command_that_ends_well_on_a_signal_prunes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    fs::copy(xtask::root().join(DEMO), &path).unwrap();
    let script = "trap 'exit 0' TERM; kill $PPID; sleep 600 & wait";
    chaintape(&format!(
        "vcr prune --cassette {} -- sh -c {}",
        word(&path),
        word(script)
    ))
    .exits(4)
    .says("was interrupted");
}
