//! The web console's files. They hold no data, so they need no login.

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;

use super::{Answer, ApiError};

struct Asset {
    path: &'static str,
    kind: &'static str,
    bytes: &'static [u8],
}

static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/console_assets.rs"));

/// With no Trusted Types policy allowed, the browser refuses to parse any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// `None` for a path that is not one of the console's.
pub fn serve(request: &Request) -> Option<Answer> {
    let path = match request.uri().path().strip_prefix('/')? {
        "" => "index.html",
        path => path,
    };
    let asset = ASSETS.iter().find(|asset| asset.path == path)?;
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Some(Err(ApiError::only("GET")));
    }
    let version = format!("\"{:08x}\"", crc32fast::hash(asset.bytes));
    let headers = [
        (header::CONTENT_TYPE, asset.kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // The browser asks each time, so that an upgrade shows at the next load.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &version),
    ];
    Some(Ok(match request.headers().get(header::IF_NONE_MATCH) {
        Some(known) if *known == version => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, asset.bytes).into_response(),
    }))
}
