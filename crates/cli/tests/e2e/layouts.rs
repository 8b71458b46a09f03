//! Storage layouts from Forge, Hardhat and Vyper, held against the compilers' own getters.

use std::process::Command;

use serde_json::Value;
use xtask::{Anvil, Tx, tools};

use crate::{audits::built_project, common::Project};

const OF_SHAPES: [&str; 4] = [
    "small == small() && tick == tick() && tick < 0 && byTag[0x12345678][-1] == byTag(0x12345678, -1) && packed[10] == 1010",
    "book['a key'][-2].price == book('a key', -2).price && orders[1].sizes[2] == 3 && grid[2][1] == 21 && long == long()",
    "delay == 77 && GuardStorage.guardian == tx.from && trail[tx.from].length == 1",
    "trail[tx.from][0].tick == -7 && trail[tx.from][0].amount == 77 && trail[tx.from][0].time == block.timestamp",
];

const HARDHAT_CONFIG: &str = r#"const { subtask } = require("hardhat/config");
subtask("compile:solidity:solc:get-build", async () => (
  { compilerPath: require.resolve("solc/soljson.js"), isSolcJs: true, version: "0.8.28", longVersion: "0.8.28" }
));
module.exports = { paths: { sources: "src" }, solidity: { version: "0.8.28", settings: { evmVersion: "cancun" } } };
"#;

const BOOK: &str = r#"
import loans
TAGS: constant(uint256) = 2
loan: public(loans.Position)
struct Position:
    debt: uint256
    tags: int128[TAGS]
    who: address
flag Roles:
    ADMIN
    MINTER
fee: public(int16)
book: public(HashMap[String[10], HashMap[address, Position]])
list: public(DynArray[Position, 3])
name: public(String[40])
roles: public(Roles)
grid: public(bytes4[2][3])
@external
def fill():
    self.fee = -3
    self.book["a key"][msg.sender] = Position(debt=5, tags=[-1, -2], who=self)
    self.list = [empty(Position), self.book["a key"][msg.sender]]
    self.name = "more than thirty-two bytes of text"
    self.roles = Roles.MINTER
    self.grid[2][1] = 0x12345678
"#;

fn holds_after_filling(
    project: &Project,
    anvil: &Anvil,
    contract: &str,
    abi: &str,
    checks: &[&str],
) {
    let hash = anvil
        .mine(&[Tx::call(1, contract, "fill()", &[]).unwrap()])
        .unwrap()[0]["transactionHash"]
        .clone();
    let backtest = format!(
        "backtest --target {contract} --tx {hash} --rpc-url {} {abi}",
        anvil.url
    );
    for check in checks {
        crate::common::run(project.line(&backtest).args(["--check", check])).exits(0);
        crate::common::run(
            project
                .line(&backtest)
                .args(["--check", &format!("!({check})")]),
        )
        .exits(1);
    }
}

#[test]
fn forge_and_hardhat_give_variables_namespaces_and_user_defined_types() {
    let project = built_project();
    let anvil = Anvil::start(&[]).unwrap();
    holds_after_filling(
        &project,
        &anvil,
        &anvil.deploy("Shapes").unwrap(),
        "--abi Shapes",
        &OF_SHAPES,
    );
    // With no setting for it, Hardhat has no layout, so all of it comes from the syntax tree.
    project.write("hardhat.config.cjs", HARDHAT_CONFIG);
    project.write("package.json", "{}");
    xtask::run(
        Command::new(tools::npm_bin("hardhat"))
            .args(["compile", "--quiet"])
            .current_dir(&project.0),
    )
    .unwrap();
    holds_after_filling(
        &project,
        &anvil,
        &anvil.deploy("Shapes").unwrap(),
        "--abi Shapes --artifacts artifacts",
        &OF_SHAPES,
    );
}

#[test]
fn a_namespace_that_the_code_keeps_elsewhere_is_refused() {
    let project = built_project();
    let file = "out/Guarded.sol/Guarded.json";
    project.write(
        file,
        &project.read(file).replace(
            "erc7201:chaintape.test.Guard",
            "erc7201:chaintape.test.Other",
        ),
    );
    let backtest = format!(
        "backtest --target 0x{:040} --abi Shapes --last 1 --check 'delay == 0'",
        1
    );
    project
        .run(&backtest)
        .exits(2)
        .says("never uses the slot of `erc7201:chaintape.test.Other`");
}

#[test]
fn vyper_gives_variables_structs_and_flags() {
    let project = Project::new("");
    let anvil = Anvil::start(&[]).unwrap();
    project.write("Book.vy", BOOK);
    project.write(
        "loans.vy",
        "struct Position:\n    collateral: uint256\n    debt: uint256\n",
    );
    let vyper = |formats| {
        let program = tools::python("vyper", &["vyper==0.4.3"])
            .unwrap()
            .join("vyper");
        String::from_utf8(
            Command::new(program)
                .args(["-f", formats, "Book.vy"])
                .current_dir(&project.0)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    for (file, formats) in [
        ("Book.json", "abi,layout,ast"),
        ("abi.json", "abi"),
        ("layout.json", "layout"),
        ("all.json", "combined_json"),
    ] {
        project.write(file, &vyper(formats));
    }
    let receipts: Vec<Value> = anvil
        .mine(&[Tx {
            data: vyper("bytecode").trim().into(),
            ..Tx::default()
        }])
        .unwrap();
    let book = receipts[0]["contractAddress"].as_str().unwrap();
    let plain = "fee == fee() && fee == -3 && name == name() && grid[2][1] == grid(2, 1) && list.length == 2 && uint256(roles) == 2";
    let with_types = "book['a key'][tx.from].tags[1] == book('a key', tx.from).tags[1] && list[1].who == this && roles == Roles.MINTER";
    holds_after_filling(
        &project,
        &anvil,
        book,
        "--abi Book.json",
        &[plain, with_types],
    );
    holds_after_filling(
        &project,
        &anvil,
        book,
        "--abi abi.json --layout layout.json",
        &[plain],
    );
    holds_after_filling(&project, &anvil, book, "--abi all.json", &[plain]);
    let of_a_module =
        format!("backtest --target {book} --abi Book.json --last 1 --check 'loan.debt == 0'");
    project
        .run(&of_a_module)
        .exits(2)
        .says("does not explain `Position`");
}
