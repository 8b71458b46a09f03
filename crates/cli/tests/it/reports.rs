//! Pages and summaries as files. What a browser makes of a page is in the end-to-end suite.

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
    let summary = project.read("r.md");
    for text in [
        "## chaintape: Failed",
        "| 11 | 11 | 8 | 2 | 1 | 0 | 0 |",
        "block 9, transaction 1",
        "ShortfallGrew(0, 12",
    ] {
        assert!(summary.contains(text), "{summary}");
    }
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
fn a_summary_keeps_markup_in_code_and_fits_in_a_comment() {
    let hostile = script_test(
        "`x` <b>@all",
        r"printf '```\n# forged \033[2J'",
        "snapshot = true",
    );
    let many: String = (0..40)
        .map(|n| script_test(&format!("t{n}"), "seq 9000 | paste -s", "snapshot = true"))
        .collect();
    let project = Project::new(&(hostile + &many));
    project.run("test --markdown r.md").exits(1);
    let summary = project.read("r.md");
    for text in [
        "41 failed",
        "**failed** `` `x` <b>@all ``\n\n````diff\n",
        "+# forged \\u{1b}[2J\n````\n",
        "And 26 more.",
    ] {
        assert!(summary.contains(text), "no {text:?} in {summary}");
    }
    assert!(summary.chars().count() < 65_536);
    project.run("report --markdown stored.md").exits(1);
    assert_eq!(project.read("stored.md"), summary);
}
