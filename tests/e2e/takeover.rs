//! wakeline takes over from a Debezium that runs under load, and hands back.

use wakeline_services::{Debezium, DebeziumBuilder, wait_until};

use crate::harness::import::*;
use crate::harness::*;

fn connector(db: &Database) -> DebeziumBuilder {
    Debezium::builder(db.postgres, &db.name, &KAFKA)
        .connector("topic.prefix", &db.name)
        .connector("slot.name", &db.name)
        .connector("topic.creation.default.partitions", 5)
        .connector("table.include.list", r"public\.(orders|ITEMS)")
        .worker("key.converter.schemas.enable", true)
}

#[test]
fn the_topics_go_on_from_debeziums_slot_and_debezium_can_come_back() {
    const TABLES: [&str; 2] = ["orders", "items"];
    let db = Database::new(&(TABLES.map(|table| Load::table(table, 200)).concat() + &Load::table("private", 1)));
    let (service, _) = Service::imported("connector.properties", &connector(&db).files(), &[]);
    assert_contains(&service.check().expect(1).stdout, "there is no slot");
    assert_contains(&service.once().expect(1).stderr, "there is no slot");

    let debezium = connector(&db).start();
    debezium.wait_until_streaming();
    let load = Load::start(&db, &TABLES, 200);
    let wait_for_more = || {
        let count = KAFKA.record_count(&db.topic("orders"));
        wait_until("more is delivered", PATIENCE, || {
            (KAFKA.record_count(&db.topic("orders")) > count + 300).then_some(())
        });
    };
    wait_for_more();
    debezium.stop();
    load.wait_for_commits(100);
    service.check().expect(0);
    service.spawn();
    wait_for_more();
    db.run("UPDATE private SET n = 1");
    drop(load);
    service.catch_up(&db);
    TABLES.iter().for_each(|table| assert_taken_over(&db.topic(table), &db.rows(table)));
    assert!(!KAFKA.topics().contains(&db.topic("private")));

    service.stop();
    db.run("UPDATE orders SET n = -1; INSERT INTO orders VALUES (1000, 0, 'last')");
    let (count, updated) = (KAFKA.record_count(&db.topic("orders")), db.rows("orders").len() as u64);
    let debezium = connector(&db).connector("snapshot.mode", "no_data").start();
    debezium.sandbox().wait_until("it has gone on", PATIENCE, || {
        (KAFKA.record_count(&db.topic("orders")) >= count + updated).then_some(())
    });
    assert_taken_over(&db.topic("orders"), &db.rows("orders"));
}

#[test]
fn what_would_change_the_output_is_refused_and_nothing_is_printed() {
    let service = Service::new("");
    let connector = r#"{"name": "shop", "config": {"connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput", "topic.prefix": "shop", "database.hostname": "localhost", "database.dbname": "shop",
        "database.user": "cdc", "database.password": "hunter2", "transforms": "mask",
        "transforms.mask.type": "org.apache.kafka.connect.transforms.MaskField$Value"}}"#;
    service.sandbox.write("shop.json", format!("\u{feff}{}", connector.replace('\n', "\r\n")));
    let refused = service.cli(&["import", "shop.json"]).expect(2);
    ["MaskField", "--brokers"].iter().for_each(|cause| assert_contains(&refused.stderr, cause));
    assert!(refused.stdout.is_empty() && !refused.stderr.contains("hunter2"));
}
