//! `pad-cassette FILE BLOCK` fills a cassette to a gigabyte with copies of that block and its state, under other numbers
//! and transaction hashes. The copies prove nothing, but the index is as large as that of so many real blocks.

use std::{env, fs, iter, sync::Arc};

use alloy_primitives::keccak256;
use anyhow::{Context, Result};

use chaintape_history::{Cassette, History, Node, SegmentBlock};
use chaintape_vcr::Player;

const BYTES: u64 = 1_000_000_000;

#[tokio::main]
async fn main() -> Result<()> {
    let (path, number) = env::args()
        .nth(1)
        .zip(env::args().nth(2))
        .context("usage: pad-cassette FILE BLOCK")?;
    let number: u64 = number.parse()?;
    let cassette = Arc::new(
        Cassette::open(&path)?
            .context("it holds no history")?
            .record(false)?,
    );
    let history = History::recording(
        Arc::new(Node::new(Arc::new(Player::new(&path, Default::default())))),
        cassette.clone(),
    );
    let original = history
        .segment(number..=number, None)
        .await
        .pop()
        .context("it lacks the block")??;
    let partial = format!("{path}.history.partial");
    for copy in (1..).take_while(|_| fs::metadata(&partial).map_or(0, |file| file.len()) < BYTES) {
        let mut block = (*original.block).clone();
        block.header.number = number + 1 + copy;
        for (tx, _) in &mut block.transactions {
            tx.hash = keccak256([&tx.hash[..], &copy.to_be_bytes()].concat());
        }
        history
            .keep(
                vec![SegmentBlock {
                    block: Arc::new(block),
                    is_new: true,
                    ..original.clone()
                }],
                true,
            )
            .await;
    }
    cassette.save(iter::empty())?;
    Ok(cassette.discard()?)
}
