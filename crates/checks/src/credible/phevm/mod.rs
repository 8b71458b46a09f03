//! Emulates the PhEvm precompile, through which an assertion inspects the checked transaction, and
//! charges its gas.

mod calls;
mod logs;
mod reads;
mod storage;

use std::collections::{BTreeMap, HashMap, HashSet};

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolInterface, SolValue};
use chaintape_core::text::shorten;
use chaintape_evm::{CallTree, Context, FrameKind, Observer, Rules};
use revm::interpreter::{CallInputs, CallOutcome, CreateInputs, CreateOutcome};

use super::{
    arithmetic::{mul_div, normalize_decimals, ratio_ge},
    environment::{Answer, input_for},
    interface::{
        DEV_CONSOLE, FOUNDRY_VM, PH_EVM, PhEvm, PhEvm::PhEvmCalls, Spec, TriggerContext,
        selector_of, why_unsupported,
    },
    switch::ForkSwitcher,
    triggers::Cause,
    views::{View, Views},
    watcher::{Direction, ExceededWindow},
};

const BASE_GAS: u64 = 15;
const READ_GAS: u64 = BASE_GAS + 2_100;
const MAX_CONSOLE_LINES: usize = 200;

fn words(bytes: usize) -> u64 {
    bytes.div_ceil(32) as u64
}

/// Returns `value`, and charges the base cost, the cost of its size, and `work`.
fn returning(value: &impl SolValue, work: u64) -> Answer {
    let output = value.abi_encode();
    Answer::Return {
        gas: BASE_GAS + work + 3 * words(output.len()),
        output,
    }
}

/// The inspector that answers calls to the precompile during one run of an assertion function.
pub(super) struct PhEvmHook<'a> {
    views: &'a Views<'a>,
    rules: &'a Rules,
    spec: Spec,
    adopter: Address,
    cause: Cause<'a>,
    switcher: ForkSwitcher,
    paid_views: HashSet<View>,
    /// For each mapping's base slot, the key of each slot that the transaction derived from it.
    mapping_keys: HashMap<B256, BTreeMap<U256, Bytes>>,
    /// An error that leaves the run without a verdict, even if the assertion catches the revert.
    pub(super) fatal_error: Option<String>,
    /// The error for a call that the assertion's spec does not allow.
    pub(super) refusal: Option<String>,
    pub(super) console: Vec<String>,
    /// The contracts that the run deployed.
    pub(super) created: Vec<Address>,
    /// The run's call trace, if one is wanted.
    pub(super) trace: Option<CallTree>,
}

/// The result of a precompile function. An error is the revert reason.
type Answered = Result<Answer, String>;

impl<'a> PhEvmHook<'a> {
    pub(super) fn new(
        views: &'a Views<'a>,
        rules: &'a Rules,
        spec: Spec,
        adopter: Address,
        cause: Cause<'a>,
    ) -> Self {
        Self {
            views,
            rules,
            spec,
            adopter,
            cause,
            switcher: ForkSwitcher::default(),
            paid_views: HashSet::new(),
            mapping_keys: HashMap::new(),
            fatal_error: None,
            refusal: None,
            console: Vec::new(),
            created: Vec::new(),
            trace: None,
        }
    }

    /// Records an error that leaves the run without a verdict, and returns the revert reason.
    fn abort(&mut self, fatal_error: impl ToString) -> String {
        self.fatal_error
            .get_or_insert_with(|| fatal_error.to_string())
            .clone()
    }

    fn decode(&mut self, input: &[u8]) -> Result<PhEvmCalls, String> {
        let selector = selector_of(input);
        let Some(name) = PhEvmCalls::name_by_selector(selector.0) else {
            self.abort(format!("it calls {}", why_unsupported(selector)));
            return Err(format!("Precompile selector not found: {selector}"));
        };
        let call = PhEvmCalls::abi_decode(input)
            .map_err(|_| format!("the arguments of {name} are malformed"))?;
        if !self.spec.allows(&call) {
            let refusal = format!(
                "{name} is not allowed under the {:?} assertion spec",
                self.spec
            );
            return Err(self.refusal.insert(refusal).clone());
        }
        Ok(call)
    }

