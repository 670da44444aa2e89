use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Deref;

use serde::Deserialize;
use serde_json::Value;
use wakeline_services::Kafka;

/// A record, from the file sink or from Kafka.
#[derive(Clone, Debug, Deserialize)]
pub struct Line {
    pub topic: String,
    pub key: Value,
    /// Null for a tombstone.
    pub value: Value,
    pub headers: BTreeMap<String, Value>,
    #[serde(default)]
    pub partition: i32,
}

impl Line {
    /// Of the native format.
    pub fn operation(&self) -> &str {
        self.value["operationType"].as_str().unwrap_or("TOMBSTONE")
    }

    pub fn id(&self) -> &str {
        self.value["eventId"].as_str().expect("a native event")
    }

    pub fn after(&self) -> &Value {
        &self.value["afterImage"]
    }

    pub fn before(&self) -> &Value {
        &self.value["beforeImage"]
    }
}

/// Records in the order that they were written, within each partition.
#[derive(Debug)]
pub struct Events(pub Vec<Line>);

impl Deref for Events {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        &self.0
    }
}

impl Events {
    pub fn from_kafka(kafka: &Kafka, topic: &str) -> Self {
        let json = |bytes: Option<Vec<u8>>| bytes.map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
        let line = |record: wakeline_services::Record| Line {
            topic: topic.to_owned(),
            key: json(record.key),
            value: json(record.value),
            headers: record
                .headers
                .into_iter()
                .map(|(name, value)| (name, String::from_utf8(value).unwrap().into()))
                .collect(),
            partition: record.partition,
        };
        Self(kafka.read(topic).into_iter().map(line).collect())
    }

    /// Those whose topic ends in this table's name.
    pub fn of(&self, table: &str) -> Self {
        Self(self.iter().filter(|line| line.topic.ends_with(&format!(".{table}"))).cloned().collect())
    }

    pub fn without_tombstones(self) -> Self {
        Self(self.0.into_iter().filter(|line| !line.value.is_null()).collect())
    }

    pub fn operations(&self) -> Vec<&str> {
        self.iter().map(Line::operation).collect()
    }

    /// What a consumer of one table ends up with, in the form of [`super::Database::rows`].
    /// Without a key, repeats are dropped by their id and rows are counted.
    pub fn fold(&self) -> Vec<String> {
        let (mut partitions, mut seen) = (HashMap::<i32, HashMap<String, Vec<String>>>::new(), HashSet::new());
        for line in self.iter().filter(|line| !line.value.is_null()) {
            let rows = partitions.entry(line.partition).or_default();
            let after = Some(line.after()).filter(|after| !after.is_null()).map(Value::to_string);
            if line.operation() == "TRUNCATE" {
                rows.clear();
                seen.clear();
            } else if !line.key.is_null() {
                rows.insert(line.key.to_string(), Vec::from_iter(after));
            } else if seen.insert(line.id()) {
                if !line.before().is_null() {
                    rows.get_mut(&line.before().to_string()).and_then(Vec::pop).expect("a row is there before it goes");
                }
                after.into_iter().for_each(|after| rows.entry(after.clone()).or_default().push(after));
            }
        }
        let mut rows: Vec<_> = partitions.into_values().flat_map(HashMap::into_values).flatten().collect();
        rows.sort();
        rows
    }

    /// A replay may repeat a key's changes, but each that is new must be later than all before it.
    #[track_caller]
    pub fn assert_in_order_per_key(&self) {
        let mut seen = HashMap::<(&str, String), Vec<&str>>::new();
        for line in self.iter().filter(|line| ["INSERT", "UPDATE", "DELETE"].contains(&line.operation())) {
            let ids = seen.entry((&line.topic, line.key.to_string())).or_default();
            if let Err(place) = ids.binary_search(&line.id()) {
                assert_eq!(place, ids.len(), "{line:?} comes after a later change to its key");
                ids.push(line.id());
            }
        }
    }

    #[track_caller]
    pub fn assert_no_repeats(&self) {
        let mut seen = HashSet::new();
        for line in self.iter().filter(|line| !line.value.is_null()) {
            assert!(seen.insert((line.partition, line.id())), "{line:?} was sent twice");
        }
    }
}
