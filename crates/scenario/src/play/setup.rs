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
                .map_err(|stop| world.blame(stop, &deal.amount.node))?;
        }
        for (name, contract) in &bindings.contracts {
            let address = world
                .place(contract, world.addresses[0], &[])
                .map_err(|stop| world.blame(stop, name))?;
            world.addresses.push(address);
            world.sent.clear();
        }
        for (target, code) in &bindings.overrides {
            world
                .replace_code(target, code, &[])
                .map_err(|stop| world.blame(stop, &target.node))?;
        }
        for deal in &bindings.tokens {
            world
                .give(deal, &[])
                .map_err(|stop| world.blame(stop, &deal.amount.node))?;
        }
        let mut frame = Vec::new();
        for (index, step) in bindings.setup.iter().enumerate() {
            let outcome = world.take(step, &mut frame, false);
            outcome.map_err(|stop| {
                world.explain(stop, step, &format!("Step {} of the set-up", index + 1))
            })?;
        }
        world.shared = frame;
        let mut assertions = Vec::<Box<dyn Check>>::new();
        let adopter = |binding: &AssertionBinding| {
            world
                .address(&binding.adopter, &world.shared)
                .map_err(|stop| world.blame(stop, &binding.node))
        };
        let adopters = bindings
            .assertions
            .iter()
            .map(adopter)
            .collect::<Result<Vec<_>, _>>()?;
        for (binding, &adopter) in bindings.assertions.iter().zip(&adopters) {
            let load = || {
                let creation_code = world.creation_code(&binding.creation, &world.shared)?;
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
            let (adopter, assertion) = load().map_err(|stop| world.blame(stop, &binding.node))?;
            assertions.push(Box::new(Adopted(adopter, assertion)));
        }
        for check in &bindings.checks {
            let expression = check
                .expression
                .clone()
                .given(world.addresses.clone(), world.shared.clone());
            assertions.push(Box::new(Invariant(
                expression.contract().unwrap_or_default(),
                expression,
            )));
        }
        for ((token, adopter), seconds) in token_windows(&assertions) {
            world.flows.add(
                token,
                adopter,
                world.backend.transfers(token, adopter, seconds)?,
            );
        }
        world.runs = assertions
            .iter()
            .map(|assertion| assertion.runs())
            .collect();
        world.refusals = vec![None; assertions.len()];
        world.assertions = Rc::new(assertions);
        world.freeze();
        Ok(world)
    }

    /// What went wrong here is a mistake in the bindings, unless state was missing.
    fn blame(&self, stop: Stop, node: &Node) -> Stop {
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
        frame: &[Value],
    ) -> Result<Bytes, Stop> {
        let arguments = creation
            .arguments
            .iter()
            .map(|(operand, kind)| Ok(self.value(operand, frame)?.to_abi(kind)?));
        let arguments = DynSolValue::Tuple(arguments.collect::<Result<_, Stop>>()?);
        let mut code = creation.artifact.bytecode.to_vec();
        for (link, address) in &creation.libraries {
            link.fill(&mut code, self.address(address, frame)?);
        }
        Ok([code, arguments.abi_encode_params()].concat().into())
    }

    /// `deployer` is the sender, unless the contract names one.
    pub(super) fn place(
        &mut self,
        contract: &Contract,
        deployer: Address,
        frame: &[Value],
    ) -> Result<Address, Stop> {
        let address = match contract {
            Contract::At(address) => self.address(address, frame)?,
            Contract::Deployed {
                creation,
                from,
                value,
            } => {
                let from = from
                    .as_ref()
                    .map_or(Ok(deployer), |from| self.address(from, frame))?;
                let data = self.creation_code(creation, frame)?;
                let value = self.amount(value.as_deref(), frame)?;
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

    /// Gives a contract other code, and leaves its storage.
    pub(super) fn replace_code(
        &mut self,
        target: &Operand,
        code: &NewCode,
        frame: &[Value],
    ) -> Result<Address, Stop> {
        let address = self.address(target, frame)?;
        if !self.has_code(address)? {
            return Err(Stop::at(
                &target.node,
                format!("there is no code at {address:#x} to replace"),
            ));
        }
        let changes = self.read(|state| {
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
