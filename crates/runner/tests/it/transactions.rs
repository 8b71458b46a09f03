//! Recorded and live transactions, fed to a parser.

use chaintape_backtest::Conclusion::{Failed, Holds, NothingChecked};
use chaintape_runner::{Mode, Outcome, RunOptions};
use chaintape_vcr::VcrProxy;

use crate::{
    project::{Expect, FIXTURES, Project},
    snapshots::update,
};

const PAYER: &str = "GyGKxMyg1p9SsHfm15MkNUu1u9TN2JtTspcdmrtGUdse";

fn payments(section: &str, test: &str) -> Project {
    Project::new(&format!(
        "[solana]\n{section}\n[[solana.tests]]\nname = 'payments'\naddress = '{PAYER}'\ncassette = '{{fixtures}}/payments.vcr.json'\n{test}"
    ))
}

#[test]
fn a_parser_gets_the_same_bytes_by_stdin_file_or_argument() {
    let parsers = [
        "['cksum']",
        "['sh', '-c', 'cksum < \"$0\"', '{file}']",
        "['sh', '-c', 'printf %s \"$0\" | base64 -d | cksum', '{raw}']",
    ];
    let snapshots = parsers.map(|parser| {
        let project = payments("", &format!("parser = {parser}"));
        project
            .run_with(update)
            .concludes(Holds)
            .says("3 of 3 transactions parsed");
        project.read("snapshots/payments.snap")
    });
    // A signed transfer between two accounts has 215 bytes, and two more as v0.
    assert!(snapshots.iter().all(|snapshot| *snapshot == snapshots[0]
        && snapshot.contains(" 215\n")
        && snapshot.contains(" 217\n")));
}

#[test]
fn a_parser_must_take_every_recorded_transaction_but_only_a_share_of_live_ones() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let node = runtime
        .block_on(VcrProxy::replay(format!("{FIXTURES}/payments.vcr.json")))
        .unwrap();
    let knows_no_v0 =
        "parser = ['sh', '-c', 'test $(wc -c) = 215 || { echo unknown version >&2; exit 1; }']";
    let project =
        |rate: &str| payments(&format!("rpc_url = '{}'\n{rate}", node.url()), knows_no_v0);
    let live = |options: &mut RunOptions| options.mode = Mode::Live;
    project("min_success_rate = 0.5")
        .run_with(update)
        .concludes(Failed)
        .says("unknown version");
    project("")
        .run_with(live)
        .concludes(Failed)
        .says("2 of 3 transactions parsed (66.7%), below the minimum of 95.0%");
    project("min_success_rate = 60")
        .run_with(live)
        .concludes(Holds)
        .says("66.7%");
    runtime.block_on(node.finish()).unwrap();
}

#[test]
fn a_missing_node_skips_with_the_install_command_unless_forks_are_required() {
    let project = payments(
        "fork_rpc = 'http://127.0.0.1:9'\nfork = { program = 'no-such-surfpool' }",
        "",
    );

    let run = |is_required| {
        project.run_with(|options| {
            options.mode = Mode::Fork;
            options.require_forks = is_required;
        })
    };
    let skipped = run(false)
        .concludes(NothingChecked)
        .says("no-such-surfpool is not installed; install it with");
    assert_eq!(skipped.outcomes(), [Outcome::Skipped]);
    run(true).concludes(Failed);
}
