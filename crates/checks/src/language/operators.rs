//! The binary operators, with Solidity's precedence.

use num_bigint::BigInt;

use super::value::{Type, Value};

/// The size limit of an integer. It is far above any product of a few words, and bounds time and
/// memory.
const MAX_BITS: u64 = 8192;

#[derive(Debug)]
pub(super) struct Operator {
    pub(super) sign: &'static str,
    /// An operator with a higher precedence binds tighter.
    pub(super) precedence: u8,
    pub(super) work: Work,
}

#[derive(Debug)]
pub(super) enum Work {
    /// A logical operator, which short-circuits if its left operand has this value.
    Logic(bool),
    Equality(bool),
    Order(fn(&BigInt, &BigInt) -> bool),
    Arithmetic(fn(BigInt, BigInt) -> Result<BigInt, &'static str>),
}

const TOO_LARGE: &str = "the result has more than 8192 bits";

fn divisor(number: BigInt) -> Result<BigInt, &'static str> {
    if number == BigInt::ZERO {
        Err("division by zero")
    } else {
        Ok(number)
    }
}

fn small(number: &BigInt) -> Result<u16, &'static str> {
    u16::try_from(number).map_err(|_| "a shift or an exponent is from 0 to 65535")
}

fn power(base: BigInt, exponent: BigInt) -> Result<BigInt, &'static str> {
    let exponent = small(&exponent)?;
    let is_too_large = base.bits().saturating_sub(1) * u64::from(exponent) > MAX_BITS;
    if is_too_large {
        Err(TOO_LARGE)
    } else {
        Ok(base.pow(exponent.into()))
    }
}

const fn operator(sign: &'static str, precedence: u8, work: Work) -> Operator {
    Operator {
        sign,
        precedence,
        work,
    }
}

pub(super) static OPERATORS: [Operator; 19] = [
    operator("||", 1, Work::Logic(true)),
    operator("&&", 2, Work::Logic(false)),
    operator("==", 3, Work::Equality(true)),
    operator("!=", 3, Work::Equality(false)),
    operator("<", 4, Work::Order(BigInt::lt)),
    operator("<=", 4, Work::Order(BigInt::le)),
    operator(">", 4, Work::Order(BigInt::gt)),
    operator(">=", 4, Work::Order(BigInt::ge)),
    operator("|", 5, Work::Arithmetic(|a, b| Ok(a | b))),
    operator("^", 6, Work::Arithmetic(|a, b| Ok(a ^ b))),
    operator("&", 7, Work::Arithmetic(|a, b| Ok(a & b))),
    operator("<<", 8, Work::Arithmetic(|a, b| Ok(a << small(&b)?))),
    operator(">>", 8, Work::Arithmetic(|a, b| Ok(a >> small(&b)?))),
    operator("+", 9, Work::Arithmetic(|a, b| Ok(a + b))),
    operator("-", 9, Work::Arithmetic(|a, b| Ok(a - b))),
    operator("*", 10, Work::Arithmetic(|a, b| Ok(a * b))),
    operator("/", 10, Work::Arithmetic(|a, b| Ok(a / divisor(b)?))),
    operator("%", 10, Work::Arithmetic(|a, b| Ok(a % divisor(b)?))),
    operator("**", 11, Work::Arithmetic(power)),
];

impl Operator {
    /// The type that both operands must have, if any, and the type of the result.
    pub(super) fn types(&self) -> (Option<Type>, Type) {
        match self.work {
            Work::Logic(_) => (Some(Type::Bool), Type::Bool),
            Work::Equality(_) => (None, Type::Bool),
            Work::Order(_) => (Some(Type::Int), Type::Bool),
            Work::Arithmetic(_) => (Some(Type::Int), Type::Int),
        }
    }

    pub(super) fn is_settled_by(&self, left: &Value) -> bool {
        matches!(self.work, Work::Logic(settling) if *left == Value::Bool(settling))
    }

    pub(super) fn apply(&self, left: Value, right: Value) -> Result<Value, &'static str> {
        Ok(match self.work {
            Work::Logic(_) if self.is_settled_by(&left) => left,
            Work::Logic(_) => right,
            Work::Equality(wanted) => Value::Bool((left == right) == wanted),
            Work::Order(holds) => Value::Bool(holds(&left.number(), &right.number())),
            Work::Arithmetic(compute) => Value::Int(
                Some(compute(left.number(), right.number())?)
                    .filter(|result| result.bits() <= MAX_BITS)
                    .ok_or(TOO_LARGE)?,
            ),
        })
    }
}
