//! Snapshots: exact under load, resumable, and never in the application's way.

use super::harness::*;

#[test]
fn snapshots_under_load_converge_with_and_without_a_key() {
    const TABLES: &[&str] = &["keyed", "keyless"];
    for server in default_servers().chain(has_mysql().then(|| shared_full(Flavor::Mysql))) {
        let db =
            Db::new(server, &(load_table("keyed", "PRIMARY KEY", 8000) + &load_table("keyless", ", INDEX (id)", 2000)));
        let load = start_load(&db, TABLES, 2000);
        load.wait_for_commits(10);
        let service = Service::start(&db.to_file(""));
        assert!(!service.events().operations().contains(&"TRUNCATE"));
        service.cli(&["snapshot", "db"]).expect(0);
        service.wait_until_healthy();
        load.wait_for_commits(10);
        drop(load);
        db.assert_mirrored(&db.catch_up(&service), TABLES);
    }
}

#[test]
fn the_server_orders_every_kind_of_key_and_a_killed_snapshot_goes_on() {
    let keys = [
        ("k enum('pear','fig','apple'), n int, PRIMARY KEY (k, n)", "1 + n % 3, n"),
        ("k varchar(9) CHARSET latin1 PRIMARY KEY, n int", "CONCAT(ELT(1 + n % 4, 'a', 'B', 'é', 'Z'), n), n"),
        (
            "k bigint unsigned PRIMARY KEY, n int",
            "CAST(n AS UNSIGNED) * 1000003 + IF(n % 2, 9223372036854775808, 0), n",
        ),
        ("k decimal(30,9), n int, PRIMARY KEY (k DESC, n)", "1e20 + n DIV 7, -n"),
        ("k int PRIMARY KEY, n int", "n - 500, n"),
    ];
    for server in default_servers() {
        let tables = ["t0", "t1", "t2", "t3", "t4"];
        let create = |(table, (columns, values))| {
            format!(
                "CREATE TABLE {table} ({columns}) STATS_AUTO_RECALC = 0; INSERT INTO {table} SELECT {values} FROM {};",
                numbers(4000)
            )
        };
        let db = Db::new(server, &tables.into_iter().zip(keys).map(create).collect::<String>());
        let service = Service::new(&db.to_file("snapshot_rate = 8000"));
        service.spawn();
        service.wait_for_events(6000);
        service.stop();
        db.run("UPDATE t0 SET n = -n WHERE n % 100 = 0; DELETE FROM t1 WHERE n % 90 = 0");
        service.spawn();
        service.wait_for_events(12_000);
        service.kill();
        service.configure(&db.to_file(""));
        service.once().expect(0);
        let events = service.events();
        db.assert_mirrored(&events, &tables);
        assert!(events.len() < 28_000, "it started again: {} events", events.len());
    }
}

#[test]
fn a_snapshot_takes_no_global_lock_and_gives_way_to_an_alter() {
    for server in default_servers() {
        let db = Db::new(server, &load_table("acct", "PRIMARY KEY", 50));
        // A global read lock would queue behind this, and every writer behind that.
        let mut long_query = db.run("BEGIN; UPDATE acct SET n = 5 WHERE id = 2");
        let service = Service::start(&db.to_file(""));
        db.run("SET lock_wait_timeout = 1; UPDATE acct SET n = 1 WHERE id = 1");
        Mysql::run_on(&mut long_query, "COMMIT");

        let table = format!("{}.acct", db.name);
        assert_contains(
            &service.cli(&["snapshot", "db", &table, "--where", "1) OR (1"]).expect(1).stderr,
            "one condition",
        );
        service
            .cli(&["snapshot", "db", &table, "--where", "IF(note IS NULL, 0, id < 9 AND SLEEP(IF(n = 7, 0, 100)) = 0)"])
            .expect(0);
        db.wait_for_session("info LIKE '%$DB%SLEEP%' AND state = 'User sleep'");
        db.run("UPDATE acct SET n = 7; SET lock_wait_timeout = 30; ALTER TABLE acct ADD extra int; UPDATE acct SET extra = 1");
        db.assert_mirrored(&db.catch_up(&service), &["acct"]);
        assert_contains(&service.sandbox.log(), "gives way");
    }
}

#[test]
fn a_change_that_is_streamed_before_it_is_visible_is_not_undone_by_a_snapshot() {
    for (flavor, options) in [(Flavor::Mysql, ""), (Flavor::Mysql, GTIDS), (Flavor::Mariadb, "")] {
        if flavor == Flavor::Mysql && !has_mysql() {
            continue;
        }
        let (options, role) = match flavor {
            Flavor::Mysql => (format!("{options} --plugin-load-add=semisync_source.so"), "source"),
            Flavor::Mariadb => ("--rpl-semi-sync-master-wait-point=AFTER_SYNC".to_owned(), "master"),
        };
        let server = Mysql::start(flavor, &options);
        let db = Db::new(&server, "CREATE TABLE acct (id int PRIMARY KEY, bal int); INSERT INTO acct VALUES (1, 10)");
        let service = Service::start(&db.to_file(""));
        db.run(&format!("SET GLOBAL rpl_semi_sync_{role}_timeout = 600000, GLOBAL rpl_semi_sync_{role}_enabled = 1"));
        std::thread::scope(|scope| {
            scope.spawn(|| db.run("UPDATE acct SET bal = 20"));
            service.wait_for_events(2);
            service.cli(&["snapshot", "db"]).expect(0);
            let waited = wakeline_services::poll_until(PATIENCE, || {
                let status = service.status();
                (status["snapshots"][0].is_null() || status.to_string().contains("to become visible")).then_some(status)
            });
            db.run(&format!("SET GLOBAL rpl_semi_sync_{role}_enabled = 0"));
            assert_contains(&waited.unwrap().to_string(), "to become visible");
        });
        let events = db.catch_up(&service);
        assert_eq!(events.iter().map(|line| &line.after()["bal"]).collect::<Vec<_>>(), [10, 20, 20]);
    }
}
