//! Every type, signedness and character set: the right value, and the same from a snapshot and from the stream.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::value::RawValue;

use super::harness::*;
use crate::harness::values::raw;

/// A type, a value for it, and that value in the native format.
const CASES: &[(&str, &str, &str)] = &[
    ("int", "-1", "-1"),
    ("int unsigned", "4000000000", "4000000000"),
    ("tinyint", "-128", "-128"),
    ("year", "0", "0"),
    ("tinyint unsigned", "255", "255"),
    ("year", "2155", "2155"),
    ("boolean", "7", "7"),
    ("smallint(8) zerofill", "65535", "65535"),
    ("mediumint", "-5", "-5"),
    ("mediumint unsigned", "16777215", "16777215"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
    ("float", "16777217", "16777216"),
    ("float(7,2)", "0.1", "0.1"),
    ("double", "1.7976931348623157e308", "1.7976931348623157e+308"),
    ("double(20,3)", "0.1e0 + 0.2e0", "0.3"),
    (
        "decimal(65,30)",
        "-12345678901234567890.000000000000000001",
        r#""-12345678901234567890.000000000000000001000000000000""#,
    ),
    ("decimal(5,5)", "-0.00001", r#""-0.00001""#),
    ("decimal(12,2) zerofill", "0.5", r#""0.50""#),
    ("decimal(18)", "1000000000", r#""1000000000""#),
    ("bit(1)", "1", r#""1""#),
    ("bit(10)", "b'11'", r#""0000000011""#),
    ("bit(64)", "1 << 63", r#""1000000000000000000000000000000000000000000000000000000000000000""#),
    ("date", "'1000-01-01'", r#""1000-01-01""#),
    ("date NOT NULL", "'0000-00-00'", "null"),
    ("date", "'2021-00-09'", "null"),
    ("date", "'2021-02-31'", "null"),
    ("datetime NOT NULL", "'0000-00-00'", "null"),
    ("datetime(3)", "'2021-00-09 10:00:00'", "null"),
    ("timestamp NULL", "'0000-00-00'", "null"),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", r#""9999-12-31T23:59:59.999999""#),
    ("datetime", "'2024-03-01 12:00:00'", r#""2024-03-01T12:00:00""#),
    ("timestamp NULL", "'2024-03-01 12:00:00'", r#""2024-03-01T06:30:00Z""#),
    ("timestamp(3) NULL", "'2038-01-19 08:44:07.25'", r#""2038-01-19T03:14:07.25Z""#),
    ("time(2)", "'-300:00:01'", r#""-300:00:01""#),
    ("time(2)", "'-00:00:00.25'", r#""-00:00:00.25""#),
    ("time(4)", "'-01:00:10.0001'", r#""-01:00:10.0001""#),
    ("time(6)", "'-00:00:00.000001'", r#""-00:00:00.000001""#),
    ("time(6)", "'838:59:59'", r#""838:59:59""#),
    ("time", "'100:00:00'", r#""100:00:00""#),
    ("point", "ST_GeomFromText('POINT(1 2)')", r#""0101000000000000000000f03f0000000000000040""#),
    ("geometry", "ST_GeomFromText('POINT(1 2)', 3857)", r#""0101000020110f0000000000000000f03f0000000000000040""#),
    ("varchar(9) CHARSET latin1", "x'80E9'", r#""€é""#),
    ("char(9) CHARSET ucs2", "'山 '", r#""山""#),
    ("tinytext CHARSET gbk", "'山'", r#""山""#),
    ("text CHARSET utf16le", "'🌊'", r#""🌊""#),
    ("char(255) CHARSET utf32", "'🌊 '", r#""🌊""#),
    ("longtext", r#"'"\\ \n'"#, r#""\"\\ \n""#),
    ("enum('é') CHARSET latin1", "'é'", r#""é""#),
    ("enum('lo','a,b','it''s')", "'bogus'", r#""""#),
    ("enum('lo','a,b','it''s')", "'a,b'", r#""a,b""#),
    ("enum('lo','a\\\\b','it''s')", "2", r#""a\\b""#),
    ("enum('why?','🌊','🔥') COLLATE utf8mb4_bin", "'🔥'", r#""🔥""#),
    ("set('x','y','z')", "'z,x'", r#""x,z""#),
    ("set('x','🌊','?')", "7", r#""x,🌊,?""#),
    ("set('x','y','z')", "''", r#""""#),
    ("binary(4)", "x'AB000000'", r#""qwAAAA==""#),
    ("varbinary(300)", "x'AB00'", r#""qwA=""#),
    ("mediumblob", "''", r#""""#),
    ("int AS (id * 0 + 4) VIRTUAL", "DEFAULT", "4"),
    ("int AS (id * 0 + 5) STORED", "DEFAULT", "5"),
    ("int DEFAULT 4 INVISIBLE", "DEFAULT", "4"),
];

const OF_MYSQL: &[(&str, &str, &str)] = &[
    (
        "json",
        "JSON_OBJECT('', 1, 'a', 'longer text', 'd', CAST(2.50 AS DECIMAL(5,2)), 't', DATE'2022-01-02')",
        r#"{"":1,"a":"longer text","d":2.50,"t":"2022-01-02"}"#,
    ),
    (
        "json",
        "JSON_ARRAY(TIME'-10:00:01.5', TIMESTAMP'2020-01-01 00:00:00', x'ff')",
        r#"["-10:00:01.500000","2020-01-01 00:00:00.000000","base64:type15:/w=="]"#,
    ),
    ("json NOT NULL", "DEFAULT", "null"),
    ("varchar(9) CHARSET gb18030", "'山🌊'", r#""山🌊""#),
];

const OF_MARIADB: &[(&str, &str, &str)] = &[
    ("json", r#"'{"a": 1}'"#, r#""{\"a\": 1}""#),
    ("uuid", "'123e4567-e89b-12d3-a456-426614170000'", r#""123e4567-e89b-12d3-a456-426614170000""#),
    ("inet6", "'2001:db8::'", r#""2001:db8::""#),
    ("inet4", "'10.1.0.0'", r#""10.1.0.0""#),
    ("varchar(255) COMPRESSED CHARSET latin1", "'short'", r#""short""#),
    (
        "text COMPRESSED",
        "REPEAT('0123456789', 11)",
        r#""01234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789""#,
    ),
];

/// Each event's `afterImage`, with the very bytes of its values.
fn images(service: &Service, table: &str) -> Vec<BTreeMap<String, String>> {
    let lines = service.lines("events");
    let lines = lines.iter().filter(|line| raw(line, &["topic"]).ends_with(&format!(".{table}\"")));
    let image = |line: &String| {
        serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(raw(line, &["value", "afterImage"])).unwrap()
    };
    lines.map(|line| image(line).into_iter().map(|(name, value)| (name, value.get().to_owned())).collect()).collect()
}

#[test]
fn each_type_has_its_value_from_the_snapshot_and_the_stream() {
    for server in all_servers() {
        let mut cases = [CASES, if server.flavor == Flavor::Mysql { OF_MYSQL } else { OF_MARIADB }].concat();
        let wide = format!("set({})", (0..64).map(|member| format!("'m{member}'")).collect::<Vec<_>>().join(","));
        cases.push((&wide, "1 << 63 | 1", r#""m0,m63""#));
        if server.flavor == Flavor::Mysql && server.version() >= [9, 0] {
            cases.insert(0, ("vector(3)", "STRING_TO_VECTOR('[1.5,-2]')", "[1.5,-2]"));
        }
        let list = |part: &dyn Fn(usize) -> String| (0..cases.len()).map(part).collect::<Vec<_>>().join(", ");
        let create = |table| {
            format!("CREATE TABLE {table} (id int PRIMARY KEY, {});", list(&|n| format!("c{n} {}", cases[n].0)))
        };
        let insert = |table, id| {
            let (columns, values) = (list(&|n| format!("c{n}")), list(&|n| cases[n].1.to_owned()));
            format!(
                "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:30'; INSERT INTO {table} (id, {columns}) VALUES ({id}, {values});"
            )
        };
        let db = Db::new(server, &(create("described") + &insert("described", 1)));
        let service = Service::start(&db.to_file(""));
        db.run(
            &(insert("described", 2)
                + &create("logged")
                + &insert("logged", 3)
                + "UPDATE logged SET id = 4 WHERE id = 0"),
        );
        db.catch_up(&service);
        let images = [images(&service, "described"), images(&service, "logged")].concat();
        assert_eq!(images.len(), 3);
        for (n, (sql_type, _, expected)) in cases.iter().enumerate() {
            let found: Vec<_> = images.iter().map(|image| &image[&format!("c{n}")]).collect();
            assert_eq!(found, [expected; 3], "{sql_type}");
        }
        assert_contains(&service.request("GET", "/metrics", &[], "").1, r#"wakeline_zero_dates_total{source="db"} 18"#);
    }
}

#[test]
fn every_character_set_reads_as_the_server_converts_it() {
    for server in default_servers() {
        let db = Db::new(server, "DO 0");
        let charsets = db.column(
            "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'",
        );
        let sample: String =
            (0x20..0x2700).step_by(3).chain((0x3000..0xd7a0).step_by(41)).filter_map(char::from_u32).collect();
        let columns: Vec<_> =
            charsets.iter().map(|charset| format!("c_{charset} mediumtext CHARSET {charset}")).collect();
        let values: Vec<_> = charsets.iter().map(|charset| format!("CONVERT(@sample USING {charset})")).collect();
        let insert = |id| {
            format!(
                "SET sql_mode = '', @sample = '{}'; INSERT INTO texts VALUES ({id}, {});",
                sample.replace('\\', "\\\\").replace('\'', "''"),
                values.join(", ")
            )
        };
        db.run(&format!(
            "CREATE TABLE texts (id int PRIMARY KEY, {}) ENGINE = MyISAM; {}",
            columns.join(", "),
            insert(1)
        ));
        let service = Service::start(&db.to_file(""));
        db.run(&insert(2));
        assert!(charsets.len() > 35);
        db.assert_mirrored(&db.catch_up(&service), &["texts"]);
    }
}

fn document(random: &mut Rng, depth: u8) -> String {
    let mut several =
        |part: &dyn Fn(&mut Rng) -> String| (0..random.usize(..5)).map(|_| part(random)).collect::<Vec<_>>().join(", ");
    let key = |random: &mut Rng| ["a", "b", "", "long key", "é\\\\", "q\""][random.usize(..6)];
    match depth {
        3 => format!(
            "JSON_OBJECT({})",
            several(&|random| format!("'{}', {}", key(random), {
                let depth = random.u8(..3);
                document(random, depth)
            }))
        ),
        2 => format!(
            "JSON_ARRAY({})",
            several(&|random| {
                let depth = random.u8(..2);
                document(random, depth)
            })
        ),
        _ => match random.u8(..8) {
            0 => format!("{:e}", f64::from_bits(random.u64(..0x7fe << 52))),
            1 => format!("{}e{}", random.i32(-999..999), random.i32(-20..20)),
            2 => (random.i64(..) >> random.u32(..64)).to_string(),
            3 => (random.u64(..) >> random.u32(..64)).to_string(),
            4 => format!("{}.{:03}", random.i32(..), random.u32(..1000)),
            5 => format!(
                "CONCAT('x \"y', CHAR({} USING utf8mb4), REPEAT('é', {}))",
                random.u8(..128),
                [0, 9, 40_000][random.usize(..9) / 4]
            ),
            6 => "CAST(REPEAT('b', 70) AS BINARY)".into(),
            _ => ["TRUE", "NULL", "CAST('{}' AS JSON)"][random.usize(..3)].into(),
        },
    }
}

#[test]
fn random_json_and_its_partial_updates_equal_what_select_returns() {
    if !has_mysql() {
        return;
    }
    let mut random = Rng::with_seed(45);
    let db = Db::new(shared(Flavor::Mysql), "CREATE TABLE cfg (id int PRIMARY KEY, other json, j json, rev int)");
    let service = Service::start(&db.to_file(""));
    let mut client = db.run("SET binlog_row_value_options = 'PARTIAL_JSON'");
    let paths =
        ["$.a", "$.b", "$.a[0]", "$.b[last]", "$.\"long key\"", "$.\"q\\\\\"\"", "$.\"\"", "$.a[1]", "$.pad[0]"];
    for id in 0..150 {
        let padded = format!("JSON_SET({}, '$.pad', REPEAT('p', 1000))", document(&mut random, 3));
        Mysql::run_on(
            &mut client,
            &format!("INSERT INTO cfg VALUES ({id}, {}, {padded}, 0)", ["NULL", "'[1]'"][id % 2]),
        );
        for _ in 0..id % 4 {
            let (path, other, value) =
                (paths[random.usize(..paths.len())], paths[random.usize(..paths.len() - 1)], document(&mut random, 0));
            let edit = [format!("JSON_SET(j, '{path}', {value}, '{other}', 1)"), format!("JSON_REMOVE(j, '{other}')")];
            let sql = format!(
                "UPDATE cfg SET j = {}, rev = rev + 1 WHERE id IN ({id}, {})",
                edit[random.usize(..3) / 2],
                id / 2
            );
            Mysql::run_on(&mut client, &sql);
        }
    }
    db.catch_up(&service);
    let by_id = |images: Vec<BTreeMap<String, String>>| {
        images.into_iter().map(|image| (image["id"].clone(), image)).collect::<BTreeMap<_, _>>()
    };
    let streamed = by_id(images(&service, "cfg"));
    let selected = by_id(images(&Service::after_one_run(&db.to_file("")), "cfg"));
    assert_eq!((streamed.len(), selected.len()), (150, 150));
    streamed.values().zip(selected.values()).for_each(|(streamed, selected)| assert_eq!(streamed, selected));
    let (file, _) = db.server.log_end();
    let events: Vec<mysql::Row> =
        mysql::prelude::Queryable::query(&mut client, format!("SHOW BINLOG EVENTS IN '{file}'")).unwrap();
    assert!(events.iter().filter(|event| event.get::<String, _>(2).unwrap() == "Update_rows_partial").count() > 50);
}

#[test]
fn a_row_larger_than_a_packet_arrives_whole_and_bytes_that_are_no_text_hold_their_table() {
    let db = Db::new(
        shared(Flavor::Mariadb),
        "CREATE TABLE big (id int PRIMARY KEY, a longtext, b longtext);
        INSERT INTO big VALUES (1, REPEAT('a', 9000000), REPEAT('b', 9000000));
        CREATE TABLE odd (id int PRIMARY KEY, t varchar(5) CHARSET cp1250)",
    );
    let service = Service::start(&db.to_file(""));
    db.run("INSERT INTO big SELECT 2, b, a FROM big");
    let events = db.catch_up(&service);
    let [a, b] = ["a", "b"].map(|letter| serde_json::Value::from(letter.repeat(9_000_000)));
    assert!([[&a, &b], [&b, &a]] == [0, 1].map(|row| ["a", "b"].map(|column| &events[row].after()[column])));
    db.run("INSERT INTO odd VALUES (1, x'81')");
    service.wait_for_text("holds bytes that are no text in its character set");
    assert!(service.events().of("odd").is_empty());
}

#[test]
fn dates_that_no_calendar_has_never_share_a_key() {
    for server in default_servers() {
        let lax = "SET sql_mode = 'ALLOW_INVALID_DATES';";
        let db =
            Db::new(server, &format!("{lax} CREATE TABLE t (d date PRIMARY KEY); INSERT INTO t VALUES ('0000-00-00')"));
        let service = Service::after_one_run(&db.to_file(""));
        db.run(&format!("{lax} INSERT INTO t VALUES ('2021-02-31')"));
        service.spawn();
        service.wait_for_text("a date that no calendar has");
        assert_eq!(service.events().of("t").len(), 1);
    }
}

#[test]
fn a_two_digit_year_is_the_same_in_snapshot_and_stream() {
    let db = Db::new(
        shared(Flavor::Mariadb),
        "CREATE TABLE t (id int PRIMARY KEY, y year(2)); INSERT INTO t VALUES (1, 24), (2, 99)",
    );
    let service = Service::start(&db.to_file(""));
    db.run("UPDATE t SET id = id + 2");
    let years: Vec<_> = db.catch_up(&service).iter().filter_map(|line| line.after()["y"].as_u64()).collect();
    assert_eq!(years, [2024, 1999, 2024, 1999]);
}
