//! Ports for programs that cannot pick their own.

use std::{
    env,
    fs::File,
    net::{Ipv4Addr, TcpListener},
};

use chaintape_core::ForkError;

use crate::node::failed;

/// The ports to choose from. They are below the ephemeral range, so that no program which binds
/// port 0 takes one in the meantime.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// A free port. A file lock keeps other chaintape processes from picking it while this value
/// exists.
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
