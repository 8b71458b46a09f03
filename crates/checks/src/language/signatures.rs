//! The built-ins `sign`, `eip712` and `permit`, and the conversions of a signature to a function's
//! parameters.

use std::{fmt, slice};

use alloy_dyn_abi::{DynSolType, Resolver};
use alloy_json_abi::{Function, Param};
use alloy_primitives::{Address, B256, U256, keccak256};
use secp256k1::{Message, Secp256k1, SecretKey};

use super::{
    parser::{Parsed, Parser},
    tokens::{SpannedError, Token},
    tree::{Kind, Node},
    value::{Type, Value},
};

pub(super) const HOW_TO_GET_A_KEY: &str = "give the actor `key: true` in the bindings";
const PERMIT: &str =
    "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)";
/// The fields of an EIP-712 domain, in the standard's order. EIP-5267's bitmap has the same order.
const DOMAIN: [(&str, &str); 5] = [
    ("string", "name"),
    ("string", "version"),
    ("uint256", "chainId"),
    ("address", "verifyingContract"),
    ("bytes32", "salt"),
];

/// A secp256k1 private key. Its `Debug` form shows only its address.
#[derive(Clone)]
pub struct Key(SecretKey, Address);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.1)
    }
}

impl Key {
    /// Creates a key. Returns `None` if the number is zero or not below the curve's order.
    pub fn new(number: U256) -> Option<Self> {
        let key = SecretKey::from_byte_array(number.to_be_bytes()).ok()?;
        let public = key
            .public_key(&Secp256k1::signing_only())
            .serialize_uncompressed();
        Some(Self(key, Address::from_raw_public_key(&public[1..])))
    }

    pub(crate) fn address_of(number: U256) -> Option<Address> {
        Self::new(number).map(|key| key.1)
    }

    /// The address of the key's account.
    pub fn address(&self) -> Address {
        self.1
    }

    /// Signs a hash, and returns `v`, `r` and `s`.
    pub(super) fn sign(&self, hash: B256) -> Value {
        let signature =
            Secp256k1::signing_only().sign_ecdsa_recoverable(Message::from_digest(hash.0), &self.0);
        let (recovery, halves) = signature.serialize_compact();
        let [r, s] = [&halves[..32], &halves[32..]].map(|half| B256::from_slice(half).into());
        Value::Items(vec![Value::Int((27 + i32::from(recovery)).into()), r, s])
    }
}

fn record(fields: &[(&str, Type)]) -> Type {
    let signature = [
        ("v", Type::Int),
        ("r", Type::FixedBytes(32)),
        ("s", Type::FixedBytes(32)),
    ];
    Type::Record(
        fields
            .iter()
            .chain(&signature)
            .map(|(name, of)| ((*name).into(), of.clone()))
            .collect(),
    )
}

/// The node's fields, if it is a signature other than a list or struct literal.
fn fields_of(node: &Node) -> Option<&[(String, Type)]> {
    let Type::Record(fields) = &node.of else {
        return None;
    };
    let is_signature = fields
        .iter()
        .rev()
        .map(|(name, _)| name)
        .take(3)
        .eq(["s", "r", "v"]);
    (is_signature && !matches!(node.kind, Kind::List(_))).then_some(fields)
}

fn items(value: &Value) -> &[Value] {
    if let Value::Items(items) = value {
        items
    } else {
        slice::from_ref(value)
    }
}

/// Parses EIP-712 type declarations. Returns the first struct, and a resolver for all of them.
fn resolve(types: &str) -> Result<(DynSolType, Resolver), String> {
    let mut resolver = Resolver::default();
    let first = types.split('(').next().unwrap_or_default().trim();
    let kind = resolver
        .ingest_string(types)
        .and_then(|()| resolver.resolve(first));
    Ok((
        kind.map_err(|_| "expected EIP-712 types, such as \"Mail(address to,string text)\"")?,
        resolver,
    ))
}

fn hash_struct(types: &str, value: &Value) -> Result<B256, String> {
    let (kind, resolver) = resolve(types)?;
    resolver
        .eip712_data_word(&value.to_abi(&kind)?)
        .map_err(|error| error.to_string())
}

/// Computes the EIP-712 digest from a domain separator, the type declarations and the message.
fn digest(values: &[Value]) -> Result<Value, String> {
    let message = hash_struct(&String::from_utf8_lossy(&values[1].bytes()), &values[2])?;
    Ok(keccak256([&[0x19, 0x01], &values[0].bytes()[..], &message[..]].concat()).into())
}

fn domain_type(has: impl Fn(usize) -> bool) -> String {
    let fields = DOMAIN
        .iter()
        .enumerate()
        .filter(|(bit, _)| has(*bit))
        .map(|(_, (kind, name))| format!("{kind} {name}"));
    format!("EIP712Domain({})", Vec::from_iter(fields).join(","))
}

