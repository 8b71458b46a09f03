//! Parses the trigger that says when a check runs: after the transaction, on each entry into a
//! contract (`during:`), or after each call of a function (`on f:`).

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Function, Param, StateMutability};
use alloy_primitives::Selector;
use chaintape_core::text::suggest;
use chaintape_evm::Frame;

use super::{
    parser::Parser,
    tokens::{SpannedError, Token},
    tree::{Kind, Node},
    value::{Type, Value},
};

#[derive(Debug, Clone)]
pub(super) enum Trigger {
    Transaction,
    Entry,
    /// An `on` trigger, with one clause for each function that it names.
    Calls(Vec<Clause>),
}

/// A check's body, parsed for one function. It binds each argument, then `args`, and then `result`.
#[derive(Debug, Clone)]
pub(super) struct Clause {
    /// The function's selector, or `None` for a call without calldata.
    selector: Option<Selector>,
    function: Function,
    inputs: Vec<DynSolType>,
    outputs: Vec<DynSolType>,
    pub(super) root: Node,
}

impl Clause {
    pub(super) fn is_about(&self, frame: &Frame) -> bool {
        self.selector.map_or(frame.input.is_empty(), |selector| {
            frame.input.starts_with(&selector[..])
        })
    }

    /// Decodes the values of the bound names from a call. Arguments and results that the check does
    /// not use are not decoded, and so cannot cause an error.
    pub(super) fn bind(&self, frame: &Frame) -> Result<Vec<Value>, String> {
        let count = self.inputs.len();
        let decode =
            |kinds: &[DynSolType], data: &[u8], is_used: &dyn Fn(usize) -> bool, what: &str| {
                if !self
                    .root
                    .has(&|kind| matches!(kind, Kind::Bound(index, _) if is_used(*index)))
                {
                    return Ok(vec![Value::Bool(false); kinds.len()]);
                }
                Value::decode(kinds, data)
                    .ok_or_else(|| format!("a call of {} has {what}", self.function.signature()))
            };
        let input = frame.input.get(4..).unwrap_or_default();
        let mut values = decode(
            &self.inputs,
            input,
            &|index| index <= count,
            "arguments that do not fit its ABI",
        )?;
        let result = decode(
            &self.outputs,
            &frame.output,
            &|index| index == count + 1,
            "a result that does not fit its ABI",
        )?;
        values.extend([Value::Items(values.clone()), Value::one_or_all(result)]);
        Ok(values)
    }
}

