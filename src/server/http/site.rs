//! Which web pages may use the server.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};

use crate::config::ServerSettings;
use crate::server::error::{ApiError, Result};

/// Nobody can register a name under these. `svc` is Kubernetes', and Docker's are `internal`.
const PRIVATE_DOMAINS: [&str; 9] =
    ["localhost", "local", "localdomain", "internal", "home.arpa", "home", "corp", "lan", "svc"];

/// Refuses a request that another site's page may have sent.
///
/// Any page may post a form to loopback without asking first, and CORS only hides the reply, so the
/// origin must be the server's own or be listed. A page can also become the server's own origin, by
/// pointing its name at the server's address (DNS rebinding). Only `Host` gives that away, so it is
/// checked unless there is a key, which such a page wouldn't have.
pub fn check(settings: &ServerSettings, has_keys: bool, head: &Parts) -> Result<()> {
    let (origin, host) = (head.headers.get(ORIGIN), head.headers.get(HOST));
    match origin {
        Some(origin) if is_listed(&settings.cors_origins, origin) => return Ok(()),
        Some(origin) if !is_own(origin, head) => {
            return Err(forbidden("this page's origin is not in cors_origins".into()));
        }
        // A browser gives its origin with every request but a GET or a HEAD.
        None if !head.method.is_safe() => return Ok(()),
        _ => {}
    }
    match host.map(name_in) {
        Some(name) if !has_keys && !is_allowed(&settings.allowed_hosts, &name) => {
            Err(forbidden(format!(
                "a server with no API key doesn't answer to the name {name:?}; use its address, \
                 add the name to allowed_hosts, or set api_keys"
            )))
        }
        _ => Ok(()),
    }
}

pub fn is_listed(origins: &[String], origin: &HeaderValue) -> bool {
    origins.iter().any(|listed| listed == "*" || listed == origin)
}

fn is_own(origin: &HeaderValue, head: &Parts) -> bool {
    let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    host.zip(head.headers.get(HOST)).is_some_and(|((_, host), own)| host == own)
        || head.headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin")
}

/// In lower case, with no port or final dot.
fn name_in(host: &HeaderValue) -> String {
    let whole = String::from_utf8_lossy(host.as_bytes());
    let authority = whole.parse::<Authority>();
    authority.as_ref().map_or(&*whole, Authority::host).trim_end_matches('.').to_lowercase()
}

/// Whether it is listed, or is an address or a name that no outside site can have.
fn is_allowed(listed: &[String], name: &str) -> bool {
    let is_under = |domain: &str| name.strip_suffix(domain).is_some_and(|it| it.ends_with('.'));
    let covers = |entry: &String| {
        entry == "*" || entry == name || entry.strip_prefix("*.").is_some_and(is_under)
    };
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || !name.contains('.')
        || PRIVATE_DOMAINS.into_iter().any(is_under)
        || listed.iter().any(covers)
}

fn forbidden(cause: String) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_private_or_listed_names_are_allowed() {
        let listed = ["speech.example.com", "*.example.org"].map(String::from);
        let allows = |host| is_allowed(&listed, &name_in(&HeaderValue::from_static(host)));
        let own = "127.0.0.1:8080 192.168.1.20 [::1]:8080 [::ffff:10.0.0.1] LocalHost.:80 gpu_box \
                   app.localhost pi.local host.docker.internal:8080 voxlet.default.svc \
                   voxlet.default.svc.cluster.local. Speech.example.com:443 a.b.example.org";
        let foreign = "example.com example.com.:8080 localhost.example.com 127.0.0.1.example.com \
                       example.milan a.speech.example.com example.org notexample.org \
                       localhost@example.com example.com:port";
        own.split(' ').for_each(|host| assert!(allows(host), "{host}"));
        foreign.split(' ').for_each(|host| assert!(!allows(host), "{host}"));
        assert!(is_allowed(&["*".into()], "example.com"));
    }
}
