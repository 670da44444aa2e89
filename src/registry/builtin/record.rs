//! The topic's records.

use serde::Deserialize;
use serde_json::json;
use wakeline_actors::format::WireSchema;

pub const FORMAT: u64 = 1;

#[derive(Debug, PartialEq)]
pub enum Content {
    Schema(WireSchema),
    /// Of a later format, which may change what the other records mean.
    Newer(u64),
    /// Not written by wakeline.
    Foreign,
}

/// No two records share a key, so compaction removes none, and a key tells a record from any in a recreated topic.
pub fn new_key() -> String {
    let mut random = [0; 16];
    openssl::rand::rand_bytes(&mut random).expect("the system has random numbers");
    format!("{:032x}", u128::from_be_bytes(random))
}

pub fn encode(schema: &WireSchema) -> String {
    json!({ "wakeline_format": FORMAT, "subject": schema.subject, "schema": schema.text }).to_string()
}

pub fn decode(value: &[u8]) -> Content {
    #[derive(Deserialize)]
    struct Head {
        wakeline_format: u64,
    }
    #[derive(Deserialize)]
    struct Body {
        subject: String,
        schema: String,
    }
    match (serde_json::from_slice(value), serde_json::from_slice(value)) {
        (Ok(Head { wakeline_format: FORMAT }), Ok(Body { subject, schema })) => {
            Content::Schema(WireSchema { subject, text: schema })
        }
        (Ok(Head { wakeline_format }), _) if wakeline_format > FORMAT => Content::Newer(wakeline_format),
        _ => Content::Foreign,
    }
}
