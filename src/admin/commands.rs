//! The endpoints that act.

use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Payload};
use wakeline_actors::{GapPolicy, Release, SourceHandle, Version};

use super::views::{Message, Reloaded};
use super::{Answer, ApiError, find_source, parse, requests};
use crate::service::Service;
use crate::wording::{counted, list, list_held};

pub(super) fn done(source: &SourceHandle, message: String) -> Answer<Message> {
    tracing::info!(source = source.name(), "admin: {message}");
    Ok(Json(Message { message }))
}

/// In a task of its own: a client that hangs up must not leave a source drained but not restarted.
async fn to_its_end<T: 'static>(work: impl Future<Output = T> + 'static) -> Result<T, ApiError> {
    actix::spawn(work).await.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

pub(super) async fn restart(service: Data<Service>, name: Path<String>) -> Answer<Message> {
    let (source, timeout) = (find_source(&service, &name)?, service.config.get().shutdown_timeout);
    let restarted = source.clone();
    let caveat = crate::service::caveat(to_its_end(async move { restarted.restart(timeout).await }).await?);
    done(&source, format!("restarting {name}{caveat}"))
}

pub(super) async fn pause(service: Data<Service>, name: Path<String>) -> Answer<Message> {
    let messages = [
        format!("paused {name}. Its source keeps the log meanwhile, and past `max_retained_log` it is spooled"),
        format!("{name} is paused already"),
    ];
    set_paused(&service, &name, true, messages).await
}

pub(super) async fn resume(service: Data<Service>, name: Path<String>) -> Answer<Message> {
    set_paused(&service, &name, false, [format!("resumed {name}"), format!("{name} was not paused by an operator")])
        .await
}

async fn set_paused(service: &Service, name: &str, paused: bool, [changed, unchanged]: [String; 2]) -> Answer<Message> {
    let (source, timeout) = (find_source(service, name)?, service.config.get().shutdown_timeout);
    let set = source.clone();
    let has_changed = to_its_end(async move { set.set_paused(paused, timeout).await }).await??;
    done(&source, if has_changed { changed } else { unchanged })
}

pub(super) async fn snapshot(service: Data<Service>, name: Path<String>, body: Payload) -> Answer<Message> {
    let (source, requests::Snapshot { tables, filter, sink, truncate }) =
        (find_source(&service, &name)?, parse(body).await?);
    done(
        &source,
        format!("snapshot started: {}", list(source.snapshot(&tables, filter, sink.as_deref(), truncate).await?)),
    )
}

pub(super) async fn await_delivery(
    service: Data<Service>,
    name: Path<String>,
    body: Payload,
) -> Answer<requests::Delivered> {
    let (source, requests::Await { table, sink, seconds }) = (find_source(&service, &name)?, parse(body).await?);
    let patience = Duration::from_secs(seconds.unwrap_or(60).min(requests::MAX_AWAIT_SECONDS));
    let table = source.await_delivery(&table, &sink, patience).await?;
    let view = |Version { table, time_us, .. }| requests::DeliveredVersion {
        version: table.version,
        since_ms: time_us / 1000,
        types: table.columns.into_iter().map(|column| (column.name, column.type_id)).collect(),
    };
    Ok(Json(requests::Delivered { versions: source.versions(&table).await?.into_iter().map(view).collect() }))
}

pub(super) async fn repair(service: Data<Service>, name: Path<String>, body: Payload) -> Answer<Message> {
    let (source, requests::Repair { table, sink, keys }) = (find_source(&service, &name)?, parse(body).await?);
    let count = counted(keys.len(), "key");
    let table = source.repair(&table, &sink, keys).await?;
    done(&source, format!("repairing {count} of {table} for sink {sink}"))
}

pub(super) async fn retry(service: Data<Service>, name: Path<String>, body: Payload) -> Answer<Message> {
    let (source, requests::Retry { table, sink, accept_partitions }) =
        (find_source(&service, &name)?, parse(body).await?);
    let released =
        source.release(table.as_deref(), sink.as_deref(), Release { accept_partitions, ..Release::default() })?;
    done(
        &source,
        if released.is_empty() { "no table is held".into() } else { format!("retrying {}", list_held(&released)) },
    )
}

pub(super) async fn skip(service: Data<Service>, name: Path<String>, body: Payload) -> Answer<Message> {
    let (source, requests::Skip { table, sink, all }) = (find_source(&service, &name)?, parse(body).await?);
    let (skip, what) = if all { (u64::MAX, "each event held for this cause") } else { (1, "the first held event") };
    let released = source.release(Some(&table), sink.as_deref(), Release { skip, ..Release::default() })?;
    done(&source, format!("skipping {what} of {}", list_held(&released)))
}

pub(super) async fn recover(service: Data<Service>, name: Path<String>, body: Payload) -> Answer<Message> {
    let (source, request): (_, requests::Recover) = (find_source(&service, &name)?, parse(body).await?);
    let action = match (request.resnapshot, request.go_on, &request.from) {
        (true, false, None) => GapPolicy::Resnapshot,
        (false, true, None) | (false, false, Some(_)) => GapPolicy::Continue,
        _ => return Err(ApiError(StatusCode::BAD_REQUEST, "choose one of resnapshot, continue and from".into())),
    };
    let tables = source.recover(action, request.from.as_deref(), request.table.as_deref()).await?;
    done(&source, format!("recovering {}", if tables.is_empty() { name.to_string() } else { list(tables) }))
}

pub(super) async fn reload(service: Data<Service>) -> Answer<Reloaded> {
    let refused = |reason| ApiError(StatusCode::UNPROCESSABLE_ENTITY, format!("nothing was changed: {reason}"));
    let done = service.reload().await.map_err(refused)?;
    Ok(Json(Reloaded { message: done.join("\n"), done }))
}

pub(super) async fn dismiss(service: Data<Service>) -> Answer<Message> {
    let places = list(service.dismiss()?.iter().map(|left| &left.place));
    let message =
        if places.is_empty() { "nothing is left behind".into() } else { format!("no longer naming {places}") };
    tracing::info!("admin: {message}");
    Ok(Json(Message { message }))
}
