//! Protocol tests on the recorded demo exchange.

use std::fs;

use serde_json::json;

use crate::common::{Project, Run, word};

const LOGS: &str = "integration_test.tycho.yaml";
const ADAPTER: &str = "integration_test_adapter.tycho.yaml";
const FACTORY: &str = "0x9fe46736679d2d9a65f0992f2272de9f3c7fa6e0";

/// A copy of the demo package, with each old text replaced wherever it is.
fn package(edits: &[(&str, &str)]) -> Project {
    let project = Project::new("");
    let fixtures = xtask::root().join("fixtures");
    for name in [LOGS, ADAPTER, "substreams.yaml"] {
        let text = fs::read_to_string(fixtures.join("protocol").join(name)).unwrap();
        project.write(
            &format!("substreams/demo/{name}"),
            &edits
                .iter()
                .fold(text, |text, (old, new)| text.replace(old, new)),
        );
    }
    fs::copy(
        fixtures.join("protocol/pools.wasm"),
        project.path("substreams/demo/pools.wasm"),
    )
    .unwrap();
    project.write(
        "evm/out/PairAdapter.sol/PairAdapter.json",
        &fs::read_to_string(xtask::solidity::artifact("PairAdapter")).unwrap(),
    );
    project
}

fn offline(project: &Project, words: &str) -> Run {
    project.run(&format!(
        "protocol {words} --cassette {}",
        word(xtask::root().join("fixtures/exchange.vcr.json"))
    ))
}

#[test]
fn a_package_is_found_by_name_and_an_empty_selection_is_no_pass() {
    let project = package(&[]);
    offline(&project, "range --package demo --match-test pair")
        .exits(0)
        .says("1 compared, 2 balances, 6 quotes, 6 executed");
    offline(&project, "range --package adapter --vm-simulation-traces")
        .exits(0)
        .says("CALL trader → adapter swap(");
    offline(
        &project,
        "full --package demo --stop-block 6 --execution-traces",
    )
    .exits(0)
    .says("executing 0x");
    offline(&project, "full --package demo")
        .exits(2)
        .says("give --stop-block");
    offline(&project, "range --package demo --match-test Pair").exits(3);
    offline(&project, "range --package absent").exits(2);
    offline(
        &package(&[("[pool]", "[\n  pool,\n]")]),
        "range --package demo",
    )
    .exits(0);
}

#[test]
fn each_planted_fault_fails_at_its_own_stage_and_is_named() {
    let unlisted = format!("  - \"{FACTORY}\"");
    let biased = format!("{FACTORY},1");
    for (file, edit, stage, message) in [
        (
            LOGS,
            ("factory=", "fault=panic&factory="),
            "index",
            "in block 4 the module `map_pools` panicked at src/pools.rs",
        ),
        (
            LOGS,
            ("factory=", "fault=loop&factory="),
            "index",
            "`map_pools` did not return within 50000000 units of fuel",
        ),
        (
            LOGS,
            ("factory=", "fault=memory&factory="),
            "index",
            "more than 1 GiB of memory",
        ),
        (
            LOGS,
            ("[pool]", "[pair]"),
            "index",
            "not among the file's protocol_type_names",
        ),
        (
            LOGS,
            ("factory=", "fault=attribute&factory="),
            "compare",
            "the static attribute `fee`: expected 0x1e, indexed 0x19",
        ),
        (
            LOGS,
            ("factory=0x9", "factory=0x8"),
            "compare",
            "it was not indexed",
        ),
        (
            LOGS,
            ("map_reserves: \"\"", "map_reserves: fault=balance"),
            "compare",
            "is indexed as 5000000000000000000000, but is 5076000000000000000000 on chain",
        ),
        (
            LOGS,
            ("uniswap_v2", "uniswap_v3"),
            "quote",
            "its state cannot be decoded",
        ),
        (
            ADAPTER,
            (&unlisted, "  "),
            "quote",
            &format!("account not initialised: {FACTORY}. Either the package must index"),
        ),
        (
            ADAPTER,
            (&format!("{FACTORY},0"), &biased),
            "execute",
            "which is 1 less",
        ),
        (
            LOGS,
            ("map_reserves: \"\"", "map_reserves: fault=reserves"),
            "execute",
            "but executed",
        ),
        (
            LOGS,
            ("uniswap_v2", "pancakeswap_v2"),
            "execute",
            "it reverted on chain: paid too little",
        ),
    ] {
        let fuel = if edit.1.contains("loop") {
            "--fuel 50000000"
        } else {
            ""
        };
        let run = offline(
            &package(&[edit]),
            &format!("range substreams/demo/{file} --json {fuel}"),
        )
        .exits(1)
        .says(message);
        assert_eq!(run.json()["tests"][0]["stage"], stage, "{message}");
    }
}

