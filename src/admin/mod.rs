//! The admin API. `docs/operations.md` describes each endpoint.

pub mod guard;
pub mod prometheus;
pub mod requests;
mod schemas;
pub mod views;

use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, Data, Json, Path};
use actix_web::{App, HttpResponse, HttpServer, ResponseError};
use futures_util::future::{Either, ready};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wakeline_actors::status::{Health, SourceReport};
use wakeline_actors::{Engine, GapPolicy, Refusal, Release, SourceHandle};

use self::guard::Guard;

const MAX_BODY_BYTES: usize = 256 * 1024;
const MAX_SKIPPED_SHOWN: usize = 10_000;

pub struct Admin {
    pub engine: Arc<Engine>,
    pub metrics: PrometheusHandle,
    pub shutdown_timeout: Duration,
}

pub fn serve(admin: Admin, listener: TcpListener, token: Option<String>) -> std::io::Result<Server> {
    let (admin, guard) = (Data::new(admin), Guard { token, is_loopback: listener.local_addr()?.ip().is_loopback() });
    let app = move || {
        let guard = guard.clone();
        App::new()
            .app_data(admin.clone())
            .app_data(web::PayloadConfig::new(MAX_BODY_BYTES))
            .wrap_fn(move |request, service| match guard.admit(request.path(), request.headers()) {
                Ok(()) => Either::Left(service.call(request)),
                Err(refusal) => Either::Right(ready(Ok(request.error_response(refusal)))),
            })
            .route("/health", web::get().to(health))
            .route("/health/live", web::get().to(|| async { Json(json!({ "status": "HEALTHY" })) }))
            .route("/health/ready", web::get().to(|| async { Json(json!({ "status": "HEALTHY" })) }))
            .route("/actors", web::get().to(actors))
            .route("/metrics", web::get().to(metrics))
            .route("/sources", web::get().to(sources))
            .route("/sources/{name}", web::get().to(source))
            .route("/sources/{name}/skipped", web::get().to(skipped))
            .route("/sources/{name}/{command}", web::post().to(command))
            .configure(schemas::routes)
            .default_service(web::to(|| async { no_such_endpoint().error_response() }))
    };
    Ok(HttpServer::new(app).workers(1).max_connections(256).disable_signals().listen(listener)?.run())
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
        HttpResponse::build(self.0).json(json!({ "error": self.1 }))
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal(reason): Refusal) -> Self {
        Self(StatusCode::CONFLICT, reason)
    }
}

type Answer = Result<Json<Value>, ApiError>;

fn no_such_endpoint() -> ApiError {
    ApiError(StatusCode::NOT_FOUND, "there is no such endpoint. Try GET /health, /sources, /actors or /metrics".into())
}

impl Admin {
    fn reports(&self) -> Vec<SourceReport> {
        self.engine.sources().iter().map(SourceHandle::report).collect()
    }

    fn source(&self, name: &str) -> Result<&SourceHandle, ApiError> {
        let sources = self.engine.sources();
        sources.iter().find(|source| source.name() == name).ok_or_else(|| {
            let names: Vec<_> = sources.iter().map(SourceHandle::name).collect();
            ApiError(StatusCode::NOT_FOUND, format!("there is no such source; the sources are {}", names.join(", ")))
        })
    }
}

async fn health(admin: Data<Admin>) -> HttpResponse {
    let reports = admin.reports();
    let status =
        if views::overall(&reports) == Health::Stopped { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    HttpResponse::build(status).json(views::health(&reports))
}

async fn actors(admin: Data<Admin>) -> Json<Value> {
    Json(admin.engine.actors().iter().map(views::actor).collect())
}

async fn metrics(admin: Data<Admin>) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(prometheus::render(&admin.metrics, &admin.reports()))
}

async fn sources(admin: Data<Admin>) -> Json<Value> {
    Json(admin.reports().iter().map(views::source).collect())
}

async fn source(admin: Data<Admin>, name: Path<String>) -> Answer {
    Ok(Json(views::source(&admin.source(&name)?.report())))
}

async fn skipped(admin: Data<Admin>, name: Path<String>) -> Answer {
    Ok(Json(admin.source(&name)?.skipped(MAX_SKIPPED_SHOWN).await.map_err(Refusal::from)?.into()))
}

async fn command(admin: Data<Admin>, path: Path<(String, String)>, body: Bytes) -> Answer {
    let source = admin.source(&path.0)?;
    let message = match path.1.as_str() {
        "restart" => {
            // In a task of its own: a client that hangs up must not leave the source drained but not restarted.
            let (admin, name) = (admin.clone(), path.0.clone());
            let _ = actix::spawn(async move {
                if let Ok(source) = admin.source(&name) {
                    source.restart(admin.shutdown_timeout).await
                }
            })
            .await;
            format!("restarting {}", source.name())
        }
        "snapshot" => {
            let requests::Snapshot { tables, filter, sink } = parse(&body)?;
            format!("snapshot started: {}", list(source.snapshot(&tables, filter, sink.as_deref()).await?))
        }
        "retry" => {
            let requests::Retry { table, sink, accept_partitions } = parse(&body)?;
            let released = source.release(
                table.as_deref(),
                sink.as_deref(),
                Release { accept_partitions, ..Release::default() },
            )?;
            if released.is_empty() { "no table is held".into() } else { format!("retrying {}", list_held(released)) }
        }
        "skip" => {
            let requests::Skip { table, sink, all } = parse(&body)?;
            let released = source.release(
                Some(&table),
                sink.as_deref(),
                Release { skip: if all { u64::MAX } else { 1 }, ..Release::default() },
            )?;
            format!(
                "skipping {} of {}",
                if all { "each event held for this cause" } else { "the first held event" },
                list_held(released)
            )
        }
        "recover" => recover(source, parse(&body)?).await?,
        _ => return Err(no_such_endpoint()),
    };
    tracing::info!(source = source.name(), "admin: {message}");
    Ok(Json(json!({ "message": message })))
}

async fn recover(source: &SourceHandle, request: requests::Recover) -> Result<String, ApiError> {
    let action = match (request.resnapshot, request.go_on, &request.from) {
        (true, false, None) => GapPolicy::Resnapshot,
        (false, true, None) | (false, false, Some(_)) => GapPolicy::Continue,
        _ => return Err(ApiError(StatusCode::BAD_REQUEST, "choose one of resnapshot, continue and from".into())),
    };
    let tables = source.recover(action, request.from.as_deref(), request.table.as_deref()).await?;
    Ok(format!("recovering {}", if tables.is_empty() { source.name().to_owned() } else { list(tables) }))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let parsed = serde_json::from_slice(if body.is_empty() { b"{}" } else { body });
    parsed.map_err(|error| {
        ApiError(StatusCode::BAD_REQUEST, format!("the body is not the JSON that this command takes: {error}"))
    })
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list_held(held: Vec<(String, impl fmt::Display)>) -> String {
    list(held.into_iter().map(|(sink, table)| format!("{table} for sink {sink}")))
}
