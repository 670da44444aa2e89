//! Changes that the log can no longer give are noticed, announced and settled.

use serde_json::json;
use wakeline_services::Postgres;

use crate::harness::*;

const LOST: &str = "DELETE FROM ev WHERE id = 1; INSERT INTO ev VALUES (5, 0)";

fn two_tables() -> String {
    Load::table("ev", 2) + &Load::table("other", 1)
}

fn ids(service: &Service) -> Vec<i64> {
    let id = |row: String| serde_json::from_str::<serde_json::Value>(&row).unwrap()["id"].as_i64().unwrap();
    service.events().of("ev").fold().into_iter().map(id).collect()
}

/// Row 1 is deleted and row 5 inserted where the new slot cannot see it. Row 6 comes after.
fn replace_slot(db: &Database) {
    db.run(LOST);
    db.drop_slot();
    db.create_slot();
    db.run("INSERT INTO ev VALUES (6, 0)");
}

#[test]
fn a_replaced_slot_halts_until_recover_says_how_to_go_on() {
    for (way, action, expected) in [
        ("--resnapshot", "resnapshot", &[2, 5, 6, 7][..]),
        ("--continue", "continue", &[1, 2, 6, 7]),
        ("--from", "continue", &[1, 2, 7]),
    ] {
        let db = Database::new(&two_tables());
        let service = Service::after_one_run(&db.to_file(""));
        replace_slot(&db);
        let position = db.value("SELECT pg_current_wal_flush_lsn()");
        db.run("INSERT INTO ev VALUES (7, 0)");
        service.spawn();
        assert_contains(&service.wait_for_halt_at_gap(), "it was replaced");
        assert_eq!(ids(&service), [1, 2]);
        if way == "--from" {
            service.cli(&["recover", "db", "--from", "0/1"]);
            service.wait_for_text("and not at 0/1");
            service.cli(&["recover", "db", way, &position]).expect(0);
        } else {
            service.cli(&["recover", "db", way]).expect(0);
        }
        service.catch_up(&db);
        assert_contains(&service.cli(&["recover", "db", "--continue"]).expect(1).stderr, "no gap");
        service.stop();
        service.once().expect(0);
        assert_eq!(ids(&service), expected);
        let [gap] = &service.gaps()[..] else { panic!("{:?}", service.gaps()) };
        assert_eq!([&gap["table"], &gap["action"]], [&json!(null), &json!(action)]);
    }
}

#[test]
fn on_gap_settles_a_lost_slot_and_a_tables_gap_by_itself_and_announces_them() {
    for (policy, expected) in [("resnapshot", [&[2, 5][..], &[5]]), ("continue", [&[1, 2], &[1, 2]])] {
        let db = Database::new(&two_tables());
        let service = Service::after_one_run(&db.to_file(&format!("on_gap = '{policy}'")));
        db.run(LOST);
        db.drop_slot();
        service.once().expect(0);
        assert_eq!(ids(&service), expected[0]);
        db.run_named("ALTER PUBLICATION $PUB DROP TABLE ev; DELETE FROM ev WHERE id = 2");
        service.once().expect(0);
        assert_eq!(ids(&service), expected[1]);
        let gaps = service.gaps();
        let gaps: Vec<_> = gaps.iter().map(|gap| (gap["table"].as_str(), gap["action"].as_str().unwrap())).collect();
        assert_eq!(gaps, [(None, policy), (Some("public.ev"), policy)]);
        assert_eq!(db.published(), ["ev", "other"]);
    }
}

#[test]
fn an_invalidated_slot_is_a_gap_and_is_made_anew() {
    for version in wakeline_services::PgVersion::installed() {
        let postgres = Postgres::builder().version(version).setting("max_slot_wal_keep_size", "16MB").start();
        let db = Database::on(&postgres, &two_tables());
        let service = Service::after_one_run(&db.to_file(""));
        db.run(LOST);
        for _ in 0..4 {
            db.run("UPDATE other SET n = n + 1; SELECT pg_switch_wal()");
        }
        db.run("CHECKPOINT");
        assert_contains(&service.check().expect(1).stdout, "is invalidated");
        service.spawn();
        assert_contains(&service.wait_for_halt_at_gap(), "invalidated");
        service.cli(&["recover", "db", "--resnapshot"]).expect(0);
        service.catch_up(&db);
        service.assert_mirrors(&db, &["ev", "other"]);
    }
}