#[test]
fn a_tolerance_and_each_skip_are_honoured_and_shown() {
    let exact = format!("{FACTORY},0");
    let biased = format!("{FACTORY},2");
    let range = "range --package adapter";
    offline(
        &package(&[(&exact, &biased)]),
        &format!("{range} --tolerance-wei 1"),
    )
    .exits(1);
    offline(
        &package(&[
            (&exact, &biased),
            ("tests:", "tolerance: { wei: 2 }\ntests:"),
        ]),
        range,
    )
    .exits(0);
    let skips = [
        (&*exact, &*biased),
        ("check: false", "check: true # It has a vault"),
        (
            "creation_tx",
            "# No router yet\n        skip_execution: true\n        creation_tx",
        ),
    ];
    offline(&package(&skips), range)
        .exits(0)
        .says("skip_balance_check: It has a vault")
        .says(": No router yet")
        .says("0 balances, 6 quotes, 0 executed");
    let skips = [
        (
            "creation_tx",
            "skip_simulation: no adapter\n        creation_tx",
        ),
        ("PairAdapter", "Absent"),
    ];
    offline(&package(&skips), range)
        .exits(0)
        .says(": no adapter")
        .says("0 quotes");
    let skips = [skips[0], ("check: false", "check: true")];
    offline(&package(&skips), "full --package adapter --stop-block 6")
        .exits(3)
        .says("nothing was checked");
}

#[test]
fn what_is_wrong_with_a_file_is_named_with_its_place() {
    for (edit, message) in [
        (
            ("stop_block: 6", "stop_block: 3"),
            "this is before `start_block`",
        ),
        (("\"0x1e\"", "\"0x1g\""), "expected hex"),
        (
            ("static_attributes", "static_atributes"),
            "did you mean `static_attributes`?",
        ),
        (
            ("module_name: map_contracts", "module_name: map_contract"),
            "did you mean `map_contracts`?",
        ),
        (
            ("file: pools.wasm", "file: absent.wasm"),
            "build it with `cargo build",
        ),
        (
            ("file: pools.wasm", "file: substreams.yaml"),
            "its wasm cannot be used",
        ),
        (
            ("[{ map: map_pools }]", "[{ map: map_contracts }]"),
            "among its own inputs",
        ),
        (
            ("tests:", "harness: strikt\ntests:"),
            "expected `legacy` or `strict`",
        ),
        (
            ("check: false", "check: flase"),
            "or a reason of several words",
        ),
        (
            ("          decimals:", "        decimals:"),
            "unknown key `decimals`",
        ),
        ((",0\n", "\n"), "takes 2 arguments, but got 1"),
        (("PairAdapter", "Absent"), "run `forge build`"),
    ] {
        offline(&package(&[edit]), "range --package adapter")
            .exits(2)
            .says(message);
    }
    offline(
        &package(&[("stop_block: 6", "stop_block: 7")]),
        "range --package demo",
    )
    .exits(4)
    .says("--mode record");
}

/// One protobuf field that has a length.
fn field(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    let mut length = content.as_ref().len();
    while length > 127 {
        bytes.push(length as u8 | 128);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], content.as_ref()].concat()
}

