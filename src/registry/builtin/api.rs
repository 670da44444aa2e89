//! The read side of Confluent's REST API.
//!
//! Deserializers take a 404 for final, so one is given only after reading the topic to its end for that request.

use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, Bytes, Data, Path, Query};
use actix_web::{App, HttpResponse, HttpServer, ResponseError};
use futures_util::future::{Either, ready};
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_actors::Fault;

use super::BuiltIn;
use super::catalog::{Catalog, Version};
use super::equivalence::normal_form;
use crate::origin::is_foreign;
use crate::registry::{CONTENT_TYPE, MAX_BODY_BYTES, NOT_PERMITTED};

/// How long a request waits for the topic to be read.
const PATIENCE: Duration = Duration::from_secs(3);
const NO_SUBJECT: u32 = 40401;
const NO_VERSION: u32 = 40402;
const NO_SCHEMA: u32 = 40403;
const INVALID_SCHEMA: u32 = 42201;
const INVALID_VERSION: u32 = 42202;

pub fn serve(registry: Arc<BuiltIn>, listener: TcpListener) -> std::io::Result<Server> {
    let (registry, is_loopback) = (Data::from(registry), listener.local_addr()?.ip().is_loopback());
    let fixed = |body: &'static str| web::get().to(move || async move { respond(body) });
    let app = move || {
        App::new()
            .app_data(registry.clone())
            .app_data(web::PayloadConfig::new(MAX_BODY_BYTES))
            .app_data(web::QueryConfig::default().error_handler(|error, _| ApiError(400, error.to_string()).into()))
            .wrap_fn(move |request, service| match is_foreign(request.head(), is_loopback) {
                false => Either::Left(service.call(request)),
                true => Either::Right(ready(Ok(request.error_response(foreign())))),
            })
            .route("/", fixed("{}"))
            .route("/contexts", fixed(r#"["."]"#))
            // Changes are judged before they get here, by each source's `compatibility`.
            .route("/config{subject:(/[^/]*)?}", fixed(r#"{"compatibilityLevel":"NONE"}"#))
            .route("/mode{subject:(/[^/]*)?}", fixed(r#"{"mode":"READONLY"}"#))
            .route("/schemas/types", fixed(r#"["AVRO"]"#))
            .route("/schemas", web::get().to(schemas))
            .route("/schemas/ids/{id}", web::get().to(schema))
            .route("/schemas/ids/{id}/schema", web::get().to(schema_text))
            .route("/schemas/ids/{id}/subjects", web::get().to(schema_subjects))
            .route("/schemas/ids/{id}/versions", web::get().to(schema_versions))
            .route("/subjects", web::get().to(subjects))
            .route("/subjects/{subject}", web::post().to(look_up))
            .route("/subjects/{subject}/versions", web::get().to(versions))
            .route("/subjects/{subject}/versions/{version}", web::get().to(version))
            .route("/subjects/{subject}/versions/{version}/schema", web::get().to(version_text))
            .route("/subjects/{subject}/versions/{version}/referencedby", web::get().to(referrers))
            .default_service(web::to(anything_else))
            .wrap(actix_web::middleware::NormalizePath::trim())
    };
    Ok(HttpServer::new(app).workers(1).max_connections(1024).disable_signals().listen(listener)?.run())
}

/// Confluent's error code, which starts with the HTTP status, and a message.
#[derive(Debug)]
struct ApiError(u32, String);

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        let status = if self.0 < 1000 { self.0 } else { self.0 / 100 };
        StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = respond(json!({ "error_code": self.0, "message": self.1 }));
        *response.status_mut() = self.status_code();
        response
    }
}

type Answer = Result<HttpResponse, ApiError>;
type Registry = Data<BuiltIn>;

fn respond(body: impl ToString) -> HttpResponse {
    HttpResponse::Ok().content_type(CONTENT_TYPE).body(body.to_string())
}

fn foreign() -> ApiError {
    let remedy = "Use 127.0.0.1 or localhost, or set `listen` in [registry] to an address that other machines reach";
    ApiError(403, format!("this request's Origin or Host is foreign. {remedy}"))
}

async fn anything_else(method: Method) -> Answer {
    Err(match method {
        // Newer deserializers ask for a topic's "associations", and go on after a 404.
        Method::GET | Method::HEAD => ApiError(404, "there is no such endpoint. Try GET /subjects".into()),
        _ => ApiError(
            NOT_PERMITTED,
            "wakeline's built-in registry is read-only. To share a registry with other producers, set `url` in \
             [registry]"
                .into(),
        ),
    })
}

impl BuiltIn {
    /// For an answer that later records may change. While Kafka is away, what is known will do, but not what is not.
    async fn current<T: ToString>(&self, answer: impl Fn(&Catalog) -> Result<T, ApiError>) -> Answer {
        let read = tokio::time::timeout(PATIENCE, self.catch_up(None)).await;
        let known = self.known.read();
        let still_reading = || Fault::transient("the schema registry is still reading its topic. Try again");
        let fault = read.map_or_else(|_| Some(known.fault.clone().unwrap_or_else(still_reading)), Result::err);
        match (known.catalog.as_ref().map(answer), fault) {
            (Some(Ok(body)), _) => Ok(respond(body)),
            (Some(Err(error)), fault) if fault.is_none() || error.status_code() != StatusCode::NOT_FOUND => Err(error),
            (_, fault) => Err(ApiError(503, fault.unwrap_or_else(still_reading).message)),
        }
    }

    /// For an answer that never changes once there is one.
    async fn lasting<T: ToString>(&self, answer: impl Fn(&Catalog) -> Result<T, ApiError>) -> Answer {
        let known = self.known.read().catalog.as_ref().and_then(|catalog| answer(catalog).ok());
        match known {
            Some(body) => Ok(respond(body)),
            None => self.current(answer).await,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    subject_prefix: String,
    /// Python writes `True`.
    latest_only: String,
    deleted_only: String,
    offset: usize,
    /// Negative for all.
    limit: Option<i64>,
}

impl Filter {
    fn subjects<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a str> {
        // Java's client asks for "every context" so, and there is only one.
        let prefix = self.subject_prefix.trim_start_matches(":*:").trim_start_matches(":.:");
        catalog.subjects().filter(move |subject| subject.starts_with(prefix))
    }

    fn page(&self, items: impl Iterator<Item = impl Into<Value>>) -> Value {
        let limit = self.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        items.skip(self.offset).take(if self.deleted_only.eq_ignore_ascii_case("true") { 0 } else { limit }).collect()
    }
}

fn view(version: &Version) -> Value {
    json!({ "subject": version.subject, "version": version.number, "id": version.id, "schema": version.text })
}

fn by_id<'a>(catalog: &'a Catalog, id: &str) -> Result<(u32, &'a str), ApiError> {
    let found = id.parse().ok().and_then(|id| Some((id, catalog.text(id)?)));
    found.ok_or_else(|| ApiError(NO_SCHEMA, format!("Schema {id} not found")))
}

fn uses<'a>(catalog: &'a Catalog, id: &str) -> Result<impl Iterator<Item = &'a Version> + use<'a>, ApiError> {
    let (id, _) = by_id(catalog, id)?;
    Ok(catalog.versions().iter().filter(move |version| version.id == id))
}

fn history<'a>(catalog: &'a Catalog, subject: &str) -> Result<Vec<&'a Version>, ApiError> {
    Some(Vec::from_iter(catalog.versions_of(subject)))
        .filter(|versions| !versions.is_empty())
        .ok_or_else(|| ApiError(NO_SUBJECT, format!("Subject '{subject}' not found.")))
}

fn by_version<'a>(catalog: &'a Catalog, (subject, version): &(String, String)) -> Result<&'a Version, ApiError> {
    let number = match version.parse::<i32>() {
        Ok(number @ 1..) => Some(number as usize),
        _ if version == "-1" || version.eq_ignore_ascii_case("latest") => None,
        _ => return Err(ApiError(INVALID_VERSION, format!("'{version}' is neither a version's number nor 'latest'"))),
    };
    let versions = history(catalog, subject)?;
    let found = versions.get(number.unwrap_or(versions.len()) - 1).copied();
    found.ok_or_else(|| ApiError(NO_VERSION, format!("Version {version} not found.")))
}

async fn schemas(registry: Registry, filter: Query<Filter>) -> Answer {
    let latest_only = filter.latest_only.eq_ignore_ascii_case("true");
    let answer = |catalog: &Catalog| {
        let older = |subject| if latest_only { catalog.versions_of(subject).count() - 1 } else { 0 };
        let versions = filter.subjects(catalog).flat_map(|subject| catalog.versions_of(subject).skip(older(subject)));
        Ok(filter.page(versions.map(view)))
    };
    registry.current(answer).await
}

async fn schema(registry: Registry, id: Path<String>) -> Answer {
    registry.lasting(|catalog| Ok(json!({ "schema": by_id(catalog, &id)?.1 }))).await
}

async fn schema_text(registry: Registry, id: Path<String>) -> Answer {
    registry.lasting(|catalog| Ok(by_id(catalog, &id)?.1.to_owned())).await
}

async fn schema_subjects(registry: Registry, id: Path<String>, filter: Query<Filter>) -> Answer {
    registry.current(|catalog| Ok(filter.page(uses(catalog, &id)?.map(|version| &*version.subject)))).await
}

async fn schema_versions(registry: Registry, id: Path<String>, filter: Query<Filter>) -> Answer {
    let pair = |version: &Version| json!({ "subject": version.subject, "version": version.number });
    registry.current(|catalog| Ok(filter.page(uses(catalog, &id)?.map(pair)))).await
}

async fn subjects(registry: Registry, filter: Query<Filter>) -> Answer {
    registry.current(|catalog| Ok(filter.page(filter.subjects(catalog)))).await
}

async fn versions(registry: Registry, subject: Path<String>, filter: Query<Filter>) -> Answer {
    registry.current(|catalog| Ok(filter.page(history(catalog, &subject)?.iter().map(|version| version.number)))).await
}

async fn version(registry: Registry, path: Path<(String, String)>) -> Answer {
    registry.current(|catalog| by_version(catalog, &path).map(view)).await
}

async fn version_text(registry: Registry, path: Path<(String, String)>) -> Answer {
    registry.current(|catalog| Ok(by_version(catalog, &path)?.text.clone())).await
}

async fn referrers(registry: Registry, path: Path<(String, String)>) -> Answer {
    registry.current(|catalog| by_version(catalog, &path).map(|_| "[]")).await
}

async fn look_up(registry: Registry, subject: Path<String>, body: Bytes) -> Answer {
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some((text, wanted)) = body["schema"].as_str().and_then(|text| Some((text, normal_form(text)?))) else {
        return Err(ApiError(INVALID_SCHEMA, "the body must be JSON whose `schema` is a schema's text".into()));
    };
    let answer = |catalog: &Catalog| {
        let versions = history(catalog, &subject)?;
        let found = versions.iter().find(|version| &*version.text == text);
        let found =
            found.or_else(|| versions.iter().find(|version| normal_form(&version.text).as_ref() == Some(&wanted)));
        found.copied().map(view).ok_or_else(|| ApiError(NO_SCHEMA, "Schema not found".into()))
    };
    registry.lasting(answer).await
}
