//! The flags and the variable that decide what a run does with snapshots.

use crate::common::{Project, run, script_test};

const SNAPSHOT: &str = "snapshots/a.snap";

fn project() -> Project {
    Project::new(&script_test("a", "echo hello", "snapshot = true"))
}

#[test]
fn a_snapshot_is_proposed_and_accepted_but_not_in_ci() {
    let project = project();
    run(project.line("test").env("CI", "true")).exits(1);
    run(project.line("test --update-snapshots").env("CI", "true")).exits(2);
    assert!(!project.path("snapshots").exists());
    project.run("test").exits(1).says("+hello");
    assert!(project.path("snapshots/a.snap.new").exists());
    project
        .run("test --update-snapshots")
        .exits(0)
        .says("snapshot updated");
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
