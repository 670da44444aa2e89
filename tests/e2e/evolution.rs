//! A table changes shape, and no consumer is surprised and no other table stops.

use serde_json::{Value, json};

use crate::harness::*;

const SHAPE: &str = "(id int PRIMARY KEY, n int, note varchar(10))";

/// A table for each kind of change, with the verdict under `backward`, `forward`, `full` and `none`.
const CHANGES: [(&str, &str, [bool; 4]); 9] = [
    ("added", "ADD extra int NOT NULL DEFAULT 4", [true, true, true, true]),
    ("widened", "ALTER n TYPE bigint, ALTER note TYPE text", [true, false, false, true]),
    ("narrowed", "ALTER n TYPE smallint", [false, true, false, true]),
    ("retyped", "ALTER n TYPE text", [false, false, false, true]),
    ("dropped", "DROP note", [false, true, false, true]),
    ("renamed", "RENAME n TO m", [false, false, false, true]),
    ("constrained", "ALTER n SET DEFAULT 7, ALTER n SET NOT NULL", [true, true, true, true]),
    ("wide_key", "ALTER id TYPE bigint", [true, false, false, true]),
    ("rekeyed", "ALTER id TYPE text", [false, false, false, false]),
];

fn table(name: &str) -> String {
    format!("CREATE TABLE {name} {SHAPE}; INSERT INTO {name} VALUES (1, 1, 'a');")
}

fn held(status: &Value) -> Vec<&str> {
    status["held"]
        .as_array()
        .unwrap()
        .iter()
        .map(|held| held["table"].as_str().unwrap().trim_start_matches("public."))
        .collect()
}

fn schema_changes(service: &Service) -> Vec<Value> {
    service.events().of("_schema_changes").iter().map(|event| event.after().clone()).collect()
}

#[test]
fn each_change_has_its_verdict_under_each_mode_and_check_foretells_it() {
    for (index, mode) in ["backward", "forward", "full", "none"].into_iter().enumerate() {
        let db = Database::new(&CHANGES.map(|(name, ..)| table(name)).concat());
        let service = Service::start(&db.to_file(&format!("compatibility = '{mode}'")));
        service.catch_up(&db);
        for (name, change, verdicts) in CHANGES {
            let statement = format!("ALTER TABLE {name} {change}");
            service.cli(&["schema", "check", name, &statement]).expect(i32::from(!verdicts[index]));
            db.run(&format!("{statement}; INSERT INTO {name} VALUES ('2', '2')"));
        }
        let mut refused: Vec<_> =
            CHANGES.iter().filter(|(.., verdicts)| !verdicts[index]).map(|(name, ..)| *name).collect();
        refused.sort_unstable();
        service.wait_for(&format!("{refused:?} are held under {mode}"), |status| held(status) == refused);
        service.sandbox.wait_until("the others' rows are written", PATIENCE, || {
            let events = service.events();
            CHANGES.iter().all(|(name, _, verdicts)| !verdicts[index] || events.of(name).len() > 1).then_some(())
        });
        for (name, _, verdicts) in CHANGES {
            assert_eq!(service.events().of(name).len(), 1 + usize::from(verdicts[index]), "{name} under {mode}");
        }
    }
}

