//! Runs the invariants of a Foundry, Echidna or Medusa suite against real history.
//!
//! The suite is deployed and set up on the state before the first transaction, and its variables
//! are then [bound](binding) to the real contracts. Each property is called after each transaction.
//! Only changes to accounts that the suite itself created are kept, so ghost variables work and
//! nothing leaks into the replayed chain.

mod assertions;
mod binding;
mod cheatcodes;
mod session;
mod under_test;

use std::sync::Arc;

use alloy_dyn_abi::{DynSolValue, JsonAbiExt};
use alloy_json_abi::{Function, JsonAbi};
use alloy_primitives::{Address, Bytes, U256, address};
use chaintape_contracts::Interface;
use chaintape_evm::{Executed, Location, Position, Recorder, State};
use parking_lot::RwLock;

pub use self::{session::Memory, under_test::Project};
use self::{
    session::{CallResult, Footprint, Session, Store},
    under_test::ContractsUnderTest,
};
use crate::{Check, CheckContext, CheckKind, Failure, Runs, Verdict};

const PREFIXES: [&str; 4] = ["invariant", "statefulFuzz", "echidna_", "property_"];
const HOW_TO_BIND: &str = "point its variables at the real contracts with --bind or --args";
const HOOK: &str = "afterTransaction";
/// The default senders of Foundry and Echidna.
const FOUNDRY_SENDER: Address = address!("1804c8AB1F12E6bbf3894d4083f33e07309d1f38");
const ECHIDNA_DEPLOYER: Address = address!("0000000000000000000000000000000000030000");
const ECHIDNA_CALLER: Address = address!("0000000000000000000000000000000000010000");

/// A suite of properties, and its bindings to real contracts.
#[derive(Debug, Clone)]
pub struct PropertiesConfig {
    /// The suite's name in reports.
    pub name: String,
    /// The creation code, followed by the encoded constructor arguments.
    pub creation_code: Bytes,
    /// The suite's ABI, and its storage layout if that is known.
    pub interface: Interface,
    /// The variables to set after `setUp`, each with its value as a literal.
    pub bindings: Vec<(String, String)>,
    /// The contracts whose transactions the suite runs on. There must be at least one.
    pub targets: Vec<Address>,
    /// The project with the artifacts of the contracts that the suite deploys.
    pub project: Project,
    /// The environment variables for `vm.envOr` and the like.
    pub environment: Environment,
}

/// Looks up the environment variables that a suite may read. By default there are none.
///
/// A value may end up in a report, so the function must withhold keys.
#[derive(Clone, Copy)]
pub struct Environment(pub fn(&str) -> Option<String>);

impl Default for Environment {
    fn default() -> Self {
        Self(|_| None)
    }
}

impl std::fmt::Debug for Environment {
    // A configuration's `Debug` form identifies it across runs, and a function's address would
    // differ.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Environment")
    }
}

chaintape_core::message_error! {
    /// A contract cannot be used as a suite of properties.
    SuiteError
}

impl PropertiesConfig {
    fn abi(&self) -> &JsonAbi {
        &self.interface.abi
    }

    fn functions(&self) -> impl Iterator<Item = &Function> {
        self.abi().functions().filter(|function| {
            PREFIXES
                .iter()
                .any(|prefix| function.name.starts_with(prefix))
        })
    }

    fn hook(&self) -> Option<&Function> {
        self.abi().function(HOOK)?.first()
    }

    /// Verifies that the suite has properties, and that they and its hook have callable signatures.
    pub fn validate(&self) -> Result<(), SuiteError> {
        let name = &self.name;
        let hooks = [
            format!("{HOOK}()"),
            format!("{HOOK}(address,address,uint256,bytes)"),
        ];
        if self.functions().next().is_none() {
            Err(format!(
                "{name} has no function whose name begins with {}",
                PREFIXES.join(", ")
            )
            .into())
        } else if let Some(function) = self
            .functions()
            .find(|function| !function.inputs.is_empty())
        {
            Err(format!(
                "{} of {name} takes arguments, which history cannot give it",
                function.signature()
            )
            .into())
        } else if self
            .hook()
            .is_some_and(|hook| !hooks.contains(&hook.signature()))
        {
            Err(format!("the hook of {name} is {}", hooks.join(" or ")).into())
        } else {
            Ok(())
        }
    }
}

/// A suite of properties, as a [`Check`].
#[derive(Debug)]
pub struct Properties {
    config: PropertiesConfig,
    store: RwLock<Store>,
    under_test: ContractsUnderTest,
}

fn call(
    session: &mut Session<'_>,
    chain: &dyn State,
    function: &Function,
) -> Result<CallResult, String> {
    let caller = if function.name.starts_with("echidna_") {
        ECHIDNA_CALLER
    } else {
        FOUNDRY_SENDER
    };
    session.call(
        chain,
        caller,
        Some(session.suite),
        function.selector().into(),
    )
}

