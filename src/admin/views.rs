//! The endpoints that only read, and the shapes of the API's answers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Query};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use wakeline_actors::SourceHandle;
use wakeline_actors::status::{self, ActorKind, ActorReport, BreakerState, Phase, RecentTable, SourceReport};

use super::requests::Scope;
use super::{Answer, find_source};
use crate::cluster;
use crate::service::Service;
use crate::service::claims::LeftBehind;

const MAX_SKIPPED_SHOWN: usize = 10_000;

#[derive(Serialize, ToSchema)]
pub struct Error {
    pub error: String,
}

#[derive(Serialize, ToSchema)]
pub struct Message {
    pub message: String,
}

#[derive(Serialize, ToSchema)]
pub struct Reloaded {
    pub done: Vec<String>,
    /// The same, a line each.
    pub message: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ServiceHealth)]
pub struct Health {
    status: status::Health,
    /// By source. In a cluster, `[cluster]` is there too if the node has no source or is not in its group.
    components: BTreeMap<String, Component>,
}

#[derive(Serialize, ToSchema)]
struct Component {
    status: status::Health,
    state: Phase,
    problems: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    /// In a cluster, those of this node.
    pub sources: Vec<SourceReport>,
    pub cluster: Option<cluster::Report>,
    /// Slots that were used, and that the config no longer names.
    pub left_behind: Vec<LeftBehind>,
    /// Why the last reload was refused, if it was.
    pub refused_reload: Option<String>,
}

impl Status {
    pub fn of(service: &Service) -> Self {
        Self {
            sources: reports(service),
            cluster: service.cluster.as_ref().map(|cluster| cluster.report()),
            left_behind: service.left_behind(),
            refused_reload: service.refused_reload(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Actor {
    kind: ActorKind,
    name: String,
    state: &'static str,
    /// Of its whole group, which restarts as one.
    restarts: u64,
    breaker: BreakerState,
    /// Messages in its mailbox.
    queue: usize,
    last_progress: Option<String>,
    last_error: Option<String>,
}

fn reports(service: &Service) -> Vec<SourceReport> {
    service.engine.sources().iter().map(SourceHandle::report).collect()
}

/// It needs no token, so it names no row's key.
pub(super) async fn health(service: Data<Service>) -> HttpResponse {
    let component = |report: SourceReport| {
        let SourceReport { name, health, state, error, problems, flow, .. } = report;
        let held = flow.held.iter().map(ToString::to_string);
        let spooling = flow.sinks.iter().filter(|sink| sink.spooled_events > 0);
        let spooling = spooling.map(|sink| format!("sink {} has changes in its spool", sink.name));
        let faults = error.iter().chain(&problems).map(|problem| problem.fault.to_string());
        (name, Component { status: health, state, problems: faults.chain(held).chain(spooling).collect() })
    };
    let mut components: BTreeMap<_, _> = reports(&service).into_iter().map(component).collect();
    let problem = service.cluster.as_ref().map(|cluster| cluster.report().problem);
    if let Some(problem) = problem.filter(|problem| problem.is_some() || components.is_empty()) {
        let (status, state) = match problem {
            Some(_) => (status::Health::Degraded, Phase::Recovering),
            None => (status::Health::Healthy, Phase::Running),
        };
        components.insert("[cluster]".into(), Component { status, state, problems: Vec::from_iter(problem) });
    }
    // The service is healthy, or stopped, only when every source is.
    let each = components.values().map(|component| component.status);
    let status =
        each.reduce(|a, b| if a == b { a } else { status::Health::Degraded }).unwrap_or(status::Health::Degraded);
    answer(status, Health { status, components })
}

pub(super) async fn live() -> HttpResponse {
    answer(status::Health::Healthy, json!({ "status": status::Health::Healthy }))
}

pub(super) async fn ready(service: Data<Service>) -> HttpResponse {
    let status = if service.is_stopping.load(Relaxed) { status::Health::Stopped } else { status::Health::Healthy };
    answer(status, json!({ "status": status }))
}

fn answer(health: status::Health, body: impl Serialize) -> HttpResponse {
    let code = if health == status::Health::Stopped { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    HttpResponse::build(code).json(body)
}

pub(super) async fn status(service: Data<Service>) -> Json<Status> {
    Json(Status::of(&service))
}

pub(super) async fn actors(service: Data<Service>) -> Json<Vec<Actor>> {
    let view = |ActorReport { kind, name, state, restarts, breaker, queue, last_progress, last_error }| {
        let last_progress = last_progress.map(|time| humantime::format_rfc3339_millis(time).to_string());
        Actor { kind, name, state, restarts, breaker, queue, last_progress, last_error }
    };
    Json(service.engine.actors().into_iter().map(view).collect())
}

pub(super) async fn sources(service: Data<Service>) -> Json<Vec<SourceReport>> {
    Json(reports(&service))
}

pub(super) async fn source(service: Data<Service>, name: Path<String>) -> Answer<SourceReport> {
    Ok(Json(find_source(&service, &name)?.report()))
}

pub(super) async fn skipped(service: Data<Service>, name: Path<String>) -> Answer<Vec<Value>> {
    Ok(Json(find_source(&service, &name)?.skipped(MAX_SKIPPED_SHOWN).await?))
}

pub(super) async fn config(service: Data<Service>) -> Json<Value> {
    Json(service.config.get().shown.clone())
}

pub(super) async fn recent(service: Data<Service>, scope: Query<Scope>) -> Answer<Vec<RecentTable>> {
    Ok(Json(scope.sources(&service)?.iter().flat_map(SourceHandle::recent_events).collect()))
}
