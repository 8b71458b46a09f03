//! The invariants of a Foundry, Echidna or Medusa suite, put to real history.
//!
//! The suite is deployed and set up on the first transaction's state, and then its variables are pointed at the real
//! contracts. Only the accounts that it has made itself are remembered, so nothing that it does reaches the history.

mod assertions;
mod binding;
mod cheatcodes;
mod product;
mod session;

use std::sync::Arc;

use alloy_dyn_abi::{DynSolValue, JsonAbiExt};
use alloy_json_abi::{Function, JsonAbi};
use alloy_primitives::{Address, Bytes, U256, address};
use chaintape_contracts::Interface;
use chaintape_evm::{Executed, Location, Position, Recorder, State};
use parking_lot::RwLock;

use self::product::Products;
use self::session::{Ending, Footprint, Session, Store};
pub use self::{product::Project, session::Memory};
use crate::{Check, CheckContext, CheckKind, Failure, Runs, Verdict};

const PREFIXES: [&str; 4] = ["invariant", "statefulFuzz", "echidna_", "property_"];
const HOW_TO_BIND: &str = "point its variables at the real contracts with --bind or --args";
const HOOK: &str = "afterTransaction";
/// Who deploys and calls under Foundry, and under Echidna.
const FOUNDRY_SENDER: Address = address!("1804c8AB1F12E6bbf3894d4083f33e07309d1f38");
const ECHIDNA_DEPLOYER: Address = address!("0000000000000000000000000000000000030000");
const ECHIDNA_CALLER: Address = address!("0000000000000000000000000000000000010000");

/// A suite of properties, and how it is tied to the chain.
#[derive(Debug, Clone)]
pub struct PropertiesConfig {
    /// What a report calls it.
    pub name: String,
    /// With its constructor's arguments.
    pub creation_code: Bytes,
    /// Its ABI, and its layout if that is known.
    pub interface: Interface,
    /// The variables to set after `setUp`, each with its value as a literal.
    pub bindings: Vec<(String, String)>,
    /// The contracts whose transactions it gets. There is at least one.
    pub targets: Vec<Address>,
    /// Where the contracts that it deploys are compiled.
    pub project: Project,
    /// What `vm.envOr` and the like read.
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
    // A configuration's `Debug` form identifies it across runs, and a function's address would differ.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Environment")
    }
}

chaintape_core::message_error! {
    /// A contract is not a suite of properties that history can call.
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

    /// Fails unless it has properties, all of which can be called.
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

/// A suite as a [`Check`].
#[derive(Debug)]
pub struct Properties {
    config: PropertiesConfig,
    store: RwLock<Store>,
    products: Products,
}

fn call(
    session: &mut Session<'_>,
    chain: &dyn State,
    function: &Function,
) -> Result<Ending, String> {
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
    /// One that is set up when its first transaction comes.
    pub fn new(config: PropertiesConfig) -> Self {
        Self {
            config,
            store: RwLock::default(),
            products: Products::default(),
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

    /// The inner error is a mistake of the suite's, and the outer is missing state.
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
            if let Ending {
                failure: Some(reason),
                ..
            }
            | Ending {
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
        binding::bind_neighbours(session, chain).map(Ok)
    }

    /// Runs every property once with no verdict, so that ghost variables start from the chain. Returns what the suite reads.
    fn prime(
        &self,
        session: &mut Session<'_>,
        tx: &Executed<'_>,
        chain: &dyn State,
    ) -> Result<Footprint, String> {
        let recorder = Recorder::new(chain);
        let untouched = session.memory.clone();
        self.call_the_hook(session, tx, &recorder).transpose()?;
        session.memory = untouched;
        self.config
            .functions()
            .try_for_each(|function| call(session, &recorder, function).map(drop))?;
        Ok(footprint(recorder, session))
    }

    fn call_the_hook(
        &self,
        session: &mut Session<'_>,
        tx: &Executed<'_>,
        chain: &dyn State,
    ) -> Option<Result<Ending, String>> {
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

    /// What shows that the suite is bound only in part.
    fn unbound(&self, ending: &Ending) -> Option<String> {
        let name = |(account, is_asked): &(_, bool)| {
            let product =
                self.products
                    .name_of(account, &self.config.project, &self.config.interface);
            product
                .map(|name| format!("its own deployment of {name}"))
                .or(is_asked.then(|| "what a contract of its own has of a target".into()))
        };
        ending.own_reads.iter().filter_map(name).min()
    }

    /// The suite `is_fed` if its hook has told it of the chain.
    fn judge(
        &self,
        session: &mut Session<'_>,
        chain: &dyn State,
        (function, is_fed): (&Function, bool),
        context: &mut CheckContext<'_>,
    ) -> Verdict {
        let name = function.signature();
        let suite = &self.config.name;
        let ending = match call(session, chain, function) {
            Ok(Ending {
                refusal: Some(reason),
                ..
            })
            | Err(reason) => {
                return Verdict::Error(format!("{name}: {reason}"));
            }
            Ok(ending) => ending,
        };
        if let Some(fresh) = self.unbound(&ending) {
            let mistake = format!(
                "{name} of {suite} reads {fresh}, which says nothing of the chain; {HOW_TO_BIND}"
            );
            return Verdict::Error(context.mistake.insert(mistake).clone());
        }
        let is_false = function
            .outputs
            .first()
            .is_some_and(|first| first.ty == "bool")
            && ending.output.first_chunk() == Some(&[0; 32]);
        let reason = match ending.failure {
            failure if function.name.starts_with("echidna_revert_") => {
                failure.is_none().then(|| "did not revert".into())
            }
            failure => failure.or(is_false.then(|| "returned false".into())),
        };
        if reason.is_none() && !ending.reads_a_target && !is_fed {
            let help = format!("{HOW_TO_BIND}, or if it only logs, give --allow-unexercised");
            context
                .run
                .refusals
                .push(format!("{name} of {suite} never reads a target, so it would say nothing of the chain; {help}"));
            return Verdict::NotTriggered;
        }
        let check = Runs::name_of_function(&name, suite);
        let console = ending.console;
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
        let is_fed = match self.call_the_hook(session, tx, chain) {
            Some(
                Ok(
                    Ending {
                        failure: Some(reason),
                        ..
                    }
                    | Ending {
                        refusal: Some(reason),
                        ..
                    },
                )
                | Err(reason),
            ) => {
                return Verdict::Error(format!("{HOOK}: {reason}"));
            }
            Some(Ok(ending)) => ending.reads_a_target,
            None => false,
        };
        let mut whole = Verdict::NotTriggered;
        for function in self.config.functions() {
            let verdict = self.judge(session, chain, (function, is_fed), context);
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
        // Until it has run once, nobody knows what it reads.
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
                // A ghost variable starts from what was there before the first transaction that it is held against.
                let Some(chain) = [tx.before, after]
                    .into_iter()
                    .find(|&state| self.has_its_targets(state))
                else {
                    return Verdict::NotTriggered;
                };
                let primed = self
                    .set_up(&mut session, chain)
                    .and_then(|done| match done {
                        Ok(()) => self.prime(&mut session, tx, chain).map(Ok),
                        Err(mistake) => Ok(Err(mistake)),
                    });
                match primed {
                    Ok(Ok(read)) if context.is_indirect && !changes(tx, &read) => {
                        context.memory = Some(session.into_memory(read));
                        return Verdict::NotTriggered;
                    }
                    Ok(Ok(_)) => {}
                    Ok(Err(mistake)) => {
                        return Verdict::Error(
                            context
                                .mistake
                                .insert(format!("{}: {mistake}", self.config.name))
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
