//! Debezium's side topics: transactions, heartbeats and DDL. Their records are few or small, so each is built as a
//! value and then written by its schema.

mod ddl;

use std::marker::PhantomData;

use serde_json::{Value, json};
use wakeline_actors::format::{Encoder, Placement, Record, Records, Undeliverable};
use wakeline_actors::model::{Cell, Event, Operation, Table, TableKind};

use super::connect::{Kind, Schema};
use super::converter::Converter;
use super::{SourceInfo, java, transaction};
use crate::format::json;

/// The key's and the value's, if the table is one of these streams.
pub fn schemas(table: &Table, origin: &SourceInfo) -> Option<[Schema; 2]> {
    let common = |name: &str, fields: Vec<(&str, Schema)>| {
        Kind::structure(fields).logical(format!("io.debezium.connector.common.{name}")).required()
    };
    let (text, time) = (|name| (name, Kind::String.required()), ("ts_ms", Kind::Int64.required()));
    match table.kind {
        TableKind::Heartbeats => {
            Some([common("ServerNameKey", vec![text("serverName")]), common("Heartbeat", vec![time])])
        }
        TableKind::Transactions => {
            let count = Kind::structure([text("data_collection"), ("event_count", Kind::Int64.required())]);
            let counts = ("data_collections", Kind::Array(Box::new(count.logical("event.collection"))).optional());
            let value = vec![text("status"), text("id"), ("event_count", Kind::Int64.optional()), counts, time];
            Some([common("TransactionMetadataKey", vec![text("id")]), common("TransactionMetadataValue", value)])
        }
        TableKind::Statements => Some(ddl::schemas(origin)),
        _ => None,
    }
}

/// What the converter puts before and after a key or a value.
pub type Frame = (Vec<u8>, &'static str);

pub struct SideEncoder<C> {
    origin: SourceInfo,
    schemas: [Schema; 2],
    frames: [Frame; 2],
    converter: PhantomData<C>,
}

impl<C: Converter> SideEncoder<C> {
    pub fn new(origin: &SourceInfo, schemas: [Schema; 2], frames: [Frame; 2]) -> Self {
        Self { origin: origin.clone(), schemas, frames, converter: PhantomData }
    }

    fn record(&self, event: Event, now_us: i64) -> [Value; 2] {
        match event.table().kind {
            TableKind::Heartbeats => [json!({"serverName": self.origin.name}), json!({"ts_ms": now_us / 1000})],
            TableKind::Statements => ddl::record(event, &self.origin, now_us),
            _ => {
                let (id, time) = (transaction::id(event.transaction()), event.transaction().commit_time_us / 1000);
                let status = if event.operation() == Operation::Begin { "BEGIN" } else { "END" };
                let mut value = json!({"status": status, "id": id, "ts_ms": time});
                if let Some(counts) =
                    text(event, 0).and_then(|text| serde_json::from_str::<Vec<(String, u64)>>(text).ok())
                {
                    value["event_count"] = counts.iter().map(|(_, count)| *count).fold(0, u64::saturating_add).into();
                    let entry = |(table, count)| json!({"data_collection": table, "event_count": count});
                    value["data_collections"] = counts.into_iter().map(entry).collect();
                }
                [json!({"id": id}), value]
            }
        }
    }
}

fn text(event: Event<'_>, column: usize) -> Option<&str> {
    let Cell::Value(text) = event.after()?.cell(column) else { return None };
    str::from_utf8(text).ok()
}

impl<C: Converter> Encoder for SideEncoder<C> {
    fn encode(&mut self, event: Event<'_>, out: &mut Records) -> Result<(), Undeliverable> {
        let record = self.record(event, out.now_us);
        let [key, value] = [0, 1].map(|part| {
            let (start, (opening, closing)) = (out.bytes.len(), &self.frames[part]);
            out.bytes.extend_from_slice(opening);
            write::<C>(&mut out.bytes, &self.schemas[part], &record[part]);
            out.bytes.extend_from_slice(closing.as_bytes());
            if !C::IS_TYPED {
                java::escape_supplementary_characters(&mut out.bytes, start);
            }
            Some(start..out.bytes.len())
        });
        let placement = if event.table().kind == TableKind::Transactions { Placement::ByKey } else { Placement::First };
        out.records.push(Record { key, value, headers: 0..0, placement });
        Ok(())
    }
}

fn write<C: Converter>(out: &mut Vec<u8>, schema: &Schema, value: &Value) {
    match (schema.optional, &schema.default) {
        (true, None) => {
            return C::optional(out, Some(value).filter(|value| !value.is_null()), |out, value| {
                write_present::<C>(out, schema, value)
            });
        }
        (true, Some(_)) => C::before_defaulted(out),
        (false, _) => {}
    }
    write_present::<C>(out, schema, value);
}

fn write_present<C: Converter>(out: &mut Vec<u8>, schema: &Schema, value: &Value) {
    match &schema.kind {
        Kind::Struct(fields) => {
            for (index, (name, field)) in fields.iter().enumerate() {
                C::punctuation(out, &format!("{}{}:", if index == 0 { '{' } else { ',' }, json::string(name)));
                write::<C>(out, field, &value[name]);
            }
            C::punctuation(out, "}");
        }
        Kind::Array(items) => {
            let encode = |item| {
                let mut encoded = Vec::new();
                write_present::<C>(&mut encoded, items, item);
                encoded
            };
            C::array(out, &value.as_array().into_iter().flatten().map(encode).collect::<Vec<_>>(), items.optional);
        }
        Kind::Boolean => C::boolean(out, value == true),
        Kind::String => C::string(out, value.as_str().unwrap_or_default().as_bytes()),
        _ => C::integer(out, value.as_i64().unwrap_or_default()),
    }
}
