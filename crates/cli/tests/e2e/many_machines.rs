//! Jobs on a real PostgreSQL, processes through a real sshd, and measures in a real InfluxDB.

use std::{path::Path, process::Stdio, thread::sleep, time::Duration};

use serde_json::{Value, json};
use xtask::{Postgres, Service};

use crate::common::{Project, run, script_test, verdicts};

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    assert!((0..1500).any(|_| condition() || {
        sleep(Duration::from_millis(20));
        false
    }));
}

#[test]
fn three_jobs_merge_to_one_jobs_report_and_a_killed_one_is_named_until_it_runs_again() {
    let postgres = Postgres::start().unwrap();
    let (anvil, token, pool) = crate::flows::drain();
    let backtest = |name: &str, tag: &str, more: &str| {
        let assertion = json!(xtask::solidity::artifact("Breaker"));
        format!(
            "[[tests]]\nname = '{name}'\ntags = ['{tag}']\n[tests.backtest]\ntarget = '{pool}'\nfrom_block = 4\nto_block = 9\nassertion = {assertion}\nargs = ['{token}']\nsplit = true\n{more}\n"
        )
    };
    let commands = ["a", "b", "c", "d"].map(|name| {
        script_test(
            name,
            &format!("touch began-{name}; while test -f hold-{name}; do sleep 0.1; done"),
            "",
        )
    });
    // Both failures are in the second job's blocks, and need the window that the first job's have filled.
    let backtests = [
        backtest("drain", "good", "expect_failures = 2"),
        backtest("unexpected", "bad", ""),
        backtest("too few", "bad", "expect_failures = 3"),
    ];
    let project = Project::new(&(commands.concat() + &backtests.concat()));
    let line = |words: &str, id: &str| {
        let mut command = project.line(&format!(
            "{words} --db-url {} --run-id {id} --json",
            postgres.url
        ));
        command
            .env("RPC_URL", &anvil.url)
            .env("CHAINTAPE_MODE", "live")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    };
    let jobs = [0, 1, 2].map(|index| {
        line("test --job kubernetes/3", "all")
            .env("JOB_COMPLETION_INDEX", index.to_string())
            .spawn()
            .unwrap()
    });
    assert_eq!(
        jobs.map(|job| job.wait_with_output().unwrap().status.code()),
        [Some(0), Some(1), Some(0)]
    );
    let alone = run(&mut line("test", "alone")).exits(1).json();
    let merged = run(&mut line("report", "all")).exits(1).json();
    assert_eq!(verdicts(&merged), verdicts(&alone));
    assert_eq!(
        merged["tests"][6]["reason"],
        "3 transactions should fail, but only 2 did"
    );

    std::fs::remove_file(project.path("began-b")).unwrap();
    project.write("hold-b", "");
    let mut doomed = line("test /bad --job 2/3", "again").spawn().unwrap();
    ["1/3", "3/3"]
        .into_iter()
        .for_each(|job| drop(run(&mut line(&format!("test /bad --job {job}"), "again")).exits(0)));
    eventually(|| project.path("began-b").exists());
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    run(&mut line("report", "again"))
        .exits(4)
        .says("job 2/3: it never finished");
    std::fs::remove_file(project.path("hold-b")).unwrap();
    run(&mut line("test /bad --job 2/3", "again")).exits(0);
    assert_eq!(
        verdicts(&run(&mut line("report", "again")).exits(0).json()),
        verdicts(&alone)[..5]
    );
}

fn remote(sshd: &Service, tests: &str) -> Project {
    let folder = sshd.folder.path().display();
    let host = format!(
        "[hosts.far]\naddress = '127.0.0.1'\nport = {}\nidentity = '{folder}/key'\noptions = ['UserKnownHostsFile={folder}/known_hosts']",
        sshd.port
    );
    Project::new(&format!(
        "{host}\n{}",
        tests.replace("{folder}", &folder.to_string())
    ))
}

