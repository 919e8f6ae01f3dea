//! Where a redirect leads an HTTP probe.
//!
//! The kubelet follows one to any port and scheme of the pod's own address. Any other it does not
//! follow, and counts as a pass.

use std::net::IpAddr;

use http::header::{HOST, LOCATION};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, StatusCode};

use crate::model::{HttpCheck, Scheme};
use crate::tasks::BoxError;

/// The next request to the pod at `address`, if the response to `check` calls for one.
pub fn follow(
    check: &HttpCheck,
    address: IpAddr,
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<Option<HttpCheck>, BoxError> {
    let is_followed = matches!(status.as_u16(), 301..=303 | 307 | 308);
    let Some(location) = headers.get(LOCATION).filter(|it| is_followed && !it.is_empty()) else {
        return Ok(None);
    };
    let location = std::str::from_utf8(location.as_bytes())?.replace(' ', "%20");
    let location = location.split('#').next().unwrap_or_default();
    let (scheme, rest) = match location.split_once(':') {
        Some((scheme, rest)) if !scheme.contains(['/', '?']) => (Some(scheme), rest),
        _ => (None, location),
    };
    let Some(rest) = rest.strip_prefix("//") else {
        return match scheme {
            Some(_) => Ok(None),
            None => Ok(Some(HttpCheck { path: resolve(&check.path, rest)?, ..check.clone() })),
        };
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let authority: Authority = authority.parse()?;
    if authority.host().trim_matches(['[', ']']).parse() != Ok(address) {
        return Ok(None);
    }
    let is_https = match scheme.map(str::to_ascii_lowercase).as_deref() {
        None => check.scheme == Scheme::Https,
        Some("https") => true,
        Some("http") => false,
        Some(other) => return Err(format!("a redirect to the scheme {other}").into()),
    };
    let port = authority.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let scheme = match check.scheme {
        _ if is_https => Scheme::Https,
        Scheme::H2c if port == check.port => Scheme::H2c,
        _ => Scheme::Http,
    };
    let mut headers = check.headers.clone();
    headers.remove(HOST);
    let path = resolve(&PathAndQuery::from_static("/"), path)?;
    Ok(Some(HttpCheck { port, scheme, path, headers }))
}

/// Resolves a reference that has no scheme and no host (RFC 3986, section 5.2).
fn resolve(base: &PathAndQuery, reference: &str) -> Result<PathAndQuery, BoxError> {
    let (path, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
    let directory = base.path().rsplit_once('/').unwrap_or_default().0;
    let merged = match path {
        "" if query.is_empty() => return Ok(base.clone()),
        "" => base.path().to_owned(),
        _ if path.starts_with('/') => path.to_owned(),
        _ => format!("{directory}/{path}"),
    };
    let mut segments = Vec::new();
    for segment in merged.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    if merged.ends_with("/.") || merged.ends_with("/..") {
        segments.push("");
    }
    Ok(format!("/{}{query}", segments.join("/")).parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_and_followed_only_within_the_pod() {
        let path = PathAndQuery::from_static("/a/b?q");
        let check = HttpCheck { port: 81, scheme: Scheme::Http, path, headers: HeaderMap::new() };
        for (status, location, expected) in [
            (302, "c", "Http 81 /a/c"),
            (301, "../../c/./d?x=/../#y", "Http 81 /c/d?x=/../"),
            (303, "?to=http://x/", "Http 81 /a/b?to=http://x/"),
            (307, "..", "Http 81 /"),
            (308, "/log in", "Http 81 /log%20in"),
            (302, "//10.0.0.1:82", "Http 82 /"),
            (302, "HTTPS://10.0.0.1?x", "Https 443 /?x"),
            (302, "http://10.0.0.2:81/", "not followed"),
            (302, "//shop.test/", "not followed"),
            (302, "mailto:someone", "not followed"),
            (304, "/c", "not followed"),
            (302, "ftp://10.0.0.1/", "failed"),
        ] {
            let headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
            let next = follow(&check, [10, 0, 0, 1].into(), status.try_into().unwrap(), &headers);
            let outcome = match next {
                Ok(Some(next)) => format!("{:?} {} {}", next.scheme, next.port, next.path),
                Ok(None) => "not followed".to_owned(),
                Err(_) => "failed".to_owned(),
            };
            assert_eq!(outcome, expected, "{location}");
        }
    }
}
