//! revm's inspecting EVM, with a quicker loop over the opcodes that no observer looks at.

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

/// An inspecting EVM that runs each frame without its inspector, up to the first opcode from `LOG0` on. Those are the
/// logs, calls and ends of a frame. revm's own loop, which asks the inspector at every opcode, takes over there.
pub(crate) struct PlainSteps<'a, E> {
    pub(crate) evm: &'a mut E,
    /// The inspector does look at every opcode.
    pub(crate) is_off: bool,
}

impl<E: EvmTr<Frame = EthFrame>> EvmTr for PlainSteps<'_, E> {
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

impl<E: InspectorEvmTr<Frame = EthFrame, Context: Host>> InspectorEvmTr for PlainSteps<'_, E> {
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
        if !self.is_off {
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
