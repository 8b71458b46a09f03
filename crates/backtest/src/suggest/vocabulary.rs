//! The terms that rules can use: a contract's functions, and the numbers and addresses that can be
//! read from it.

use std::collections::BTreeSet;

use alloy_dyn_abi::DynSolType;
use alloy_json_abi::{Function, StateMutability};
use alloy_primitives::{Address, Selector, U256};
use chaintape_checks::{Deployment, EvalContext, Expression, ProxyKind, Scope, Type, is_constant};
use chaintape_contracts::{Interface, StorageType, Variable};
use chaintape_evm::{Rules, State, balance_of};

use super::{Sampler, Suggestion, sample::Asset, validate::listed};
use crate::{InspectError, Inspected};

/// The most quantities to sample. Each costs an EVM call for every transaction that changes it.
const MAX_QUANTITIES: usize = 32;
const MAX_TOKENS: usize = 5;
/// The most addresses that are tested for being a token.
const MAX_ADDRESSES: usize = 64;
/// The number of a contract's first slots that are searched for tokens' addresses.
const FIRST_SLOTS: u64 = 16;
/// A number with more bits than this, and at most 160, is taken for an address.
const BITS_OF_AMOUNTS: usize = 140;

/// One value that is sampled before and after each transaction.
#[derive(Debug, Clone)]
pub(super) struct Quantity {
    pub(super) expression: Expression,
    /// Whether the value is a number, and not an address, a flag or a hash.
    pub(super) is_amount: bool,
    /// The asset, if the value is the contract's balance of one.
    pub(super) balance_of: Option<Asset>,
}

impl Quantity {
    pub(super) fn text(&self) -> &str {
        self.expression.text()
    }

    /// The check that a transaction leaves this quantity unchanged. A slot may also change from
    /// zero, which it reads as before the contract is deployed.
    pub(super) fn stays(&self) -> String {
        let text = self.text();
        if text.starts_with("storage(") {
            format!("old({text}) in [0, {text}]")
        } else {
            format!("{text} == old({text})")
        }
    }

    pub(super) fn name(&self) -> &str {
        self.expression.name()
    }
}

/// The functions and the quantities of one contract.
#[derive(Debug, Clone)]
pub(super) struct Vocabulary {
    contract: Address,
    interface: Interface,
    /// The functions that may change state.
    pub(super) actions: BTreeSet<Selector>,
    pub(super) quantities: Vec<Quantity>,
}

/// Whether a name is safe to put in an expression. An explorer's ABI is untrusted.
fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
}

fn words_in(checks: &[Suggestion]) -> BTreeSet<&str> {
    checks
        .iter()
        .flat_map(|check| {
            check
                .expression
                .split(|c: char| !c.is_ascii_alphanumeric() && !"_$".contains(c))
        })
        .collect()
}

fn is_view(function: &Function) -> bool {
    matches!(
        function.state_mutability,
        StateMutability::View | StateMutability::Pure
    )
}

impl Vocabulary {
    pub(super) async fn of(
        inspected: &Inspected,
        interface: Interface,
    ) -> Result<Self, InspectError> {
        let [getters, mut actions] = inspected.code.getters_and_actions();
        actions.retain(|&selector| {
            interface
                .abi
                .functions()
                .all(|own| own.selector() != selector || !is_view(own))
        });
        let mut own = Self {
            contract: inspected.deployment.address(),
            interface,
            actions,
            quantities: Vec::new(),
        };
        let scope = own.scope();
        let candidates = own.candidates(&getters, inspected.deployment.proxy);
        let constants = inspected.deployment.constants();
        let pick = move |rules: &Rules, state: &dyn State| {
            readable(&candidates, &constants, &scope, rules, state)
        };
        own.quantities = inspected.state_view.run(pick).await?;
        Ok(own)
    }

    fn scope(&self) -> Scope {
        Scope {
            target: Some(self.contract),
            abis: vec![(Some(self.contract), self.interface.clone())],
            ..Scope::default()
        }
    }

    fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.interface
            .layouts()
            .flatten()
            .flat_map(|layout| &layout.variables)
    }

    /// The expressions that may be worth sampling, each with its name.
    fn candidates(
        &self,
        getters: &BTreeSet<Selector>,
        proxy: Option<ProxyKind>,
    ) -> Vec<(String, String)> {
        let abi = &self.interface.abi;
        let mut all = Vec::new();
        let pointer = proxy.and_then(|kind| {
            [
                (ProxyKind::Eip1967, "implementation"),
                (ProxyKind::Beacon, "beacon"),
            ]
            .into_iter()
            .find(|own| own.0 == kind)
        });
        all.extend(pointer.map(|(_, name)| {
            (
                format!("storage(uint256(keccak256('eip1967.proxy.{name}')) - 1)"),
                format!("the {name}"),
            )
        }));
        for view in abi
            .functions()
            .filter(|own| is_view(own) && own.inputs.is_empty() && is_identifier(&own.name))
        {
            let parts =
                (0..view.outputs.len().min(4)).map(|place| format!("{}()[{place}]", view.name));
            let texts = if view.outputs.len() == 1 {
                vec![format!("{}()", view.name)]
            } else {
                parts.collect()
            };
            all.extend(texts.into_iter().map(|text| (text.clone(), text)));
        }
        for variable in self
            .variables()
            .filter(|own| abi.function(own.name.trim_start_matches('_')).is_none())
        {
            let is_word = matches!(&*variable.kind, StorageType::Word { kind, .. } if *kind != DynSolType::Function);
            all.extend(
                (is_word && is_identifier(&variable.name))
                    .then(|| (variable.name.clone(), variable.name.clone())),
            );
        }
        let unnamed = getters
            .iter()
            .filter(|&&selector| abi.functions().all(|own| own.selector() != selector));
        all.extend(unnamed.map(|selector| {
            (
                format!("call(this, {selector})"),
                format!("the view {selector}"),
            )
        }));
        all
    }

    pub(super) fn sampler(&self) -> Sampler {
        let balances = self
            .quantities
            .iter()
            .enumerate()
            .filter_map(|(place, own)| Some((own.balance_of?, place)));
        Sampler {
            contract: self.contract,
            quantities: self.quantities.len(),
            balances: balances.collect(),
        }
    }

    /// The name of a function, if a check can use it without ambiguity.
    fn name_of(&self, selector: Selector) -> Option<&str> {
        let name = &self
            .interface
            .abi
            .functions()
            .find(|own| own.selector() == selector)?
            .name;
        let is_taken = self.variables().any(|own| own.name == *name)
            || ["receive", "this", "tx", "msg", "block", "abi"].contains(&&**name);
        (self.interface.abi.function(name)?.len() == 1 && is_identifier(name) && !is_taken)
            .then_some(name)
    }

    /// A function's name as an `on` trigger writes it, or else its selector.
    pub(super) fn function(&self, selector: Selector) -> String {
        let unnamed = || {
            if selector.is_zero() {
                "receive".into()
            } else {
                selector.to_string()
            }
        };
        self.name_of(selector).map_or_else(unnamed, String::from)
    }

    pub(super) fn functions<'a>(
        &self,
        selectors: impl IntoIterator<Item = &'a Selector>,
        conjunction: &str,
    ) -> String {
        listed(
            selectors
                .into_iter()
                .map(|&selector| self.function(selector)),
            conjunction,
        )
    }

    pub(super) fn trigger<'a>(&self, selectors: impl IntoIterator<Item = &'a Selector>) -> String {
        format!(
            "on {}:",
            Vec::from_iter(
                selectors
                    .into_iter()
                    .map(|&selector| self.function(selector))
            )
            .join(", ")
        )
    }

    /// The expression that the current call is to one of these functions.
    pub(super) fn is_one_of<'a>(
        &self,
        selectors: impl IntoIterator<Item = &'a Selector>,
    ) -> String {
        let spell = |&selector| {
            self.name_of(selector)
                .map_or(selector.to_string(), |name| format!("{name}.selector"))
        };
        format!(
            "msg.sig in [{}]",
            Vec::from_iter(selectors.into_iter().map(spell)).join(", ")
        )
    }

    /// Whether any of these checks names a state variable.
    pub(super) fn needs_layout(&self, checks: &[Suggestion]) -> bool {
        let is_variable = |word| self.quantities.iter().any(|own| own.text() == word);
        words_in(checks).into_iter().any(is_variable)
    }

    /// The signatures of the functions that these checks name.
    pub(super) fn signatures_in(&self, checks: &[Suggestion]) -> Vec<String> {
        let functions = words_in(checks)
            .into_iter()
            .filter_map(|word| self.interface.abi.function(word))
            .flatten();
        let signature = |function: &Function| match is_view(function) {
            true => format!(
                "function {}",
                function
                    .signature_with_outputs()
                    .replacen(")(", ") view returns (", 1)
            ),
            false => format!("function {}", function.signature()),
        };
        functions
            .filter(|own| {
                !is_view(own) || own.inputs.iter().all(|input| input.components.is_empty())
            })
            .map(signature)
            .collect()
    }
}

