//! Loading, proving and storing headers and blocks.

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::B256;
use futures::future::join_all;

use super::{History, SegmentBlock};
use crate::{
    Block, BlockId, Encoding, Header, HistoryError, Missing,
    store::{Key, Record, Stored},
};

impl History {
    /// The newest block's number, or `None` offline.
    pub async fn head(&self) -> Result<Option<u64>, HistoryError> {
        let Some(source) = self.source() else {
            return Ok(None);
        };
        source.head().await.map(Some)
    }

    /// The node's current hash at this height, or `None` offline. The header is recorded, which
    /// ties a cassette to one history.
    pub async fn anchor(&self, number: u64) -> Result<Option<B256>, HistoryError> {
        let Some(source) = self.source() else {
            return Ok(None);
        };
        let header = source.header(number).await?;
        let hash = header.hash;
        self.record(|| Record::Header(Box::new(header)));
        Ok(Some(hash))
    }

    /// Checks that the node, if there is one, still has this block at its height.
    pub async fn confirm(&self, block: BlockId) -> Result<(), HistoryError> {
        match self.source() {
            Some(source) if source.header(block.number).await?.hash != block.hash => {
                Err(HistoryError::Replaced(block.number))
            }
            _ => Ok(()),
        }
    }

    async fn unproven_header(&self, number: u64) -> Result<Header, HistoryError> {
        if let Some(header) = self
            .0
            .cassette
            .as_ref()
            .map_or(Ok(None), |cassette| cassette.header(number))?
        {
            return Ok(header);
        }
        self.source_for(Missing::Block(number))?
            .header(number)
            .await
    }

    fn check_unaltered(
        &self,
        number: u64,
        proof: Result<(), HistoryError>,
    ) -> Result<(), HistoryError> {
        match &self.0.cassette {
            Some(cassette) => cassette.check_unaltered(number, proof),
            None => proof,
        }
    }

    /// A header, proven against its hash if the chain's encoding is known.
    pub async fn header(
        &self,
        number: u64,
        encoding: Option<&dyn Encoding>,
    ) -> Result<Header, HistoryError> {
        let header = self.unproven_header(number).await?;
        let proof = encoding
            .filter(|_| !header.is_placeholder())
            .map_or(Ok(()), |encoding| header.prove(encoding));
        self.check_unaltered(number, proof)?;
        self.record(|| Record::Header(Box::new(header.clone())));
        Ok(header)
    }

    /// One block with its receipts, for a caller that replays nothing. Only its gas total is
    /// checked; [`Block::prove`] does the rest.
    pub async fn block(&self, number: u64) -> Result<Arc<Block>, HistoryError> {
        let block = self
            .segment(number..=number, None)
            .await
            .pop()
            .unwrap_or(Err(HistoryError::NoSuchBlock(number)))?;
        self.keep(vec![block.clone()], false).await;
        Ok(block.block)
    }

    /// The number of the block that holds a transaction.
    pub async fn locate(&self, transaction: B256) -> Result<u64, HistoryError> {
        match self
            .0
            .cassette
            .as_ref()
            .map_or(Ok(None), |cassette| cassette.locate(transaction))?
        {
            Some(number) => Ok(number),
            None => {
                self.source_for(Missing::Transaction(transaction))?
                    .locate(transaction)
                    .await
            }
        }
    }

    /// Whether this block is not going to be fetched, so that nothing is gained by grouping it with
    /// others.
    pub fn needs_no_fetch(&self, number: u64) -> bool {
        self.0.source.is_none() || self.has_recorded(number)
    }

    pub(crate) fn has_recorded(&self, number: u64) -> bool {
        self.0
            .cassette
            .as_ref()
            .is_some_and(|cassette| cassette.has(Key::Block(number)))
    }

    /// Loads consecutive blocks, each proven against its hash and with what the store has of the
    /// state before it.
    pub async fn segment(
        &self,
        numbers: RangeInclusive<u64>,
        encoding: Option<&dyn Encoding>,
    ) -> Vec<Result<SegmentBlock, HistoryError>> {
        let mut cached = match self.0.cache.as_ref().zip(self.source()) {
            Some((cache, source)) => cache.segment(numbers.clone(), source, encoding).await,
            None => Default::default(),
        };
        let load = |number| {
            let cached = cached.remove(&number);
            async move {
                let stored = match &self.0.cassette {
                    Some(cassette) => cassette.stored(number)?,
                    None => cached.unwrap_or_default(),
                };
                self.complete(number, stored, encoding).await
            }
        };
        let mut blocks = join_all(numbers.map(load)).await;
        let witnesses = blocks
            .iter_mut()
            .flatten()
            .map(|block| &mut block.witness)
            .collect();
        match self.fill_in_code(witnesses).await {
            Ok(()) => blocks,
            Err(error) => blocks.iter().map(|_| Err(error.clone())).collect(),
        }
    }

    async fn complete(
        &self,
        number: u64,
        stored: Stored,
        encoding: Option<&dyn Encoding>,
    ) -> Result<SegmentBlock, HistoryError> {
        let is_new = stored.block.is_none();
        let block = match stored.block {
            Some(block) => block,
            None => Arc::new(
                self.source_for(Missing::Block(number))?
                    .block(number)
                    .await?,
            ),
        };
        self.check_unaltered(number, block.prove(encoding))?;
        Ok(SegmentBlock {
            block,
            witness: stored.witness,
            is_new,
        })
    }

    /// Stores blocks that the node has confirmed, with the state that they read. The cache takes
    /// only verified ones.
    pub async fn keep(&self, blocks: Vec<SegmentBlock>, is_verified: bool) {
        match &self.0.cache {
            Some(cache) if is_verified => {
                cache
                    .keep(
                        blocks
                            .into_iter()
                            .map(|kept| (kept.block, kept.witness))
                            .collect(),
                    )
                    .await
            }
            Some(_) => {}
            None => blocks.into_iter().for_each(
                |SegmentBlock {
                     block,
                     witness,
                     is_new,
                 }| {
                    // The block is written last, since a resumed recording takes it as the sign
                    // that its state is stored too.
                    self.keep_state(block.header.parent().number, witness);
                    if is_new {
                        self.record(|| Record::Block(block));
                    }
                },
            ),
        }
    }
}
