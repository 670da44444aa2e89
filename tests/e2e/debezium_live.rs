//! The same random changes through wakeline and through Debezium on Kafka Connect, each into its own topics.

use fastrand::Rng;
use serde_json::Value;
use wakeline_services::{Debezium, Record, wait_until};

use crate::harness::values::*;
use crate::harness::*;

const PARTITIONS: usize = 4;

/// Each table has one of these keys.
const KEYS: [&[&str]; 6] = [
    &["bigint"],
    &["text"],
    &["uuid"],
    &["date", "numeric(12,3)"],
    &["timestamptz", "bytea"],
    &["numeric", "timestamp(3)", "mood"],
];

const COLUMNS: &str = "boolean; smallint; int; bigint; real; float8; numeric; numeric(12,3); money; text; varchar(40); \
    citext; bytea; uuid; jsonb; mood; bit(12); date; time(2); time; timetz; timestamp(3); timestamp; timestamptz; \
    timestamptz(2); interval; inet; int4range; point; int[]; text[]; numeric(12,3)[]; uuid[]";

/// The defaults that a schema declares are part of a key's bytes.
const DEFAULTS: &str = "
    CREATE DOMAIN qty AS int;
    CREATE FUNCTION one() RETURNS int RETURN 1; CREATE FUNCTION calm() RETURNS mood RETURN 'calm'::mood;
    CREATE TABLE defaults (
        a serial, b bigserial, c smallserial, d int GENERATED ALWAYS AS IDENTITY, e uuid DEFAULT gen_random_uuid(),
        f text DEFAULT md5('a'), g varchar(40) DEFAULT gen_random_uuid(), h timestamptz DEFAULT now(),
        i timestamp DEFAULT CURRENT_TIMESTAMP, j date DEFAULT CURRENT_DATE, k time DEFAULT LOCALTIME,
        l timestamp(3) DEFAULT (now() AT TIME ZONE 'utc'), m boolean DEFAULT isfinite(now()), n jsonb DEFAULT to_jsonb(1),
        o numeric(6,2) DEFAULT one(), p float8 DEFAULT pi(), q real DEFAULT one(), r interval DEFAULT make_interval(1),
        s mood DEFAULT calm(), t qty DEFAULT one(), u qty DEFAULT 4, v citext DEFAULT 'a', w inet DEFAULT '10.0.0.1',
        x int DEFAULT -4, y char(2) DEFAULT 'ab', z oid DEFAULT 4, aa xml DEFAULT xmlcomment('a'), ab bit(3) DEFAULT one()::bit(3),
        ac timestamptz(3) DEFAULT CURRENT_TIMESTAMP(3), ad numeric DEFAULT one(), ae bytea DEFAULT sha256('a'),
        af mood DEFAULT 'calm', ag int DEFAULT one() + 1, ah text DEFAULT '', ai bigint DEFAULT 5000000000,
        PRIMARY KEY (a, b, c, d, e, f, h));";

fn text(random: &mut Rng) -> String {
    let letters: Vec<_> = "ab Z9\"\\/'{},\t\n\u{1}\u{1f}\u{7f}éß山\u{2028}🌊".chars().collect();
    (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]).collect()
}

