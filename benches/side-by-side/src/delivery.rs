//! Checks what reached the topic.

use serde::Deserialize;

use crate::contender::Turn;

/// Reads both the debezium and the native format.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, alias = "afterImage")]
    after: Order<'a>,
}

#[derive(Deserialize)]
pub struct Order<'a> {
    pub id: u64,
    /// ISO 8601, in UTC.
    pub created_at: &'a str,
}

impl<'a> Order<'a> {
    pub fn in_record(value: Option<&'a [u8]>) -> Self {
        let value = value.unwrap_or_default();
        match serde_json::from_slice::<Event>(value) {
            Ok(event) => event.after,
            Err(error) => panic!("a record holds no order ({error}): {}", String::from_utf8_lossy(value)),
        }
    }
}

/// Panics unless the topic holds each of the ids from 1 to `rows` once. Gives the mean size of a value in bytes.
pub fn check_every_row_arrived(turn: &Turn, rows: u64) -> f64 {
    let mut arrivals = vec![0u32; rows as usize];
    let mut value_bytes = 0;
    turn.rig.kafka.scan(&turn.topic(), |record| {
        let id = Order::in_record(record.value.as_deref()).id;
        assert!((1..=rows).contains(&id), "{} delivered row {id}, which was never written", turn.contender);
        arrivals[id as usize - 1] += 1;
        value_bytes += record.value.map_or(0, |value| value.len());
    });
    if let Some((id, count)) = (1..).zip(arrivals).find(|&(_, count)| count != 1) {
        panic!("{} delivered row {id} {count} times", turn.contender);
    }
    value_bytes as f64 / rows as f64
}