impl Parser<'_> {
    /// Parses a whole check, with its trigger if it has one.
    pub(super) fn check(&mut self) -> Result<(Trigger, Node), SpannedError> {
        match [0, 1, 2].map(|ahead| self.peek(ahead)) {
            [Token::Name("during"), Token::Sign(":"), _]
            | [Token::Name("during"), _, Token::Sign(":")] => {
                self.advance();
                if self.peek(0) != Token::Sign(":") {
                    self.name_this()?;
                }
                self.begin_body()?;
                Ok((Trigger::Entry, self.truth()?))
            }
            [Token::Name("on"), Token::Name(_) | Token::Number(_), _] => self.clauses(),
            _ => Ok((Trigger::Transaction, self.truth()?)),
        }
    }

    fn truth(&mut self) -> Result<Node, SpannedError> {
        match self.whole(None)? {
            root if root.of == Type::Bool => Ok(root),
            root => Err((
                root.span,
                format!(
                    "a check is true or false, but this is {}; compare it with something",
                    root.of
                ),
            )),
        }
    }

    /// Parses a contract's name or address, and makes `this` refer to it.
    fn name_this(&mut self) -> Result<(), SpannedError> {
        let contract = self.primary()?;
        if contract.of != Type::Address
            || !matches!(contract.kind, Kind::Constant(_) | Kind::Named(_))
        {
            return Err((
                contract.span,
                "expected a contract's name or address".into(),
            ));
        }
        self.this = Some(contract.kind);
        Ok(())
    }

    fn begin_body(&mut self) -> Result<(), SpannedError> {
        let unnamed = (
            0..self.place().end,
            "name the contract, as in `on vault.deposit:` or `during vault:`".into(),
        );
        self.this.as_ref().ok_or(unnamed)?;
        self.is_in_call = true;
        self.expect(":")
    }

    fn clauses(&mut self) -> Result<(Trigger, Node), SpannedError> {
        self.advance();
        if self.peek(1) == Token::Sign(".") {
            self.name_this()?;
            self.advance();
        }
        let mut functions = self.functions()?;
        while self.eat(",") {
            functions.extend(self.functions()?);
        }
        self.begin_body()?;
        let body = self.next;
        let mut clauses = Vec::<Clause>::new();
        for (selector, function) in &functions {
            self.next = body;
            let is_one_of_several = functions.len() > 1;
            let clause =
                self.clause((*selector, function.clone()))
                    .map_err(|(place, message)| {
                        (
                            place,
                            if is_one_of_several {
                                format!("for {}: {message}", function.signature())
                            } else {
                                message
                            },
                        )
                    })?;
            clauses.push(clause);
        }
        let root = clauses
            .first()
            .map(|clause| clause.root.clone())
            .ok_or_else(|| self.expected("a function"))?;
        Ok((Trigger::Calls(clauses), root))
    }

    /// Parses one item of an `on` list: a selector, a name, a signature or `receive`.
    fn functions(&mut self) -> Result<Vec<(Option<Selector>, Function)>, SpannedError> {
        let unknown = |name| Function {
            name,
            inputs: Vec::new(),
            outputs: Vec::new(),
            state_mutability: StateMutability::default(),
        };
        if let Some(selector) = self.selector() {
            return Ok(vec![(Some(selector), unknown(selector.to_string()))]);
        } else if self.peek(0) == Token::Name("receive") && self.peek(1) != Token::Sign("(") {
            self.advance();
            return Ok(vec![(None, unknown("receive".into()))]);
        }
        Ok(self
            .named_functions()?
            .into_iter()
            .map(|function| (Some(function.selector()), function))
            .collect())
    }

    /// Consumes the next token if it is a selector in hex.
    pub(super) fn selector(&mut self) -> Option<Selector> {
        let Token::Number(digits) = self.peek(0) else {
            return None;
        };
        digits
            .parse()
            .ok()
            .filter(|_| digits.starts_with("0x"))
            .inspect(|_| self.next += 1)
    }

    /// Parses a name, which matches every overload, or a signature, which matches one.
    fn named_functions(&mut self) -> Result<Vec<Function>, SpannedError> {
        let (name, place) = self.name()?;
        let abis = self
            .this(place.start)
            .map_or(Vec::new(), |this| self.abis_of(&this));
        let mut known = Vec::<&Function>::new();
        for function in abis.iter().filter_map(|abi| abi.function(name)).flatten() {
            known.extend(
                known
                    .iter()
                    .all(|own| own.selector() != function.selector())
                    .then_some(function),
            );
        }
        if self.peek(0) != Token::Sign("(") {
            if let Some(this) = self.this(place.start).ok().filter(|_| known.is_empty()) {
                self.note_unknown(&this);
                let near = Some(suggest(
                    name,
                    abis.iter().flat_map(|abi| abi.functions.keys()),
                ));
                let help = near
                    .filter(|help| help.contains("did you mean"))
                    .unwrap_or_else(|| {
                        format!(
                            "; give the contract's ABI, or write its signature, as in `on \
                        {name}(uint256 amount):`"
                        )
                    });
                return Err((place, format!("unknown function `{name}`{help}")));
            }
            return Ok(known.into_iter().cloned().collect());
        }
        let mut depth = 0;
        let mut end = place.end;
        while self.peek(0) != Token::End
            && (depth > 0 || !matches!(self.peek(0), Token::Sign(":" | ",")))
        {
            depth += i32::from(self.peek(0) == Token::Sign("("))
                - i32::from(self.peek(0) == Token::Sign(")"));
            end = self.advance().end;
        }
        let written = &self.text[place.start..end];
        let function = (written.matches(['(', '[']).count() <= 32)
            .then(|| Function::parse(written).ok())
            .flatten();
        let function =
            function.ok_or((place.start..end, "this is not a Solidity signature".into()))?;
        let mut own_abis = self
            .this(place.start)
            .map_or(Vec::new(), |this| self.interfaces_of(&this));
        own_abis.retain(|(_, own)| own.selectors.is_empty());
        let has_names = function.inputs.iter().any(|input| !input.name.is_empty())
            || !function.outputs.is_empty();
        Ok(
            match known
                .iter()
                .find(|own| own.selector() == function.selector())
            {
                Some(&own) if !has_names => vec![own.clone()],
                Some(own) if function.outputs.is_empty() => vec![Function {
                    outputs: own.outputs.clone(),
                    ..function
                }],
                None if written.replace(' ', "").ends_with("()") && !known.is_empty() => {
                    known.into_iter().cloned().collect()
                }
                None if let Some(meant) = own_abis
                    .iter()
                    .find_map(|(_, own)| own.abi.function(name)?.first()) =>
                {
                    let written = function.signature();
                    let meant = meant.signature();
                    return Err((
                        place.start..end,
                        format!("the contract has no `{written}`; did you mean `{meant}`?"),
                    ));
                }
                _ => vec![function],
            },
        )
    }

    fn clause(
        &mut self,
        (selector, function): (Option<Selector>, Function),
    ) -> Result<Clause, SpannedError> {
        let resolve = |parameters: &[Param]| {
            let kinds = parameters
                .iter()
                .map(Param::resolve)
                .collect::<Result<Vec<_>, _>>();
            kinds.map_err(|error| (0..self.place().start, error.to_string()))
        };
        let inputs = resolve(&function.inputs)?;
        let outputs = resolve(&function.outputs)?;
        let bound = |name: &str, kind: DynSolType, parts: &[Param]| {
            (name.to_owned(), Type::of(&kind, parts), kind)
        };
        let arguments = function.inputs.iter().zip(&inputs);
        self.bound = arguments
            .map(|(input, kind)| bound(&input.name, kind.clone(), &input.components))
            .collect();
        let is_taken = self.bound.iter().any(|(name, ..)| name == "args");
        self.bound.push(bound(
            if is_taken { "" } else { "args" },
            DynSolType::Tuple(inputs.clone()),
            &function.inputs,
        ));
        self.bound
            .push(match (&outputs[..], &function.outputs[..]) {
                ([], _) => bound("", DynSolType::Bool, &[]),
                ([kind], [output]) => bound("result", kind.clone(), &output.components),
                (kinds, parts) => bound("result", DynSolType::Tuple(kinds.into()), parts),
            });
        Ok(Clause {
            root: self.truth()?,
            selector,
            function,
            inputs,
            outputs,
        })
    }
}
