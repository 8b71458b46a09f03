//! Tests that secrets are redacted, and that nothing else is.

use base64::{Engine, engine::general_purpose::STANDARD};
use chaintape_core::Endpoint;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_key_is_hidden_wherever_it_is_and_however_it_is_echoed(key in "Zq[A-Za-z0-9_/+=-]{8,40}Z", place in 0..5usize) {
        let encoded = utf8_percent_encode(&key, NON_ALPHANUMERIC).to_string();
        let url = [
            format!("https://node.example/v2/{encoded}"),
            format!("https://node.example/{encoded}/"),
            format!("https://node.example/ogrpc?network=ethereum&dkey={encoded}"),
            format!("https://user:{encoded}@node.example"),
            "https://node.example".into(),
        ];
        let mut endpoint: Endpoint = url[place].parse().unwrap();
        if place == 4 {
            endpoint = endpoint.with_header(&format!("Authorization: Bearer {key}")).unwrap();
        }
        prop_assert_eq!(format!("{endpoint} {endpoint:?}"), "https://node.example Endpoint(https://node.example)");
        let secrets = endpoint.secrets();
        let base64 = STANDARD.encode(&key).replace('=', "");
        for echo in [&key, &encoded, &encoded.replace('%', "%25"), &key.replace('/', "\\/"), &base64] {
            let text = format!("at ethereum/v2/{echo}?");
            prop_assert_eq!(secrets.scrub_message(&text), "at ethereum/v2/[redacted]?");
            prop_assert_eq!(&*secrets.scrub_data(text.as_bytes()), b"at ethereum/v2/[redacted]?");
        }
    }
}

#[test]
fn data_that_only_resembles_a_key_is_left_alone() {
    let endpoint: Endpoint = "https://node.example/ethereum-mainnet/uniswap-v3/abc/608060405"
        .parse()
        .unwrap();
    let secrets = endpoint
        .with_header("Accept: application/json")
        .unwrap()
        .secrets();
    let data = br#"{"network":"ethereum-mainnet","name":"abc","dex":"uniswap-v3","type":"application/json","code":"0x6080604052"}"#;
    assert_eq!(&*secrets.scrub_data(data), data);
    assert_eq!(
        secrets.scrub_message("keys abc, 608060405 in abcd"),
        "keys [redacted], [redacted] in abcd"
    );
}

