//! The keys of `[sources.NAME]`.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use wakeline_actors::{Compatibility, GapPolicy, OnIncompatible};

use crate::config::values::{Choice, CommandLine, Secret, Size};
use crate::shaping::HashMethod;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A [connection string](postgres.md#connection-strings), a [`mysql://` or `mariadb://` URL](mysql.md#the-url), or
    /// `amp://host:port` (`amps://` for TLS) for [Amp](amp.md).
    /// Default: required
    pub url: Spanned<Secret>,
    /// Overrides the URL's.
    pub password: Option<Spanned<Secret>>,
    /// A file that holds the password.
    pub password_file: Option<Spanned<PathBuf>>,
    /// A program that prints the password, run at each connect: `["aws", "rds", …]`. See
    /// [managed services](managed.md).
    pub password_command: Option<Spanned<CommandLine>>,
    /// Patterns on `schema.table`: globs (`*`, `?`), or [regular expressions](shaping.md#patterns) between slashes.
    /// Default: an existing publication's, else all
    pub tables: Option<Spanned<Vec<String>>>,
    /// Patterns likewise.
    /// Default: `[]`
    #[serde(default)]
    pub exclude_tables: Vec<Spanned<String>>,
    /// Patterns on the schema's name, or in MySQL the database's. A table must pass these too.
    /// Default: all
    pub schemas: Option<Spanned<Vec<String>>>,
    /// Patterns likewise.
    /// Default: `[]`
    #[serde(default)]
    pub exclude_schemas: Vec<Spanned<String>>,
    /// With empty state, where to [take over](migration.md) from another reader. `"slot"` halts unless the `slot`
    /// exists. For MySQL it is a position like `"binlog.000042:157"`.
    pub start_at: Option<Spanned<String>>,
    /// Sends each table's existing rows to each sink that has not had them. Or `never`.
    /// Default: `"initial"`
    pub snapshot: Option<Spanned<Choice<Snapshot>>>,
    /// Connections that read at once, within and across tables. At most 64.
    /// Default: `2`
    pub snapshot_threads: Option<Spanned<NonZeroU16>>,
    /// Rows a second, over all threads.
    pub snapshot_rate: Option<Spanned<NonZeroU64>>,
    /// Or `resnapshot`, `continue`. See [gaps](postgres.md#gaps).
    /// Default: `"halt"`
    pub on_gap: Option<Spanned<Choice<GapPolicy>>>,
    /// Or `forward`, `full`, `none`. See [schema versions](schemas.md#compatibility).
    /// Default: `"backward"`
    #[serde(default)]
    pub compatibility: Choice<Compatibility>,
    /// The same, by pattern: `{ "public.logs_*" = "none" }`.
    /// Default: `{}`
    #[serde(default)]
    pub table_compatibility: BTreeMap<Spanned<String>, Choice<Compatibility>>,
    /// Or `announce`, `halt`.
    /// Default: `"hold"`
    #[serde(default)]
    pub on_incompatible: Choice<OnIncompatible>,
    /// Past this, or half of the server's own limit if that is less, a blocked sink [spools](operations.md#the-spool).
    /// Default: `"4GiB"`
    pub max_retained_log: Option<Size>,
    /// Of `insert`, `update`, `delete`, `truncate`. Skipped events are counted.
    /// Default: `[]`
    #[serde(default)]
    pub skip_operations: Vec<Choice<Skippable>>,
    /// More of them, by pattern: `{ "public.logs" = ["delete"] }`.
    /// Default: `{}`
    pub table_skip_operations: Option<Spanned<ByPattern<Vec<Choice<Skippable>>>>>,
    /// Other [key columns](shaping.md#keys), by pattern: `{ "public.orders" = ["customer", "number"] }`.
    /// Default: `{}`
    pub table_keys: Option<Spanned<ByPattern<Vec<String>>>>,
    /// [Hides columns](shaping.md#columns) from every sink. Its keys end this table.
    pub columns: Option<Spanned<Columns>>,

    /// PostgreSQL. Created if absent. With empty state, an existing slot is resumed where it stands.
    /// Default: `wakeline_NAME`
    pub slot: Option<Spanned<String>>,
    /// PostgreSQL. Created if absent.
    /// Default: `wakeline_NAME`
    pub publication: Option<Spanned<String>>,
    /// PostgreSQL 17 and later. Makes the slot a [failover slot](postgres.md#failover).
    /// Default: `true`
    pub failover: Option<Spanned<bool>>,
    /// PostgreSQL. Or `mark`. See [unchanged large values](formats.md#unchanged-large-values).
    /// Default: `"fetch"`
    pub unchanged_toast: Option<Spanned<Choice<UnchangedToast>>>,
    /// PostgreSQL. `full` sets `REPLICA IDENTITY FULL` on the captured tables, for whole before images.
    /// Default: `"keep"`
    pub replica_identity: Option<Spanned<Choice<ReplicaIdentity>>>,
    /// PostgreSQL. Sends [`pg_logical_emit_message`](formats.md#messages) to `<prefix>.message`.
    /// Default: `false`
    pub messages: Option<Spanned<bool>>,
    /// PostgreSQL. `off` disables [paced reading](architecture.md#speed).
    /// Default: `"auto"`
    pub pacing: Option<Spanned<Choice<Pacing>>>,

    /// Amp. The streaming SQL. It cannot change while the source has state, nor can `table` or `key`.
    /// Default: required
    pub query: Option<Spanned<String>>,
    /// Amp. The name that the query's rows go by, as `name` or `schema.name`.
    /// Default: required
    pub table: Option<Spanned<String>>,
    /// Amp. The columns that tell its rows apart.
    /// Default: none
    pub key: Option<Spanned<Vec<String>>>,
    /// Amp. A bearer token.
    pub token: Option<Spanned<Secret>>,
    /// Amp. A [reorganisation](amp.md#reorganisations) of up to this many blocks can be undone.
    /// Default: `128`
    pub retention: Option<Spanned<u64>>,
    /// Amp. The authorities to trust for `amps://`, as PEM.
    /// Default: the system's
    pub ca_file: Option<Spanned<PathBuf>>,
}

