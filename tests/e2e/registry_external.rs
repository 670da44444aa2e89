//! Avro with an external schema registry, which is a mock.

use serde_json::json;
use wakeline_services::Certificates;

use crate::harness::registry::MockRegistry;
use crate::harness::*;

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
                      CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)";

fn config(db: &Database, url: &str, settings: &str) -> String {
    format!("[registry]\nurl = '{url}'\n{settings}\n{}{}", db.source(""), db.kafka_sink(&KAFKA, "encoding = 'avro'"))
}

fn wait_for_records(service: &Service, topic: &str, count: u64) {
    let arrived = || (KAFKA.record_count(topic) == count).then_some(());
    service.sandbox.wait_until(&format!("{topic} has {count} records"), PATIENCE, arrived);
}

#[test]
fn basic_auth_over_tls() {
    let (db, certificates) = (Database::new(TABLES), Certificates::generate());
    let registry = MockRegistry::start(Some(&certificates));
    registry.state().authorization = Some("Basic bWU6aHVudGVyQDI=");
    let trust = |ca: std::path::PathBuf| format!("ca_file = '{}'", ca.display());
    let with_login = |password: &str| registry.url.replace("://", &format!("://me:{password}@"));
    let service = Service::new("");
    for (url, settings, expected) in [
        (with_login("hunter%402"), String::new(), "is not trusted"),
        (with_login("hunter%402"), trust(certificates.other_ca()), "is not trusted"),
        (with_login("hunter%402").replace("localhost", "127.0.0.1"), trust(certificates.ca()), "is not trusted"),
        (with_login("hunter3"), trust(certificates.ca()), "refused the login"),
        (with_login("hunter%402") + "/v2", trust(certificates.ca()), "answered 404, not as a schema registry would"),
    ] {
        service.configure(&config(&db, &url, &settings));
        let report = service.check().expect(1).stdout;
        assert_contains(&report, expected);
        assert!(!report.contains("hunter"), "{report}");
    }

    let login = |password| format!("{}\nusername = 'me'\npassword = '{password}'", trust(certificates.ca()));
    service.configure(&config(&db, &registry.url, &login("hunter3")));
    assert_contains(&service.once().expect(1).stderr, "refused the login");
    service.configure(&config(&db, &registry.url, &login("hunter@2")));
    service.check().expect(0);
    assert!(registry.state().schemas.is_empty());
    service.once().expect(0);
    assert_eq!(registry.rows(&db.topic("a")), json!([{"id": 1}]));
    for suffix in ["-key", "-value"] {
        assert!(registry.state().schemas.iter().any(|(subject, _)| *subject == db.topic("a") + suffix));
    }
    assert!(!service.sandbox.log().contains("hunter"));
}

#[test]
fn an_outage_stops_only_a_table_that_changes_even_across_a_restart() {
    let (db, registry) = (Database::new(TABLES), MockRegistry::start(None));
    let service = Service::start(&config(&db, &registry.url, ""));
    service.catch_up(&db);
    registry.state().is_down = true;
    service.stop();
    service.spawn();
    db.run("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)");
    service.catch_up(&db);

    db.run("ALTER TABLE a ADD note text; INSERT INTO a VALUES (3, 'x')");
    service.wait_for_text("cannot reach the schema registry");
    assert_eq!(service.get("/health")["status"], "DEGRADED");
    db.run("INSERT INTO a VALUES (4, 'y'); INSERT INTO b VALUES (3)");
    wait_for_records(&service, &db.topic("b"), 3);
    assert_eq!(KAFKA.record_count(&db.topic("a")), 2);

    registry.state().is_down = false;
    service.catch_up(&db);
    let expected = json!([{"id": 1}, {"id": 2}, {"id": 3, "note": "x"}, {"id": 4, "note": "y"}]);
    assert_eq!(registry.rows(&db.topic("a")), expected);
}

#[test]
fn a_busy_registry_is_asked_again_and_a_redirect_is_not_followed() {
    let (db, registry) = (Database::new(TABLES), MockRegistry::start(None));
    registry.state().failures = vec![503, 500, 429, 307];
    let service = Service::new(&config(&db, &registry.url, ""));
    assert_contains(&service.check().expect(1).stdout, "a redirect, which is not followed");
    assert_eq!(registry.state().requests.len(), 1);
    service.spawn();
    service.catch_up(&db);
    assert!(registry.state().failures.is_empty());
    assert_eq!(
        [registry.rows(&db.topic("a")), registry.rows(&db.topic("b"))],
        [json!([{"id": 1}]), json!([{"id": 1}])]
    );
}

#[test]
fn a_conflict_holds_the_table_until_it_is_mended_and_retried() {
    let (db, registry) = (Database::new(TABLES), MockRegistry::start(None));
    let service = Service::start(&config(&db, &registry.url, ""));
    service.catch_up(&db);
    let (subject, reason) =
        (db.topic("a") + "-value", "The field 'note' at path '/fields/1' is missing in the old schema");
    let message = format!("{reason}, {{oldSchema: '{}'}}", "x".repeat(100_000));
    registry.state().refusals.insert(subject.clone(), (409, json!({ "error_code": 409, "message": message })));
    registry.state().requests.clear();
    db.run("ALTER TABLE a ADD note text; INSERT INTO a VALUES (2, 'x')");
    let status = service.wait_for("it holds the table", |status| status["held"][0].is_object());
    let held = status["held"][0].to_string();
    for expected in [&subject, reason, "relax the subject's compatibility", "wakeline retry db public.a"] {
        assert_contains(&held, expected);
    }
    assert!(held.len() < 2000, "{held}");
    db.run("INSERT INTO a VALUES (3, 'y'); INSERT INTO b VALUES (2)");
    wait_for_records(&service, &db.topic("b"), 2);
    assert_eq!(registry.state().requests, [format!("POST /api/subjects/{subject}/versions")]);

    registry.state().refusals.clear();
    service.cli(&["retry", "db"]).expect(0);
    service.catch_up(&db);
    assert_eq!(registry.rows(&db.topic("a")), json!([{"id": 1}, {"id": 2, "note": "x"}, {"id": 3, "note": "y"}]));
}

#[test]
fn a_user_who_may_not_write_uses_schemas_that_were_registered_beforehand() {
    let (db, registry) = (Database::new(TABLES), MockRegistry::start(None));
    let service = Service::after_one_run(&config(&db, &registry.url, ""));
    let subjects: Vec<_> = registry.state().schemas.iter().map(|(subject, _)| subject.clone()).collect();
    registry
        .state()
        .refusals
        .extend(subjects.into_iter().map(|subject| (subject, (403, json!({ "error_code": 40301 })))));
    std::fs::remove_dir_all(service.path("state")).unwrap();
    db.run("INSERT INTO a VALUES (2)");
    service.once().expect(0);
    assert!(registry.rows(&db.topic("a")).as_array().unwrap().contains(&json!({"id": 2})));

    db.run("ALTER TABLE a ADD note text; INSERT INTO a VALUES (3, 'x')");
    assert_contains(&service.once().expect(1).stderr, "register the schema beforehand");
    for (code, remedy) in [(42205, "Set the subject's mode to READWRITE"), (42209, "the registry's limits")] {
        registry.state().refusals.insert(db.topic("a") + "-value", (422, json!({ "error_code": code })));
        assert_contains(&service.once().expect(1).stderr, remedy);
    }
}
