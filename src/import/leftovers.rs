//! The properties that have no key of ours.

use super::{Database, Import};

/// They change the output, unless they have one of these values.
const ONLY: &[(&str, &[&str])] = &[
    ("interval.handling.mode", &["numeric"]),
    ("hstore.handling.mode", &["json"]),
    ("money.fraction.digits", &["2"]),
    ("include.unknown.datatypes", &["false"]),
    ("include.query", &["false"]),
    ("include.schema.comments", &["false"]),
    ("skip.messages.without.change", &["false"]),
    ("unavailable.value.placeholder", &["__debezium_unavailable_value"]),
    ("toasted.value.placeholder", &["__debezium_unavailable_value"]),
    ("source.struct.version", &["v2"]),
    ("table.ignore.builtin", &["true"]),
    ("topic.delimiter", &["."]),
    ("header.converter", &["org.apache.kafka.connect.storage.SimpleHeaderConverter"]),
    ("publish.via.partition.root", &["false", "true"]),
];

/// They change the output, whatever their value.
const REFUSED: &[(&str, &str)] = &[
    ("converters", "wakeline has no custom converters"),
    ("post.processors", "wakeline has no post-processors. It fetches unchanged large values by itself"),
    ("message.prefix.include.list", "wakeline sends all messages or none"),
    ("gtid.source.includes", "wakeline sends the transactions of every server"),
    ("gtid.source.excludes", "wakeline sends the transactions of every server"),
    ("slot.stream.params", "wakeline passes the plug-in no options"),
    ("sourceinfo.struct.maker", "wakeline writes Debezium's own `source`"),
    ("transaction.metadata.factory", "wakeline writes Debezium's own transaction metadata"),
];

/// By the start of their names.
const IGNORED: &[(&str, &str)] = &[
    ("tasks.max", "one task reads a log"),
    ("schema.history. database.history", "table versions are kept in `state_dir`"),
    ("offset. provide. internal. connector.adapter config.providers", "it is for Connect or Debezium itself"),
    (
        "snapshot. incremental. read.only min.row.count",
        "there is no new snapshot; `wakeline snapshot` takes one with no lock",
    ),
    ("signal. notification.", "`wakeline snapshot` and `wakeline status` replace signals and notifications"),
    ("heartbeat.action.query", "an idle slot moves on by itself, and wakeline writes nothing to the database"),
    ("publication.autocreate.mode replica.identity.", "the publication and the tables are used as they are"),
    ("database.server.id", "wakeline picks one that no other reader has"),
    ("database. driver. connect. keepalive", "it is for the JDBC driver"),
    (
        "errors. retriable. event. inconsistent. slot.max. slot.retry. restart.",
        "faults are retried for ever, and nothing is skipped",
    ),
    ("flush.lsn. lsn.flush.", "the slot is confirmed once Kafka has the changes"),
    ("extended.headers.", "the __debezium.context headers are not sent"),
    ("enable.time.adjuster", "years are sent as the database has them"),
    (
        "max. poll. status. xmin. binlog. query.fetch. custom.metric. schema.refresh. topic.cache. streaming.",
        "it is tuning",
    ),
    ("include.schema.changes", "PostgreSQL's connector has no such topic"),
    ("header.converter.", "it does not bear on this converter's output"),
];

impl Import {
    pub(super) fn leftovers(&mut self) {
        let properties = &mut self.properties;
        let naming = match self.database {
            Database::Postgres => "io.debezium.schema.SchemaTopicNamingStrategy",
            _ => "io.debezium.schema.DefaultTopicNamingStrategy",
        };
        properties.take_choice("topic.naming.strategy", &[naming]);
        for (key, values) in ONLY {
            properties.take_choice(key, values);
        }
        for (key, why) in REFUSED {
            if properties.take_raw(key).is_some() {
                properties.refuse(key, why);
            }
        }
        for (starts, why) in IGNORED {
            starts.split(' ').for_each(|start| properties.ignore_under(start, why));
        }
        for key in properties.keys_under("") {
            // The rest of a hash's key is its salt.
            let lower = key.to_ascii_lowercase();
            let shown = key[..lower.find("salt").unwrap_or(key.len())].to_owned();
            let is_set = properties.take_raw(&key).is_some();
            if is_set && (lower.starts_with("column.") || lower.starts_with("field.")) {
                properties.refuse(&shown, "it is not understood, and may be meant to hide a column");
            } else {
                properties.ignore(&shown, "it is not known, or not for this database");
            }
        }
    }
}
