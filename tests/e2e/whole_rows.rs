//! Large values that the log leaves out, old rows that hold only a key, and keys that change.

use serde_json::{Value, json};
use wakeline_services::{PgVersion, Postgres};

use crate::harness::values::*;
use crate::harness::*;

const ONE_MEMO: &str = "INSERT INTO memo VALUES (1, 1, repeat('k', 3000));";
const NO_SNAPSHOT: &str = "snapshot = 'never'";

fn afters(events: &Events) -> Value {
    events.iter().map(|event| event.after().clone()).collect()
}

#[test]
fn an_unchanged_value_comes_from_the_old_row_or_is_fetched_and_named() {
    on_every_version(|postgres| {
        let table = |name| {
            format!(
                "CREATE TABLE {name} (id int PRIMARY KEY, rev int, t text, j jsonb, b bytea, a int[]);
                 ALTER TABLE {name} ALTER t SET STORAGE EXTERNAL, ALTER j SET STORAGE EXTERNAL,
                                    ALTER b SET STORAGE EXTERNAL, ALTER a SET STORAGE EXTERNAL;
                 INSERT INTO {name} SELECT 1, 1, k, to_jsonb(k), k::bytea, array_fill(7, '{{3000}}') FROM repeat('k', 3000) k;"
            )
        };
        let db =
            Database::on(postgres, &(table("keyed") + &table("whole") + "ALTER TABLE whole REPLICA IDENTITY FULL"));
        let service = Service::start(&db.to_file(NO_SNAPSHOT));
        db.run("UPDATE keyed SET rev = 2; UPDATE whole SET rev = 2");
        let events = service.all_events(&db);
        let row =
            json!({"id": 1, "rev": 2, "t": large("k"), "j": large("k"), "b": "a2tr".repeat(1000), "a": vec![7; 3000]});
        assert!(afters(&events) == json!([row, row]));
        assert_eq!(events[0].value["fetchedColumns"], json!(["t", "j", "b", "a"]));
        assert_eq!(events[1].value["fetchedColumns"], Value::Null);
    });
}

#[test]
fn a_value_that_is_not_fetched_is_absent_or_a_placeholder_and_never_null() {
    for (setting, then) in
        [("unchanged_toast = 'mark'", ""), ("", "DELETE FROM memo"), ("", "ALTER TABLE memo DROP body")]
    {
        let db = Database::new(&format!("{MEMO} {ONE_MEMO}"));
        let service = Service::start(&(db.to_file(setting) + &debezium_sink("debezium", "")));
        db.run(&format!("UPDATE memo SET rev = 2; {then}"));
        assert_eq!(service.all_events(&db)[1].after(), &json!({"id": 1, "rev": 2}));
        assert_eq!(parse(&service.lines("debezium")[1])["value"]["after"]["body"], "__debezium_unavailable_value");
    }
}

#[test]
fn a_changed_key_is_a_delete_a_tombstone_and_a_whole_insert() {
    for identity in ["DEFAULT", "FULL"] {
        let db = Database::new(&format!("{MEMO} {ONE_MEMO} ALTER TABLE memo REPLICA IDENTITY {identity}"));
        let service = Service::start(&db.to_file(NO_SNAPSHOT));
        db.run("UPDATE memo SET id = 40");
        service.catch_up(&db);
        let records = service.records();
        assert_eq!(records.operations(), ["DELETE", "TOMBSTONE", "INSERT"]);
        assert!(records.iter().map(|record| &record.key["id"]).eq(&[1, 1, 40]));
        assert_eq!(records[2].after(), &json!({"id": 40, "rev": 1, "body": large("k")}));
        assert!(records[0].id() < records[2].id());
    }
}

#[test]
fn a_delete_has_its_inserts_key_and_invents_nothing() {
    let row = "(id int PRIMARY KEY, sku text NOT NULL UNIQUE, due date NOT NULL)";
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            &format!(
                "CREATE TABLE plain {row}; CREATE TABLE indexed {row}; ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_sku_key;
                 CREATE TABLE root (id int PRIMARY KEY, sku text NOT NULL, due date NOT NULL) PARTITION BY RANGE (id);
                 CREATE TABLE leaf PARTITION OF root DEFAULT; ALTER TABLE root REPLICA IDENTITY FULL"
            ),
        );
        let service = Service::start(&db.to_file(""));
        for (table, key) in [("plain", json!({"id": 1})), ("indexed", json!({"sku": "a"})), ("root", json!({"id": 1}))]
        {
            db.run(&format!(
                "INSERT INTO {table} VALUES (1, 'a', '2025-02-03'); UPDATE {table} SET due = due + 1; DELETE FROM {table}"
            ));
            let events = service.all_events(&db).of(table);
            assert_eq!(events.operations(), ["INSERT", "UPDATE", "DELETE"]);
            assert!(events.iter().all(|event| event.key == key), "{events:?}");
            assert_eq!(events[2].before(), &key);
        }
    });
}

