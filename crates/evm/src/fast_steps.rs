//! A faster interpreter loop for the opcodes that no observer looks at.
//!
//! revm's inspecting loop calls the inspector around every opcode, while most observers want only
//! frames and logs. So each frame first runs without the inspector, up to the first opcode from
//! `LOG0` on. Those are the logs, the calls and the ends of a frame, and revm's own loop takes over
//! there.

use revm::{
    bytecode::opcode,
    context::FrameStack,
    handler::{
        EthFrame, EvmTr, FrameInitOrResult, FrameResult,
        evm::{ContextDbError, FrameInitResult},
        instructions::InstructionProvider,
    },
    inspector::InspectorEvmTr,
    interpreter::{
        Host,
        interpreter_action::FrameInit,
        interpreter_types::{Jumps, LoopControl},
    },
};

/// An inspecting EVM that skips its inspector for opcodes below `LOG0`.
pub(crate) struct FastSteps<'a, E> {
    pub(crate) evm: &'a mut E,
    /// Whether the inspector wants every opcode, which turns the fast loop off.
    pub(crate) inspects_opcodes: bool,
}

impl<E: EvmTr<Frame = EthFrame>> EvmTr for FastSteps<'_, E> {
    type Context = E::Context;
    type Instructions = E::Instructions;
    type Precompiles = E::Precompiles;
    type Frame = E::Frame;

    fn all(
        &self,
    ) -> (
        &E::Context,
        &E::Instructions,
        &E::Precompiles,
        &FrameStack<E::Frame>,
    ) {
        self.evm.all()
    }

    fn all_mut(
        &mut self,
    ) -> (
        &mut E::Context,
        &mut E::Instructions,
        &mut E::Precompiles,
        &mut FrameStack<E::Frame>,
    ) {
        self.evm.all_mut()
    }

    fn frame_init(
        &mut self,
        input: FrameInit,
    ) -> Result<FrameInitResult<'_, E::Frame>, ContextDbError<E::Context>> {
        self.evm.frame_init(input)
    }

    fn frame_run(&mut self) -> Result<FrameInitOrResult<E::Frame>, ContextDbError<E::Context>> {
        self.evm.frame_run()
    }

    fn frame_return_result(
        &mut self,
        result: FrameResult,
    ) -> Result<Option<FrameResult>, ContextDbError<E::Context>> {
        self.evm.frame_return_result(result)
    }
}

impl<E: InspectorEvmTr<Frame = EthFrame, Context: Host>> InspectorEvmTr for FastSteps<'_, E> {
    type Inspector = E::Inspector;

    fn all_inspector(
        &self,
    ) -> (
        &E::Context,
        &E::Instructions,
        &E::Precompiles,
        &FrameStack<E::Frame>,
        &E::Inspector,
    ) {
        self.evm.all_inspector()
    }

    fn all_mut_inspector(
        &mut self,
    ) -> (
        &mut E::Context,
        &mut E::Instructions,
        &mut E::Precompiles,
        &mut FrameStack<E::Frame>,
        &mut E::Inspector,
    ) {
        self.evm.all_mut_inspector()
    }

    fn inspect_frame_run(
        &mut self,
    ) -> Result<FrameInitOrResult<E::Frame>, ContextDbError<E::Context>> {
        if !self.inspects_opcodes {
            let (context, _, frame, instructions) = self.evm.ctx_inspector_frame_instructions();
            let interpreter = &mut frame.interpreter;
            let table = instructions.instruction_table();
            let gas = instructions.gas_table();
            while interpreter.bytecode.opcode() < opcode::LOG0 {
                if let Err(result) = interpreter.step(table, gas, context) {
                    if interpreter.bytecode.action().is_none() {
                        interpreter.halt(result);
                    }
                    break;
                }
            }
        }
        self.evm.inspect_frame_run()
    }
}