#[test]
fn a_held_table_catches_up_in_order_once_accepted_across_restarts() {
    let db = Database::new(&(table("orders") + &table("other")));
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, "partitions = 2")));
    service.catch_up(&db);
    db.run(
        "UPDATE orders SET n = 2; ALTER TABLE orders DROP note; UPDATE orders SET n = 3; INSERT INTO other VALUES (2)",
    );
    db.run("ALTER TABLE orders ADD later int; UPDATE orders SET n = 4");
    service.wait_for("two events are held", |status| status["held"][0]["events"] == 2);
    service.stop();
    service.spawn();
    service.wait_for("they are held again", |status| status["held"][0]["events"] == 2);
    let screen = service.cli(&["status"]).expect(0).stdout;
    assert_contains(&screen, "note was dropped: consumers may still depend on it");
    assert_contains(&screen, "wakeline schema accept public.orders --source db");
    assert_eq!([KAFKA.record_count(&db.topic("orders")), KAFKA.record_count(&db.topic("other"))], [2, 2]);
    service.cli(&["skip", "db", "orders"]).expect(1);

    service.cli(&["schema", "accept", "public.orders", "--source", "db"]).expect(0);
    service.kill();
    service.spawn();
    db.run("UPDATE orders SET n = 5");
    service.catch_up(&db);
    let events = Events::from_kafka(&KAFKA, &db.topic("orders"));
    events.assert_in_order_per_key();
    let mut seen: Vec<_> = events
        .iter()
        .map(|event| (event.after()["n"].as_i64().unwrap(), event.headers["schemaVersionId"].clone()))
        .collect();
    seen.sort_by_key(|(n, _)| *n);
    seen.dedup();
    assert_eq!(
        seen,
        [(1, 1), (2, 1), (3, 2), (4, 3), (5, 3)].map(|(n, version)| (n, json!(format!("public.orders:v{version}"))))
    );

    let announced = Events::from_kafka(&KAFKA, &format!("{}._schema_changes", db.name));
    assert_eq!((announced[0].operation(), &announced[0].after()["action"]), ("SCHEMA_CHANGE", &json!("hold")));
    assert_eq!(announced[1].after()["newSchemaVersionId"], "public.orders:v3");
    assert_contains(&service.cli(&["schema", "accept", "orders"]).expect(1).stderr, "no change to public.orders waits");
}

#[test]
fn a_schema_change_comes_before_its_first_row_and_flags_rows_that_changed_unseen() {
    let db = Database::new(&table("orders"));
    let service = Service::start(&db.to_file(""));
    service.catch_up(&db);
    db.run("ALTER TABLE orders ADD plain int; UPDATE orders SET n = 2");
    service.catch_up(&db);
    assert_eq!(service.status()["notes"], json!([]));
    db.run("ALTER TABLE orders ADD filled int DEFAULT 4; ALTER TABLE orders ALTER filled DROP DEFAULT; INSERT INTO orders VALUES (2)");
    assert_eq!(
        service.all_events(&db).operations(),
        ["SNAPSHOT", "SCHEMA_CHANGE", "UPDATE", "SCHEMA_CHANGE", "INSERT"]
    );

    let mut change = schema_changes(&service).remove(1);
    assert_contains(change["advice"].take().as_str().unwrap(), "wakeline snapshot db public.orders");
    let added = json!({
        "column": "filled", "change": "added", "from": null, "to": "integer", "compatible": true,
        "reason": "it is optional in new readers, and old readers pass over it",
    });
    let expected = json!({
        "table": "public.orders", "source": "db", "oldSchemaVersionId": "public.orders:v2", "newSchemaVersionId": "public.orders:v3",
        "changes": [added], "verdict": "compatible", "action": "continue", "mayHaveAlteredRows": true, "advice": null, "ddl": null,
    });
    assert_eq!(change, expected);

    service.stop();
    service.spawn();
    assert_contains(&service.wait_until_healthy()["notes"].to_string(), "may have changed filled in existing rows");
    service.cli(&["snapshot", "db", "public.orders"]).expect(0);
    assert_eq!(service.all_events(&db).of("orders").fold(), db.rows("orders"));
    assert_eq!((schema_changes(&service).len(), &service.status()["notes"]), (2, &json!([])));

    assert_contains(&service.cli(&["schema", "list"]).expect(0).stdout, "db  public.orders  v3");
    assert_contains(&service.cli(&["schema", "list", "orders"]).expect(0).stdout, "  id integer not null\n");
    assert_contains(&service.cli(&["schema", "diff", "orders"]).expect(0).stdout, "filled was added as integer");
    assert_contains(&service.cli(&["schema", "diff", "orders", "v3", "v1"]).expect(0).stdout, "plain was dropped");
    assert_eq!(service.get("/schemas/public.orders/versions")[2]["key"], json!(["id"]));
    assert_eq!(service.get("/schemas/public.orders/diff/1/3?source=db")["changes"][1]["column"], "filled");
    assert_eq!(service.request("GET", "/schemas/public.orders/diff/1/4", &[], "").0, 404);
}

