//! Rules that hide columns, choose keys and skip operations.

use serde_json::json;

use crate::harness::values::debezium_sink;
use crate::harness::*;

const PEOPLE: &str = "CREATE TABLE people (email text PRIMARY KEY, ssn text DEFAULT 'SECRET0', card text, bio text, age int);
    ALTER TABLE people REPLICA IDENTITY FULL; INSERT INTO people VALUES ('SECRET1', 'SECRET2', 'SECRET3', 'abSECRET4', 1);";

const RULES: &str = "[sources.db.columns]
    exclude = ['public.people.ssn']
    mask = { '*.card' = 3 }
    truncate = { '/.*BIO/' = 2 }
    hash = { 'public.people.email' = 'SECRET-KEY' }";

#[test]
fn a_hidden_value_appears_nowhere() {
    let db = Database::new(PEOPLE);
    KAFKA.create_topic(&db.topic("people"), 1, &[("max.message.bytes", "200")]);
    let sinks = debezium_sink("debezium", "include_schema = true") + &db.kafka_sink(&KAFKA, "");
    let service = Service::new(&format!("admin.show_rows = true\n{}{sinks}", db.to_file(RULES)));
    service.spawn();
    service.wait_for_events(1);
    db.run("UPDATE people SET age = 2; UPDATE people SET email = 'SECRET5'; DELETE FROM people");
    let events = service.wait_for_events(5);
    let status = service.wait_for_text("email=(hidden)");

    // From Python's hmac.
    let hash = "c7b18e010d8aadce533162476495075063f67a2f4f752941e1f7e4b01cf9720e";
    assert_eq!(*events[0].after(), json!({"email": hash, "card": "***", "bio": "ab", "age": 1}));
    assert_eq!((&events[1].key, events[1].before()), (&json!({"email": hash}), events[0].after()));
    assert_eq!(events.operations(), ["SNAPSHOT", "UPDATE", "DELETE", "INSERT", "DELETE"]);
    let recent = service.get("/events/recent").to_string();
    assert_contains(&recent, r#""age":"2""#);
    service.sandbox.wait_until("the other file has all", PATIENCE, || {
        (service.records_in("debezium.jsonl").len() == 7).then_some(())
    });
    let files = ["events.jsonl", "debezium.jsonl"].map(|file| std::fs::read_to_string(service.path(file)).unwrap());
    for text in
        files.into_iter().chain([recent, status.to_string(), service.get("/config").to_string(), service.sandbox.log()])
    {
        assert!(!text.contains("SECRET"), "{text}");
    }
}

#[test]
fn a_rule_that_matches_nothing_or_would_blur_a_key_is_an_error() {
    let db = Database::new(PEOPLE);
    let service = Service::new(&db.to_file("columns.exclude = ['public.people.snn']"));
    assert_contains(&service.check().expect(1).stdout, "public.people.snn matches no captured column");
    assert_contains(&service.once().expect(1).stderr, "public.people.snn matches no captured column");
    assert!(service.events().is_empty());
    for (rule, code, complaint) in [
        ("columns.exclude = ['ssn']", 2, "schema.table.column"),
        ("columns.exclude = ['/(/']", 2, "regular expression"),
        ("columns.hash = { '*.ssn' = '' }", 2, "secret key"),
        ("columns.mask = { '*.email' = 3 }", 1, "part of the key"),
        ("columns.truncate = { '*.age' = 3 }", 1, "neither text nor bytes"),
        ("table_keys = { 'public.people' = ['mail'] }", 1, "no such column"),
        ("table_keys = { 'public.people' = ['age'], '*' = ['card'] }", 1, "both match"),
    ] {
        service.configure(&db.to_file(rule));
        let outcome = service.check().expect(code);
        assert_contains(&(outcome.stdout + &outcome.stderr), complaint);
    }
}

#[test]
fn check_asks_for_whole_old_rows_only_until_the_config_does() {
    let db = Database::new(PEOPLE);
    let advises = |identity: &str| {
        let rules = format!("table_keys = {{ 'public.people' = ['age'] }}\nreplica_identity = '{identity}'");
        Service::new(&db.to_file(&rules)).check().expect(0).stdout.contains("the log lacks the old values")
    };
    db.run("ALTER TABLE people REPLICA IDENTITY DEFAULT");
    assert_eq!(["keep", "full"].map(advises), [true, false]);
}

#[test]
fn a_renamed_hidden_column_or_table_is_held_until_a_rule_covers_it() {
    let db = Database::new(PEOPLE);
    let config = |rules: &str| {
        format!(
            "admin.show_rows = true\n{}",
            db.to_file(&format!("compatibility = 'none'\n[sources.db.columns]\n{rules}"))
        )
    };
    let service = Service::after_one_run(&config("exclude = ['public.people.ssn']"));
    db.run("ALTER TABLE people RENAME ssn TO tax_id; UPDATE people SET age = 2");
    service.spawn();
    service.wait_for_text("public.people.tax_id may be the hidden column public.people.ssn");
    assert!(!service.get("/events/recent").to_string().contains("SECRET2"));
    service.reload(&config("exclude = ['public.people.ssn', 'public.people.tax_id']"));
    assert_eq!(service.all_events(&db).of("people").len(), 2);

    db.run("ALTER TABLE people RENAME TO clients; UPDATE clients SET age = 3");
    service.wait_for_text("public.clients.tax_id may be the hidden column");
    service.reload(&config("exclude = ['*.ssn', '*.tax_id']"));
    service.catch_up(&db);
    db.run("ALTER TABLE clients DROP tax_id, ADD town text; UPDATE clients SET town = 'Oslo'");
    service.wait_for_text("public.clients.town may be the hidden column");
    service.reload(&config("exclude = ['*.ssn', '*.tax_id']\nreveal = ['public.clients.town']"));
    assert_eq!(service.all_events(&db).of("clients").last().unwrap().after()["town"], "Oslo");
    assert!(!std::fs::read_to_string(service.path("events.jsonl")).unwrap().contains("SECRET2"));
}

#[test]
fn dropping_an_excluded_column_holds_its_table_only_if_a_neighbour_may_be_it() {
    let db = Database::new(PEOPLE);
    let service = Service::start(&db.to_file("columns.include = ['*.email', '*.age']"));
    db.run("ALTER TABLE people DROP card; UPDATE people SET age = 2");
    assert_eq!(*service.all_events(&db).of("people")[1].after(), json!({"email": "SECRET1", "age": 2}));
    db.run("ALTER TABLE people DROP email; ALTER TABLE people RENAME ssn TO email; ALTER TABLE people ADD PRIMARY KEY (email); UPDATE people SET age = 3");
    let status = service.wait_for_text("public.people.email may be the hidden column public.people.ssn");
    assert!(!(status.to_string() + &service.sandbox.log()).contains("SECRET2"));
}

#[test]
fn chosen_keys_and_skipped_operations_go_by_table() {
    let tables = "CREATE TABLE a (id int PRIMARY KEY, code text); ALTER TABLE a REPLICA IDENTITY FULL; CREATE TABLE b (id int PRIMARY KEY);
        CREATE SCHEMA other; CREATE TABLE other.a (id int PRIMARY KEY)";
    let db = Database::new(tables);
    let rules = "exclude_schemas = ['/OTH.*/']\ntable_keys = { 'public.a' = ['code'] }\ntable_skip_operations = { 'public.b' = ['Delete'] }";
    let service = Service::start(&db.to_file(rules));
    db.run("INSERT INTO a VALUES (1, 'x'); UPDATE a SET code = 'y'; DELETE FROM a; INSERT INTO b VALUES (1); DELETE FROM b; INSERT INTO other.a VALUES (1)");
    let events = service.all_events(&db);
    let story: Vec<_> = events.iter().map(|line| format!("{} {}", line.operation(), line.key)).collect();
    let expected =
        r#"INSERT {"code":"x"}, DELETE {"code":"x"}, INSERT {"code":"y"}, DELETE {"code":"y"}, INSERT {"id":1}"#;
    assert_eq!(story.join(", "), expected);
    events.assert_no_repeats();

    service.reload(&db.to_file("table_keys = { 'public.a' = ['id', 'code'] }\nexclude_schemas = ['other']"));
    db.run("INSERT INTO a VALUES (2, 'z')");
    service.wait_for_text("its keys would have other bytes");
}

#[test]
fn every_one_of_many_tables_is_guarded_from_before_its_first_change() {
    let create = |number| format!("CREATE TABLE t{number} (id int PRIMARY KEY, secret{number} text);");
    let db = Database::new(&(1..=205).map(create).collect::<String>());
    let service = Service::after_one_run(&db.to_file("snapshot = 'never'\ncolumns.mask = { '*.secret*' = 2 }"));
    db.run(
        "ALTER TABLE t205 RENAME secret205 TO open; INSERT INTO t205 VALUES (1, 'x'); INSERT INTO t2 VALUES (1, 'x')",
    );
    assert_contains(
        &service.once().expect(1).stderr,
        "public.t205.open may be the hidden column public.t205.secret205",
    );
    assert_eq!(service.events().iter().map(|line| &line.after()["secret2"]).collect::<Vec<_>>(), ["**"]);
}

#[test]
fn a_change_of_a_chosen_key_counts_as_a_delete_and_an_insert() {
    let db =
        Database::new("CREATE TABLE k (id int PRIMARY KEY, gone text, n int); ALTER TABLE k REPLICA IDENTITY FULL");
    let rules = "table_keys = { 'public.k' = ['n'] }\ncolumns.exclude = ['*.gone']";
    let service = Service::start(&(db.to_file(rules) + "format = 'debezium'\ntransaction_metadata = true\n"));
    db.run("INSERT INTO k VALUES (1, 'a', 1); UPDATE k SET n = 2; UPDATE k SET gone = 'b'; UPDATE k SET id = 2, n = 3");
    let events = service.all_events(&db);
    let payload = |line: &Line| line.value.get("payload").unwrap_or(&line.value).clone();
    let show = |change: serde_json::Value| {
        format!("{}{}", change["op"].as_str().unwrap(), change["transaction"]["total_order"])
    };
    assert_eq!(events.of("k").iter().map(payload).map(show).collect::<Vec<_>>(), ["c1", "d2", "c3", "u4", "d5", "c6"]);
    assert_eq!(payload(&events.of("transaction")[1])["event_count"], 6);
}
