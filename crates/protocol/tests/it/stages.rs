//! What each stage finds, and the ways in which a test could pass without having checked.

use alloy_primitives::Address;
use chaintape_protocol::{
    Outcome::{Error, Failed, NothingChecked, Passed},
    Stage,
};

use crate::package::{ADAPTER, Expect, FACTORY, LOGS, Package};

#[test]
fn the_demo_passes_by_a_model_and_by_its_adapter() {
    for file in [LOGS, ADAPTER] {
        let report = Package::edited(&[])
            .run(file)
            .ends(Passed)
            .says("1 compared, 2 balances, 6 quotes, 6 executed");
        for swap in report.swaps {
            assert_eq!(swap.executed, Some(swap.quoted));
        }
    }
}

#[test]
fn each_planted_fault_fails_at_its_own_stage_and_is_named() {
    let unlisted = format!("  - \"{FACTORY}\"");
    let biased = format!("{FACTORY},1");
    for (file, edit, stage, message) in [
        (
            LOGS,
            ("factory=", "fault=panic&factory="),
            Stage::Index,
            "in block 4 the module `map_pools` panicked at src/pools.rs",
        ),
        (
            LOGS,
            ("factory=", "fault=loop&factory="),
            Stage::Index,
            "`map_pools` did not return within 50000000 units of fuel",
        ),
        (
            LOGS,
            ("factory=", "fault=memory&factory="),
            Stage::Index,
            "more than 1 GiB of memory",
        ),
        (
            LOGS,
            ("[pool]", "[pair]"),
            Stage::Index,
            "not among the file's protocol_type_names",
        ),
        (
            LOGS,
            ("factory=", "fault=attribute&factory="),
            Stage::Compare,
            "the static attribute `fee`: expected 0x1e, indexed 0x19",
        ),
        (
            LOGS,
            ("factory=0x9", "factory=0x8"),
            Stage::Compare,
            "it was not indexed",
        ),
        (
            LOGS,
            ("map_reserves: \"\"", "map_reserves: fault=balance"),
            Stage::Compare,
            "is indexed as 5000000000000000000000, but is 5076000000000000000000 on chain",
        ),
        (
            LOGS,
            ("uniswap_v2", "uniswap_v3"),
            Stage::Quote,
            "its state cannot be decoded",
        ),
        (
            ADAPTER,
            (&unlisted, "  "),
            Stage::Quote,
            &format!("account not initialised: {FACTORY}. Either the package must index"),
        ),
        (
            ADAPTER,
            (&format!("{FACTORY},0"), &biased),
            Stage::Execute,
            "which is 1 less",
        ),
        (
            LOGS,
            ("map_reserves: \"\"", "map_reserves: fault=reserves"),
            Stage::Execute,
            "but executed",
        ),
        (
            LOGS,
            ("uniswap_v2", "pancakeswap_v2"),
            Stage::Execute,
            "it reverted on chain: paid too little",
        ),
    ] {
        let mut package = Package::edited(&[edit]);
        package.fuel = edit.1.contains("loop").then_some(50_000_000);
        let report = package.run(file).ends(Failed).says(message);
        assert_eq!(report.stage, stage, "{message}");
    }
}

#[test]
fn a_tolerance_and_each_skip_are_honoured_and_shown() {
    let exact = format!("{FACTORY},0");
    let biased = format!("{FACTORY},2");
    for (wei, outcome) in [(1, Failed), (2, Passed)] {
        let tolerance = format!("tolerance: {{ wei: {wei} }}\ntests:");
        Package::edited(&[(&exact, &biased), ("tests:", &tolerance)])
            .run(ADAPTER)
            .ends(outcome);
    }
    let skips = [
        (&*exact, &*biased),
        ("check: false", "check: true # It has a vault"),
        (
            "creation_tx",
            "# No router yet\n        skip_execution: true\n        creation_tx",
        ),
    ];
    Package::edited(&skips)
        .run(ADAPTER)
        .ends(Passed)
        .says("skip_balance_check: It has a vault")
        .says(": No router yet")
        .says("0 balances, 6 quotes, 0 executed");
    let no_quotes = (
        "creation_tx",
        "skip_simulation: no adapter\n        creation_tx",
    );
    Package::edited(&[no_quotes, ("PairAdapter", "Absent")])
        .run(ADAPTER)
        .ends(Passed)
        .says(": no adapter")
        .says("0 quotes");
    Package::edited(&[no_quotes, ("check: false", "check: true")])
        .run_chosen(ADAPTER, |file| file.full(None, Some(6)))
        .ends(NothingChecked)
        .says("nothing was checked");
}

#[test]
fn a_stage_that_cannot_run_is_no_pass_and_one_that_is_not_asked_for_is_left_out() {
    let unknown = ("uniswap_v2", "my_dex");
    Package::edited(&[unknown])
        .run(LOGS)
        .ends(NothingChecked)
        .says("1 compared, 2 balances")
        .says("quote cannot run: `my_dex` has no");
    Package::edited(&[unknown])
        .up_to(Stage::Compare)
        .run(LOGS)
        .ends(Passed)
        .says("quote was not asked for");
    Package::edited(&[])
        .up_to(Stage::Quote)
        .run(LOGS)
        .ends(Passed)
        .says("6 quotes, 0 executed");
    Package::edited(&[unknown, ("\"0x1e\"", "\"0x1f\"")])
        .up_to(Stage::Index)
        .run(LOGS)
        .ends(Failed);
}

#[test]
fn a_block_that_the_history_lacks_is_no_verdict() {
    Package::edited(&[("stop_block: 6", "stop_block: 7")])
        .run(LOGS)
        .ends(Error)
        .says("block 7");
}

#[test]
fn a_module_runs_only_on_the_blocks_that_its_filter_lets_through() {
    let filtered = |filter: &str| {
        let module = format!("  - name: map_reserves\n    blockFilter: {filter}");
        Package::edited(&[("  - name: map_reserves", &module)])
    };
    let by_logs = |query: String| {
        filtered(&format!(
            "{{module: index_logs, query: {{string: '{query}'}}}}"
        ))
        .run(LOGS)
    };
    let pair = FACTORY.parse::<Address>().unwrap().create(1);
    by_logs(format!("nothing || address:{pair:#x}"))
        .ends(Passed)
        .says("6 executed");
    // The factory logs only in the pair's first block, so the trades after it go unseen.
    by_logs(format!("address:{pair:#x} && address:{FACTORY}"))
        .ends(Failed)
        .says("is indexed as 5000000000000000000000");
    filtered("{module: index_logs, query: {params: true}}")
        .assert_is_refused(LOGS, "a key is missing");
    filtered("{module: map_pools, query: {string: a}}")
        .assert_is_refused(LOGS, "not of the kind blockIndex");
}