#[test]
fn basic_authentication_is_hidden_as_it_is_sent() {
    let secrets = "https://Aladdin:open%20sesame@node.example"
        .parse::<Endpoint>()
        .unwrap()
        .secrets();
    assert_eq!(
        secrets.scrub_message("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
        "Basic [redacted]=="
    );
}

#[test]
fn a_bad_url_is_not_repeated() {
    for url in [
        "ftp://node.example/SECRET",
        "node.example/SECRET",
        "https://node.example:99999/SECRET",
    ] {
        assert!(
            !url.parse::<Endpoint>()
                .unwrap_err()
                .to_string()
                .contains("SECRET")
        );
    }
}

#[test]
fn a_variable_gives_up_its_key_and_nothing_else() {
    let address = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48";
    for (name, value, shown) in [
        (
            "WS_RPC_URL",
            "wss://node.example/v2/CANARY-1",
            "wss://node.example/v2/[redacted]",
        ),
        (
            "ALCHEMY_URL",
            "https://node.example/v2/Zq81x0CANARYx81Lm0pQ",
            "https://node.example/v2/[redacted]",
        ),
        (
            "DATABASE_URL",
            "postgres://ci:CANARY%2F1@db/tests",
            "postgres://ci:[redacted]@db/tests",
        ),
        (
            "DOCS_URL",
            "https://docs.example/Getting-Started",
            "https://docs.example/Getting-Started",
        ),
        ("GITHUB_TOKEN", "ghp_CANARY1", "[redacted]"),
        (
            "PRIVATE_KEY",
            &format!("0x{}", "a1".repeat(32)),
            "[redacted]",
        ),
        ("INFLUX_TOKEN", "correct-horse-battery", "[redacted]"),
        (
            "RPC_URL",
            "https://node.example/?token=correct-horse",
            "https://node.example/?token=[redacted]",
        ),
        ("SELL_TOKEN", "0x2::sui::SUI", "0x2::sui::SUI"),
        ("POOL_KEY", "usdc-weth-500", "usdc-weth-500"),
        ("USDC_TOKEN", address, address),
        ("OWNER_PUBLIC_KEY", address, address),
    ] {
        let mut secrets = chaintape_core::Secrets::default();
        secrets.add_variable(name, value);
        assert_eq!(
            String::from_utf8_lossy(&secrets.scrub_data(value.as_bytes())),
            shown,
            "{name}"
        );
    }
}

#[test]
fn a_wallets_secret_is_hidden_under_any_usual_name_and_in_any_form() {
    let key = "4c0883a69102937d6231471b5dbb6204fe5129617082792ae468d01a3f362318";
    let number = alloy_primitives::U256::from_str_radix(key, 16).unwrap();
    let words = "legal winner thank year wave sausage worth useful legal winner thank yellow";
    let output = format!("0x{key} {key} {} {number} {words}", key.to_uppercase());
    let scrubbed = |add: &dyn Fn(&mut chaintape_core::Secrets)| {
        let mut secrets = chaintape_core::Secrets::default();
        add(&mut secrets);
        secrets.scrub_message(&output)
    };
    let has_no_key =
        |text: String| !text.to_lowercase().contains(key) && !text.contains(&number.to_string());
    for name in [
        "PRIVATE_KEY",
        "PK",
        "deployer_pk",
        "PRIVATE_KEY_2",
        "PRIVKEY",
        "DEPLOYER",
        "ACCOUNTS",
        "ETH_SECRET",
    ] {
        for value in [
            key.into(),
            format!("0x{key}"),
            format!("0x{:064},0x{key}", 1),
        ] {
            assert!(
                has_no_key(scrubbed(&|secrets| secrets.add_variable(name, &value))),
                "{name}={value}"
            );
        }
    }
    for name in ["MNEMONIC", "SEED_PHRASE", "WORDS"] {
        assert!(
            !scrubbed(&|secrets| secrets.add_variable(name, words)).contains("sausage"),
            "{name}"
        );
    }
    for name in ["TX_HASH", "ADMIN_ROLE", "FOUNDRY_FUZZ_SEED"] {
        assert_eq!(
            scrubbed(&|secrets| secrets.add_variable(name, &format!("0x{key}"))),
            output
        );
    }
    for command in [
        vec![
            "cast".into(),
            "--private-key".into(),
            key.into(),
            "--mnemonic".into(),
            words.into(),
        ],
        vec![
            "sh".into(),
            "-c".into(),
            format!("MNEMONIC='{words}' cast send --private-key=0x{key}"),
        ],
    ] {
        let text = scrubbed(&|secrets| secrets.add_command(&command));
        assert!(!text.contains("sausage") && has_no_key(text), "{command:?}");
    }
}

#[test]
fn any_key_of_a_private_file_or_after_a_short_flag_is_hidden_and_what_is_named_as_public_is_not() {
    let key = format!("0x{}", "4c".repeat(32));
    let other = format!("0x{}", "5d".repeat(32));
    let explorers = "ABCDEFGHJKLMNPQRSTUVWXYZ123456789A";
    let nodes = "a1B2c3D4e5F6g7H8";
    let url = format!("http://localhost/v2/{nodes}");
    for (name, value, shown, is_hidden) in [
        ("POOL_ADMIN", &*key, &*key, true),
        ("ETHERSCAN", explorers, explorers, true),
        ("MAINNET", &url, nodes, true),
        ("DB_PASS", "hunter2hunter2", "hunter2hunter2", true),
        ("EXPLOIT_TX", &key, &key, false),
        ("PK_COUNT", "10000000", "10000000", false),
        (
            "NETWORK_NAME",
            "arbitrumSepoliaTestnet1",
            "arbitrumSepoliaTestnet1",
            false,
        ),
    ] {
        let mut secrets = chaintape_core::Secrets::default();
        secrets.add_private_variable(name, value);
        assert_eq!(secrets.scrub_message(shown) != shown, is_hidden, "{name}");
    }
    for (command, hidden) in [
        (
            format!("forge script --private-keys {key} {other}"),
            &*other,
        ),
        (format!("cast wallet address {key}"), &key),
        (format!("cast call -r {url}"), nodes),
        (format!("cast source -e {explorers}"), explorers),
        ("curl -u bob:hunter2hunter2".into(), "hunter2hunter2"),
    ] {
        let mut secrets = chaintape_core::Secrets::default();
        secrets.add_command(std::slice::from_ref(&command));
        assert_ne!(secrets.scrub_message(hidden), hidden, "{command}");
    }
}
