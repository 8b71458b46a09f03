use std::{fs, iter, path::Path, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use chaintape_core::{HttpRequest, HttpResponse, RpcCall, RpcResult, Transport, TransportError};
use chaintape_history::{Cassette, History, Node, Record, StateKey, StateValue, Witness};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{records_of, vault_blocks, vault_tape};

#[derive(Debug)]
struct Unused;

#[async_trait::async_trait]
impl Transport for Unused {
    async fn batch(&self, _: &[RpcCall]) -> Vec<RpcResult> {
        unreachable!()
    }

    async fn http(&self, _: &HttpRequest) -> Result<HttpResponse, TransportError> {
        unreachable!()
    }
}

fn recording(path: &Path, resume: bool) -> (Arc<Cassette>, History) {
    let cassette = Arc::new(Cassette::empty(path).record(resume).unwrap());
    (
        cassette.clone(),
        History::recording(Arc::new(Node::new(Arc::new(Unused))), cassette),
    )
}

fn witness(values: &[(StateKey, StateValue)]) -> Witness {
    Witness {
        values: values.iter().cloned().collect(),
        ..Witness::default()
    }
}

fn values() -> impl Strategy<Value = Vec<(StateKey, StateValue)>> {
    let word = || any::<[u64; 4]>().prop_map(U256::from_limbs);
    let address = || any::<[u8; 20]>().prop_map(Address::from);
    let account = (word(), 0..2u64, prop::collection::vec(any::<u8>(), 0..3));
    let account = account.prop_map(|(balance, nonce, code)| {
        StateValue::account(balance >> (256 * nonce), 0, code.into())
    });
    let value = prop_oneof![
        (address().prop_map(StateKey::Account), account),
        (
            address().prop_map(StateKey::Nonce),
            word().prop_map(StateValue::Word)
        ),
        (
            (address(), word()).prop_map(|(address, slot)| StateKey::Slot(address, slot)),
            word().prop_map(StateValue::Word)
        ),
        (
            any::<u64>().prop_map(StateKey::BlockHash),
            word().prop_map(StateValue::Word)
        ),
    ];
    prop::collection::vec(value, 1..20)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn state_comes_back_from_every_form_and_its_order_changes_no_byte(first in values(), second in values(), name in "a\\.(tape|json|json\\.zst|zst)") {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        let files = [[&first, &second], [&second, &first]].map(|parts| {
            let (cassette, history) = recording(&path, false);
            parts.iter().for_each(|part| history.keep_state(7, witness(part)));
            cassette.save(iter::empty()).unwrap();
            fs::read(&path).unwrap()
        });
        prop_assert!(files[0] == files[1]);
        let history = History::offline(Arc::new(Cassette::open(&path)?.unwrap()));
        let read = futures::executor::block_on(history.witness(7))?;
        prop_assert_eq!(read, witness(&[first, second].concat()));
    }

    #[test]
    fn a_packed_file_with_any_bit_changed_or_cut_anywhere_is_refused_by_name(place: prop::sample::Index, bit in 0..8u8, is_cut: bool) {
        let mut bytes = fs::read(vault_tape())?;
        // Without its heading it is no cassette of history, and the reader of traffic refuses it.
        let place = 19 + place.index(bytes.len() - 19);
        if is_cut { bytes.truncate(place) } else { bytes[place] ^= 1 << bit }
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("hurt.tape"), bytes)?;
        let error = Cassette::open(folder.path().join("hurt.tape")).unwrap_err().to_string();
        prop_assert!(error.contains("hurt.tape is not a valid cassette"), "{}", error);
    }
}

/// The vault's cassette, written again under this name.
fn rewritten(path: &Path) {
    fs::copy(vault_tape(), path).unwrap();
    Cassette::open(path)
        .unwrap()
        .unwrap()
        .save(iter::empty())
        .unwrap();
}

