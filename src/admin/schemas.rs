//! `/schemas`

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Payload, Query};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use wakeline_actors::model::{Column, ColumnDefault, TableName};
use wakeline_actors::{OnIncompatible, Refusal, SourceHandle, Verdict, Version};

use super::commands::done;
use super::requests::{Migration, Scope};
use super::views::Message;
use super::{Answer, ApiError, parse};
use crate::service::Service;
use crate::wording::list;

#[derive(Serialize, ToSchema)]
pub struct Newest {
    source: String,
    table: String,
    /// Null until the table has had an event.
    newest: Option<VersionView>,
}

#[derive(Serialize, ToSchema)]
pub struct VersionView {
    id: String,
    version: u32,
    since: String,
    accepted: bool,
    columns: Vec<ColumnView>,
    key: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct ColumnView {
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
    nullable: bool,
    default: Option<String>,
}

async fn find_table(service: &Service, name: &str, scope: &Scope) -> Result<(SourceHandle, TableName), ApiError> {
    let (mut found, mut refusal) = (Vec::new(), String::new());
    for source in scope.sources(service)? {
        match source.find_table(name).await {
            Ok(table) => found.push((source, table)),
            Err(Refusal(reason)) => refusal = reason,
        }
    }
    if found.len() > 1 {
        let sources = list(found.iter().map(|(source, _)| source.name()));
        return Err(ApiError(
            StatusCode::CONFLICT,
            format!("the sources {sources} each have that table. Name one with --source, or ?source="),
        ));
    }
    found.pop().ok_or(ApiError(StatusCode::NOT_FOUND, refusal))
}

pub(super) async fn tables(service: Data<Service>, scope: Query<Scope>) -> Answer<Vec<Newest>> {
    let mut tables = Vec::new();
    for source in scope.sources(&service)? {
        for (table, newest) in source.schemas().await? {
            tables.push(Newest {
                source: source.name().into(),
                table: table.to_string(),
                newest: newest.as_ref().map(version),
            });
        }
    }
    Ok(Json(tables))
}

pub(super) async fn versions(
    service: Data<Service>,
    name: Path<String>,
    scope: Query<Scope>,
) -> Answer<Vec<VersionView>> {
    let (source, table) = find_table(&service, &name, &scope).await?;
    Ok(Json(source.versions(&table).await?.iter().map(version).collect()))
}

pub(super) async fn diff(
    service: Data<Service>,
    path: Path<(String, String, String)>,
    scope: Query<Scope>,
) -> Answer<Value> {
    let (source, table) = find_table(&service, &path.0, &scope).await?;
    let versions = source.versions(&table).await?;
    let find = |text: &str| {
        let found = versions
            .iter()
            .find(|version| text.rsplit('v').next().unwrap_or(text).parse() == Ok(version.table.version));
        found.ok_or_else(|| {
            ApiError(StatusCode::NOT_FOUND, format!("{table} has no such version; it has {}", versions.len()))
        })
    };
    Ok(Json(verdict(&source.judge(&find(&path.1)?.table, &find(&path.2)?.table))))
}

pub(super) async fn check(
    service: Data<Service>,
    name: Path<String>,
    scope: Query<Scope>,
    body: Payload,
) -> Answer<Value> {
    let ((source, table), Migration { statements }) = (find_table(&service, &name, &scope).await?, parse(body).await?);
    Ok(Json(verdict(&source.check_change(&table, &statements.unwrap_or_default(), false).await?)))
}

pub(super) async fn accept(
    service: Data<Service>,
    name: Path<String>,
    scope: Query<Scope>,
    body: Payload,
) -> Answer<Message> {
    let ((source, table), Migration { statements }) = (find_table(&service, &name, &scope).await?, parse(body).await?);
    let Some(statements) = statements else {
        return done(&source, format!("accepted version {} of {table}", list(source.accept(&table).await?)));
    };
    let verdict = source.check_change(&table, &statements, true).await?;
    if verdict.compatible {
        return done(&source, format!("that change to {table} is compatible, and needs no accepting"));
    }
    let objections: Vec<_> = verdict.objections().map(ToString::to_string).collect();
    done(&source, format!("accepted beforehand for {table}: {}", objections.join("; ")))
}

fn version(version: &Version) -> VersionView {
    let table = &version.table;
    let column = |column: &Column| ColumnView {
        name: column.name.clone(),
        sql_type: column.sql_type.clone(),
        nullable: column.nullable,
        default: column.default.as_ref().map(|default| match default {
            ColumnDefault::Constant(text) => text.clone(),
            ColumnDefault::Call => "(computed)".into(),
        }),
    };
    let since = std::time::UNIX_EPOCH + std::time::Duration::from_micros(version.time_us.max(0) as u64);
    VersionView {
        id: format!("{}:v{}", table.name, table.version),
        version: table.version,
        since: humantime::format_rfc3339_seconds(since).to_string(),
        accepted: !version.accepted.is_empty(),
        columns: table.columns.iter().map(column).collect(),
        key: table.key_names().map(str::to_owned).collect(),
    }
}

fn verdict(verdict: &Verdict) -> Value {
    let mut view = json!(verdict);
    view["stops"] = (!verdict.compatible && verdict.on_incompatible != OnIncompatible::Announce).into();
    for (index, change) in verdict.changes.iter().enumerate() {
        view["changes"][index]["text"] = change.to_string().into();
    }
    view
}
