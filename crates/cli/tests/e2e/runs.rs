//! Real blocks give one report, wherever their history is kept.

use std::{fs, path::Path};

use crate::{
    common::{Project, column, word},
    shared,
};

/// Replays a range live, recording twice, through the cache twice and from the cassette. Returns its transactions.
pub(crate) fn replay_every_way(url: &str, first: u64, last: u64, flags: &str) -> usize {
    let project = Project::new("");
    let replay = |more: &str| {
        project
            .run(&format!(
                "replay --from-block {first} --to-block {last} --json {flags} {more}"
            ))
            .exits(0)
    };
    let live = replay(&format!("--rpc-url {url}"));
    let cached = "--cache-size 100 --db-url cache.db";
    for more in [
        "--mode record --cassette a -j 1",
        "--mode record --cassette b -j 4",
        cached,
        cached,
        "--cassette a",
    ] {
        assert!(
            replay(&format!("--rpc-url {url} {more}")).stdout == live.stdout,
            "{first}: {more}"
        );
    }
    assert!(fs::read(project.path("a")).unwrap() == fs::read(project.path("b")).unwrap());
    let report = live.json();
    assert!(
        report["proven"]
            .as_object()
            .unwrap()
            .values()
            .all(|is_proven| *is_proven == true)
    );
    let rows = report["transactions"].as_array().unwrap();
    let alone = project
        .run(&format!(
            "replay --tx {} --cassette a --json",
            rows[rows.len() - 1]["hash"]
        ))
        .exits(0);
    assert_eq!(
        alone.json()["transactions"].as_array().unwrap()[..],
        rows[rows.len() - 1..]
    );
    column(&report["transactions"], "outcome")
        .iter()
        .filter(|outcome| *outcome == "verified")
        .count()
}

#[test]
fn consecutive_blocks_verify_every_way() {
    let genesis = format!(
        "--genesis {}",
        word(shared().path("data/ethereum/runs/execapis/genesis.json"))
    );
    for (run, network, first, last, transactions, flags) in [
        ("mainnet-osaka", "mainnet", 24_628_607, 24_628_608, 212, ""),
        (
            "mainnet-into-cancun",
            "mainnet",
            19_426_586,
            19_426_587,
            164,
            "",
        ),
        ("optimism", "optimism", 109_279_675, 109_279_689, 150, ""),
        ("scroll", "scroll", 14_919_991, 14_920_010, 23, ""),
        ("linea", "linea", 2_982_051, 2_982_061, 338, ""),
        ("execapis", "execapis", 1, 54, 249, &genesis),
    ] {
        let node = shared().archive_node(
            &shared().path(&format!("data/ethereum/runs/{run}/blocks")),
            &["--network", network],
        );
        assert_eq!(
            replay_every_way(&node.unwrap().url, first, last, flags),
            transactions
        );
    }
}

#[test]
fn single_blocks_verify_every_way() {
    let verified = |file: &Path| {
        let (network, number) = file.file_prefix()?.to_str()?.rsplit_once('-')?;
        let node = shared().archive_node(file, &["--network", network]).ok()?;
        Some(replay_every_way(
            &node.url,
            number.parse().ok()?,
            number.parse().ok()?,
            "",
        ))
    };
    let files = fs::read_dir(shared().path("data/ethereum/blocks")).unwrap();
    assert_eq!(
        files
            .map(|entry| verified(&entry.unwrap().path()).unwrap())
            .sum::<usize>(),
        4303 + 103
    );
}

#[test]
fn a_scenario_forks_after_a_block_that_the_node_only_stands_in_for() {
    let project = Project::new("");
    // The first parent has a real header and no body, and the second a made-up header.
    for number in [24_628_608, 19_932_148] {
        let node = shared()
            .archive_node(
                &shared().path(&format!("data/ethereum/blocks/mainnet-{number}.json.gz")),
                &[],
            )
            .unwrap();
        let weth = "{ address: '0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2' }";
        let bindings = format!(
            "bindings: {{ fork: {{ block: {} }}, contracts: {{ weth: {weth} }} }}",
            number - 1
        );
        project.write(
            "fork.yaml",
            &format!("{bindings}\nexpectedFinalState: {{ 'weth.balance > 0': true }}"),
        );
        project
            .run(&format!("scenario fork.yaml --rpc-url {}", node.url))
            .exits(0);
        // It is no block to replay, as it hides the real one's transactions.
        project
            .run(&format!(
                "replay --from-block {} --to-block {number} --rpc-url {}",
                number - 1,
                node.url
            ))
            .exits(4);
    }
}
