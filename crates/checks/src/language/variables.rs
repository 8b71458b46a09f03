//! Parses the names that come from a storage layout: state variables with their members, and enum
//! members.

use std::{ops::Range, sync::Arc};

use chaintape_contracts::{Interface, Layout, StorageType, Variable};
use chaintape_core::text::suggest;

use super::{
    parser::{Parsed, Parser},
    tokens::{SpannedError, Token},
    tree::{Kind, Node, Path, Step},
    value::{Type, Value},
};

/// Finds the variable called `name`. It is an error if several at different positions have that
/// name.
fn only<'v>(
    name: &str,
    variables: impl Iterator<Item = &'v Variable>,
) -> Result<Option<Variable>, String> {
    let mut named = variables.filter(|variable| variable.name == name);
    let Some(first) = named.next() else {
        return Ok(None);
    };
    match named.find(|other| other.position != first.position) {
        None => Ok(Some(first.clone())),
        Some(other) => Err(format!(
            "there is a `{name}` in slot {:#x}, and another in slot {:#x}; write its namespace's \
             struct before it, or use `storage`",
            first.position.slot, other.position.slot
        )),
    }
}

impl<'a> Parser<'a> {
    fn layouts_of(&self, contract: &Node) -> impl Iterator<Item = &'a Layout> + use<'a> {
        self.interfaces_of(contract)
            .into_iter()
            .flat_map(|(_, interface)| interface.layouts().flatten())
    }

    pub(super) fn variable_names(&self, contract: &Node) -> Vec<String> {
        self.layouts_of(contract)
            .flat_map(|layout| &layout.variables)
            .map(|own| own.name.clone())
            .collect()
    }

