//! Keeping a child's requests to this machine away from a company's proxy.

use std::env;

use tokio::process::Command;

const LOOPBACK: &str = "127.0.0.1,localhost,::1";

/// Adds loopback to the command's `NO_PROXY`, if it has a proxy. Call it once its own variables are set.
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
    // A star counts only where it stands alone.
    if proxies.into_iter().any(|name| value_of(name).is_some())
        && exempt.iter().all(|list| list != "*")
    {
        let list = [exempt, vec![LOOPBACK.into()]].concat().join(",");
        command.envs(names.map(|name| (name, &list)));
    }
}