/// A value in SQL, of none of the kinds where wakeline differs on purpose.
fn value(random: &mut Rng, sql_type: &str) -> String {
    if let Some(item) = sql_type.strip_suffix("[]") {
        let items: Vec<_> = (0..random.usize(..4)).map(|_| nullable(random, item)).collect();
        return format!("ARRAY[{}]::{sql_type}", items.join(", "));
    }
    let date = format!("{:04}-{}-{}", random.u16(1600..3000), random.u8(1..13), random.u8(1..29));
    let time = format!("{}:{}:{}.{}", random.u8(..23), random.u8(..60), random.u8(..60), random.u32(..1_000_000));
    let wide = random.i64(..) >> random.u8(..64);
    let literal = match sql_type.split('(').next().unwrap() {
        "boolean" => random.bool().to_string(),
        "smallint" => random.i16(..).to_string(),
        "int" => random.i32(..).to_string(),
        "bigint" => wide.to_string(),
        "real" => format!("{}e{}", random.i16(..), random.i8(-9..2)),
        "float8" => format!("{}e{}", random.i32(..), random.i8(-30..5)),
        "numeric" if sql_type == "numeric" => format!("{wide}{}e{}", random.u64(..), random.i8(-30..10)),
        "numeric" | "money" => format!("{}.{}", wide % 100_000_000, random.u16(..1000)),
        "text" | "varchar" | "citext" => text(random),
        "bytea" => (0..random.usize(..9)).fold(r"\x".to_owned(), |hex, _| format!("{hex}{:02x}", random.u8(..))),
        "uuid" => format!("{:032x}", random.u128(..)),
        "jsonb" => serde_json::json!({text(random): [wide, text(random)]}).to_string(),
        "mood" => random.choice(["calm", "stormy"]).unwrap().to_owned(),
        "bit" => format!("{:012b}", random.u16(..4096)),
        "date" => date,
        "time" => time,
        "timetz" => format!("{time}{:+}", random.i8(-12..13)),
        "timestamp" | "timestamptz" => format!("{date} {time}{:+}", random.i8(-12..13)),
        "interval" => format!("P{}M{}DT{}S", random.i8(..), random.i8(..), random.i16(..)),
        "inet" => std::net::Ipv4Addr::from(random.u32(..)).to_string(),
        "int4range" => format!("[{},{})", random.i8(..0), random.i8(0..)),
        "point" => format!("({},{}.5)", random.i16(..), random.i16(..)),
        _ => unreachable!("{sql_type}"),
    };
    format!("'{}'::{sql_type}", literal.replace('\'', "''"))
}

fn nullable(random: &mut Rng, sql_type: &str) -> String {
    if random.u8(..8) == 0 { "NULL".into() } else { value(random, sql_type) }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn create(table: usize) -> String {
    let key = || KEYS[table].iter().enumerate();
    let columns = COLUMNS.split("; ").enumerate().map(|(n, sql_type)| format!("c{n} {sql_type}"));
    format!(
        "CREATE TABLE t{table} ({}, PRIMARY KEY ({})); ALTER TABLE t{table} REPLICA IDENTITY {};",
        list(key().map(|(n, sql_type)| format!("k{n} {sql_type}")).chain(columns)),
        list(key().rev().map(|(n, _)| format!("k{n}"))),
        ["DEFAULT", "FULL"][table % 2],
    )
}

fn insert(random: &mut Rng, table: usize) -> String {
    let key = list(KEYS[table].iter().map(|sql_type| value(random, sql_type)));
    let rest = list(COLUMNS.split("; ").map(|sql_type| nullable(random, sql_type)));
    format!("INSERT INTO t{table} VALUES ({key}, {rest}) ON CONFLICT DO NOTHING;")
}

fn change(random: &mut Rng) -> String {
    let table = random.usize(..KEYS.len());
    let row = format!("ctid = (SELECT ctid FROM t{table} ORDER BY md5(k0::text || {}) LIMIT 1)", random.u16(..));
    let (column, sql_type) = random.choice(COLUMNS.split("; ").enumerate().collect::<Vec<_>>()).unwrap();
    let key = value(random, KEYS[table][0]);
    match random.u8(..10) {
        0..5 => insert(random, table),
        5..8 => format!("UPDATE t{table} SET c{column} = {} WHERE {row};", nullable(random, sql_type)),
        8 => format!(
            "UPDATE t{table} SET k0 = {key} WHERE {row} AND NOT EXISTS (SELECT FROM t{table} WHERE k0 = {key});"
        ),
        _ => format!("DELETE FROM t{table} WHERE {row};"),
    }
}

/// Its partition, key bytes and headers as text, and its value.
fn comparable(mut record: Record, include_schema: bool) -> (String, Value) {
    let mut value = record.value.take().map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
    if !value.is_null() {
        let envelope = if include_schema { &mut value["payload"] } else { &mut value };
        blank_clocks(envelope);
        if envelope["op"] == "r" {
            ["lsn", "txId"].into_iter().for_each(|name| drop(envelope["source"][name].take()));
        }
    }
    record.headers.retain(|(name, _)| !name.starts_with("__debezium.context."));
    record.headers.iter_mut().for_each(|(_, header)| *header = escape_controls(header));
    (format!("{record:?}"), value)
}

/// Connect leaves control characters bare in a header, which is then not JSON.
fn escape_controls(header: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'\t' => br"\t".to_vec(),
        b'\n' => br"\n".to_vec(),
        ..b' ' => format!(r"\u{byte:04X}").into_bytes(),
        _ => vec![byte],
    };
    header.iter().flat_map(escape).collect()
}

