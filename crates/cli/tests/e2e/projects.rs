//! A project on two chains, whose URLs are in its own files.

use std::fs;

use serde_json::json;
use xtask::{TwoChains, tools};

use crate::{
    common::{Run, line, run, word},
    shared,
};

fn chaintape(project: &TwoChains, words: &str) -> Run {
    run(project.enter(&mut line(words)))
}

fn forge(project: &TwoChains, vcr: &str) -> Run {
    chaintape(
        project,
        &format!(
            "vcr {vcr} --cassette c.json -- {} test",
            word(tools::foundry("forge"))
        ),
    )
}

fn cassette(project: &TwoChains) -> String {
    fs::read_to_string(project.folder.path().join("c.json")).unwrap()
}

fn go_offline(project: &mut TwoChains) {
    assert!(!cassette(project).contains("CANARY"));
    project.providers.clear();
    project.nodes.clear();
    fs::remove_file(project.folder.path().join(".env")).unwrap();
}

#[test]
fn a_forge_suite_records_the_same_bytes_each_time_and_replays_with_no_env_file() {
    // Behind the second provider the node cannot be told from a public one.
    for flags in [
        &[][..],
        &[
            "--deny=web3_",
            "--deny=eth_getAccountInfo",
            "--deny=eth_call",
        ],
    ] {
        let mut project = TwoChains::start(&shared(), flags).unwrap();
        forge(&project, "record").exits(0).says("6 tests passed");
        let first = cassette(&project);
        let calls = project.calls().unwrap();
        for _ in 0..4 {
            forge(&project, "record").exits(0);
            assert!(cassette(&project) == first);
        }
        let again = (project.calls().unwrap() - calls) / 4;
        assert!(again * 20 < calls, "{again} after {calls}");
        chaintape(&project, "vcr check --cassette c.json")
            .exits(0)
            .says(" 0 stale, 0 unanswered");
        go_offline(&mut project);
        forge(&project, "replay").exits(0).says("6 tests passed");
    }
}

#[test]
fn nothing_is_live_in_a_replay_and_state_that_was_set_by_hand_is_seen() {
    let project = TwoChains::start(&shared(), &[]).unwrap();
    let forge_test = format!("{} test --match-test", word(tools::foundry("forge")));
    let vcr = |mode: &str, test: &str| {
        chaintape(
            &project,
            &format!("vcr {mode} --cassette c.json -- {forge_test} {test}"),
        )
    };
    vcr("record", "testHolder").exits(0);
    let calls = project.calls().unwrap();
    vcr("replay", "testAirdrop")
        .exits(4)
        .says("not in the cassette");
    assert_eq!(project.calls().unwrap(), calls);

    // Block 2 is the newest again, and so takes an edit under its old hash.
    project.nodes[0].rpc("anvil_rollback", json!([1])).unwrap();
    vcr("record", "testHolder").exits(0);
    for slot in ["0x0", "0x1", "0x2"] {
        let supply = json!([
            "0x5FbDB2315678afecb367f032d93F642f64180aa3",
            slot,
            format!("{:#066x}", 7)
        ]);
        project.nodes[0].rpc("anvil_setStorageAt", supply).unwrap();
    }
    vcr("record", "testHolder").exits(1).says("balance");
}

#[test]
fn a_test_of_the_configuration_does_the_same() {
    let mut project = TwoChains::start(&shared(), &[]).unwrap();
    let script = format!(
        "{} test --match-test testHolder && {} chain-id -r $OTHER_RPC_URL",
        word(tools::foundry("forge")),
        word(tools::foundry("cast"))
    );
    let more =
        "cassette = './c.json'\nupstreams.other = '${BASE_URL}'\nstdout_matches = '1002\\s*$'";
    fs::write(
        project.folder.path().join("chaintape.toml"),
        crate::common::script_test("forge", &script, more),
    )
    .unwrap();
    chaintape(&project, "test --mode record").exits(0);
    go_offline(&mut project);
    chaintape(&project, "test --mode fixture").exits(0);
    fs::write(
        project.folder.path().join("chaintape.toml"),
        crate::common::script_test("idle", "true", "cassette = './c.json'"),
    )
    .unwrap();
    chaintape(&project, "test --mode fixture")
        .exits(3)
        .says("no request reached the proxy");
}

