//! The functions through which an assertion looks at the checked transaction, with their gas.

use std::collections::HashSet;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolInterface, SolValue};
use chaintape_core::text::shorten;
use chaintape_evm::{Context, FrameKind, Machine, Observer, Rules, State};
use revm::interpreter::{CallInputs, CallOutcome, CallScheme, CallValue, CreateInputs, CreateOutcome};

use super::{
    environment::{Answer, from_caller, input_for},
    interface::{self, PH_EVM, PhEvm, PhEvm::PhEvmCalls, Spec, selector_of, unsupported_name},
    switch::Switcher,
    views::{View, Views},
};

const BASE_GAS: u64 = 15;
const READ_GAS: u64 = BASE_GAS + 2_100;
const MOST_CONSOLE_LINES: usize = 200;

fn words(bytes: usize) -> u64 {
    bytes.div_ceil(32) as u64
}

pub(super) struct PhEvmHook<'a> {
    views: &'a Views<'a>,
    rules: &'a Rules,
    spec: Spec,
    adopter: Address,
    switcher: Switcher,
    paid_views: HashSet<View>,
    /// Why this run can give no verdict, whatever the assertion makes of the revert.
    pub(super) trouble: Option<String>,
    /// A call that the assertion's own spec forbids.
    pub(super) refusal: Option<String>,
    pub(super) console: Vec<String>,
}

/// The error is the reason to revert with.
type Answered = Result<Answer, String>;

impl<'a> PhEvmHook<'a> {
    pub(super) fn new(views: &'a Views<'a>, rules: &'a Rules, spec: Spec, adopter: Address) -> Self {
        let (switcher, paid_views) = Default::default();
        Self { views, rules, spec, adopter, switcher, paid_views, trouble: None, refusal: None, console: Vec::new() }
    }

    fn give_up(&mut self, trouble: impl ToString) -> String {
        self.trouble.get_or_insert_with(|| trouble.to_string()).clone()
    }

    fn answer(&mut self, context: &mut Context<'_>, input: &[u8], gas: u64) -> Answered {
        let selector = selector_of(input);
        let Some(name) = PhEvmCalls::name_by_selector(selector.0) else {
            self.give_up(format!("it calls {}, which chaintape does not support", unsupported_name(selector)));
            return Err(format!("Precompile selector not found: {selector}"));
        };
        let call = match PhEvmCalls::abi_decode(input) {
            Ok(call) => call,
            Err(_) if selector == PhEvm::loadCall::SELECTOR => return Ok(Answer::DONE),
            Err(_) => return Err(format!("the arguments of {name} are malformed")),
        };
        if !self.spec.allows(&call) {
            let refusal = format!("{name} is not allowed under the {:?} assertion spec", self.spec);
            return Err(self.refusal.insert(refusal).clone());
        }
        let views = self.views;
        match call {
            PhEvmCalls::forkPreTx(_) => self.fork(context, View::PreTx, gas),
            PhEvmCalls::forkPostTx(_) => self.fork(context, View::PostTx, gas),
            PhEvmCalls::forkPreCall(call) => self.fork(context, View::PreCall(views.call_id(call.id)?), gas),
            PhEvmCalls::forkPostCall(call) => self.fork(context, View::PostCall(views.call_id(call.id)?), gas),
            PhEvmCalls::load(call) => self.load(context, call.target, call.slot.into()),
            PhEvmCalls::getLogs(_) => Ok(self.all_logs()),
            PhEvmCalls::getAllCallInputs(call) => self.call_inputs(call.target, call.selector.0, None),
            PhEvmCalls::getCallInputs(call) => self.call_inputs(call.target, call.selector.0, Some(FrameKind::Call)),
            PhEvmCalls::getStaticCallInputs(call) => {
                self.call_inputs(call.target, call.selector.0, Some(FrameKind::StaticCall))
            }
            PhEvmCalls::getDelegateCallInputs(call) => {
                self.call_inputs(call.target, call.selector.0, Some(FrameKind::DelegateCall))
            }
            PhEvmCalls::getCallCodeInputs(call) => {
                self.call_inputs(call.target, call.selector.0, Some(FrameKind::CallCode))
            }
            PhEvmCalls::getStateChanges(call) => Ok(self.state_changes(call.target, call.slot.into())),
            PhEvmCalls::getAssertionAdopter(_) => Ok(Answer::Return { output: self.adopter.abi_encode(), gas: 24 }),
            PhEvmCalls::getTxObject(_) => Ok(self.tx_object()),
            PhEvmCalls::loadStateAt_0(call) => self.load_at(self.adopter, call.slot, views.named(&call.fork)?),
            PhEvmCalls::loadStateAt_1(call) => self.load_at(call.target, call.slot, views.named(&call.fork)?),
            PhEvmCalls::staticcallAt(call) => self.staticcall_at(&call, views.named(&call.fork)?, gas),
            PhEvmCalls::getLogsQuery(call) => Ok(self.query_logs(&call.query, views.named(&call.fork)?)),
            PhEvmCalls::log(call) => {
                if self.console.len() < MOST_CONSOLE_LINES {
                    self.console.push(shorten(&call.message, 2000).into_owned());
                }
                Ok(Answer::DONE)
            }
        }
    }

