//! The wasm host: the functions that a Substreams module imports, and one call of a module within
//! limits of fuel and memory.

use std::collections::VecDeque;

use alloy_primitives::{Address, Bytes};
use chaintape_core::text::shorten;
use prost::Message;
use wasmi::{
    AsContextMut, Caller, CompilationMode, Config, Engine, Error, Extern, ExternType, Linker,
    Memory, Module, StoreLimits, StoreLimitsBuilder, TrapCode, TypedFunc, Val,
};

use super::store::{Store, When, Write};
use crate::{
    EthCall, IndexError,
    pb::substreams::{RpcCalls, RpcResponse, RpcResponses},
};

const MAX_MEMORY_BYTES: usize = 1 << 30;
const MAX_WRITTEN_BYTES: usize = 256 << 20;
const MAX_CALLS: usize = 10_000;
const LOG_LINES_KEPT: usize = 10;
/// An import costs this much fuel, and one more for each byte that it copies.
const IMPORT_FUEL: u64 = 200;

pub(super) enum Argument<'a> {
    Bytes(&'a [u8]),
    /// A store, by its index among those that the module may read.
    Store(usize),
}

/// The state of one call of a module: its inputs, and what it has output and written.
pub(super) struct Host {
    pub(super) stores: Vec<Store>,
    pub(super) output: Vec<u8>,
    pub(super) skips_empty_output: bool,
    pub(super) writes: Vec<Write>,
    readable: Vec<usize>,
    eth_call: EthCall,
    written_bytes: usize,
    calls: usize,
    log: VecDeque<String>,
    /// Why the module stopped, where the trap does not say.
    cause: Option<IndexError>,
    limits: StoreLimits,
    guest: Option<(Memory, TypedFunc<i32, i32>)>,
}

impl Host {
    pub(super) fn new(stores: Vec<Store>, readable: Vec<usize>, eth_call: EthCall) -> Self {
        let limits = StoreLimitsBuilder::new()
            .memory_size(MAX_MEMORY_BYTES)
            .memories(1)
            .tables(4)
            .table_elements(1 << 20)
            .trap_on_grow_failure(true)
            .build();
        Self {
            stores,
            output: Vec::new(),
            skips_empty_output: false,
            writes: Vec::new(),
            readable,
            eth_call,
            written_bytes: 0,
            calls: 0,
            log: VecDeque::new(),
            cause: None,
            limits,
            guest: None,
        }
    }
}

pub(super) struct Binary {
    module: Module,
    linker: Linker<Host>,
}

