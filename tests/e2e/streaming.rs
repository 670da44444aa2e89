//! What a change in the log becomes.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn each_change_of_a_transaction_is_its_own_event_and_a_rollback_is_none() {
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8,2)); ALTER TABLE orders REPLICA IDENTITY FULL",
        );
        let service = Service::start(&db.to_file(""));
        db.run("BEGIN; INSERT INTO orders VALUES (1, 1); ROLLBACK");
        let xid = db.value("INSERT INTO orders VALUES (7, 150); UPDATE orders SET total = 155; DELETE FROM orders; SELECT pg_current_xact_id()");

        let events = service.all_events(&db);
        let (old, new) = (json!({"id": 7, "total": "150.00"}), json!({"id": 7, "total": "155.00"}));
        let images: Vec<_> = events.iter().map(|event| (event.operation(), event.before(), event.after())).collect();
        assert_eq!(images, [("INSERT", &Value::Null, &old), ("UPDATE", &old, &new), ("DELETE", &new, &Value::Null)]);
        assert!(events.is_sorted_by(|a, b| a.id() < b.id()));
        for event in events.iter() {
            assert_eq!((&*event.topic, &event.key), ("db.public.orders", &json!({"id": 7})));
            assert_eq!([&event.value["transactionId"], &event.value["schemaVersionId"]], [&xid, "public.orders:v1"]);
        }
        assert_eq!(service.records().operations().last(), Some(&"TOMBSTONE"));
    });
}

#[test]
fn a_snapshot_under_load_converges() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, &Load::table("accounts", 20_000));
        let load = Load::start(&db, &["accounts"], 20_000);
        let service = Service::start(&db.to_file(""));
        service.cli(&["snapshot", "db"]).expect(0);
        load.wait_for_commits(100);
        service.wait_until_healthy();
        drop(load);
        let events = service.all_events(&db);
        assert!(events.fold() == db.rows("accounts"));
        events.assert_in_order_per_key();
        events.assert_no_repeats();
    });
}
