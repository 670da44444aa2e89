//! Promotions, standbys and upgrades.

use wakeline_services::{PgVersion, Postgres};

use crate::harness::values::leave_out;
use crate::harness::*;

fn either(db: &Database, other: &Postgres) -> String {
    let first = format!("127.0.0.1:{}", db.postgres.port());
    db.source_at(&db.url().replace(&first, &format!("127.0.0.1:{},{first}", other.port())), "") + Service::FILE_SINK
}

fn wait_for_replay(primary: &Database, standby: &Database) {
    standby
        .wait_until(&format!("pg_last_wal_replay_lsn() >= '{}'", primary.value("SELECT pg_current_wal_flush_lsn()")));
}

#[test]
fn a_failover_slot_carries_the_stream_across_a_promotion() {
    let Some(version) = needs_version(17) else { return };
    let primary = Postgres::builder().version(version).start();
    let db = Database::on(&primary, &Load::table("accounts", 200));
    // Adopted, and so not a failover slot until wakeline makes it one.
    db.run_named("CREATE PUBLICATION $PUB FOR TABLE accounts");
    db.create_slot();
    let standby = primary.standby(&[("hot_standby_feedback", "on"), ("sync_replication_slots", "on")]);
    let promoted = db.at(&standby);
    let service = Service::new(&either(&db, &standby));
    assert_contains(&service.check().expect(0).stdout, "synchronized_standby_slots");
    db.run(&format!("ALTER SYSTEM SET synchronized_standby_slots = '{}'", standby.standby_slot()));
    db.run("SELECT pg_reload_conf()");
    service.spawn();
    service.wait_until_healthy();

    let load = Load::start(&db, &["accounts"], 200);
    wakeline_services::wait_until("the slot is synced", PATIENCE, || {
        db.run("SELECT pg_log_standby_snapshot()");
        promoted.column("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary").pop()
    });
    load.wait_for_commits(100);
    assert!(primary.stop("immediate", PATIENCE));
    drop(load);
    standby.promote();
    promoted.run("UPDATE accounts SET n = n + 1 WHERE id < 10");
    service.wait_for("it has reconnected", |status| status["restarts"] != 0 && status["state"] == "running");

    let events = service.all_events(&promoted);
    service.assert_mirrors(&promoted, &["accounts"]);
    events.assert_in_order_per_key();
    assert!(service.gaps().is_empty());
}

#[test]
fn a_promotion_without_the_slot_is_a_gap() {
    let primary = Postgres::builder().start();
    let db = Database::on(&primary, &Load::table("accounts", 3));
    let standby = primary.standby(&[]);
    let (service, promoted) = (Service::start(&either(&db, &standby)), db.at(&standby));
    service.stop();
    wait_for_replay(&db, &promoted);
    standby.promote();
    promoted.run("DELETE FROM accounts WHERE id = 1");
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "is gone");
    service.stop();

    // The old primary goes on alone, and the sinks get a row that the new one will never have.
    service.configure(&db.to_file(""));
    db.run("INSERT INTO accounts VALUES (9, 0)");
    service.once().expect(0);
    service.configure(&promoted.to_file(""));
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "left timeline 1");
    service.cli(&["recover", "db", "--resnapshot"]).expect(0);
    service.catch_up(&promoted);
    service.assert_mirrors(&promoted, &["accounts"]);
}

#[test]
fn a_standby_serves_snapshots_and_the_stream_even_through_its_promotion() {
    let Some(version) = needs_version(16) else { return };
    let primary = Postgres::builder().version(version).start();
    let keyless =
        "CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1)";
    let db = Database::on(&primary, &(Load::table("accounts", 2000) + keyless));
    let standby = primary.standby(&[("hot_standby_feedback", "on")]);
    let replica = db.at(&standby);
    let service = Service::new(&replica.to_file(""));
    statements_in(&service.check().expect(1).stdout).into_iter().for_each(|sql| db.run(sql));
    wait_for_replay(&db, &replica);

    let load = Load::start(&db, &["accounts"], 2000);
    // A standby makes a slot only at such a record, which a primary writes by itself every 15 s.
    let wait_for_snapshots = || {
        service.wait_for("its snapshots are done", |status| {
            db.run("SELECT pg_log_standby_snapshot()");
            status["health"] == "HEALTHY" && status["snapshots"][0].is_null()
        })
    };
    service.spawn();
    wait_for_snapshots();
    service.cli(&["snapshot", "db"]).expect(0);
    wait_for_snapshots();
    drop(load);
    service.catch_up(&db);
    service.assert_mirrors(&db, &["accounts", "keyless"]);

    standby.promote();
    replica.run("DELETE FROM accounts WHERE id < 10");
    service.catch_up(&replica);
    service.stop();
    service.once().expect(0);
    service.assert_mirrors(&replica, &["accounts"]);
    assert!(service.gaps().is_empty());
}

#[test]
fn pg_upgrade_by_the_manuals_procedure_needs_no_new_snapshot() {
    let [oldest, .., newest] = PgVersion::installed()[..] else { return leave_out("two versions of PostgreSQL") };
    let old = Postgres::builder().version(oldest).start();
    let db = Database::on(&old, &Load::table("accounts", 2));
    let service = Service::after_one_run(&db.to_file(""));
    db.run("UPDATE accounts SET n = 1 WHERE id = 1");
    service.once().expect(0);
    assert!(old.stop("fast", PATIENCE));

    let new = old.upgrade_to(newest);
    let upgraded = db.at(&new);
    service.configure(&upgraded.to_file(""));
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "another server");
    service.cli(&["recover", "db", "--continue"]).expect(0);
    service.wait_until_healthy();
    upgraded.run("DELETE FROM accounts WHERE id = 2");
    assert_eq!(service.all_events(&upgraded).of("accounts").operations(), ["SNAPSHOT", "SNAPSHOT", "UPDATE", "DELETE"]);
    service.stop();
    service.once().expect(0);
    assert_eq!(service.gaps().len(), 1);
}
