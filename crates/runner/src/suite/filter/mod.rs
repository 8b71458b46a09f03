//! The selection language.

mod expression;
mod parse;

pub use self::expression::Expression;