#[test]
fn a_row_is_fetched_by_any_kind_of_key() {
    let keys = [
        ("k text", "k", "repeat('q', 2100)"),
        ("k citext", "k", "'MiXed'"),
        ("k char(5), n varchar(9)", "n, k", r#"'a"\', 'NULL'"#),
        ("k int[], n bit(3)", "k, n", "'{1,2}', B'101'"),
        ("k shade", "k", "'red'"),
        ("k timestamptz, n bytea, m money", "k, n, m", r"'0044-03-15 BC', '\x00', 1234.5"),
        ("k ltree, n float8", "k, n", "'a.b', 0.1"),
    ];
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            "CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE TYPE hue AS ENUM ('red'); CREATE DOMAIN shade AS hue",
        );
        for (n, (columns, key, values)) in keys.iter().enumerate() {
            let toasted_key = if n == 0 { ", ALTER k SET STORAGE EXTERNAL" } else { "" };
            db.run(&format!(
                "CREATE TABLE t{n} ({columns}, rev int, body text, PRIMARY KEY ({key}));
                 ALTER TABLE t{n} ALTER body SET STORAGE EXTERNAL {toasted_key};
                 INSERT INTO t{n} VALUES ({values}, 1, repeat('k', 3000))"
            ));
        }
        let service = Service::start(&db.to_file(""));
        (0..keys.len()).for_each(|n| db.run(&format!("UPDATE t{n} SET rev = 1")));
        let events = service.all_events(&db);
        for (n, key) in keys.iter().enumerate() {
            let events = events.of(&format!("t{n}"));
            assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE"], "{key:?}");
            assert!((&events[0].key, events[0].after()) == (&events[1].key, events[1].after()), "{key:?}");
        }
    });
}

#[test]
fn a_key_that_its_type_no_longer_has_does_not_stop_the_stream() {
    let db = Database::new(&format!(
        "CREATE TYPE hue AS ENUM ('red', 'blue'); {} INSERT INTO memo VALUES ('red', 1, repeat('r', 3000)), ('blue', 1, repeat('b', 3000))",
        MEMO.replace("id int", "id hue")
    ));
    let service = Service::start(&db.to_file(NO_SNAPSHOT));
    service.miss(&db, &["UPDATE memo SET rev = 2", "ALTER TYPE hue RENAME VALUE 'red' TO 'rose'"]);
    let expected = json!([{"id": "red", "rev": 2}, {"id": "blue", "rev": 2, "body": large("b")}]);
    assert_eq!(afters(&service.all_events(&db)), expected);
}

#[test]
fn a_fetch_follows_its_table_through_a_swap_of_names() {
    let twin = format!("{} INSERT INTO twin VALUES (1, 1, repeat('t', 3000))", MEMO.replace("memo", "twin"));
    let db = Database::new(&format!("{MEMO} {ONE_MEMO} {twin}"));
    let service = Service::start(&db.to_file(NO_SNAPSHOT));
    service.stop();
    db.run("UPDATE memo SET rev = 2");
    // It commits while the fetch, which has looked up the old name, waits for its lock.
    let mut swap = db.begin("ALTER TABLE memo RENAME TO old; ALTER TABLE twin RENAME TO memo");
    service.spawn();
    let waiting = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'SELECT found.%'";
    service.sandbox.wait_until("the fetch waits", PATIENCE, || (db.value(waiting) == "1").then_some(()));
    swap.batch_execute("COMMIT").unwrap();
    assert_eq!(service.wait_for_events(1)[0].after(), &json!({"id": 1, "rev": 2, "body": large("k")}));
}

#[test]
fn a_fetch_is_never_older_than_its_event() {
    let builder = Postgres::builder().version(PgVersion::newest());
    let postgres =
        builder.setting("synchronous_standby_names", "absent").setting("synchronous_commit", "local").start();
    let db = Database::on(&postgres, &format!("{MEMO} {ONE_MEMO}"));
    let service = Service::start(&db.to_file(NO_SNAPSHOT));
    let mut writer = db
        .begin("SET LOCAL synchronous_commit = on; UPDATE memo SET body = repeat('n', 3000); UPDATE memo SET rev = 2");
    let commit = std::thread::spawn(move || writer.batch_execute("COMMIT").unwrap());
    service.wait_for_text("not visible yet");
    db.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    commit.join().unwrap();
    let expected = [1, 2].map(|rev| json!({"id": 1, "rev": rev, "body": large("n")}));
    assert_eq!(afters(&service.all_events(&db)), json!(expected));
}

