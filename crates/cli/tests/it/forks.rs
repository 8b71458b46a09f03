//! `fork`, and the flags of `test` that start one.

use xtask::Server;

use crate::common::Project;

#[test]
fn fork_mode_comes_from_a_flag_or_a_variable_and_a_skip_is_printed() {
    let project = Project::new(
        "[solana]\nfork_rpc = 'http://127.0.0.1:9'\nfork = { program = 'no-such-surfpool' }\n\
         [[solana.tests]]\nname = 'payments'\naddress = 'GyGKxMyg1p9SsHfm15MkNUu1u9TN2JtTspcdmrtGUdse'\n\
         cassette = '{fixtures}/payments.vcr.json'",
    );
    project
        .run("test --mode fork")
        .exits(3)
        .says("SKIP payments: no-such-surfpool");
    crate::common::run(
        project
            .line("test --require-forks")
            .env("FORK_MODE", "true"),
    )
    .exits(1)
    .says("no-such-surfpool");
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
