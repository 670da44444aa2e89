//! Every type has its right value, alike from a snapshot and from the log.

use serde_json::{Value, json};
use wakeline_services::{PgVersion, Postgres};

use crate::harness::values::*;
use crate::harness::*;

const OWN_TYPES: &str = "
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE DOMAIN qty AS int; CREATE DOMAIN small_qty AS qty CHECK (VALUE < 10);
    CREATE DOMAIN prices AS numeric(6,2)[]; CREATE DOMAIN moment AS timestamptz(3);
    CREATE TYPE dim AS (w int, u text); CREATE TYPE hue AS ENUM ('red');";

/// `cases` is in the form of `fixtures/types.txt`. Each has a column and a row of its own.
fn assert_cases(db: &Database, cases: &str) {
    let cases = cases.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let cases: Vec<Vec<_>> = cases
        .map(|line| line.trim().split(" ¦ ").collect::<Vec<_>>())
        .filter(|case| case.get(4).is_none_or(|since| db.postgres.major() >= since.parse().unwrap()))
        .collect();
    let each = |sql: &dyn Fn(usize, &[&str]) -> String| -> String {
        cases.iter().enumerate().map(|(n, case)| sql(n, case)).collect()
    };
    let insert = each(&|n, case| format!("INSERT INTO every (id, c{n}) VALUES ({n}, {});", case[1]));
    let columns = each(&|n, case| format!(", c{n} {}", case[0]));
    db.run(&format!("CREATE DOMAIN id AS int; CREATE TABLE every (id id PRIMARY KEY {columns}); {insert}"));
    let service = Service::start(&(db.to_file("") + &debezium_sink("debezium", "")));
    db.run(&format!("TRUNCATE every; {insert}"));
    service.catch_up(db);

    let mut wrong = Vec::new();
    for (sink, image, form) in [("events", "afterImage", 2), ("debezium", "after", 3)] {
        let lines = service.lines(sink);
        assert_eq!(lines.len(), 2 * cases.len() + 1);
        for line in lines.iter().filter(|line| !line.contains("__truncate")) {
            let n: usize = raw(line, &["key", "id"]).parse().unwrap();
            let expected = if cases[n][form] == "same" { cases[n][2] } else { cases[n][form] };
            let written = raw(line, &["value", image, &format!("c{n}")]);
            wrong.extend((written != expected).then(|| format!("{sink} has {written} for {}", cases[n].join(" ¦ "))));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_type_is_right_from_snapshot_and_stream_whatever_the_database_and_role_set() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, OWN_TYPES);
        for (owner, settings) in [
            ("DATABASE", ["DateStyle = 'SQL, DMY'", "bytea_output = escape", "extra_float_digits = -3"]),
            ("DATABASE", ["IntervalStyle = sql_standard", "TimeZone = 'Asia/Kathmandu'", "client_encoding = LATIN1"]),
            (
                "ROLE postgres IN DATABASE",
                ["DateStyle = German", "TimeZone = 'Asia/Tokyo'", "quote_all_identifiers = on"],
            ),
        ] {
            settings.iter().for_each(|setting| db.run(&format!("ALTER {owner} {} SET {setting}", db.name)));
        }
        assert_cases(&db, include_str!("../fixtures/types.txt"));
    });
}

#[test]
fn postgis_values_keep_their_bytes_and_reference_system() {
    let version = PgVersion::System;
    let control = || format!("/usr/share/postgresql/{}/extension/postgis.control", version.major());
    if !PgVersion::installed().contains(&version) || !std::fs::exists(control()).unwrap() {
        return leave_out("PostGIS");
    }
    let postgres = Postgres::builder().version(version).start();
    // Its table of reference systems would be captured too.
    let db = Database::on(&postgres, "CREATE EXTENSION postgis; TRUNCATE spatial_ref_sys");
    assert_cases(
        &db,
        r#"geometry(Point,4326) ¦ 'SRID=4326;POINT(1 2)' ¦ "0101000020E6100000000000000000F03F0000000000000040" ¦ {"wkb":"AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==","srid":4326}
           geometry ¦ 'LINESTRING EMPTY' ¦ "010200000000000000" ¦ {"wkb":"AQIAAAAAAAAA","srid":null}
           geometry[] ¦ '{"LINESTRING EMPTY":NULL}' ¦ ["010200000000000000",null] ¦ [{"wkb":"AQIAAAAAAAAA","srid":null},null]
           geography ¦ 'POINT(1 2)' ¦ "0101000020E6100000000000000000F03F0000000000000040" ¦ {"wkb":"AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==","srid":4326}
           box2d ¦ 'BOX(1 2,3 4)' ¦ "BOX(1 2,3 4)" ¦ same"#,
    );
}