impl Binary {
    pub(super) fn compile(wasm: &[u8]) -> Result<Self, Error> {
        let engine = Engine::new(
            Config::default()
                .consume_fuel(true)
                .compilation_mode(CompilationMode::Eager),
        );
        let module = Module::new(&engine, wasm)?;
        let mut linker = Linker::new(&engine);
        for import in module.imports() {
            let ExternType::Func(signature) = import.ty() else {
                continue;
            };
            let namespace = import.module().to_owned();
            let name = import.name().to_owned();
            let answer =
                move |mut caller: Caller<'_, Host>, parameters: &[Val], results: &mut [Val]| {
                    let answer = Import {
                        caller: &mut caller,
                        parameters,
                    }
                    .answer(&namespace, &name)?;
                    results
                        .iter_mut()
                        .for_each(|result| *result = Val::I32(answer.into()));
                    Ok(())
                };
            linker.allow_shadowing(true).func_new(
                import.module(),
                import.name(),
                signature.clone(),
                answer,
            )?;
        }
        Ok(Self { module, linker })
    }

    /// Runs a function in a fresh instance. An error's text is worded to follow the module's name.
    pub(super) fn call(
        &self,
        function: &str,
        arguments: &[Argument<'_>],
        host: Host,
        fuel: u64,
    ) -> (Host, Result<(), IndexError>) {
        let mut store = wasmi::Store::new(self.linker.engine(), host);
        store.limiter(|host| &mut host.limits);
        let mut run = || {
            store.set_fuel(fuel)?;
            let instance = self
                .linker
                .instantiate_and_start(&mut store, &self.module)?;
            let memory = instance
                .get_export(&store, "memory")
                .and_then(Extern::into_memory)
                .ok_or_else(|| Error::new("it exports no memory"))?;
            store.data_mut().guest = Some((memory, instance.get_typed_func(&store, "alloc")?));
            let mut parameters = Vec::new();
            for argument in arguments {
                match argument {
                    Argument::Bytes(bytes) => {
                        parameters.extend(copy_to_guest(&mut store, bytes)?.map(Val::I32))
                    }
                    Argument::Store(rank) => parameters.push(Val::I32(*rank as i32)),
                }
            }
            let function = instance
                .get_func(&store, function)
                .ok_or_else(|| Error::new("the wasm has no such function"))?;
            if function.ty(&store).params().len() != parameters.len() {
                return Err(Error::new(
                    "its function does not take the inputs that the manifest lists",
                ));
            }
            function.call(&mut store, &parameters, &mut [])
        };
        let outcome = run();
        let mut host = store.into_data();
        let log: String = host
            .log
            .iter()
            .map(|line| format!("\n  log: {line}"))
            .collect();
        let outcome = match (
            host.cause.take(),
            outcome
                .as_ref()
                .map_err(|error| (error.as_trap_code(), error)),
        ) {
            (Some(IndexError::Failed(cause)), _) => Err(cause),
            (Some(unavailable), _) => return (host, Err(unavailable)),
            (None, Ok(())) => Ok(()),
            (None, Err((Some(TrapCode::OutOfFuel), _))) => Err(format!(
                "did not return within {fuel} units of fuel; if it has no endless loop, raise --fuel"
            )),
            (None, Err((Some(TrapCode::GrowthOperationLimited), _))) => {
                Err("wants more than 1 GiB of memory".into())
            }
            (None, Err((_, error))) => Err(format!("failed: {error}")),
        };
        (
            host,
            outcome.map_err(|cause| IndexError::Failed(cause + &log)),
        )
    }
}

fn guest(context: &impl AsContextMut<Data = Host>) -> Result<(Memory, TypedFunc<i32, i32>), Error> {
    context
        .as_context()
        .data()
        .guest
        .ok_or_else(|| Error::new("it calls the host before it has started"))
}

/// Copies bytes into the guest, and returns their pointer and length.
fn copy_to_guest(
    mut context: impl AsContextMut<Data = Host>,
    bytes: &[u8],
) -> Result<[i32; 2], Error> {
    let (memory, alloc) = guest(&context)?;
    let length = i32::try_from(bytes.len()).map_err(|_| Error::new("an input is too large"))?;
    let pointer = alloc.call(&mut context, length)?;
    memory.write(&mut context, pointer.cast_unsigned() as usize, bytes)?;
    Ok([pointer, length])
}

/// One call of an import, whose parameters are taken in order.
struct Import<'a, 'c> {
    caller: &'a mut Caller<'c, Host>,
    parameters: &'a [Val],
}

impl Import<'_, '_> {
    fn charge(&mut self, fuel: u64) -> Result<(), Error> {
        let left = self
            .caller
            .get_fuel()?
            .checked_sub(fuel)
            .ok_or(TrapCode::OutOfFuel)?;
        self.caller.set_fuel(left)
    }

    fn number(&mut self) -> Result<u64, Error> {
        match self.parameters.split_off_first() {
            Some(Val::I32(number)) => Ok(number.cast_unsigned().into()),
            Some(Val::I64(number)) => Ok(number.cast_unsigned()),
            _ => Err(Error::new(
                "it imports a function with other parameters than Substreams has",
            )),
        }
    }

    fn bytes(&mut self) -> Result<Vec<u8>, Error> {
        let start = self.number()? as usize;
        let length = self.number()? as usize;
        self.charge(length as u64)?;
        let bytes = guest(self.caller)?
            .0
            .data(&*self.caller)
            .get(start..start.saturating_add(length));
        Ok(bytes.ok_or(TrapCode::MemoryOutOfBounds)?.to_vec())
    }

