//! Which tables are captured: new ones, partitioned ones, protected ones and oddly named ones.

use wakeline_services::{PgVersion, Postgres};

use crate::harness::*;

#[test]
fn new_tables_are_found_and_snapshotted_without_a_restart() {
    for snapshot in ["initial", "never"] {
        let db = Database::new("");
        let service = Service::start(&db.to_file(&format!("snapshot = '{snapshot}'")));
        db.run(&format!(
            "{} CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1), (1)",
            Load::table("keyed", 500)
        ));
        let load = Load::start(&db, &["keyed"], 500);
        service.wait_for_tables(2);
        db.run("INSERT INTO keyless VALUES (2)");
        service.catch_up(&db);
        drop(load);
        service.catch_up(&db);
        service.assert_mirrors(&db, &["keyed", "keyless"]);
    }
}

#[test]
fn a_transaction_that_was_open_when_its_table_was_published_is_not_lost() {
    for version in PgVersion::installed() {
        // The open transaction would hold up the other tests' slots.
        let postgres = Postgres::builder().version(version).start();
        let db = Database::on(&postgres, "");
        let service = Service::after_one_run(&db.to_file(""));
        db.run(&(Load::table("keyed", 1) + "CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL"));
        let mut open = db.client();
        open.batch_execute("BEGIN; INSERT INTO keyed VALUES (2, 0); INSERT INTO keyless VALUES (2)").unwrap();
        service.spawn();
        service.wait_for_text("waiting for the transaction of pid");
        open.batch_execute("INSERT INTO keyed VALUES (3, 0); INSERT INTO keyless VALUES (3); COMMIT").unwrap();
        service.catch_up(&db);
        service.assert_mirrors(&db, &["keyed", "keyless"]);
    }
}

fn partitioned(key: &str) -> String {
    format!(
        "CREATE TABLE hit (id int {key}) PARTITION BY RANGE (id);
         CREATE TABLE hit_a PARTITION OF hit FOR VALUES FROM (0) TO (10); INSERT INTO hit VALUES (1);"
    )
}

#[test]
fn rows_of_new_and_attached_partitions_reach_the_roots_topic() {
    on_every_version(|postgres| {
        for (key, settings) in [("PRIMARY KEY", ""), ("", "replica_identity = 'full'")] {
            let db = Database::on(postgres, &partitioned(key));
            let service = Service::after_one_run(&db.to_file(settings));
            db.run(
                "CREATE TABLE hit_b PARTITION OF hit FOR VALUES FROM (10) TO (20); INSERT INTO hit VALUES (2), (11)",
            );
            service.once().expect(0);
            assert_eq!(service.events().operations(), ["SNAPSHOT", "INSERT", "INSERT"]);
            for attach in [
                "CREATE TABLE hit_c (LIKE hit); INSERT INTO hit_c VALUES (21);
                 ALTER TABLE hit ATTACH PARTITION hit_c FOR VALUES FROM (20) TO (30)",
                "CREATE TABLE hit_d (LIKE hit) PARTITION BY RANGE (id); CREATE TABLE hit_d1 PARTITION OF hit_d DEFAULT;
                 INSERT INTO hit_d VALUES (31); COMMIT; ALTER TABLE hit ATTACH PARTITION hit_d FOR VALUES FROM (30) TO (40);
                 ALTER TABLE hit DETACH PARTITION hit_a; INSERT INTO hit_a VALUES (3);
                 ALTER TABLE hit ATTACH PARTITION hit_a FOR VALUES FROM (0) TO (10)",
            ] {
                db.run(attach);
                service.once().expect(0);
                service.assert_mirrors(&db, &["hit"]);
            }
            db.run("ALTER TABLE hit DETACH PARTITION hit_c");
            assert_contains(&service.once().expect(0).stderr, "a partition was detached");
        }
    });
}

