//! Every endpoint, once. The router, the guard and the OpenAPI document are all made from this list.

use std::collections::BTreeMap;

use actix_web::http::Method;
use actix_web::web::{self, Json};
use actix_web::{FromRequest, Handler, Responder, Route};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};
use wakeline_actors::status::{RecentTable, SourceReport};

use super::views::{self, Message};
use super::{commands, prometheus, requests, schemas};

pub(super) fn all() -> Vec<Endpoint> {
    vec![
        get("/health", views::health, "Each source's health and problems. 503 when all are stopped")
            .open()
            .gives::<views::Health>(),
        get("/health/live", views::live, "200 while the process serves, whatever its sources do").open(),
        get("/health/ready", views::ready, "Likewise, but 503 once it is stopping").open(),
        get("/metrics", prometheus::scrape, "Prometheus text").open().gives_text(),
        get("/status", views::status, "All that `wakeline status` shows").gives::<views::Status>(),
        get("/actors", views::actors, "Each actor's state, queue and last error").gives_list::<views::Actor>(),
        get("/sources", views::sources, "Each source's report").gives_list::<SourceReport>(),
        get("/sources/{name}", views::source, "Positions, lag, rates, snapshots and held tables")
            .gives::<SourceReport>(),
        get("/sources/{name}/skipped", views::skipped, "The records of the first 10,000 skipped events"),
        post("/sources/{name}/pause", commands::pause, "Stops delivery until `resume`"),
        post("/sources/{name}/resume", commands::resume, "Ends a pause"),
        post("/sources/{name}/restart", commands::restart, "Restarts the source and resets its breaker"),
        post("/sources/{name}/snapshot", commands::snapshot, "Sends tables' rows again").takes::<requests::Snapshot>(),
        Endpoint::new(
            Method::POST,
            "/sources/{name}/await",
            commands::await_delivery,
            "Answers once a sink has all of a table that is committed now",
        )
        .takes::<requests::Await>()
        .gives::<requests::Delivered>(),
        post("/sources/{name}/repair", commands::repair, "Sends each key's row, or a delete if it has none")
            .takes::<requests::Repair>(),
        post("/sources/{name}/retry", commands::retry, "Tries held tables again").takes::<requests::Retry>(),
        post("/sources/{name}/skip", commands::skip, "Passes over held events").takes::<requests::Skip>(),
        post("/sources/{name}/recover", commands::recover, "Settles a gap").takes::<requests::Recover>(),
        post("/left-behind/dismiss", commands::dismiss, "Stops naming the slots that are left behind"),
        get("/schemas", schemas::tables, "Each table's newest version").scoped().gives_list::<schemas::Newest>(),
        get("/schemas/{table}/versions", schemas::versions, "A table's versions")
            .scoped()
            .gives_list::<schemas::VersionView>(),
        get("/schemas/{table}/diff/{a}/{b}", schemas::diff, "The verdict on going from one version to another")
            .scoped(),
        Endpoint::new(
            Method::POST,
            "/schemas/{table}/check",
            schemas::check,
            "The verdict on a migration. `stops` says whether it would hold or halt",
        )
        .scoped()
        .takes::<requests::Migration>(),
        post(
            "/schemas/{table}/accept",
            schemas::accept,
            "Accepts the version that waits, or with `statements` one to come",
        )
        .scoped()
        .takes::<requests::Migration>(),
        get("/config", views::config, "The keys that are set, with secrets redacted"),
        post("/config/reload", commands::reload, "Applies the config file. 422 if it is refused")
            .gives::<views::Reloaded>(),
        get("/events/recent", views::recent, "Each table's last ten events").scoped().gives_list::<RecentTable>(),
        get("/openapi.json", || async { Json(document()) }, "This API, as OpenAPI 3.1"),
    ]
}

pub(super) struct Endpoint {
    pub path: &'static str,
    pub route: Route,
    /// It needs no token.
    pub is_open: bool,
    method: Method,
    operation: Value,
    schemas: Vec<(String, RefOr<Schema>)>,
}

fn get<A: FromRequest + 'static>(
    path: &'static str,
    handler: impl Handler<A, Output: Responder + 'static>,
    summary: &str,
) -> Endpoint {
    Endpoint::new(Method::GET, path, handler, summary)
}

fn post<A: FromRequest + 'static>(
    path: &'static str,
    handler: impl Handler<A, Output: Responder + 'static>,
    summary: &str,
) -> Endpoint {
    Endpoint::new(Method::POST, path, handler, summary).gives::<Message>()
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn parameter(name: &str, place: &str) -> Value {
    json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": "string" } })
}

impl Endpoint {
    fn new<A: FromRequest + 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<A, Output: Responder + 'static>,
        summary: &str,
    ) -> Self {
        let route = web::method(method.clone()).to(handler);
        let mut endpoint = Self { path, route, is_open: false, method, operation: Value::Null, schemas: Vec::new() };
        let names = path.split('/').filter_map(|part| part.strip_circumfix('{', '}'));
        endpoint.operation = json!({
            "summary": summary,
            "parameters": names.map(|name| parameter(name, "path")).collect::<Vec<_>>(),
            "responses": {
                "200": { "description": "Done", "content": content(json!({})) },
                "default": { "description": "Refused", "content": content(endpoint.refer_to::<views::Error>()) },
            },
        });
        endpoint
    }

    fn refer_to<T: ToSchema>(&mut self) -> Value {
        self.schemas.push((T::name().into(), T::schema()));
        T::schemas(&mut self.schemas);
        json!({ "$ref": format!("#/components/schemas/{}", T::name()) })
    }

    fn open(mut self) -> Self {
        self.operation["security"] = json!([]);
        Self { is_open: true, ..self }
    }

    /// It takes `?source=`.
    fn scoped(mut self) -> Self {
        self.operation["parameters"].as_array_mut().expect("a list").push(parameter("source", "query"));
        self
    }

    fn takes<T: ToSchema>(mut self) -> Self {
        self.operation["requestBody"] = json!({ "content": content(self.refer_to::<T>()) });
        self
    }

    fn gives<T: ToSchema>(mut self) -> Self {
        let schema = self.refer_to::<T>();
        self.answers(content(schema))
    }

    fn gives_list<T: ToSchema>(mut self) -> Self {
        let items = self.refer_to::<T>();
        self.answers(content(json!({ "type": "array", "items": items })))
    }

    fn gives_text(self) -> Self {
        self.answers(json!({ "text/plain": { "schema": { "type": "string" } } }))
    }

    fn answers(mut self, content: Value) -> Self {
        self.operation["responses"]["200"]["content"] = content;
        self
    }
}

fn document() -> Value {
    let (mut paths, mut schemas) = (json!({}), BTreeMap::new());
    for endpoint in all() {
        paths[endpoint.path][endpoint.method.as_str().to_lowercase()] = endpoint.operation;
        schemas.extend(endpoint.schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "wakeline admin API", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
        "security": [{ "token": [] }, {}],
    })
}

#[test]
fn the_manual_lists_the_endpoints_as_they_are() {
    let row = |Endpoint { method, path, operation, .. }| {
        format!("| `{method} {path}` | {}. |\n", operation["summary"].as_str().unwrap())
    };
    let rows: String = all().into_iter().map(row).collect();
    crate::generated::assert_current(
        "api.md",
        "endpoints",
        &format!("| Endpoint | Gives or does |\n|---|---|\n{rows}"),
    );
}
