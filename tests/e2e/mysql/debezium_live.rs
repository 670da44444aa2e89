//! Random rows and ALTERs through a live Debezium, and through a wakeline that reads them only afterwards.

use fastrand::Rng;
use serde_json::{Value, json};
use wakeline_services::{Debezium, Record};

use super::debezium_recorded::comparable;
use super::harness::*;
use crate::harness::values::parse;

type Generator = fn(&mut Rng) -> String;

fn text(random: &mut Rng) -> String {
    let letters = ["a", "é", "山", "🌊", "''", "\"", "\\n", " x"];
    format!("'{}'", (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect::<String>())
}

fn moment(random: &mut Rng) -> String {
    format!("TIMESTAMP'1971-01-01 00:00:00' + INTERVAL {} MICROSECOND", random.u64(..2_000_000_000_000_000))
}

/// Values in which wakeline differs on purpose are left out: the recorded cases have them.
const TYPES: [(&str, Generator); 27] = [
    ("int", |random| random.i32(..).to_string()),
    // In a header, Connect leaves a line break bare.
    ("varchar(40)", |random| text(random).replace("\\n", "n")),
    ("bigint unsigned", |random| random.i64(0..).to_string()),
    ("binary(8)", |random| format!("x'{:08x}'", random.u32(..))),
    ("datetime(6)", moment),
    ("decimal(30,7)", |random| format!("{}.{}", random.i64(..), random.u32(..1000))),
    ("tinyint", |random| random.i8(..).to_string()),
    ("smallint unsigned", |random| random.u16(..).to_string()),
    ("mediumint", |random| random.i32(-8_388_608..8_388_608).to_string()),
    ("int unsigned NOT NULL DEFAULT 7", |random| random.u32(..).to_string()),
    ("float", |random| format!("{}e{}", random.i32(..), random.i32(-20..28))),
    ("double", |random| format!("{}e{}", random.i64(..), random.i32(-200..280))),
    ("bit(1)", |random| random.u8(..2).to_string()),
    ("bit(19)", |random| random.u32(..1 << 19).to_string()),
    ("year", |random| random.u16(1901..2156).to_string()),
    ("date", |random| format!("DATE({})", moment(random))),
    ("datetime(2)", moment),
    ("timestamp(3) NULL", moment),
    ("timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP", moment),
    ("time(6)", |random| format!("SEC_TO_TIME({}.{})", random.u32(..3_000_000), random.u32(..1_000_000))),
    ("char(20) NOT NULL DEFAULT 'x'", text),
    ("text", text),
    ("blob", text),
    ("enum('a','b c')", |random| random.u8(1..3).to_string()),
    ("set('a','b','c')", |random| random.u8(..8).to_string()),
    ("point", |random| format!("ST_GeomFromText('POINT({} 2.5)', {})", random.i8(..), [0, 3857][random.usize(..2)])),
    ("linestring", |random| format!("ST_GeomFromText('LINESTRING(0 0, {} 1)', 3857)", random.i8(..))),
];
/// Each of the first types is one table's key.
const TABLES: usize = 6;

/// wakeline follows the recordings, which are of 3.6. Since then a TINYINT is an int8, and a geometry has a new field.
fn as_in_3_6(record: &str) -> String {
    let extensions = r#",{"type":"map","keys":{"type":"string","optional":false},"values":{"type":"string","optional":false},"optional":true,"field":"extensions"}"#;
    let edits = [
        ("\"int8\"", "\"int16\""),
        (extensions, ""),
        (r#","extensions":null"#, ""),
        (r#"Geometry","version":2"#, r#"Geometry","version":1"#),
    ];
    edits.iter().fold(record.to_owned(), |record, (from, to)| record.replace(from, to))
}

fn decoded(record: Record) -> (i32, Option<String>, Value, Value) {
    let text = |bytes: Option<Vec<u8>>| bytes.map(|bytes| String::from_utf8(bytes).unwrap());
    let mut value = text(record.value).map_or(Value::Null, |text| parse(&as_in_3_6(&text)));
    let headers = record.headers.into_iter().filter(|(name, _)| !name.starts_with("__debezium.context"));
    let headers: Vec<_> = headers.map(|(name, value)| (name, text(Some(value)))).collect();
    let source = value.pointer("/payload/source").filter(|source| source["snapshot"] == "false");
    let origin = source.map(|source| ["server_id", "gtid", "file", "thread", "ts_us"].map(|name| source[name].clone()));
    let payload = comparable(json!({"value": value["payload"].take(), "headers": headers, "origin": origin}));
    (record.partition, text(record.key), payload, value["schema"].take())
}

#[test]
fn random_changes_and_alters_give_debeziums_records_and_schemas() {
    if !has_mysql() {
        return;
    }
    let (mut random, server) = (Rng::with_seed(7), Mysql::start(Flavor::Mysql, GTIDS));
    // By table, each column's name and type. The key is not among them.
    let mut tables: Vec<Vec<_>> = vec![(0..TYPES.len()).map(|n| (format!("c{n}"), n)).collect(); TABLES];
    let create = |table: usize| {
        let columns: String = tables[table].iter().map(|(name, n)| format!(", {name} {}", TYPES[*n].0)).collect();
        format!("CREATE TABLE t{table} (k {} PRIMARY KEY {columns});", TYPES[table].0)
    };
    let db = Db::new(&server, &(0..TABLES).map(create).collect::<String>());
    let assignments = |random: &mut Rng, columns: &[(String, usize)]| {
        let value = |random: &mut Rng, n: usize| {
            if random.u8(..8) == 0 && !TYPES[n].0.contains("NOT NULL") { "NULL".into() } else { TYPES[n].1(random) }
        };
        columns.iter().map(|(name, n)| format!("{name} = {}", value(random, *n))).collect::<Vec<_>>().join(", ")
    };
    let insert = |random: &mut Rng, table: usize, columns: &[(String, usize)]| {
        format!("INSERT IGNORE INTO t{table} SET k = {}, {};", TYPES[table].1(random), assignments(random, columns))
    };
    // Debezium's snapshot rounds a FLOAT to six digits, and does not pad a TIMESTAMP's fraction as its stream does.
    let exact: Vec<_> =
        tables[0].iter().filter(|(_, n)| !["float", "timestamp(3) NULL"].contains(&TYPES[*n].0)).cloned().collect();
    db.run(&(0..TABLES).map(|table| insert(&mut random, table, &exact)).collect::<String>());
    let debezium = Debezium::for_mysql(&server, &db.name, &KAFKA)
        .connector("topic.creation.default.partitions", 3)
        .connector("topic.prefix", "db")
        .connector("transforms", "aside")
        .connector("transforms.aside.type", "org.apache.kafka.connect.transforms.RegexRouter")
        .connector("transforms.aside.regex", "(.*)")
        .connector("transforms.aside.replacement", "debezium.$1")
        .worker("key.converter.schemas.enable", true)
        .worker("value.converter.schemas.enable", true)
        .start();
    let sink = format!(
        "[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\nformat = 'debezium'\npartitions = 3\ninclude_schema = true",
        KAFKA.brokers()
    );
    let service = Service::after_one_run(&(db.source("compatibility = 'none'") + &sink));
    debezium.wait_until_streaming();

    let mut client = db.client();
    for step in 0..300 {
        let table = random.usize(..TABLES);
        let (columns, n) = (&mut tables[table], random.usize(..TYPES.len()));
        let (place, name) = (random.usize(..columns.len()), format!("added{step}"));
        let sql = match random.u8(..20) {
            // To wakeline an added or renamed column is always optional.
            0 if !TYPES[n].0.contains("NOT NULL") => {
                columns.insert(place + 1, (name.clone(), n));
                format!("ALTER TABLE t{table} ADD {name} {} AFTER {}", TYPES[n].0, columns[place].0)
            }
            1 => format!("ALTER TABLE t{table} DROP {}", columns.remove(place).0),
            2 if !TYPES[columns[place].1].0.contains("NOT NULL") => format!(
                "ALTER TABLE t{table} RENAME COLUMN {} TO {name}",
                std::mem::replace(&mut columns[place].0, name.clone())
            ),
            3..6 => format!("UPDATE t{table} SET {} LIMIT 3", assignments(&mut random, &columns[place..])),
            6 => format!("UPDATE IGNORE t{table} SET k = {} LIMIT 1", TYPES[table].1(&mut random)),
            7 => format!("DELETE FROM t{table} LIMIT 2"),
            _ => insert(&mut random, table, columns),
        };
        Mysql::run_on(&mut client, &sql);
    }
    service.once().expect(0);

    let (mut total, mut found) = (0, Vec::new());
    for topic in (0..TABLES).map(|table| format!("db.{}.t{table}", db.name)) {
        let (ours, aside) = (KAFKA.read(&topic), format!("debezium.{topic}"));
        debezium.sandbox().wait_until("Debezium has as many", PATIENCE, || {
            (KAFKA.record_count(&aside) >= ours.len() as u64).then_some(())
        });
        let theirs = KAFKA.read(&aside);
        assert_eq!(ours.len(), theirs.len(), "{topic}");
        total += ours.len();
        for (ours, theirs) in ours.into_iter().map(decoded).zip(theirs.into_iter().map(decoded)) {
            crate::debezium_live::differences(&topic, &json!(ours), &json!(theirs), &mut found);
        }
    }
    assert!(found.is_empty(), "{}", found[..found.len().min(40)].join("\n"));
    assert!(total > 300, "only {total} records were compared");
}