#[test]
fn a_captured_table_that_becomes_a_partition_is_no_gap() {
    let db = Database::new("CREATE TABLE hit_b (id int PRIMARY KEY); INSERT INTO hit_b VALUES (11)");
    let service = Service::after_one_run(&db.to_file(""));
    db.run(&(partitioned("PRIMARY KEY") + "ALTER TABLE hit ATTACH PARTITION hit_b FOR VALUES FROM (10) TO (20)"));
    service.once().expect(0);
    service.assert_mirrors(&db, &["hit"]);
    assert!(service.gaps().is_empty());
}

#[test]
fn a_publication_that_sends_partitions_under_their_own_names_is_followed_or_refused() {
    let db = Database::new(&partitioned("PRIMARY KEY"));
    db.run_named("CREATE PUBLICATION $PUB FOR TABLE hit");
    let service = Service::new(&db.to_file("tables = ['public.hit']"));
    assert_contains(&service.once().expect(1).stderr, "SET (publish_via_partition_root = true);");

    service.configure(&db.to_file(""));
    service.once().expect(0);
    db.run("CREATE TABLE hit_b PARTITION OF hit FOR VALUES FROM (10) TO (20); INSERT INTO hit VALUES (2), (11)");
    service.once().expect(0);
    service.assert_mirrors(&db, &["hit_a", "hit_b"]);
}

#[test]
fn row_level_security_fails_the_snapshot_rather_than_hiding_rows() {
    let db = Database::new(&(Load::table("vault", 3) + "ALTER TABLE vault ENABLE ROW LEVEL SECURITY"));
    let url = db.role("REPLICATION");
    db.run_named("GRANT SELECT ON vault TO $PUB; CREATE PUBLICATION $PUB FOR TABLE vault");
    let service = Service::new(&(db.source_at(&url, "") + Service::FILE_SINK));
    assert_contains(&service.once().expect(1).stderr, "BYPASSRLS");
    statements_in(&service.check().expect(1).stdout).into_iter().for_each(|sql| db.run(sql));
    service.once().expect(0);
    service.assert_mirrors(&db, &["vault"]);
}

#[test]
fn odd_names_survive_snapshots_streaming_and_restarts() {
    on_every_version(|postgres| {
        let table = r#""Shop-1"."Line.Item ""x"" it's \ é""#;
        let db = Database::on(
            postgres,
            &format!(
                r#"CREATE SCHEMA "Shop-1"; CREATE TABLE {table} ("Order" int PRIMARY KEY); INSERT INTO {table} VALUES (1)"#
            ),
        );
        let publication = format!("publication = '{}'", db.name);
        let config = db.to_file("").replace(&publication, r#"publication = "MainPub, \"it's\"""#);
        let service = Service::after_one_run(&config);
        db.run(&format!("INSERT INTO {table} VALUES (2)"));
        service.spawn();
        service.catch_up(&db);
        service.cli(&["snapshot", "db", r#"Shop-1.Line.Item "x" it's \ é"#]).expect(0);
        let events = service.all_events(&db);
        assert_eq!(events.operations(), ["SNAPSHOT", "INSERT", "SNAPSHOT", "SNAPSHOT"]);
        assert_eq!(events.fold(), db.rows(table));
        assert_eq!(db.column("SELECT pubname FROM pg_publication"), [r#"MainPub, "it's""#]);
    });
}

#[test]
fn an_excluded_table_stays_out_when_its_partitions_are_published_under_their_own_names() {
    let db = Database::new(&Load::table("ev", 1));
    db.run(&format!("CREATE PUBLICATION {} FOR ALL TABLES", db.name));
    let service = Service::start(&db.to_file("exclude_tables = ['public.cards']"));
    db.run(
        "CREATE TABLE cards (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE cards_a PARTITION OF cards DEFAULT;
         INSERT INTO cards VALUES (1); INSERT INTO ev VALUES (2, 0)",
    );
    assert!(service.wait_for_events(2).iter().all(|event| event.topic == "db.public.ev"));
}
