use std::{
    fs,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use xtask::Server;

use crate::common::{Project, column, line, run, script_test};

fn outcomes(report: &Value) -> Vec<Value> {
    column(&report["tests"], "outcome")
}

fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_failure_is_printed_with_its_output_and_a_command_that_reruns_it() {
    let project = Project::new(
        &(script_test("it's bad", r"printf 'out\033[2J'; exit 3", "")
            + &script_test("good", "true", "")),
    );
    let all = project
        .run("test")
        .exits(1)
        .says("sh exited with 3")
        .says(r"out\u{1b}[2J");
    let rerun = all
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    assert_eq!(
        outcomes(&project.run(&format!("{rerun} --json")).exits(1).json()),
        ["failed"]
    );
    project
        .run("test -a NET=base -a MY_API_KEY=CANARY-key")
        .exits(1)
        .says("--test-arg 'NET=...'")
        .never_says("CANARY");
}

#[test]
fn each_flag_reaches_the_run() {
    let fails_once = "test -f once || { touch once; false; }";
    let passes_once = "test ! -f once && touch once";
    for (script, flags, code, message) in [
        ("false", "-j 1 --fail-fast", 1, "1 failed, 1 skipped"),
        (fails_once, "--retry 1", 0, "1 flaky"),
        (
            fails_once,
            "--retry 1 --fail-on-flaky",
            1,
            "The run fails: t is flaky",
        ),
        ("true", "--loop-count 3", 0, "(6/6)"),
        (passes_once, "--loop", 1, "1 failed"),
        ("sleep 600", "--timeout 0.2", 1, "timed out after 200ms"),
        ("test $NET = op", "-a NET=op", 0, "2 passed"),
        ("false", "--not-title t", 0, "1 passed"),
    ] {
        Project::new(&(script_test("t", script, "") + &script_test("other", "true", "")))
            .run(&format!("test {flags}"))
            .exits(code)
            .says(message);
    }
}

/// Starts a run in which `first` passes, and `second` hangs the first time, with a grandchild.
fn hanging_run() -> (Project, Child) {
    let hang = "echo >> second; test -f pids && exit; sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait";
    let project = Project::new(
        &[
            script_test("first", "echo >> first", ""),
            script_test("second", hang, ""),
            script_test("third", "true", ""),
        ]
        .concat(),
    );
    let runner = project
        .line("test -j 1 --json --junit junit.xml")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| project.path("pids").exists());
    (project, runner)
}

pub(crate) fn assert_no_child_is_left(project: &Project) {
    for pid in project.read("pids").split_whitespace() {
        eventually(|| {
            fs::read_to_string(format!("/proc/{pid}/stat"))
                .map_or(true, |stat| stat.contains(") Z "))
        });
    }
}

#[test]
fn an_interrupt_stops_cleanly_and_still_writes_reports() {
    let (project, runner) = hanging_run();
    run(Command::new("sh").args(["-c", &format!("kill -s INT {}", runner.id())])).exits(0);
    let output = runner.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert_eq!(
        outcomes(&serde_json::from_slice(&output.stdout).unwrap()),
        ["passed", "skipped", "skipped"]
    );
    assert!(project.read("junit.xml").contains("third"));
    assert_no_child_is_left(&project);
}

#[test]
fn a_kill_leaves_no_child_and_resume_runs_only_the_rest() {
    let (project, mut runner) = hanging_run();
    runner.kill().unwrap();
    runner.wait().unwrap();
    assert_no_child_is_left(&project);

    assert_eq!(
        outcomes(&project.run("test --resume --json").exits(0).json()),
        ["skipped", "passed", "passed"]
    );
    project.run("test --title third").exits(0);
    project
        .run("test --resume")
        .exits(0)
        .says("3 passed earlier");
    assert_eq!(
        [project.read("first"), project.read("second")],
        ["\n", "\n\n"]
    );
    project.write("chaintape.toml", &script_test("first", "false", ""));
    project.run("test --resume").exits(1);
}

#[test]
fn a_command_records_through_a_proxy_never_sees_the_key_and_replays_without_it() {
    let node = Server::start(&mut line("vcr replay --cassette fixtures/vault.vcr.json")).unwrap();
    let client = r#"echo "$RPC_URL $THE_KEY"; chaintape vcr check --cassette asks.json"#;
    let project = Project::new(&format!(
        "[ethereum]\nrpc_url = '{}/?apikey=${{THE_KEY}}'\n{}",
        node.url,
        script_test("t", client, "chain = 'ethereum'\ncassette = 't.json'")
    ));
    let asks = |method: &str| {
        let interaction = format!(
            r#"{{"request":{{"method":"{method}"}},"response":{{"result":"0x7a69"}},"recorded_at":"2026-01-01T00:00:00Z"}}"#
        );
        project.write(
            "asks.json",
            &format!(
                r#"{{"format":"chaintape-cassette","version":1,"interactions":[{interaction}]}}"#
            ),
        );
    };
    asks("eth_chainId");
    project.run("test").exits(4).says("--mode record");
    project.run("test --mode record").exits(2).says("THE_KEY");
    run(project
        .line("test --mode record -v")
        .env("THE_KEY", "CANARY-key"))
    .exits(0)
    .says("[redacted]")
    .never_says("CANARY");
    drop(node);
    assert!(project.read("fixtures/t.json").contains("0x7a69"));
    project.run("test ethereum").exits(0);
    project.run("test --mode mock").exits(3).says("no stubs");
    asks("net_version");
    project.run("test").exits(4).says("net_version");
}

#[test]
fn a_test_that_checks_nothing_exits_with_3_as_it_does_alone() {
    let nobody = "0x00000000000000000000000000000000000dead0";
    let project = Project::new(&format!(
        "[[tests]]\nname = 'idle'\ncassette = './vault.tape'\n\
         backtest = {{ target = '{nobody}', from_block = 9, to_block = 9, check = ['this.balance >= 0'] }}\n"
    ));
    fs::copy(
        xtask::root().join("fixtures/vault.tape"),
        project.path("vault.tape"),
    )
    .unwrap();
    assert_eq!(
        outcomes(&project.run("test --json").exits(3).json()),
        ["nothingChecked"]
    );
    let alone = format!(
        "backtest --target {nobody} --from-block 9 --to-block 9 --check this.balance>=0 --cassette vault.tape"
    );
    project.run(&alone).exits(3);
}
