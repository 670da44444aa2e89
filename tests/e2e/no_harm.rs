//! The application's writes keep working, and no log is kept for nothing.

use crate::harness::*;

const FINE: &str = "CREATE TABLE fine (id int PRIMARY KEY, n int); INSERT INTO fine VALUES (1, 1);";

#[test]
fn the_first_start_refuses_tables_whose_writes_would_fail_and_its_statements_mend_them() {
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            "CREATE TABLE keyless (id int, n int);
             CREATE TABLE nothing (id int PRIMARY KEY, n int); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
             CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, n int);
             CREATE TABLE lost_index (id int NOT NULL, n int); CREATE UNIQUE INDEX lost ON lost_index (id);
             ALTER TABLE lost_index REPLICA IDENTITY USING INDEX lost; DROP INDEX lost;
             CREATE TABLE parted (id int, n int) PARTITION BY RANGE (id); ALTER TABLE parted REPLICA IDENTITY FULL;
             CREATE TABLE parted_a PARTITION OF parted DEFAULT;
             CREATE TABLE leaf_keys (id int, n int) PARTITION BY RANGE (id);
             CREATE TABLE leaf_keys_a PARTITION OF leaf_keys (PRIMARY KEY (id)) DEFAULT;
             CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, n int);",
        );
        let tables = ["keyless", "nothing", "deferred", "lost_index", "parted", "leaf_keys", "unlogged"];
        let on_each = |sql: &str| db.run(&tables.map(|table| sql.replace("$T", table)).join(";"));
        on_each("INSERT INTO $T VALUES (1, 1), (2, 2)");
        let service = Service::new(&db.to_file(""));

        let refusal = service.once().expect(1).stderr;
        let excluded = tables.map(|table| format!("\"public.{table}\"")).join(", ");
        assert_contains(&refusal, &format!("exclude_tables = [{excluded}]"));
        assert_contains(&refusal, r#"ALTER TABLE "public"."parted_a" REPLICA IDENTITY FULL;"#);
        on_each("UPDATE $T SET n = 3");
        assert!(db.slots().is_empty() && db.published().is_empty());

        statements_in(&refusal).into_iter().for_each(|sql| db.run(sql));
        service.once().expect(0);
        on_each("UPDATE $T SET n = 4; DELETE FROM $T WHERE id = 1");
        service.once().expect(0);
        service.assert_mirrors(&db, &tables);
    });
}

#[test]
fn a_table_that_is_not_wanted_is_not_published() {
    let db = Database::new(&format!("{FINE} CREATE TABLE scratch (n int); INSERT INTO scratch VALUES (1)"));
    for selection in ["tables = ['public.fine']", "exclude_tables = ['public.scratch']"] {
        Service::after_one_run(&db.to_file(selection));
        assert_eq!(db.published(), ["fine"]);
        db.run("UPDATE scratch SET n = 2");
    }
}

#[test]
fn an_unsafe_table_met_later_degrades_health_pins_no_log_and_is_snapshotted_once_mended() {
    let db = Database::new(&format!("{FINE} {}", Load::table("unkeyed", 3)));
    let service = Service::start(&db.to_file("snapshot = 'never'"));
    db.run("CREATE TABLE late (n int); INSERT INTO late VALUES (1); ALTER TABLE unkeyed DROP CONSTRAINT unkeyed_pkey");
    service.wait_for_text("public.late is not captured");
    assert_eq!(service.wait_for_text("public.unkeyed is not captured")["health"], "DEGRADED");
    db.run("UPDATE late SET n = 2; DELETE FROM unkeyed WHERE id = 1; UPDATE fine SET n = 2");
    let end = db.value("SELECT pg_current_wal_flush_lsn()");
    db.wait_until(&format!("confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = '{}'", db.name));

    db.run("ALTER TABLE late REPLICA IDENTITY FULL; ALTER TABLE unkeyed ADD PRIMARY KEY (id)");
    service.wait_for_tables(3);
    service.wait_for_events(1 + 2 + 3);
    service.catch_up(&db);
    service.assert_mirrors(&db, &["fine", "late", "unkeyed"]);
    assert!(service.gaps().is_empty());
}

#[test]
fn a_table_that_loses_its_key_is_unpublished_though_autovacuum_holds_it() {
    let postgres = wakeline_services::Postgres::builder().setting("autovacuum_naptime", 1).start();
    let db = Database::on(
        &postgres,
        "CREATE TABLE busy (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = off, fillfactor = 10,
            autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
         INSERT INTO busy SELECT generate_series(1, 30000)",
    );
    let service = Service::after_one_run(&db.to_file("snapshot = 'never'"));
    db.run("ALTER TABLE busy DROP CONSTRAINT busy_pkey, SET (autovacuum_enabled = on)");
    db.wait_until(
        "EXISTS (SELECT FROM pg_locks WHERE relation = 'busy'::regclass AND mode = 'ShareUpdateExclusiveLock')",
    );
    service.once().expect(1);
    db.run("UPDATE busy SET n = 1 WHERE id = 1");
}

#[test]
fn a_full_identity_is_set_when_the_config_asks_for_it() {
    let db = Database::new(&format!(
        "{FINE} CREATE TABLE parted (id int, n int) PARTITION BY LIST (id);
         CREATE TABLE parted_a PARTITION OF parted FOR VALUES IN (1); INSERT INTO parted VALUES (1, 1)"
    ));
    let service = Service::after_one_run(&db.to_file("replica_identity = 'full'"));
    db.run("CREATE TABLE parted_b PARTITION OF parted FOR VALUES IN (2); INSERT INTO parted VALUES (2, 1)");
    service.once().expect(0);
    db.run("UPDATE fine SET n = 2; UPDATE parted SET n = 2");
    service.once().expect(0);
    service.assert_mirrors(&db, &["fine", "parted"]);
    assert_eq!(service.events().of("fine").last().unwrap().before(), &serde_json::json!({"id": 1, "n": 1}));
    assert_eq!(service.events().of("parted").operations(), ["SNAPSHOT", "INSERT", "UPDATE", "UPDATE"]);
}