    fn answer(&mut self, evm: &mut Context<'_>, input: &[u8], gas: u64) -> Answered {
        use PhEvmCalls::*;
        if input.starts_with(&PhEvm::loadCall::SELECTOR) && input.len() < 68 {
            return Ok(Answer::DONE);
        }
        let views = self.views;
        let logs_at = |fork| views.named(fork).map(|view| views.logs(view));
        let both = |first, second| Ok::<_, String>([views.named(first)?, views.named(second)?]);
        let call = self.decode(input)?;
        match &call {
            forkPreTx(_) | forkPreState(_) => self.fork(evm, View::PreTx, gas),
            forkPostTx(_) | forkPostState(_) => self.fork(evm, View::PostTx, gas),
            forkPreCall(call) => self.fork(evm, View::PreCall(views.call_id(call.id)?), gas),
            forkPostCall(call) => self.fork(evm, View::PostCall(views.call_id(call.id)?), gas),

            load(call) => self.load(evm, call.target, call.slot.into()),
            loadStateAt_0(call) => self.load_at(self.adopter, call.slot, views.named(&call.fork)?),
            loadStateAt_1(call) => self.load_at(call.target, call.slot, views.named(&call.fork)?),
            getStateChanges(call) => Ok(self.state_changes(call.target, call.slot.into())),
            forbidChangeForSlot(call) => self.are_unwritten(&[call.slot]),
            forbidChangeForSlots(call) => self.are_unwritten(&call.slots),
            changedMappingKeys(call) => self.changed_mapping_keys(call.target, call.base),
            mappingValueDiff(call) => self.mapping_value_diff(call),

            getAllCallInputs(call) => self.call_inputs(call.target, call.selector, None),
            getCallInputs(call) => {
                self.call_inputs(call.target, call.selector, Some(FrameKind::Call))
            }
            getStaticCallInputs(call) => {
                self.call_inputs(call.target, call.selector, Some(FrameKind::StaticCall))
            }
            getDelegateCallInputs(call) => {
                self.call_inputs(call.target, call.selector, Some(FrameKind::DelegateCall))
            }
            getCallCodeInputs(call) => {
                self.call_inputs(call.target, call.selector, Some(FrameKind::CallCode))
            }
            callinputAt(call) => self.call_input(call.id),
            callOutputAt(call) => self.call_output(call.id),
            matchingCalls(call) => self.matching_calls(call),
            getTxObject(_) => Ok(self.tx_object()),

            getLogs(_) => Ok(logs::all(views.logs(View::PostTx))),
            getLogsQuery(call) => Ok(logs::query(logs_at(&call.fork)?, &call.query)),
            getLogsForCall(call) => Ok(logs::query(
                views.logs_within(views.call_id(call.id)?),
                &call.query,
            )),
            getErc20Transfers(call) => Ok(logs::transfers(logs_at(&call.fork)?, &[call.token], 1)),
            changedErc20BalanceDeltas(call) => {
                Ok(logs::transfers(logs_at(&call.fork)?, &[call.token], 1))
            }
            getErc20TransfersForTokens(call) => Ok(logs::transfers(
                logs_at(&call.fork)?,
                &call.tokens,
                1 + call.tokens.len(),
            )),
            reduceErc20BalanceDeltas(call) => {
                logs::summed_transfers(logs_at(&call.fork)?, call.token)
            }

            staticcallAt(call) => self.staticcall_at(call, views.named(&call.fork)?, gas),
            conserveBalance(call) => self.conserves_balance(
                call.token,
                call.account,
                &both(&call.first, &call.second)?,
                gas,
            ),
            assetsMatchSharePriceAt(call) => self.share_price_is_steady(
                call.vault,
                call.bps,
                &both(&call.first, &call.second)?,
                gas,
            ),
            assetsMatchSharePrice(call) => {
                self.share_price_is_steady(call.vault, call.bps, &self.all_views(), gas)
            }
            oracleSanityAt(call) => self.answer_is_steady(
                call.target,
                &call.data,
                call.bps,
                &both(&call.first, &call.second)?,
                gas,
            ),
            oracleSanity(call) => {
                self.answer_is_steady(call.target, &call.data, call.bps, &self.all_views(), gas)
            }

            mulDivDown(call) => Ok(returning(&mul_div(call.x, call.y, call.divisor, false)?, 0)),
            mulDivUp(call) => Ok(returning(&mul_div(call.x, call.y, call.divisor, true)?, 0)),
            normalizeDecimals(call) => Ok(returning(
                &normalize_decimals(call.amount, call.from, call.to)?,
                0,
            )),
            ratioGe(call) => Ok(returning(
                &ratio_ge((call.n1, call.d1), (call.n2, call.d2), call.bps),
                0,
            )),

            getAssertionAdopter(_) => Ok(Answer::Return {
                output: self.adopter.abi_encode(),
                gas: 24,
            }),
            context(_) => self.triggering_call(),
            outflowContext(_) => Ok(self.describe_window(Direction::Out, ExceededWindow::context)),
            inflowContext(_) => Ok(self.describe_window(Direction::In, ExceededWindow::context)),
            outflowRate(_) => Ok(self.describe_window(Direction::Out, ExceededWindow::rates)),
            inflowRate(_) => Ok(self.describe_window(Direction::In, ExceededWindow::rates)),
            anomalyContext(_) => {
                Err(self
                    .abort("it calls anomalyContext, which needs the scores of a private model"))
            }
            log(call) => {
                self.write(&call.message);
                Ok(Answer::DONE)
            }
        }
    }

