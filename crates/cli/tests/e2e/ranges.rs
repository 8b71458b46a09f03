//! Ranges in words, and a range that is split over jobs.

use serde_json::json;
use xtask::{Postgres, robbed_vault};

use crate::{
    common::{Project, word},
    dex_chain::{assert_finds_the_planted, backtest_of},
    shared,
};

#[test]
fn words_give_the_same_blocks_live_and_from_the_cassette() {
    let (anvil, vault) = robbed_vault().unwrap();
    let project = Project::new("");
    // Block 0 is of 2025-06-15 at 15:06:40, and each later one twelve seconds on. Block 13 starts the next day.
    anvil
        .rpc("evm_setNextBlockTimestamp", json!([1_750_032_000]))
        .unwrap();
    anvil.rpc("anvil_mine", json!(["0x44"])).unwrap();
    let number_of = |tag| {
        u64::from_str_radix(
            &anvil
                .rpc("eth_getBlockByNumber", json!([tag, false]))
                .unwrap()["number"]
                .as_str()
                .unwrap()[2..],
            16,
        )
        .unwrap()
    };
    let backtest = format!("backtest --target {vault} --check 'this.balance >= 0' --json");
    let ranges = [
        ("--from-block deployment --to-block 2025-06-15", 1, 12),
        (
            "--from-block 2025-06-15T15:07:29 --to-block '2025-06-15 15:08:29'",
            5,
            9,
        ),
        (
            "--from-block 2025-06-15T17:07:28+02:00 --to-block finalized",
            4,
            number_of("finalized"),
        ),
        ("--from-block 4 --to-block safe", 4, number_of("safe")),
        ("--from-block 9", 9, 80),
        ("--last 72", 9, 80),
        ("--last 1d", 0, 80),
        ("--last 1min --to-block 12", 7, 12),
    ];
    let record = |range| {
        project.run(&format!(
            "{backtest} {range} --rpc-url {} --mode record --append --cassette c.tape",
            anvil.url
        ))
    };
    let reports = ranges.map(|(range, first, last)| {
        let report = record(range).exits(0).json();
        assert_eq!(
            json!([report["fromBlock"], report["toBlock"]]),
            json!([first, last]),
            "{range}"
        );
        report
    });
    for (range, message) in [
        (
            "--from-block 4 --to-block 81",
            "block 81 is past the node's newest block, which is 80, of 2025-06-16",
        ),
        ("--from-block 2025-06-17", "past the node's newest block"),
        (
            "--from-block 1 --to-block 2025-06-14",
            "before the chain's first block",
        ),
        ("--from-block 06/07/2025", "ambiguous"),
        (
            "--from-block 2025-06-16 --to-block 5",
            "the range has no block",
        ),
        ("--last 5 --job 1/2", "it is blocks 76 to 80 now"),
        ("--to-block 5", "say which blocks"),
    ] {
        record(range).exits(2).says(message);
    }
    drop(anvil);
    for ((range, ..), report) in ranges.into_iter().zip(reports) {
        assert_eq!(
            project
                .run(&format!("{backtest} {range} --cassette c.tape"))
                .exits(0)
                .json(),
            report,
            "{range}"
        );
    }
    project
        .run(&format!("{backtest} --last 2d --cassette c.tape"))
        .exits(4)
        .says("the numbers of this range");
    let test = format!(
        "target = '{vault}', check = 'this.balance >= 0', from_block = 'deployment', to_block = 2025-06-15"
    );
    project.write(
        "chaintape.toml",
        &format!("[[tests]]\nname = 'a day'\ncassette = './c.tape'\nbacktest = {{ {test} }}\n"),
    );
    project.run("test").exits(0);
}

#[test]
fn four_jobs_merge_into_the_report_of_one_run() {
    let chain = shared().dex_chain(10).unwrap();
    let project = Project::new("");
    let postgres = Postgres::start().unwrap();
    let backtest = format!("{} --rpc-url {}", backtest_of(&chain), chain.node.url);
    let whole = project.run(&backtest).exits(1);
    assert_finds_the_planted(&chain, &whole.json());
    let store = format!("--db-url {} --run-id nightly", word(&postgres.url));
    for job in 1..=4 {
        project
            .run(&format!("report {store}"))
            .exits(4)
            .says(if job == 1 {
                "no job"
            } else {
                "job 4/4 is missing"
            });
        let mut pod = project.line(&format!("{backtest} --job kubernetes/4 {store}"));
        project.write(
            &format!("{job}.json"),
            &crate::common::run(pod.env("JOB_COMPLETION_INDEX", (job - 1).to_string())).stdout,
        );
    }
    for parts in ["3.json 1.json 4.json 2.json", &store] {
        assert_eq!(
            project
                .run(&format!("report {parts} --json"))
                .exits(1)
                .stdout,
            whole.stdout
        );
    }
    assert_eq!(
        project.run("report 1.json 2.json 3.json 4.json").stdout,
        project.run(&backtest.replace("--json", "")).stdout
    );
    project
        .run("report 1.json 2.json 4.json")
        .exits(4)
        .says("job 3/4 is missing");
    project.write(
        "3.json",
        &project
            .run(&format!("{backtest} --job 3/4 --gas-limit 400000"))
            .stdout,
    );
    project
        .run("report 1.json 2.json 3.json 4.json")
        .exits(4)
        .says("has other targets, checks or flags");
    project
        .run(&format!(
            "{backtest} --job 1/4 --override {}=Vault",
            chain.manifest["target"]
        ))
        .exits(2)
        .says("cannot be split");
}
