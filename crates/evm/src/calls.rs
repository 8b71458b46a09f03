//! The call tree of a transaction.

use std::fmt;

use alloy_primitives::{Address, Bytes, U256};
use revm::{
    context_interface::CreateScheme,
    interpreter::{
        CallInputs, CallOutcome, CallScheme, CreateInputs, CreateOutcome, InstructionResult,
        InterpreterResult,
    },
};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{Context, Observer};

/// The error of a frame that has used up its gas.
pub const OUT_OF_GAS: &str = "out of gas";

/// The most call data and return data that one tree keeps. A call costs the same whatever the size
/// of its input, so one transaction can pass gigabytes around.
const MAX_DATA_BYTES: usize = 128 << 20;

/// The opcode that started a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the opcodes")]
pub enum FrameKind {
    Call,
    StaticCall,
    DelegateCall,
    CallCode,
    Create,
    Create2,
    SelfDestruct,
}

impl FrameKind {
    /// Whether the frame is a `CALL`, `STATICCALL`, `DELEGATECALL` or `CALLCODE`.
    pub fn is_call(self) -> bool {
        matches!(
            self,
            Self::Call | Self::StaticCall | Self::DelegateCall | Self::CallCode
        )
    }
}

impl fmt::Display for FrameKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// A point within a transaction, given by the lengths of revm's journal and of its logs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TracePosition {
    /// The number of journal entries at this point.
    pub journal: usize,
    /// The number of logs emitted by this point.
    pub logs: usize,
}

/// One call, creation or self-destruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// The opcode that started this frame.
    pub kind: FrameKind,
    /// The call depth, which is 0 for the transaction's own frame.
    pub depth: usize,
    /// The frame's `msg.sender`, which a `DELEGATECALL` inherits.
    pub caller: Address,
    /// The account whose storage this frame runs on.
    pub storage_address: Address,
    /// The account whose code a call runs, the new contract of a creation, or the beneficiary of a
    /// `SELFDESTRUCT`.
    pub to: Address,
    /// The contract that `to` has delegated its code to, by EIP-7702.
    pub delegate: Option<Address>,
    /// The code that a call runs.
    pub code: Bytes,
    /// The frame's `msg.value`, which a `DELEGATECALL` inherits.
    pub value: U256,
    /// The calldata of a call, or the init code of a creation.
    pub input: Bytes,
    /// The return data, the revert data or the deployed code.
    pub output: Bytes,
    /// The frame's gas limit.
    pub gas: u64,
    /// The gas that the frame used. Intrinsic gas and refunds belong to no frame.
    pub gas_used: u64,
    /// The reason why the frame failed, if it did.
    pub error: Option<String>,
    /// Whether the frame's effects lasted: neither it nor any of its ancestors failed.
    pub survived: bool,
    /// The point just before the frame began. It is meaningful only if the frame `survived`.
    pub start: TracePosition,
    /// The point just after the frame ended. It is meaningful only if the frame `survived`.
    pub end: TracePosition,
}

impl Frame {
    /// The account that started this frame, as a node's `callTracer` reports it.
    pub fn from(&self) -> Address {
        if self.kind == FrameKind::DelegateCall {
            self.storage_address
        } else {
            self.caller
        }
    }

    /// The first four bytes of the input, or zeros if it is shorter.
    pub fn selector(&self) -> [u8; 4] {
        self.input.first_chunk().copied().unwrap_or_default()
    }
}

/// All frames of a transaction, failed ones too, in the order that they began.
///
/// It serialises as nested objects in the shape of a node's `callTracer`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CallTree {
    frames: Vec<Frame>,
    open: Vec<usize>,
    data_bytes: usize,
}

impl CallTree {
    /// The frames, in the order in which they began.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Whether any frame calls `address`, even without success, or successfully creates it or
    /// self-destructs to it.
    pub fn reaches(&self, address: Address) -> bool {
        let counts = |frame: &&Frame| frame.kind.is_call() || frame.error.is_none();
        self.frames
            .iter()
            .filter(counts)
            .any(|frame| frame.to == address)
    }

    /// Whether any frame calls the code at `address`, there or through an account that delegates to
    /// it.
    pub fn runs(&self, address: Address) -> bool {
        self.frames.iter().any(|frame| {
            frame.kind.is_call() && (frame.to == address || frame.delegate == Some(address))
        })
    }

    /// Whether inputs and outputs were cut to their first four bytes, because together they passed
    /// 128 MiB.
    pub fn is_truncated(&self) -> bool {
        self.data_bytes > MAX_DATA_BYTES
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.open.is_empty()
    }

    fn keep(&mut self, data: &[u8]) -> Bytes {
        self.data_bytes = self.data_bytes.saturating_add(data.len());
        Bytes::copy_from_slice(if self.is_truncated() {
            &data[..data.len().min(4)]
        } else {
            data
        })
    }

    fn push(&mut self, kind: FrameKind, caller: Address, to: Address, value: U256) -> &mut Frame {
        self.frames.push_mut(Frame {
            kind,
            depth: self.open.len(),
            caller,
            storage_address: to,
            to,
            delegate: None,
            code: Bytes::new(),
            value,
            input: Bytes::new(),
            output: Bytes::new(),
            gas: 0,
            gas_used: 0,
            error: None,
            survived: true,
            start: TracePosition::default(),
            end: TracePosition::default(),
        })
    }

