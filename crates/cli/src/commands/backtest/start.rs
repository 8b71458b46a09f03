//! Starts a follower where it had stopped, or else at the start of its range.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use chaintape_backtest::FollowState;
use chaintape_core::{Span, text::printable};
use chaintape_history::{BlockRange, BlockRef, History};
use chaintape_report::send_alert;
use chaintape_runner::{
    FollowFile, Following, LoadedBacktest, Lookup, SetupError, Suite, Upstream,
};

use super::Args;
use crate::exit::{Exit, Problem};

const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Start {
    pub(super) loaded: LoadedBacktest,
    pub(super) file: FollowFile,
    pub(super) following: Following,
}

impl Start {
    /// Tries until the node answers, and alerts once if that takes too long.
    pub(super) async fn with_retries(
        args: &Args,
        suite: &Suite,
        lookup: &Lookup,
        mut webhook: Option<&Upstream>,
    ) -> Result<Self, Problem> {
        let began = Instant::now();
        let mut is_first = true;
        loop {
            let reason = match Self::new(args, suite, lookup).await {
                Err(problem) if problem.exit == Exit::Incomplete => problem.message,
                started => return started,
            };
            if std::mem::take(&mut is_first) {
                tracing::warn!("{}; trying again", printable(&reason));
            }
            if let Some(own) =
                webhook.filter(|_| began.elapsed().as_secs_f64() > args.follow.max_lag)
            {
                let alert = format!("BEHIND nothing is checked, as it cannot start: {reason}");
                webhook = send_alert(own, &suite.project, "following", &alert)
                    .await
                    .err()
                    .and(webhook);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn new(args: &Args, suite: &Suite, lookup: &Lookup) -> Result<Self, Problem> {
        let loaded = args
            .settings
            .draft(Path::new(""))?
            .complete(lookup)
            .await
            .map_err(|error| match error {
                SetupError::Unresolved(_, cause) => Problem::from(*cause),
                error => error.into(),
            })?;
        let identity = FollowFile::identity(&loaded, &lookup.history)
            .await
            .map_err(Problem::incomplete)?;
        let (file, saved) = FollowFile::open(args.follow.state.as_deref(), &suite.root, identity)
            .map_err(Problem::usage)?;
        let following = match saved {
            Some(saved) => saved,
            None => Following {
                state: first_state(&loaded, &file, &lookup.history).await?,
                alerts: Default::default(),
            },
        };
        Ok(Self {
            loaded,
            file,
            following,
        })
    }
}

async fn first_state(
    loaded: &LoadedBacktest,
    file: &FollowFile,
    history: &History,
) -> Result<FollowState, Problem> {
    let config = loaded.resolve(history, false).await?;
    let Span::Blocks(blocks) = &config.span else {
        return Err(Problem::usage("--follow needs blocks"));
    };
    for contract in config
        .contracts()
        .into_iter()
        .filter(|_| !config.allow_unexercised)
    {
        if !history
            .has_code(contract, *blocks.end())
            .await
            .map_err(Problem::incomplete)?
        {
            return Err(Problem::usage(format!("{contract:#x} has no code")).with_help(
                "check the address and the chain, or give --allow-unexercised if it is yet to be deployed",
            ));
        }
    }
    // A change of the checks must not skip the blocks that are mined during the restart.
    let has_no_range = matches!(loaded.range, BlockRange::Between(BlockRef::Latest, _));
    let earlier = file
        .predecessor()
        .filter(|earlier| has_no_range && earlier.next_block() <= *blocks.start());
    let is_fixed = matches!(
        loaded.range,
        BlockRange::Between(BlockRef::Number(_) | BlockRef::Deployment, _)
    );
    Ok(earlier.map_or_else(
        || FollowState::new(*blocks.start(), *blocks.end(), !is_fixed),
        |earlier| earlier.successor(),
    ))
}
