//! A sink's `format`, and the keys that go with it.

use wakeline_actors::format::Format;

use super::{Abilities, SinkConfig, transforms};
use crate::check::{Finding, Severity, TableKey};
use crate::config::keys::sink::{FormatName, Sink, SinkKind};
use crate::config::parse::Mistake;
use crate::config::{SourceConfig, value};
use crate::format::avro::{DebeziumAvro, NativeAvro};
use crate::format::debezium::{self, Debezium, SourceInfo};
use crate::format::feldera::{Feldera, Values};
use crate::format::layout::Layout;
use crate::format::native::Native;
use crate::format::pgoutput::{Pgoutput, Style};

pub enum FormatConfig {
    Native,
    Debezium(Box<debezium::Options>),
    Feldera(Values),
    Pgoutput(Style),
}

impl FormatConfig {
    pub fn resolve(section: &Sink, is_avro: bool) -> Result<Self, Mistake> {
        let kind = section.r#type.0;
        let usual = if kind == SinkKind::Feldera { FormatName::Feldera } else { FormatName::Native };
        let name = value(&section.format).map_or(usual, |name| name.0);
        let Abilities { needs_json, has_topics, .. } = kind.abilities();
        only_if!(section, name == FormatName::Debezium, "format = \"debezium\"": include_schema decimals times binary bigint_unsigned tombstones
            include_key_schema schema_names field_names transaction_metadata heartbeat ddl_topic flat merge outbox);
        only_if!(section, has_topics, "type = \"kafka\" or \"file\"": routes transaction_metadata heartbeat ddl_topic merge outbox);
        only_if!(section, name == FormatName::Feldera, "format = \"feldera\"": values);
        only_if!(section, name == FormatName::Pgoutput, "format = \"pgoutput\"": pretty);
        only_if!(section, kind != SinkKind::File, "a sink that is not a file, which has one record a line": pretty);
        if let Some(format) = &section.format {
            let objection = match name {
                _ if kind == SinkKind::Feldera && name != usual => Some("a Feldera sink has only format = \"feldera\""),
                FormatName::Native | FormatName::Debezium => None,
                _ if is_avro => Some("only the formats native and debezium have encoding = \"avro\""),
                FormatName::Text if needs_json => Some("this sink writes JSON, which format = \"text\" is not"),
                _ => None,
            };
            objection.map_or(Ok(()), |text| Err(Mistake::at(format, text)))?;
        }
        Ok(match name {
            FormatName::Native => Self::Native,
            FormatName::Debezium => Self::Debezium(Box::new(debezium::Options {
                include_schema: value(&section.include_schema).unwrap_or(false),
                decimals: value(&section.decimals).unwrap_or_default().0,
                times: value(&section.times).unwrap_or_default().0,
                binary: value(&section.binary).unwrap_or_default().0,
                tombstones: value(&section.tombstones).unwrap_or(true),
                bigint_unsigned: value(&section.bigint_unsigned).unwrap_or_default().0,
                include_key_schema: value(&section.include_key_schema),
                schema_names: value(&section.schema_names).map(|choice| choice.0),
                field_names: value(&section.field_names).map(|choice| choice.0),
                transaction_metadata: value(&section.transaction_metadata).unwrap_or(false),
                flat: section.flat.as_ref().map(|keys| transforms::flat(keys.get_ref(), has_topics)).transpose()?,
                merge: section.merge.as_ref().map(|keys| transforms::merge(keys.get_ref())).transpose()?,
                outbox: section
                    .outbox
                    .as_ref()
                    .map(|keys| transforms::outbox(keys.get_ref(), transforms::routes(&section.routes)?))
                    .transpose()?,
                ..Default::default()
            })),
            FormatName::Feldera => Self::Feldera(value(&section.values).unwrap_or_default().0),
            FormatName::Pgoutput if value(&section.pretty) == Some(true) => Self::Pgoutput(Style::PrettyJson),
            FormatName::Pgoutput => Self::Pgoutput(Style::Json),
            FormatName::Text => Self::Pgoutput(Style::Text),
        })
    }

    pub fn debezium(&self) -> Option<&debezium::Options> {
        if let Self::Debezium(options) = self { Some(options) } else { None }
    }

    /// Whether a snapshot's row is just an insert in it, and a changed key just an update.
    pub fn writes_rows(&self) -> bool {
        matches!(self, Self::Feldera(_) | Self::Pgoutput(_))
    }

    pub fn build(&self, sink: &SinkConfig, source: &SourceConfig, layout: Layout) -> Box<dyn Format> {
        let origin = SourceInfo {
            connector: source.upstream.connector(),
            name: sink.topics.prefix.clone(),
            database: source.upstream.database().to_owned(),
        };
        let chosen_keys = source.shapes.iter().flat_map(|shapes| shapes.keys.iter()).map(|(tables, _)| tables.clone());
        let for_source =
            |options: &debezium::Options| debezium::Options { chosen_keys: chosen_keys.collect(), ..options.clone() };
        match self {
            Self::Native if sink.is_avro => Box::new(NativeAvro::new(&sink.topics.prefix)),
            Self::Native => Box::new(Native::new(sink.destination.downstream().has_partitions())),
            Self::Debezium(options) if sink.is_avro => Box::new(DebeziumAvro::new(for_source(options), origin)),
            Self::Debezium(options) => Box::new(Debezium::new(for_source(options), origin)),
            Self::Feldera(values) => Box::new(Feldera::new(*values, layout, sink.starts_empty)),
            Self::Pgoutput(style) => Box::new(Pgoutput { style: *style, layout }),
        }
    }

    pub fn check<'a>(&self, tables: impl Iterator<Item = &'a TableKey>) -> Vec<Finding> {
        let note = |table: &TableKey| {
            Severity::Note.finding(format!(
                "deletes of {} carry only its key, so its Feldera table needs the primary key ({}). \
                 REPLICA IDENTITY FULL would give whole rows",
                table.name,
                table.columns.join(", ")
            ))
        };
        let keyed = tables.filter(|table| !table.whole_before && !table.columns.is_empty());
        keyed.filter(|_| matches!(self, Self::Feldera(_))).map(note).collect()
    }
}
