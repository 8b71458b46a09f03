//! Parses the aggregates `count`, `sum`, `all` and `any`, which iterate over a contract's events,
//! calls or token holders.

use std::{ops::Range, sync::Arc};

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_primitives::Selector;
use chaintape_core::text::suggest;

use super::{
    parser::{Parsed, Parser},
    tokens::{SpannedError, Token},
    tree::{Aggregate, Event, Fold, Kind, Node, Over},
    value::Type,
};

const HOLDERS: &str = "holders";
const CALLS: &str = "calls";

impl Parser<'_> {
    /// Parses an aggregate's arguments, between its parentheses. `keyword` is the span of its name.
    pub(super) fn aggregate(
        &mut self,
        fold: Fold,
        keyword: Range<usize>,
    ) -> Result<(Type, Kind), SpannedError> {
        let contract = self.subject()?;
        let outer = self.bound.len();
        let (name, place) = self.name()?;
        let over = if name == HOLDERS {
            if !matches!(contract.kind, Kind::Constant(_) | Kind::Named(_)) {
                return Err((
                    contract.span,
                    "`holders` are those of the target, or of a contract by its name or address"
                        .into(),
                ));
            }
            self.bound
                .push(("holder".into(), Type::Address, DynSolType::Address));
            Over::Holders
        } else if self.is_in_old {
            let message = format!(
                "`{}` has no meaning before the transaction, within `old`",
                &self.text[keyword.clone()]
            );
            return Err((keyword, message));
        } else if let Some(selectors) = self.calls_named(&contract, name) {
            Over::Calls(selectors)
        } else {
            Over::Events(self.bind_event(&contract, name, place.clone(), fold == Fold::Count)?)
        };
        let was_in_call = self.is_in_call;
        self.is_in_call |= matches!(over, Over::Calls(_));
        let mut summed = None;
        if fold == Fold::Sum && matches!(over, Over::Events(_)) && self.eat(".") {
            let (name, place) = self.name()?;
            let numbers = || {
                self.bound[outer..]
                    .iter()
                    .filter(|(_, of, _)| *of == Type::Int)
                    .map(|(name, ..)| name)
            };
            let unknown = || {
                (
                    place.clone(),
                    format!(
                        "the event has no number `{name}`{}",
                        suggest(name, numbers())
                    ),
                )
            };
            let (of, kind) = self
                .declared(name)
                .filter(|_| numbers().any(|known| known == name))
                .ok_or_else(unknown)?;
            summed = Some(self.node(place.start, of, kind)?);
        } else if fold == Fold::Sum {
            self.expect(",")?;
            summed = Some(self.expression_of(&Type::Int)?);
        } else if fold == Fold::All && self.peek(0) != Token::Sign(",") {
            return Err(self.expected("`,` and what must hold for each"));
        }
        let condition = self
            .eat(",")
            .then(|| self.expression_of(&Type::Bool))
            .transpose()?;
        self.is_in_call = was_in_call;
        let names = self
            .bound
            .split_off(outer)
            .into_iter()
            .map(|(name, ..)| name)
            .collect();
        let aggregate = Aggregate {
            fold,
            contract,
            over,
            outer,
            names,
            condition,
            summed,
        };
        if aggregate.is_over_holders()
            && aggregate
                .terms()
                .any(|term| !term.over_holders().is_empty())
        {
            return Err((place, "`holders` cannot be within `holders`".into()));
        }
        let of = if matches!(fold, Fold::Count | Fold::Sum) {
            Type::Int
        } else {
            Type::Bool
        };
        Ok((of, Kind::Aggregate(Arc::new(aggregate))))
    }

    /// Parses the contract in `CONTRACT.Event`. If none is written, the contract is `this`.
    fn subject(&mut self) -> Parsed {
        let start = self.place().start;
        if let Token::Name(name) = self.peek(0)
            && self.peek(1) != Token::Sign("(")
            && ([HOLDERS, CALLS].contains(&name) || !self.starts_an_address(name))
        {
            return self.this(start);
        }
        let first = self.primary()?;
        let contract = self.members(start, first, true)?;
        self.expect(".")?;
        self.typed(contract, &Type::Address)
    }

    fn starts_an_address(&self, name: &str) -> bool {
        let is_stored = |this: Node| {
            self.abis_of(&this)
                .iter()
                .all(|abi| abi.event(name).is_none())
                && matches!(self.peek(1), Token::Sign("." | "["))
                && !matches!(self.variable_of(&this, name, &self.place()), Ok(None))
        };
        ["this", "tx", "msg"].contains(&name)
            || self.declared(name).is_some()
            || self.this(0).is_ok_and(is_stored)
    }

    /// Returns the selectors of the function called `name`, unless an event has that name too. The
    /// keyword `calls` gives an empty list, which matches any function.
    fn calls_named(&self, contract: &Node, name: &str) -> Option<Vec<Selector>> {
        let abis = self.abis_of(contract);
        let selectors: Vec<_> = abis
            .iter()
            .filter_map(|abi| abi.function(name))
            .flatten()
            .map(|own| own.selector())
            .collect();
        let is_meant = name == CALLS
            || (!selectors.is_empty() && abis.iter().all(|abi| abi.event(name).is_none()));
        is_meant.then(|| if name == CALLS { Vec::new() } else { selectors })
    }

    /// Looks up the event in the emitter's ABIs, and brings the names of its fields into scope.
    fn bind_event(
        &mut self,
        emitter: &Node,
        name: &str,
        place: Range<usize>,
        is_counted: bool,
    ) -> Result<Event, SpannedError> {
        let abis = self.abis_of(emitter);
        let (event, overloads) = match abis
            .iter()
            .find_map(|abi| abi.event(name))
            .map(Vec::as_slice)
        {
            Some([event, others @ ..])
                if !event.anonymous
                    && (others.is_empty() || (is_counted && self.peek(0) == Token::Sign(")"))) =>
            {
                (event, others.iter().map(|other| other.selector()).collect())
            }
            Some(_) => {
                let help = "give an ABI with only the one that you mean";
                return Err((
                    place,
                    format!("`{name}` is overloaded or anonymous; {help}"),
                ));
            }
            None => {
                self.note_unknown(emitter);
                let known = abis
                    .iter()
                    .flat_map(|abi| abi.events.keys())
                    .map(String::as_str)
                    .chain([HOLDERS, CALLS]);
                return Err((
                    place,
                    format!("unknown event `{name}`{}", suggest(name, known)),
                ));
            }
        };
        let unresolved = |error: alloy_dyn_abi::Error| (place.clone(), error.to_string());
        for input in &event.inputs {
            let kind = input.resolve().map_err(unresolved)?;
            let is_hashed = input.indexed
                && (kind.is_dynamic() || kind.as_tuple().is_some() || input.ty.ends_with(']'));
            let kind = if is_hashed {
                DynSolType::FixedBytes(32)
            } else {
                kind
            };
            self.bound
                .push((input.name.clone(), Type::of(&kind, &input.components), kind));
        }
        let indexed = event.inputs.iter().map(|input| input.indexed).collect();
        Ok(Event {
            shape: event.resolve().map_err(unresolved)?,
            indexed,
            overloads,
        })
    }
}
