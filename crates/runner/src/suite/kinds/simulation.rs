//! Running fetched transactions on a fork.

use chaintape_core::{Chain, FetchedTransaction, RpcCall, Simulation, Status, Transport};
use chaintape_forks::simulate_in_block;
use serde_json::{Value, json};

use crate::{TestContext, TestError};

/// Simulates each transaction, and returns a summary for the test's note.
pub(super) async fn simulate_all(
    context: &TestContext,
    chain: Chain,
    transactions: &[FetchedTransaction],
) -> Result<String, TestError> {
    match chain {
        Chain::Ethereum => {
            for tx in transactions {
                let simulation = on_the_state_before(context, tx).await?;
                if tx.status != Status::Unknown
                    && simulation.error.is_none() != (tx.status == Status::Success)
                {
                    let outcome = simulation
                        .error
                        .map_or("succeeds".into(), |error| format!("fails ({error})"));
                    return Err(TestError::Failed(format!(
                        "{} {outcome} on the fork, unlike on the chain",
                        tx.id
                    )));
                }
            }
            Ok("each was simulated on the state before it, and ended as on the chain".into())
        }
        Chain::Solana => {
            let fork = context.fork(None).await?;
            let mut succeeded = 0;
            for tx in transactions {
                let simulation = fork
                    .fork_manager()?
                    .simulate(&tx.raw)
                    .await
                    .map_err(TestError::incomplete)?;
                context.log(format_args!(
                    "{}: {}",
                    tx.id,
                    simulation.error.as_deref().unwrap_or("it succeeds")
                ));
                succeeded += usize::from(simulation.error.is_none());
            }
            Ok(format!(
                "{succeeded} succeed when simulated on current state, which is not the state that they met"
            ))
        }
        Chain::Sui | Chain::Tron => context
            .fork(None)
            .await
            .map(|_| format!("the fork starts, but {chain} has no simulation")),
    }
}

async fn ask(transport: &dyn Transport, method: &str, params: Value) -> Result<Value, TestError> {
    let reply = transport
        .call(RpcCall::new(method, params).must_exist())
        .await
        .map_err(TestError::incomplete)?;
    reply
        .into_result()
        .map_err(|error| TestError::Incomplete(format!("{method}: {error}")))?
        .decode()
        .map_err(TestError::incomplete)
}

async fn on_the_state_before(
    context: &TestContext,
    tx: &FetchedTransaction,
) -> Result<Simulation, TestError> {
    let absent = || {
        TestError::Incomplete(format!(
            "the fork's upstream has no mined transaction {}",
            tx.id
        ))
    };
    let number = tx.block.filter(|&number| number > 0).ok_or_else(absent)?;
    let fork = context.fork(Some(number - 1)).await?;
    let block = ask(
        &*fork.upstream(),
        "eth_getBlockByNumber",
        json!([format!("{number:#x}"), true]),
    )
    .await?;
    let index = block["transactions"]
        .as_array()
        .into_iter()
        .flatten()
        .position(|mined| mined["hash"] == *tx.id)
        .ok_or_else(absent)?;
    simulate_in_block(&*fork.client(), &block, index)
        .await
        .map_err(TestError::incomplete)
}
