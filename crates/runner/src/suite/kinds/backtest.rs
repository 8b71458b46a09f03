//! The `backtest` kind of test, which may expect failures.

use std::fmt::Write;

use async_trait::async_trait;
use chaintape_backtest::{PartialReport, backtest_part};
use chaintape_core::{Span, text::count};

use crate::{
    BacktestSettings, Lookup, Pass, SetupError, TestContext, TestError, TestKind,
    suite::part_result::{PartResult, line},
};

#[async_trait]
impl TestKind for BacktestSettings {
    fn name(&self) -> &'static str {
        "backtest"
    }

    fn splits(&self) -> bool {
        self.split && !self.is_ordered() && self.must_stop.is_empty()
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let draft = self.draft(context.root())?;
        let job = context.job().filter(|job| self.splits() && job.count > 1);
        let history = match context.environment().await {
            Ok(environment) => environment.history(),
            Err(error) => return Err(draft.into_error().map_or(error, TestError::from)),
        };
        let loaded = draft
            .complete(&Lookup {
                history: history.clone(),
                explorer: None,
            })
            .await?;
        let mut config = loaded
            .resolve(&history, job.is_some())
            .await
            .map_err(SetupError::from)?;
        config.allow_unexercised |= context.allows_unexercised();
        if let (Some(job), Span::Blocks(blocks)) = (job, &config.span) {
            let Some(own) = job.blocks(blocks) else {
                context.keep_part(PartResult::of(&config, None, self.expect_failures.clone()));
                return Ok(Pass {
                    note: Some("this job has none of its blocks".into()),
                    ..Pass::default()
                });
            };
            config.span = Span::Blocks(own);
        }
        let report = backtest_part(history, &config, &|_| {}, &|_| {})
            .await
            .and_then(PartialReport::conclude)
            .map_err(TestError::input)?;
        let part_result = PartResult::of(&config, Some(&report), self.expect_failures.clone());
        context.count_runs(&report.checks);
        if let (Some(_), Span::Blocks(own)) = (job, config.span) {
            context.keep_part(part_result.clone());
            let note = format!(
                "only blocks {} to {}; `chaintape report` judges the whole",
                own.start(),
                own.end()
            );
            return part_result.judge_part().map(|()| Pass {
                note: Some(note),
                ..Pass::default()
            });
        }
        part_result.judge()?;
        let mut output: String = report.transactions.iter().map(line).collect();
        let _ = write!(
            output,
            "{}",
            count(report.transactions.len(), "transaction")
        );
        Ok(Pass {
            output: Some(output),
            note: part_result.never_ran(),
            ..Pass::default()
        })
    }
}