#[test]
fn another_server_is_a_gap_even_with_a_slot_of_the_same_name() {
    let db = Database::new(&two_tables());
    let service = Service::after_one_run(&db.to_file(""));
    let postgres = Postgres::builder().start();
    postgres.create_database(&db.name);
    let other = db.at(&postgres);
    other.run_named(&format!("{} {LOST}; CREATE PUBLICATION $PUB FOR ALL TABLES", two_tables()));
    other.create_slot();
    service.configure(&other.to_file(""));
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "another server");
    service.cli(&["recover", "db", "--resnapshot"]).expect(0);
    service.catch_up(&other);
    other.run("INSERT INTO ev VALUES (9, 0)");
    service.catch_up(&other);
    service.assert_mirrors(&other, &["ev", "other"]);
}

#[test]
fn a_table_that_left_the_publication_holds_only_itself_even_across_a_restart() {
    let db = Database::new(&two_tables());
    let service = Service::start(&db.to_file(""));
    db.run_named(&format!("ALTER PUBLICATION $PUB DROP TABLE ev; {LOST}; ALTER PUBLICATION $PUB ADD TABLE ev"));
    assert_eq!(service.wait_for_text("public.ev has a gap")["health"], "DEGRADED");
    db.run("INSERT INTO ev VALUES (6, 0); INSERT INTO other VALUES (2, 0)");
    service.wait_for_events(3 + 2);
    service.stop();
    service.spawn();
    service.wait_for("the table is held", |status| status["held"][0]["table"] == "public.ev");
    service.assert_mirrors(&db, &["other"]);
    assert_eq!(ids(&service), [1, 2]);

    service.cli(&["recover", "db", "--resnapshot"]).expect(0);
    service.catch_up(&db);
    service.assert_mirrors(&db, &["ev", "other"]);
    assert_eq!(service.events().of("other").operations(), ["SNAPSHOT", "INSERT"]);
    assert_eq!(service.gaps()[0]["table"], "public.ev");
}

#[test]
fn a_publication_that_was_dropped_and_made_again_is_a_gap() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, &two_tables());
        let service = Service::start(&db.to_file(""));
        db.run_named("DROP PUBLICATION $PUB");
        db.run(LOST);
        db.run_named("CREATE PUBLICATION $PUB FOR TABLE ev, other");
        assert_contains(&service.wait_for_halt_at_gap(), "publication");
        service.stop();
        service.spawn();
        service.wait_for_halt_at_gap();
        service.cli(&["recover", "db", "--resnapshot"]).expect(0);
        service.catch_up(&db);
        service.assert_mirrors(&db, &["ev"]);
    });
}

#[test]
fn a_slot_older_than_its_publication_is_a_gap() {
    on_every_version(|postgres| {
        let db = Database::on(postgres, &two_tables());
        db.create_slot();
        db.run(LOST);
        db.run_named("CREATE PUBLICATION $PUB FOR TABLE ev");
        let service = Service::new(&db.to_file("snapshot = 'never'"));
        assert_contains(&service.once().expect(1).stderr, "from before its publication was created");
    });
}

#[test]
fn altered_publication_settings_are_a_gap_that_costs_no_other_change() {
    let db = Database::new(&two_tables());
    let service = Service::after_one_run(&db.to_file(""));
    db.run_named("ALTER PUBLICATION $PUB SET (publish = 'insert')");
    db.run(LOST);
    db.run_named("ALTER PUBLICATION $PUB SET (publish = 'insert, update, delete, truncate')");
    assert_contains(&service.once().expect(1).stderr, "settings of the publication");
    service.configure(&db.to_file("on_gap = 'continue'"));
    service.once().expect(0);
    assert_eq!(ids(&service), [1, 2, 5]);
}

