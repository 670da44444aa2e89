//! Checks what reached the topic.

use std::time::Duration;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use serde::Deserialize;
use wakeline_services::{Kafka, wait_until};

use crate::contender::{Contender, Turn};

pub const SECONDS_PER_DAY: f64 = 86_400.0;
/// A zero and the schema's id.
const AVRO_FRAME_BYTES: usize = 5;

pub struct Order {
    pub id: u64,
    /// In seconds since midnight UTC.
    pub created_at: f64,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(borrow, alias = "afterImage")]
    after: JsonOrder<'a>,
}

#[derive(Deserialize)]
struct JsonOrder<'a> {
    id: u64,
    created_at: &'a str,
}

/// Reads both the debezium and the native format.
pub enum Decoder {
    Json,
    Avro(Box<GenericDatumReader<'static>>),
}

impl Decoder {
    /// For Avro it waits for the schema, which is served only while wakeline runs.
    pub fn of(turn: &Turn) -> Self {
        let Some(registry) = &turn.registry else { return Self::Json };
        let url = format!("http://{registry}/subjects/{}-value/versions/latest/schema", turn.topic());
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let text = wait_until("the schema is registered", Duration::from_secs(90), || {
            agent.get(&url).call().ok()?.body_mut().read_to_string().ok()
        });
        // The reader borrows it, and there is one for a turn.
        let schema = Box::leak(Box::new(Schema::parse_str(&text).expect("the registry gave no schema")));
        Self::Avro(Box::new(GenericDatumReader::builder(schema).build().expect("the schema is incomplete")))
    }

    pub fn order(&self, value: Option<&[u8]>) -> Order {
        let value = value.unwrap_or_default();
        let order = match self {
            Self::Json => serde_json::from_slice(value)
                .ok()
                .map(|JsonEvent { after }| Order { id: after.id, created_at: time_of_day(after.created_at) }),
            Self::Avro(reader) => avro_order(reader, value),
        };
        order.unwrap_or_else(|| panic!("a record holds no order: {}", value.escape_ascii()))
    }
}

fn avro_order(reader: &GenericDatumReader, value: &[u8]) -> Option<Order> {
    fn field<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
        let Value::Record(fields) = record else { return None };
        match &fields.iter().find(|field| field.0 == name)?.1 {
            Value::Union(_, value) => Some(value),
            value => Some(value),
        }
    }
    let event = reader.read_value(&mut value.get(AVRO_FRAME_BYTES..)?).ok()?;
    let row = field(&event, "after").or_else(|| field(&event, "afterImage"))?;
    let &Value::Long(id) = field(row, "id")? else { return None };
    let created_at = match field(row, "created_at")? {
        Value::String(timestamp) => time_of_day(timestamp),
        Value::TimestampMicros(micros) => *micros as f64 / 1e6 % SECONDS_PER_DAY,
        _ => return None,
    };
    Some(Order { id: id.try_into().ok()?, created_at })
}

/// Of ISO 8601 in UTC.
pub fn time_of_day(timestamp: &str) -> f64 {
    let clock = timestamp.split(['T', 'Z', '+']).nth(1).unwrap_or_default();
    let parts = clock.split(':').map(|part| part.parse::<f64>().unwrap_or_else(|_| panic!("odd time: {timestamp}")));
    parts.fold(0.0, |total, part| total * 60.0 + part)
}

/// Panics unless the topic holds each of the ids from 1 to `rows` once. Gives the mean size of a value in bytes.
pub fn check_every_row_arrived(turn: &Turn, decoder: &Decoder, rows: u64) -> f64 {
    check_topic(&turn.rig.kafka, &turn.topic(), turn.contender, decoder, rows)
}

pub fn check_topic(kafka: &Kafka, topic: &str, contender: Contender, decoder: &Decoder, rows: u64) -> f64 {
    let mut arrivals = vec![0u32; rows as usize];
    let mut value_bytes = 0;
    kafka.scan(topic, |record| {
        let id = decoder.order(record.value.as_deref()).id;
        assert!((1..=rows).contains(&id), "{contender} delivered row {id}, which was never written");
        arrivals[id as usize - 1] += 1;
        value_bytes += record.value.map_or(0, |value| value.len());
    });
    if let Some((id, count)) = (1..).zip(arrivals).find(|&(_, count)| count != 1) {
        panic!("{contender} delivered row {id} {count} times");
    }
    value_bytes as f64 / rows as f64
}
