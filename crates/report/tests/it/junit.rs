//! JUnit XML.

use chaintape_report::write_junit;
use chaintape_runner::RunReport;

use crate::runs::{Project, assert_has, script_test, written};

fn junit(report: &RunReport) -> String {
    written(|out| write_junit(report, out))
}

#[tokio::test]
async fn each_outcome_has_its_element() {
    let tests = [
        script_test("passes", "true", "tags = ['lending']"),
        script_test("fails", "exit 3", ""),
        script_test(
            "flaky",
            "test -f once || { touch once; false; }",
            "retry = 1",
        ),
        script_test("skipped", "false", "skip = 'not today'"),
        "[[tests]]\nname = 'gone'\ncommand = ['no-such-program']".into(),
    ];
    let xml = junit(&Project::new(&tests.concat()).await.run().await);
    assert_has(&xml, &[r#"tests="5""#, r#"failures="1""#, r#"errors="1""#]);
    let cases: Vec<_> = xml.split("<testcase ").skip(1).collect();
    let elements = [
        r#"<property name="owner" value="lending""#,
        r#"<failure message="sh exited with 3""#,
        "<flakyFailure",
        r#"<skipped message="not today""#,
        r#"<error message="cannot run no-such-program"#,
    ];
    for (place, element) in elements.into_iter().enumerate() {
        let holders = Vec::from_iter((0..cases.len()).filter(|&at| cases[at].contains(element)));
        assert_eq!(holders, [place], "{element} in {xml}");
    }
}

#[tokio::test]
async fn names_and_output_stay_text() {
    // The last three bytes are U+FFFF, which XML cannot hold.
    let script = r"printf '</system-out>]]>\033[2J\357\277\277'; false";
    let xml = junit(
        &Project::new(&script_test("\"><x a=\"&", script, ""))
            .await
            .run()
            .await,
    );
    assert_has(
        &xml,
        &[
            r#"name="&quot;&gt;&lt;x a=&quot;&amp;""#,
            "&lt;/system-out&gt;]]&gt;\\u{1b}[2J",
        ],
    );
    assert!(!xml.contains(['\x1b', '\u{ffff}']), "{xml}");
}

#[tokio::test]
async fn a_run_that_is_no_pass_shows_that_although_each_test_passed() {
    let mut report = Project::new(&script_test("a", "true", ""))
        .await
        .run()
        .await;
    assert_has(&junit(&report), &[r#"failures="0""#, r#"errors="0""#]);
    report.interruption = Some("job 2/2 is missing".into());
    report.unowned_snapshots = vec!["old.snap".into()];
    assert_has(
        &junit(&report),
        &[
            r#"<error message="job 2/2 is missing""#,
            r#"<failure message="no test owns old.snap""#,
        ],
    );
}
