//! Actions that are written in Rust.

use std::{fmt, sync::Arc};

use alloy_primitives::{Address, Bytes, U256};
use chaintape_checks::Value;
use chaintape_evm::LocalTransaction;

use crate::Stop;

type Work = dyn Fn(&mut Session<'_>, &[Value]) -> Result<(), Stop> + Send + Sync;

/// An action written in Rust, which scenarios use like the actions of their bindings.
#[derive(Clone)]
pub struct Handler {
    pub(crate) name: String,
    pub(crate) parameters: Vec<(String, String)>,
    pub(crate) work: Arc<Work>,
}

impl Handler {
    /// Creates the action `name`. Each parameter is a name and a Solidity type, and `work` gets
    /// their values in that order.
    pub fn new(
        name: &str,
        parameters: &[(&str, &str)],
        work: impl Fn(&mut Session<'_>, &[Value]) -> Result<(), Stop> + Send + Sync + 'static,
    ) -> Self {
        let parameters = parameters
            .iter()
            .map(|&(name, kind)| (name.into(), kind.into()))
            .collect();
        Self {
            name: name.into(),
            parameters,
            work: Arc::new(work),
        }
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handler({})", self.name)
    }
}

/// What a [`Session`] needs of the chain that a scenario is played on.
pub(crate) trait Host {
    fn address_of(&self, name: &str) -> Result<Address, Stop>;
    fn evaluate(&self, text: &str) -> Result<Value, Stop>;
    fn transact(&mut self, transaction: &LocalTransaction) -> Result<Bytes, Stop>;
}

/// The chain, as a [`Handler`] sees it.
#[allow(missing_debug_implementations)]
pub struct Session<'a> {
    pub(crate) host: &'a mut dyn Host,
    /// The step's caller, which is the sender of every transaction of this session.
    pub caller: Address,
}

impl Session<'_> {
    /// Returns the address of an actor or a contract of the bindings.
    pub fn address(&self, name: &str) -> Result<Address, Stop> {
        self.host.address_of(name)
    }

    /// Evaluates an expression on the current state.
    pub fn evaluate(&self, text: &str) -> Result<Value, Stop> {
        self.host.evaluate(text)
    }

    /// Sends a whole transaction, and returns its output. A revert is an error, which the step may expect.
    pub fn send(
        &mut self,
        to: Address,
        data: impl Into<Bytes>,
        value: U256,
    ) -> Result<Bytes, Stop> {
        self.host.transact(&LocalTransaction {
            value,
            ..LocalTransaction::call(self.caller, to, data)
        })
    }
}