/// The tokens among the words of a contract's views, code and first slots, and the contract itself
/// if it is one.
fn tokens_among(
    words: impl Iterator<Item = U256>,
    contract: Address,
    rules: &Rules,
    state: &dyn State,
) -> Vec<Address> {
    let stored = (0..FIRST_SLOTS).filter_map(|slot| state.storage(contract, U256::from(slot)).ok());
    // An address may be packed with other variables, but is then mostly in the low bytes. The count
    // of ones rules out bit masks.
    let addresses = words
        .chain(stored.map(|word| word % (U256::ONE << 160)))
        .filter(|word| {
            (BITS_OF_AMOUNTS + 1..=160).contains(&word.bit_len())
                && (32..=128).contains(&word.count_ones())
        });
    let mut seen = BTreeSet::new();
    let addresses = addresses
        .map(|word| Address::from_word(word.into()))
        .take(MAX_ADDRESSES)
        .chain([contract]);
    let is_token = |&token: &Address| {
        seen.insert(token) && matches!(balance_of(rules, state, token, contract), Ok(Some(_)))
    };
    addresses.filter(is_token).take(MAX_TOKENS).collect()
}

/// The quantities to sample: the contract's balances, then the candidates that have a value in this
/// state and can change.
fn readable(
    candidates: &[(String, String)],
    constants: &BTreeSet<U256>,
    scope: &Scope,
    rules: &Rules,
    state: &dyn State,
) -> Vec<Quantity> {
    let parse = |text: &str, name: &str| {
        Expression::parse(text, "", scope)
            .ok()
            .map(|own| own.named(name.into()))
    };
    let mut words = Vec::new();
    let mut quantities = Vec::new();
    for expression in candidates
        .iter()
        .filter_map(|(text, name)| parse(text, name))
    {
        let is_word = matches!(
            expression.of_type(),
            Type::Int | Type::Address | Type::Bool | Type::FixedBytes(_)
        );
        let value = is_word
            .then(|| {
                expression
                    .evaluate(&EvalContext::still(rules, state))
                    .ok()?
                    .word()
                    .ok()
            })
            .flatten();
        let Some(word) = value else { continue };
        words.push(word);
        let is_pointer = expression.text().starts_with("storage(")
            || (expression.text().starts_with("call(") && word > U256::ONE << BITS_OF_AMOUNTS);
        let is_amount = *expression.of_type() == Type::Int && !is_pointer;
        quantities.extend(
            (!is_constant(&expression, rules, state)).then_some(Quantity {
                expression,
                is_amount,
                balance_of: None,
            }),
        );
    }
    let tokens = tokens_among(
        words.into_iter().chain(constants.iter().copied()),
        scope.target.unwrap_or_default(),
        rules,
        state,
    );
    let token_balance = |token: Address| {
        let name = Deployment::named(rules, state, token)
            .symbol
            .unwrap_or(token.to_string());
        (
            format!("{token}.balanceOf(this)"),
            format!("its {name}"),
            Asset::Token(token),
        )
    };
    let ether = (
        "address(this).balance".into(),
        "its ether".into(),
        Asset::Ether,
    );
    let balance = |(text, name, asset): (String, String, _)| {
        Some(Quantity {
            expression: parse(&text, &name)?,
            is_amount: true,
            balance_of: Some(asset),
        })
    };
    let balances = [ether]
        .into_iter()
        .chain(tokens.into_iter().map(token_balance))
        .filter_map(balance);
    balances.chain(quantities).take(MAX_QUANTITIES).collect()
}
