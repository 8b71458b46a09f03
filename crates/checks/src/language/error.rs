//! Why an expression cannot be parsed, or has no value.

use std::ops::Range;

use chaintape_document::Diagnostic;

use super::tokens::Mistake;

/// A mistake of syntax, of a name or of types in an expression.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExpressionError {
    /// The bytes of the expression's text that are wrong.
    pub span: Range<usize>,
    /// What is wrong there.
    pub message: String,
}

impl ExpressionError {
    /// The error with the place marked in `text`, which comes from `origin`.
    pub fn in_text(self, text: &str, origin: &str) -> Diagnostic {
        Diagnostic::new(origin, self.message).at(text, self.span)
    }
}

impl From<Mistake> for ExpressionError {
    fn from((span, message): Mistake) -> Self {
        Self { span, message }
    }
}

chaintape_core::message_error! {
    /// An expression has no value, or its value does not fit. The message names the part, and the cause.
    EvalError
}