/// Computes the domain separator from the result of EIP-5267's `eip712Domain()`.
fn published_separator(values: &[Value]) -> Result<Value, String> {
    let (bits, fields) = items(&values[0]).split_first().ok_or("it has no domain")?;
    let has = |bit: usize| bits.number().bit(bit as u64);
    let fields = fields
        .iter()
        .take(DOMAIN.len())
        .enumerate()
        .filter(|(bit, _)| has(*bit))
        .map(|(_, field)| field.clone());
    hash_struct(&domain_type(has), &Value::Items(fields.collect())).map(Value::from)
}

impl Parser<'_> {
    /// Parses `sign`, `eip712` or `permit`, starting at the opening parenthesis.
    pub(super) fn signing(&mut self, name: &str, start: usize) -> Parsed {
        self.expect("(")?;
        let first = self.expression()?;
        self.expect(",")?;
        let node = match name {
            "sign" => {
                let hash = self.expression_of(&Type::FixedBytes(32))?;
                self.signature(start, self.typed(first, &Type::Address)?, hash)
            }
            "eip712" => self.typed_data(start, first),
            _ => self.permit(start, self.typed(first, &Type::Address)?),
        }?;
        self.expect(")")?;
        self.node(start, node.of, node.kind)
    }

    fn constant(&self, start: usize, of: Type, value: Value) -> Parsed {
        self.node(start, of, Kind::Constant(value))
    }

    fn view(&self, contract: &Node, signature: &str, arguments: Vec<Node>) -> Parsed {
        let function = Function::parse(signature)
            .map_err(|error| (contract.span.clone(), error.to_string()))?;
        let (of, kind) = self.call(
            contract.clone(),
            &function,
            arguments,
            contract.span.clone(),
        )?;
        self.node(contract.span.start, of, kind)
    }

    fn signature(&self, start: usize, signer: Node, hash: Node) -> Parsed {
        if self.scope.keys.is_empty() {
            return Err((
                signer.span,
                format!("nobody has a key; in a scenario, {HOW_TO_GET_A_KEY}"),
            ));
        }
        self.node(
            start,
            record(&[]),
            Kind::Sign(self.scope.keys.clone().into(), Box::new([signer, hash])),
        )
    }

    /// Builds the node for a domain separator from a contract, a struct of domain fields, or the
    /// separator itself.
    fn separator(&self, domain: Node) -> Parsed {
        let start = domain.span.start;
        let of = Type::FixedBytes(32);
        let has = |name| {
            self.abis_of(&domain)
                .iter()
                .any(|abi| abi.function(name).is_some())
        };
        match &domain.of {
            Type::Address if has("eip712Domain") && !has("DOMAIN_SEPARATOR") => {
                let published = self.view(
                    &domain,
                    "eip712Domain()(bytes1,string,string,uint256,address,bytes32)",
                    Vec::new(),
                )?;
                self.node(
                    start,
                    of,
                    Kind::Function(published_separator, vec![published]),
                )
            }
            Type::Address => self.view(&domain, "DOMAIN_SEPARATOR()(bytes32)", Vec::new()),
            Type::Record(fields) => {
                let types = domain_type(|bit| fields.iter().any(|(name, _)| name == DOMAIN[bit].1));
                let kind = resolve(&types)
                    .map_err(|_| {
                        (
                            domain.span.clone(),
                            "a domain has a `name`, a `chainId` or the like".into(),
                        )
                    })?
                    .0;
                let nodes = vec![
                    self.constant(start, Type::Text, Value::Text(types))?,
                    self.typed(domain, &Type::of(&kind, &[]))?,
                ];
                let hash = |values: &[Value]| {
                    hash_struct(&String::from_utf8_lossy(&values[0].bytes()), &values[1])
                        .map(Value::from)
                };
                self.node(start, of, Kind::Function(hash, nodes))
            }
            _ => self.typed(domain, &of),
        }
    }

    /// Parses `eip712(DOMAIN, TYPES, MESSAGE)`, starting at `TYPES`.
    fn typed_data(&mut self, start: usize, domain: Node) -> Parsed {
        let Token::Text(types) = self.peek(0) else {
            return Err(self.expected("the types, in quotes"));
        };
        let kind = resolve(types).map_err(|cause| (self.place(), cause))?.0;
        let types = self.primary()?;
        self.expect(",")?;
        let nodes = vec![
            self.separator(domain)?,
            types,
            self.expression_of(&Type::of(&kind, &[]))?,
        ];
        self.node(start, Type::FixedBytes(32), Kind::Function(digest, nodes))
    }

    /// Parses `permit(TOKEN, OWNER, SPENDER, VALUE)` and its optional deadline, starting at
    /// `OWNER`.
    fn permit(&mut self, start: usize, token: Node) -> Parsed {
        let owner = self.expression_of(&Type::Address)?;
        let spender = self
            .expect(",")
            .and_then(|()| self.expression_of(&Type::Address))?;
        let value = self
            .expect(",")
            .and_then(|()| self.expression_of(&Type::Int))?;
        let deadline = if self.eat(",") {
            self.expression_of(&Type::Int)
        } else {
            self.constant(start, Type::Int, U256::MAX.into())
        }?;
        let nonce = self.view(&token, "nonces(address)(uint256)", vec![owner.clone()])?;
        let message = vec![
            owner.clone(),
            spender.clone(),
            value.clone(),
            nonce,
            deadline.clone(),
        ];
        let message = self.node(start, Type::Record(Vec::new()), Kind::List(message))?;
        let nodes = vec![
            self.separator(token)?,
            self.constant(start, Type::Text, Value::Text(PERMIT.into()))?,
            message,
        ];
        let signature = self.signature(
            start,
            owner.clone(),
            self.node(start, Type::FixedBytes(32), Kind::Function(digest, nodes))?,
        )?;
        let of = record(&[
            ("owner", Type::Address),
            ("spender", Type::Address),
            ("value", Type::Int),
            ("deadline", Type::Int),
        ]);
        let flat = |values: &[Value]| {
            Ok(Value::Items(
                values.iter().flat_map(items).cloned().collect(),
            ))
        };
        self.node(
            start,
            of,
            Kind::Function(flat, vec![owner, spender, value, deadline, signature]),
        )
    }

    /// Picks a signature's fields for the parameters `names`: by name if all match, and otherwise
    /// its last fields.
    fn pick(
        &self,
        signature: &Node,
        fields: &[(String, Type)],
        names: &[&str],
    ) -> Result<Option<Vec<Node>>, SpannedError> {
        let by_name = names.iter().map(|name| {
            fields
                .iter()
                .position(|(own, _)| own == name.trim_matches('_'))
        });
        let last = || Some((fields.len().checked_sub(names.len())?..fields.len()).collect());
        let field = |place: usize| {
            let start = signature.span.start;
            let field = self.item(
                start,
                signature.clone(),
                self.constant(start, Type::Int, Value::Int(place.into()))?,
            )?;
            Ok(Node {
                span: signature.span.clone(),
                ..field
            })
        };
        by_name
            .collect::<Option<Vec<_>>>()
            .or_else(last)
            .map(|places| places.into_iter().map(field).collect())
            .transpose()
    }

    /// Converts a signature to 65 bytes or to a struct of some of its fields, if `wanted` is
    /// either.
    pub(super) fn signature_as(
        &self,
        node: &Node,
        wanted: &Type,
    ) -> Result<Option<Node>, SpannedError> {
        let Some(fields) = fields_of(node).filter(|_| node.of != *wanted) else {
            return Ok(None);
        };
        let kind = match wanted {
            Type::Bytes => {
                let packed = |values: &[Value]| match items(&values[0]) {
                    [.., v, r, s] => Ok(Value::Bytes(
                        [&r.bytes()[..], &s.bytes(), &[v.word()?.byte(0)]]
                            .concat()
                            .into(),
                    )),
                    _ => Err("it is no signature".into()),
                };
                Kind::Function(packed, vec![node.clone()])
            }
            Type::Record(own) if own.len() >= 3 => {
                let Some(picked) = self.pick(
                    node,
                    fields,
                    &Vec::from_iter(own.iter().map(|(name, _)| &**name)),
                )?
                else {
                    return Ok(None);
                };
                let typed = picked
                    .into_iter()
                    .zip(own)
                    .map(|(field, (_, of))| self.typed(field, of));
                Kind::List(typed.collect::<Result<_, _>>()?)
            }
            _ => return Ok(None),
        };
        Ok(Some(Node {
            kind,
            of: wanted.clone(),
            span: node.span.clone(),
            height: node.height + 2,
        }))
    }

    /// Expands a signature among a call's arguments into the three or more arguments that are
    /// missing at its position.
    pub(super) fn with_signature_spread(
        &self,
        mut arguments: Vec<Node>,
        inputs: &[Param],
    ) -> Result<Vec<Node>, SpannedError> {
        let width = (inputs.len() + 1).saturating_sub(arguments.len());
        let found = arguments
            .iter()
            .enumerate()
            .find_map(|(place, own)| Some((place, own, fields_of(own)?)));
        if let Some((place, signature, fields)) = found.filter(|_| width >= 3) {
            let names: Vec<_> = inputs[place..place + width]
                .iter()
                .map(|input| &*input.name)
                .collect();
            if let Some(picked) = self.pick(signature, fields, &names)? {
                arguments.splice(place..=place, picked);
            }
        }
        Ok(arguments)
    }
}
