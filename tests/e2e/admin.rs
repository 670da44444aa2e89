//! The admin API and the logs.

use serde_json::Value;

use crate::harness::*;

#[test]
fn actors_metrics_and_json_logs_describe_the_pipeline_and_hold_no_values() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY, note text)");
    let service = Service::new(&format!(
        "log = {{ format = 'json', level = 'debug' }}\n{}{}",
        db.source(""),
        db.kafka_sink(&KAFKA, "")
    ));
    service.spawn();
    service.wait_until_healthy();
    db.run("INSERT INTO ev VALUES (1, 'confidential'), (2, 'confidential'); DELETE FROM ev WHERE id = 1");
    service.catch_up(&db);

    let actors = service.get("/actors");
    let mut kinds: Vec<_> = actors.as_array().unwrap().iter().map(|actor| actor["kind"].as_str().unwrap()).collect();
    kinds.sort_unstable();
    assert_eq!(
        kinds,
        [
            "Connector",
            "Publisher",
            "RecoveryCoordinator",
            "SchemaRegistry",
            "Snapshotter",
            "Supervisor",
            "Supervisor",
            "TransactionAssembler"
        ]
    );
    assert_contains(&actors.to_string(), &format!("kafka/{}", db.topic("ev")));

    let metrics = service.request("GET", "/metrics", &[], "").1;
    assert_contains(
        &metrics,
        r#"wakeline_events_total{source="db",sink="kafka",table="public.ev",operation="insert"} 2"#,
    );
    assert_contains(&metrics, r#"wakeline_healthy{source="db"} 1"#);
    assert!(metrics.lines().all(|line| line.is_empty() || line.starts_with('#') || line.starts_with("wakeline_")));

    service.stop();
    let log = service.sandbox.log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["message"].is_string())),
        "{log}"
    );
    assert!(!(log + &metrics).contains("confidential"));
}

#[test]
fn a_web_page_can_neither_read_nor_act() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::start(&db.to_file(""));
    for (method, path) in [("GET", "/health"), ("GET", "/sources"), ("POST", "/sources/db/restart")] {
        for header in [
            ("Origin", "https://page.example"),
            ("Origin", "null"),
            ("Origin", "http://localhost:1"),
            ("Host", "rebound.example:8686"),
        ] {
            assert_eq!(service.request(method, path, &[header], "").0, 403, "{method} {path} with {header:?}");
        }
    }
    assert_eq!(service.request("GET", "/sources", &[("Host", "localhost:8686")], "").0, 200);
    assert_eq!(service.status()["restarts"], 0);
}

#[test]
fn a_token_guards_all_but_health_and_metrics() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::new(&format!("admin.token = 'sesame'\n{}", db.to_file("")));
    service.spawn();
    let code = |path, token| service.request("GET", path, &[("Authorization", token)], "").0;
    assert_eq!(
        [code("/health", ""), code("/metrics", ""), code("/actors", ""), code("/actors", "Bearer sesam")],
        [200, 200, 401, 401]
    );
    assert_eq!(code("/actors", "Bearer sesame"), 200);
    assert_contains(&service.cli(&["status"]).expect(1).stderr, "WAKELINE_TOKEN");
    assert_contains(&service.cli(&["status", "--token", "sesame"]).expect(0).stdout, "db: ");
}

#[test]
fn commands_that_cannot_work_say_why() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::start(&db.to_file(""));
    for (arguments, expected) in [
        (&["snapshot", "shop"][..], "the sources are db"),
        (&["snapshot", "db", "nothing"], "no table named nothing is captured"),
        (&["snapshot", "db", "--sink", "nothing"], "it has file"),
        (&["skip", "db", "ev"], "no table named ev is held"),
        (&["recover", "db", "--continue"], "has no gap"),
    ] {
        assert_contains(&service.cli(arguments).expect(1).stderr, expected);
    }
    service.cli(&["recover", "db"]).expect(2);
    assert_eq!(service.request("POST", "/sources/db/snapshot", &[], "{\"table\":1}").0, 400);
}

#[test]
fn a_tables_name_cannot_drive_the_terminal() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let service = Service::start(&db.to_file(""));
    db.run("CREATE TABLE \"odd\u{1b}[2J\nname\" (n int)");
    service.wait_for_text("is not captured");
    for shown in [service.cli(&["status"]).expect(0).stdout, service.sandbox.log()] {
        assert_contains(&shown, "odd");
        assert!(!shown.contains('\u{1b}') && !shown.contains("\nname"), "{shown:?}");
    }
}