#[tokio::test]
async fn both_forms_hold_the_same_records_and_find_every_transaction() {
    let folder = tempfile::tempdir().unwrap();
    let packed = records_of(&Cassette::open(vault_tape()).unwrap().unwrap());
    for name in ["a.tape", "a.JSON", "a.json.zst"] {
        let path = folder.path().join(name);
        rewritten(&path);
        let cassette = Cassette::open(&path).unwrap().unwrap();
        assert_eq!(records_of(&cassette), packed);
        let history = History::offline(Arc::new(cassette));
        for block in vault_blocks() {
            for (tx, _) in &block.transactions {
                assert_eq!(history.locate(tx.hash).await, Ok(block.header.number));
            }
        }
        assert!(history.locate(B256::ZERO).await.unwrap_err().is_miss());
    }
    assert_eq!(
        fs::read(folder.path().join("a.tape")).unwrap(),
        fs::read(vault_tape()).unwrap()
    );
}

#[tokio::test]
async fn json_reads_in_any_layout_but_not_with_another_value() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.json");
    rewritten(&path);
    let records = records_of(&Cassette::open(&path).unwrap().unwrap());
    let text = fs::read_to_string(&path).unwrap();
    let open = |text: String| {
        fs::write(&path, text)
            .map(|()| Cassette::open(&path))
            .unwrap()
    };
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(&text).unwrap())
            .unwrap();
    assert_eq!(
        records_of(
            &open(format!("\u{feff}{}", pretty.replace('\n', "\r\n")))
                .unwrap()
                .unwrap()
        ),
        records
    );

    let refusal = |text| open(text).unwrap_err().to_string();
    assert!(
        refusal(text.replacen(r#""balance":"0x"#, r#""balance":"0x1"#, 1))
            .contains("does not match its checksum")
    );
    assert!(
        refusal(text[..text.len() / 2].into())
            .contains("a.json is not a valid cassette: it ends early")
    );
    assert!(
        refusal(text.replacen(r#""version":2"#, r#""version":3"#, 1))
            .contains("upgrade it to read version 3")
    );
    // No root commits to a sender, so only the checksum can tell.
    let sender = format!(
        r#""from":"{:#x}""#,
        vault_blocks()[0].transactions[0].0.from
    );
    let forged = open(text.replacen(&sender, &format!(r#""from":"{:#x}""#, Address::ZERO), 1))
        .unwrap()
        .unwrap();
    assert!(
        History::offline(Arc::new(forged))
            .block(4)
            .await
            .unwrap_err()
            .to_string()
            .contains("a.json is damaged")
    );
}

#[tokio::test]
async fn an_index_of_many_pages_finds_each_record_and_a_cut_recording_is_continued() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tape");
    let state = |after: u64| {
        witness(&[(
            StateKey::BlockHash(after),
            StateValue::Word(U256::from(after)),
        )])
    };
    let (_, history) = recording(&path, false);
    (0..3000).for_each(|after| history.keep_state(2 * after, state(after)));
    let partial = folder.path().join("a.tape.history.partial");
    let file = fs::File::options().write(true).open(&partial).unwrap();
    file.set_len(file.metadata().unwrap().len() - 3).unwrap();

    let (cassette, history) = recording(&path, true);
    history.keep_idle(Address::ZERO, &[(5, 6), (9, 9)]);
    history.keep_idle(Address::ZERO, &[(7, 7)]);
    cassette
        .save(iter::empty())
        .and_then(|_| cassette.discard())
        .unwrap();
    assert!(!partial.exists());
    let cassette = Cassette::open(&path).unwrap().unwrap();
    assert_eq!(
        records_of(&cassette).pop(),
        Some(Record::Idle {
            target: Address::ZERO,
            blocks: vec![(5, 7), (9, 9)]
        })
    );
    let history = History::offline(Arc::new(cassette));
    for after in 0..6000 {
        let expected = if after % 2 == 0 && after < 5998 {
            state(after / 2)
        } else {
            Witness::default()
        };
        assert_eq!(history.witness(after).await.unwrap(), expected);
    }
}