#[test]
fn a_remote_command_gets_its_arguments_variables_input_and_cassette_exactly() {
    let awkward = "a  b 'c' \"d\" $HOME `id` \\n %s * ; é\n\tend\\";
    let script =
        r#"printf '<%s>' "$@" "$AWKWARD" "$(cat)" "$PWD" "${SSH_CONNECTION:+remote}"; exit 255"#;
    let sshd = Service::sshd().unwrap();
    let awkward_json = json!(awkward);
    let project = remote(
        &sshd,
        &format!(
            "[[tests]]\nname = 'echo'\nhost = 'far'\ncwd = '/tmp'\nexit_code = 255\nsnapshot = true\nstdin = {awkward_json}\nenv = {{ AWKWARD = {awkward_json} }}\ncommand = {}\n\
         [[tests]]\nname = 'proxy'\nhost = 'far'\nstubs = [{{ method = 'eth_chainId', result = '0x2a' }}]\nstdout_matches = '^42'\ncommand = {}\n\
         [[tests]]\nname = 'absent'\nhost = 'far'\nexit_code = 255\ncommand = ['no-such-program']",
            json!(["sh", "-c", script, "sh", awkward, "", "-n"]),
            json!([xtask::tools::foundry("cast"), "chain-id"]),
        ),
    );
    project
        .run("test --not-title absent --update-snapshots")
        .exits(0);
    assert!(project.read("snapshots/echo.snap").ends_with(&format!(
        "<{awkward}><><-n><{awkward}><{awkward}></tmp><remote>\n"
    )));
    project
        .run("test --title absent")
        .exits(4)
        .says("there is no program no-such-program");
    drop(sshd);
    project
        .run("test --title echo")
        .exits(4)
        .says("could not be run on its host");
}

#[test]
fn a_remote_process_is_waited_for_and_stopped_cleanly_and_dies_with_the_runner() {
    let server = r#"trap 'echo clean > stopped; exit' TERM; (trap '' TERM; exec sleep 600) & echo $! > child; echo '{"up": 7}'; wait"#;
    let background = format!(
        "[[tests.background]]\nhost = 'far'\ncwd = '{{folder}}'\ncommand = {}\nready = {{ event = {{}}, capture = {{ UP = '/up' }} }}",
        // `timeout` leaves the process group.
        json!(["timeout", "600", "sh", "-c", server])
    );
    let sshd = Service::sshd().unwrap();
    let project = remote(
        &sshd,
        &[
            script_test("short", "test $UP = 7", &background),
            script_test("long", "touch began; sleep 600", &background),
        ]
        .concat(),
    );
    let read = |name| {
        std::fs::read_to_string(sshd.folder.path().join(name))
            .unwrap()
            .trim()
            .to_owned()
    };
    let is_gone = || {
        std::fs::read_to_string(Path::new("/proc").join(read("child")).join("cmdline"))
            .unwrap_or_default()
            .is_empty()
    };
    project.run("test --title short").exits(0);
    assert_eq!(read("stopped"), "clean");
    eventually(is_gone);
    let mut runner = project.line("test --title long").spawn().unwrap();
    eventually(|| project.path("began").exists());
    assert!(!is_gone());
    runner.kill().and_then(|()| runner.wait()).unwrap();
    eventually(is_gone);
}

#[test]
fn measures_are_read_back_from_influxdb_by_the_dashboards_own_query() {
    let influx = Service::influxdb().unwrap();
    let postgres = Postgres::start().unwrap();
    let name = r#"it's a, b=c "d" \"#;
    let test = script_test(
        name,
        "echo chaintape-measure gas=21000; echo chaintape-measure gas=1e3",
        "measures = { duration = {} }",
    );
    let project = Project::new(&format!(
        "[influxdb]\nurl = '${{INFLUX}}'\ndatabase = '${{BASE:-tests}}'\ntags = {{ 'the host' = '${{PLACE}}' }}\n{test}"
    ));
    let with = |words: &str, port: u16| {
        run(project
            .line(&format!("{words} --db-url {}", postgres.url))
            .env("PLACE", "a,b")
            .env(
                "INFLUX",
                format!("http://user:CANARY-word@127.0.0.1:{port}"),
            ))
    };
    // Nothing there speaks HTTP.
    let sshd = Service::sshd().unwrap();
    with("test", sshd.port)
        .exits(0)
        .says("the measures were not pushed")
        .never_says("CANARY");
    (0..2).for_each(|_| drop(with("report --push --grafana dashboard.json", influx.port).exits(0)));
    let stored = &influx
        .query(r#"SELECT "value", "the host" FROM chaintape_gas"#)
        .unwrap()["series"][0]["values"];
    assert_eq!(
        json!([stored[0][1], stored[1][1], stored[1][2], stored[2]]),
        json!([21_000, 1000, "a,b", null])
    );
    let dashboard: Value = serde_json::from_str(&project.read("dashboard.json")).unwrap();
    let query = dashboard["panels"][2]["targets"][0]["query"]
        .as_str()
        .unwrap()
        .replace("$timeFilter", "time > now() - 1h")
        .replace("$__interval", "1000d");
    assert_eq!(
        influx.query(&query).unwrap()["series"][0]["values"][0][1],
        11_000
    );
}
