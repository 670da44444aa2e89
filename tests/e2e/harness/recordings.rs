//! Debezium's recorded output. Each deliberate difference is an edit to the recording.

use serde_json::{Value, json};

use super::Database;
use super::values::{blank_clocks, parse};

pub struct Case {
    /// With the record's line as it was recorded.
    pub records: Vec<(Value, String)>,
    pub schemas: Vec<Value>,
    name: &'static str,
}

fn fixture(name: &str, part: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/fixtures/debezium/postgres-{name}.{part}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

impl Case {
    fn load(name: &'static str) -> Self {
        // The recording was printed again, and serde_json reads the two spellings of this float a hair apart.
        let records = fixture(name, "events.jsonl").replace("1e-30", "1.0E-30");
        let records = records.lines().map(|line| (parse(line), line.to_owned())).collect();
        Self { records, schemas: fixture(name, "schemas.jsonl").lines().map(parse).collect(), name }
    }

    #[track_caller]
    fn differs(&mut self, record: usize, field: &str, theirs: Value, ours: Value) {
        let value = self.records[record].0["value"].pointer_mut(field).unwrap();
        assert_eq!(std::mem::replace(value, ours), theirs);
    }

    /// The columns of `before` and of `after`.
    fn edit_columns(&mut self, table: &str, edit: impl Fn(&mut Vec<Value>)) {
        let schema = self.schemas.iter_mut().find(|schema| schema["topic"] == format!("cdc.public.{table}")).unwrap();
        (0..2).for_each(|image| edit(schema["value"]["fields"][image]["fields"].as_array_mut().unwrap()));
    }

    pub fn changes() -> Self {
        let mut case = Self::load("changes");
        for record in 1..4 {
            case.differs(record, "/after/note", json!("none"), Value::Null);
        }
        for (record, id) in [(4, 1), (7, 2)] {
            let invented = json!({"id": id, "name": "", "qty": 0, "note": "none"});
            case.differs(record, "/before", invented, json!({"id": id, "name": null, "qty": null, "note": null}));
        }
        case.edit_columns("keyed", |columns| {
            columns[1..].iter_mut().for_each(|column| column["optional"] = json!(true))
        });
        case.differs(15, "/after/body", json!("__debezium_unavailable_value"), json!("y".repeat(2500)));
        case.records[15].0["headers"] = json!({"__wakeline.fetched": ["body"]});
        let (keyless_tombstone, _) = case.records.remove(21);
        assert_eq!(keyless_tombstone, json!({"topic": "cdc.public.keyless", "key": null, "value": null}));
        case
    }

    pub fn types() -> Self {
        let mut case = Self::load("types");
        case.differs(11, "/after/d", json!(-2147472692), json!(i32::MAX));
        case.differs(11, "/after/ts3", json!(-9223372036832400i64), json!(i64::MIN));
        case.differs(11, "/after/ts6", json!(9223372036825200000i64), json!(i64::MAX));
        case.differs(14, "/after/grid", json!([null, null]), json!([[1, 2], [3, 4]]));
        case.records[13].0["value"]["after"]["p"] = json!(r#"(1,"x y")"#);
        case.records[14].0["value"]["after"]["p"] = Value::Null;
        case.edit_columns("others", |columns| {
            columns.insert(15, json!({"type": "string", "optional": true, "field": "p"}))
        });
        case
    }

    pub fn fixture(&self, part: &str) -> String {
        fixture(self.name, part)
    }

    pub fn make_changes(&self, db: &Database) {
        let mut client = db.client();
        self.fixture("changes.sql").split(";\n").for_each(|sql| client.batch_execute(sql).unwrap());
    }
}

pub fn comparable(mut record: Value) -> Value {
    if !record["value"].is_null() {
        blank_clocks(&mut record["value"]);
        ["db", "lsn", "txId"].into_iter().for_each(|name| drop(record["value"]["source"][name].take()));
    }
    record.as_object_mut().unwrap().entry("headers").or_insert(json!({}));
    record
}