pub fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) && !a.contains_key("default") => {
            a.iter().for_each(|(name, ours)| differences(&format!("{path}/{name}"), ours, &b[name], found))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).for_each(|(ours, theirs)| differences(path, ours, theirs, found))
        }
        _ => found.extend((ours != theirs).then(|| format!("{path}: we have {ours}, Debezium {theirs}"))),
    }
}

fn assert_same_records(seed: u64, include_schema: bool) {
    let mut random = Rng::with_seed(seed);
    let db = Database::new("CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm', 'stormy')");
    db.run(&((0..KEYS.len()).map(create).collect::<String>() + DEFAULTS));
    db.run(&(0..60).map(|n| insert(&mut random, n % KEYS.len())).collect::<String>());
    db.run("INSERT INTO defaults DEFAULT VALUES");
    let debezium = Debezium::builder(db.postgres, &db.name, &KAFKA)
        .connector("slot.name", format!("{}_debezium", db.name))
        .connector("topic.creation.default.partitions", PARTITIONS)
        // The prefix is in the schemas' names, so only the topics may differ.
        .connector("topic.prefix", &db.name)
        .connector("transforms", "aside")
        .connector("transforms.aside.type", "org.apache.kafka.connect.transforms.RegexRouter")
        .connector("transforms.aside.regex", "(.*)")
        .connector("transforms.aside.replacement", "debezium.$1")
        .worker("key.converter.schemas.enable", include_schema)
        .worker("value.converter.schemas.enable", include_schema)
        .start();
    let options = format!("format = 'debezium'\npartitions = {PARTITIONS}\ninclude_schema = {include_schema}");
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, &options)));
    debezium.wait_until_streaming();
    let mut client = db.client();
    for _ in 0..200 {
        client.batch_execute(&(0..random.usize(1..6)).map(|_| change(&mut random)).collect::<String>()).unwrap();
    }
    db.run("INSERT INTO defaults DEFAULT VALUES");
    service.catch_up(&db);

    let (mut found, mut total) = (Vec::new(), 0);
    for table in (0..KEYS.len()).map(|n| format!("t{n}")).chain(["defaults".into()]) {
        let (ours, topic) = (KAFKA.read(&db.topic(&table)), format!("debezium.{}", db.topic(&table)));
        wait_until("Debezium has as many", PATIENCE, || {
            (KAFKA.record_count(&topic) >= ours.len() as u64).then_some(())
        });
        let theirs = KAFKA.read(&topic);
        assert_eq!(ours.len(), theirs.len(), "{table}");
        total += ours.len();
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            let [ours, theirs] = [ours, theirs].map(|record| comparable(record, include_schema));
            differences(&table, &ours.0.into(), &theirs.0.into(), &mut found);
            differences(&table, &ours.1, &theirs.1, &mut found);
        }
    }
    found.sort();
    found.dedup_by(|a, b| a.split(':').next() == b.split(':').next() && !a.contains("/schema/") || a == b);
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert!(total > 600, "only {total} records were compared");
}

#[test]
fn random_changes_give_debeziums_keys_partitions_values_and_headers() {
    assert_same_records(1, false);
}

#[test]
fn random_changes_give_debeziums_schemas() {
    assert_same_records(2, true);
}
