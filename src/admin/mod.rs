//! The admin API. `endpoints` lists it, and `docs/api.md` describes it.

mod commands;
mod endpoints;
mod guard;
pub mod prometheus;
pub mod requests;
mod schemas;
pub mod views;

use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::{Server, Service as _};
use actix_web::http::StatusCode;
use actix_web::web::{self, Data, Json};
use actix_web::{App, HttpResponse, HttpServer, ResponseError};
use futures_util::future::{Either, ready};
use openssl::ssl::{SniError, SslAcceptor, SslAcceptorBuilder, SslMethod};
use serde::de::DeserializeOwned;
use wakeline_actors::{Fault, Refusal, SourceHandle};

use self::prometheus::Metrics;
use crate::service::Service;
use crate::wording::list;

const MAX_BODY_BYTES: usize = 256 * 1024;

pub fn serve(service: Arc<Service>, metrics: Metrics, listener: TcpListener) -> std::io::Result<Server> {
    let tls = service.config.get().admin.tls.is_some().then(|| acceptor(service.clone())).transpose()?;
    let (service, metrics) = (Data::from(service), Data::new(metrics));
    let app = move || {
        let (guarded, endpoints) = (service.clone(), endpoints::all());
        let open: Vec<_> = endpoints.iter().filter(|endpoint| endpoint.is_open).map(|endpoint| endpoint.path).collect();
        let bad_query = |error, _: &_| ApiError(StatusCode::BAD_REQUEST, format!("{error}")).into();
        let app = App::new()
            .app_data(service.clone())
            .app_data(metrics.clone())
            .app_data(web::QueryConfig::default().error_handler(bad_query))
            .wrap_fn(move |request, next| {
                match guard::admit(&guarded.config.get().admin, request.head(), open.contains(&request.path())) {
                    Ok(()) => Either::Left(next.call(request)),
                    Err(refusal) => Either::Right(ready(Ok(request.error_response(refusal)))),
                }
            })
            .default_service(web::to(|| async {
                let advice = "there is no such endpoint, or it takes another method. GET /openapi.json lists them";
                ApiError(StatusCode::NOT_FOUND, advice.into()).error_response()
            }));
        endpoints.into_iter().fold(app, |app, endpoint| app.route(endpoint.path, endpoint.route))
    };
    let server = HttpServer::new(app).workers(1).max_connections(256).disable_signals();
    Ok(match tls {
        Some(acceptor) => server.listen_openssl(listener, acceptor)?.run(),
        None => server.listen(listener)?.run(),
    })
}

/// Each handshake takes its certificate from the current config, so a reload renews it.
fn acceptor(service: Arc<Service>) -> std::io::Result<SslAcceptorBuilder> {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_servername_callback(move |connection, _| {
        let context = service.config.get().admin.tls.clone().ok_or(SniError::ALERT_FATAL)?;
        connection.set_ssl_context(&context).map_err(|_| SniError::ALERT_FATAL)
    });
    Ok(acceptor)
}

#[derive(Debug)]
struct ApiError(StatusCode, String);

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl ResponseError for ApiError {
    fn error_response(&self) -> HttpResponse {
        HttpResponse::build(self.0).json(views::Error { error: self.1.clone() })
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal(reason): Refusal) -> Self {
        Self(StatusCode::CONFLICT, reason)
    }
}

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        Refusal::from(fault).into()
    }
}

type Answer<T> = Result<Json<T>, ApiError>;

fn find_source(service: &Service, name: &str) -> Result<SourceHandle, ApiError> {
    service.engine.source(name).ok_or_else(|| {
        if let Some(owner) = service.cluster.as_ref().and_then(|cluster| cluster.report().owners.remove(name)) {
            let text = owner.map_or(format!("{name} has no node at the moment. Try again shortly"), |node| {
                format!("{name} runs on the node {node}. Ask that one, with --admin")
            });
            return ApiError(StatusCode::CONFLICT, text);
        }
        let names = list(service.config.get().sources.iter().map(|source| &*source.name));
        ApiError(StatusCode::NOT_FOUND, format!("there is no such source; the sources are {names}"))
    })
}

async fn parse<T: DeserializeOwned>(body: web::Payload) -> Result<T, ApiError> {
    let body = body.to_bytes_limited(MAX_BODY_BYTES).await;
    let body =
        body.map_err(|_| ApiError(StatusCode::PAYLOAD_TOO_LARGE, "a request's body has at most 256 KiB".into()))?;
    let body = body.map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.to_string()))?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).map_err(|error| {
        ApiError(StatusCode::BAD_REQUEST, format!("the body is not the JSON that this command takes: {error}"))
    })
}
