//! The flags that write pages and summaries, and the files that they leave alone.

use crate::common::{Project, script_test};

const BACKTEST: &str = "backtest --target 0x5FbDB2315678afecb367f032d93F642f64180aa3 --from-block 4 \
    --cassette chaintape-example/vault.vcr.json --assertion chaintape-example/VaultSolvency.json";

#[test]
fn a_page_and_a_summary_change_no_other_output_and_cost_no_cassette() {
    let project = Project(tempfile::tempdir().unwrap());
    project.run("init").exits(0);
    for form in ["", "--json"] {
        let run = |more| {
            project
                .run(&format!("{BACKTEST} --to-block 12 {form} {more}"))
                .exits(1)
                .stdout
        };
        assert_eq!(run(""), run("--html r.html --markdown r.md"));
    }
    assert!(project.read("r.md").starts_with("## chaintape: Failed"));
    assert!(project.read("r.html").contains("ShortfallGrew"));
    project
        .run(&format!(
            "{BACKTEST} --to-block 8 --html chaintape-example/vault.vcr.json"
        ))
        .exits(2)
        .says("another kind");
    project.write("README.md", "# Mine");
    project
        .run(&format!("{BACKTEST} --to-block 8 --markdown README.md"))
        .exits(2)
        .says("another kind");
    project
        .run(&format!(
            "{BACKTEST} --to-block 8 --html both --markdown both"
        ))
        .exits(4)
        .says("another kind");
    project
        .run(&format!("{BACKTEST} --to-block 8 --html r.md/r.html"))
        .exits(4)
        .says("cannot write");
    project
        .run(&format!("{BACKTEST} --to-block 8 --markdown /dev/stdout"))
        .exits(0)
        .says("## chaintape: Passed");
}

#[test]
fn a_stored_run_has_the_files_of_the_run_itself() {
    let project = Project::new(&script_test("a", "echo said; false", ""));
    let files = |command: &str| {
        let names = ["html", "junit", "markdown"].map(|flag| (flag, format!("{command}.{flag}")));
        let flags = names
            .each_ref()
            .map(|(flag, name)| format!("--{flag} {name}"));
        project
            .run(&format!("{command} {}", flags.join(" ")))
            .exits(1);
        names.map(|(_, name)| project.read(&name))
    };
    let own = files("test");
    assert!(own.iter().all(|text| text.contains("sh exited with 1")));
    assert_eq!(files("report"), own);
}
