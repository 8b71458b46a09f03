//! Tests of cassettes and transports. The upstreams are scripted, since what is tested is their
//! faults.

mod cassette;
mod live;
mod proxy;
mod recorder;
mod upstream;
