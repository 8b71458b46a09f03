//! Executing Arbitrum's transactions that run code, and charging their fees.
//!
//! A transaction that the sequencer has posted pays for its L1 data in gas. Tips are dropped unless
//! the chain collects them.

use std::sync::Arc;

use alloy_primitives::{Address, U256, address};
use chaintape_history::Transaction;
use revm::{
    context::{TxEnv, result::ExecutionResult},
    context_interface::Transaction as _,
    interpreter::Gas,
};

use super::{
    arbos::{ArbOs, COLLECTS_TIPS, NETWORK_FEE_ACCOUNT, Subspace},
    encoding::{CONTRACT, RETRY, RetryTx, UNSIGNED},
    precompiles::ArbitrumEvm,
    pricing::{BLOCK_GAS_LIMIT, TRANSACTION_GAS_LIMIT, l2},
};
use crate::{
    Context, Ethereum, ExecError, Fees, Machine,
    fees::{gas_price, mint},
};

const SEQUENCER: Address = address!("a4b000000000000000000073657175656e636572");
/// The chain's gas limit per transaction has never been this low, so smaller transactions need not
/// load it.
const GAS_BELOW_ANY_LIMIT: u64 = 16_000_000;

struct ArbitrumFees {
    version: u64,
    l1_gas: u64,
    gas_limit: u64,
    retry: Option<RetryTx>,
}

fn environment(tx: &Transaction) -> Result<TxEnv, ExecError> {
    if ![UNSIGNED, CONTRACT, RETRY].contains(&tx.type_id()) {
        return Ethereum::tx_env(tx);
    }
    let gas_price = tx.max_fee_per_gas.or(tx.gas_price);
    let nonce = tx.nonce.or(Some(Default::default()));
    Ethereum::tx_env(&Transaction {
        tx_type: None,
        gas_price,
        nonce,
        ..tx.clone()
    })
}

pub(super) fn run(
    machine: &mut Machine<'_>,
    mut evm: ArbitrumEvm,
    tx: &Transaction,
) -> Result<ExecutionResult, ExecError> {
    let mut env = environment(tx)?;
    let context = machine.context();
    let is_posted = context.block.beneficiary == SEQUENCER && tx.type_id() <= 4;
    let base_fee = u128::from(context.block.basefee);
    context.cfg.disable_nonce_check |= [CONTRACT, RETRY].contains(&tx.type_id());
    let mut arbos = ArbOs::open(context, evm.version);
    if !(is_posted && evm.version >= 60 && arbos.number(Subspace::ROOT.at(COLLECTS_TIPS))? != 0) {
        env.gas_price = env.gas_price.min(base_fee);
        env.gas_priority_fee = env.gas_priority_fee.map(|_| 0);
    }
    let mut fees = ArbitrumFees {
        version: evm.version,
        l1_gas: 0,
        gas_limit: u64::MAX,
        retry: None,
    };
    if is_posted {
        let signed = tx
            .signed_bytes()
            .ok_or_else(|| ExecError::Unsupported("it lacks a field of its type".into()))?;
        let price = U256::from(env.effective_gas_price(base_fee));
        fees.l1_gas = arbos
            .post(&signed)?
            .checked_div(price)
            .unwrap_or_default()
            .saturating_to();
        evm.l1_fee = price * U256::from(fees.l1_gas);
    }
    if tx.gas > GAS_BELOW_ANY_LIMIT {
        fees.gas_limit = arbos.number(l2(if evm.version >= 50 {
            TRANSACTION_GAS_LIMIT
        } else {
            BLOCK_GAS_LIMIT
        }))?;
    }
    if tx.type_id() == RETRY {
        let retry = fees.retry.insert(RetryTx::of(tx)?);
        arbos.begin_retry(retry, U256::from(env.gas_price))?;
        evm.retry = Some((retry.ticket, retry.refund_to));
    }
    evm.is_from_l1 = tx.type_id() > 4;
    context.chain = Some(Arc::new(evm));
    machine.transact_with(env, &fees)
}

impl Fees for ArbitrumFees {
    fn data_gas(&self) -> u64 {
        self.l1_gas
    }

    fn execution_gas_cap(&self, intrinsic: u64) -> u64 {
        self.gas_limit
            .saturating_sub(if self.version >= 50 { intrinsic } else { 0 })
    }

    fn settle(
        &self,
        context: &mut Context<'_>,
        gas: &Gas,
        has_succeeded: bool,
    ) -> Result<(), ExecError> {
        let price = gas_price(context);
        let computed = gas.used().saturating_sub(self.l1_gas);
        let mut arbos = ArbOs::open(context, self.version);
        if let Some(retry) = &self.retry {
            arbos.end_retry(retry, price, gas.used(), has_succeeded)?;
        } else {
            let total = price * U256::from(computed);
            let (infrastructure, share) = arbos.infrastructure_share(computed, total)?;
            mint(arbos.context, infrastructure, share)?;
            if total > share {
                let network = arbos.address(Subspace::ROOT.at(NETWORK_FEE_ACCOUNT))?;
                mint(arbos.context, network, total - share)?;
            }
            arbos.collect_l1_fee(price * U256::from(self.l1_gas))?;
        }
        arbos.change_backlogs(|backlog| backlog.saturating_add(computed))
    }
}