fn footprint(recorder: Recorder<'_>, session: &Session<'_>) -> Footprint {
    Arc::new(
        recorder
            .finish()
            .0
            .0
            .into_iter()
            .map(|(location, _)| location)
            .chain(session.balances_read())
            .collect(),
    )
}

fn changes(tx: &Executed<'_>, read: &Footprint) -> bool {
    tx.execution
        .changed_locations()
        .iter()
        .any(|location| read.contains(location))
}

impl Properties {
    /// Creates the check. The suite is deployed when the first transaction arrives.
    pub fn new(config: PropertiesConfig) -> Self {
        Self {
            config,
            store: RwLock::default(),
            under_test: ContractsUnderTest::default(),
        }
    }

    fn has_its_targets(&self, state: &dyn State) -> bool {
        self.config
            .targets
            .iter()
            .all(|&own| Location::Code(own).word_in(state) != Ok(U256::ZERO))
    }

    fn deployer(&self) -> Address {
        if self
            .config
            .functions()
            .all(|own| own.name.starts_with("echidna_"))
        {
            ECHIDNA_DEPLOYER
        } else {
            FOUNDRY_SENDER
        }
    }

    /// Deploys the suite, calls `setUp` and applies the bindings. The outer error is missing state,
    /// and the inner one is an error in the suite.
    fn set_up(
        &self,
        session: &mut Session<'_>,
        chain: &dyn State,
    ) -> Result<Result<(), String>, String> {
        let set_up = self
            .config
            .abi()
            .functions()
            .find(|own| own.name.eq_ignore_ascii_case("setUp") && own.inputs.is_empty());
        let steps = [("its constructor", None, self.config.creation_code.clone())].into_iter();
        for (what, to, data) in
            steps.chain(set_up.map(|own| ("setUp()", Some(session.suite), own.selector().into())))
        {
            if let CallResult {
                failure: Some(reason),
                ..
            }
            | CallResult {
                refusal: Some(reason),
                ..
            } = session.call(chain, self.deployer(), to, data)?
            {
                return Ok(Err(format!("{what} fails: {reason}")));
            }
        }
        session.is_set_up = true;
        for (name, value) in &self.config.bindings {
            if let Err(cause) = binding::bind(session, chain, &self.config.interface, name, value)?
            {
                return Ok(Err(format!("`{name}` cannot be bound: {cause}")));
            }
        }
        binding::bind_related(session, chain).map(Ok)
    }

    /// Calls every property once and ignores the results, so that ghost variables start from the
    /// chain's values. Returns the state that the suite read.
    fn warm_up(
        &self,
        session: &mut Session<'_>,
        tx: &Executed<'_>,
        chain: &dyn State,
    ) -> Result<Footprint, String> {
        let recorder = Recorder::new(chain);
        let untouched = session.memory.clone();
        self.call_hook(session, tx, &recorder).transpose()?;
        session.memory = untouched;
        self.config
            .functions()
            .try_for_each(|function| call(session, &recorder, function).map(drop))?;
        Ok(footprint(recorder, session))
    }

    fn call_hook(
        &self,
        session: &mut Session<'_>,
        tx: &Executed<'_>,
        chain: &dyn State,
    ) -> Option<Result<CallResult, String>> {
        let hook = self.config.hook()?;
        let own = tx.transaction;
        let arguments = [
            own.from.into(),
            own.to.unwrap_or_default().into(),
            DynSolValue::from(own.value),
            DynSolValue::Bytes(own.input.to_vec()),
        ];
        let data = hook
            .abi_encode_input(&arguments[..hook.inputs.len()])
            .unwrap_or_default();
        Some(session.call(chain, self.deployer(), Some(session.suite), data.into()))
    }

    /// Describes a contract that the call read and that should have been bound to a real one.
    fn unbound(&self, result: &CallResult) -> Option<String> {
        let name = |(account, is_asked): &(_, bool)| {
            let under_test =
                self.under_test
                    .name_of(account, &self.config.project, &self.config.interface);
            under_test
                .map(|name| format!("its own deployment of {name}"))
                .or(is_asked.then(|| "what a contract of its own has of a target".into()))
        };
        result.own_reads.iter().filter_map(name).min()
    }

