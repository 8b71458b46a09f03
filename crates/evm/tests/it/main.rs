//! Tests of replay on small hand-assembled chains. Expected gas and values are worked out from the
//! EIPs.

mod carrying;
mod chain;
mod loading;
mod rules;
