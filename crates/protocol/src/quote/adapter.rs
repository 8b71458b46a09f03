//! Quotes by a protocol's `ISwapAdapter`, on indexed contracts and mocked tokens.

use std::{cell::RefCell, collections::BTreeSet, sync::LazyLock};

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_sol_types::{SolCall, sol};
use chaintape_checks::trace_lines;
use chaintape_contracts::{Artifact, Decoder};
use chaintape_evm::{LOCAL_GAS, LocalTransaction, Overlay, Rules};

use super::{OffChain, Route, Swap, TRADER, runtime_code};
use crate::{
    Component,
    chain::{Chain, is_native},
    report::Fault,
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
    off_chain: &'a OffChain<'a>,
    rules: Rules,
    pool: B256,
    state: Overlay,
    /// The accounts that are put there for the quote.
    placed: BTreeSet<Address>,
    /// The calls of the last question.
    pub(crate) trace: RefCell<Vec<String>>,
}

impl Adapter {
    /// Runs its constructor on the real chain, and keeps only the code, as Tycho does.
    pub(crate) fn build(artifact: &Artifact, system: &str, chain: &Chain) -> Result<Self, Fault> {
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
        // It is never deployed, so it may be of any size.
        rules.cfg.limit_contract_code_size = Some(1 << 20);
        let run = chain
            .settle(|state| creation.run(&rules, state, false))?
            .map_err(Fault::failed)?;
        if let Some(reason) = run.failure(|data| decoder.revert(data)) {
            return Err(Fault::failed(format!(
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
        off_chain: &'a OffChain<'a>,
    ) -> Result<Simulation<'a>, Fault> {
        let id = component
            .id
            .parse::<Bytes>()
            .ok()
            .filter(|id| id.len() <= 32)
            .ok_or_else(|| Fault::failed("its id is not hex of up to 32 bytes"))?;
        let mut rules = off_chain.last.rules.clone();
        let placed = BTreeSet::from([TRADER, off_chain.last.rules.block.beneficiary]);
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
            off_chain,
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

/// Enough for any limit, with room for arithmetic on it.
fn plenty() -> U256 {
    (U256::MAX >> 1) / U256::from(100)
}

impl Simulation<'_> {
    fn place(&mut self, address: Address, code: Bytes) {
        self.state.set_code(address, code);
        self.placed.insert(address);
    }

    /// Sends a call on `state`, and keeps its changes there.
    fn send(&self, state: &mut Overlay, to: Address, data: Vec<u8>) -> Result<Bytes, Fault> {
        let call = LocalTransaction {
            gas: QUOTE_GAS,
            ..LocalTransaction::call(TRADER, to, data)
        };
        let run = self
            .off_chain
            .settle(|below| call.run(&self.rules, &state.over(below), false))?
            .map_err(Fault::failed)?;
        self.trace
            .replace(trace_lines(&run.calls, &self.adapter.decoder, false));
        self.off_chain.refuse_strangers(&run, &self.placed)?;
        state.commit(&run.changes, self.rules.spec());
        run.failure(|data| self.adapter.decoder.revert(data))
            .map_or(Ok(run.result.into_output().unwrap_or_default()), |reason| {
                Err(Fault::failed(format!("it reverted: {reason}")))
            })
    }

    fn keep(&mut self, to: Address, call: impl SolCall) -> Result<(), Fault> {
        let mut state = std::mem::take(&mut self.state);
        let sent = self.send(&mut state, to, call.abi_encode());
        self.state = state;
        sent.map(drop)
    }

    /// Asks the adapter, with the trader holding and allowing `funds`. Nothing stays.
    fn ask<C: SolCall>(&self, sell: Address, funds: U256, call: C) -> Result<C::Return, Fault> {
        let mut state = self.state.clone();
        let adapter = self.adapter.address;
        if is_native(sell) {
            state
                .give_ether(&chaintape_evm::EmptyState, adapter, funds)
                .map_err(Fault::incomplete)?;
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
        let output = self
            .send(&mut state, adapter, call.abi_encode())
            .map_err(|Fault(outcome, cause)| Fault(outcome, format!("{name}: {cause}")))?;
        C::abi_decode_returns(&output).map_err(|_| {
            Fault::failed(format!("{name}: its answer is not that of an ISwapAdapter"))
        })
    }

    /// Contracts that need only their code, which is indexed or else comes from the node.
    fn place_stateless(&mut self, component: &Component) -> Result<(), Fault> {
        for (index, text) in (0..).map_while(|index| {
            Some((
                index,
                component.attribute(&format!("stateless_contract_addr_{index}"))?,
            ))
        }) {
            let undecodable = || {
                Fault::failed(format!(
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
                    .map_or_else(|| self.off_chain.last.code(address), Ok)?,
            );
        }
        Ok(())
    }

    fn mock(&mut self, token: Address) -> Result<(), Fault> {
        let decimals = self.off_chain.last.decimals(token)?.unwrap_or(18);
        let own = self
            .off_chain
            .settle(|state| state.account(token))?
            .map_err(Fault::incomplete)?
            .and_then(|account| account.code);
        let mut code = Address::ZERO;
        if let Some(own) = own.filter(|own| !own.is_empty()) {
            code = Address::from_word(keccak256(token));
            self.place(code, own.original_bytes());
        }
        self.place(token, MOCK_TOKEN.clone());
        self.keep(token, chaintapeBeginCall { code, decimals })
    }

    /// Gives the indexed balances to whoever holds them.
    fn credit(&mut self, component: &Component) -> Result<(), Fault> {
        let mut holdings = self.off_chain.indexed.holdings(component);
        let holder = component
            .balance_owner()
            .or(component.address().filter(|_| holdings.is_empty()));
        // First, so that what a vault holds in all outranks one pool's share.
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
                self.keep(token, chaintapeSetCall { holder, amount })
            })
    }

    /// Those that every pair of its tokens has.
    fn capabilities(&self, component: &Component) -> Result<Vec<u8>, Fault> {
        component.pairs().try_fold(
            vec![PRICE_FUNCTION, BALANCE_INDEPENDENT],
            |mut shared, (sell, buy)| {
                let own = self.ask(
                    sell,
                    plenty(),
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

    fn check_price(&self, sell: Address, buy: Address) -> Result<(), Fault> {
        let limit = self.limit(sell, buy)?;
        let ask = || {
            self.ask(
                sell,
                plenty(),
                priceCall {
                    pool: self.pool,
                    sell,
                    buy,
                    amounts: vec![limit / U256::from(100)],
                },
            )
        };
        let has_price = limit.is_zero()
            || ask()?
                .first()
                .is_some_and(|[_, denominator]| !denominator.is_zero());
        if has_price {
            Ok(())
        } else {
            Err(Fault::failed("price: it gives no fraction"))
        }
    }

    pub(crate) fn limit(&self, sell: Address, buy: Address) -> Result<U256, Fault> {
        let limits = self.ask(
            sell,
            plenty(),
            getLimitsCall {
                pool: self.pool,
                sell,
                buy,
            },
        )?;
        limits
            .first()
            .copied()
            .ok_or_else(|| Fault::failed("getLimits: it gives no limit"))
    }

    /// What the adapter says on the real state.
    pub(crate) fn limit_on_chain(
        &self,
        sell: Address,
        buy: Address,
    ) -> Result<Option<U256>, Fault> {
        let last = self.off_chain.last;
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
            .settle(|state| call.run(&last.rules, &placed.over(state), false))?
            .map_err(Fault::failed)?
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

    pub(crate) fn quote(&self, swap: &Swap, limit: U256) -> Result<U256, Fault> {
        Ok(self.ask(swap.sell, limit, self.call(swap))?[0])
    }

    pub(crate) fn route(&self, swap: &Swap) -> Route {
        Route {
            address: self.adapter.address,
            code: self.adapter.code.clone(),
            data: self.call(swap).abi_encode().into(),
        }
    }
}
