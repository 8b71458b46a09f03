//! The `protocol` kind of test: one range test of a protocol's test file.

use std::{fmt::Write, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use chaintape_protocol::{Options, Stage, SwapResult, Test, TestFile, run};
use chaintape_store::Store;

use crate::{Pass, StoredComponents, TestContext, TestError, TestKind};

#[derive(Debug)]
pub(crate) struct ProtocolTest {
    pub(crate) file: Arc<TestFile>,
    pub(crate) test: Test,
    pub(crate) artifacts: Option<PathBuf>,
    pub(crate) last_stage: Stage,
}

#[async_trait]
impl TestKind for ProtocolTest {
    fn name(&self) -> &'static str {
        "protocol"
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let indexer = self.file.indexer().map_err(TestError::input)?;
        // The index is gone when the test ends, so it need not be in the run's store.
        let store = Store::open(&context.temp_dir().join("index.db").to_string_lossy())
            .await
            .map_err(TestError::incomplete)?;
        let options = Options {
            artifacts: self.artifacts.clone(),
            last_stage: self.last_stage,
            ..Options::new(
                context.environment().await?.history(),
                Arc::new(StoredComponents(store)),
            )
        };
        let report = run(&self.file, &self.test, Box::new(indexer), &options).await;
        self.file
            .warnings
            .iter()
            .for_each(|warning| context.log(format_args!("warning: {warning}")));
        let text = report.to_string();
        let mut output = format!("{report}\n");
        for SwapResult {
            component,
            sell,
            amount,
            quoted,
            ..
        } in &report.swaps
        {
            let _ = writeln!(output, "{component}: {amount} of {sell:#x} gives {quoted}");
        }
        let has_news = !(report.skips.is_empty() && report.notes.is_empty());
        let note = has_news.then(|| text.replace('\n', "; "));
        TestError::unless_passed(report.outcome, text)?;
        Ok(Pass {
            output: Some(output),
            note,
            ..Pass::default()
        })
    }
}
