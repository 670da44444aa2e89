//! Where Avro schemas get the ids that records carry. `docs/registry.md` describes both kinds.

pub mod builtin;
pub mod external;

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// Java's clients read an id as a signed number.
const MAX_ID: u32 = i32::MAX as u32;
/// Of a request or an answer. Far more than the schema of the widest table.
const MAX_BODY_BYTES: usize = 8 << 20;
/// Confluent's error code for a write to a registry in read-only mode.
const NOT_PERMITTED: u32 = 42205;