    /// Advice on how to get a complete storage layout for the contract, if it lacks one.
    pub(super) fn layout_advice(&self, contract: &Node) -> Option<&'static str> {
        if !matches!(contract.kind, Kind::Constant(_) | Kind::Named(_)) {
            return Some(
                "only a contract that is given by its name or address has state variables",
            );
        }
        let best = self
            .layouts_of(contract)
            .max_by_key(|layout| (layout.has_storage, layout.has_syntax_tree));
        best.unwrap_or(&Layout::default()).how_to_complete()
    }

    /// Looks up a contract's state variable. A layout that may belong to another contract is
    /// rejected, since it would give wrong values.
    pub(super) fn variable_of(
        &self,
        contract: &Node,
        name: &str,
        place: &Range<usize>,
    ) -> Result<Option<Variable>, SpannedError> {
        let variables = |files: &[(bool, &'a Interface)]| {
            let layouts = files
                .iter()
                .flat_map(|(_, file)| file.layouts())
                .collect::<Result<Vec<_>, _>>()?;
            only(
                name,
                layouts.into_iter().flat_map(|layout| &layout.variables),
            )
        };
        let (named, unnamed): (Vec<_>, Vec<_>) = self
            .interfaces_of(contract)
            .into_iter()
            .partition(|own| own.0);
        let find = || match variables(&named)? {
            Some(variable) => Ok(Some(variable)),
            None => {
                let (bare, whole): (Vec<_>, Vec<_>) = unnamed
                    .iter()
                    .copied()
                    .partition(|(_, file)| file.abi.is_empty());
                let is_doubtful = bare.len() > 1 || whole.len() + named.len() > 1;
                match (variables(&bare)?, variables(&whole)?) {
                    (Some(variable), _) if bare.len() == 1 => Ok(Some(variable)),
                    (None, variable) if variable.is_none() || !is_doubtful => Ok(variable),
                    _ => Err(format!(
                        "of several ABIs, the one with `{name}` may be another contract's; give it \
                         as ADDRESS=ARTIFACT"
                    )),
                }
            }
        };
        find().map_err(|cause: String| (place.clone(), cause))
    }

    /// Parses the keys, indexes and members that follow a state variable.
    pub(super) fn stored(&mut self, start: usize, contract: Node, variable: Variable) -> Parsed {
        let mut kind = variable.kind.clone();
        let mut steps = Vec::new();
        let mut nodes = vec![contract];
        let mut is_length = false;
        while !is_length {
            kind = match &*kind {
                StorageType::Mapping {
                    key,
                    value,
                    compiler,
                } if self.eat("[") => {
                    nodes.push(self.subscript(&Type::of(key, &[]))?);
                    steps.push(Step::Key(key.clone(), *compiler));
                    value.clone()
                }
                StorageType::Array { item, .. } | StorageType::FixedArray { item, .. }
                    if self.eat("[") =>
                {
                    nodes.push(self.subscript(&Type::Int)?);
                    steps.push(Step::Index(kind.clone()));
                    item.clone()
                }
                StorageType::Array { .. } | StorageType::FixedArray { .. }
                    if self.peek(1) == Token::Name("length") && self.eat(".") =>
                {
                    self.advance();
                    is_length = true;
                    continue;
                }
                StorageType::Struct { members, .. } if self.eat(".") => {
                    let (name, place) = self.name()?;
                    let unknown = || {
                        format!(
                            "unknown field `{name}`{}",
                            suggest(name, members.iter().map(|own| &own.name))
                        )
                    };
                    let member =
                        only(name, members.iter()).and_then(|member| member.ok_or_else(unknown));
                    let member = member.map_err(|cause| (place, cause))?;
                    steps.push(Step::Member(member.clone()));
                    member.kind
                }
                _ => break,
            };
        }
        let node = self.node(start, Type::Int, Kind::List(Vec::new()))?;
        let of = if is_length {
            Ok(Type::Int)
        } else {
            kind.abi_type().map(|_| Type::stored(&kind))
        };
        let of = of.map_err(|cause| (node.span, cause.to_string()))?;
        self.node(
            start,
            of,
            Kind::Stored(
                Arc::new(Path {
                    variable,
                    steps,
                    kind,
                    is_length,
                }),
                nodes,
            ),
        )
    }

    fn subscript(&mut self, of: &Type) -> Parsed {
        let node = self.expression_of(of)?;
        self.expect("]").map(|()| node)
    }

    /// Parses `Status.Paused` or `Vault.Status.Paused`, starting after its first name. Returns
    /// `None` if there is no such enum.
    pub(super) fn enum_member(
        &mut self,
        first: &str,
        start: usize,
    ) -> Result<Option<Node>, SpannedError> {
        let mut name = first.to_owned();
        if let [Token::Sign("."), Token::Name(second), Token::Sign(".")] =
            [0, 1, 2].map(|ahead| self.peek(ahead))
        {
            name = format!("{first}.{second}");
            self.next += 2;
        }
        let is_meant = |known: &str| known == name || known.rsplit('.').next() == Some(&name);
        let named = |layouts: &mut dyn Iterator<Item = &'a Layout>| {
            layouts
                .flat_map(|layout| &layout.enums)
                .filter(|known| is_meant(&known.name))
                .collect::<Vec<_>>()
        };
        let mut enums = named(
            &mut self
                .this(start)
                .iter()
                .flat_map(|this| self.layouts_of(this)),
        );
        if enums.is_empty() {
            enums = named(
                &mut self
                    .scope
                    .interfaces()
                    .flat_map(|interface| interface.layouts().flatten()),
            );
        }
        enums.extend(
            self.scope
                .enums
                .iter()
                .filter(|known| is_meant(&known.name)),
        );
        if enums.iter().any(|known| known.name == name) {
            enums.retain(|known| known.name == name);
        }
        let Some(meant) = enums.first() else {
            return Ok(None);
        };
        self.expect(".")?;
        let (member, place) = self.name()?;
        if let Some(other) = enums.iter().find(|other| other.members != meant.members) {
            return Err((
                start..place.end,
                format!(
                    "this may be of `{}` or of `{}`; write which",
                    meant.name, other.name
                ),
            ));
        }
        let unknown = || {
            format!(
                "`{name}` has no `{member}`{}",
                suggest(member, meant.members.iter().map(|own| &own.0))
            )
        };
        let (_, number) = meant
            .members
            .iter()
            .find(|(known, _)| known == member)
            .ok_or_else(|| (place, unknown()))?;
        self.node(start, Type::Int, Kind::Constant(Value::from(*number)))
            .map(Some)
    }
}
