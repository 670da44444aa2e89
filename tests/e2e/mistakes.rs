//! Each common mistake gives one clear message with its remedy.

use wakeline_services::{Postgres, free_port};

use crate::harness::*;

const TABLE: &str = "CREATE TABLE ev (id int PRIMARY KEY); INSERT INTO ev VALUES (1)";

#[test]
fn a_wrong_password_halts_the_source_and_is_not_shown() {
    let db = Database::new(TABLE);
    let service = Service::new(&db.to_file("password = 'hunter2'"));
    assert_contains(
        &service.once().expect(1).stderr,
        "password authentication failed for user \"postgres\". Correct the source's `password`",
    );

    let logged = service.sandbox.log().len();
    service.spawn();
    service.wait_for("it halts", |status| status["state"] == "halted");
    let (code, health) = service.request("GET", "/health", &[], "");
    assert_eq!((code, service.request("GET", "/health/live", &[], "").0), (503, 200));
    assert_contains(&health, "STOPPED");
    assert_eq!(service.sandbox.log()[logged..].matches("password authentication failed").count(), 1);
    assert!(!(service.sandbox.log() + &health + &service.get("/actors").to_string()).contains("hunter2"));
}

#[test]
fn a_server_without_logical_wal_names_the_setting_and_works_once_it_is_changed() {
    let postgres = Postgres::builder().setting("wal_level", "replica").start();
    let db = Database::on(&postgres, TABLE);
    let service = Service::new(&db.to_file(""));
    service.spawn();
    service.wait_for_text("Run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL");
    assert_contains(&service.cli(&["status"]).expect(0).stdout, "wakeline restart db");

    db.run("ALTER SYSTEM SET wal_level = logical");
    assert!(postgres.stop("fast", PATIENCE));
    postgres.start_again();
    service.cli(&["restart", "db"]).expect(0);
    assert_eq!(service.all_events(&db).len(), 1);
}

#[test]
fn an_unreachable_broker_is_named_once() {
    let (db, port) = (Database::new(TABLE), free_port());
    let service =
        Service::new(&format!("{}[sinks.kafka]\ntype = 'kafka'\nbrokers = '127.0.0.1:{port}'", db.source("")));
    let log = service.once().expect(1).stderr;
    assert_contains(&log, &format!("cannot reach Kafka at 127.0.0.1:{port}"));
    assert_contains(&log, "Check that it is running, and the sink's `brokers`");
    assert_eq!(log.matches(" WARN ").count(), 1, "{log}");
}

#[test]
fn a_misspelt_key_names_its_line_and_the_right_key() {
    let service = Service::new("[sources.db]\nurl = 'postgres://cdc@127.0.0.1/shop'\nexlude_tables = []");
    let outcome = service.once().expect(2);
    assert_eq!(
        outcome.stderr,
        "error: wakeline.toml, line 5: unknown key `exlude_tables`; did you mean `exclude_tables`?\n"
    );
}

#[test]
fn a_taken_port_or_state_folder_stops_only_the_newcomer() {
    let db = Database::new(TABLE);
    let first = Service::start(&db.to_file(""));
    let second = Service::new(&format!("state_dir = '{}'\n{}", first.path("state").display(), db.to_file("")));
    let log = second.once().expect(1).stderr;
    assert_contains(&log, "is in use by another wakeline. Stop that one first. Two services need a `state_dir` each");
    assert_eq!(log.lines().count(), 1, "{log}");

    second.sandbox.write("wakeline.toml", format!("admin.listen = '{}'\n{}", first.admin, db.to_file("")));
    let log = second.once().expect(1).stderr;
    assert_contains(&log, &format!("cannot listen on {}", first.admin));
    assert_contains(&log, "choose another with `listen` in [admin]");
    assert_eq!(log.lines().count(), 1, "{log}");
    assert_eq!(first.wait_until_healthy()["restarts"], 0);
}