    /// The charge for a copy of the state around a call, due at its first use.
    fn snapshot_gas(&mut self, view: View) -> u64 {
        let is_due = matches!(view, View::PreCall(_) | View::PostCall(_)) && self.paid_views.insert(view);
        if is_due { 3 * words(self.views.size(view)) } else { 0 }
    }

    fn fork(&mut self, context: &mut Context<'_>, view: View, available: u64) -> Answered {
        let is_there = self.views.current.get() == view;
        let gas = if is_there { BASE_GAS } else { 55 + self.snapshot_gas(view) };
        if gas >= available {
            return Err("out of gas while switching forks".into());
        }
        if !is_there {
            self.switcher.switch(context, self.views, view).map_err(|error| self.give_up(error))?;
        }
        Ok(Answer::Return { output: Vec::new(), gas })
    }

    fn load(&mut self, context: &Context<'_>, target: Address, slot: U256) -> Answered {
        let account = context.journaled_state.state.get(&target);
        let value = match account.map(|account| (account.storage.get(&slot), account.is_created())) {
            Some((Some(own), _)) => own.present_value,
            Some((None, true)) => U256::ZERO,
            _ => self.views.storage(target, slot).map_err(|error| self.give_up(error))?,
        };
        Ok(Answer::Return { output: value.abi_encode(), gas: READ_GAS })
    }

    fn load_at(&mut self, target: Address, slot: B256, view: View) -> Answered {
        let value = self.views.at(view).storage(target, slot.into()).map_err(|error| self.give_up(error))?;
        Ok(Answer::Return { output: value.abi_encode(), gas: READ_GAS + self.snapshot_gas(view) })
    }

    fn all_logs(&self) -> Answer {
        let logs = self.views.logs(View::PostTx);
        let size = logs.iter().map(|log| 20 + 32 * log.topics().len() + log.data.data.len()).sum();
        let output = encode_logs(logs.iter());
        Answer::Return { gas: 30 + 8 * words(size) + 6 * words(output.len()), output }
    }

    fn query_logs(&self, query: &interface::LogQuery, view: View) -> Answer {
        let logs = self.views.logs(view);
        let output = encode_logs(logs.iter().filter(|log| {
            (query.emitter.is_zero() || log.address == query.emitter)
                && (query.signature.is_zero() || log.topics().first() == Some(&query.signature))
        }));
        Answer::Return { gas: BASE_GAS + logs.len() as u64 + 3 * words(output.len()), output }
    }

    fn call_inputs(&mut self, target: Address, selector: [u8; 4], kind: Option<FrameKind>) -> Answered {
        if self.views.tx.execution.calls.is_truncated() {
            return Err(self.give_up("the transaction passes more calldata around than is kept"));
        }
        let matching = self.views.calls.iter().enumerate().filter(|(_, frame)| {
            frame.storage_address == target
                && frame.selector() == selector
                && kind.is_none_or(|kind| kind == frame.kind)
        });
        // The Credible Layer keeps calldata only for adopters, and a backtest must not see more than production.
        let arguments =
            |input: &Bytes| if target == self.adopter && input.len() > 4 { input.slice(4..) } else { Bytes::new() };
        let calls: Vec<_> = matching
            .map(|(id, frame)| interface::CallInputs {
                input: arguments(&frame.input),
                gasLimit: frame.gas,
                bytecodeAddress: frame.to,
                targetAddress: frame.storage_address,
                caller: frame.caller,
                value: frame.value,
                id: U256::from(id),
            })
            .collect();
        let gas = BASE_GAS + 20 * calls.len() as u64 + 3 * words(calls.iter().map(|call| call.input.len()).sum());
        Ok(Answer::Return { output: calls.abi_encode(), gas })
    }