#[test]
fn dropping_renaming_or_replacing_a_table_is_no_gap() {
    let db =
        Database::new(&["ev", "doomed", "old_name", "swapped", "next"].map(|table| Load::table(table, 2)).concat());
    let service = Service::after_one_run(&db.to_file(""));
    service.configure(&db.to_file("snapshot = 'never'"));
    db.run(
        "INSERT INTO doomed VALUES (3, 0); DROP TABLE doomed; ALTER TABLE old_name RENAME TO new_name;
         INSERT INTO new_name VALUES (3, 0); DROP TABLE ev;
         DELETE FROM next WHERE id = 1; DROP TABLE swapped; ALTER TABLE next RENAME TO swapped",
    );
    db.run(&Load::table("ev", 1));
    service.once().expect(0);
    assert!(service.gaps().is_empty());
    service.assert_mirrors(&db, &["ev", "swapped"]);
    assert_eq!(service.events().of("doomed").last().unwrap().key, json!({"id": 3}));
    assert_eq!(service.events().of("new_name").operations(), ["INSERT"]);
}

#[test]
fn publishing_a_tables_schema_as_well_is_no_gap() {
    let Some(_) = needs_version(15) else { return };
    let db = Database::new(&two_tables());
    let service = Service::after_one_run(&db.to_file(""));
    db.run_named("ALTER PUBLICATION $PUB ADD TABLES IN SCHEMA public");
    service.once().expect(0);
    db.run_named("ALTER PUBLICATION $PUB DROP TABLE ev");
    service.once().expect(0);
    db.run_named("ALTER PUBLICATION $PUB DROP TABLES IN SCHEMA public");
    service.once().expect(1);
    assert_eq!(service.gaps().iter().map(|gap| &gap["table"]).collect::<Vec<_>>(), ["public.ev"]);
}

#[test]
fn an_existing_slot_and_publication_are_resumed_where_they_stand() {
    on_every_version(|postgres| {
        let by_schema = (postgres.major() >= 15).then_some("TABLES IN SCHEMA public");
        for scope in ["TABLE ev", "ALL TABLES"].into_iter().chain(by_schema) {
            let db = Database::on(postgres, &(two_tables() + "CREATE TABLE keyless (n int)"));
            db.run_named(&format!("CREATE PUBLICATION $PUB FOR {scope}"));
            db.create_slot();
            db.run(LOST);
            let published = db.published();
            let service = Service::after_one_run(&db.to_file("snapshot = 'never'"));
            assert_eq!(service.events().operations(), ["DELETE", "INSERT"]);
            assert_eq!(db.published(), published);
        }
    });
}

#[test]
fn a_table_that_is_renamed_away_and_back_has_a_gap() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&db.to_file("tables = ['public.ev']"));
    for (id, ends_before_a_survey) in [(2, false), (3, true)] {
        ends_before_a_survey.then(|| service.stop());
        db.run(&format!(
            "ALTER TABLE ev RENAME TO away; INSERT INTO away VALUES ({id}, 0); ALTER TABLE away RENAME TO ev"
        ));
        if ends_before_a_survey {
            service.once();
            service.spawn();
        }
        service.wait_for_text("renamed and renamed back");
        service.cli(&["recover", "db", "--resnapshot", "--table", "ev"]).expect(0);
        assert_eq!(service.all_events(&db).of("ev").fold(), db.rows("ev"));
    }
    service.stop();
    service.once().expect(0);
    assert_eq!(service.gaps().len(), 2);
}

#[test]
fn check_finds_a_slot_that_is_gone_and_recover_refuses_a_position_in_it() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&db.to_file(""));
    service.stop();
    service.sandbox.write("slotless.toml", db.to_file("").replace("slot = '", "slot = 'gone_"));
    assert_contains(&service.cli(&["check", "--config", "slotless.toml"]).expect(1).stdout, "is gone");
    service.configure(&db.to_file("").replace("slot = '", "slot = 'gone_"));
    service.spawn();
    service.wait_for("it halts", |status| status["state"] == "halted");
    assert_contains(&service.cli(&["recover", "db", "--from", "0/1"]).expect(1).stderr, "no slot can be read at 0/1");
}
