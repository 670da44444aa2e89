//! Old rows are read with the columns of their time.

use serde_json::json;

use super::harness::*;

const PAIR: &str = "CREATE TABLE pair (id int PRIMARY KEY, lo int, hi int, e enum('a','b'));";

#[test]
fn rows_from_before_an_alter_keep_their_columns_and_labels() {
    for server in all_servers() {
        let db = Db::new(server, PAIR);
        let service = Service::after_one_run(&db.to_file(""));
        db.run("INSERT INTO pair VALUES (1, 10, 99, 'a'); ALTER TABLE pair MODIFY hi int AFTER id, MODIFY e enum('b','a','c');
                INSERT INTO pair VALUES (2, 98, 11, 'a')");
        service.once().expect(0);
        db.run("INSERT INTO pair VALUES (3, 97, 12, 'b'); ALTER TABLE pair MODIFY lo bigint FIRST; TRUNCATE pair");
        service.once().expect(0);
        let events = service.events();
        let rows: Vec<_> = events.of("pair").iter().map(|line| line.after().clone()).collect();
        let row = |id, lo, hi, e| json!({"id": id, "lo": lo, "hi": hi, "e": e});
        assert_eq!(rows, [row(1, 10, 99, "a"), row(2, 11, 98, "a"), row(3, 12, 97, "b"), json!(null)]);
        let changes = events.of("_schema_changes");
        assert_contains(&changes[0].value.to_string(), "ALTER TABLE pair MODIFY hi int AFTER id");
        assert_eq!(changes.len(), 2);
    }
}

#[test]
fn a_migration_s_swap_keeps_the_topic_and_other_ddl_is_never_logged() {
    for server in default_servers() {
        let db = Db::new(
            server,
            &format!("{PAIR} INSERT INTO pair VALUES (1, 1, 1, 'a'); CREATE TABLE _pair_gho LIKE pair"),
        );
        let service = Service::after_one_run(&db.to_file("exclude_tables = ['$DB.other']"));
        db.run(&format!(
            "CREATE USER $DB IDENTIFIED BY 'made-up'; ALTER USER $DB IDENTIFIED BY 'made-up' {};
             CREATE TABLE other (d date DEFAULT (CURRENT_DATE)) COMMENT 'made-up'; ALTER TABLE other ORDER BY d;
             CREATE PROCEDURE p() BEGIN DROP TABLE pair; END; CREATE TRIGGER t BEFORE INSERT ON other FOR EACH ROW SET @x = 1;
             ALTER /* gh-ost */ TABLE `$DB`.`_pair_gho` ADD mid int AFTER id; INSERT INTO _pair_gho (id, lo, hi, e) SELECT * FROM pair;
             RENAME /* gh-ost */ TABLE pair TO _pair_del, _pair_gho TO pair; INSERT INTO pair VALUES (2, 5, 2, 2, 'b');
             CREATE TABLE _pair_new LIKE pair; ALTER TABLE _pair_new ADD last int; INSERT INTO _pair_new SELECT *, NULL FROM pair",
            if db.is_mysql() { "RETAIN CURRENT PASSWORD" } else { "" }
        ));
        service.once().expect(0);
        db.run(
            "RENAME TABLE pair TO _pair_old, _pair_new TO pair; DROP TABLE _pair_old, _pair_del;
                INSERT INTO pair VALUES (3, 6, 3, 3, 'a', 7); ALTER TABLE pair ADD later int",
        );
        service.once().expect(0);
        let events = service.events();
        assert_eq!(story(&events), ["SNAPSHOT 1", "INSERT 2", "INSERT 3"]);
        assert_eq!(*events.of("pair")[2].after(), json!({"id": 3, "mid": 6, "lo": 3, "hi": 3, "e": "a", "last": 7}));
        assert_eq!(events.len(), 3 + events.of("_schema_changes").len());
        assert!(
            !service.sandbox.log().contains("made-up") && !service.sandbox.log().contains("WARN"),
            "{}",
            service.sandbox.log()
        );
    }
}

#[test]
fn tables_that_come_go_and_return_are_mirrored() {
    for server in default_servers() {
        let table = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);");
        let db = Db::new(server, &["again", "blue", "green", "later"].map(table).concat());
        let service = Service::start(&db.to_file("exclude_tables = ['$DB.green', '$DB.later']"));
        db.run(&format!(
            "{} CREATE TABLE IF NOT EXISTS born (other text); INSERT INTO born VALUES (2);
             DROP TABLE again; CREATE TABLE again (id int PRIMARY KEY); INSERT INTO again VALUES (2);
             INSERT INTO green VALUES (3); RENAME TABLE blue TO swap, green TO blue, swap TO green;
             SET sql_log_bin = 0; {}",
            table("born"),
            table("unlogged")
        ));
        service.wait_for_tables(4);
        let events = db.catch_up(&service);
        db.assert_mirrored(&events, &["born", "again", "blue", "unlogged"]);
        assert_eq!(events.of("born").operations(), ["INSERT"; 2]);

        // Each change of the config starts a table's capture afresh.
        for (settings, sql) in
            [("exclude_tables = ['$DB.born']", "INSERT INTO later VALUES (2)"), ("", "DELETE FROM born WHERE id = 1")]
        {
            service.sandbox.pid().inspect(|_| service.stop());
            service.configure(&db.to_file(settings));
            service.once().expect(0);
            db.run(sql);
            service.once().expect(0);
            db.run("DELETE FROM born WHERE id = 2");
        }
        service.once().expect(0);
        db.assert_mirrored(&service.events(), &["born", "later", "green"]);
    }
}

