//! Tests of the runner as a library. Those of `chaintape test` are in the binary's crate.

mod configuration;
mod environment;
mod jobs;
mod kinds;
mod measures;
mod project;
mod resuming;
mod scheduling;
mod selection;
mod snapshots;
mod transactions;

use std::sync::Arc;

use async_trait::async_trait;
use chaintape_runner::{
    Mode, Outcome, Pass, Records, RunOptions, Selection, Suite, Test, TestContext, TestError,
    TestKind, run,
};

/// A kind from outside the crate: it passes if its number is even, and panics on zero.
#[derive(Debug)]
struct Even(u32);

#[async_trait]
impl TestKind for Even {
    fn name(&self) -> &'static str {
        "even"
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        context.log(format_args!("looking at {}", self.0));
        assert_ne!(self.0, 0);
        if self.0.is_multiple_of(2) {
            Ok(Pass::default())
        } else {
            Err(TestError::Failed("it is odd".into()))
        }
    }
}

#[tokio::test]
async fn a_new_kind_plugs_in() {
    let tests = [2, 1, 0]
        .map(|number| Test::new(number.to_string(), Arc::new(Even(number))))
        .into();
    let suite = Arc::new(Suite {
        tests,
        ..Suite::new(".")
    });
    let selected = Selection::default().apply(&suite, &Records::default());
    let report = run(
        suite.clone(),
        &selected,
        RunOptions::new(Mode::Fixture),
        |_| {},
    )
    .await
    .unwrap();
    let [even, odd, zero] = &report.tests[..] else {
        panic!()
    };
    assert_eq!(
        (even.outcome, &even.tags[..]),
        (Outcome::Passed, &["even".to_owned()][..])
    );
    assert_eq!(
        (odd.outcome, odd.output.as_str()),
        (Outcome::Failed, "looking at 1\n")
    );
    assert!(zero.reason.as_ref().unwrap().starts_with("it panicked"));
}