#[test]
fn many_large_values_are_fetched_in_bounded_memory() {
    // The small ones come first, so that the fetches have grown long when the large ones begin.
    let db = Database::new(&format!(
        "{MEMO} INSERT INTO memo SELECT id, 1, repeat('k', 3000) FROM generate_series(1, 100) id;
         ALTER TABLE memo ALTER body SET STORAGE EXTENDED;
         INSERT INTO memo SELECT id, 1, repeat('k', 500000) FROM generate_series(101, 500) id"
    ));
    let service = Service::start(&format!("memory_budget = '8MiB'\n{}", db.to_file(NO_SNAPSHOT)));
    let before = service.usage().peak_rss_bytes;
    db.run("UPDATE memo SET rev = 2");
    service.catch_up(&db);
    let growth = service.usage().peak_rss_bytes - before;
    assert!(growth < 64 << 20, "200 MB of values took {growth} bytes");
    let events = service.events();
    let lengths = events.iter().map(|event| event.after()["body"].as_str().unwrap().len());
    assert!(lengths.eq([3000; 100].into_iter().chain([500_000; 400])));
}

#[test]
fn a_row_filter_and_a_column_list_bind_snapshots_and_fetches() {
    on_every_version(|postgres| {
        if postgres.major() < 15 {
            return;
        }
        let db = Database::on(
            postgres,
            &format!(
                "{MEMO} ALTER TABLE memo ADD secret text; INSERT INTO memo SELECT id, 1, repeat('k', 3000), 's' FROM unnest('{{1,20}}'::int[]) id"
            ),
        );
        db.run(&format!("CREATE PUBLICATION {} FOR TABLE memo (id, rev, body) WHERE (id < 10)", db.name));
        let service = Service::start(&db.to_file(""));
        db.run("UPDATE memo SET rev = 2");
        // The server sends a row that enters the filter as an insert, still without its large value.
        db.run("UPDATE memo SET id = 2 WHERE id = 20");
        let events = service.all_events(&db);
        assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE", "INSERT"]);
        let expected = [(1, 1), (1, 2), (2, 2)].map(|(id, rev)| json!({"id": id, "rev": rev, "body": large("k")}));
        assert_eq!(afters(&events), json!(expected));

        db.run("UPDATE memo SET rev = 3 WHERE id = 1; UPDATE memo SET id = 30, body = 'hidden' WHERE id = 1");
        assert_eq!(service.all_events(&db)[3].after(), &json!({"id": 1, "rev": 3}));
    });
}

#[test]
fn a_row_filter_that_the_server_ignores_hides_nothing_from_a_snapshot() {
    let db = Database::new(&format!("{MEMO} {ONE_MEMO}"));
    if db.postgres.major() < 15 {
        return leave_out("PostgreSQL 15 or later");
    }
    db.run(&format!("CREATE PUBLICATION {} FOR TABLE memo WHERE (id > 10), TABLES IN SCHEMA public", db.name));
    let service = Service::start(&db.to_file(""));
    db.run("UPDATE memo SET rev = 2");
    let expected = [1, 2].map(|rev| json!({"id": 1, "rev": rev, "body": large("k")}));
    assert_eq!(afters(&service.all_events(&db)), json!(expected));
}

#[test]
fn a_value_that_may_not_be_read_stays_absent_and_status_names_the_grant() {
    let db = Database::new(&format!("{MEMO} {ONE_MEMO}"));
    let role = format!("{}_reader", db.name);
    db.run(&format!(
        "CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'p'; CREATE PUBLICATION {} FOR TABLE memo",
        db.name
    ));
    let url = db.url().replace("postgres:postgres@", &format!("{role}:p@"));
    let service = Service::new(&(db.source_at(&url, NO_SNAPSHOT) + Service::FILE_SINK));
    service.spawn();
    service.wait_for("it streams", |status| status["tables"] == 1 && !status["read_position"].is_null());
    db.run("UPDATE memo SET rev = 2");
    assert_eq!(service.wait_for_text("GRANT SELECT")["health"], "DEGRADED");
    db.run(&format!("GRANT SELECT ON memo TO {role}; UPDATE memo SET rev = 3"));
    let expected = json!([{"id": 1, "rev": 2}, {"id": 1, "rev": 3, "body": large("k")}]);
    assert_eq!(afters(&service.all_events(&db)), expected);
}
