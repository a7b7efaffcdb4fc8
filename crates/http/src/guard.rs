//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ninecell_client::Role;

use crate::Gateway;
use crate::problem::{Problem, Result};

/// The console's base map may come from any server that its user names.
const POLICY: &str = "default-src 'self'; img-src 'self' data: blob: http: https:; worker-src blob:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
static HEADERS: [(HeaderName, HeaderValue); 4] = [
    (HeaderName::from_static("content-security-policy"), HeaderValue::from_static(POLICY)),
    (HeaderName::from_static("x-content-type-options"), HeaderValue::from_static("nosniff")),
    (HeaderName::from_static("cross-origin-resource-policy"), HeaderValue::from_static("same-origin")),
    (HeaderName::from_static("cache-control"), HeaderValue::from_static("no-store")),
];

pub(crate) fn header(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The role of a request that needs at least `needed`.
pub(crate) fn admit(gateway: &Gateway, headers: &HeaderMap, needed: Role) -> Result<Role> {
    // A browser sends a password that it remembers from any page, so such requests are refused whoever they name.
    let origin =
        headers.get(ORIGIN).map(|origin| origin.to_str().ok().and_then(|own| Some(own.split_once("://")?.1)));
    let is_foreign = origin.is_some_and(|origin| origin.is_none() || origin != header(headers, HOST))
        || header(headers, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if is_foreign {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "foreign_origin",
            "a page from another origin has no access",
        ));
    }
    let unauthorized = |cause| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", cause);
    let token = token(headers).ok_or_else(|| {
        unauthorized("send a token from `ninecell token create`, as Bearer or as the password of Basic")
    })?;
    match gateway.host.role_of(&token) {
        Some(role) if role >= needed => Ok(role),
        Some(role) => Err(Problem::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            format_args!("that takes the role {needed}, and this token has the role {role}"),
        )),
        None => Err(unauthorized("the token is unknown, revoked or expired")),
    }
}

fn token(headers: &HeaderMap) -> Option<String> {
    match header(headers, AUTHORIZATION)?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().into()),
        (scheme, pair) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = String::from_utf8(data_encoding::BASE64.decode(pair.trim().as_bytes()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.into())
        }
        _ => None,
    }
}

/// Whether a request is from this machine, and not from a page whose own name has been made to lead here.
pub(crate) fn is_local(gateway: &Gateway, headers: &HeaderMap) -> bool {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|own: IpAddr| own.is_loopback())
    };
    !gateway.is_secure
        && !headers.contains_key(ORIGIN)
        && header(headers, HOST)
            .is_none_or(|host| host.parse().is_ok_and(|own: Authority| is_loopback(own.host())))
}

/// The response, with the headers that every one has. A browser asks for a password only if it sent no token.
pub(crate) fn finish(response: impl IntoResponse, has_token: bool) -> Response {
    let mut response = response.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = if has_token { "Bearer" } else { r#"Basic realm="Ninecell""# };
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    response.headers_mut().extend(HEADERS.iter().cloned());
    response
}
