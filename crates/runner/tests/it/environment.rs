use chaintape_core::{Chain, RpcCall};
use chaintape_runner::{Mode, Setup, Stub, TestEnvironment, TestError};
use serde_json::json;

async fn start(setup: Setup) -> TestEnvironment {
    TestEnvironment::start(&setup).await.unwrap()
}

#[tokio::test]
async fn what_is_recorded_from_a_mock_replays_with_no_variable_set() {
    let mut node =
        start(Setup::in_mode(Chain::Ethereum, Mode::Mock).stub(Stub::rpc("eth_chainId", "0x2a")))
            .await;
    let folder = tempfile::tempdir().unwrap();
    let setup = |mode| Setup::in_mode(Chain::Ethereum, mode).cassette(folder.path().join("c.json"));
    for setup in [
        setup(Mode::Record).upstream(node.rpc_url().await.unwrap()),
        setup(Mode::Fixture).upstream("${NEVER_SET}"),
    ] {
        let environment = start(setup).await;
        assert_eq!(environment.history().chain_id().await.unwrap(), 42);
        environment.finish().await.unwrap();
    }
    assert_eq!(
        node.mock_server()
            .unwrap()
            .received_requests()
            .await
            .unwrap()
            .len(),
        1
    );
    node.finish().await.unwrap();

    let error = TestEnvironment::start(&setup(Mode::Live).upstream("${NEVER_SET}"))
        .await
        .unwrap_err();
    assert_eq!(
        error,
        TestError::Input(
            "this mode needs the variable NEVER_SET, which is not set; export it, or put it in .env".into()
        )
    );
}

#[tokio::test]
async fn a_request_that_nothing_answers_fails_the_test_even_if_it_is_swallowed() {
    let demo = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures/vault.vcr.json");
    for mode in [Mode::Fixture, Mode::Mock] {
        let environment = start(Setup::in_mode(Chain::Ethereum, mode).cassette(demo)).await;
        let _ = environment
            .client()
            .call(RpcCall::new("eth_gasPrice", json!([])))
            .await;
        assert!(
            environment
                .finish()
                .await
                .unwrap_err()
                .to_string()
                .contains("eth_gasPrice")
        );
    }
}
