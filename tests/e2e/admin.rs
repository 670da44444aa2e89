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

#[test]
fn the_openapi_document_is_whole_and_each_of_its_endpoints_answers() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&db.to_file(""));
    let document = service.get("/openapi.json");
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, operations) in paths {
        let path = path.replace("{name}", "db").replace("{table}", "ev").replace("{a}", "1").replace("{b}", "1");
        for method in operations.as_object().unwrap().keys() {
            let (code, body) = service.request(&method.to_uppercase(), &path, &[], "");
            assert!([200, 400, 409].contains(&code), "{method} {path}: {code} {body}");
        }
    }
    let (code, body) = service.request("POST", "/sources/db/snapshot", &[], &" ".repeat(256 * 1024 + 1));
    assert_eq!((code, body.as_str()), (413, r#"{"error":"a request's body has at most 256 KiB"}"#));
    assert_contains(&service.cli(&["completions", "bash"]).expect(0).stdout, "--accept-partitions");
}

#[test]
fn the_config_and_recent_events_show_no_secret_and_no_row_unless_asked() {
    let db = Database::new("CREATE TABLE ev (id text PRIMARY KEY, note text)");
    let config = db.source("") + &db.kafka_sink(&KAFKA, "properties = { sasl.password = 'hunter2', linger.ms = 2 }");
    let service = Service::start(&config);
    let shown = service.get("/config");
    assert_eq!(
        shown["sinks"]["kafka"]["properties"],
        serde_json::json!({ "linger.ms": "2", "sasl.password": "<redacted>" })
    );
    assert_eq!(
        shown["sources"]["db"]["url"],
        format!("postgres://postgres@127.0.0.1:{}/{}", db.postgres.port(), db.name)
    );

    let recent = |sql: &str| {
        db.run(sql);
        service.catch_up(&db);
        service.get("/events/recent")[0].take()
    };
    let table = recent(
        "INSERT INTO ev SELECT 'confidential' || generate_series(1, 30); DELETE FROM ev WHERE id = 'confidential1'",
    );
    assert_eq!(
        [&table["table"], &table["events"][8]["operation"], &table["events"][9]["operation"]],
        ["public.ev", "insert", "delete"]
    );
    assert!(table["events"][10].is_null() && !table.to_string().contains("confidential"));

    service.reload(&format!("admin.show_rows = true\n{config}"));
    let table = recent("INSERT INTO ev VALUES ('a', repeat('é', 200))");
    assert_eq!(table["events"][9]["after"], serde_json::json!({ "id": "a", "note": "é".repeat(128) + "…" }));
    service.reload(&config);
    assert!(service.get("/events/recent")[0]["events"][9]["after"].is_null());

    db.run("CREATE TABLE next (id int PRIMARY KEY); DROP TABLE ev");
    let is_forgotten = || !service.get("/events/recent").to_string().contains("public.ev");
    service.sandbox.wait_until("a dropped table is forgotten", PATIENCE, || is_forgotten().then_some(()));
}

#[test]
fn tls_guards_the_api_and_a_reload_renews_its_certificate_and_token() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let [old, new] = [(); 2].map(|()| wakeline_services::Certificates::generate());
    let config = |certificate: &std::path::Path, key: &std::path::Path, token: &str| {
        let (certificate, key) = (certificate.display(), key.display());
        format!(
            "admin.cert_file = '{certificate}'\nadmin.key_file = '{key}'\nadmin.token = '{token}'\n{}",
            db.to_file("")
        )
    };
    let service = Service::new(&config(&old.server_cert(), &old.server_key(), "old"));
    let url = service.admin.replace("127.0.0.1", "https://localhost");
    let cli = |command: &str, ca: std::path::PathBuf, token: &str| {
        service.cli(&[command, "--admin", &url, "--ca-file", ca.to_str().unwrap(), "--token", token])
    };
    service.spawn();
    service.sandbox.wait_until("it answers", PATIENCE, || (cli("status", old.ca(), "old").code == 0).then_some(()));
    service.cli(&["status", "--token", "old"]).expect(1);

    service.configure(&config(&new.server_cert(), &old.server_key(), "new"));
    assert_contains(&cli("reload", old.ca(), "old").expect(1).stderr, "that certificate's key");
    service.configure(&config(&new.server_cert(), &new.server_key(), "new"));
    cli("reload", old.ca(), "old").expect(0);
    let codes =
        [(old.ca(), "new"), (new.ca(), "old"), (new.ca(), "new")].map(|(ca, token)| cli("status", ca, token).code);
    assert_eq!(codes, [1, 1, 0]);
}
