//! Reading test files, manifests and packed packages.

use std::fs;

use chaintape_protocol::{
    Outcome::{Failed, Passed},
    TestFile,
};

use crate::package::{ADAPTER, Expect, FACTORY, LOGS, Package};

#[test]
fn a_package_is_found_by_its_folder_or_its_file_and_never_in_a_build_folder() {
    let package = Package::edited(&[]);
    let root = package.root.path();
    for (name, file) in [
        ("demo", Some(LOGS)),
        ("adapter", Some(ADAPTER)),
        ("absent", None),
    ] {
        assert_eq!(
            TestFile::locate(root, Some(name)),
            file.map(|file| package.path(file))
        );
    }
    fs::create_dir(root.join("target")).unwrap();
    fs::write(root.join("target").join(LOGS), "built").unwrap();
    assert_eq!(
        TestFile::find_all(root).unwrap(),
        [LOGS, ADAPTER].map(|file| package.path(file))
    );
}

#[test]
fn a_list_may_close_under_its_key() {
    Package::edited(&[("[pool]", "[\n  pool,\n]")])
        .run(LOGS)
        .ends(Passed);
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
        Package::edited(&[edit]).assert_is_refused(ADAPTER, message);
    }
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
    let package = Package::edited(&[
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
        field(2, fs::read(package.path("pools.wasm")).unwrap()),
    ]
    .concat();
    let packed = field(6, [field(1, module), field(2, binary)].concat());

    fs::write(package.path("demo.spkg"), &packed).unwrap();
    // That module alone gives the component, but none of its balances.
    let report = package.run(LOGS).ends(Failed);
    assert!(!report.to_string().contains("expected"), "{report}");
    assert_eq!(
        [report.compared, report.components, report.problems.len()],
        [1, 1, 2]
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
        package.path("demo.spkg"),
        [packed.clone(), networks].concat(),
    )
    .unwrap();
    let text = fs::read_to_string(package.path(LOGS)).unwrap();
    let choose =
        |network| fs::write(package.path(LOGS), format!("network: {network}\n{text}")).unwrap();
    choose("base");
    package.run(LOGS).ends(Failed).says("it was not indexed");
    choose("bsae");
    package.assert_is_refused(LOGS, "did you mean `base`?");

    fs::write(package.path("demo.spkg"), &packed[..1000]).unwrap();
    package.assert_is_refused(LOGS, "it is no package");
}