fn encoded_in(encoding: &str) -> Database<'static> {
    let db = Database::new("");
    for sql in [
        format!("DROP DATABASE {} (FORCE)", db.name),
        format!("CREATE DATABASE {} TEMPLATE template0 ENCODING {encoding}", db.name),
    ] {
        db.postgres.client("postgres").batch_execute(&sql).unwrap();
    }
    db
}

#[test]
fn latin1_becomes_utf8_in_names_values_and_fetches() {
    let db = encoded_in("LATIN1");
    db.run(
        "CREATE TABLE café (clé text PRIMARY KEY, n int, é text); ALTER TABLE café ALTER é SET STORAGE EXTERNAL;
         INSERT INTO café VALUES (convert_from('\\xe9', 'LATIN1'), 1, repeat('ü', 3000))",
    );
    let service = Service::start(&db.to_file(""));
    db.run("UPDATE café SET n = 2");
    let rows: Vec<_> = service.all_events(&db).of("caf_").iter().map(|event| event.after().clone()).collect();
    assert_eq!(rows, [1, 2].map(|n| json!({"clé": "é", "n": n, "é": large("ü")})));
}

#[test]
fn sql_ascii_is_refused_unless_the_url_vouches_for_utf8() {
    let db = encoded_in("SQL_ASCII");
    db.run("CREATE TABLE t (v text PRIMARY KEY); INSERT INTO t VALUES ('é')");
    let service = Service::new(&db.to_file(""));
    assert_contains(&service.once().expect(1).stderr, "client_encoding=UTF8");

    service.configure(&(db.source_at(&format!("{}?client_encoding=UTF8", db.url()), "") + Service::FILE_SINK));
    service.once().expect(0);
    db.run("INSERT INTO t VALUES ('山')");
    service.once().expect(0);
    assert_eq!(service.events().fold(), db.rows("t"));

    db.run("INSERT INTO t VALUES (convert_from('\\xe9', 'SQL_ASCII'))");
    assert_contains(&service.once().expect(1).stderr, "invalid byte sequence");
    assert_eq!(service.events().len(), 2);
}

