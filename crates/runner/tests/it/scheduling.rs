//! Which tests start, how often, for how long, and beside which processes.

use std::{num::NonZeroUsize, time::Duration};

use chaintape_backtest::Conclusion::{Failed, Holds, Incomplete};
use chaintape_runner::{Outcome, RunOptions};

use crate::project::{Expect, Project, script_test, titled};

#[test]
fn every_test_runs_unless_told_to_stop_and_only_a_failure_keeps_its_output() {
    let project = Project::new(
        &(script_test("bad", "echo said; echo complained >&2; exit 3", "")
            + &script_test("good", "echo quiet", "")),
    );
    let run = |fail_fast| {
        project
            .run_with(|options| {
                options.jobs = NonZeroUsize::MIN;
                options.fail_fast = fail_fast;
            })
            .concludes(Failed)
    };
    let all = run(false)
        .says("sh exited with 3")
        .says("said")
        .says("complained")
        .never_says("quiet");
    assert_eq!(all.outcomes(), [Outcome::Failed, Outcome::Passed]);
    assert_eq!(run(true).outcomes(), [Outcome::Failed, Outcome::Skipped]);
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
        .run_with(|options| {
            options.jobs = NonZeroUsize::new(2).unwrap();
            options.timeout = Some(Duration::from_secs(60));
        })
        .concludes(Holds);
}

#[test]
fn a_pass_on_retry_is_flaky_and_a_loop_repeats() {
    let project = Project::new(&script_test(
        "t",
        "echo >> runs; test $(wc -l < runs) -gt 2 -a $(wc -l < runs) -lt 9",
        "",
    ));

    let retried = project.run_with(|options| options.retry = Some(5));
    assert_eq!(retried.concludes(Holds).outcomes(), [Outcome::Flaky]);
    let looped = project.run_with(|options| options.loop_count = 3);
    assert_eq!(looped.concludes(Holds).tests[0].attempts, 3);
    let endless = project.run_with(|options| {
        options.loop_count = u64::MAX;
        options.fail_fast = true;
    });
    assert_eq!(endless.concludes(Failed).tests[0].attempts, 3);

    project.write("runs", "");
    let strict = |options: &mut RunOptions| {
        options.retry = Some(5);
        options.fail_on_flaky = true;
    };
    project
        .run_with(strict)
        .concludes(Failed)
        .says("t is flaky");
    project.run_with(strict).concludes(Holds);
}

#[test]
fn a_timeout_fails_with_the_output_so_far_and_a_missing_program_is_an_error() {
    let project = Project::new(
        &(script_test("slow", "echo began; sleep 600", "timeout = 1")
            + "[[tests]]\nname = 'gone'\ncommand = ['no-such-program']"),
    );

    project
        .run_only(titled("slow"), |_| {})
        .concludes(Failed)
        .says("timed out after 1s")
        .says("began");
    project
        .run_only(titled("gone"), |_| {})
        .concludes(Incomplete)
        .says("cannot run no-such-program");
    project
        .run_only(titled("slow"), |options| {
            options.timeout = Some(Duration::from_secs(600));
            options.global_timeout = Some(Duration::from_millis(200));
        })
        .concludes(Incomplete)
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
        .run()
        .concludes(Failed)
        .says("bad flag");
    assert_eq!(
        Vec::from_iter(report.tests.iter().map(|test| test.reason.as_deref())),
        [
            None,
            Some("server exited with 2 before a line with /ready/"),
            Some("the background process server exited with 7")
        ]
    );
}

#[test]
fn a_background_process_that_crashes_while_another_is_awaited_fails_the_test() {
    let background = "[[tests.background]]\ncommand = ['sh', '-c', 'until test -f done; do sleep 0.01; done; sleep 0.1; exit 101']\n\
        [[tests.background]]\ncommand = ['sleep', '600']\nuntil = { line = 'never' }";
    Project::new(&script_test("t", "touch done", background))
        .run()
        .concludes(Failed)
        .says("exited with 101");
}