    fn text(&mut self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into())
    }

    /// Copies bytes into the guest, and writes their pointer and length where the next parameter
    /// points.
    fn hand_back(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.charge(bytes.len() as u64)?;
        let out = self.number()? as usize;
        let place = copy_to_guest(&mut *self.caller, bytes)?;
        Ok(guest(self.caller)?.0.write(
            &mut *self.caller,
            out,
            place.map(i32::to_le_bytes).as_flattened(),
        )?)
    }

    fn answer(&mut self, namespace: &str, name: &str) -> Result<bool, Error> {
        self.charge(IMPORT_FUEL)?;
        match (namespace, name) {
            ("env", "output") => self.caller.data_mut().output = self.bytes()?,
            ("env", "skip_empty_output") => self.caller.data_mut().skips_empty_output = true,
            ("env", "register_panic") => {
                let message = self.text()?;
                let file = self.text()?;
                let line = self.number()?;
                let cause = format!(
                    "panicked at {}:{line}: {}",
                    shorten(&file, 500),
                    shorten(&message, 2000)
                );
                self.caller.data_mut().cause = Some(IndexError::Failed(cause));
            }
            ("logger", "println") => {
                let line = shorten(&self.text()?, 500).into_owned();
                let log = &mut self.caller.data_mut().log;
                tracing::debug!("{}", chaintape_core::text::printable(&line));
                log.drain(..log.len().saturating_sub(LOG_LINES_KEPT - 1));
                log.push_back(line);
            }
            ("rpc", "eth_call") => self.eth_call()?,
            ("state", _) if let Some((verb @ ("get" | "has"), when)) = name.split_once('_') => {
                return self.read(verb == "get", when);
            }
            ("state", _) if !name.starts_with("foundational") => self.write(name)?,
            _ => {
                return Err(Error::new(format!(
                    "it calls {namespace}.{name}, which is not supported"
                )));
            }
        }
        Ok(false)
    }

    fn read(&mut self, wants_value: bool, when: &str) -> Result<bool, Error> {
        let rank = self.number()? as usize;
        let when = match when {
            "first" => When::First,
            "at" => When::At(self.number()?),
            _ => When::Last,
        };
        let key = self.text()?;
        let host = self.caller.data();
        let store = &host.stores[*host
            .readable
            .get(rank)
            .ok_or_else(|| Error::new("it reads a store that is not among its inputs"))?];
        let Some(value) = store.get(when, &key) else {
            return Ok(false);
        };
        wants_value
            .then(|| value.to_vec())
            .map_or(Ok(()), |value| self.hand_back(&value))
            .map(|()| true)
    }

    fn write(&mut self, function: &str) -> Result<(), Error> {
        let ordinal = self.number()?;
        let key = self.text()?;
        let value = match self.parameters {
            [] => Vec::new(),
            [Val::I64(number)] => number.to_string().into(),
            [Val::F64(number)] => number.to_float().to_string().into(),
            _ => self.bytes()?,
        };
        let host = self.caller.data_mut();
        host.written_bytes += size_of::<Write>() + key.len() + value.len();
        host.writes.push(Write {
            function: function.into(),
            ordinal,
            key,
            value,
        });
        if host.written_bytes > MAX_WRITTEN_BYTES {
            Err(Error::new("it writes more than 256 MiB in one block"))
        } else {
            Ok(())
        }
    }

    fn eth_call(&mut self) -> Result<(), Error> {
        let calls = RpcCalls::decode(&self.bytes()?[..])
            .map_err(|cause| Error::new(cause.to_string()))?
            .calls;
        let calls = calls.into_iter().map(|call| {
            Some((
                Address::try_from(&call.to_addr[..]).ok()?,
                Bytes::from(call.data),
            ))
        });
        let calls = calls
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::new("it makes an eth_call to no address"))?;
        let host = self.caller.data_mut();
        host.calls += calls.len();
        if host.calls > MAX_CALLS {
            return Err(Error::new(format!(
                "it makes more than {MAX_CALLS} eth_calls in one block"
            )));
        }
        let answers = (host.eth_call)(&calls).map_err(|cause| {
            host.cause = Some(cause.clone());
            Error::new(cause.to_string())
        })?;
        let responses = answers
            .into_iter()
            .map(|answer| RpcResponse {
                failed: answer.is_err(),
                raw: answer.unwrap_or_default().into(),
            })
            .collect();
        self.hand_back(&RpcResponses { responses }.encode_to_vec())
    }
}
