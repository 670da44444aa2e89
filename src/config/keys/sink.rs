//! The keys of `[sinks.NAME]`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::transforms::{Flat, Merge, Outbox, Route};
use crate::config::values::{Choice, CommaList, Dotted, Secret, Size, Time};
use crate::format::debezium::{Adjustment, BigintUnsigned, Binary, Decimals, Times};
use crate::format::feldera::Values;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Sink {
    /// `kafka`, `nats`, `feldera`, `http`, `file` or `stdout`. See [sinks](sinks.md).
    /// Default: required
    pub r#type: Choice<SinkKind>,
    /// The source that feeds it.
    /// Default: the only one
    pub source: Option<Spanned<String>>,
    /// Topics are `<prefix>.<schema>.<table>`. NATS's subjects add the operation.
    /// Default: the source's name
    pub topic_prefix: Option<Spanned<String>>,
    /// Kafka and file. Other names, by `schema.table` or side topic: `{ "public.orders" = "orders", "_gaps" = "alerts" }`.
    /// Default: `{}`
    pub topics: Option<Spanned<Dotted>>,
    /// Kafka and file. [Renames topics](shaping.md#routes): `[{ from = 'shop\.public\.(.*)', to = "$1" }]`.
    /// Default: `[]`
    pub routes: Option<Spanned<Vec<Route>>>,
    /// Or `debezium`, `feldera`, `pgoutput`, `text`. See [formats](formats.md). A Feldera sink has only `feldera`.
    /// Default: `"native"`
    pub format: Option<Spanned<Choice<FormatName>>>,
    /// Or, on Kafka, `avro`.
    /// Default: `"json"`
    pub encoding: Option<Spanned<Choice<Encoding>>>,
    /// Or, for Kafka and files, [`exactly-once`](exactly-once.md).
    /// Default: `"at-least-once"`
    pub delivery: Option<Spanned<Choice<Delivery>>>,
    /// Exactly-once. A source transaction whose records pass this size is split over several commits.
    /// Default: `"1GiB"`
    pub max_transaction_size: Option<Spanned<Size>>,
    /// Exactly-once on Kafka. The topic that holds the sink's state, and its transactional id.
    /// Default: `"_wakeline.<source>.<sink>"`, and `.<topic_prefix>` if that is set
    pub state_topic: Option<Spanned<String>>,
    /// The most that is encoded and handed to the sink at a time, from 1KiB to 16MiB. Nothing waits for a batch to fill.
    /// Default: `"128KiB"`, and `"1MiB"` for Feldera
    pub batch_size: Option<Spanned<Size>>,

    /// File. Where to append.
    /// Default: required
    pub path: Option<Spanned<PathBuf>>,

    /// Kafka. `"host:9092,host:9092"`, or a list.
    /// Default: required
    pub brokers: Option<Spanned<CommaList>>,
    /// Kafka. For topics that wakeline creates.
    /// Default: the broker's
    pub partitions: Option<Spanned<NonZeroU16>>,
    /// Kafka and NATS. For topics and streams that wakeline creates.
    /// Default: the broker's, and `1` for NATS
    pub replication_factor: Option<Spanned<NonZeroU16>>,
    /// Kafka. For topics that wakeline creates: `{ "cleanup.policy" = "compact" }`.
    /// Default: `{}`
    pub topic_config: Option<Spanned<Dotted>>,
    /// Kafka. Or `none`, `gzip`, `snappy`, `zstd`.
    /// Default: `"lz4"`
    pub compression: Option<Spanned<Choice<Compression>>>,
    /// Kafka. Needed only where wakeline may not read a topic's `max.message.bytes`.
    /// Default: the topic's
    pub max_record_size: Option<Spanned<Size>>,
    /// Kafka. Passed to librdkafka. Those that would break a guarantee are refused.
    /// Default: `{}`
    pub properties: Option<Spanned<Dotted>>,
    /// Kafka. A program that prints an [OAUTHBEARER token](managed.md#kafka), as a list of words.
    pub oauth_token_command: Option<Spanned<crate::config::values::CommandLine>>,
    /// Kafka. Watches [consumers' lag](monitoring.md#consumer-lag). Its keys end this table.
    pub backpressure: Option<Spanned<super::Backpressure>>,

    /// NATS, Feldera and HTTP. The server's address. NATS takes several, with commas between them.
    /// Default: required
    pub url: Option<Spanned<Secret>>,
    /// NATS, Feldera and HTTP. The authorities to trust, as PEM.
    /// Default: the system's
    pub ca_file: Option<Spanned<PathBuf>>,
    /// NATS, Feldera and HTTP. How long to wait for an answer before trying again.
    /// Default: `"30s"`, and `"10s"` for NATS
    pub timeout: Option<Spanned<Time>>,

    /// NATS. The JetStream stream, created if absent.
    /// Default: the prefix, with `_` for each dot
    pub stream: Option<Spanned<String>>,
    /// NATS. With `password`. Both override the URL's.
    pub username: Option<Spanned<Secret>>,
    /// NATS. With `username`.
    pub password: Option<Spanned<Secret>>,
    /// NATS. Or a token.
    pub token: Option<Spanned<Secret>>,
    /// NATS. Or a `.creds` file, or a file that holds an NKey's seed.
    pub credentials_file: Option<Spanned<PathBuf>>,
    /// NATS. A client certificate, as PEM.
    pub cert_file: Option<Spanned<PathBuf>>,
    /// NATS. Its private key, as PEM.
    pub key_file: Option<Spanned<PathBuf>>,

    /// Feldera. The pipeline's name.
    /// Default: required
    pub pipeline: Option<Spanned<String>>,
    /// Feldera. Sent as a bearer token.
    pub api_key: Option<Spanned<Secret>>,
    /// Feldera. Its tables' names, by `schema.table`: `{ "public.orders" = "orders" }`.
    /// Default: `<schema>_<table>`
    pub table_names: Option<Spanned<Dotted>>,
    /// Feldera. Feeds only these of its tables.
    /// Default: all
    pub only_tables: Option<Spanned<Vec<String>>>,

    /// HTTP. [Signs](webhooks.md#signature) each request.
    pub secret: Option<Spanned<Secret>>,
    /// HTTP. Added to each request: `{ Authorization = "Bearer ${TOKEN}" }`.
    /// Default: `{}`
    pub headers: Option<Spanned<BTreeMap<String, Secret>>>,

    /// Feldera format. Or `text`, which writes every value as the database's text.
    /// Default: `"typed"`
    pub values: Option<Spanned<Choice<Values>>>,
    /// Pgoutput format. Indents each value, over several lines.
    /// Default: `false`
    pub pretty: Option<Spanned<bool>>,

    /// Debezium format, in JSON. Wraps each key and value in `schema` and `payload`.
    /// Default: `false`
    pub include_schema: Option<Spanned<bool>>,
    /// Debezium format, in JSON. The same for keys alone.
    /// Default: `include_schema`
    pub include_key_schema: Option<Spanned<bool>>,
    /// Debezium format. `avro` or `avro-unicode`, as in Debezium's `schema.name.adjustment.mode`.
    pub schema_names: Option<Spanned<Choice<Adjustment>>>,
    /// Debezium format. Likewise, as in `field.name.adjustment.mode`.
    pub field_names: Option<Spanned<Choice<Adjustment>>>,
    /// Debezium format. See [its options](formats.md#options).
    /// Default: `"precise"`
    pub decimals: Option<Spanned<Choice<Decimals>>>,
    /// Debezium format. Likewise.
    /// Default: `"adaptive"`
    pub times: Option<Spanned<Choice<Times>>>,
    /// Debezium format. Likewise.
    /// Default: `"bytes"`
    pub binary: Option<Spanned<Choice<Binary>>>,
    /// Debezium format. Or `precise`, which carries a `BIGINT UNSIGNED` above 2^63-1 under a schema.
    /// Default: `"long"`
    pub bigint_unsigned: Option<Spanned<Choice<BigintUnsigned>>>,
    /// Debezium format. Whether a delete is followed by a tombstone.
    /// Default: `true`
    pub tombstones: Option<Spanned<bool>>,
    /// Debezium format, Kafka and file. Sends [BEGIN and END](shaping.md#side-topics) of each transaction.
    /// Default: `false`
    pub transaction_metadata: Option<Spanned<bool>>,
    /// Debezium format, Kafka and file. The time between heartbeats, like `"10s"`.
    pub heartbeat: Option<Spanned<Time>>,
    /// Debezium format, Kafka and file. Sends MySQL's DDL to the topic `<prefix>`.
    /// Default: `false`
    pub ddl_topic: Option<Spanned<bool>>,
    /// Debezium format. Sends the [flat row](shaping.md#the-flat-row). `flat = {}` is enough.
    pub flat: Option<Spanned<Flat>>,
    /// Debezium format, Kafka and file. [Merges tables](shaping.md#merged-tables) into one topic.
    pub merge: Option<Spanned<Merge>>,
    /// Debezium format in JSON, Kafka and file. Sends an [outbox's](shaping.md#the-outbox) rows as messages.
    pub outbox: Option<Spanned<Outbox>>,
}

choices! {
    SinkKind { Kafka, Nats, Feldera, Http, File, Stdout }
    FormatName { Native, Debezium, Feldera, Pgoutput, Text }
    Encoding { Json, Avro }
    Delivery { AtLeastOnce, ExactlyOnce }
    Compression { Lz4, None, Gzip, Snappy, Zstd }
}
