//! The runner with a real PostgreSQL, and with insta's own reviewer.

use std::process::Command;

use xtask::{Postgres, tools};

use crate::common::{Project, run, script_test};

#[tokio::test(flavor = "multi_thread")]
async fn the_stores_cases_hold_on_postgres() {
    crate::store_cases::all(&Postgres::start().unwrap().url).await;
}

#[test]
fn a_run_resumes_from_postgres() {
    let (postgres, project) = (
        Postgres::start().unwrap(),
        Project::new(&[script_test("a", "true", ""), script_test("b", r"printf '\0'; test -f fixed", "")].concat()),
    );
    project.run(&format!("test --db-url {}", postgres.url)).exits(1).never_says("warning");
    project.write("fixed", "");
    project.run(&format!("test --resume --db-url {}", postgres.url)).exits(0).says("1 passed earlier");
    assert!(!project.path(".chaintape").exists());
}

#[test]
fn cargo_insta_accepts_a_changed_snapshot() {
    let project = Project::new(&script_test("says: \"something\"", "cat said", "snapshot = true"));
    project.write("Cargo.toml", "[package]\nname = 'users-project'\nedition = '2024'\n");
    project.write("src/lib.rs", "");
    for said in ["first\n", "\n  ---\nsecond  \n\n"] {
        project.write("said", said);
        project.run("test").exits(1);
        run(Command::new(tools::cargo_insta().unwrap()).args(["insta", "accept"]).current_dir(&project.0))
            .exits(0)
            .says("says-something.snap");
        project.run("test").exits(0);
    }
}