#[test]
fn a_packed_package_indexes_the_same() {
    let project = package(&[
        ("./substreams.yaml", "demo.spkg"),
        ("module_name: map_reserves", "module_name: map_pools"),
    ]);
    let inputs = [
        field(6, field(4, field(1, format!("factory={FACTORY}")))),
        field(6, field(1, field(1, "sf.ethereum.type.v2.Block"))),
    ];
    let module = [
        field(1, "map_pools"),
        field(2, ""),
        field(5, "map_pools"),
        inputs.concat(),
    ]
    .concat();
    let binary = [
        field(1, "wasm/rust-v1"),
        field(
            2,
            fs::read(project.path("substreams/demo/pools.wasm")).unwrap(),
        ),
    ]
    .concat();
    let packed = field(6, [field(1, module), field(2, binary)].concat());
    fs::write(project.path("substreams/demo/demo.spkg"), &packed).unwrap();
    // That module alone gives the component, but none of its balances.
    let report = &offline(&project, "range --package demo --json")
        .exits(1)
        .never_says("expected")
        .json()["tests"][0];
    assert_eq!(
        json!([
            report["compared"],
            report["components"],
            report["problems"].as_array().unwrap().len()
        ]),
        json!([1, 1, 2])
    );
    let elsewhere = field(
        2,
        [
            field(1, "map_pools"),
            field(2, format!("factory=0x{:040}", 1)),
        ]
        .concat(),
    );
    let networks = field(13, [field(1, "base"), field(2, elsewhere)].concat());
    fs::write(
        project.path("substreams/demo/demo.spkg"),
        [packed.clone(), networks].concat(),
    )
    .unwrap();
    let file = format!("substreams/demo/{LOGS}");
    let text = project.read(&format!("substreams/demo/{LOGS}"));
    for (network, code, message) in [
        ("base", 1, "it was not indexed"),
        ("bsae", 2, "did you mean `base`?"),
    ] {
        project.write(&file, &format!("network: {network}\n{text}"));
        offline(&project, "range --package demo")
            .exits(code)
            .says(message);
    }
    fs::write(project.path("substreams/demo/demo.spkg"), &packed[..1000]).unwrap();
    offline(&project, "range --package demo")
        .exits(2)
        .says("it is no package");
}

#[test]
fn a_stage_that_cannot_run_is_no_pass_and_one_that_is_not_asked_for_is_left_out() {
    let unknown = package(&[("uniswap_v2", "my_dex")]);
    let range = "range --package demo";
    offline(&unknown, range)
        .exits(3)
        .says("1 compared, 2 balances")
        .says("quote cannot run: `my_dex` has no")
        .says("1 not checked in full");
    offline(&unknown, &format!("{range} --stages index,compare"))
        .exits(0)
        .says("quote was not asked for");
    offline(&package(&[]), &format!("{range} --stages quote"))
        .exits(0)
        .says("6 quotes, 0 executed");
    offline(
        &package(&[("uniswap_v2", "my_dex"), ("\"0x1e\"", "\"0x1f\"")]),
        &format!("{range} --stages index"),
    )
    .exits(1);
    offline(&unknown, &format!("{range} --stages qoute"))
        .exits(2)
        .says("did you mean `quote`?");
    offline(&package(&[("stop_block: 6", "stop_block: 7")]), range)
        .exits(4)
        .says("0 passed, 0 failed, 1 with an error");
}

#[test]
fn a_module_runs_only_on_the_blocks_that_its_filter_lets_through() {
    let filtered = |filter: &str| {
        let module = format!("  - name: map_reserves\n    blockFilter: {filter}");
        offline(
            &package(&[("  - name: map_reserves", &module)]),
            "range --package demo",
        )
    };
    let pair = format!(
        "{:#x}",
        FACTORY
            .parse::<alloy_primitives::Address>()
            .unwrap()
            .create(1)
    );
    filtered(&format!(
        "{{module: index_logs, query: {{string: 'nothing || address:{pair}'}}}}"
    ))
    .exits(0)
    .says("6 executed");
    // The factory logs only in the pair's first block, so the trades after it go unseen.
    filtered(&format!(
        "{{module: index_logs, query: {{string: 'address:{pair} && address:{FACTORY}'}}}}"
    ))
    .exits(1)
    .says("is indexed as 5000000000000000000000");
    filtered("{module: index_logs, query: {params: true}}")
        .exits(2)
        .says("a key is missing");
    filtered("{module: map_pools, query: {string: a}}")
        .exits(2)
        .says("not of the kind blockIndex");
}

#[test]
fn a_list_has_every_package_below_a_folder() {
    let project = package(&[]);
    project.write("target/integration_test.tycho.yaml", "built");
    project
        .run("protocol list")
        .exits(0)
        .says("uniswap_v2, quoted by a model")
        .says("vm:exchange, quoted by its adapter");
    assert_eq!(
        project
            .run("protocol list substreams --json")
            .exits(0)
            .json()["packages"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    project.write("other/integration_test.tycho.yaml", "tests: []");
    project
        .run("protocol list")
        .exits(2)
        .says("other/integration_test.tycho.yaml")
        .says("pair_creation");
    project.run("protocol list evm").exits(2);
}
