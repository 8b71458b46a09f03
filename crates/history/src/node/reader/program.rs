//! The programs that the bulk reader runs with `eth_call`, and the encoding of their input and
//! output.
//!
//! State overrides install three contracts:
//!
//! - The *dispatcher*, at an unused address, returns each account's balance, code size and code
//!   hash. It adds the code itself while there is room, unless the caller listed the hash as known.
//! - The *storage reader* replaces the code of each account whose slots are wanted, since only an
//!   account's own code can read its storage. The dispatcher calls it. That hides the real code, so
//!   one request never reads both an account and its slots. No opcode reads a nonce, so for that
//!   the reader runs `CREATE`, and the caller searches for the nonce that gives the new address.
//! - The *hasher* runs `EXTCODEHASH`, which tells an empty account from a missing one. It is a
//!   contract of its own because the opcode is invalid before Constantinople.
//!
//! | Input | Output |
//! |---|---|
//! | the room for code, the end of the prefixes, the end of the accounts | |
//! | an 8-byte hash prefix for each code that need not be sent | |
//! | each account | balance, code size, code hash, length sent, code |
//! | each group: account, gas, length, slots, create flag, zero | values, created address, marker |
//! | | the marker |

use std::{collections::BTreeMap, sync::LazyLock};

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256, address, keccak256};
use serde_json::{Value, json};

use super::assembler::{VARIABLES_END, assemble};
use crate::{BlockId, node::pinning::StateCall};

// Nobody has the keys of these, and no chain has a precompile there.
const SENDER: Address = address!("0x7a9ec4a1b0d1f00d5eadc0de0000000000000001");
const DISPATCHER: Address = address!("0x7a9ec4a1b0d1f00d5eadc0de0000000000000002");
const HASHER: Address = address!("0x7a9ec4a1b0d1f00d5eadc0de0000000000000003");

/// The word that ends a reply. A node that ignores the overrides, or runs a precompile in their
/// place, does not return it.
const MARKER: U256 = U256::from_be_bytes(*b"chaintape has read all this here");

/// The number of cells in the dispatcher's table of hash prefixes. A collision only means that
/// known code is sent again.
const CELLS: usize = 8192;

pub(super) const ACCOUNT_BYTES: usize = 128;
pub(super) const GROUP_BYTES: usize = 64;
/// The gas allowed for reading one slot, which is more than any fork charges.
pub(super) const SLOT_GAS: usize = 3_500;
pub(super) const GROUP_GAS: usize = 20_000;
pub(super) const CREATE_GAS: usize = 250_000;

