//! What the binlog can hold beside plain committed rows.

use super::harness::*;

const EV: &str = "CREATE TABLE ev (id int PRIMARY KEY, note longtext);";

#[test]
fn compressed_transactions_and_rows_arrive() {
    for flavor in flavors() {
        let db = Db::new(shared_full(flavor), EV);
        let service = Service::start(&db.to_file(""));
        let compress = if db.is_mysql() { "SET binlog_transaction_compression = ON;" } else { "" };
        db.run(&format!(
            "{compress} INSERT INTO ev VALUES (0, REPEAT('z', 5000)); CREATE TABLE copy (PRIMARY KEY (id)) SELECT * FROM ev;
             BEGIN; INSERT INTO ev SELECT n, REPEAT('y', 500) FROM {}; UPDATE ev SET note = 'u' WHERE id < 9;
             DELETE FROM ev WHERE id = 5; COMMIT;
             XA START '$DB'; DELETE FROM ev WHERE id = 6; XA END '$DB'; XA PREPARE '$DB'; XA COMMIT '$DB'",
            numbers(5000)
        ));
        let events = db.catch_up(&service);
        db.assert_mirrored(&events, &["ev", "copy"]);
        events.assert_no_repeats();
    }
}

#[test]
fn rows_that_were_logged_and_rolled_back_never_leave() {
    for server in default_servers() {
        let db = Db::new(server, &format!("{EV} CREATE TABLE plain (n int) ENGINE = MyISAM"));
        let service = Service::start(&db.to_file("tables = ['$DB.ev']"));
        // The larger ones go through the state folder.
        for (base, rows) in [(10_000, 3), (20_000, 2000), (30_000, 5000)] {
            let many = |from| format!("INSERT INTO ev SELECT {from} + n, REPEAT('x', 400) FROM {};", numbers(rows));
            db.run(&format!(
                "BEGIN; INSERT INTO ev VALUES ({base}, 'kept'); SAVEPOINT s; {0} SAVEPOINT `t t`; INSERT INTO plain VALUES (1);
                 ROLLBACK TO S; {0} ROLLBACK TO s; INSERT INTO ev VALUES ({base} + 1, 'kept too'); COMMIT;
                 BEGIN; {1} CREATE TEMPORARY TABLE scratch (n int); INSERT INTO plain VALUES (2); DROP TEMPORARY TABLE scratch; ROLLBACK",
                many(base),
                many(base + 100_000)
            ));
        }
        let events = db.catch_up(&service);
        assert_eq!(story(&events), [10_000, 10_001, 20_000, 20_001, 30_000, 30_001].map(|id| format!("INSERT {id}")));
        assert_eq!(service.status()["open_transactions"], 0);
    }
}

#[test]
fn a_prepared_transaction_waits_for_its_outcome_across_restarts_and_a_purge() {
    for flavor in flavors() {
        // Its own, because a prepared transaction concerns every reader that starts meanwhile.
        let server = Mysql::start(flavor, "--transaction-isolation=READ-COMMITTED");
        let db = Db::new(&server, &format!("{EV} CREATE TABLE plain (n int PRIMARY KEY) ENGINE = MyISAM"));
        let prepare = |name: &str, sql: &str| {
            drop(db.run(&format!("XA START '{name}'; {sql}; XA END '{name}'; XA PREPARE '{name}'")))
        };
        // MariaDB lets go of it only once the session has ended.
        let decide = |sql: &str| wait_until(sql, PATIENCE, || Mysql::try_on(&mut db.client(), sql).ok());
        let service = Service::start(&db.to_file("tables = ['$DB.ev']"));
        prepare(
            "kept",
            &format!(
                "INSERT INTO ev SELECT 100 + n, REPEAT('x', 400) FROM {}; SAVEPOINT s; INSERT INTO ev VALUES (7, '');
             INSERT INTO plain VALUES (1); ROLLBACK TO s; INSERT INTO ev VALUES (8, '')",
                numbers(2000)
            ),
        );
        prepare("lost", "INSERT INTO ev VALUES (9, '')");
        db.run("INSERT INTO ev VALUES (1, ''); XA START 'one'; INSERT INTO ev VALUES (2, ''); XA END 'one'; XA COMMIT 'one' ONE PHASE; FLUSH BINARY LOGS");
        assert_eq!(story(&db.catch_up(&service)), ["INSERT 1", "INSERT 2"]);
        service.kill();
        service.once().expect(0);
        db.run(&format!("PURGE BINARY LOGS TO '{}'", server.log_end().0));
        service.once().expect(0);
        decide("XA ROLLBACK 'lost'");
        decide("XA COMMIT 'kept'");
        service.once().expect(0);
        service.once().expect(0);
        let events = service.events();
        db.assert_mirrored(&events, &["ev"]);
        let committed = &events[events.len() - 2001..];
        assert!(committed.is_sorted_by_key(|line| line.id()) && committed[0].id() > events[1].id());
        // The kill may repeat the first two rows, and the snapshot before them.
        let mut earlier = events[..events.len() - 2001].iter();
        assert_eq!(earlier.find(|line| line.key["id"].as_u64() > Some(2)).map(|line| line.id()), None);

        prepare("early", "INSERT INTO ev VALUES (10, '')");
        let late = Service::start(&db.to_file("tables = ['$DB.ev']"));
        decide("XA COMMIT 'early'");
        late.wait_for_text("had been prepared before capture began");
    }
}

