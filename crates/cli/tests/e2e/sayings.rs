//! What a modern vault's scenarios need to say. Anvil and Cast give the expected signatures and states.

use std::{fs, process::Command};

use serde_json::json;
use xtask::{Anvil, Tx, calldata, tools};

use crate::{common::Project, shared};

const DEPOSIT: &str = "- {action: deposit, caller: alice, params: {amount: 100 USD}}\n";

fn vault_project() -> Project {
    let project = Project::new("");
    tools::copy_folder(
        &shared().path("cases/scenarios/unsayable"),
        &project.path(""),
    )
    .unwrap();
    project.write(
        "bindings.yaml",
        &format!(
            "enums: {{Status: [Open, Paused]}}\n{}",
            project.read("bindings.yaml")
        ),
    );
    project
}

fn cast(words: &[&str]) -> String {
    let output = Command::new(tools::foundry("cast"))
        .args(words)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn each_can_be_said_and_fails_one_unit_off() {
    let project = vault_project();
    for name in [
        "a.csv",
        "c.csv",
        "g.csv",
        "ev.yaml",
        "p_deploy.yaml",
        "p_encode.yaml",
        "p_keccak.yaml",
        "p_repeat.yaml",
        "p_store.yaml",
        "p_structnamed.yaml",
        "p_wild.yaml",
    ] {
        project.run(&format!("scenario {name}")).exits(0);
    }
    let configure = project.read("p_structnamed.yaml");
    let over = "- {action: deposit, caller: alice, params: {amount: 9000 USD}";
    // `@` is where the right and the wrong value go.
    for (name, text, right, wrong) in [
        ("a.csv", project.read("a.csv").replace(",,100 USD,", ",,@,"), "100 USD", "100.000001 USD"),
        ("c.csv", project.read("c.csv").replace("100,100", "100,@"), "100", "99.999999"),
        ("g.csv", project.read("g.csv").replace("assets: 100 USD", "assets: @"), "100 USD", "100.000001 USD"),
        ("t.csv", "Savings plan,2027\n\nAction,Caller,Give,Give usd (USD),Wait (days),Amount (USD),alice.cash (USD),expectEvents,Notes\ndeposit,alice,usd: 5 USD,,2,100,905,\"Transfer\nDeposit(alice, _, @, _)\",\"one, two,\nthree, four\"\n,alice,,1,,,906,,\n".into(), "100 USD", "100000001"),
        ("s.yaml", format!("actions:\n{DEPOSIT}{over}, expectRevert: 'OverCap(@ +/- 1 USD, _)'}}"), "9101 USD", "9101.000001 USD"),
        ("s.yaml", format!("actions:\n{DEPOSIT}{over}, expectRevert: {{OverCap: {{cap: '@'}}}}}}"), "5000 USD", "5000000001"),
        ("s.yaml", project.read("p_wild.yaml").replace("alice, _", "@, _"), "alice", "bob"),
        ("s.yaml", project.read("p_deploy.yaml") + "- {expect: {second.decimals(): '@'}, check: second != usd}", "6", "7"),
        ("s.yaml", project.read("p_keccak.yaml") + "- {expect: {'vault.hasRole(vault.MANAGER(), bob)': '@'}}", "true", "false"),
        ("s.yaml", project.read("p_encode.yaml").replace("{caller", "{wait: 9, expectChange: {vault.last(): '@'}, caller"), "9", "8"),
        ("s.yaml", project.read("p_repeat.yaml").replace("{repeat", "{expectChange: {vault.last(): '@'}, repeat"), "360 days", "360 days + 1"),
        ("s.yaml", "actions: [{store: {usd: {2: 7}}, expect: {usd.totalSupply(): '@'}}]".into(), "7", "8"),
        ("s.yaml", configure.replace("status: 1})\"", "status: Status.Paused})\", expectEvents: [Configured: {c: {status: 1, cap: '@'}}]"), "1", "2"),
        ("s.yaml", configure.clone() + "- expect: {vault.getConfig(): {treasury: bob, status: '@'}}", "Status.Paused", "Status.Open"),
        ("s.yaml", "actions: [{caller: alice, call: 'vault.depositWithPermit(1 USD, permit(usd, alice, vault, 1 USD))', expect: {alice.worth: '@'}}]".into(), "1 USD", "1.000001 USD"),
        ("s.yaml", "actions: [{caller: bob, call: 'usd.permit(permit(usd, alice, bob, 3, block.timestamp))', expect: {'usd.allowance(alice, bob)': '@'}}]".into(), "3", "4"),
    ] {
        for (value, code) in [(right, 0), (wrong, 1)] {
            project.write(name, &text.replace('@', value));
            project.run(&format!("scenario {name}")).exits(code);
        }
    }
    for (name, text, message) in [
        (
            "t.csv",
            "Call,Caller,alice.cash,Notes\nvault.accrue(),alice,,\"open\nvault.accrue(),alice,9 USD,\"x\"",
            "runs on",
        ),
        (
            "t.csv",
            "Action,Caller,check (USD)\naccrue,alice,alice.cash > 5000",
            "no one unit",
        ),
        (
            "t.csv",
            "Action;Caller;give\naccrue;alice;usd: 1.500 USD",
            "ambiguous",
        ),
        (
            "t.csv",
            "vault.accrue(),alice\nCall,Caller\nvault.accrue(),alice",
            "above the header",
        ),
        ("s.yaml", "actions: [{store: {vault: {}}}]", "has no value"),
        (
            "t.csv",
            "Action,Caller,Amuont (USD)\ndeposit,alice,1",
            "did you mean `amount`?",
        ),
        (
            "t.csv",
            "Action,Caller,Amount,alice.worth (ether)\ndeposit,alice,1,1",
            "but the value is in USD",
        ),
        (
            "s.yaml",
            "actions: [{caller: bob, call: 'usd.permit(permit(usd, bob, alice, 3))'}]",
            "has no key",
        ),
        (
            "s.yaml",
            "actions: [{caller: bob, call: 'vault.configure({cap: 1})'}]",
            "`rateBps` is missing",
        ),
    ] {
        project.write(name, text);
        let run = project.run(&format!("scenario {name}")).says(message);
        assert_ne!(run.code, 0);
    }
}

#[test]
fn a_permit_deposit_through_a_proxy_leaves_what_it_leaves_on_anvil() {
    let project = vault_project();
    let anvil = Anvil::start(&[]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let source = r#"import "@openzeppelin/contracts/proxy/ERC1967/ERC1967Proxy.sol";
        import "@openzeppelin/contracts/token/ERC20/extensions/ERC20Permit.sol";
        contract Dollar is ERC20Permit { constructor() ERC20("Dollar", "D") ERC20Permit("Dollar") { _mint(msg.sender, 1000); } }
        contract Safe {
            ERC20Permit public token;
            mapping(address => uint256) public held;
            function initialize(ERC20Permit own) external { token = own; }
            function deposit(uint256 amount, uint256 deadline, uint8 v, bytes32 r, bytes32 s) external virtual {
                token.permit(msg.sender, address(this), amount, deadline, v, r, s);
                token.transferFrom(msg.sender, address(this), amount);
                held[msg.sender] += amount;
            }
        }
        contract Closed is Safe { error Shut(); function deposit(uint256, uint256, uint8, bytes32, bytes32) external pure override { revert Shut(); } }"#;
    fs::write(folder.path().join("Safe.sol"), source).unwrap();
    let artifacts = xtask::solidity::compile_folder(folder.path()).unwrap();
    artifacts
        .iter()
        .for_each(|(name, text)| project.write(&format!("out/{name}.sol/{name}.json"), text));
    project.write("foundry.toml", "");
    let deploy = |name: &str, arguments: &[u8]| {
        let code = serde_json::from_str::<serde_json::Value>(&artifacts[name]).unwrap()["bytecode"]
            ["object"]
            .take();
        let data = format!(
            "{}{}",
            code.as_str().unwrap(),
            alloy_primitives::hex::encode(arguments)
        );
        anvil
            .mine(&[Tx {
                data,
                ..Tx::default()
            }])
            .unwrap()[0]["contractAddress"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let alice = &anvil.accounts[0];
    let token = deploy("Dollar", &[]);
    let logic = deploy("Safe", &[]);
    let initialize = cast(&["calldata", "initialize(address)", &token]);
    let proxy = deploy(
        "ERC1967Proxy",
        &calldata("f(address,bytes)", &[&logic, &initialize]).unwrap()[4..],
    );
    let fields = |list: &str| {
        json!(Vec::from_iter(
            list.split(',').map(|own| own
                .split_once(' ')
                .map(|(kind, name)| json!({ "type": kind, "name": name })))
        ))
    };
    let permit = "address owner,address spender,uint256 value,uint256 nonce,uint256 deadline";
    let data = json!({
        "types": { "EIP712Domain": fields("string name,string version,uint256 chainId,address verifyingContract"), "Permit": fields(permit) },
        "primaryType": "Permit",
        "domain": { "name": "Dollar", "version": "1", "chainId": 31337, "verifyingContract": token },
        "message": { "owner": alice, "spender": proxy, "value": 400, "nonce": 0, "deadline": 2_000_000_000 },
    });
    let signature = anvil
        .rpc("eth_signTypedData_v4", json!([alice, data]))
        .unwrap();
    let signature = signature.as_str().unwrap();
    let r = &signature[..66];
    let s = format!("0x{}", &signature[66..130]);
    let v = format!("0x{}", &signature[130..]);
    let deposit = Tx::call(
        0,
        &proxy,
        "deposit(uint256,uint256,uint8,bytes32,bytes32)",
        &["400", "2000000000", &v, r, &s],
    );
    assert_eq!(anvil.mine(&[deposit.unwrap()]).unwrap()[0]["status"], "0x1");
    let read = |to: &str, function: &str, who: &str| {
        cast(&[
            "call",
            to,
            &format!("{function}(address)"),
            who,
            "--rpc-url",
            &anvil.url,
        ])
    };
    let held = read(&proxy, "held", alice);
    let nonce = read(&token, "nonces", alice);
    let balance = read(&token, "balanceOf", &proxy);
    let message = format!(
        "\"Permit({permit})\", {{owner: caller, spender: safe, value: 400, nonce: 0, deadline: 2e9}}"
    );
    let scenario = format!(
        r#"bindings:
  actors: {{ deployer: {{ address: "{alice}" }} }}
  contracts:
    token: {{ artifact: Dollar }}
    logic: {{ artifact: Safe }}
    safe: {{ artifact: ERC1967Proxy, abi: Safe, args: [logic, "abi.encodeCall(logic.initialize, (token))"] }}
actions:
  - caller: deployer
    check:
      - bytes(sign(caller, eip712(token, {message}))) == {signature}
      - 'sign(caller, eip712({{name: "Dollar", version: "1", chainId: 31337, verifyingContract: token}}, {message})).r == {r}'
  - caller: deployer
    call: safe.deposit(400, permit(token, caller, safe, 400, 2e9))
    expect: {{ safe.held(caller): {held}, token.nonces(caller): {nonce}, token.balanceOf(safe): {balance} }}
    check: safe == {proxy}
  - upgrade: {{ logic: Closed }}
  - {{ caller: deployer, call: 'safe.deposit(1, permit(token, caller, safe, 1))', expectRevert: Shut() }}
  - expect: {{ safe.held(deployer): 400 }}
"#
    );
    project.write(
        "permit.yaml",
        &scenario.replace("      - bytes(", "      - >-\n        bytes("),
    );
    project.run("scenario permit.yaml").exits(0);
    project
        .run("scenario permit.yaml --override logic=Safe")
        .exits(2)
        .says("would undo --override");
    project.write(
        "permit.yaml",
        project
            .read("permit.yaml")
            .split("  - upgrade")
            .next()
            .unwrap(),
    );
    for target in ["logic", &logic] {
        project
            .run(&format!("scenario permit.yaml --override {target}=Closed"))
            .exits(1)
            .says("Shut()");
    }
    project
        .run("scenario permit.yaml --override logik=Closed")
        .exits(2)
        .says("did you mean `logic`?");
}
