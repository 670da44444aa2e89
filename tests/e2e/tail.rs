//! What `wakeline tail` prints.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

pub const NAMED: &str = "-s $PUB -p $PUB";

fn kinds(messages: &[Value]) -> String {
    messages.iter().flat_map(|message| message.as_object().unwrap().keys().cloned()).collect::<Vec<_>>().join(" ")
}

#[test]
fn json_and_text_have_pgoutput_streams_shapes_and_no_schema_change_holds() {
    let db = Database::with_publication_and_slot("CREATE TABLE items (id int PRIMARY KEY, paid bool, body text)");
    let xid = db.value("INSERT INTO items VALUES (7, true, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)) RETURNING xmin");
    db.run("UPDATE items SET paid = NULL; INSERT INTO items VALUES (1); UPDATE items SET id = 2 WHERE id = 1; DELETE FROM items WHERE id = 2");
    let tail = Service::new("");
    for copy in ["pretty", "text"] {
        db.run_named(&format!("SELECT pg_copy_logical_replication_slot('$PUB', '$PUB_{copy}')"));
    }
    let messages = tail.tail(&db, NAMED).expect(0).json();
    assert_eq!(kinds(&messages), "Begin Relation Insert Commit Begin Update Insert Update Delete Commit");
    let (oid, begin) = (db.value("SELECT 'items'::regclass::oid").parse::<u32>().unwrap(), &messages[0]["Begin"]);
    assert_eq!(begin["xid"].to_string(), xid);
    assert_eq!(messages[3], json!({ "Commit": { "lsn": begin["lsn"], "timestamp": begin["timestamp"] } }));
    let age = format!(
        "SELECT now() - ('2000-01-01 UTC'::timestamptz + {} * interval '1 us') BETWEEN '0' AND '1h'",
        begin["timestamp"]
    );
    assert_eq!(db.value(&age), "t");
    assert_eq!(messages[1]["Relation"]["columns"][1], json!({ "name": "paid", "type_id": 16, "flags": 0 }));
    let body = db.value("SELECT body FROM items");
    let new_tuple = json!({ "id": "7", "paid": null, "body": body });
    let update = json!({ "relation_id": oid, "schema": "public", "table": "items", "old_tuple": null, "new_tuple": new_tuple, "fetched_columns": ["body"] });
    assert_eq!(messages[5]["Update"], update);
    assert_eq!(
        [&messages[7]["Update"]["old_tuple"], &messages[8]["Delete"]["old_tuple"]],
        [&json!({"id": "1"}), &json!({"id": "2"})]
    );

    let pretty = tail.tail(&db, "-s $PUB_pretty -p $PUB -f JSON-Pretty").expect(0);
    assert_eq!((pretty.json(), pretty.stdout.lines().nth(1)), (messages, Some("  \"Begin\": {")));
    let text = tail.tail(&db, "-s $PUB_text -p $PUB -f text").expect(0).stdout;
    assert_contains(&text, &format!("DELETE from public.items (ID: {oid})\n  Old values:\n    id: 2\nCOMMIT [LSN: "));

    db.run("ALTER TABLE items ALTER id TYPE text, DROP paid, ADD n int NOT NULL DEFAULT 0; INSERT INTO items VALUES ('x'); TRUNCATE items");
    assert_eq!(kinds(&tail.tail(&db, NAMED).expect(0).json()), "Begin Relation Insert Truncate Commit");
    let operations = |flags: &str, field: &str| -> Vec<Value> {
        tail.tail(&db, flags).expect(0).json().iter().map(|event| event[field].clone()).collect()
    };
    db.run("INSERT INTO items VALUES ('a'); ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (n); DELETE FROM items");
    assert_eq!(operations("-s $PUB_text -p $PUB -f debezium", "op"), ["c", "t", "c", "d"]);
    assert_eq!(operations("-s $PUB -p $PUB -f native", "operationType"), ["INSERT", "SCHEMA_CHANGE", "DELETE"]);
}

#[test]
fn a_transaction_of_any_size_is_framed_once() {
    let db = Database::with_publication_and_slot(&Load::table("ev", 0));
    db.run_named("ALTER DATABASE $PUB SET logical_decoding_work_mem = '1MB'");
    db.run("INSERT INTO ev SELECT n, n, repeat('x', 100) FROM generate_series(1, 3000) n");
    db.run("INSERT INTO ev SELECT n, n, repeat('x', 100) FROM generate_series(3001, 15000) n");
    let messages = Service::new("").tail(&db, NAMED).expect(0).json();
    let inserts = |count| "Insert ".repeat(count);
    assert!(kinds(&messages) == format!("Begin Relation {}Commit Begin {}Commit", inserts(3000), inserts(12000)));
}

