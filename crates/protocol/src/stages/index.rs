//! The index stage: feeding blocks to the indexer, and its output to the store.
//!
//! Changes are committed with a checkpoint about once a second. A full test names its index by
//! everything that its content depends on, and resumes from the checkpoint if that block is still
//! on the chain. Any other test uses a temporary index.

use std::{
    mem,
    num::NonZeroUsize,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::keccak256;
use chaintape_core::Span;
use chaintape_evm::{ReplayOptions, Replayer, view};
use chaintape_history::Header;
use futures::{StreamExt, TryFutureExt, stream};
use tokio::runtime::Handle;

use super::{Run, wait};
use crate::{
    Checkpoint, EthCall, IndexError, IndexValues, Indexer, Report, blocks, chain::ForkedChain,
    indexed::Indexed, pending::Pending, report::StageError,
};

/// How often changes are committed, which is the most work that an interruption loses.
const COMMIT_EVERY: Duration = Duration::from_secs(1);

impl Run {
    /// Indexes the test's blocks. Returns the first and the last block's headers, and the stored
    /// index.
    pub(super) fn index(
        &self,
        chain_id: u64,
        indexer: &mut dyn Indexer,
        report: &mut Report,
    ) -> Result<(Header, Header, Indexed), StageError> {
        let history = &self.options.history;
        let store = &self.options.store;
        let head = wait(self.options.history.head())?;
        let first = self
            .test
            .start_block
            .unwrap_or_else(|| indexer.initial_block());
        let last = self.test.stop_block.or(head).ok_or_else(|| {
            StageError::invalid("a cassette has no newest block; give --stop-block")
        })?;
        if let Some(head) = head.filter(|head| *head < last.max(first)) {
            return Err(StageError::incomplete(format!(
                "the node's newest block is {head}, not yet {}; check the blocks and the chain",
                last.max(first)
            )));
        } else if last < first {
            return Err(StageError::invalid(format!(
                "the first block ({first}) is after the last ({last})"
            )));
        }
        report.blocks = Some([first, last]);
        let options = ReplayOptions {
            hardfork: self.options.hardfork,
            threads: NonZeroUsize::new(self.options.threads),
            receipts_only: self.test.logs_only,
            ..ReplayOptions::default()
        };
        let replayer = wait(
            Replayer::plan(history.clone(), &Span::Blocks(first..=last), &options).map_err(
                |coverage| {
                    coverage
                        .gaps
                        .iter()
                        .map(ToString::to_string)
                        .collect::<String>()
                },
            ),
        )?;
        let first_header = self.header(&replayer, first)?;
        let kept = if self.test.is_full && self.options.resumes {
            let inputs = (
                indexer.fingerprint(),
                self.test.start_block,
                self.test.logs_only,
                &self.file.type_names,
            );
            // The first block tells apart chains that share an id. The 1 is the version of what an index holds.
            let name = format!(
                "1/{:x}",
                keccak256(format!("{inputs:?} {chain_id} {}", first_header.hash))
            );
            // An index that is past the last block may have taken hours to build, so it is left for
            // a later run.
            let is_ahead = wait(store.load(&name))?.is_some_and(|(at, _)| {
                at.number > last && head.is_some_and(|head| at.number <= head)
            });
            (!is_ahead).then_some(name)
        } else {
            None
        };
        let is_kept = kept.is_some();
        let name = kept.unwrap_or_else(|| {
            format!(
                "temporary/{:032x}",
                fastrand::u128(..) ^ u128::from(std::process::id())
            )
        });
        let filled = self
            .fill(&name, &replayer, indexer, report)
            .and_then(|()| wait(store.load(&name)));
        if !is_kept {
            wait(store.clear(&name))?;
        }
        let stored = filled?;
        let header = self.header(&replayer, last)?;
        let stored = stored.filter(|(checkpoint, _)| checkpoint.hash == header.hash);
        let (_, values) = stored.ok_or_else(|| {
            StageError::incomplete(format!(
                "the index is not at block {last}, after a reorg or another run; run again"
            ))
        })?;
        Ok((first_header, header, Indexed(values)))
    }

    fn header(&self, replayer: &Replayer, number: u64) -> Result<Header, StageError> {
        wait(
            self.options
                .history
                .header(number, replayer.profile().encoding()),
        )
    }

    /// Loads the index if the run can resume from its checkpoint, and clears it otherwise.
    fn resume(
        &self,
        name: &str,
        replayer: &Replayer,
    ) -> Result<Option<(Checkpoint, IndexValues)>, StageError> {
        let Some((checkpoint, values)) = wait(self.options.store.load(name))? else {
            return Ok(None);
        };
        if checkpoint.number <= *replayer.blocks.end()
            && self.header(replayer, checkpoint.number)?.hash == checkpoint.hash
        {
            return Ok(Some((checkpoint, values)));
        }
        wait(self.options.store.clear(name)).map(|()| None)
    }

    /// Indexes the blocks that the index `name` lacks, and commits their changes.
    fn fill(
        &self,
        name: &str,
        replayer: &Replayer,
        indexer: &mut dyn Indexer,
        report: &mut Report,
    ) -> Result<(), StageError> {
        let options = &self.options;
        let (first, last) = replayer.blocks.clone().into_inner();
        let (mut stored, saved) = self.resume(name, replayer)?.unzip();
        let saved = saved.unwrap_or_default();
        indexer.begin(self.test.start_block, &saved);
        let mut pending = Pending::after(&saved);
        drop(saved);
        report.resumed_after = stored.map(|checkpoint| checkpoint.number);
        let next = report
            .resumed_after
            .map_or(first, |number| number.saturating_add(1));
        let mut blocks = replayer.stream_of(stream::iter(next..=last), Arc::new(blocks::Tracer));
        let mut previous = stored;
        let mut committed_at = Instant::now();
        while let Some(result) = Handle::current().block_on(blocks.next()) {
            let (header, block) = self
                .check_cancelled()
                .and(blocks::build(result, !self.test.logs_only).map_err(StageError::incomplete))?;
            let number = header.number;
            let here = Checkpoint {
                number,
                hash: header.hash,
            };
            if previous
                .replace(here)
                .is_some_and(|previous| previous.hash != header.parent_hash)
            {
                return Err(StageError::incomplete(format!(
                    "block {number} does not follow the one before it (a reorg); run again"
                )));
            }
            let changes = indexer
                .index(&block, self.eth_call(replayer.chain_id, &header)?)
                .map_err(|error| match error {
                    IndexError::Failed(cause) => {
                        StageError::failed(format!("in block {number} {cause}"))
                    }
                    IndexError::Unavailable(cause) => {
                        StageError::incomplete(format!("an eth_call in block {number}: {cause}"))
                    }
                })?;
            pending
                .add(&block, changes, &self.file.type_names)
                .map_err(|cause| {
                    StageError::failed(format!("the output of block {number}: {cause}"))
                })?;
            if number == last || committed_at.elapsed() >= COMMIT_EVERY {
                pending.changes.extend(indexer.take_memory());
                wait(options.store.commit(
                    name,
                    stored.replace(here),
                    here,
                    mem::take(&mut pending.changes),
                ))?;
                committed_at = Instant::now();
            }
            (options.on_progress)(number - first + 1, (last - first).saturating_add(1));
        }
        Ok(())
    }

    fn eth_call(&self, chain_id: u64, header: &Header) -> Result<EthCall, StageError> {
        let chain = ForkedChain::new(self.options.history.clone(), chain_id, header.id(), header)?;
        Ok(Rc::new(move |calls| {
            let runs = chain.with_state(|state| {
                calls
                    .iter()
                    .map(|(to, data)| view(&chain.rules, state, *to, data.clone()))
                    .collect::<Vec<_>>()
            });
            let answers = runs
                .map_err(|error| IndexError::Unavailable(error.1))?
                .into_iter()
                .map(|run| {
                    let result = run
                        .map_err(|error| IndexError::Unavailable(error.to_string()))?
                        .result;
                    Ok(if result.is_success() { Ok } else { Err }(
                        result.output().cloned().unwrap_or_default(),
                    ))
                });
            answers.collect()
        }))
    }
}
