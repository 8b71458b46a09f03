//! The errors of parsing and evaluating an expression.

use std::ops::Range;

use chaintape_document::Diagnostic;

use super::tokens::SpannedError;

/// A syntax error, an unknown name or a type error in an expression.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExpressionError {
    /// The byte range of the error in the expression's text.
    pub span: Range<usize>,
    /// The description of the error.
    pub message: String,
}

impl ExpressionError {
    /// Converts the error to a diagnostic that points into `text`. `origin` names the text's
    /// source.
    pub fn in_text(self, text: &str, origin: &str) -> Diagnostic {
        Diagnostic::new(origin, self.message).at(text, self.span)
    }
}

impl From<SpannedError> for ExpressionError {
    fn from((span, message): SpannedError) -> Self {
        Self { span, message }
    }
}

chaintape_core::message_error! {
    /// An expression could not be evaluated, or its value does not fit a type. The message names
    /// the subexpression and the cause.
    EvalError
}
