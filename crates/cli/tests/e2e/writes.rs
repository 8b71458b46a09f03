//! A suite that sends transactions, replayed in every subset and order. Anvil says what each must give.

use std::path::Path;

use serde_json::{Value, json};
use xtask::{Anvil, Server};

use crate::common::{line, word};

const PAYEE: &str = "0x00000000000000000000000000000000000a11ce";
const SENDER: &str = "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266";
const STRANGER: &str = "0x0000000000000000000000000000000000000b0b";
const TESTS: usize = 4;

/// What one test sees. With `is_isolated` it reverts what it has done.
fn play(node: &Server, test: usize, is_isolated: bool) -> Vec<Value> {
    let ask = |method, params| node.rpc(method, params).unwrap_or(json!("error"));
    let balance = || ask("eth_getBalance", json!([PAYEE, "latest"]));
    let pay = |from, wei| {
        let hash = ask(
            "eth_sendTransaction",
            json!([{ "from": from, "to": PAYEE, "value": wei }]),
        );
        // Anvil mines a moment after it has answered.
        while hash != "error" && ask("eth_getTransactionReceipt", json!([hash])).is_null() {}
        json!(hash != "error")
    };
    let snapshot = is_isolated.then(|| ask("evm_snapshot", json!([])));
    let seen = match test {
        0 => vec![balance()],
        1 => vec![balance(), pay(SENDER, "0x1"), balance(), balance()],
        2 => {
            let filter = ask("eth_newBlockFilter", json!([]));
            let paid = [
                ask("anvil_impersonateAccount", json!([STRANGER])),
                pay(SENDER, "0x2"),
            ];
            let blocks = || {
                json!(
                    ask("eth_getFilterChanges", json!([filter]))
                        .as_array()
                        .map(Vec::len)
                )
            };
            [&paid[..], &[balance(), blocks(), blocks()]].concat()
        }
        _ => vec![
            ask("anvil_setBalance", json!([STRANGER, "0xffffffffffffffff"])),
            pay(STRANGER, "0x4"),
            balance(),
        ],
    };
    seen.into_iter()
        .chain(snapshot.map(|id| ask("evm_revert", json!([id]))))
        .collect()
}

fn anvil() -> Anvil {
    let anvil = Anvil::start(&[]).unwrap();
    anvil.rpc("evm_setAutomine", json!([true])).unwrap();
    anvil
}

fn play_all(node: &Server, order: &[usize], is_isolated: bool) -> Vec<Vec<Value>> {
    order
        .iter()
        .map(|&test| play(node, test, is_isolated))
        .collect()
}

fn through(
    mode: &str,
    cassette: &Path,
    order: &[usize],
    is_isolated: bool,
) -> (Vec<Vec<Value>>, Option<i32>) {
    let mut command = line(&format!("vcr {mode} --cassette {}", word(cassette)));
    let proxy = Server::start(command.stderr(std::process::Stdio::null())).unwrap();
    (
        play_all(&proxy, order, is_isolated),
        proxy.stop("TERM").unwrap().code(),
    )
}

#[test]
fn any_subset_or_order_gives_the_live_answers_or_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let all = Vec::from_iter(0..TESTS);
    let pairs = (0..TESTS * TESTS).map(|pair| vec![pair / TESTS, pair % TESTS]);
    let orders: Vec<_> = (0..TESTS)
        .map(|test| vec![test])
        .chain(pairs)
        .chain([all.clone(), vec![2, 1, 0]])
        .collect();
    for is_isolated in [false, true] {
        let cassette = folder.path().join(format!("{is_isolated}.json"));
        let node = anvil();
        assert_eq!(
            through(
                &format!("record --upstream {}", node.url),
                &cassette,
                &all,
                is_isolated
            )
            .1,
            Some(0)
        );
        let mut replayed = Vec::new();
        for order in &orders {
            match through("replay", &cassette, order, is_isolated) {
                (seen, Some(0)) => {
                    assert_eq!(
                        seen,
                        play_all(&anvil(), replayed.push_mut(order.clone()), is_isolated),
                        "{order:?}"
                    )
                }
                (_, code) => assert_eq!(code, Some(4)),
            }
        }
        assert!(replayed.contains(&all) && replayed.contains(&vec![1]));
        assert_eq!(replayed.contains(&vec![2]), is_isolated);
        // It passes in the suite only because an earlier test has left the stranger impersonated.
        assert!(!replayed.contains(&vec![3]));
    }
}

#[test]
fn two_names_of_one_node_share_its_writes_and_a_write_may_wait_for_another() {
    let folder = tempfile::tempdir().unwrap();
    let node = Anvil::start(&[]).unwrap();
    let start = |mode: &str| {
        let mut command = line(&format!(
            "vcr {mode} --cassette {}",
            word(folder.path().join("c.json"))
        ));
        Server::start(command.stderr(std::process::Stdio::null())).unwrap()
    };
    let balance = |proxy: &Server| {
        let call = json!({ "id": 1, "jsonrpc": "2.0", "method": "eth_getBalance", "params": [PAYEE, "latest"] });
        let mut reply = ureq::post(format!("{}/@other", proxy.url))
            .send_json(call)
            .unwrap();
        reply.body_mut().read_json::<Value>().unwrap()["result"].take()
    };
    let pay = |proxy: &Server| {
        std::thread::scope(|scope| {
            let payment = json!([{ "from": SENDER, "to": PAYEE, "value": "0x5" }]);
            let sending = scope.spawn(|| proxy.rpc("eth_sendTransactionSync", payment).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(500));
            proxy.rpc("evm_mine", json!([])).unwrap();
            assert_eq!(sending.join().unwrap()["status"], "0x1");
        })
    };
    let recording = start(&format!(
        "record --upstream {0} --upstream other={0}",
        node.url
    ));
    assert_eq!(
        (balance(&recording), pay(&recording), balance(&recording)),
        (json!("0x0"), (), json!("0x5"))
    );
    assert!(recording.stop("TERM").unwrap().success());
    let replay = start("replay");
    assert_eq!([balance(&replay), balance(&replay)], ["0x0"; 2]);
    pay(&replay);
    assert_eq!(balance(&replay), "0x5");
}
