//! What the bindings do before any scenario: funds, contracts, the set-up, and loading the assertions.

use std::{rc::Rc, sync::Arc};

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, Bytes};
use chaintape_checks::{
    Adopted, Assertion, AssertionConfig, Check, Invariant, NewCode, UpgradeError, Value,
    token_windows,
};
use chaintape_document::Node;
use chaintape_evm::{LOCAL_GAS, LocalTransaction, Overlay};

use super::{Backend, World};
use crate::{
    Stop,
    model::{AssertionBinding, Bindings, Contract, Creation, Operand},
    stop::Cause,
};

impl World {
    pub(super) fn set_up(bindings: Arc<Bindings>, backend: Backend) -> Result<Self, Stop> {
        let mut world = Self::new(bindings.clone(), backend);
        for deal in &bindings.ether {
            world
                .give(deal, &[])
                .map_err(|stop| world.bindings_error(stop, &deal.amount.node))?;
        }
        let mut patched = Vec::new();
        for (name, contract) in &bindings.contracts {
            let address = world
                .deploy_or_locate(contract, world.addresses[0], &[])
                .map_err(|stop| world.bindings_error(stop, name))?;
            world.addresses.push(address);
            let is_named = |patched: &String| name.text().is_ok_and(|name| name == patched);
            patched.extend(bindings.patched.iter().any(is_named).then_some(address));
            world.sent.clear();
        }
        for (target, code) in &bindings.overrides {
            let address = world
                .replace_code(target, code, &[])
                .and_then(|_| world.address(target, &[]))
                .map_err(|stop| world.bindings_error(stop, &target.node))?;
            if !patched.contains(&address) {
                patched.push(address);
            }
        }
        world.patched = patched;
        for deal in &bindings.tokens {
            world
                .give(deal, &[])
                .map_err(|stop| world.bindings_error(stop, &deal.amount.node))?;
        }
        let mut locals = Vec::new();
        for (index, step) in bindings.setup.iter().enumerate() {
            let outcome = world.run_step(step, &mut locals, false);
            outcome.map_err(|stop| {
                world.explain(stop, step, &format!("Step {} of the set-up", index + 1))
            })?;
        }
        world.setup_variables = locals;
        let mut checks = Vec::<Box<dyn Check>>::new();
        let adopter = |binding: &AssertionBinding| {
            world
                .address(&binding.adopter, &world.setup_variables)
                .map_err(|stop| world.bindings_error(stop, &binding.node))
        };
        let adopters = bindings
            .assertions
            .iter()
            .map(adopter)
            .collect::<Result<Vec<_>, _>>()?;
        for (binding, &adopter) in bindings.assertions.iter().zip(&adopters) {
            let load = || {
                let creation_code =
                    world.creation_code(&binding.creation, &world.setup_variables)?;
                let abi = binding.creation.artifact.abi.clone();
                let config = AssertionConfig {
                    creation_code,
                    abi,
                    selector: None,
                    gas_limit: binding.gas_limit,
                    label: None,
                    name: Some(binding.node.place()),
                    adopters: adopters.clone(),
                };
                let assertion = Assertion::load(&config, world.rules.cfg.chain_id)
                    .map_err(|error| error.to_string())?;
                Ok((adopter, assertion))
            };
            let (adopter, assertion) =
                load().map_err(|stop| world.bindings_error(stop, &binding.node))?;
            checks.push(Box::new(Adopted(adopter, assertion)));
        }
        for check in &bindings.checks {
            let expression = check
                .expression
                .clone()
                .given(world.addresses.clone(), world.setup_variables.clone());
            checks.push(Box::new(Invariant(
                expression.contract().unwrap_or_default(),
                expression,
            )));
        }
        for ((token, adopter), seconds) in token_windows(&checks) {
            world.flows.add(
                token,
                adopter,
                world.backend.transfers(token, adopter, seconds)?,
            );
        }
        world.absent_selectors = vec![None; checks.len()];
        world.checks = Rc::new(checks);
        world.reset_runs();
        world.freeze();
        Ok(world)
    }

    /// Turns a failure during set-up into a mistake in the bindings at `node`, unless state could
    /// not be fetched.
    fn bindings_error(&self, stop: Stop, node: &Node) -> Stop {
        match stop.0 {
            Cause::Incomplete(_) => stop,
            Cause::Reverted(reason, _) => Stop(Cause::Invalid(
                node.error(format_args!("its constructor failed: {reason}")),
            )),
            _ => Stop(Cause::Invalid(
                node.error(self.decoder().with_labels(&stop.reason())),
            )),
        }
    }

    pub(super) fn creation_code(
        &self,
        creation: &Creation,
        locals: &[Value],
    ) -> Result<Bytes, Stop> {
        let arguments = creation
            .arguments
            .iter()
            .map(|(operand, kind)| Ok(self.value(operand, locals)?.to_abi(kind)?));
        let arguments = DynSolValue::Tuple(arguments.collect::<Result<_, Stop>>()?);
        let mut code = creation.artifact.bytecode.to_vec();
        for (link, address) in &creation.libraries {
            link.fill(&mut code, self.address(address, locals)?);
        }
        Ok([code, arguments.abi_encode_params()].concat().into())
    }

    /// Deploys a contract, or checks that an existing one has code, and returns its address.
    /// `deployer` sends the creation unless the contract names a sender.
    pub(super) fn deploy_or_locate(
        &mut self,
        contract: &Contract,
        deployer: Address,
        locals: &[Value],
    ) -> Result<Address, Stop> {
        let address = match contract {
            Contract::At(address) => self.address(address, locals)?,
            Contract::Deployed {
                creation,
                from,
                value,
            } => {
                let from = from
                    .as_ref()
                    .map_or(Ok(deployer), |from| self.address(from, locals))?;
                let data = self.creation_code(creation, locals)?;
                let value = self.amount(value.as_deref(), locals)?;
                self.send(&LocalTransaction {
                    from,
                    to: None,
                    data,
                    value,
                    gas: LOCAL_GAS,
                })?;
                self.sent
                    .last()
                    .and_then(|sent| sent.1.result.created_address())
                    .unwrap_or_default()
            }
        };
        let absent = || {
            format!("there is no code at {address:#x}; check the address, and that `fork` is a block that has it")
                .into()
        };
        if self.has_code(address)? {
            Ok(address)
        } else {
            Err(absent())
        }
    }

    /// Replaces a contract's code, and keeps its storage.
    pub(super) fn replace_code(
        &mut self,
        target: &Operand,
        code: &NewCode,
        locals: &[Value],
    ) -> Result<Address, Stop> {
        let address = self.address(target, locals)?;
        if !self.has_code(address)? {
            return Err(Stop::at(
                &target.node,
                format!("there is no code at {address:#x} to replace"),
            ));
        }
        let changes = self.with_state(|state| {
            let old = state.account(address)?.unwrap_or_default();
            let new = code.at(address, &self.rules, state)?;
            let mut changes = Overlay::default();
            changes.set_account(address, new.of_account(old.balance, old.nonce));
            Ok::<_, UpgradeError>(changes)
        })?;
        self.apply(&changes.map_err(|cause| Stop::at(&target.node, cause.to_string()))?);
        Ok(address)
    }
}
