use std::{fs, net::TcpListener};

use crate::common::{chaintape, column, line, run, word};

const VAULT: &str = "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3";
const SOLVENCY: &str = "--assertion fixtures/artifacts/VaultSolvency.json";
const CASSETTE: &str = "--cassette fixtures/vault.vcr.json";

fn closed_port() -> String {
    format!(
        "http://{}",
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    )
}

#[test]
fn the_demo_catches_the_theft_and_its_rerun_command_works() {
    let demo = chaintape(&format!(
        "{VAULT} {SOLVENCY} {CASSETTE} --end-block 12 --block-range 9"
    ))
    .exits(1);
    // Half of the 24 ether that the vault holds by then.
    let demo = demo
        .says("FAILED block 9, transaction 1")
        .says("staysSolvent(): ShortfallGrew(0, 12000000000000000000)");
    insta::assert_snapshot!(demo.stdout);

    let rerun = demo
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    let report = chaintape(&format!("{rerun} --json")).exits(1).json();
    assert_eq!(column(&report["transactions"], "index"), [1]);
}

#[test]
fn any_part_of_a_recorded_range_replays_with_no_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let part = format!(
        "{VAULT} {SOLVENCY} {CASSETTE} --from-block 10 --to-block 0xc --json --no-cache -j 1"
    );
    let report = run(line(&part).env("RPC_URL", url)).exits(0).json();
    assert_eq!(column(&report["transactions"], "block"), [11, 12]);
    assert!(listener.accept().is_err());
}

#[test]
fn a_miss_is_exit_4_and_says_how_to_record() {
    let run = chaintape(&format!(
        "{VAULT} {SOLVENCY} {CASSETTE} --from-block 11 --to-block 1000000000 --json"
    ));
    let report = run
        .exits(4)
        .says("--mode record")
        .says("blocks 13 to 20")
        .json();
    assert_eq!(report["successfulValidations"], 2);
}

#[test]
fn a_range_with_nothing_to_check_is_exit_3() {
    chaintape(&format!(
        "{VAULT} {SOLVENCY} {CASSETTE} --from-block 6 --to-block 6"
    ))
    .exits(3)
    .says("Nothing was checked");
}

#[test]
fn wrong_input_is_exit_2() {
    let range = "--from-block 4 --to-block 5";
    for (arguments, expected) in [
        (
            format!("{SOLVENCY} {CASSETTE} --from-block 5 --to-block 4"),
            "is after the last",
        ),
        (
            format!("{SOLVENCY} {CASSETTE} --end-block 5 --block-range 0"),
            "at least 1",
        ),
        (
            format!("{SOLVENCY} {CASSETTE} --to-block 5"),
            "--from-block",
        ),
        (format!("{SOLVENCY} {range}"), "RPC_URL"),
        (
            format!("{SOLVENCY} {range} --cassette none.json"),
            "--mode record",
        ),
        (
            format!("{SOLVENCY} {range} --cassette Cargo.toml"),
            "Cargo.toml is not a valid cassette",
        ),
        (
            format!("{SOLVENCY} {range} {CASSETTE} --selector solvent"),
            "it has staysSolvent()",
        ),
        (
            format!("{SOLVENCY} {range} {CASSETTE} --args 5"),
            "takes 0 arguments",
        ),
        (
            format!("--assertion none.json {range} {CASSETTE}"),
            "cannot read none.json",
        ),
    ] {
        chaintape(&format!("{VAULT} {arguments}"))
            .exits(2)
            .says(expected);
    }
}

#[test]
fn a_failed_recording_keeps_the_cassette_and_shows_no_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.json");
    fs::copy(xtask::root().join("fixtures/vault.vcr.json"), &path).unwrap();
    let good = fs::read(&path).unwrap();
    let url = format!("{}/v2/CANARY-key", closed_port());

    let record = format!(
        "{VAULT} {SOLVENCY} --from-block 4 --to-block 5 --json --mode record --cassette {}",
        word(&path)
    );
    let failed = run(line(&record).env("RPC_URL", &url).env("RUST_LOG", "trace")).exits(4);
    assert_eq!(
        failed.says("cannot connect").never_says("CANARY").json()["totalTransactions"],
        0
    );
    assert_eq!(fs::read(&path).unwrap(), good);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    run(line("backtest --help").env("RPC_URL", &url))
        .exits(0)
        .never_says("CANARY");
    chaintape(&format!("replay --cassette {url}"))
        .exits(2)
        .never_says("CANARY");
    chaintape("replay --header Authorization: CANARY")
        .exits(2)
        .never_says("CANARY");
    chaintape(&format!("replay {url}"))
        .exits(2)
        .never_says("CANARY");
    chaintape("replay --from-block 1 --to-block 1 --rpc-url ftp://localhost/CANARY")
        .exits(2)
        .never_says("CANARY");
}

#[test]
fn a_revert_reason_cannot_drive_the_terminal() {
    let endings = "--assertion fixtures/artifacts/Endings.json --args 0 message";
    let run = chaintape(&format!(
        "{VAULT} {endings} {CASSETTE} --from-block 12 --to-block 12"
    ))
    .exits(1);
    run.says(r"a \u{1b}[31mred\u{1b}[0m\nline")
        .says("log: about to fail")
        .never_says("\x1b");
}

#[test]
fn a_trace_is_a_tree() {
    insta::assert_snapshot!(
        chaintape(&format!(
            "replay {CASSETTE} --from-block 7 --to-block 9 --trace"
        ))
        .exits(0)
        .stdout
    );
}