#[test]
fn ddl_that_cannot_be_followed_is_looked_up_or_holds_its_table() {
    for (server, has_names) in [(shared(Flavor::Mariadb), false), (shared_full(Flavor::Mariadb), true)] {
        let db = Db::new(server, &format!("{PAIR} CREATE TABLE calm (id int PRIMARY KEY)"));
        let service = Service::after_one_run(&db.to_file(""));
        let foreign = |column| {
            format!("SET sql_mode = ORACLE; ALTER TABLE pair ADD {column} NUMBER(5) FIRST; SET sql_mode = '';")
        };
        db.run(&(foreign("x") + "INSERT INTO pair (id, x) VALUES (1, 5)"));
        service.once().expect(0);
        db.assert_mirrored(&service.events(), &["pair"]);

        db.run(
            &(foreign("y")
                + "INSERT INTO pair (id, y) VALUES (2, 6); ALTER TABLE pair MODIFY y decimal(5) AFTER x;
                                 INSERT INTO pair (id, y) VALUES (3, 7); INSERT INTO calm VALUES (1)"),
        );
        service.spawn();
        let status = db.wait_until_delivered(&service);
        assert_eq!(service.events().of("calm").len(), 1);
        if has_names {
            assert_eq!(service.events().of("pair")[1].after()["y"], "6");
            continue;
        }
        assert_contains(&status.to_string(), "altered again since");
        assert_eq!(service.events().of("pair").len(), 1);
        service.cli(&["recover", "db", "--resnapshot"]).expect(0);
        db.assert_mirrored(&db.catch_up(&service), &["pair"]);
    }
}

#[test]
fn hidden_columns_are_sent_dropped_or_refused() {
    for server in all_servers() {
        let (setup, tables, rows) = match server.flavor {
            Flavor::Mysql => (
                "SET sql_generate_invisible_primary_key = ON; CREATE TABLE $1 (t text); SET sql_generate_invisible_primary_key = OFF;
                 CREATE TABLE $2 (id int PRIMARY KEY, t text, INDEX ((id + 1)));",
                ["$1", "$2"],
                [json!({"my_row_id": 1, "t": "a"}), json!({"id": 1, "t": "a"})],
            ),
            Flavor::Mariadb => (
                "CREATE TABLE $1 (id int AUTO_INCREMENT PRIMARY KEY, t text UNIQUE); CREATE SEQUENCE $1_numbers; DO NEXTVAL($1_numbers);
                 CREATE TABLE $2 (id int NOT NULL UNIQUE, t text); CREATE TABLE $2_v (id int PRIMARY KEY) WITH SYSTEM VERSIONING;
                 INSERT INTO $2_v VALUES (1); DELETE FROM $2_v;",
                ["$1", "$2"],
                [json!({"id": 1, "t": "a"}), json!({"id": 1, "t": "a"})],
            ),
        };
        let make = |names: [&str; 2]| {
            let sql = format!("{setup} INSERT INTO $1 (t) VALUES ('a'); INSERT INTO $2 VALUES (1, 'a');");
            sql.replace(tables[0], names[0]).replace(tables[1], names[1])
        };
        let db = Db::new(server, &make(["a", "b"]));
        let service = Service::new(&db.to_file(""));
        service.spawn();
        service.wait_for_events(2);
        db.run(&(make(["c", "d"]) + "DELETE FROM a; DELETE FROM b"));
        let status = db.wait_until_delivered(&service);
        let events = service.events();
        for (table, row) in ["a", "b", "c", "d"].into_iter().zip(rows.iter().cycle()) {
            assert_eq!(
                (events.of(table)[0].after(), events.of(table)[0].key.as_object().unwrap().len()),
                (row, 1),
                "{table}"
            );
        }
        assert_eq!((events.len(), events.of("a")[1].before()), (6, &rows[0]));
        assert_eq!(status.to_string().matches("system-versioned").count() >= 2, !db.is_mysql(), "{status:#}");
    }
}

#[test]
fn a_migration_is_judged_beforehand_and_an_incompatible_one_holds_its_table() {
    let db = Db::new(shared(Flavor::Mariadb), &format!("{PAIR} INSERT INTO pair (id) VALUES (1)"));
    let (service, table) = (Service::start(&db.to_file("")), format!("{}.pair", db.name));
    let check = |sql| service.cli(&["schema", "check", &table, sql]);
    check("ALTER TABLE pair MODIFY lo bigint, ADD x text; ALTER TABLE pair MODIFY e varchar(9)").expect(0);
    assert_contains(
        &check("ALTER TABLE pair MODIFY lo int unsigned").expect(1).stdout,
        "lo went from int to int unsigned",
    );
    assert_contains(&check("DROP TABLE pair").expect(1).stderr, "only ALTER TABLE");
    db.run("ALTER TABLE pair DROP hi; INSERT INTO pair (id) VALUES (2)");
    service.wait_for_text("hi was dropped");
    service.cli(&["schema", "accept", &table]).expect(0);
    assert_eq!(story(&db.catch_up(&service)), ["SNAPSHOT 1", "INSERT 2"]);
}

#[test]
fn a_migration_that_is_undone_and_an_exchanged_partition_are_sent_anew() {
    for server in default_servers() {
        let db = Db::new(
            server,
            "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE _t_del LIKE t; INSERT INTO _t_del VALUES (1);
             CREATE TABLE archive (id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 1; INSERT INTO archive VALUES (3)",
        );
        let service = Service::start(&db.to_file("tables = ['$DB.t']"));
        for change in [
            "INSERT INTO t VALUES (2); RENAME TABLE t TO bad, _t_del TO t",
            "ALTER TABLE archive EXCHANGE PARTITION p0 WITH TABLE t",
        ] {
            db.run(change);
            service
                .sandbox
                .wait_until(change, PATIENCE, || (service.events().of("t").fold() == db.rows("t")).then_some(()));
        }
    }
}
