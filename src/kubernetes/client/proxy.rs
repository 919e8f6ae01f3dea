//! Chooses the proxy through which a kubeconfig's API server is reached, by kubectl's rules.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// The kubeconfig's `proxy-url` always applies. Without one, `HTTPS_PROXY` applies to an `https`
/// server that is neither on loopback nor in `NO_PROXY`.
pub fn choose(server: &Uri, proxy_url: Option<String>) -> Result<Option<Uri>, String> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse(&url, "proxy-url").map(Some);
    }
    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    let applies = server.scheme_str() == Some("https") && !is_exempt(server, &no_proxy);
    variable("HTTPS_PROXY").filter(|_| applies).map(|url| parse(&url, "HTTPS_PROXY")).transpose()
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings.iter().filter_map(|it| std::env::var(it).ok()).find(|it| !it.trim().is_empty())
}

/// Parses a proxy's URL. The error leaves the value out, as that may hold a password.
fn parse(text: &str, source: &str) -> Result<Uri, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{}", text.trim()).parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .ok_or_else(|| format!("{source} must be like http://proxy:3128, or use https or socks5"))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let port = server.port_u16().unwrap_or(443);
    let mut entries = no_proxy.split(',').map(|entry| entry.trim().to_lowercase());
    host == "localhost"
        || address(&host).is_some_and(|it| it.is_loopback())
        || entries.any(|entry| covers(&entry, &host, port))
}

/// Whether one entry of `NO_PROXY` names the server. One that makes no sense names nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    if entry == "*" {
        true
    } else if let Some(host) = address(host) {
        entry.parse::<IpNet>().is_ok_and(|network| network.contains(&host))
            || [entry, name].map(address).contains(&Some(host))
    } else if let Some(domain) = name.strip_prefix("*.").or(name.strip_prefix('.')) {
        host.ends_with(&format!(".{domain}"))
    } else {
        !name.is_empty() && (host == name || host.ends_with(&format!(".{name}")))
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_by_kubectl() {
        for (server, no_proxy, expected) in [
            ("api.corp.test", "", false),
            ("api.corp.test", "*", true),
            ("api.corp.test", ",other.test, CORP.test ,", true),
            ("api.corp.test", "orp.test,<local>,10.*", false),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test:443", true),
            ("corp.test", ".corp.test", false),
            ("api.corp.test:6443", "api.corp.test:443", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3", "10.1.2.4,2.3,192.168.0.0/16", false),
            ("[fd00::1]:6443", "fd00::/8", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("localhost:6443", "", true),
            ("[::1]", "", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&url, no_proxy), expected, "{server} in {no_proxy:?}");
        }
    }
}
