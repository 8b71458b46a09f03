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
fn every_test_runs_unless_told_to_stop_and_a_failure_shows_its_output_and_rerun() {
    let project = Project::new(
        &[
            script_test("it's bad", r"printf 'out\033[2J'; echo err >&2; exit 3", ""),
            script_test("good", "echo quiet", ""),
        ]
        .concat(),
    );
    let all = project
        .run("test -j 1 --junit junit.xml")
        .exits(1)
        .says("sh exited with 3")
        .says(r"out\u{1b}[2J")
        .says("err")
        .never_says("quiet");
    let rerun = all
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: chaintape "))
        .unwrap();
    assert_eq!(
        outcomes(&project.run(&format!("{rerun} --json")).exits(1).json()),
        ["failed"]
    );
    let junit = project.read("junit.xml");
    assert!(
        junit.contains(r#"tests="2""#)
            && junit.contains(r#"failures="1""#)
            && !junit.contains('\x1b'),
        "{junit}"
    );
    assert_eq!(
        outcomes(&project.run("test -j 1 --fail-fast --json").exits(1).json()),
        ["failed", "skipped"]
    );
}

#[test]
fn tests_run_at_the_same_time() {
    let meeting = |own: &str, other: &str| {
        script_test(
            own,
            &format!("touch {own}; until [ -f {other} ]; do sleep 0.01; done"),
            "",
        )
    };
    Project::new(&[meeting("a", "b"), meeting("b", "a")].concat())
        .run("test -j 2 --timeout 60")
        .exits(0);
}

#[test]
fn a_pass_on_retry_is_flaky_and_a_loop_repeats() {
    let project = Project::new(&script_test(
        "t",
        "echo >> runs; test $(wc -l < runs) -gt 2 -a $(wc -l < runs) -lt 9",
        "",
    ));
    assert_eq!(
        outcomes(&project.run("test --retry 5 --json").exits(0).json()),
        ["flaky"]
    );
    assert_eq!(
        project.run("test --loop-count 3 --json").exits(0).json()["tests"][0]["attempts"],
        3
    );
    assert_eq!(
        project.run("test --loop --json").exits(1).json()["tests"][0]["attempts"],
        3
    );
    project.write("runs", "");
    project
        .run("test --retry 5 --fail-on-flaky")
        .exits(1)
        .says("The run fails: t is flaky");
    project.run("test --retry 5 --fail-on-flaky").exits(0);
}

#[test]
fn a_timeout_fails_with_the_output_so_far_and_a_missing_program_is_an_error() {
    let project = Project::new(
        &(script_test("slow", "echo began; sleep 600", "timeout = 1")
            + "[[tests]]\nname = 'gone'\ncommand = ['no-such-program']"),
    );
    project
        .run("test --title slow")
        .exits(1)
        .says("timed out after 1s")
        .says("began");
    project
        .run("test --title gone")
        .exits(4)
        .says("cannot run no-such-program");
    project
        .run("test --title slow --timeout 600 --global-timeout 0.2")
        .exits(4)
        .says("global timeout");
}

#[test]
fn background_processes_are_waited_for_and_watched() {
    let background = |script: &str, more: &str| {
        format!(
            "[[tests.background]]\nname = 'server'\ncommand = ['sh', '-c', '''{script}''']\n{more}"
        )
    };
    let serving = r#"echo '{"up":true,"port":4000}'; until [ -f asked ]; do sleep 0.01; done; echo served; sleep 600"#;
    let waits = "ready = { event = { up = true }, capture = { PORT = '/port' } }\nuntil = { line = '^served' }";
    let tests = [
        script_test(
            "served",
            "test ${PORT} = 4000 -a $PORT = 4000 && touch asked",
            &background(serving, waits),
        ),
        script_test(
            "never ready",
            "true",
            &background("echo bad flag; exit 2", "ready = { line = 'ready' }"),
        ),
        script_test("crashes", "sleep 600", &background("exit 7", "")),
    ];
    let report = Project::new(&tests.concat())
        .run("test --json")
        .exits(1)
        .says("bad flag")
        .json();
    let reasons = [
        Value::Null,
        "server exited with 2 before a line with /ready/".into(),
        "the background process server exited with 7".into(),
    ];
    assert_eq!(column(&report["tests"], "reason"), reasons);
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
fn a_backtest_must_catch_what_it_is_expected_to_and_nothing_else() {
    let backtest = |name: &str, last: u64, more: &str| {
        let target = "target = '0x5FbDB2315678afecb367f032d93F642f64180aa3'\nassertion = '{fixtures}/artifacts/VaultSolvency.json'";
        format!(
            "[[tests]]\nname = '{name}'\ncassette = '{{fixtures}}/vault.vcr.json'\n[tests.backtest]\n{target}\nfrom_block = 4\nto_block = {last}\n{more}\n"
        )
    };
    let tests = [
        backtest("caught", 12, "expect_failures = 1"),
        backtest("unexpected", 12, ""),
        backtest("missed", 8, "expect_failures = 1"),
        backtest("caught but incomplete", 13, "expect_failures = 1"),
    ];
    let report = Project::new(&tests.concat())
        .run("test 'backtest && ethereum' --json")
        .exits(1)
        .json();
    assert_eq!(outcomes(&report), ["passed", "failed", "failed", "error"]);
}

#[test]
fn another_test_argument_or_scenario_text_is_run_again_on_resume() {
    let project = Project::new(
        &(script_test("net", "test $NET = op", "") + "[[tests]]\nname = 's'\nscenario = 's.yaml'"),
    );
    let scenario = |number: u8| {
        project.write(
            "s.yaml",
            &format!("bindings: {{}}\nexpectedFinalState: {{block.number: {number}}}"),
        )
    };
    scenario(1);
    project.run("test -a NET=op").exits(0);
    project
        .run("test -a NET=op --resume")
        .exits(0)
        .says("2 passed earlier");
    scenario(2);
    project
        .run("test -a NET=op --resume")
        .exits(1)
        .says("1 passed earlier");
    scenario(1);
    project
        .run("test -a NET=base -a MY_API_KEY=CANARY-key --resume")
        .exits(1)
        .says("--test-arg 'NET=...'")
        .never_says("CANARY");
}

#[test]
fn a_background_process_that_crashes_while_another_is_awaited_fails_the_test() {
    let background = "[[tests.background]]\ncommand = ['sh', '-c', 'until test -f done; do sleep 0.01; done; sleep 0.1; exit 101']\n\
        [[tests.background]]\ncommand = ['sleep', '600']\nuntil = { line = 'never' }";
    Project::new(&script_test("t", "touch done", background))
        .run("test")
        .exits(1)
        .says("exited with 101");
}

#[test]
fn a_patch_that_changes_nothing_or_never_runs_is_not_what_a_test_expects() {
    let vault = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
    let project = |address: &str, code: &str, more: &str| {
        Project::new(&format!(
            "[[tests]]\nname = 't'\ncassette = '{{fixtures}}/vault.vcr.json'\n[tests.backtest]\ntarget = '{vault}'\nfrom_block = 4\nto_block = 9\n\
             artifacts = '{{fixtures}}/artifacts'\nassertion = 'VaultSolvency'\noverride = ['{address}={code}']\n{more}"
        ))
    };
    project(vault, "PatchedVault", "expect_failures = 1")
        .run("test")
        .exits(0);
    project(vault, "Vault", "expect_failures = 1")
        .run("test")
        .exits(1)
        .says("does not change a transaction that fails");
    project(
        &vault.to_lowercase().replace("aa3", "aa4"),
        "PatchedVault",
        "expect_failures = 1",
    )
    .run("test")
    .exits(1);
    project(vault, "PatchedVault", "expect_failures = 2\nsplit = true")
        .run("test --job 1/1")
        .exits(1);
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
