//! Statements, as the binlog's reader follows them.

use wakeline_actors::model::TableName;

use super::events::{feed, query};
use crate::fuzzing::{join, split, texts};
use crate::source::mysql::binlog::kind;
use crate::source::mysql::mark::to_json;
use crate::source::mysql::schema::statement::Statement;
use crate::source::mysql::schema::{Definition, Dialect, widens};
use crate::source::mysql::stream::Interpreter;

/// The first byte chooses the server and the `sql_mode`. It is accepted if every table is known at the end.
pub fn follow(input: &[u8]) -> bool {
    let Some((&choice, statements)) = input.split_first() else { return false };
    let modes = (1..).zip([0, 2, 9, 20]).map(|(place, bit)| u64::from(choice >> place & 1) << bit);
    let (mut interpreter, sql_mode) = (Interpreter::offline(choice & 1 == 1), modes.sum());
    feed(&mut interpreter, split(statements).map(|text| query(kind::QUERY, sql_mode, text)));
    Statement::parse_all(&String::from_utf8_lossy(statements), &Dialect::default());

    let tables: Vec<_> = interpreter.history().tables().map(|(_, entry)| entry.definition.as_deref()).collect();
    for &definition in tables.iter().flatten() {
        let stored = serde_json::from_str::<Definition>(&to_json(definition)).expect("what was written can be read");
        assert_eq!(stored.columns, definition.columns);
        compare_columns(definition);
    }
    !tables.is_empty() && tables.iter().all(Option::is_some)
}

pub fn compare_columns(definition: &Definition) {
    let table = definition.table(&TableName::new("shop", "t"));
    for pair in table.columns.windows(2) {
        widens(&pair[0], &pair[1]);
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let start = ["CREATE DATABASE shop CHARSET = utf8", "CREATE TABLE t (a int NOT NULL, b text, UNIQUE u (a))"];
    let scripts: [(u8, &[&str]); 9] = [
        (0, &["CREATE TABLE `n``` (a serial, b decimal(10,2) DEFAULT -1.5, c bit(3) DEFAULT b'1', d float(30)) # e"]),
        (0, &[r"CREATE TABLE s (a enum('it''s',x'62'), b set('\n'), c national char(2), d blob(300), e time(6))"]),
        (0, &["ALTER TABLE t ADD (c bool, d json AS (((a)))), CHANGE a b bigint FIRST, RENAME COLUMN b TO a"]),
        (0, &["ALTER TABLE t CONVERT TO CHARSET utf32, ALTER a SET DEFAULT 1, DROP KEY u, ADD PRIMARY KEY (b(3))"]),
        (0, &["/*!50100 ALTER TABLE shop.t MODIFY a int AFTER b, RENAME TO r */", "TRUNCATE r", "DROP INDEX u ON r"]),
        (0, &["CREATE TABLE _t_gho LIKE t", "RENAME TABLE t TO _t_del, _t_gho TO t", "DROP TABLE IF EXISTS a, b"]),
        (0, &["ALTER TABLE t EXCHANGE PARTITION p WITH TABLE o", "UPDATE t, o SET a = 1", "DROP DATABASE other"]),
        (1, &["SET STATEMENT a=1 FOR CREATE OR REPLACE TABLE v (a uuid KEY) WITH SYSTEM VERSIONING"]),
        (5, &[r#"ALTER TABLE "t" ADD IF NOT EXISTS c inet6, DROP IF EXISTS d, ADD KEY (a)"#, "CREATE SEQUENCE q"]),
    ];
    scripts.map(|(choice, rest)| [vec![choice], join(&texts(&[&start, rest].concat()))].concat()).into()
}
