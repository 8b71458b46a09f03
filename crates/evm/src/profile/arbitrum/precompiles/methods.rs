//! The methods of Arbitrum's precompiles that contracts call.

use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, FixedBytes, U160, U256, keccak256, uint};
use alloy_sol_types::{SolError, SolValue, sol};
use revm::{context::JournalTr, interpreter::CallInputs, primitives::BLOCK_HASH_HISTORY};

use super::{ARB_OWNER, ArbitrumEvm};
use crate::{
    ExecError,
    fees::burn,
    number_seen,
    profile::{
        arbitrum::{
            arbos::{
                ADDRESS_TABLE, ArbOs, INFRA_FEE_ACCOUNT, NATIVE_TOKEN_OWNERS, NETWORK_FEE_ACCOUNT,
                OUTBOX, OWNERS, Slot, Subspace, WRITE_GAS, word,
            },
            pricing::{
                BACKLOG, BLOCK_GAS_LIMIT, INERTIA, L1_FEES_AVAILABLE, MIN_BASE_FEE, PRICE_PER_UNIT,
                SPEED_LIMIT, TOLERANCE, UNITS_PER_BYTE, l1, l2,
            },
            retryables::LIFETIME,
        },
        unmodelled,
    },
};

sol! {
    error InvalidBlockNumber(uint256 requested, uint256 current);
    error NoTicketWithID();
    event OwnerActs(bytes4 indexed method, address indexed owner, bytes data);
    event SendMerkleUpdate(uint256 indexed reserved, bytes32 indexed hash, uint256 indexed position);
    event L2ToL1Tx(
        address caller, address indexed destination, uint256 indexed hash, uint256 indexed position,
        uint256 l2_block, uint256 l1_block, uint256 timestamp, uint256 value, bytes data
    );
}

const SYS: u8 = 0x64;
const TABLE: u8 = 0x66;
const OWNER_PUBLIC: u8 = 0x6b;
const GAS_INFO: u8 = 0x6c;
const RETRYABLE: u8 = 0x6e;
const OWNER: u8 = 0x70;

/// The offset that is added to an L1 contract's address to give its L2 alias.
const ALIAS_OFFSET: U160 = uint!(0x1111000000000000000000000000000000001111_U160);
/// The transaction size that ArbGasInfo assumes for its per-transaction prices.
const PLAIN_TRANSACTION_BYTES: u64 = 140;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Pure,
    View,
    Write,
    Payable,
}

pub(super) enum Revert {
    /// A revert with no data. Before ArbOS 11 it consumes all of the call's gas.
    Plain,
    With(Vec<u8>),
    /// The transaction cannot be replayed.
    Abort(ExecError),
}

impl From<ExecError> for Revert {
    fn from(error: ExecError) -> Self {
        Self::Abort(error)
    }
}

type Answer = Result<Vec<u8>, Revert>;

pub(super) struct Method {
    precompile: Address,
    signature: &'static str,
    selector: [u8; 4],
    pub(super) access: Access,
    pub(super) run: fn(&mut Invocation<'_, '_>) -> Answer,
}

impl Method {
    pub(super) fn is(&self, precompile: Address, selector: &[u8; 4]) -> bool {
        (self.precompile, self.selector) == (precompile, *selector)
    }

    pub(super) fn arity(&self) -> usize {
        if self.signature.ends_with("()") {
            0
        } else {
            self.signature.split(',').count()
        }
    }
}

fn abi_return(value: impl SolValue) -> Answer {
    Ok(value.abi_encode())
}