#[test]
fn a_group_by_folded_from_the_feldera_format_equals_the_tables_through_stops_under_load() {
    let db = Database::new(&(Load::table("ev", 300) + "ALTER TABLE ev REPLICA IDENTITY FULL"));
    let (tail, load) = (Service::new(""), Load::start(&db, &["ev"], 400));
    let mut stream = String::new();
    for flags in ["--create-slot --snapshot", ""] {
        tail.start_tail(&db, &format!("--slot $PUB --format insert_delete {flags}"));
        tail.wait_for_output("delete");
        db.run("SET lock_timeout = 0; LOCK ev; INSERT INTO ev SELECT id + (SELECT max(id) + 400 FROM ev), id, repeat('x', 200) FROM generate_series(1, 8000) id");
        tail.wait_for_output("xxx");
        tail.stop();
        stream += &tail.stdout();
        load.wait_for_commits(20);
    }
    drop(load);
    stream += &tail.tail(&db, "--slot $PUB --format feldera").expect(0).stdout;

    let mut groups = BTreeMap::<i64, (i64, i64)>::new();
    for event in stream.lines().map(|line| line.parse::<Value>().unwrap()) {
        let (weight, row) = event.get("insert").map_or((-1, &event["delete"]), |row| (1, row));
        let (count, sum) = groups.entry(row["id"].as_i64().unwrap() % 7).or_default();
        (*count, *sum) = (*count + weight, *sum + weight * row["n"].as_i64().unwrap());
    }
    let folded: Vec<_> = groups.iter().map(|(group, (count, sum))| format!("{group} {count} {sum}")).collect();
    assert_eq!(folded, db.column("SELECT concat_ws(' ', id % 7, count(*), sum(n)) FROM ev GROUP BY id % 7 ORDER BY 1"));
}

#[test]
fn it_stops_before_what_the_feldera_format_cannot_say_and_names_the_flag_that_passes_it() {
    let db = Database::with_publication_and_slot(
        "CREATE TABLE ev (id int PRIMARY KEY, total numeric); CREATE TABLE other (id int PRIMARY KEY)",
    );
    db.run("INSERT INTO ev VALUES (1, 150.00); UPDATE ev SET total = NULL");
    db.run("INSERT INTO other VALUES (2); TRUNCATE ev");
    db.run("INSERT INTO other VALUES (3)");
    let (tail, flags) = (Service::new(""), format!("{NAMED} -f feldera"));
    let stopped = tail.tail(&db, &flags).expect(1);
    let expected = [
        json!({"insert": {"id": 1, "total": "150.00"}}),
        json!({"delete": {"id": 1}}),
        json!({"insert": {"id": 1, "total": null}}),
    ];
    assert_eq!(stopped.json(), expected);
    assert_contains(&stopped.stderr, "public.ev was truncated");
    assert_contains(&stopped.stderr, "--skip-operations truncate");
    let rest = tail.tail(&db, &format!("{flags} --skip-operations truncate")).expect(0);
    assert_eq!(rest.json(), [json!({"insert": {"id": 2}}), json!({"insert": {"id": 3}})]);

    db.run("INSERT INTO ev VALUES (4, 'NaN'), (5, 5)");
    assert_contains(&tail.tail(&db, &flags).expect(1).stderr, "--values text");
    db.run_named("SELECT pg_copy_logical_replication_slot('$PUB', '$PUB_copy')");
    assert_eq!(
        tail.tail(&db, &format!("{flags} --values text")).expect(0).json()[0],
        json!({"insert": {"id": "4", "total": "NaN"}})
    );
    let skipped = tail.tail(&db, "-s $PUB_copy -p $PUB -f feldera --skip-undeliverable").expect(0);
    assert_eq!(skipped.json(), [json!({"insert": {"id": 5, "total": "5"}})]);
    assert_contains(&skipped.stderr, "id=4");
}

#[test]
fn the_service_writes_these_formats_beside_others_and_holds_a_truncated_table() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY, n int)");
    let sinks = "[sinks.log]\ntype = 'stdout'\nformat = 'pgoutput'\n[sinks.rows]\ntype = 'file'\npath = 'rows'\nformat = 'feldera'";
    let service = Service::start(&(db.to_file("") + sinks));
    assert_contains(&service.check().expect(0).stdout, "its Feldera table needs the primary key (id)");
    db.run("INSERT INTO ev VALUES (1, 1); TRUNCATE ev; INSERT INTO ev VALUES (2, 2)");
    service.wait_for_text("which the feldera format cannot say");
    service.cli(&["skip", "db", "ev", "--sink", "rows"]).expect(0);
    assert_eq!(
        service.all_events(&db).iter().map(Line::operation).collect::<Vec<_>>(),
        ["INSERT", "TRUNCATE", "INSERT"]
    );
    let log: Vec<_> = service.stdout().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(kinds(&log), "Begin Relation Insert Truncate Insert Commit");
    let row = |id| {
        format!(
            r#"{{"topic":"db.public.ev","key":{{"id":{id}}},"value":{{"insert":{{"id":{id},"n":{id}}}}},"headers":{{}}}}"#
        )
    };
    assert_eq!(std::fs::read_to_string(service.path("rows")).unwrap().lines().collect::<Vec<_>>(), [row(1), row(2)]);
}
