//! A function call that is written as an expression, but is sent as a transaction instead of being
//! evaluated.

use alloy_primitives::{Address, Bytes};

use super::{
    EvalContext, EvalError, Expression, ExpressionError, Scope, Type, Value,
    evaluate::Evaluator,
    parser::Parser,
    tree::{Kind, Node, View},
};

/// A parsed call, such as `token.approve(pool, 5 ether)`.
#[derive(Debug, Clone)]
pub struct Invocation {
    whole: Expression,
    function: View,
    operands: Vec<Node>,
}

impl Invocation {
    /// Parses a call of a function, which need not return anything.
    pub fn parse(
        text: &str,
        scope: &Scope,
        variables: &[(String, Type)],
    ) -> Result<Self, ExpressionError> {
        let whole = Expression::of(
            text,
            Parser::new(text, scope, variables)?
                .allowing_void()
                .whole(None)?,
        )?;
        match whole.root.kind.clone() {
            Kind::Call(function, operands) => Ok(Self {
                whole,
                function,
                operands,
            }),
            _ => Err(ExpressionError {
                span: 0..text.len(),
                message: "expected a call, such as `token.approve(pool, 5 ether)`".into(),
            }),
        }
    }

    /// The function's return type, if it returns anything.
    pub fn returns(&self) -> Option<&Type> {
        (!self.function.outputs.is_empty()).then_some(&self.whole.root.of)
    }

    /// Evaluates the arguments, and returns the contract's address and the calldata.
    pub fn encode(&self, context: &EvalContext<'_>) -> Result<(Address, Bytes), EvalError> {
        let encoded =
            Evaluator::new(context).encode(&self.whole.root, &self.function, &self.operands);
        encoded.map_err(|fault| self.whole.describe(&fault).into())
    }

    /// Decodes the function's return data.
    pub fn decode(&self, output: &[u8]) -> Result<Value, EvalError> {
        Ok(self.function.decode(output)?)
    }
}