pub type ByPattern<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    /// Patterns on `schema.table.column`. Other columns are left out, in every table.
    /// Default: all
    pub include: Option<Vec<Spanned<String>>>,
    /// Patterns likewise.
    /// Default: `[]`
    pub exclude: Vec<Spanned<String>>,
    /// By pattern, how many asterisks take the value's place.
    /// Default: `{}`
    pub mask: ByPattern<u16>,
    /// By pattern, how many characters or bytes are kept.
    /// Default: `{}`
    pub truncate: ByPattern<u32>,
    /// By pattern, the secret key of its hash.
    /// Default: `{}`
    pub hash: ByPattern<Secret>,
    /// Or `debezium-v1`, `debezium-v2`, which give the hashes of Debezium's `column.mask.hash`.
    /// Default: `"hmac"`
    pub hash_method: Choice<HashMethod>,
    /// Or `sha512`, `sha384`, `sha224`, `sha1`, `md5`.
    /// Default: `"sha256"`
    pub hash_algorithm: Choice<HashAlgorithm>,
    /// Patterns of columns that are no hidden column under a [new name](shaping.md#renamed-columns).
    /// Default: `[]`
    pub reveal: Vec<Spanned<String>>,
}

choices! {
    HashAlgorithm { Sha256, Sha512, Sha384, Sha224, Sha1, Md5 }
    Snapshot { Initial, Never }
    UnchangedToast { Fetch, Mark }
    ReplicaIdentity { Keep, Full }
    Skippable { Insert, Update, Delete, Truncate }
    Pacing { Auto, Off }
}
