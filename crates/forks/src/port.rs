//! Ports for programs that cannot pick their own.

use std::{
    env,
    fs::File,
    net::{Ipv4Addr, TcpListener},
};

use chaintape_core::ForkError;

use crate::node::failed;

/// Below the range that systems give to whoever binds port 0, so that none of those takes it in the meantime.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// A free port, which no other chaintape picks while this exists.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: Option<File>,
}

impl Port {
    pub(crate) fn reserve(wanted: Option<u16>) -> Result<Self, ForkError> {
        let is_free = |number| TcpListener::bind((Ipv4Addr::LOCALHOST, number)).map(drop);
        if let Some(number) = wanted {
            return is_free(number)
                .map(|()| Self {
                    number,
                    _claim: None,
                })
                .map_err(|error| failed(&format!("port {number}"), error));
        }
        let claim = |number| {
            let file = File::options()
                .create(true)
                .append(true)
                .open(env::temp_dir().join(format!(".chaintape-port-{number}")))
                .ok()?;
            (file.try_lock().is_ok() && is_free(number).is_ok()).then_some(Self {
                number,
                _claim: Some(file),
            })
        };
        PORTS
            .into_iter()
            .find_map(claim)
            .ok_or_else(|| failed("its start", "no port is free"))
    }
}
