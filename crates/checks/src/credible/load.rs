//! Deploys an assertion contract, and collects the triggers that it registers.

use std::collections::BTreeSet;

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, B256, Selector, TxKind, U256, keccak256};
use alloy_sol_types::{SolCall, SolInterface};
use chaintape_evm::{
    Context, EmptyState, ForkChoice, Machine, Observer, Overlay, Rules, State, StateError,
};
use revm::{
    bytecode::Bytecode,
    context::{BlockEnv, CfgEnv, TxEnv},
    interpreter::{CallInputs, CallOutcome},
    primitives::hardfork::SpecId,
    state::{AccountInfo, EvmState},
};

use super::{
    Assertion, AssertionConfig,
    environment::{Answer, assertion_rules, from_caller, input_for, rich_account, service_account},
    interface::{
        ASSERTION, CALLER, SPEC_RECORDER, Spec, TRIGGER_RECORDER,
        TriggerRecorder::TriggerRecorderCalls, registerAssertionSpecCall, selector_of,
        triggersCall, why_unsupported,
    },
    run::describe_failure,
    triggers::Trigger,
};

/// The gas limit of the constructor and `triggers()` together.
const LOAD_GAS: u64 = 1 << 24;

/// The reason why bytecode cannot be loaded as an assertion.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum LoadError {
    #[error(
        "the assertion's constructor failed: {0}; it runs on an empty chain, with the arguments \
         that you gave"
    )]
    Constructor(String),
    #[error(
        "the assertion's constructor left no code; give its creation bytecode, not the deployed \
         bytecode"
    )]
    NoCode,
    #[error("the assertion's triggers() failed: {0}; every assertion contract needs that function")]
    Triggers(String),
    #[error("the assertion's triggers() registered nothing; its body may be empty or switched off")]
    NoTriggers,
    #[error("the assertion registers {0}")]
    UnsupportedTrigger(String),
    #[error("the assertion registers the function {0}, which it does not have")]
    AbsentFunction(Selector),
    #[error("the assertion registers no function `{wanted}`; it has {}", registered.join(", "))]
    NoSuchFunction {
        wanted: String,
        registered: Vec<String>,
    },
}

impl Assertion {
    /// Deploys the assertion on an empty chain with this chain id, and records its spec and
    /// triggers.
    pub fn load(config: &AssertionConfig, chain_id: u64) -> Result<Self, LoadError> {
        let cfg = CfgEnv::new_with_spec(SpecId::OSAKA).with_chain_id(chain_id);
        let rules = assertion_rules(&Rules {
            fork: String::new(),
            choice: ForkChoice::Forced,
            cfg,
            block: BlockEnv::default(),
            extension: None,
        });
        let abi = config.abi.as_ref();

        let mut spec_recorder = SpecRecorder(None);
        let create = from_caller(
            &rules,
            TxKind::Create,
            config.creation_code.clone(),
            0,
            LOAD_GAS,
        );
        let (gas_used, deployed) = step(&rules, &Services, &mut spec_recorder, create, abi)
            .map_err(LoadError::Constructor)?;
        let account = deployed
            .get(&ASSERTION)
            .filter(|account| !account.is_selfdestructed())
            .ok_or(LoadError::NoCode)?;
        let code = account
            .info
            .code
            .clone()
            .filter(|code| !code.is_empty())
            .ok_or(LoadError::NoCode)?;

        let mut overlay = Overlay::default();
        let mut recorder = TriggerRecorder::default();
        overlay.commit(&deployed, rules.spec());
        let call = from_caller(
            &rules,
            ASSERTION.into(),
            triggersCall::SELECTOR.into(),
            1,
            LOAD_GAS - gas_used,
        );
        let outcome = step(&rules, &overlay.over(&Services), &mut recorder, call, abi);
        // This is an error even if the assertion caught the revert, since the function would never
        // run.
        if let Some(selector) = recorder.unsupported {
            return Err(LoadError::UnsupportedTrigger(why_unsupported(selector)));
        }
        outcome.map_err(LoadError::Triggers)?;
        if recorder.triggers.is_empty() {
            return Err(LoadError::NoTriggers);
        }

        let children = deployed
            .iter()
            .filter(|(address, account)| account.is_created() && **address != ASSERTION);
        let mut assertion = Self {
            code,
            storage: account
                .storage
                .iter()
                .map(|(&slot, value)| (slot, value.present_value))
                .collect(),
            adopters: config.adopters.clone(),
            children: children.map(|(&address, _)| address).collect(),
            spec: spec_recorder.0.unwrap_or(Spec::Legacy),
            triggers: recorder.triggers.into_iter().collect(),
            abi: config.abi.clone(),
            gas_limit: config.gas_limit,
            label: config.label.clone(),
            name: config.name.clone(),
        };
        let is_absent = |selector: &Selector| {
            abi.is_some_and(|abi| {
                abi.fallback.is_none()
                    && abi.functions().next().is_some()
                    && abi
                        .functions()
                        .all(|function| function.selector() != *selector)
            })
        };
        if let Some(absent) = assertion
            .triggers
            .iter()
            .map(|(function, _)| *function)
            .find(is_absent)
        {
            return Err(LoadError::AbsentFunction(absent));
        }
        if let Some(wanted) = &config.selector {
            let registered = assertion.functions();
            let selector = selector_named(wanted);
            assertion
                .triggers
                .retain(|(function, _)| *function == selector);
            if assertion.triggers.is_empty() {
                return Err(LoadError::NoSuchFunction {
                    wanted: wanted.clone(),
                    registered,
                });
            }
        }
        Ok(assertion)
    }
}