static DISPATCHER_CODE: LazyLock<Bytes> = LazyLock::new(|| {
    let output = VARIABLES_END + 32 * CELLS;
    let shift = U256::ONE << 192;
    assemble(&format!(
        "
        room = calldataload(0)
        in = 96
        out = {output}
    prefixes:
        jumpi(@accounts, iszero(lt(in, calldataload(32))))
        prefix = div(calldataload(in), {shift})
        mstore(add({VARIABLES_END}, mul(32, mod(prefix, {CELLS}))), prefix)
        in = add(in, 8)
        jump(@prefixes)
    accounts:
        jumpi(@groups, iszero(lt(in, calldataload(64))))
        who = calldataload(in)
        in = add(in, 32)
        record = out
        out = add(out, {ACCOUNT_BYTES})
        size = extcodesize(who)
        extcodecopy(who, out, 0, size)
        hash = keccak256(out, size)
        mstore(record, balance(who))
        mstore(add(record, 32), size)
        mstore(add(record, 64), hash)
        mstore(add(record, 96), 0)
        jumpi(@send_code, size)
        jumpi(@accounts, mload(record))
        ; Whether it exists hangs on its nonce. Before Constantinople the hasher fails, and the 1 stays.
        mstore(add(record, 64), 1)
        mstore(out, who)
        pop(call(10000, {HASHER:#x}, 0, out, 32, add(record, 64), 32))
        jump(@accounts)
    send_code:
        prefix = div(hash, {shift})
        cell = add({VARIABLES_END}, mul(32, mod(prefix, {CELLS})))
        jumpi(@accounts, eq(mload(cell), prefix))
        jumpi(@accounts, gt(size, room))
        room = sub(room, size)
        mstore(cell, prefix)
        mstore(add(record, 96), size)
        out = add(out, size)
        jump(@accounts)
    groups:
        jumpi(@end, iszero(lt(in, calldatasize())))
        size = calldataload(add(in, 64))
        calldatacopy(out, add(in, 96), size)
        ; A call that fails leaves the input, whose last word is no marker.
        pop(call(calldataload(add(in, 32)), calldataload(in), 0, out, size, out, size))
        in = add(in, add(96, size))
        out = add(out, size)
        jump(@groups)
    end:
        mstore(out, {MARKER})
        return({output}, sub(add(out, 32), {output}))
        "
    ))
});

static STORAGE_READER_CODE: LazyLock<Bytes> = LazyLock::new(|| {
    assemble(&format!(
        "
        end = sub(calldatasize(), 64)
    slots:
        jumpi(@nonce, eq(at, end))
        mstore(add({VARIABLES_END}, at), sload(calldataload(at)))
        at = add(at, 32)
        jump(@slots)
    nonce:
        jumpi(@done, iszero(calldataload(end)))
        mstore(add({VARIABLES_END}, end), create(0, 0, 0))
    done:
        mstore(add({VARIABLES_END}, add(end, 32)), xor({MARKER}, address()))
        return({VARIABLES_END}, calldatasize())
        "
    ))
});

static HASHER_CODE: LazyLock<Bytes> =
    LazyLock::new(|| assemble("mstore(0, extcodehash(calldataload(0)))\nreturn(0, 32)"));

/// The slots, and perhaps the nonce, that are wanted of one account.
#[derive(Default)]
pub(super) struct StorageRequest {
    pub(super) slots: Vec<U256>,
    pub(super) wants_nonce: bool,
}

/// The contents of one `eth_call`.
#[derive(Default)]
pub(super) struct Request {
    pub(super) accounts: Vec<Address>,
    pub(super) groups: BTreeMap<Address, StorageRequest>,
    /// The hashes of code that need not be sent.
    pub(super) known: Vec<B256>,
    /// The most bytes of code to send.
    pub(super) room: usize,
}

/// The dispatcher's reply for one account.
pub(super) enum AccountReply {
    Absent,
    /// The account has no balance and no code, and only its nonce can tell whether it exists.
    Empty,
    Present {
        balance: U256,
        size: usize,
        hash: B256,
        code: Option<Bytes>,
    },
}

/// The storage reader's reply for one account.
pub(super) struct StorageReply {
    pub(super) values: Vec<U256>,
    pub(super) created: Address,
}

/// The answer to a [`Request`], in its order. A group is `None` if its reader did not run to the
/// end.
pub(super) struct Reply {
    pub(super) accounts: Vec<AccountReply>,
    pub(super) groups: Vec<Option<StorageReply>>,
}

fn word(bytes: &mut &[u8]) -> Option<U256> {
    bytes.split_off(..32).map(U256::from_be_slice)
}

fn account(bytes: &mut &[u8]) -> Option<AccountReply> {
    let balance = word(bytes)?;
    let size = word(bytes)?.try_into().ok()?;
    let hash = B256::from(word(bytes)?);
    let sent = word(bytes)?.try_into().ok()?;
    let code = bytes.split_off(..sent)?;
    match (size, sent) {
        (0, 0) if balance.is_zero() && hash.is_zero() => Some(AccountReply::Absent),
        (0, 0) if hash == KECCAK256_EMPTY => Some(AccountReply::Present {
            balance,
            size,
            hash,
            code: Some(Bytes::new()),
        }),
        (0, 0) => Some(AccountReply::Empty),
        (_, 0) => Some(AccountReply::Present {
            balance,
            size,
            hash,
            code: None,
        }),
        _ => (keccak256(code) == hash).then(|| AccountReply::Present {
            balance,
            size,
            hash,
            code: Some(Bytes::copy_from_slice(code)),
        }),
    }
}

impl Request {
    fn input(&self) -> Bytes {
        let number = |value: usize| U256::from(value).to_be_bytes::<32>();
        let prefixes_end = 96 + 8 * self.known.len();
        let mut input = [
            self.room,
            prefixes_end,
            prefixes_end + 32 * self.accounts.len(),
        ]
        .map(number)
        .concat();
        input.extend(self.known.iter().flat_map(|hash| &hash[..8]));
        input.extend(self.accounts.iter().flat_map(Address::into_word));
        for (address, StorageRequest { slots, wants_nonce }) in &self.groups {
            // Before EIP-150 a call fails if it asks for more gas than is left, and one that fails
            // uses all it was given.
            let gas = GROUP_GAS + SLOT_GAS * slots.len() + CREATE_GAS * usize::from(*wants_nonce);
            input.extend(
                [
                    address.into_word().0,
                    number(gas),
                    number(32 * slots.len() + GROUP_BYTES),
                ]
                .as_flattened(),
            );
            input.extend(slots.iter().flat_map(U256::to_be_bytes::<32>));
            input.extend([usize::from(*wants_nonce), 0].map(number).as_flattened());
        }
        input.into()
    }

    pub(super) fn call(&self, after: BlockId) -> StateCall {
        let readers = self
            .groups
            .keys()
            .map(|address| (address, &*STORAGE_READER_CODE));
        let programs = readers.chain([(&DISPATCHER, &*DISPATCHER_CODE), (&HASHER, &*HASHER_CODE)]);
        let overrides: Value = programs
            .map(|(address, code)| (format!("{address:#x}"), json!({ "code": code })))
            .collect();
        let call = json!({ "from": SENDER, "to": DISPATCHER, "data": self.input() });
        StateCall {
            overrides: Some(overrides),
            ..StateCall::new(after, "eth_call", [call])
        }
    }

    /// Decodes the dispatcher's output. Returns `None` unless it is exactly a reply to this
    /// request.
    pub(super) fn reply(&self, mut output: &[u8]) -> Option<Reply> {
        let bytes = &mut output;
        let accounts = self
            .accounts
            .iter()
            .map(|_| account(bytes))
            .collect::<Option<_>>()?;
        let storage = |(address, group): (&Address, &StorageRequest)| {
            let values = group
                .slots
                .iter()
                .map(|_| word(bytes))
                .collect::<Option<_>>()?;
            let created = Address::from_word(word(bytes)?.into());
            let marker = word(bytes)?;
            Some(
                (marker == MARKER ^ U256::from_be_slice(&address[..]))
                    .then_some(StorageReply { values, created }),
            )
        };
        let groups = self.groups.iter().map(storage).collect::<Option<_>>()?;
        (word(bytes)? == MARKER && bytes.is_empty()).then_some(Reply { accounts, groups })
    }
}

/// Whether the storage reader may replace this account's code. Some nodes drop a precompile that is
/// overridden.
pub(super) fn may_override(address: Address) -> bool {
    // Nitro refuses a call that overrides the account of ArbOS.
    address[..18] != [0; 18]
        && address != alloy_primitives::address!("a4b05fffffffffffffffffffffffffffffffffff")
        && may_read(address)
}

/// Whether the account can be read, which those that the call itself uses cannot.
pub(super) fn may_read(address: Address) -> bool {
    ![SENDER, DISPATCHER, HASHER].contains(&address)
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
           #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

           #[test]
           fn an_answer_that_is_cut_or_padded_is_refused(code in vec(any::<u8>(), 1..80), cut in 0_usize..400, noise in vec(any::<u8>(), 1..40)) {
               let holder = Address::repeat_byte(7);
               let groups = [(holder, StorageRequest { slots: vec![U256::ONE], wants_nonce: false })].into();
               let request = Request { accounts: vec![Address::repeat_byte(5)], groups, ..Request::default() };
               let words = |words: &[U256]| Vec::from_iter(words.iter().flat_map(U256::to_be_bytes::<32>));
    let size = U256::from(code.len());
    let own_marker = MARKER ^ U256::from_be_slice(&holder[..]);
               let record = words(&[U256::ONE, size, keccak256(&code).into(), size]);
               let whole = [record, code, words(&[U256::ONE, U256::ZERO, own_marker, MARKER])].concat();
               prop_assert!(request.reply(&whole).is_some_and(|reply| reply.groups[0].is_some()));
               prop_assert!(request.reply(&whole[..cut.min(whole.len() - 1)]).is_none());
               prop_assert!(request.reply(&[&whole[..], &noise].concat()).is_none());
               prop_assert!(request.reply(&[&noise, &whole[..]].concat()).is_none());
           }
       }
}
