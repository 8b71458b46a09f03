//! Quote models against Uniswap's published V4 bytecode and OpenZeppelin's ERC-4626.

use std::fs;

use alloy_primitives::hex;
use serde_json::{Value, json};
use xtask::{Anvil, Tx, calldata, solidity, tools};

use crate::{
    common::{Project, column},
    protocol::package,
};

const KEY: &str = "(address,address,uint24,int24,address)";
const ZERO: &str = "0x0000000000000000000000000000000000000000";

fn mine(anvil: &Anvil, tx: Tx) -> Value {
    let receipt = anvil.mine(&[tx]).unwrap().remove(0);
    assert_eq!(receipt["status"], "0x1");
    receipt
}

fn deploy(anvil: &Anvil, code: &str, types: &str, arguments: &[&str]) -> String {
    let data = format!(
        "{code}{}",
        hex::encode(&calldata(&format!("f({types})"), arguments).unwrap()[4..])
    );
    mine(
        anvil,
        Tx {
            data,
            ..Tx::default()
        },
    )["contractAddress"]
        .as_str()
        .unwrap()
        .into()
}

fn code_in(artifact: &str) -> String {
    serde_json::from_str::<Value>(artifact).unwrap()["bytecode"]["object"]
        .as_str()
        .unwrap()
        .into()
}

fn coin(anvil: &Anvil) -> String {
    deploy(
        anvil,
        &solidity::creation_code("Coin").unwrap(),
        "string",
        &["USD"],
    )
}

fn project(module: &str, system: &str) -> Project {
    let project = package(ZERO, module, system, "");
    let head = "substreams_yaml_path: substreams.yaml\nprotocol_type_names: [pool]\nskip_balance_check: true";
    project.write(
        "integration_test.tycho.yaml",
        &format!("{head}\nmodule_name: {module}\nprotocol_system: {system}"),
    );
    project
}

/// Records a full test and replays it.
fn assert_exact(project: &Project, anvil: &Anvil, swaps: usize) {
    let full = "protocol full --initial-block 1 --cassette c.tape --json";
    let live = project
        .run(&format!("{full} --mode record --rpc-url {}", anvil.url))
        .exits(0)
        .json();
    let test = &live["tests"][0];
    assert_eq!(
        column(&test["swaps"], "quoted"),
        column(&test["swaps"], "executed")
    );
    assert_eq!(test["swaps"].as_array().unwrap().len(), swaps);
    assert_eq!(
        project
            .run(&format!("{full} --stop-block {}", test["blocks"][1]))
            .exits(0)
            .json(),
        live
    );
}

#[test]
fn uniswap_v4_is_quoted_to_the_wei_with_ether_protocol_fees_and_positions_that_cancel_out() {
    let anvil = Anvil::start(&[]).unwrap();
    let published = |name: &str, argument: &str| {
        let path = tools::folder().join(format!(
            "node_modules/@uniswap/v4-core/out/{name}.sol/{name}.json"
        ));
        deploy(
            &anvil,
            &code_in(&fs::read_to_string(path).unwrap()),
            "address",
            &[argument],
        )
    };
    let call = |to: &str, signature: &str, arguments: &[&str], wei| {
        mine(
            &anvil,
            Tx::call(0, to, signature, arguments).unwrap().paying(wei),
        )
    };
    let manager = published("PoolManager", &anvil.accounts[0]);
    let [funder, swapper] =
        ["PoolModifyLiquidityTest", "PoolSwapTest"].map(|name| published(name, &manager));
    let mut coins = [coin(&anvil), coin(&anvil)];
    coins.sort();
    for (token, spender) in coins
        .iter()
        .flat_map(|token| [(token, &funder), (token, &swapper)])
    {
        call(
            token,
            "approve(address,uint256)",
            &[spender, "1000000 ether"],
            0,
        );
    }
    call(
        &manager,
        "setProtocolFeeController(address)",
        &[&anvil.accounts[0]],
        0,
    );
    let initialize = |key: &str| {
        call(
            &manager,
            &format!("initialize({KEY},uint160)"),
            &[key, "79228162514264337593543950336"],
            0,
        )
    };
    for (first, fee, spacing, protocol_fees) in
        [(&*coins[0], 3000, 60, 0), (ZERO, 777, 1, 333 << 12 | 1000)]
    {
        let key = format!("({first},{},{fee},{spacing},{ZERO})", coins[1]);
        let wei = if first == ZERO { 10_u128.pow(20) } else { 0 };
        initialize(&key);
        call(
            &manager,
            &format!("setProtocolFee({KEY},uint24)"),
            &[&key, &protocol_fees.to_string()],
            0,
        );
        for (low, high) in [(-6000, 6000), (-60, 60), (60, 180), (-180, -60)] {
            let position = format!("({low},{high},33333333333333333333,{:#066x})", 0);
            call(
                &funder,
                &format!("modifyLiquidity({KEY},(int24,int24,int256,bytes32),bytes)"),
                &[&key, &position, "0x"],
                wei,
            );
        }
        let signature = format!("swap({KEY},(bool,int256,uint160),(bool,bool),bytes)");
        call(
            &swapper,
            &signature,
            &[
                &key,
                "(true,-12345678901234567,4295128740)",
                "(false,false)",
                "0x",
            ],
            wei,
        );
    }
    let project = project("map_singleton", "uniswap_v4");
    assert_exact(&project, &anvil, 12);

    initialize(&format!(
        "({},{},8388608,10,0x1000000000000000000000000000000000000000)",
        coins[0], coins[1]
    ));
    let run = project.run(&format!(
        "protocol full --initial-block 1 --rpc-url {}",
        anvil.url
    ));
    run.exits(3)
        .says("12 executed")
        .says("quote cannot run: ")
        .says("sets the fee");
}

#[test]
fn a_vault_is_quoted_to_the_wei_on_what_its_entry_points_reach() {
    let anvil = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let source = r#"import "@openzeppelin/contracts/token/ERC20/extensions/ERC4626.sol";
        contract Savings is ERC4626 {
            constructor(IERC20 asset) ERC20("Savings", "sUSD") ERC4626(asset) {}
            function _decimalsOffset() internal pure override returns (uint8) { return 3; }
        }"#;
    fs::write(folder.path().join("Savings.sol"), source).unwrap();
    let asset = coin(&anvil);
    let vault = deploy(
        &anvil,
        &code_in(&solidity::compile_folder(folder.path()).unwrap()["Savings"]),
        "address",
        &[&asset],
    );
    mine(
        &anvil,
        Tx::call(
            0,
            &asset,
            "approve(address,uint256)",
            &[&vault, "1000 ether"],
        )
        .unwrap(),
    );
    mine(
        &anvil,
        Tx::call(
            0,
            &vault,
            "deposit(uint256,address)",
            &["1000 ether", &anvil.accounts[1]],
        )
        .unwrap(),
    );
    mine(
        &anvil,
        Tx::call(
            0,
            &asset,
            "transfer(address,uint256)",
            &[&vault, "77777777777777777777"],
        )
        .unwrap(),
    );
    let project = project("map_vault", "erc4626");
    assert_exact(&project, &anvil, 6);

    project.write(
        "substreams.yaml",
        &project
            .read("substreams.yaml")
            .replace("params:\n", "params:\n  map_vault: fault=entry_point\n"),
    );
    let run = project.run(&format!(
        "protocol full --initial-block 1 --rpc-url {} --json",
        anvil.url
    ));
    assert_eq!(
        run.exits(1).says("account not initialised").json()["tests"][0]["stage"],
        json!("quote")
    );
}
