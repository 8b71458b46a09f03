//! The `transactions` kind of test, which feeds real transactions to a parser.

use std::{fmt::Write, fs, io};

use alloy_primitives::hex;
use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chaintape_core::{Chain, FetchError, FetchedTransaction, TransportError, text::count};
use chaintape_fetchers::{Provider, latest_diverse};
use chaintape_forks::{Ending, Process, ProcessError, ProcessSpec};
use serde::Deserialize;

use super::{command::exact_text, simulation::simulate_all};
use crate::{Mode, Pass, TestContext, TestError, TestKind, environment::HOW_TO_RECORD};

#[derive(Debug)]
pub(crate) struct TransactionsTest {
    pub(crate) chain: Chain,
    pub(crate) provider: Provider,
    pub(crate) chain_id: Option<u64>,
    pub(crate) address: Option<String>,
    pub(crate) ids: Vec<String>,
    pub(crate) limit: usize,
    pub(crate) diverse: bool,
    pub(crate) parser: Vec<String>,
    pub(crate) encoding: Option<Encoding>,
    /// The fraction of live transactions that must parse, from 0 to 1.
    pub(crate) min_success_rate: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    Binary,
    Hex,
    Base64,
}

impl TransactionsTest {
    /// Runs the parser on one transaction. The inner result is its output, or why it failed.
    async fn parse(
        &self,
        context: &TestContext,
        tx: &FetchedTransaction,
    ) -> Result<Result<String, String>, TestError> {
        if self.parser.is_empty() {
            return Ok(Ok(summary(tx)));
        }
        let uses = |placeholder| self.parser.iter().any(|word| word.contains(placeholder));
        let text = match self.encoding {
            Some(Encoding::Base64) => BASE64.encode(&tx.raw),
            Some(Encoding::Hex) if self.chain != Chain::Ethereum => hex::encode(&tx.raw),
            _ => tx.raw_text(),
        };
        let bytes = if self
            .encoding
            .is_none_or(|encoding| encoding == Encoding::Binary)
        {
            tx.raw.to_vec()
        } else {
            text.clone().into()
        };
        let file = context.temp_dir().join("transaction");
        if uses("{file}") {
            fs::write(&file, &bytes).map_err(TestError::incomplete)?;
        }
        let command = self.parser.iter().map(|word| {
            word.replace("{file}", &file.to_string_lossy())
                .replace("{id}", &tx.id)
                .replace("{raw}", &text)
        });
        let stdin = if uses("{file}") || uses("{raw}") {
            Vec::new()
        } else {
            bytes
        };
        let mut spec = ProcessSpec {
            stdin,
            ..context.process(command, None)
        };
        spec.env.extend(
            context
                .variables()
                .into_iter()
                .map(|(name, value)| (name, Some(value.into()))),
        );
        let process = Process::spawn(&spec).map_err(|error| match error {
            ProcessError::Spawn { cause, .. }
                if cause.kind() == io::ErrorKind::ArgumentListTooLong =>
            {
                TestError::Input(format!(
                    "{} is too large for `{{raw}}`; let the parser read `{{file}}` or stdin",
                    tx.id
                ))
            }
            error => TestError::incomplete(error),
        })?;
        let ending = process.wait().await;
        let output = process.output();
        Ok(match ending {
            Ending::Code(0) if output.is_cut => {
                Err("the parser printed more than a snapshot holds".into())
            }
            Ending::Code(0) => Ok(exact_text(&output.stdout)),
            ending => Err(format!("the parser {ending}\n{}", output.tail())),
        })
    }
}

fn summary(tx: &FetchedTransaction) -> String {
    let mut text = format!(
        "status: {:?}\nversion: {}\nsize: {} bytes\ncalls: {}\n",
        tx.status,
        tx.version,
        tx.raw.len(),
        tx.calls.join(", ")
    );
    for (name, value) in tx.details.iter().filter(|(name, _)| *name != "signatures") {
        let _ = writeln!(
            text,
            "{name}: {}",
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        );
    }
    text
}

#[async_trait]
impl TestKind for TransactionsTest {
    fn name(&self) -> &'static str {
        "transactions"
    }

    async fn run(&self, context: &TestContext) -> Result<Pass, TestError> {
        let (client, source) = {
            let environment = context.environment().await?;
            (environment.client(), environment.mode)
        };
        let fetcher = self
            .provider
            .fetcher(self.chain, self.chain_id, client)
            .map_err(TestError::input)?;
        let fetching = async {
            let mut transactions = match &self.address {
                Some(address) if self.diverse => {
                    latest_diverse(&*fetcher, address, self.limit).await?
                }
                Some(address) => fetcher.latest(address, self.limit).await?,
                None => Vec::new(),
            };
            if self.address.is_some() && transactions.is_empty() {
                return Ok(transactions);
            }
            for id in &self.ids {
                transactions.push(fetcher.transaction(id).await?);
            }
            Ok(transactions)
        };
        let transactions = fetching.await.map_err(|error: FetchError| match error {
            FetchError::Input { .. } | FetchError::UnknownId(_) => TestError::input(error),
            FetchError::Transport(TransportError::Miss { .. }) => {
                TestError::Incomplete(format!("{error}; {HOW_TO_RECORD}"))
            }
            _ => TestError::incomplete(error),
        })?;
        if transactions.is_empty() {
            return Err(TestError::Failed(
                "nothing was checked: no transactions of the address were found".into(),
            ));
        }

        let mut output = String::new();
        let mut failures = Vec::new();
        for tx in &transactions {
            match self.parse(context, tx).await? {
                Ok(parsed) => output += &format!("== {} ==\n{}\n\n", tx.id, parsed.trim_end()),
                Err(problem) => {
                    context.log(format_args!("{}: {problem}", tx.id));
                    failures.push(&tx.id);
                }
            }
        }
        // Transactions that are new have no snapshot, and some may be of a kind that the parser has never met.
        let is_new = source == Mode::Live;
        let parsed = transactions.len() - failures.len();
        let share = parsed as f64 / transactions.len() as f64;
        let mut note = format!(
            "{parsed} of {} parsed ({:.1}%)",
            count(transactions.len(), "transaction"),
            share * 100.0
        );
        match failures.first() {
            Some(_) if is_new && share < self.min_success_rate => {
                return Err(TestError::Failed(format!(
                    "{note}, below the minimum of {:.1}%",
                    self.min_success_rate * 100.0
                )));
            }
            _ if let Some(named) = transactions
                .iter()
                .rev()
                .take(self.ids.len())
                .find(|tx| is_new && failures.contains(&&tx.id)) =>
            {
                return Err(TestError::Failed(format!(
                    "{note}; {} did not, and the test names it",
                    named.id
                )));
            }
            Some(first) if !is_new => {
                return Err(TestError::Failed(format!(
                    "{note}; the first that did not is {first}"
                )));
            }
            _ => {}
        }
        if context.mode() == Mode::Fork {
            note = format!(
                "{note}; {}",
                simulate_all(context, self.chain, &transactions).await?
            );
        }
        Ok(Pass {
            output: (!is_new).then_some(output),
            note: Some(note),
            is_new_recording: source == Mode::Record,
        })
    }
}