    /// Calls one property. If the `afterTransaction` hook read a target, the property need not.
    fn judge(
        &self,
        session: &mut Session<'_>,
        chain: &dyn State,
        (function, hook_reads_target): (&Function, bool),
        context: &mut CheckContext<'_>,
    ) -> Verdict {
        let name = function.signature();
        let suite = &self.config.name;
        let result = match call(session, chain, function) {
            Ok(CallResult {
                refusal: Some(reason),
                ..
            })
            | Err(reason) => {
                return Verdict::Error(format!("{name}: {reason}"));
            }
            Ok(result) => result,
        };
        if let Some(fresh) = self.unbound(&result) {
            let message = format!(
                "{name} of {suite} reads {fresh}, which says nothing of the chain; {HOW_TO_BIND}"
            );
            return Verdict::Error(context.mistake.insert(message).clone());
        }
        let is_false = function
            .outputs
            .first()
            .is_some_and(|first| first.ty == "bool")
            && result.output.first_chunk() == Some(&[0; 32]);
        let reason = match result.failure {
            failure if function.name.starts_with("echidna_revert_") => {
                failure.is_none().then(|| "did not revert".into())
            }
            failure => failure.or(is_false.then(|| "returned false".into())),
        };
        if reason.is_none() && !result.reads_a_target && !hook_reads_target {
            let help = format!("{HOW_TO_BIND}, or if it only logs, give --allow-unexercised");
            context.run.refusals.push(format!(
                "{name} of {suite} never reads a target, so it would say nothing of \
                    the chain; {help}"
            ));
            return Verdict::NotTriggered;
        }
        let check = Runs::name_of_function(&name, suite);
        let console = result.console;
        let failure = |reason| Failure {
            kind: CheckKind::Property,
            check,
            description: None,
            function: name,
            reason,
            call: None,
            console,
            parts: Vec::new(),
        };
        reason.map_or(Verdict::Passed, |reason| failure(reason).into())
    }

    fn run_all(
        &self,
        session: &mut Session<'_>,
        tx: &Executed<'_>,
        chain: &dyn State,
        context: &mut CheckContext<'_>,
    ) -> Verdict {
        let hook_reads_target = match self.call_hook(session, tx, chain) {
            Some(
                Ok(
                    CallResult {
                        failure: Some(reason),
                        ..
                    }
                    | CallResult {
                        refusal: Some(reason),
                        ..
                    },
                )
                | Err(reason),
            ) => {
                return Verdict::Error(format!("{HOOK}: {reason}"));
            }
            Some(Ok(result)) => result.reads_a_target,
            None => false,
        };
        let mut whole = Verdict::NotTriggered;
        for function in self.config.functions() {
            let verdict = self.judge(session, chain, (function, hook_reads_target), context);
            context.run.functions.push(verdict.has_failed());
            whole = whole.and(verdict);
        }
        context.run.has_failed = context
            .run
            .functions
            .iter()
            .flatten()
            .copied()
            .reduce(|any, next| any || next);
        whole
    }
}

impl Check for Properties {
    fn contract(&self) -> Address {
        self.config.targets.first().copied().unwrap_or_default()
    }

    fn is_about(&self, contract: Address) -> bool {
        self.config.targets.contains(&contract)
    }

    fn runs(&self) -> Runs {
        Runs::new(
            CheckKind::Property,
            self.config.name.clone(),
            self.config.functions().map(Function::signature).collect(),
        )
    }

    fn is_moved_by(&self, tx: &Executed<'_>) -> bool {
        // What the suite reads is unknown until it has run once.
        self.store.read().footprint(tx.position()).map_or_else(
            || self.has_its_targets(tx.before),
            |read| changes(tx, &read),
        )
    }

    fn settle(&self, position: Position, memory: Option<Memory>) {
        self.store
            .write()
            .settle(position, memory.unwrap_or_default());
    }

    fn run(&self, tx: &Executed<'_>, context: &mut CheckContext<'_>) -> Verdict {
        let store = self.store.read();
        let mut session = Session::new(&store, tx, self.deployer().create(1), &self.config);
        tx.after(|after| {
            if !session.is_set_up {
                // Ghost variables should start from the state before the first transaction, unless
                // that creates a target.
                let Some(chain) = [tx.before, after]
                    .into_iter()
                    .find(|&state| self.has_its_targets(state))
                else {
                    return Verdict::NotTriggered;
                };
                let warmed_up = self
                    .set_up(&mut session, chain)
                    .and_then(|done| match done {
                        Ok(()) => self.warm_up(&mut session, tx, chain).map(Ok),
                        Err(message) => Ok(Err(message)),
                    });
                match warmed_up {
                    Ok(Ok(read)) if context.is_indirect && !changes(tx, &read) => {
                        context.memory = Some(session.into_memory(read));
                        return Verdict::NotTriggered;
                    }
                    Ok(Ok(_)) => {}
                    Ok(Err(message)) => {
                        return Verdict::Error(
                            context
                                .mistake
                                .insert(format!("{}: {message}", self.config.name))
                                .clone(),
                        );
                    }
                    Err(missing) => {
                        return Verdict::Error(format!(
                            "{} cannot be set up: {missing}",
                            self.config.name
                        ));
                    }
                }
            }
            let recorder = Recorder::new(after);
            let verdict = self.run_all(&mut session, tx, &recorder, context);
            let read = footprint(recorder, &session);
            context.memory = Some(session.into_memory(read));
            verdict
        })
    }
}
