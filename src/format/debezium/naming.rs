//! The names in a table's records, where Debezium's settings change them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakeline_actors::model::{Table, TableKind};

use super::{Options, SourceInfo};
use crate::format::avro::names;
use crate::format::topic::{self, Route};

/// Debezium's `schema.name.adjustment.mode` and `field.name.adjustment.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Adjustment {
    Avro,
    AvroUnicode,
}

impl Adjustment {
    fn apply(self, name: &str, keeps_dots: bool) -> String {
        let mut adjusted = String::new();
        for (index, unit) in name.encode_utf16().enumerate() {
            let character = char::from_u32(unit.into()).unwrap_or_default();
            let may_follow = character.is_ascii_digit() || (keeps_dots && character == '.');
            match self {
                _ if character.is_ascii_alphabetic() || (index > 0 && may_follow) => adjusted.push(character),
                Self::Avro => adjusted.extend(['_'].into_iter().chain(Some(character).filter(char::is_ascii_digit))),
                Self::AvroUnicode => adjusted += &format!("_u{unit:04x}"),
            }
        }
        adjusted
    }
}

/// Debezium's `ByLogicalTableRouter`: several tables under one topic and one schema name.
#[derive(Clone, Debug)]
pub struct Merge {
    pub route: Route,
    /// Added to each key, with the table's own topic as its value, so that two tables never share a key.
    pub key_field: Option<String>,
    pub key_value: Option<Route>,
    pub schema_names: Option<Adjustment>,
}

pub struct Naming {
    pub namespace: String,
    /// Its name and value.
    pub key_field: Option<(String, String)>,
    field_names: Option<Adjustment>,
    is_avro: bool,
}

impl Naming {
    pub fn new(table: &Table, options: &Options, origin: &SourceInfo, is_avro: bool) -> Self {
        let (own_topic, is_rows) = (topic::usual(&origin.name, &table.name), table.kind == TableKind::Rows);
        let merged =
            options.merge.as_ref().filter(|_| is_rows).and_then(|merge| Some((merge, merge.route.apply(&own_topic)?)));
        let (topic, adjustment) =
            merged.as_ref().map_or((&own_topic, options.schema_names), |(merge, topic)| (topic, merge.schema_names));
        let namespace = match adjustment {
            Some(adjustment) => adjustment.apply(topic, true),
            None if !is_avro => topic.clone(),
            None if merged.is_some() => topic.split('.').map(names::escape).collect::<Vec<_>>().join("."),
            None => names::namespace(&origin.name, &table.name),
        };
        let key_field = merged.filter(|_| !table.key.is_empty()).and_then(|(merge, _)| {
            let value = merge.key_value.as_ref().and_then(|route| route.apply(&own_topic));
            Some((merge.key_field.clone()?, value.unwrap_or(own_topic)))
        });
        Self { namespace, key_field, field_names: options.field_names.filter(|_| is_rows), is_avro }
    }

    pub fn column(&self, name: &str) -> String {
        self.field_names.map_or_else(|| self.added(name), |adjustment| adjustment.apply(name, false))
    }

    /// A field that a transform adds.
    pub fn added(&self, name: &str) -> String {
        if self.is_avro { names::escape(name) } else { name.to_owned() }
    }
}

/// The table with its columns named as JSON has them.
pub fn in_json(table: &Arc<Table>, options: &Options) -> Arc<Table> {
    renamed(table, options).map_or_else(|| table.clone(), Arc::new)
}

/// `None` if its columns keep their names.
pub fn renamed(table: &Table, options: &Options) -> Option<Table> {
    let adjustment = options.field_names.filter(|_| table.kind == TableKind::Rows)?;
    let mut table = table.clone();
    table.columns.iter_mut().for_each(|column| column.name = adjustment.apply(&column.name, false));
    Some(table)
}