/// Parses `0x12345678`, `name` or `name()`. Assertion functions take no arguments.
fn selector_named(text: &str) -> Selector {
    let by_name = || selector_of(&keccak256(format!("{}()", text.trim_end_matches("()")))[..]);
    text.parse()
        .ok()
        .filter(|_| text.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or_else(by_name)
}

fn step(
    rules: &Rules,
    state: &dyn State,
    hook: &mut dyn Observer,
    tx: TxEnv,
    abi: Option<&JsonAbi>,
) -> Result<(u64, EvmState), String> {
    let mut machine = Machine::new(rules, state, hook);
    let result = machine.transact(tx).map_err(|error| error.to_string())?;
    describe_failure(&result, abi).map_or_else(|| Ok((result.tx_gas_used(), machine.finish())), Err)
}

/// A state that is empty except for the caller and the two recorder precompiles.
struct Services;

impl State for Services {
    fn base_nonce(&self, address: Address) -> Result<u64, StateError> {
        EmptyState.base_nonce(address)
    }

    fn account(&self, address: Address) -> Result<Option<AccountInfo>, StateError> {
        Ok(match address {
            CALLER => Some(rich_account(0, Bytecode::default())),
            TRIGGER_RECORDER | SPEC_RECORDER => Some(service_account(&[0x45])),
            _ => None,
        })
    }

    fn storage(&self, _: Address, _: U256) -> Result<U256, StateError> {
        Ok(U256::ZERO)
    }

    fn block_hash(&self, _: u64) -> Result<B256, StateError> {
        Ok(B256::ZERO)
    }
}

struct SpecRecorder(Option<Spec>);

impl Observer for SpecRecorder {
    fn call(&mut self, context: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        let registration = registerAssertionSpecCall::abi_decode_validate(&input_for(
            SPEC_RECORDER,
            context,
            call,
        )?);
        let specs = [Spec::Legacy, Spec::Reshiram, Spec::Experimental];
        let answer = match registration
            .ok()
            .and_then(|registration| specs.get(usize::from(registration.spec)))
        {
            None => Answer::Revert("there is no such assertion spec".into()),
            Some(_) if self.0.is_some() => {
                Answer::Revert("an assertion spec is registered already".into())
            }
            Some(&spec) => {
                self.0 = Some(spec);
                Answer::DONE
            }
        };
        Some(answer.into_outcome(call))
    }
}

#[derive(Default)]
struct TriggerRecorder {
    triggers: BTreeSet<(Selector, Trigger)>,
    unsupported: Option<Selector>,
}

impl Observer for TriggerRecorder {
    fn call(&mut self, context: &mut Context<'_>, call: &mut CallInputs) -> Option<CallOutcome> {
        let input = input_for(TRIGGER_RECORDER, context, call)?;
        let answer = match TriggerRecorderCalls::abi_decode(&input).map(Trigger::registered_by) {
            Ok(Ok(trigger)) => {
                self.triggers.insert(trigger);
                Answer::DONE
            }
            Ok(Err(reason)) => Answer::Revert(reason.into()),
            Err(_) => {
                self.unsupported.get_or_insert(selector_of(&input));
                Answer::Revert("unknown trigger".into())
            }
        };
        Some(answer.into_outcome(call))
    }
}
