//! Switches the state under a running EVM, as `forkPreTx` and the like require.
//!
//! Each view has its own set of loaded accounts, which is swapped into revm's journal when the view
//! becomes current. revm reverts a failed frame by undoing journal entries on whichever accounts
//! are loaded, which would be the wrong ones after a switch. So a switch moves the entries so far
//! aside and leaves no-ops in their place. When a frame fails, this module undoes the real entries,
//! each on the view that it was made in.

use std::{collections::HashMap, mem};

use alloy_primitives::Address;
use chaintape_evm::{Context, StateError};
use revm::{
    JournalEntry,
    context::{JournalTr, journal::JournalEntryTr},
    state::{EvmState, TransientStorage},
};

use super::{
    interface::{ASSERTION, CALLER, PH_EVM},
    views::{View, Views},
};

/// The accounts that keep their state across a switch.
const CARRIED: [Address; 3] = [ASSERTION, CALLER, PH_EVM];

#[derive(Default)]
pub(super) struct ForkSwitcher {
    saved: HashMap<View, SavedState>,
    /// The real entries that the no-ops at the start of the journal replace, each with its view.
    set_aside: Vec<(View, JournalEntry)>,
    /// The account that each open frame runs on.
    open: Vec<Address>,
}

/// The accounts and transient storage of a view that is not the current one.
#[derive(Default)]
struct SavedState {
    state: EvmState,
    transient: TransientStorage,
}

fn carry(from: &mut EvmState, to: &mut EvmState) {
    to.extend(
        CARRIED
            .iter()
            .filter_map(|address| from.remove_entry(address)),
    );
}

impl ForkSwitcher {
    pub(super) fn switch(
        &mut self,
        context: &mut Context<'_>,
        views: &Views<'_>,
        to: View,
    ) -> Result<(), StateError> {
        let from = views.current.replace(to);
        let journal = &mut context.journaled_state.inner;
        for entry in journal.journal.iter_mut().skip(self.set_aside.len()) {
            self.set_aside.push((
                from,
                mem::replace(entry, JournalEntry::AccountTouched { address: PH_EVM }),
            ));
        }
        let mut other = self.saved.remove(&to).unwrap_or_default();
        carry(&mut journal.state, &mut other.state);
        mem::swap(&mut journal.state, &mut other.state);
        mem::swap(&mut journal.transient_storage, &mut other.transient);
        journal.selfdestructed_addresses.clear();
        self.saved.insert(from, other);

        // revm assumes that the account of a running frame is loaded.
        let mut first_error = Ok(());
        for &address in &self.open {
            if let Err(error) = context.journaled_state.load_account(address) {
                context
                    .journaled_state
                    .inner
                    .state
                    .entry(address)
                    .or_default();
                first_error = first_error.and(Err(error));
            }
        }
        first_error
    }

    pub(super) fn frame_began(&mut self, address: Address) {
        self.open.push(address);
    }

    /// Undoes the journal entries that a failed frame made before its last switch.
    pub(super) fn frame_ended(&mut self, context: &mut Context<'_>) {
        self.open.pop();
        let journal = &mut context.journaled_state.inner;
        let kept = journal.journal.len().min(self.set_aside.len());
        for (view, entry) in self.set_aside.drain(kept..).rev() {
            match self.saved.get_mut(&view) {
                None => entry.revert(
                    &mut journal.state,
                    Some(&mut journal.transient_storage),
                    true,
                ),
                Some(saved) => {
                    carry(&mut journal.state, &mut saved.state);
                    entry.revert(&mut saved.state, Some(&mut saved.transient), true);
                    carry(&mut saved.state, &mut journal.state);
                }
            }
        }
    }
}
