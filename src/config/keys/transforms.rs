//! The keys of a sink's `routes`, `flat`, `merge` and `outbox`.

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::config::values::Choice;
use crate::format::debezium::{Adjustment, Deletes, Spelling};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub from: Spanned<String>,
    pub to: String,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(default, deny_unknown_fields)]
pub struct Flat {
    /// Or `rewrite`, `rewrite-with-tombstone`, `drop`.
    /// Default: `"tombstone"`, and `"rewrite"` for a sink without keys
    pub deletes: Option<Spanned<Choice<Deletes>>>,
    /// Parts of the envelope to add to the row, each as `part` or `part:name`: `["op", "source.ts_ms:committed"]`.
    /// Default: `[]`
    pub fields: Vec<Spanned<String>>,
    /// Likewise, as headers.
    /// Default: `[]`
    pub headers: Vec<Spanned<String>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// A regular expression on a table's topic.
    /// Default: required
    pub from: Spanned<String>,
    /// The topic that they share. `$1` is the first group.
    /// Default: required
    pub to: String,
    /// A field to add to each key, with the table's own topic in it.
    pub key_field: Option<String>,
    /// `{ from, to }`, to put something else in it.
    pub key_value: Option<Route>,
    /// Like the sink's `schema_names`.
    pub schema_names: Option<Choice<Adjustment>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFieldsOpt))]
#[serde(deny_unknown_fields)]
pub struct Outbox {
    /// Patterns on `schema.table`.
    /// Default: required
    pub tables: Vec<Spanned<String>>,
    /// The column for the header `id`.
    /// Default: `"id"`
    pub id: Option<String>,
    /// The column for the key.
    /// Default: `"aggregateid"`
    pub key: Option<String>,
    /// The column for the value.
    /// Default: `"payload"`
    pub payload: Option<String>,
    /// The column that chooses the topic.
    /// Default: `"aggregatetype"`
    pub route_by: Option<String>,
    /// `{}` stands for the value of `route_by`.
    /// Default: `"outbox.event.{}"`
    pub topic: Option<Spanned<String>>,
    /// `text` is the value's own bytes, `string` is how Connect's JSON converter writes it, and `json` is the document in it.
    /// Default: `"text"`
    pub key_as: Option<Choice<Spelling>>,
    /// Likewise.
    /// Default: `"text"`
    pub payload_as: Option<Choice<Spelling>>,
    /// Whether a null or empty payload is sent as a tombstone.
    /// Default: `false`
    #[serde(default)]
    pub tombstone_if_empty: bool,
    /// More columns to send as headers, each as `column` or `column:name`.
    /// Default: `[]`
    #[serde(default)]
    pub headers: Vec<Spanned<String>>,
}
