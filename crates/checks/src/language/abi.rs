//! Parses `abi.encode`, `abi.encodePacked` and `abi.encodeCall`.

use std::mem;

use alloy_primitives::Address;

use super::{
    parser::{Parsed, Parser},
    tokens::Token,
    tree::{Kind, Node},
    value::{Type, Value},
};

impl Parser<'_> {
    /// Parses `abi.encode`, `abi.encodePacked` or `abi.encodeCall`, starting after the dot.
    pub(super) fn abi_function(&mut self, start: usize) -> Parsed {
        let is_packed = match self.name()? {
            ("encode", _) => false,
            ("encodePacked", _) => true,
            ("encodeCall", _) => return self.encode_call(start),
            (_, place) => {
                return Err((
                    place,
                    "expected `encode`, `encodePacked` or `encodeCall`".into(),
                ));
            }
        };
        self.expect("(")?;
        let values = self.list_until(")")?;
        for value in values
            .iter()
            .filter(|value| value.declared_type().is_none())
        {
            let help = match value.of {
                Type::Int if is_packed => {
                    "a packed number needs its size, as in `uint8(1)` or `bytes32(0x01)`"
                }
                Type::Record(_) if is_packed => {
                    "a list cannot be packed; give its values one by one"
                }
                _ => continue,
            };
            return Err((value.span.clone(), help.into()));
        }
        self.node(start, Type::Bytes, Kind::Encode { is_packed, values })
    }

    /// Parses `abi.encodeCall(vault.deposit, (5 ether, alice))`, starting at its opening
    /// parenthesis.
    fn encode_call(&mut self, start: usize) -> Parsed {
        self.expect("(")?;
        let contract = if self.peek(1) == Token::Sign(",") {
            self.this(start)?
        } else {
            let contract = self.primary()?;
            self.expect(".")
                .and_then(|()| self.typed(contract, &Type::Address))?
        };
        let (name, place) = self.name()?;
        self.expect(",")?;
        let arguments = if self.eat("(") {
            self.list_until(")")?
        } else {
            vec![self.expression()?]
        };
        self.expect(")")?;
        let outside = mem::replace(&mut self.allows_void, true);
        let call = self.overload(start, contract, name, place, arguments);
        self.allows_void = outside;
        match call? {
            Node {
                kind: Kind::Call(function, mut nodes),
                ..
            } => {
                // Only the contract's ABI is needed, and it may have no address yet.
                nodes[0].kind = Kind::Constant(Value::Address(Address::ZERO));
                self.node(start, Type::Bytes, Kind::Calldata(function, nodes))
            }
            other => Err((other.span, "expected a function".into())),
        }
    }
}
