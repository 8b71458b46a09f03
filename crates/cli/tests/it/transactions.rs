use xtask::Server;

use crate::common::{Project, line};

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
            .run("test --update-snapshots")
            .exits(0)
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
    let node = Server::start(&mut line(
        "vcr replay --cassette fixtures/payments.vcr.json",
    ))
    .unwrap();
    let knows_no_v0 =
        "parser = ['sh', '-c', 'test $(wc -c) = 215 || { echo unknown version >&2; exit 1; }']";
    let project = |rate: &str| payments(&format!("rpc_url = '{}'\n{rate}", node.url), knows_no_v0);
    project("min_success_rate = 0.5")
        .run("test --update-snapshots")
        .exits(1)
        .says("unknown version");
    project("")
        .run("test --mode live")
        .exits(1)
        .says("2 of 3 transactions parsed (66.7%), below the minimum of 95.0%");
    project("min_success_rate = 60")
        .run("test --mode live")
        .exits(0)
        .says("66.7%");
}

#[test]
fn a_missing_node_skips_with_the_install_command_unless_forks_are_required() {
    let project = payments(
        "fork_rpc = 'http://127.0.0.1:9'\nfork = { program = 'no-such-surfpool' }",
        "",
    );
    project
        .run("test --mode fork")
        .exits(3)
        .says("SKIP payments: no-such-surfpool is not installed; install it with");
    crate::common::run(
        project
            .line("test --require-forks")
            .env("FORK_MODE", "true"),
    )
    .exits(1);
}

#[test]
fn any_command_can_be_a_fork_and_one_that_dies_is_reported_with_its_output() {
    let fork = |command: &str| {
        Project::new(&format!(
            "[sui.fork]\ncommand = {command}\nready = {{ method = 'eth_chainId' }}"
        ))
    };
    let cassette = format!(
        "--cassette {}",
        crate::common::word(xtask::root().join("fixtures/vault.vcr.json"))
    );
    let relay = format!(
        "['{}', 'vcr', 'record', '--upstream', '{{upstream}}', '--port', '{{port}}', '--cassette', 'seen.json']",
        env!("CARGO_BIN_EXE_chaintape")
    );
    let project = fork(&relay);
    let node = Server::start(&mut project.line(&format!("fork sui {cassette}"))).unwrap();
    assert_eq!(
        node.rpc("eth_chainId", serde_json::json!([])).unwrap(),
        "0x7a69"
    );
    assert!(node.stop("TERM").unwrap().success());

    let dying = fork("['sh', '-c', 'echo no genesis >&2; exit 9']");
    dying
        .run(&format!("fork sui {cassette} -- true"))
        .exits(4)
        .says("sh exited with 9")
        .says("no genesis");
}

#[test]
fn a_node_that_never_gets_ready_is_stopped_after_its_start_timeout() {
    let command = "['sh', '-c', 'echo $$ > pids; echo syncing; exec sleep 600']";
    let project = Project::new(&format!(
        "[sui.fork]\ncommand = {command}\nready = {{ line = 'up' }}\nstart_timeout = 3"
    ));
    let cassette = crate::common::word(xtask::root().join("fixtures/vault.vcr.json"));
    project
        .run(&format!("fork sui --cassette {cassette} -- true"))
        .exits(4)
        .says("not ready within 3s")
        .says("syncing");
    crate::running::assert_no_child_is_left(&project);
}

#[test]
fn a_forks_node_inherits_no_key() {
    let project = Project::new(
        "[sui.fork]\ncommand = ['sh', '-c', 'echo \"has $PROVIDER_KEY $PLAIN\"; exit 3']",
    );
    let cassette = crate::common::word(xtask::root().join("fixtures/vault.vcr.json"));
    let mut fork = project.line(&format!("fork sui --cassette {cassette} -- true"));
    crate::common::run(fork.env("PROVIDER_KEY", "CANARY-1").env("PLAIN", "this"))
        .exits(4)
        .says("has  this");
}
