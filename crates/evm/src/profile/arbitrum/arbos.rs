//! ArbOS's state: a tree of storage subspaces, all within the storage of one account.
//!
//! It is read and written through revm's journal, so a call that reverts undoes its changes. Each
//! access adds to a gas counter, which precompiles charge for and other callers ignore.

use alloy_primitives::{Address, B256, Log, U256, address, keccak256};
use alloy_sol_types::SolEvent;
use revm::context::JournalTr;

use crate::{
    Context, ExecError,
    fees::{burn, mint},
};

pub(super) const ARBOS: Address = address!("a4b05fffffffffffffffffffffffffffffffffff");

pub(super) const READ_GAS: u64 = 800;
pub(super) const WRITE_GAS: u64 = 20_000;
const CLEAR_GAS: u64 = 5_000;

/// The ids of the subspaces below the root start here.
pub(super) const L1_PRICING: u8 = 0;
pub(super) const L2_PRICING: u8 = 1;
pub(super) const RETRYABLES: u8 = 2;
pub(super) const ADDRESS_TABLE: u8 = 3;
pub(super) const OWNERS: u8 = 4;
pub(super) const OUTBOX: u8 = 5;
pub(super) const L1_BLOCKS: u8 = 6;
pub(super) const STYLUS: u8 = 8;
pub(super) const NATIVE_TOKEN_OWNERS: u8 = 10;

/// The offsets within the root subspace start here.
pub(super) const VERSION: u64 = 0;
pub(super) const NETWORK_FEE_ACCOUNT: u64 = 3;
pub(super) const INFRA_FEE_ACCOUNT: u64 = 6;
pub(super) const BROTLI_LEVEL: u64 = 7;
pub(super) const COLLECTS_TIPS: u64 = 11;

/// A storage subspace, identified by the hash of its path. The root has no hash.
#[derive(Debug, Clone, Copy)]
pub(super) struct Subspace(Option<B256>);

/// A storage slot of the ArbOS account.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot(pub(super) U256);

impl Subspace {
    pub(super) const ROOT: Self = Self(None);

    pub(super) fn of(id: u8) -> Self {
        Self::ROOT.below(&[id])
    }

    fn hash_with(self, bytes: &[u8]) -> B256 {
        keccak256([self.0.as_ref().map_or(&[][..], |key| &key[..]), bytes].concat())
    }

    pub(super) fn below(self, id: &[u8]) -> Self {
        Self(Some(self.hash_with(id)))
    }

    /// The slot of a key. The key's last byte is not hashed, so neighbouring offsets have
    /// neighbouring slots.
    pub(super) fn key(self, key: B256) -> Slot {
        let mut slot = self.hash_with(&key[..31]);
        slot[31] = key[31];
        Slot(slot.into())
    }

    pub(super) fn at(self, index: u64) -> Slot {
        self.key(U256::from(index).into())
    }
}

pub(super) fn word(address: Address) -> U256 {
    address.into_word().into()
}

pub(super) fn words(bytes: usize) -> u64 {
    bytes.div_ceil(32) as u64
}

pub(super) fn event_gas(event: &impl SolEvent) -> u64 {
    let log = event.encode_log_data();
    375 * (1 + log.topics().len() as u64) + 8 * log.data.len() as u64
}

/// Access to ArbOS's state within one transaction, with the gas that it has cost so far.
pub(super) struct ArbOs<'c, 'a> {
    pub(super) context: &'c mut Context<'a>,
    pub(super) version: u64,
    pub(super) gas_used: u64,
}

impl<'c, 'a> ArbOs<'c, 'a> {
    pub(super) fn open(context: &'c mut Context<'a>, version: u64) -> Self {
        Self {
            context,
            version,
            gas_used: 0,
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.context.block.timestamp.saturating_to()
    }

    pub(super) fn base_fee(&self) -> U256 {
        U256::from(self.context.block.basefee)
    }

    pub(super) fn charge(&mut self, gas: u64) {
        self.gas_used = self.gas_used.saturating_add(gas);
    }

    pub(super) fn get(&mut self, Slot(slot): Slot) -> Result<U256, ExecError> {
        self.charge(READ_GAS);
        self.context.journaled_state.load_account(ARBOS)?;
        Ok(self.context.journaled_state.sload(ARBOS, slot)?.data)
    }

    pub(super) fn number(&mut self, slot: Slot) -> Result<u64, ExecError> {
        self.get(slot).map(|word| word.wrapping_to())
    }

    pub(super) fn address(&mut self, slot: Slot) -> Result<Address, ExecError> {
        self.get(slot).map(|word| Address::from_word(word.into()))
    }

    pub(super) fn set(&mut self, Slot(slot): Slot, value: U256) -> Result<(), ExecError> {
        self.charge(if value.is_zero() {
            CLEAR_GAS
        } else {
            WRITE_GAS
        });
        self.context.journaled_state.load_account(ARBOS)?;
        self.context.journaled_state.sstore(ARBOS, slot, value)?;
        Ok(())
    }

    pub(super) fn set_number(&mut self, slot: Slot, value: u64) -> Result<(), ExecError> {
        self.set(slot, U256::from(value))
    }

    /// Adds to a slot, and returns its previous value.
    pub(super) fn add(&mut self, slot: Slot, more: U256) -> Result<U256, ExecError> {
        let before = self.get(slot)?;
        self.set(slot, before.saturating_add(more)).map(|()| before)
    }

    /// Increments a slot, and returns its previous value.
    pub(super) fn increment(&mut self, slot: Slot) -> Result<u64, ExecError> {
        self.add(slot, U256::ONE).map(|before| before.wrapping_to())
    }

    pub(super) fn hash(&mut self, parts: &[&[u8]]) -> B256 {
        let bytes = parts.concat();
        self.charge(30 + 6 * words(bytes.len()));
        keccak256(bytes)
    }

    pub(super) fn emit(&mut self, address: Address, event: &impl SolEvent) {
        self.charge(event_gas(event));
        self.context.journaled_state.log(Log {
            address,
            data: event.encode_log_data(),
        });
    }

    pub(super) fn balance(&mut self, account: Address) -> Result<U256, ExecError> {
        Ok(self
            .context
            .journaled_state
            .load_account(account)?
            .info
            .balance)
    }

    /// Moves ether, and returns whether the sender had that much.
    pub(super) fn transfer(
        &mut self,
        from: Address,
        to: Address,
        wei: U256,
    ) -> Result<bool, ExecError> {
        let is_paid = burn(self.context, from, wei)?;
        mint(self.context, to, if is_paid { wei } else { U256::ZERO }).map(|()| is_paid)
    }
}
