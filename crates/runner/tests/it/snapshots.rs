//! Snapshots: comparing, proposing and accepting them, and the keys that they must not hold.

use std::fs;

use chaintape_backtest::Conclusion::{Failed, Holds};
use chaintape_runner::{RunOptions, SnapshotMode, unowned_snapshots};

use crate::project::{Expect, Project, argument, script_test};

const SNAPSHOT: &str = "snapshots/my-test.snap";
const PROPOSAL: &str = "snapshots/my-test.snap.new";

pub(crate) fn update(options: &mut RunOptions) {
    options.snapshots = SnapshotMode::Update;
}

fn project() -> Project {
    let more = r"snapshot = true
redactions = [{ pattern = 'pid \d+', replacement = 'pid N' }]";
    let project = Project::new(&script_test(
        "my test",
        "cat said; echo pid $$ in $PWD $CHAINTAPE_TEMP on 127.0.0.1:$$; test ! -f fail",
        more,
    ));
    project.write("said", "hello\n");
    project
}

#[test]
fn a_change_is_shown_proposed_and_accepted() {
    let project = project();
    project.run().concludes(Failed).says("there is no snapshot");
    project.run_with(update).concludes(Holds);
    let expected = "---\nsource: \"chaintape.toml\"\nexpression: \"my test\"\n---\nhello\npid N in [root] [temp] on 127.0.0.1:[port]\n";
    assert_eq!(project.read(SNAPSHOT), expected);
    assert!(!project.path(PROPOSAL).exists());
    project.write(SNAPSHOT, &expected.replace('\n', "\r\n"));
    project.run().concludes(Holds);

    project.write("said", "goodbye\n");
    project
        .run()
        .concludes(Failed)
        .says("-hello")
        .says("+goodbye");
    assert!(project.read(PROPOSAL).contains("goodbye") && project.read(SNAPSHOT).contains("hello"));
}

#[test]
fn nothing_is_written_when_only_comparing_or_by_a_failing_test() {
    let project = project();
    project
        .run_with(|options| options.snapshots = SnapshotMode::Compare)
        .concludes(Failed);
    project.write("fail", "");
    project.run_with(update).concludes(Failed);
    assert!(!project.path("snapshots").exists());
}

#[test]
fn files_that_no_test_owns_are_found_and_may_fail_a_run() {
    let project = project();
    project.write("snapshots/old.snap", "");
    project.run_with(update).concludes(Holds);
    let suite = project.load().unwrap();
    assert_eq!(
        unowned_snapshots(&suite),
        [suite.snapshots.join("old.snap")]
    );
    project
        .run_with(|options| options.fail_on_unowned_snapshots = true)
        .concludes(Failed)
        .says("no test owns snapshots/old.snap");
}

#[test]
fn keys_of_a_projects_files_and_of_a_command_reach_no_report() {
    let keys = [
        "Zx9QmT4vLp8RwK2nB7cYh3Jd",
        "Hh2WkQ8sLd4PzR7vNb1XcM5t",
        "Tt6YbV3nQw9KsE2hJm8LdF4r",
        "sausage",
    ];
    let words = "legal winner thank year wave sausage worth useful legal winner thank yellow";
    let script = format!(
        "cat .env foundry.toml; echo cast --rpc-url https://node.example/v2/{}; exit $CODE",
        keys[2]
    );
    let project = Project::new(&script_test("a", &script, "snapshot = true"));
    project.write(
        ".env",
        &format!(
            "\u{feff}export NODE='{}' # main\r\nMNEMONIC={words}\r\n",
            keys[0]
        ),
    );
    project.write(
        "foundry.toml",
        &format!(
            "[rpc_endpoints]\nmain = {{ endpoint = \"https://node.example/{}\" }}\n",
            keys[1]
        ),
    );

    let run = |code| {
        project.run_with(|options| {
            update(options);
            options.test_arguments = argument("CODE", code);
        })
    };
    run("0").concludes(Holds);
    let report = run("1").concludes(Failed).says("[redacted]");
    let mut kept = vec![
        serde_json::to_vec(&report).unwrap(),
        project.read("snapshots/a.snap").into_bytes(),
    ];
    for file in fs::read_dir(project.path(".chaintape")).unwrap() {
        kept.push(fs::read(file.unwrap().path()).unwrap());
    }
    for bytes in kept {
        let text = String::from_utf8_lossy(&bytes);
        assert!(keys.iter().all(|key| !text.contains(key)), "{text}");
    }
}