    fn state_changes(&self, target: Address, slot: U256) -> Answer {
        let journal = self.views.journal;
        let values = journal.history_of(target, slot);
        let per_change = if values.is_empty() { 0 } else { 3 * (values.len() as u64 - 1) + 6 };
        Answer::Return { output: values.abi_encode(), gas: BASE_GAS + 16 * journal.entries().len() as u64 + per_change }
    }

    fn tx_object(&self) -> Answer {
        let tx = self.views.tx.transaction;
        let gas_price = if tx.type_id() >= 2 { tx.max_fee_per_gas } else { tx.gas_price };
        let object = interface::TxObject {
            from: tx.from,
            to: tx.to.unwrap_or_default(),
            value: tx.value,
            chainId: tx.chain_id.unwrap_or_default().to(),
            gasLimit: tx.gas,
            gasPrice: gas_price.unwrap_or_default().to(),
            input: tx.input.clone(),
        };
        Answer::Return { output: object.abi_encode(), gas: 27 + 3 * words(tx.input.len()) }
    }

    fn staticcall_at(&mut self, call: &PhEvm::staticcallAtCall, view: View, available: u64) -> Answered {
        let overhead = BASE_GAS + self.snapshot_gas(view);
        if call.gas.saturating_add(overhead) >= available {
            return Ok(Answer::OutOfGas);
        }
        let (state, mut as_adopter) = (self.views.at(view), StaticFrom(Some(self.adopter)));
        let tx = from_caller(self.rules, call.target.into(), call.data.clone(), 0, call.gas);
        let result =
            Machine::new(self.rules, &state, &mut as_adopter).system_call(tx).map_err(|error| self.give_up(error))?;
        let data = result.output().cloned().unwrap_or_default();
        let gas = overhead + result.gas().total_gas_spent() + 3 * words(data.len());
        Ok(Answer::Return { output: interface::StaticCallResult { ok: result.is_success(), data }.abi_encode(), gas })
    }
}

fn encode_logs<'a>(logs: impl Iterator<Item = &'a alloy_primitives::Log>) -> Vec<u8> {
    let log = |log: &alloy_primitives::Log| interface::Log {
        topics: log.topics().to_vec(),
        data: log.data.data.clone(),
        emitter: log.address,
    };
    logs.map(log).collect::<Vec<_>>().abi_encode()
}

impl Observer for PhEvmHook<'_> {
    fn call(&mut self, context: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        self.switcher.frame_began(call.target_address);
        let input = input_for(PH_EVM, context, call)?;
        Some(self.answer(context, &input, call.gas_limit).unwrap_or_else(Answer::Revert).into_outcome(call))
    }

    fn call_end(&mut self, context: &mut Context<'_>, _: &CallOutcome) {
        self.switcher.frame_ended(context);
    }

    fn create(&mut self, context: &mut Context<'_>, creation: &CreateInputs) {
        let nonce = context.journaled_state.state.get(&creation.caller()).map_or(0, |creator| creator.info.nonce);
        self.switcher.frame_began(creation.created_address(nonce));
    }

    fn create_end(&mut self, context: &mut Context<'_>, _: &CreateOutcome) {
        self.switcher.frame_ended(context);
    }
}

/// Turns a transaction's own frame into a `STATICCALL` from this address.
struct StaticFrom(Option<Address>);

impl Observer for StaticFrom {
    fn call(&mut self, _: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        call.caller = self.0.take()?;
        (call.scheme, call.is_static, call.value) = (CallScheme::StaticCall, true, CallValue::Apparent(U256::ZERO));
        None
    }
}
