//! What the tests of values and whole rows share.

use std::collections::HashMap;

use postgres::Client;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Database, Service};

/// A table whose `body` is stored out of line, so that an update of `rev` leaves it out of the log.
pub const MEMO: &str = "CREATE TABLE memo (id int PRIMARY KEY, rev int, body text);
                        ALTER TABLE memo ALTER body SET STORAGE EXTERNAL;";

/// What `repeat('<letter>', 3000)` gives.
pub fn large(letter: &str) -> String {
    letter.repeat(3000)
}

/// A sink that [`Service::lines`] reads under this name.
pub fn debezium_sink(name: &str, options: &str) -> String {
    format!(
        "[sinks.{name}]\ntype = 'file'\npath = '{name}.jsonl'\nformat = 'debezium'\ntopic_prefix = 'cdc'\n{options}\n"
    )
}

/// The very bytes at a path in a JSON text.
#[track_caller]
pub fn raw<'a>(json: &'a str, path: &[&str]) -> &'a str {
    path.iter().fold(json, |json, name| serde_json::from_str::<HashMap<String, &RawValue>>(json).unwrap()[*name].get())
}

#[track_caller]
pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Blanks what depends on the time, the log's position or the program in a Debezium envelope.
pub fn blank_clocks(envelope: &mut Value) {
    for name in ["ts_ms", "ts_us", "ts_ns"] {
        assert!(envelope[name].take().is_i64() && envelope["source"][name].take().is_i64());
    }
    envelope["source"]["version"].take();
    envelope["source"]["sequence"].take();
    envelope["source"]["snapshot"] = (envelope["source"]["snapshot"] != "false").into();
}

pub fn leave_out(what: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{what} is not installed: run tests/services/install.sh");
    println!("left out: {what} is not installed");
}

impl Service {
    /// What a file sink has written, unparsed. The usual one is `events`.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.path(&format!("{name}.jsonl"))).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// Runs each statement as its own transaction while it is stopped, so that it reads the log only after the last.
    pub fn miss(&self, database: &Database, statements: &[&str]) {
        self.stop();
        statements.iter().for_each(|sql| database.run(sql));
        self.spawn();
    }
}

impl Database<'_> {
    /// Runs `sql` in a transaction that stays open for as long as the client does.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> Client {
        let mut client = self.client();
        client.batch_execute(&format!("BEGIN; {sql}")).unwrap();
        client
    }
}