pub(super) static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
    use Access::{Payable, Pure, View, Write};
    let method = |precompile, signature: &'static str, access, run| {
        let selector = FixedBytes::from_slice(&keccak256(signature)[..4]).0;
        Method {
            precompile: Address::with_last_byte(precompile),
            signature,
            selector,
            access,
            run,
        }
    };
    vec![
        method(SYS, "arbBlockNumber()", View, |call| {
            abi_return(call.arbos.context.block.number)
        }),
        method(SYS, "arbBlockHash(uint256)", View, |call| call.block_hash()),
        method(SYS, "arbChainID()", View, |call| {
            abi_return(call.arbos.context.cfg.chain_id)
        }),
        method(SYS, "arbOSVersion()", View, |call| {
            abi_return(55 + call.arbos.version)
        }),
        method(SYS, "getStorageGasAvailable()", View, |_| {
            abi_return(U256::ZERO)
        }),
        method(SYS, "isTopLevelCall()", View, |call| {
            abi_return(call.depth() <= 2)
        }),
        method(SYS, "wasMyCallersAddressAliased()", View, |call| {
            abi_return(call.evm.is_from_l1 && call.origin().map(|_| true)?)
        }),
        method(SYS, "myCallersAddressWithoutAliasing()", View, |call| {
            let offset = if call.evm.is_from_l1 {
                ALIAS_OFFSET
            } else {
                U160::ZERO
            };
            abi_return(Address::from(call.origin()?.wrapping_sub(offset)))
        }),
        method(
            SYS,
            "mapL1SenderContractAddressToL2Alias(address,address)",
            Pure,
            |call| {
                abi_return(Address::from(
                    U160::from_be_bytes(call.address().0.0).wrapping_add(ALIAS_OFFSET),
                ))
            },
        ),
        method(SYS, "withdrawEth(address)", Payable, |call| {
            call.send_to_l1(Bytes::new())
        }),
        method(SYS, "sendTxToL1(address,bytes)", Payable, |call| {
            let arguments = <(Address, Bytes)>::abi_decode_params(&call.input[4..]);
            call.send_to_l1(
                arguments
                    .map_err(|_| unmodelled("a malformed call to ArbSys"))?
                    .1,
            )
        }),
        method(TABLE, "size()", View, |call| {
            call.read(&[Subspace::of(ADDRESS_TABLE).at(0)])
        }),
        method(TABLE, "addressExists(address)", View, |call| {
            abi_return(call.table_position()? > 0)
        }),
        method(TABLE, "lookup(address)", View, |call| {
            abi_return(call.table_position()?.checked_sub(1).ok_or(Revert::Plain)?)
        }),
        method(TABLE, "lookupIndex(uint256)", View, |call| {
            let table = Subspace::of(ADDRESS_TABLE);
            let index = u64::try_from(call.argument()).map_err(|_| Revert::Plain)?;
            if index >= call.arbos.number(table.at(0))? {
                Err(Revert::Plain)
            } else {
                call.read(&[table.at(index + 1)])
            }
        }),
        method(TABLE, "register(address)", Write, |call| call.register()),
        method(OWNER_PUBLIC, "isChainOwner(address)", View, |call| {
            abi_return(call.arbos.is_owner(call.address())?)
        }),
        method(OWNER_PUBLIC, "getNetworkFeeAccount()", View, |call| {
            call.read(&[Subspace::ROOT.at(NETWORK_FEE_ACCOUNT)])
        }),
        method(OWNER_PUBLIC, "getInfraFeeAccount()", View, |call| {
            call.read(&[Subspace::ROOT.at(INFRA_FEE_ACCOUNT)])
        }),
        method(GAS_INFO, "getPricesInWei()", View, |call| {
            call.prices_in_wei()
        }),
        method(GAS_INFO, "getPricesInArbGas()", View, |call| {
            let data = call.data_prices()?;
            let base_fee = call.arbos.base_fee();
            let [transaction, byte] = data.map(|wei| wei.checked_div(base_fee).unwrap_or_default());
            abi_return([transaction, byte, U256::from(WRITE_GAS)])
        }),
        method(GAS_INFO, "getCurrentTxL1GasFees()", View, |call| {
            abi_return(call.evm.l1_fee)
        }),
        method(GAS_INFO, "getL1BaseFeeEstimate()", View, |call| {
            call.read(&[l1(PRICE_PER_UNIT)])
        }),
        method(GAS_INFO, "getL1GasPriceEstimate()", View, |call| {
            call.read(&[l1(PRICE_PER_UNIT)])
        }),
        method(GAS_INFO, "getL1FeesAvailable()", View, |call| {
            call.read(&[l1(L1_FEES_AVAILABLE)])
        }),
        method(GAS_INFO, "getMinimumGasPrice()", View, |call| {
            call.read(&[l2(MIN_BASE_FEE)])
        }),
        method(GAS_INFO, "getGasBacklog()", View, |call| {
            call.read(&[l2(BACKLOG)])
        }),
        method(GAS_INFO, "getPricingInertia()", View, |call| {
            call.read(&[l2(INERTIA)])
        }),
        method(GAS_INFO, "getGasBacklogTolerance()", View, |call| {
            call.read(&[l2(TOLERANCE)])
        }),
        method(GAS_INFO, "getGasAccountingParams()", View, |call| {
            let speed = call.arbos.get(l2(SPEED_LIMIT))?;
            let limit = call.arbos.get(l2(BLOCK_GAS_LIMIT))?;
            abi_return([speed, limit, limit])
        }),
        method(RETRYABLE, "getLifetime()", View, |_| abi_return(LIFETIME)),
        method(RETRYABLE, "getCurrentRedeemer()", View, |call| {
            abi_return(call.evm.retry.unwrap_or_default().1)
        }),
        method(RETRYABLE, "getTimeout(bytes32)", View, |call| {
            call.ticket()
                .and_then(|id| abi_return(call.arbos.timeout(id)?))
        }),
        method(RETRYABLE, "getBeneficiary(bytes32)", View, |call| {
            call.ticket()
                .and_then(|id| abi_return(call.arbos.beneficiary(id)?))
        }),
        method(RETRYABLE, "keepalive(bytes32)", Write, |call| {
            let id = call.argument().into();
            let size = call.arbos.size(id)?.ok_or_else(no_ticket)?;
            abi_return(call.arbos.keep_alive(id, size)?.ok_or(Revert::Plain)?)
        }),
        method(RETRYABLE, "redeem(bytes32)", Write, |call| call.redeem()),
        method(OWNER, "addChainOwner(address)", Write, |call| {
            call.change_owners(true)
        }),
        method(OWNER, "removeChainOwner(address)", Write, |call| {
            call.change_owners(false)
        }),
    ]
});