#[test]
fn a_migration_that_was_accepted_beforehand_pages_nobody_and_only_once() {
    let db = Database::new(&(table("orders") + &table("people") + "CREATE TYPE mood AS ENUM ('calm')"));
    let service = Service::start(&db.to_file(""));
    service.catch_up(&db);
    let migration = "-- weekly\nALTER TABLE public.orders DROP note, ADD m mood, ADD who int REFERENCES people; ALTER TABLE people ADD x int;";
    let mut application = db.client();
    application.batch_execute("BEGIN; UPDATE orders SET n = 2; LOCK people").unwrap();
    assert_contains(
        &service.cli(&["schema", "check", "orders", migration]).expect(1).stdout,
        "incompatible note was dropped",
    );
    assert_contains(
        &service.cli(&["schema", "check", "orders", "ALTER TABLE orders DROP nothing"]).expect(1).stderr,
        "would fail",
    );
    assert_contains(&service.cli(&["schema", "accept", "orders", migration]).expect(0).stderr, "accepted beforehand");
    application.batch_execute("COMMIT").unwrap();
    assert_eq!(db.rows("orders"), [r#"{"id":1,"n":2,"note":"a"}"#]);

    service.stop();
    service.spawn();
    db.run(&format!("{migration} UPDATE orders SET n = 3"));
    assert_eq!(service.all_events(&db).of("orders").fold(), db.rows("orders"));
    assert_eq!(schema_changes(&service)[0]["action"], "accepted");
    db.run("ALTER TABLE orders ADD note varchar(10); UPDATE orders SET n = 4; ALTER TABLE orders DROP note; UPDATE orders SET n = 5");
    service.wait_for("the second drop is held", |status| held(status) == ["orders"]);
}

#[test]
fn a_changed_key_always_holds_and_accepting_it_sends_the_table_again() {
    let db = Database::new(&(table("orders") + "INSERT INTO orders VALUES (2, 2, 'b')"));
    let service = Service::start(
        &(db.source("compatibility = 'none'\non_incompatible = 'announce'") + &db.kafka_sink(&KAFKA, "partitions = 4")),
    );
    service.catch_up(&db);
    db.run("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, n); INSERT INTO orders VALUES (1, 9, 'c')");
    service.wait_for_text("the key went from (id integer) to (id integer, n integer)");
    service.cli(&["schema", "accept", "orders"]).expect(0);
    service.catch_up(&db);
    let events = Events::from_kafka(&KAFKA, &db.topic("orders"));
    assert_eq!(events.fold(), db.rows("orders"));
    assert_eq!(events.iter().filter(|event| event.operation() == "TRUNCATE").count(), 4);
}

#[test]
fn a_keys_schema_is_pinned_and_an_option_that_changes_its_bytes_holds() {
    let db =
        Database::new("CREATE TABLE prices (id numeric(6,2) PRIMARY KEY, n int); INSERT INTO prices VALUES (1.5, 1)");
    let config = |option: &str| format!("{}format = 'debezium'\ninclude_schema = true\n{option}", db.to_file(""));
    let service = Service::new(&config(""));
    service.once().expect(0);
    db.run("ALTER TABLE prices ALTER id SET DEFAULT 9; UPDATE prices SET n = 2");
    service.once().expect(0);
    let events = service.events();
    assert_eq!((events.len(), &events[0].key), (2, &events[1].key));

    db.run("UPDATE prices SET n = 3");
    service.configure(&config("decimals = 'string'"));
    assert_contains(&service.once().expect(1).stderr, "its keys would have other bytes than before");
    service.spawn();
    service.wait_for_text("wakeline schema accept");
    service.cli(&["schema", "accept", "prices"]).expect(0);
    let events = service.all_events(&db);
    assert_eq!(events.iter().map(|event| &event.value["payload"]["op"]).collect::<Vec<_>>(), ["r", "u", "u", "t", "r"]);
    assert_eq!(events[4].key["payload"], json!({"id": "1.50"}));
}

#[test]
fn announce_goes_on_halt_stops_the_source_and_a_table_may_have_its_own_mode() {
    let db = Database::new(&(table("orders") + &table("logs")));
    let service = Service::new(&db.to_file("on_incompatible = 'announce'"));
    service.once().expect(0);
    db.run("ALTER TABLE orders DROP note; UPDATE orders SET n = 2");
    service.once().expect(0);
    assert_eq!(
        [&schema_changes(&service)[0]["verdict"], &schema_changes(&service)[0]["action"]],
        ["incompatible", "announce"]
    );

    service.configure(&db.to_file("on_incompatible = 'halt'\ntable_compatibility = { 'public.l*' = 'none' }"));
    db.run("ALTER TABLE logs DROP note; UPDATE logs SET n = 2");
    service.once().expect(0);
    db.run("ALTER TABLE orders RENAME n TO m; UPDATE orders SET m = 3");
    service.spawn();
    assert_contains(
        &service.wait_for("it halts", |status| status["state"] == "halted").to_string(),
        "n was renamed to m",
    );
    service.cli(&["schema", "accept", "orders"]).expect(0);
    assert_eq!(service.all_events(&db).of("orders").fold(), db.rows("orders"));
}

#[test]
fn a_halt_repeats_nothing_and_lets_no_change_overtake_it() {
    halt_twice("");
}

#[test]
fn an_exactly_once_sink_goes_on_after_a_halt() {
    halt_twice(crate::exactly_once::EXACTLY_ONCE);
}

fn halt_twice(delivery: &str) {
    let db = Database::new(&["a", "b", "other"].map(table).concat());
    let service = Service::after_one_run(&(db.to_file("on_incompatible = 'halt'") + &db.kafka_sink(&KAFKA, delivery)));
    // All in one batch, so that the second halt is in the middle of what the first has spooled.
    db.run("UPDATE a SET n = 2; UPDATE b SET n = 2");
    db.run(
        "ALTER TABLE a DROP note; UPDATE a SET n = 3; UPDATE other SET n = 2;
         ALTER TABLE b DROP note; UPDATE b SET n = 3; UPDATE other SET n = 3",
    );
    assert_contains(&service.once().expect(1).stderr, "note was dropped");
    service.spawn();
    let mut accepted = Vec::new();
    // Kafka's topics go on side by side, so either table may be the first to halt it.
    while accepted.len() < 2 {
        let status = service.wait_for("it halts", |status| status["state"] == "halted");
        let command: Vec<_> = status["error"]["command"].as_str().unwrap().split(' ').skip(1).collect();
        assert!(service.events().of("other").len() <= accepted.len() + 1, "{status}");
        service.cli(&command).expect(0);
        accepted.push(command[..3].join(" "));
    }
    accepted.sort();
    assert_eq!(accepted, ["schema accept public.a", "schema accept public.b"]);
    let in_file = service.all_events(&db);
    for table in ["a", "b", "other"] {
        for events in [in_file.of(table), Events::from_kafka(KAFKA.settled(&db.topic(table)), &db.topic(table))] {
            assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE", "UPDATE"], "{table}");
        }
    }
}

#[test]
fn a_change_that_only_a_snapshot_meets_is_judged_too() {
    let db = Database::new(&(table("orders") + "ALTER TABLE orders RENAME CONSTRAINT orders_pkey TO pk_orders"));
    let service = Service::start(&db.to_file(""));
    let rekey = "ALTER TABLE orders DROP CONSTRAINT pk_orders, ADD PRIMARY KEY (id, n)";
    assert_contains(&service.cli(&["schema", "check", "orders", rekey]).expect(1).stdout, "the key went from");
    db.run("ALTER TABLE orders ADD brief int; UPDATE orders SET brief = 1; ALTER TABLE orders DROP brief");
    service.catch_up(&db);
    service.cli(&["snapshot", "db"]).expect(0);
    service.wait_for_text("its version 3 is not compatible. brief was dropped");
}