    fn write(&mut self, line: &str) {
        if self.console.len() < MAX_CONSOLE_LINES {
            self.console.push(shorten(line, 2000).into_owned());
        }
    }

    fn triggering_call(&self) -> Answered {
        let Cause::Call(id) = self.cause else {
            return Err("context() needs a per-call trigger".into());
        };
        let selector = self.views.calls[id].selector().into();
        let id = U256::from(id);
        Ok(returning(
            &TriggerContext {
                selector,
                callStart: id,
                callEnd: id,
            },
            0,
        ))
    }

    /// Describes the flow that triggered the run. All fields are zero unless a watcher in this
    /// direction did.
    fn describe_window<T: SolValue + Default>(
        &self,
        direction: Direction,
        describe: fn(&ExceededWindow<'a>) -> T,
    ) -> Answer {
        match &self.cause {
            Cause::Flow(exceeded) if exceeded.direction == direction => {
                returning(&describe(exceeded), 0)
            }
            _ => returning(&T::default(), 0),
        }
    }

    /// The gas for copying the state before or after a call. It is charged at the first use of each
    /// snapshot.
    fn snapshot_gas(&mut self, view: View) -> u64 {
        let is_due =
            matches!(view, View::PreCall(_) | View::PostCall(_)) && self.paid_views.insert(view);
        if is_due {
            3 * words(self.views.size(view))
        } else {
            0
        }
    }

    fn fork(&mut self, context: &mut Context<'_>, view: View, available: u64) -> Answered {
        let is_there = self.views.current.get() == view;
        let gas = if is_there {
            BASE_GAS
        } else {
            55 + self.snapshot_gas(view)
        };
        if gas >= available {
            return Err("out of gas while switching forks".into());
        }
        if !is_there {
            self.switcher
                .switch(context, self.views, view)
                .map_err(|error| self.abort(error))?;
        }
        Ok(Answer::Return {
            output: Vec::new(),
            gas,
        })
    }
}

impl Observer for PhEvmHook<'_> {
    fn call(&mut self, context: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        self.trace
            .iter_mut()
            .for_each(|trace| drop(trace.call(context, call)));
        self.switcher.frame_began(call.target_address);
        if let Some(line) =
            input_for(DEV_CONSOLE, context, call).and_then(|input| crate::console::line(&input))
        {
            self.write(&line);
        }
        if let Some(input) = input_for(FOUNDRY_VM, context, call) {
            let selector = selector_of(&input);
            let reason = self.abort(format!(
                "it calls the Foundry cheatcode {selector}, which no assertion can use"
            ));
            return Some(Answer::Revert(reason).into_outcome(call));
        }
        let input = input_for(PH_EVM, context, call)?;
        Some(
            self.answer(context, &input, call.gas_limit)
                .unwrap_or_else(Answer::Revert)
                .into_outcome(call),
        )
    }

    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {
        self.trace
            .iter_mut()
            .for_each(|trace| trace.call_end(context, outcome));
        self.switcher.frame_ended(context);
    }

    fn create(&mut self, context: &mut Context<'_>, creation: &CreateInputs) {
        self.trace
            .iter_mut()
            .for_each(|trace| trace.create(context, creation));
        let nonce = context
            .journaled_state
            .state
            .get(&creation.caller())
            .map_or(0, |creator| creator.info.nonce);
        let address = *self.created.push_mut(creation.created_address(nonce));
        self.switcher.frame_began(address);
    }

    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {
        self.trace
            .iter_mut()
            .for_each(|trace| trace.create_end(context, outcome));
        self.switcher.frame_ended(context);
    }
}
