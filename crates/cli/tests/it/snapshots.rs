use crate::common::{Project, run, script_test};

const SNAPSHOT: &str = "snapshots/my-test.snap";
const PROPOSAL: &str = "snapshots/my-test.snap.new";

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
    project.run("test").exits(1).says("there is no snapshot");
    project.run("test --update-snapshots").exits(0);
    let expected = "---\nsource: \"chaintape.toml\"\nexpression: \"my test\"\n---\nhello\npid N in [root] [temp] on 127.0.0.1:[port]\n";
    assert_eq!(project.read(SNAPSHOT), expected);
    assert!(!project.path(PROPOSAL).exists());
    project.write(SNAPSHOT, &expected.replace('\n', "\r\n"));
    project.run("test").exits(0);

    project.write("said", "goodbye\n");
    project.run("test").exits(1).says("-hello").says("+goodbye");
    assert!(project.read(PROPOSAL).contains("goodbye") && project.read(SNAPSHOT).contains("hello"));
}

#[test]
fn nothing_is_written_in_ci_or_by_a_failing_test() {
    let project = project();
    run(project.line("test").env("CI", "true")).exits(1);
    run(project.line("test --update-snapshots").env("CI", "true")).exits(2);
    project.write("fail", "");
    project.run("test --update-snapshots").exits(1);
    assert!(!project.path("snapshots").exists());
}

#[test]
fn files_that_no_test_owns_are_reported() {
    let project = project();
    project.write("snapshots/old.snap", "");
    project
        .run("test --update-snapshots")
        .exits(0)
        .says("no test owns snapshots/old.snap");
    project.run("test --unowned-snapshots fail").exits(1);
    project
        .run("test --unowned-snapshots delete false")
        .exits(3);
    assert!(project.path(SNAPSHOT).exists() && !project.path("snapshots/old.snap").exists());
}