#[test]
fn a_value_that_the_format_cannot_carry_holds_its_table_until_the_option_is_set() {
    let db = Database::new(
        "CREATE TABLE amt (id serial PRIMARY KEY, u numeric, f numeric(8,2)); CREATE TABLE other (id int PRIMARY KEY);
         CREATE TABLE far (id int PRIMARY KEY, at timestamp); CREATE TABLE grid (id int PRIMARY KEY, a int[]);
         INSERT INTO far VALUES (1, '294276-12-31')",
    );
    let service = Service::new(&(db.source("") + &debezium_sink("events", "include_schema = true")));
    service.spawn();
    service.wait_for_text("isostring");
    db.run(
        "INSERT INTO amt (u, f) VALUES (1, 'NaN'), ('Infinity', 1), (2, 2); INSERT INTO grid VALUES (1, '{{1},{2}}');
         INSERT INTO other VALUES (1)",
    );
    let status = service.wait_for("three tables are held", |status| status["held"][2].is_object());
    assert_eq!(status["health"], "DEGRADED");
    for (table, option) in [("amt", r#"decimals = "string""#), ("grid", "include_schema = false")] {
        let held = status["held"].as_array().unwrap().iter().find(|held| held["table"] == format!("public.{table}"));
        assert_contains(held.unwrap()["cause"].as_str().unwrap(), option);
    }
    assert_eq!(service.wait_for_events(1).of("other").len(), service.events().len());
    assert!(!(service.sandbox.log() + &status.to_string()).contains("294276"));

    service.stop();
    service.configure(&(db.source("") + &debezium_sink("events", "decimals = 'string'\ntimes = 'isostring'")));
    service.spawn();
    // Going without the schema changes the keys' bytes too.
    service.wait_for("the three are held for that", |status| status["held"][2]["kind"] == "schema");
    ["amt", "far", "grid"].into_iter().for_each(|table| drop(service.cli(&["schema", "accept", table]).expect(0)));
    let events = service.all_events(&db);
    let rows = |table| {
        let events = events.of(table);
        events
            .iter()
            .take_while(|event| event.value["op"] != "t")
            .map(|event| event.value["after"].clone())
            .collect::<Value>()
    };
    let amounts = [(1, "1", "NAN"), (2, "POSITIVE_INFINITY", "1.00"), (3, "2", "2.00")];
    assert_eq!(rows("amt"), json!(amounts.map(|(id, u, f)| json!({"id": id, "u": u, "f": f}))));
    assert_eq!(rows("far"), json!([{"id": 1, "at": "+294276-12-31T00:00:00Z"}]));
    assert_eq!(rows("grid"), json!([{"id": 1, "a": [[1], [2]]}]));
}

#[test]
fn each_value_option_is_reachable_from_the_config() {
    let options = [
        ("decimals = 'precise'", "n", r#""AJY=""#),
        ("decimals = 'string'", "n", r#""1.50""#),
        ("decimals = 'double'", "n", "1.5"),
        ("times = 'adaptive'", "t", "1000"),
        ("times = 'adaptive-time-microseconds'", "t", "1000000"),
        ("times = 'connect'", "ts", "1000"),
        ("times = 'isostring'", "t", r#""00:00:01Z""#),
        ("times = 'microseconds'", "t", "1000000"),
        ("times = 'nanoseconds'", "ts", "1000000000"),
        ("binary = 'bytes'", "b", r#""+/8=""#),
        ("binary = 'base64'", "b", r#""+/8=""#),
        ("binary = 'base64-url-safe'", "b", r#""-_8=""#),
        ("binary = 'hex'", "b", r#""fbff""#),
        ("tombstones = false", "id", "1"),
    ];
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, n numeric(4,2), t time(0), ts timestamp, b bytea)");
    let sinks: String = options.iter().enumerate().map(|(n, case)| debezium_sink(&format!("s{n}"), case.0)).collect();
    let service = Service::start(&(db.source("") + &sinks));
    db.run(r"INSERT INTO t VALUES (1, 1.5, '00:00:01', '1970-01-01 00:00:01', '\xfbff'); DELETE FROM t");
    service.catch_up(&db);
    for (n, (option, column, expected)) in options.into_iter().enumerate() {
        let lines = service.lines(&format!("s{n}"));
        assert_eq!(raw(&lines[0], &["value", "after", column]), expected, "{option}");
        assert_eq!(lines.len(), if option.starts_with("tombstones") { 2 } else { 3 }, "{option}");
    }
}

#[test]
fn a_label_added_while_streaming_is_delivered() {
    let db = Database::new("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE odd (h hue PRIMARY KEY, a hue[])");
    let service = Service::start(&db.to_file(""));
    db.run("INSERT INTO odd VALUES ('red', '{}')");
    service.wait_for_events(1);
    db.run("ALTER TYPE hue ADD VALUE 'sea green'");
    db.run("INSERT INTO odd VALUES ('sea green', '{red,sea green}')");
    assert_eq!(service.all_events(&db).fold(), db.rows("odd"));
}

#[test]
fn a_generated_column_is_in_every_event_or_in_none() {
    on_every_version(|postgres| {
        let is_logged = postgres.major() >= 18;
        let unstored = if is_logged { ", twice int GENERATED ALWAYS AS (2 * w) VIRTUAL" } else { "" };
        let db = Database::on(
            postgres,
            &format!(
                "CREATE TABLE tile (id int PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * w) STORED, tag text {unstored});
                 INSERT INTO tile (id, w, tag) VALUES (1, 3, 'a')"
            ),
        );
        let service = Service::start(&db.to_file(""));
        db.run("UPDATE tile SET w = 4");
        service.catch_up(&db);
        service.cli(&["snapshot", "db"]).expect(0);
        let events = service.wait_for_events(3);
        assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE", "SNAPSHOT"]);
        for (event, w) in events.iter().zip([3, 4, 4]) {
            let mut row = json!({"id": 1, "w": w, "tag": "a"});
            if is_logged {
                row["area"] = json!(w * w);
            }
            assert_eq!((event.after(), &event.value["schemaVersionId"]), (&row, &json!("public.tile:v1")));
        }
        let check = service.cli(&["check", "--config", "wakeline.toml"]);
        assert_contains(&(check.stdout + &check.stderr), "generated columns of public.tile");
    });
}