#[test]
fn a_full_identity_is_not_set_where_another_publication_forbids_it() {
    let Some(_) = needs_version(18) else { return };
    let db = Database::new(&format!(
        "{FINE} CREATE PUBLICATION listed FOR TABLE fine (id);
         CREATE TABLE tile (id int PRIMARY KEY, n int, area int GENERATED ALWAYS AS (n * n) STORED);
         CREATE PUBLICATION plain FOR TABLE tile"
    ));
    let refusal = Service::new(&db.to_file("replica_identity = 'full'")).once().expect(1).stderr;
    assert_contains(&refusal, r#"exclude_tables = ["public.fine", "public.tile"]"#);
    db.run("UPDATE fine SET n = 2; UPDATE tile SET n = 2");
}

#[test]
fn generated_columns_never_make_an_update_fail() {
    on_every_version(|postgres| {
        let table = |name: &str, kind: &str| {
            format!(
                "CREATE TABLE {name} (id int PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * w) {kind});
                 ALTER TABLE {name} REPLICA IDENTITY FULL; INSERT INTO {name} VALUES (1, 3);"
            )
        };
        let db = Database::on(postgres, &table("tile", "STORED"));
        let service = Service::after_one_run(&db.to_file(""));
        db.run("UPDATE tile SET w = 4");
        service.once().expect(0);
        let areas: Vec<_> = service.events().iter().map(|event| event.after().get("area").cloned()).collect();
        assert_eq!(areas, [9, 16].map(|area| (postgres.major() >= 18).then(|| area.into())));
        if postgres.major() >= 18 {
            db.run(&table("computed", "VIRTUAL"));
            assert_contains(&service.once().expect(1).stderr, r#""computed" REPLICA IDENTITY DEFAULT;"#);
            db.run("UPDATE computed SET w = 4");
        }
    });
}

#[test]
fn a_column_list_or_row_filter_that_breaks_writes_is_refused_with_its_remedy() {
    let Some(_) = needs_version(15) else { return };
    let db = Database::new(&["listed", "filtered", "whole", "sound"].map(|table| Load::table(table, 2)).concat());
    db.run_named(
        "ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE PUBLICATION $PUB FOR TABLE listed (n), filtered WHERE (n = 0), whole (id, n), sound (id, n) WHERE (id > 1)",
    );
    let service = Service::new(&db.to_file(""));
    let refusal = service.once().expect(1).stderr;
    assert_contains(&refusal, r#"exclude_tables = ["public.listed", "public.filtered", "public.whole"]"#);
    statements_in(&service.check().expect(1).stdout).into_iter().for_each(|sql| db.run(sql));
    service.once().expect(0);
    db.run("UPDATE listed SET n = 1; UPDATE filtered SET note = ''; UPDATE whole SET n = 1; UPDATE sound SET n = 1");
    service.once().expect(0);
    assert_eq!(service.events().of("sound").fold(), [r#"{"id":2,"n":1}"#]);
}

#[test]
fn a_table_that_had_a_column_list_is_never_published_whole() {
    let Some(_) = needs_version(15) else { return };
    let db = Database::new(&Load::table("people", 1));
    let service = Service::after_one_run(&db.to_file("snapshot = 'never'"));
    db.run_named("ALTER PUBLICATION $PUB SET TABLE people (n)");
    assert_contains(&service.once().expect(1).stderr, "its column list does not cover");
    db.run("UPDATE people SET n = 1");
    assert_contains(&service.once().expect(1).stderr, "it had a row filter or column list");
    assert!(db.published().is_empty());
    db.run_named("ALTER PUBLICATION $PUB ADD TABLE people (id, n)");
    service.once().expect(0);
    assert_eq!(service.events().fold(), [r#"{"id":1,"n":1}"#]);
}

#[test]
fn a_transaction_that_holds_up_the_slot_is_named_and_leaves_no_slot_behind() {
    // It would hold up the other tests' slots too.
    let postgres = wakeline_services::Postgres::builder().start();
    let db = Database::on(&postgres, FINE);
    let mut open = db.client();
    open.batch_execute("BEGIN; INSERT INTO fine VALUES (2, 2)").unwrap();
    let pid: i32 = open.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
    let service = Service::new(&db.to_file(""));
    service.spawn();
    service.wait_for_text(&format!("the transaction of pid {pid}"));
    open.batch_execute("PREPARE TRANSACTION 'first'").unwrap();
    service.wait_for_text("the prepared transaction 'first'");
    service.stop();
    db.wait_until("NOT EXISTS (SELECT FROM pg_replication_slots) AND NOT EXISTS (SELECT FROM pg_stat_replication)");

    service.spawn();
    db.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted)");
    db.run("COMMIT PREPARED 'first'");
    service.wait_until_healthy();
    db.run("BEGIN; INSERT INTO fine VALUES (3, 3); PREPARE TRANSACTION 'kept'");
    db.run("BEGIN; INSERT INTO fine VALUES (4, 4); PREPARE TRANSACTION 'undone'");
    assert_eq!(service.all_events(&db).len(), 2);
    service.stop();
    db.run("COMMIT PREPARED 'kept'");
    db.run("ROLLBACK PREPARED 'undone'");
    service.once().expect(0);
    assert_eq!(service.events().iter().map(|event| event.after()["id"].clone()).collect::<Vec<_>>(), [1, 2, 3]);
}