    fn close(&mut self, context: &Context<'_>, result: &InterpreterResult) -> Option<&mut Frame> {
        let index = self.open.pop()?;
        let is_halt = !result.is_ok() && !result.result.is_revert();
        let output = if is_halt {
            Bytes::new()
        } else {
            self.keep(&result.output)
        };
        if !result.is_ok() {
            self.frames[index..]
                .iter_mut()
                .for_each(|frame| frame.survived = false);
        }
        let frame = &mut self.frames[index];
        frame.output = output;
        frame.gas_used = if is_halt {
            frame.gas
        } else {
            result.gas.total_gas_spent()
        };
        frame.error = (!result.is_ok()).then(|| describe(result.result));
        frame.end = mark(context);
        Some(frame)
    }
}

fn mark(context: &Context<'_>) -> TracePosition {
    TracePosition {
        journal: context.journaled_state.journal.len(),
        logs: context.journaled_state.logs.len(),
    }
}

fn describe(result: InstructionResult) -> String {
    use InstructionResult as R;
    match result {
        R::Revert => "reverted".into(),
        R::OutOfGas
        | R::MemoryOOG
        | R::PrecompileOOG
        | R::InvalidOperandOOG
        | R::ReentrancySentryOOG => OUT_OF_GAS.into(),
        R::OutOfFunds => "insufficient balance".into(),
        R::OpcodeNotFound | R::InvalidFEOpcode | R::NotActivated => "invalid opcode".into(),
        R::InvalidJump => "invalid jump".into(),
        other => format!("{other:?}"),
    }
}

impl Observer for CallTree {
    fn call(&mut self, context: &mut Context<'_>, inputs: &mut CallInputs) -> Option<CallOutcome> {
        let kind = match inputs.scheme {
            CallScheme::Call => FrameKind::Call,
            CallScheme::StaticCall => FrameKind::StaticCall,
            CallScheme::DelegateCall => FrameKind::DelegateCall,
            CallScheme::CallCode => FrameKind::CallCode,
        };
        let input = self.keep(&inputs.input.as_bytes(context));
        let frame = self.push(
            kind,
            inputs.caller,
            inputs.bytecode_address,
            inputs.call_value(),
        );
        frame.storage_address = inputs.target_address;
        frame.input = input;
        frame.gas = inputs.gas_limit;
        frame.start = mark(context);
        frame.code = inputs.known_bytecode.1.original_bytes();
        let callee = context.journaled_state.state.get(&inputs.bytecode_address);
        frame.delegate = callee.and_then(|callee| callee.info.code.as_ref()?.eip7702_address());
        self.open.push(self.frames.len() - 1);
        None
    }

    fn call_end(&mut self, context: &mut Context<'_>, outcome: &CallOutcome) {
        self.close(context, &outcome.result);
    }

    fn create(&mut self, context: &mut Context<'_>, inputs: &CreateInputs) {
        let kind = if inputs.scheme() == CreateScheme::Create {
            FrameKind::Create
        } else {
            FrameKind::Create2
        };
        let input = self.keep(inputs.init_code());
        let frame = self.push(kind, inputs.caller(), Address::ZERO, inputs.value());
        frame.input = input;
        frame.gas = inputs.gas_limit();
        frame.start = mark(context);
        self.open.push(self.frames.len() - 1);
    }

    fn create_end(&mut self, context: &mut Context<'_>, outcome: &CreateOutcome) {
        if let (Some(frame), Some(address)) =
            (self.close(context, &outcome.result), outcome.address)
        {
            frame.to = address;
            frame.storage_address = address;
        }
    }

    fn selfdestruct(&mut self, contract: Address, beneficiary: Address, value: U256) {
        self.push(FrameKind::SelfDestruct, contract, beneficiary, value);
    }
}

impl Serialize for CallTree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Subtree(&self.frames).serialize(serializer)
    }
}

/// A frame, followed by all the frames below it.
struct Subtree<'a>(&'a [Frame]);

impl Serialize for Subtree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some((frame, below)) = self.0.split_first() else {
            return serializer.serialize_none();
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", &frame.kind.to_string())?;
        map.serialize_entry("from", &frame.from())?;
        if frame.kind.is_call() || frame.error.is_none() {
            map.serialize_entry("to", &frame.to)?;
        }
        if frame.kind != FrameKind::StaticCall {
            map.serialize_entry("value", &frame.value)?;
        }
        map.serialize_entry("gas", &frame.gas)?;
        map.serialize_entry("gasUsed", &frame.gas_used)?;
        map.serialize_entry("input", &frame.input)?;
        map.serialize_entry("output", &frame.output)?;
        map.serialize_entry("success", &frame.error.is_none())?;
        if let Some(error) = &frame.error {
            map.serialize_entry("error", error)?;
        }
        let calls: Vec<_> = below
            .chunk_by(|_, next| next.depth > frame.depth + 1)
            .map(Subtree)
            .collect();
        map.serialize_entry("calls", &calls)?;
        map.end()
    }
}