#[test]
fn a_write_without_its_rows_holds_only_the_tables_that_it_may_have_touched() {
    for flavor in flavors() {
        let server = Mysql::start(flavor, "");
        let tables = ["acct", "slim", "calm", "other"].map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY, bal int, b int unsigned); INSERT INTO {name} VALUES (1, 0, 0);"));
        let db = Db::new(&server, &(tables.concat() + "CREATE VIEW through AS SELECT * FROM calm"));
        let service = Service::start(&db.to_file("exclude_tables = ['$DB.other']"));
        db.run(
            "SET binlog_format = STATEMENT; UPDATE other SET bal = 3; REPLACE INTO other SELECT * FROM acct;
                SET binlog_format = ROW, binlog_row_image = MINIMAL; UPDATE other SET bal = 4",
        );
        assert_eq!(db.catch_up(&service).operations(), ["SNAPSHOT"; 3]);

        db.run(
            "SET binlog_format = STATEMENT; UPDATE acct SET bal = 3 /* s3cret */;
                SET binlog_format = ROW, binlog_row_image = MINIMAL; INSERT INTO slim (id, b) VALUES (2, 4000000000)",
        );
        db.run("UPDATE acct SET b = 1; UPDATE calm SET b = 1");
        assert_eq!(db.wait_until_delivered(&service)["health"], "DEGRADED");
        let gaps = service.gaps();
        assert_eq!(
            gaps.iter().map(|gap| gap["table"].as_str().unwrap()).collect::<Vec<_>>(),
            ["acct", "slim"].map(|table| format!("{}.{table}", db.name))
        );
        assert_contains(&gaps[0].to_string(), "binlog_format=ROW");
        assert_contains(&gaps[1].to_string(), "binlog_row_image=FULL");
        assert_eq!(["acct", "slim", "calm"].map(|table| service.events().of(table).len()), [1, 1, 2]);

        service.cli(&["recover", "db", "--resnapshot"]).expect(0);
        db.assert_mirrored(&db.catch_up(&service), &["acct", "slim", "calm"]);
        service.stop();
        db.run("SET binlog_format = STATEMENT; UPDATE through SET bal = 9");
        assert_contains(&service.once().expect(1).stderr, "through a view, trigger or function");
        assert!(!service.sandbox.log().contains("s3cret"));

        // A change that cannot be rolled back, and is too large to be logged.
        let service = Service::after_one_run(&db.to_file(""));
        db.run(
            "SET GLOBAL binlog_stmt_cache_size = 4096, GLOBAL max_binlog_stmt_cache_size = 4096;
                CREATE TABLE plain (t text) ENGINE = MyISAM",
        );
        Mysql::try_on(&mut db.client(), "INSERT INTO plain VALUES (REPEAT('x', 60000))").unwrap_err();
        db.run("DELETE FROM other");
        assert_contains(&service.once().expect(1).stderr, "could not log some changes");
        assert_eq!(service.gaps().len(), 5);
    }
}