fn no_ticket() -> Revert {
    Revert::With(NoTicketWithID {}.abi_encode())
}

/// The slot that holds an owner's position in the list of owners, counted from 1.
fn owner_position_slot(owner: Address) -> Slot {
    Subspace::of(OWNERS).below(&[0]).key(owner.into_word())
}

/// The slot that holds an address's position in the address table, counted from 1.
fn table_position_slot(address: Address) -> Slot {
    Subspace::of(ADDRESS_TABLE)
        .below(&[])
        .key(address.into_word())
}

impl ArbOs<'_, '_> {
    pub(super) fn is_owner(&mut self, account: Address) -> Result<bool, ExecError> {
        Ok(self.number(owner_position_slot(account))? > 0)
    }

    /// Appends an address to a list whose first word is its length. The new position is stored in
    /// the slot `position`, and returned.
    fn append(
        &mut self,
        list: Subspace,
        position: Slot,
        address: Address,
    ) -> Result<u64, ExecError> {
        let last = self.increment(list.at(0))?.saturating_add(1);
        self.set(list.at(last), word(address))?;
        self.set_number(position, last).map(|()| last)
    }
}

/// One call of a precompile's method. Its input has at least one word for each argument.
pub(super) struct Invocation<'c, 'a> {
    pub(super) arbos: ArbOs<'c, 'a>,
    pub(super) evm: &'c ArbitrumEvm,
    pub(super) inputs: &'c CallInputs,
    pub(super) input: &'c Bytes,
}

impl Invocation<'_, '_> {
    fn argument(&self) -> U256 {
        U256::from_be_slice(self.input.get(4..36).unwrap_or_default())
    }

    fn address(&self) -> Address {
        Address::from_word(self.argument().into())
    }

    /// The number of frames that are open around this call.
    fn depth(&self) -> usize {
        self.arbos.context.journaled_state.depth().saturating_sub(1)
    }

    /// The transaction's sender, provided that it called this method's caller directly.
    fn origin(&self) -> Result<U160, ExecError> {
        let origin =
            (self.depth() == 1).then(|| U160::from_be_bytes(self.arbos.context.tx.caller.0.0));
        origin.ok_or_else(|| unmodelled("ArbSys to name the caller of a nested call"))
    }

    fn read(&mut self, slots: &[Slot]) -> Answer {
        slots.iter().try_fold(Vec::new(), |output, &slot| {
            Ok([output, self.arbos.get(slot)?.abi_encode()].concat())
        })
    }

    fn block_hash(&mut self) -> Answer {
        let requested = self.argument();
        let current = self.arbos.context.block.number;
        if (U256::ONE..=U256::from(BLOCK_HASH_HISTORY)).contains(&current.saturating_sub(requested))
        {
            let state = self.arbos.context.journaled_state.database.state;
            abi_return(
                state
                    .block_hash(requested.saturating_to())
                    .map_err(ExecError::from)?,
            )
        } else if self.arbos.version >= 11 {
            Err(Revert::With(
                InvalidBlockNumber { requested, current }.abi_encode(),
            ))
        } else {
            Err(Revert::Plain)
        }
    }

