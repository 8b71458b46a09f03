//! Quotes by a protocol's `ISwapAdapter`, on indexed contracts and mocked tokens.
//!
//! The adapter runs on a [`QuoteState`], so it sees only what the package provides. Each token is
//! replaced by a mock whose balances can be set, and the indexed balances are credited to their
//! holders. The adapter's `getLimits` and `swap` then give the limit and the quote.

use std::{cell::RefCell, collections::BTreeSet, sync::LazyLock};

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::trace_lines;
use chaintape_contracts::{Artifact, Decoder};
use chaintape_evm::{LOCAL_GAS, LocalTransaction, Overlay, Rules};

use super::{QuoteState, Route, Swap, TRADER, runtime_code};
use crate::{
    Component,
    chain::{ForkedChain, is_native},
    report::StageError,
};

sol! {
    function price(bytes32 pool, address sell, address buy, uint256[] amounts) returns (uint256[2][]);
    function swap(bytes32 pool, address sell, address buy, uint8 side, uint256 amount) returns (uint256[4]);
    function getLimits(bytes32 pool, address sell, address buy) returns (uint256[]);
    function getCapabilities(bytes32 pool, address sell, address buy) returns (uint8[]);

    function chaintapeBegin(address code, uint8 decimals);
    function chaintapeSet(address holder, uint256 amount);
    function approve(address spender, uint256 amount);
}

const PRICE_FUNCTION: u8 = 3;
const BALANCE_INDEPENDENT: u8 = 6;
const QUOTE_GAS: u64 = 8_000_000;
const ERRORS: [&str; 5] = [
    "error Unavailable(string)",
    "error InvalidOrder(string)",
    "error TooSmall(uint256)",
    "error LimitExceeded(uint256)",
    "error NotImplemented(string)",
];

static MOCK_TOKEN: LazyLock<Bytes> =
    LazyLock::new(|| runtime_code(include_str!("../../contracts/MockToken.json")));

/// An adapter's runtime code.
pub(crate) struct Adapter {
    address: Address,
    code: Bytes,
    pub(crate) decoder: Decoder,
}

/// An adapter with one component, ready to quote.
pub(crate) struct Simulation<'a> {
    adapter: &'a Adapter,
    quote_state: &'a QuoteState<'a>,
    rules: Rules,
    pool: B256,
    state: Overlay,
    /// The accounts that the simulation adds itself, such as the adapter and the mock tokens.
    placed: BTreeSet<Address>,
    /// The call trace of the last call.
    pub(crate) trace: RefCell<Vec<String>>,
}

impl Adapter {
    /// Runs the adapter's constructor on the real chain, and keeps only the code, as Tycho does.
    pub(crate) fn build(
        artifact: &Artifact,
        system: &str,
        chain: &ForkedChain,
    ) -> Result<Self, StageError> {
        let mut decoder = Decoder::default();
        artifact
            .abi
            .iter()
            .chain(&JsonAbi::parse(ERRORS).ok())
            .for_each(|abi| decoder.add(None, abi));
        let data = artifact.bytecode.clone();
        let creation = LocalTransaction {
            from: TRADER,
            to: None,
            data,
            value: U256::ZERO,
            gas: LOCAL_GAS,
        };
        let mut rules = chain.rules.clone();
        // The adapter is never deployed on chain, so the limit on code size does not apply.
        rules.cfg.limit_contract_code_size = Some(1 << 20);
        let run = chain
            .with_state(|state| creation.run(&rules, state, false))?
            .map_err(StageError::failed)?;
        if let Some(reason) = run.failure(|data| decoder.revert(data)) {
            return Err(StageError::failed(format!(
                "the adapter's constructor failed: {reason}"
            )));
        }
        let name = system.trim_start_matches("vm:").as_bytes();
        let address = Address::left_padding_from(&name[name.len().saturating_sub(20)..]);
        decoder.label(address, "adapter");
        decoder.label(TRADER, "trader");
        Ok(Self {
            address,
            code: run.result.into_output().unwrap_or_default(),
            decoder,
        })
    }

    pub(crate) fn simulate<'a>(
        &'a self,
        component: &Component,
        quote_state: &'a QuoteState<'a>,
    ) -> Result<Simulation<'a>, StageError> {
        let id = component
            .id
            .parse::<Bytes>()
            .ok()
            .filter(|id| id.len() <= 32)
            .ok_or_else(|| StageError::failed("its id is not hex of up to 32 bytes"))?;
        let mut rules = quote_state.last.rules.clone();
        let placed = BTreeSet::from([TRADER, quote_state.last.rules.block.beneficiary]);
        for (name, field) in [
            ("override_block_number", &mut rules.block.number),
            ("override_block_timestamp", &mut rules.block.timestamp),
        ] {
            *field = component
                .attribute(name)
                .and_then(|bytes| U256::try_from_be_slice(bytes))
                .unwrap_or(*field);
        }
        let pool = B256::right_padding_from(&id);
        let state = Overlay::default();
        let trace = RefCell::default();
        let mut simulation = Simulation {
            adapter: self,
            quote_state,
            rules,
            pool,
            state,
            placed,
            trace,
        };
        simulation.place(self.address, self.code.clone());
        simulation.place_stateless(component)?;
        component
            .tokens
            .iter()
            .filter(|token| !is_native(**token))
            .try_for_each(|&token| simulation.mock(token))?;
        let capabilities = simulation.capabilities(component)?;
        if !capabilities.contains(&BALANCE_INDEPENDENT) {
            simulation.credit(component)?;
        }
        if let ([sell, buy, ..], true) = (
            &component.tokens[..],
            capabilities.contains(&PRICE_FUNCTION),
        ) {
            simulation.check_price(*sell, *buy)?;
        }
        Ok(simulation)
    }
}

