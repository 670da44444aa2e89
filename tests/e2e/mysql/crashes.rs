//! Nothing is lost or reordered, whoever dies.

use super::harness::*;

const TABLES: &[&str] = &["accounts", "orders"];

#[test]
fn the_topics_equal_the_tables_after_kills_and_restarts_under_load() {
    for flavor in flavors() {
        let server = Mysql::start(flavor, "--max-binlog-size=64K --sync-binlog=1 --innodb-flush-log-at-trx-commit=1");
        let db =
            Db::new(&server, &TABLES.iter().map(|table| load_table(table, "PRIMARY KEY", 500)).collect::<String>());
        let kafka = format!("[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\npartitions = 3\n", KAFKA.brokers());
        let (service, load) = (Service::new(&(db.to_file("") + &kafka)), start_load(&db, TABLES, 600));
        let mut random = fastrand::Rng::with_seed(2);
        service.spawn();
        for round in 0..8 {
            // Every other kill falls into the start-up.
            if round % 2 == 1 {
                service.wait_until_healthy();
            }
            load.wait_for_commits(random.u64(1..100));
            service.kill();
            service.spawn();
        }
        for signal in [libc::SIGTERM, libc::SIGKILL] {
            service.wait_until_healthy();
            server.stop(signal);
            server.start_again();
            load.wait_for_commits(50);
        }
        service.wait_until_healthy();
        db.run(&format!("KILL {}", db.wait_for_session("command LIKE 'Binlog Dump%'")));
        load.wait_for_commits(50);
        drop(load);
        let in_file = db.catch_up(&service);
        for table in TABLES {
            for events in [&in_file, &Events::from_kafka(&KAFKA, &format!("db.{}.{table}", db.name))] {
                db.assert_mirrored(events, &[table]);
                events.assert_in_order_per_key();
            }
        }
        service.stop();
        service.once().expect(0);
        assert_eq!(service.events().len(), in_file.len(), "a clean restart repeats nothing");
    }
}
