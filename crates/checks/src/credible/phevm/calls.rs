//! The PhEvm functions that expose the transaction's calls.

use alloy_primitives::{Address, Bytes, Selector, U256};
use alloy_sol_types::SolValue;
use chaintape_evm::{Frame, FrameKind};

use super::{
    super::{
        environment::Answer,
        interface::{CallInputs, PhEvm::matchingCallsCall, TriggerCall, TxObject},
    },
    Answered, BASE_GAS, PhEvmHook, returning, words,
};

impl<'a> PhEvmHook<'a> {
    fn whole_calls(&mut self) -> Result<&'a [&'a Frame], String> {
        if self.views.tx.execution.calls.is_truncated() {
            return Err(self.abort("the transaction passes more calldata around than is kept"));
        }
        Ok(&self.views.calls)
    }

    /// A frame's calldata without its first `skipped` bytes. It is empty unless the callee is an
    /// adopter: the Credible Layer keeps no other calldata, and a backtest must not see more than
    /// production.
    fn input_of(&self, frame: &Frame, skipped: usize) -> Bytes {
        let callee = frame.storage_address;
        let is_kept = (callee == self.adopter || self.views.assertion.adopters.contains(&callee))
            && frame.input.len() > skipped;
        if is_kept {
            frame.input.slice(skipped..)
        } else {
            Bytes::new()
        }
    }

    pub(super) fn call_inputs(
        &mut self,
        target: Address,
        selector: Selector,
        kind: Option<FrameKind>,
    ) -> Answered {
        let matching = self.whole_calls()?.iter().enumerate().filter(|(_, frame)| {
            frame.storage_address == target
                && frame.selector() == selector.0
                && kind.is_none_or(|kind| kind == frame.kind)
        });
        let calls: Vec<_> = matching
            .map(|(id, frame)| CallInputs {
                input: self.input_of(frame, 4),
                gasLimit: frame.gas,
                bytecodeAddress: frame.to,
                targetAddress: frame.storage_address,
                caller: frame.caller,
                value: frame.value,
                id: U256::from(id),
            })
            .collect();
        let gas = BASE_GAS
            + 20 * calls.len() as u64
            + 3 * words(calls.iter().map(|call| call.input.len()).sum());
        Ok(Answer::Return {
            output: calls.abi_encode(),
            gas,
        })
    }

    pub(super) fn call_input(&mut self, id: U256) -> Answered {
        let frame = self.whole_calls()?[self.views.call_id(id)?];
        Ok(returning(&self.input_of(frame, 0), 0))
    }

    pub(super) fn call_output(&mut self, id: U256) -> Answered {
        Ok(returning(
            &self.whole_calls()?[self.views.call_id(id)?].output,
            0,
        ))
    }

    pub(super) fn matching_calls(&mut self, query: &matchingCallsCall) -> Answered {
        let filter = &query.filter;
        let mut found = Vec::new();
        // The ancestors of the current frame, each with its depth and id. Creations are left out.
        let mut parents: Vec<(usize, Option<usize>)> = Vec::new();
        let mut ids = 0..;
        self.whole_calls()?;
        for frame in self
            .views
            .tx
            .execution
            .calls
            .frames()
            .iter()
            .filter(|frame| frame.survived)
        {
            parents.truncate(parents.partition_point(|(depth, _)| *depth < frame.depth));
            if !frame.kind.is_call() {
                continue;
            }
            let id = ids.next();
            let parent = parents.last().and_then(|(_, id)| *id);
            parents.push((frame.depth, id));
            let depth = parents.len() as u32;
            let call_type = match frame.kind {
                FrameKind::StaticCall => 2,
                FrameKind::DelegateCall => 3,
                FrameKind::CallCode => 4,
                _ => 1,
            };
            let is_wanted = frame.storage_address == query.target
                && frame.selector() == query.selector.0
                && [0, call_type].contains(&filter.callType)
                && depth >= filter.minDepth
                && (filter.maxDepth == 0 || depth <= filter.maxDepth)
                && (depth == 1 || !filter.topLevelOnly);
            if is_wanted && (query.limit.is_zero() || U256::from(found.len()) < query.limit) {
                found.push(TriggerCall {
                    callId: id.map_or(U256::MAX, U256::from),
                    parentCallId: parent.map_or(U256::MAX, U256::from),
                    caller: frame.caller,
                    target: frame.storage_address,
                    codeAddress: frame.to,
                    selector: query.selector,
                    depth,
                    callType: call_type,
                    success: true,
                    value: frame.value,
                    input: self.input_of(frame, 4),
                });
            }
        }
        Ok(returning(&found, 20 * found.len() as u64))
    }

    pub(super) fn tx_object(&self) -> Answer {
        let tx = self.views.tx.transaction;
        let gas_price = if tx.type_id() >= 2 {
            tx.max_fee_per_gas
        } else {
            tx.gas_price
        };
        let object = TxObject {
            from: tx.from,
            to: tx.to.unwrap_or_default(),
            value: tx.value,
            chainId: tx.chain_id.unwrap_or_default().to(),
            gasLimit: tx.gas,
            gasPrice: gas_price.unwrap_or_default().to(),
            input: tx.input.clone(),
        };
        Answer::Return {
            output: object.abi_encode(),
            gas: 27 + 3 * words(tx.input.len()),
        }
    }
}