/// Returns a balance that exceeds any limit, with room for arithmetic on it.
fn ample_balance() -> U256 {
    (U256::MAX >> 1) / U256::from(100)
}

impl Simulation<'_> {
    fn place(&mut self, address: Address, code: Bytes) {
        self.state.set_code(address, code);
        self.placed.insert(address);
    }

    /// Sends a call on `state`, and keeps its changes there.
    fn send(&self, state: &mut Overlay, to: Address, data: Vec<u8>) -> Result<Bytes, StageError> {
        let call = LocalTransaction {
            gas: QUOTE_GAS,
            ..LocalTransaction::call(TRADER, to, data)
        };
        let run = self
            .quote_state
            .with_state(|below| call.run(&self.rules, &state.over(below), false))?
            .map_err(StageError::failed)?;
        self.trace
            .replace(trace_lines(&run.calls, &self.adapter.decoder, false));
        self.quote_state
            .refuse_unknown_accounts(&run, &self.placed)?;
        state.commit(&run.changes, self.rules.spec());
        run.failure(|data| self.adapter.decoder.revert(data))
            .map_or(Ok(run.result.into_output().unwrap_or_default()), |reason| {
                Err(StageError::failed(format!("it reverted: {reason}")))
            })
    }

    fn commit_call(&mut self, to: Address, call: impl SolCall) -> Result<(), StageError> {
        let mut state = std::mem::take(&mut self.state);
        let sent = self.send(&mut state, to, call.abi_encode());
        self.state = state;
        sent.map(drop)
    }

    /// Calls the adapter after funding the sale with `funds` of `sell`. All changes are discarded.
    fn call_adapter<C: SolCall>(
        &self,
        sell: Address,
        funds: U256,
        call: C,
    ) -> Result<C::Return, StageError> {
        let mut state = self.state.clone();
        let adapter = self.adapter.address;
        if is_native(sell) {
            state
                .give_ether(&chaintape_evm::EmptyState, adapter, funds)
                .map_err(StageError::incomplete)?;
        } else {
            self.send(
                &mut state,
                sell,
                chaintapeSetCall {
                    holder: TRADER,
                    amount: funds,
                }
                .abi_encode(),
            )?;
            self.send(
                &mut state,
                sell,
                approveCall {
                    spender: adapter,
                    amount: funds,
                }
                .abi_encode(),
            )?;
        }
        let name = C::SIGNATURE.split('(').next().unwrap_or_default();
        let output = self.send(&mut state, adapter, call.abi_encode()).map_err(
            |StageError(outcome, cause)| StageError(outcome, format!("{name}: {cause}")),
        )?;
        C::abi_decode_returns(&output).map_err(|_| {
            StageError::failed(format!("{name}: its answer is not that of an ISwapAdapter"))
        })
    }

    /// Adds the component's stateless contracts. Their code is indexed, or else comes from the
    /// node.
    fn place_stateless(&mut self, component: &Component) -> Result<(), StageError> {
        for (index, text) in (0..).map_while(|index| {
            Some((
                index,
                component.attribute(&format!("stateless_contract_addr_{index}"))?,
            ))
        }) {
            let undecodable = || {
                StageError::failed(format!(
                    "its state cannot be decoded: stateless_contract_addr_{index} gives no address"
                ))
            };
            let address = match String::from_utf8_lossy(text).split(':').collect::<Vec<_>>()[..] {
                [address] => address.parse().ok(),
                [_, contract, .., function] => {
                    let output = self.send(
                        &mut self.state.clone(),
                        contract.parse().map_err(|_| undecodable())?,
                        keccak256(function)[..4].into(),
                    )?;
                    output
                        .first_chunk()
                        .map(|word| Address::from_word(word.into()))
                }
                _ => None,
            };
            let address = address.ok_or_else(undecodable)?;
            let code = component.attribute(&format!("stateless_contract_code_{index}"));
            self.place(
                address,
                code.cloned()
                    .map_or_else(|| self.quote_state.last.code(address), Ok)?,
            );
        }
        Ok(())
    }

    /// Replaces a token with the mock. The token's own code, if it is known, moves to another
    /// address that the mock is told of.
    fn mock(&mut self, token: Address) -> Result<(), StageError> {
        let decimals = self.quote_state.last.decimals(token)?.unwrap_or(18);
        let own = self
            .quote_state
            .with_state(|state| state.account(token))?
            .map_err(StageError::incomplete)?
            .and_then(|account| account.code);
        let mut code = Address::ZERO;
        if let Some(own) = own.filter(|own| !own.is_empty()) {
            code = Address::from_word(keccak256(token));
            self.place(code, own.original_bytes());
        }
        self.place(token, MOCK_TOKEN.clone());
        self.commit_call(token, chaintapeBeginCall { code, decimals })
    }

    /// Credits the indexed token balances to their holders.
    fn credit(&mut self, component: &Component) -> Result<(), StageError> {
        let mut holdings = self.quote_state.indexed.holdings(component);
        let holder = component
            .balance_owner()
            .or(component.address().filter(|_| holdings.is_empty()));
        // These go first, so that a vault's total balance overwrites one pool's share.
        holdings.splice(
            ..0,
            component
                .balances
                .iter()
                .filter_map(|(&token, &amount)| Some((holder?, token, amount))),
        );
        let rebasing = component
            .attribute("rebase_tokens")
            .and_then(|list| serde_json::from_slice::<Vec<Address>>(list).ok())
            .unwrap_or_default();
        holdings.retain(|(_, token, _)| {
            component.tokens.contains(token) && !is_native(*token) && !rebasing.contains(token)
        });
        holdings
            .into_iter()
            .try_for_each(|(holder, token, amount)| {
                self.commit_call(token, chaintapeSetCall { holder, amount })
            })
    }

    /// Returns the relevant capabilities that the adapter has for every pair of the component's
    /// tokens.
    fn capabilities(&self, component: &Component) -> Result<Vec<u8>, StageError> {
        component.pairs().try_fold(
            vec![PRICE_FUNCTION, BALANCE_INDEPENDENT],
            |mut shared, (sell, buy)| {
                let own = self.call_adapter(
                    sell,
                    ample_balance(),
                    getCapabilitiesCall {
                        pool: self.pool,
                        sell,
                        buy,
                    },
                )?;
                shared.retain(|capability| own.contains(capability));
                Ok(shared)
            },
        )
    }

    fn check_price(&self, sell: Address, buy: Address) -> Result<(), StageError> {
        let limit = self.limit(sell, buy)?;
        let call_adapter = || {
            self.call_adapter(
                sell,
                ample_balance(),
                priceCall {
                    pool: self.pool,
                    sell,
                    buy,
                    amounts: vec![limit / U256::from(100)],
                },
            )
        };
        let has_price = limit.is_zero()
            || call_adapter()?
                .first()
                .is_some_and(|[_, denominator]| !denominator.is_zero());
        if has_price {
            Ok(())
        } else {
            Err(StageError::failed("price: it gives no fraction"))
        }
    }

    pub(crate) fn limit(&self, sell: Address, buy: Address) -> Result<U256, StageError> {
        let limits = self.call_adapter(
            sell,
            ample_balance(),
            getLimitsCall {
                pool: self.pool,
                sell,
                buy,
            },
        )?;
        limits
            .first()
            .copied()
            .ok_or_else(|| StageError::failed("getLimits: it gives no limit"))
    }

    /// Returns the limit that the adapter gives on the real state, or `None` if it gives none.
    pub(crate) fn limit_on_chain(
        &self,
        sell: Address,
        buy: Address,
    ) -> Result<Option<U256>, StageError> {
        let last = self.quote_state.last;
        let mut placed = Overlay::default();
        placed.set_code(self.adapter.address, self.adapter.code.clone());
        let call = LocalTransaction::call(
            TRADER,
            self.adapter.address,
            getLimitsCall {
                pool: self.pool,
                sell,
                buy,
            }
            .abi_encode(),
        );
        let result = last
            .with_state(|state| call.run(&last.rules, &placed.over(state), false))?
            .map_err(StageError::failed)?
            .result;
        Ok(result
            .output()
            .filter(|_| result.is_success())
            .and_then(|output| {
                getLimitsCall::abi_decode_returns(output)
                    .ok()?
                    .first()
                    .copied()
            }))
    }

    fn call(&self, &Swap { sell, buy, amount }: &Swap) -> swapCall {
        swapCall {
            pool: self.pool,
            sell,
            buy,
            side: 0,
            amount,
        }
    }

    pub(crate) fn quote(&self, swap: &Swap, limit: U256) -> Result<U256, StageError> {
        Ok(self.call_adapter(swap.sell, limit, self.call(swap))?[0])
    }

    pub(crate) fn route(&self, swap: &Swap) -> Route {
        Route {
            address: self.adapter.address,
            code: self.adapter.code.clone(),
            data: self.call(swap).abi_encode().into(),
        }
    }
}
