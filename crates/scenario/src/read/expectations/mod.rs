//! What a step expects: values, a revert and events.

mod events;
mod fields;
mod reverts;
mod values;

pub(super) use self::values::is_bare;
