//! Who may use the admin API.

use actix_web::dev::RequestHead;
use actix_web::http::StatusCode;
use actix_web::http::header::AUTHORIZATION;
use openssl::sha::sha256;

use super::ApiError;
use crate::config::AdminConfig;
use crate::origin::{header, is_foreign};

/// `is_open` says that the endpoint needs no token.
pub(super) fn admit(config: &AdminConfig, request: &RequestHead, is_open: bool) -> Result<(), ApiError> {
    let offered = header(request, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if let (Some(token), Some((_, offered))) = (&config.token, offered)
        // Hashed first, so that not even the length shows in the time taken.
        && openssl::memcmp::eq(&sha256(token.as_bytes()), &sha256(offered.as_bytes()))
    {
        return Ok(());
    }
    if is_foreign(request, config.listen.ip().is_loopback()) {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "this request's Origin or Host is foreign. Use 127.0.0.1 or localhost, or send the token".into(),
        ));
    }
    if config.token.is_some() && !is_open {
        return Err(ApiError(
            StatusCode::UNAUTHORIZED,
            "the admin token is missing or wrong. Set WAKELINE_TOKEN, or send Authorization: Bearer TOKEN".into(),
        ));
    }
    Ok(())
}
