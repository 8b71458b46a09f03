//! Keeping a child's loopback requests away from an HTTP proxy that the environment names.

use std::env;

use tokio::process::Command;

const LOOPBACK: &str = "127.0.0.1,localhost,::1";

/// Adds loopback to the command's `NO_PROXY`, if it has a proxy. Call this after setting the
/// command's other variables.
pub fn exempt_loopback(command: &mut Command) {
    let value_of = |name: &str| {
        let own = command
            .as_std()
            .get_envs()
            .find(|(own, _)| *own == name)
            .map(|(_, value)| value.map(Into::into));
        own.unwrap_or_else(|| env::var_os(name))?
            .into_string()
            .ok()
            .filter(|value| !value.is_empty())
    };
    let proxies = [
        "HTTP_PROXY",
        "http_proxy",
        "ALL_PROXY",
        "all_proxy",
        "HTTPS_PROXY",
        "https_proxy",
    ];
    let names = ["NO_PROXY", "no_proxy"];
    let exempt: Vec<String> = names.into_iter().filter_map(value_of).collect();
    // A `*` exempts everything only if it is the whole list, so nothing may be added to it.
    if proxies.into_iter().any(|name| value_of(name).is_some())
        && exempt.iter().all(|list| list != "*")
    {
        let list = [exempt, vec![LOOPBACK.into()]].concat().join(",");
        command.envs(names.map(|name| (name, &list)));
    }
}
