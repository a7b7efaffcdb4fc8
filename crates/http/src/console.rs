//! The console's files, which are in the binary. They hold no data, so they need no token.

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_ENCODING};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::{Gateway, guard, reply};

const HOME: &str = "/console/";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($path:literal $file:literal $media_type:expr,)*) => {
        &[$((concat!("/console/", $path), include_bytes!(concat!("../console/", $file)), $media_type)),*]
    };
}

const FILES: &[(&str, &[u8], &str)] = files![
    "" "index.html" "text/html; charset=utf-8",
    "console.css" "console.css" "text/css",
    "console.js" "console.js" SCRIPT,
    "map.js" "map.js" SCRIPT,
    "page.js" "page.js" SCRIPT,
    "ol.js" "vendor/ol.js.gz" SCRIPT,
    "ol.css" "vendor/ol.css.gz" "text/css",
    "countries.json" "vendor/countries-50m.json.gz" reply::JSON,
];

pub(crate) fn routes() -> Router<Arc<Gateway>> {
    let routes = Router::new().route("/console", get(Redirect::to(HOME)));
    FILES.iter().fold(routes, |routes, &(path, bytes, media_type)| {
        let encoding = bytes.starts_with(&[0x1f, 0x8b]).then_some([(CONTENT_ENCODING, "gzip")]);
        routes
            .route(path, get(async move || guard::finish((encoding, reply::typed(media_type, bytes)), false)))
    })
}

/// Sends a person who opens the gateway's address on to the console.
pub(crate) fn for_browser(headers: &HeaderMap) -> Option<Response> {
    guard::header(headers, ACCEPT)?.starts_with("text/html").then(|| Redirect::to(HOME).into_response())
}
