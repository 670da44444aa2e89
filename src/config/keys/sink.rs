//! The keys of `[sinks.NAME]`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::config::values::{Choice, CommaList, Dotted, Size};
use crate::format::debezium::{BigintUnsigned, Binary, Decimals, Times};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Sink {
    /// `kafka`, `file` or `stdout`. See [sinks](sinks.md).
    /// Default: required
    pub r#type: Choice<SinkKind>,
    /// The source that feeds it.
    /// Default: the only one
    pub source: Option<Spanned<String>>,
    /// Topics are `<prefix>.<schema>.<table>`.
    /// Default: the source's name
    pub topic_prefix: Option<Spanned<String>>,
    /// Other names, by `schema.table` or side topic: `{ "public.orders" = "orders", "_gaps" = "alerts" }`.
    /// Default: `{}`
    pub topics: Option<Spanned<Dotted>>,
    /// Or `debezium`. See [formats](formats.md).
    /// Default: `"native"`
    #[serde(default)]
    pub format: Choice<FormatName>,
    /// Or, on Kafka, `avro`.
    /// Default: `"json"`
    pub encoding: Option<Spanned<Choice<Encoding>>>,
    /// The only one.
    /// Default: `"at-least-once"`
    #[serde(default)]
    pub delivery: Choice<Delivery>,
    /// The most that is encoded and handed to the sink at a time, from 1KiB to 16MiB. Nothing waits for a batch to fill.
    /// Default: `"128KiB"`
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
    /// Kafka. Likewise.
    /// Default: the broker's
    pub replication_factor: Option<Spanned<NonZeroU16>>,
    /// Kafka. Likewise: `{ "cleanup.policy" = "compact" }`.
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

    /// Debezium format, in JSON. Wraps each key and value in `schema` and `payload`.
    /// Default: `false`
    pub include_schema: Option<Spanned<bool>>,
    /// Debezium format. See [its options](formats.md#options).
    pub decimals: Option<Spanned<Choice<Decimals>>>,
    /// Debezium format. Likewise.
    pub times: Option<Spanned<Choice<Times>>>,
    /// Debezium format. Likewise.
    pub binary: Option<Spanned<Choice<Binary>>>,
    /// Debezium format. Or `precise`, which carries a `BIGINT UNSIGNED` above 2^63-1 under a schema.
    /// Default: `"long"`
    pub bigint_unsigned: Option<Spanned<Choice<BigintUnsigned>>>,
    /// Debezium format. Whether a delete is followed by a tombstone.
    /// Default: `true`
    pub tombstones: Option<Spanned<bool>>,
}

choices! {
    SinkKind { Kafka, File, Stdout }
    FormatName { Native, Debezium }
    Encoding { Json, Avro }
    Delivery { AtLeastOnce }
    Compression { Lz4, None, Gzip, Snappy, Zstd }
}
