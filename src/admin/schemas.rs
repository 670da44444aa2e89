//! `/schemas`

use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, Data, Json, Path, Query};
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_actors::model::{ColumnDefault, TableName};
use wakeline_actors::{OnIncompatible, Refusal, SourceHandle, Verdict, Version};

use super::{Admin, Answer, ApiError, list, parse, requests};

pub fn routes(app: &mut web::ServiceConfig) {
    app.route("/schemas", web::get().to(tables))
        .route("/schemas/{table}/versions", web::get().to(versions))
        .route("/schemas/{table}/diff/{old}/{new}", web::get().to(diff))
        .route("/schemas/{table}/check", web::post().to(check))
        .route("/schemas/{table}/accept", web::post().to(accept));
}

#[derive(Deserialize)]
struct Scope {
    source: Option<String>,
}

impl Admin {
    fn in_scope(&self, scope: &Scope) -> Result<Vec<&SourceHandle>, ApiError> {
        match &scope.source {
            Some(name) => Ok(vec![self.source(name)?]),
            None => Ok(self.engine.sources().iter().collect()),
        }
    }

    async fn table(&self, name: &str, scope: &Scope) -> Result<(&SourceHandle, TableName), ApiError> {
        let (mut found, mut refusal) = (Vec::new(), String::new());
        for source in self.in_scope(scope)? {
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
}

async fn tables(admin: Data<Admin>, scope: Query<Scope>) -> Answer {
    let mut tables = Vec::new();
    for source in admin.in_scope(&scope)? {
        for (table, newest) in source.schemas().await.map_err(Refusal::from)? {
            tables.push(
                json!({ "source": source.name(), "table": table.to_string(), "newest": newest.as_ref().map(version) }),
            );
        }
    }
    Ok(Json(tables.into()))
}

async fn versions(admin: Data<Admin>, name: Path<String>, scope: Query<Scope>) -> Answer {
    let (source, table) = admin.table(&name, &scope).await?;
    Ok(Json(source.versions(&table).await.map_err(Refusal::from)?.iter().map(version).collect()))
}

async fn diff(admin: Data<Admin>, path: Path<(String, String, String)>, scope: Query<Scope>) -> Answer {
    let (source, table) = admin.table(&path.0, &scope).await?;
    let versions = source.versions(&table).await.map_err(Refusal::from)?;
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

async fn check(admin: Data<Admin>, name: Path<String>, scope: Query<Scope>, body: Bytes) -> Answer {
    let (source, table) = admin.table(&name, &scope).await?;
    let requests::Migration { statements } = parse(&body)?;
    Ok(Json(verdict(&source.check_change(&table, &statements.unwrap_or_default(), false).await?)))
}

async fn accept(admin: Data<Admin>, name: Path<String>, scope: Query<Scope>, body: Bytes) -> Answer {
    let (source, table) = admin.table(&name, &scope).await?;
    let message = match parse(&body)? {
        requests::Migration { statements: None } => {
            format!("accepted version {} of {table}", list(source.accept(&table).await?))
        }
        requests::Migration { statements: Some(statements) } => match source
            .check_change(&table, &statements, true)
            .await?
        {
            verdict if verdict.compatible => format!("that change to {table} is compatible, and needs no accepting"),
            verdict => format!(
                "accepted beforehand for {table}: {}",
                verdict.objections().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            ),
        },
    };
    tracing::info!(source = source.name(), "admin: {message}");
    Ok(Json(json!({ "message": message })))
}

fn version(version: &Version) -> Value {
    let table = &version.table;
    let column = |column: &wakeline_actors::model::Column| {
        let default = column.default.as_ref().map(|default| match default {
            ColumnDefault::Constant(text) => text.as_str(),
            ColumnDefault::Call => "(computed)",
        });
        json!({ "name": column.name, "type": column.sql_type, "nullable": column.nullable, "default": default })
    };
    let since = std::time::UNIX_EPOCH + std::time::Duration::from_micros(version.time_us.max(0) as u64);
    json!({
        "id": format!("{}:v{}", table.name, table.version), "version": table.version,
        "since": humantime::format_rfc3339_seconds(since).to_string(), "accepted": !version.accepted.is_empty(),
        "columns": table.columns.iter().map(column).collect::<Vec<_>>(),
        "key": table.key.iter().map(|&key| &table.columns[key].name).collect::<Vec<_>>(),
    })
}

fn verdict(verdict: &Verdict) -> Value {
    let mut view = json!(verdict);
    view["stops"] = (!verdict.compatible && verdict.on_incompatible != OnIncompatible::Announce).into();
    for (index, change) in verdict.changes.iter().enumerate() {
        view["changes"][index]["text"] = change.to_string().into();
    }
    view
}
