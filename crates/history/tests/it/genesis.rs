use chaintape_history::{Consensus, Genesis};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

#[test]
fn a_mistake_is_named() {
    for (text, cause) in [
        (r#"{"alloc": {}}"#, "no `chainId`"),
        (
            r#"{"chainId": 1, "londonBlock": -1}"#,
            "`londonBlock` must be a whole number",
        ),
        (
            r#"{"chainId": 1, "londonBlock": 1, "LondonBlock": 2}"#,
            "are the same key",
        ),
        (
            r#"{"config": {"chainId": 56, "parlia": {}}}"#,
            "`parlia` has rules that are not modelled",
        ),
        (
            r#"{"chainId": 1, "blobSchedule": {"cancun": {"max": 6}}}"#,
            "`blobSchedule.cancun` has no",
        ),
        ("{\n\"chainId\": 1,\n}", "line 3"),
    ] {
        let error = Genesis::parse(text).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..ProptestConfig::default() })]

    #[test]
    fn a_genesis_and_its_config_give_the_same_in_any_case_and_number_form(id: u64, block: u64, time: u64, cut: prop::sample::Index) {
        let config = json!({ "chainId": id, "londonBlock": block, "cancunTime": time, "pragueTime": null, "clique": {} });
        let genesis = Genesis::parse(&config.to_string()).unwrap();
        prop_assert_eq!(&genesis, &Genesis {
            chain_id: id,
            blocks: [("london".into(), block)].into(),
            times: [("cancun".into(), time)].into(),
            consensus: Some(Consensus::Clique),
            ..Genesis::default()
        });
        let other = json!({ "Config": { "chainID": format!("{id:#x}"), "LONDONBLOCK": block.to_string(), "cancuntime": time, "Clique": {} } });
        let text = format!("{other:#}").replace('\n', "\r\n");
        prop_assert_eq!(Genesis::parse(&text), Ok(genesis));
        prop_assert!(Genesis::parse(&text[..cut.index(text.len())]).is_err());
    }
}