    /// Burns the call's ether, and adds a leaf to the outbox. Of that Merkle tree only the roots of
    /// its full subtrees are kept, one for each level, so a new leaf joins them as a carry does in
    /// a binary counter.
    fn send_to_l1(&mut self, data: Bytes) -> Answer {
        let caller = self.inputs.caller;
        let destination = self.address();
        let value = self.inputs.call_value();
        let arbos = &mut self.arbos;
        let outbox = Subspace::of(OUTBOX);
        let sys = Address::with_last_byte(SYS);
        if arbos.version >= 41
            && !value.is_zero()
            && arbos.number(Subspace::of(NATIVE_TOKEN_OWNERS).at(0))? > 0
        {
            return Err(Revert::Plain);
        }
        let l2_block = arbos.context.block.number;
        let l1_block = number_seen(arbos.context);
        let timestamp = U256::from(arbos.now());
        let numbers = [l2_block, l1_block, timestamp, value].abi_encode();
        let hash = arbos.hash(&[&caller[..], &destination[..], &numbers, &data]);
        let leaf = arbos.increment(outbox.at(0))?;
        let mut root = keccak256(hash);
        let mut level = 0_u64;
        while level < u64::from(u64::BITS - leaf.leading_zeros())
            && let sibling = B256::from(arbos.get(outbox.at(2 + level))?)
            && !sibling.is_zero()
        {
            root = arbos.hash(&[&sibling[..], &root[..]]);
            arbos.set(outbox.at(2 + level), U256::ZERO)?;
            level += 1;
            let position = (U256::from(level) << 192) + U256::from(leaf);
            arbos.emit(
                sys,
                &SendMerkleUpdate {
                    reserved: U256::ZERO,
                    hash: root,
                    position,
                },
            );
        }
        arbos.set(outbox.at(2 + level), root.into())?;
        burn(arbos.context, sys, value)?;
        let hash = hash.into();
        let position = arbos.get(outbox.at(0))? - U256::ONE;
        arbos.emit(
            sys,
            &L2ToL1Tx {
                caller,
                destination,
                hash,
                position,
                l2_block,
                l1_block,
                timestamp,
                value,
                data,
            },
        );
        abi_return(position)
    }

    fn table_position(&mut self) -> Result<u64, ExecError> {
        self.arbos.number(table_position_slot(self.address()))
    }

    fn register(&mut self) -> Answer {
        let address = self.address();
        match self.table_position()? {
            0 => abi_return(
                self.arbos.append(
                    Subspace::of(ADDRESS_TABLE),
                    table_position_slot(address),
                    address,
                )? - 1,
            ),
            position => abi_return(position - 1),
        }
    }

    /// The L1 data cost of a plain transaction, and that of one byte.
    fn data_prices(&mut self) -> Result<[U256; 2], ExecError> {
        let byte = self
            .arbos
            .get(l1(PRICE_PER_UNIT))?
            .saturating_mul(U256::from(UNITS_PER_BYTE));
        Ok([
            byte.saturating_mul(U256::from(PLAIN_TRANSACTION_BYTES)),
            byte,
        ])
    }

    fn prices_in_wei(&mut self) -> Answer {
        let [transaction, byte] = self.data_prices()?;
        let base_fee = self.arbos.base_fee();
        let min_base_fee = self.arbos.get(l2(MIN_BASE_FEE))?.min(base_fee);
        abi_return([
            transaction,
            byte,
            base_fee * U256::from(WRITE_GAS),
            min_base_fee,
            base_fee - min_base_fee,
            base_fee,
        ])
    }

    /// The id in the first argument, if it is that of a live ticket.
    fn ticket(&mut self) -> Result<B256, Revert> {
        let id = self.argument().into();
        self.arbos.is_live(id)?.then_some(id).ok_or_else(no_ticket)
    }

    fn redeem(&mut self) -> Answer {
        let id = self.argument().into();
        if self.evm.retry.is_some_and(|(ticket, _)| ticket == id) {
            return Err(Revert::Plain);
        }
        let size = self.arbos.size(id)?.unwrap_or_default();
        self.arbos.charge(size.saturating_mul(50));
        self.ticket()?;
        abi_return(
            self.arbos
                .redeem(id, self.inputs.caller, self.inputs.gas_limit)?
                .ok_or(Revert::Plain)?,
        )
    }

    fn change_owners(&mut self, is_added: bool) -> Answer {
        let account = self.address();
        let arbos = &mut self.arbos;
        let list = Subspace::of(OWNERS);
        if arbos.version >= 60 {
            return Err(unmodelled("a change of the chain's owners from ArbOS 60 on").into());
        }
        match (arbos.number(owner_position_slot(account))?, is_added) {
            (0, true) => drop(arbos.append(list, owner_position_slot(account), account)?),
            (0, false) => return Err(unmodelled("the removal of an owner who is none").into()),
            (_, true) => {}
            (position, false) => {
                // The last owner fills the hole. Before ArbOS 11 its stored position was not
                // updated.
                let last = arbos.number(list.at(0))?;
                arbos.set(owner_position_slot(account), U256::ZERO)?;
                if position < last {
                    let moved = arbos.address(list.at(last))?;
                    arbos.set(list.at(position), word(moved))?;
                    if arbos.version >= 11 {
                        arbos.set_number(owner_position_slot(moved), position)?;
                    }
                }
                arbos.set(list.at(last), U256::ZERO)?;
                arbos.set_number(list.at(0), last.saturating_sub(1))?;
            }
        }
        let method = FixedBytes::from_slice(&self.input[..4]);
        arbos.emit(
            ARB_OWNER,
            &OwnerActs {
                method,
                owner: self.inputs.caller,
                data: self.input.clone(),
            },
        );
        Ok(Vec::new())
    }
}