#[test]
fn a_hardhat_project_replays_with_no_env_file() {
    let mut project = TwoChains::start(&shared(), &[]).unwrap();
    fs::remove_file(project.folder.path().join("foundry.toml")).unwrap();
    let hardhat = format!(
        "{} run --no-compile supply.cjs",
        word(tools::npm_bin("hardhat"))
    );
    let both = format!(
        "--cassette c.json -- sh -c {}",
        word(format!("{hardhat} && {hardhat} --network base"))
    );
    assert_eq!(
        chaintape(&project, &format!("vcr record {both}"))
            .exits(0)
            .stdout,
        "1001\n1002\n"
    );
    go_offline(&mut project);
    fs::remove_dir_all(project.folder.path().join("cache")).unwrap();
    assert_eq!(
        chaintape(&project, &format!("vcr replay {both}"))
            .exits(0)
            .stdout,
        "1001\n1002\n"
    );

    let configuration = project.folder.path().join("hardhat.config.cjs");
    let literal = fs::read_to_string(&configuration)
        .unwrap()
        .replace("process.env.MAINNET_RPC_URL", "'http://127.0.0.1:1'");
    fs::write(configuration, literal).unwrap();
    chaintape(&project, &format!("vcr replay {both}"))
        .exits(2)
        .says("would be live");
}

#[test]
fn a_url_in_an_argument_or_another_profile_is_not_live_and_no_endpoint_tells_anothers_key() {
    let project = TwoChains::start(&shared(), &[]).unwrap();
    let cast = word(tools::foundry("cast"));
    let url = keyed_url(&project);
    let configuration = project.folder.path().join("foundry.toml");
    let own = fs::read_to_string(&configuration).unwrap();
    fs::write(
        &configuration,
        format!("{own}\n[profile.ci.rpc_endpoints]\nmainnet = '{url}'\n"),
    )
    .unwrap();
    fs::write(
        project.folder.path().join("ci.sh"),
        format!("FOUNDRY_PROFILE=ci {cast} chain-id -r mainnet"),
    )
    .unwrap();
    for command in [
        format!("{cast} chain-id --rpc-url {url}"),
        "sh ci.sh".into(),
    ] {
        let recorded = chaintape(
            &project,
            &format!("vcr record --cassette c.json -- {command}"),
        )
        .exits(0);
        let calls = project.calls().unwrap();
        let replayed = chaintape(
            &project,
            &format!("vcr replay --cassette c.json -- {command}"),
        )
        .exits(0);
        assert_eq!(
            (replayed.stdout, project.calls().unwrap()),
            (recorded.stdout, calls)
        );
    }

    let fork = xtask::Anvil::start(&["--fork-url", &url]).unwrap();
    let upstreams = format!("--upstream keyed={url} --upstream local={}", fork.url);
    chaintape(
        &project,
        &format!("vcr record --cassette c.json {upstreams} -- {cast} rpc anvil_nodeInfo -r local"),
    )
    .exits(0);
    assert!(cassette(&project).contains("forkUrl") && !cassette(&project).contains("CANARY"));

    fs::write(
        &configuration,
        format!("{own}\n[profile.ci]\neth-rpc-url = '{url}'\n"),
    )
    .unwrap();
    chaintape(&project, "vcr replay --cassette c.json -- sh ci.sh")
        .exits(2)
        .says("would be live");
}

fn keyed_url(project: &TwoChains) -> String {
    let variables = fs::read_to_string(project.folder.path().join(".env")).unwrap();
    variables
        .lines()
        .find_map(|line| line.split_once("MAINNET_RPC_URL="))
        .unwrap()
        .1
        .trim_matches('"')
        .into()
}
