//! The protobuf messages that go into and come out of a package, with the fields that are used here.

#![allow(missing_docs, reason = "the fields are named as in the published schemas")]

pub mod ethereum;
pub(crate) mod substreams;
pub mod tycho;
