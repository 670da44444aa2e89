//! The JetStream sink.

use serde_json::{Value, json};
use wakeline_services::{Certificates, Nats, NatsMessage, wait_until};

use crate::harness::*;

fn sink(nats: &Nats, keys: &str) -> String {
    format!("[sinks.nats]\ntype = 'nats'\nurl = '{}'\n{keys}\n", nats.url())
}

fn subjects(messages: &[NatsMessage]) -> Vec<&str> {
    messages.iter().map(|message| &*message.subject).collect()
}

/// The stream holds what the file sink wrote: each event once, and in the same order.
#[track_caller]
fn assert_mirrors_file(nats: &Nats, service: &Service) {
    let mut written: Vec<_> = service.events().iter().map(|event| event.id().to_owned()).collect();
    written.sort();
    written.dedup();
    let id = |message: &NatsMessage| Some(message.payload.parse::<Value>().ok()?["eventId"].as_str()?.to_owned());
    let stored: Vec<_> = nats.read("db").iter().filter_map(id).collect();
    assert!(stored == written, "{} stored, {} written\n{}", stored.len(), written.len(), service.sandbox.log());
}

#[test]
fn tail_publishes_with_only_a_server_under_escaped_subjects_and_replays_are_dropped() {
    let db = Database::with_publication_and_slot(r#"CREATE TABLE "a.b *>é" (id int PRIMARY KEY, n int)"#);
    db.run(r#"INSERT INTO "a.b *>é" VALUES (1, 1); UPDATE "a.b *>é" SET id = 2; DELETE FROM "a.b *>é""#);
    for copy in ["again", "rows"] {
        db.run_named(&format!("SELECT pg_copy_logical_replication_slot('$PUB', '$PUB_{copy}')"));
    }
    let (nats, tail) = (Nats::start(""), Service::new(""));
    let flags = format!("-p $PUB --nats-server {}", nats.url());
    let printed = tail.tail(&db, &format!("{flags} -s $PUB")).expect(0).stdout;
    assert_eq!(tail.tail(&db, &format!("{flags} -s $PUB_again -t nats")).expect(0).stdout, "");
    let messages = nats.read("postgres_replication");
    let subject = |operation| match operation {
        "begin" | "commit" => format!("postgres.transactions.{operation}.event"),
        _ => format!("postgres.public.a%2Eb%20%2A%3E%C3%A9.{operation}"),
    };
    assert_eq!(subjects(&messages), ["begin", "relation", "insert", "update", "delete", "commit"].map(subject));
    assert_eq!(
        messages.iter().map(|message| &message.payload).collect::<Vec<_>>(),
        printed.lines().collect::<Vec<_>>()
    );
    let config = &nats.api("STREAM.INFO.postgres_replication", &Value::Null)["config"];
    assert_eq!(
        json!([config["max_msgs"], config["max_bytes"], config["max_age"], config["storage"]]),
        json!([-1, -1, 0, "file"])
    );

    // As `pgoutput-stream` makes it.
    nats.api("STREAM.CREATE.old", &json!({ "name": "old", "subjects": ["cdc.*.*.*"], "max_msgs": 1_000_000 }));
    let rows = tail
        .tail(&db, &format!("{flags} -s $PUB_rows -f feldera --nats-stream old --nats-subject-prefix cdc"))
        .expect(0);
    assert_contains(&rows.stderr, "the max_msgs of old drops changes");
    let payloads: Vec<Value> = nats.read("old").iter().map(|message| message.payload.parse().unwrap()).collect();
    assert_eq!((payloads.len(), payloads), (4, rows.json()));
}

#[test]
fn a_replay_that_the_server_knows_only_the_end_of_leaves_the_newest_change_last() {
    let db = Database::with_publication_and_slot(&Load::table("ev", 0));
    db.run("INSERT INTO ev VALUES (1, 1); UPDATE ev SET n = 2; DELETE FROM ev");
    let (nats, tail) = (Nats::start(""), Service::new(""));
    // Leaving the insert out at first is as if its id had aged out of the duplicate window.
    for (copy, more) in [("part", "--skip-operations insert"), ("replay", ""), ("again", "")] {
        db.run_named(&format!("SELECT pg_copy_logical_replication_slot('$PUB', '$PUB_{copy}')"));
        let flags = format!("-p $PUB -s $PUB_{copy} -f debezium -t nats --nats-server {} {more}", nats.url());
        tail.tail(&db, &flags).expect(0);
    }
    let expected = ["update", "delete", "insert", "update", "delete"].map(|it| format!("postgres.public.ev.{it}"));
    assert_eq!(subjects(&nats.read("postgres_replication")), expected);
}

#[test]
fn each_change_is_stored_once_and_in_order_through_restarts_and_beside_another_publisher() {
    let (db, nats) = (Database::new(&Load::table("ev", 0)), Nats::start(""));
    let service = Service::start(&(db.to_file("") + &sink(&nats, "")));
    let load = Load::start(&db, &["ev"], 50);
    let burst = |round: u32| {
        let before = nats.count("db");
        db.run(&format!("INSERT INTO ev SELECT {round}0000 + n, n FROM generate_series(1, 6000) n"));
        wait_until("the burst is under way", PATIENCE, || (nats.count("db") > before + 1000).then_some(()));
    };
    for (round, signal) in [(1, libc::SIGKILL), (2, libc::SIGINT)] {
        burst(round);
        nats.stop(signal);
        load.wait_for_commits(10);
        nats.start_again();
        service.catch_up(&db);
    }
    burst(3);
    service.kill();
    service.spawn();
    burst(4);
    nats.with_client(async |client| {
        for _ in 0..200 {
            client.request("db.someone.else.wrote", "".into()).await.unwrap();
        }
    });
    drop(load);
    service.catch_up(&db);
    assert_mirrors_file(&nats, &service);
}

#[test]
fn nothing_overtakes_a_message_that_a_full_stream_refuses_and_an_oversize_one_holds_its_table() {
    let (db, nats) = (Database::new(&(Load::table("ev", 0) + &Load::table("other", 0))), Nats::start(""));
    let limit = |call, bytes: i64, size: i64| {
        let config =
            json!({ "name": "db", "subjects": ["db.>"], "discard": "new", "max_bytes": bytes, "max_msg_size": size });
        assert!(nats.api(&format!("STREAM.{call}.db"), &config)["error"].is_null());
    };
    limit("CREATE", 20_000, 50_000);
    let service = Service::start(&(db.to_file("") + &sink(&nats, "")));
    db.run(
        "INSERT INTO ev SELECT n, n, repeat('x', CASE n WHEN 5 THEN 19000 ELSE 1 END) FROM generate_series(1, 12) n",
    );
    service.wait_for_text("the stream db refuses a message");
    assert_eq!(nats.count("db"), 4);
    limit("UPDATE", -1, 50_000);
    service.catch_up(&db);
    assert_mirrors_file(&nats, &service);

    db.run("INSERT INTO ev VALUES (13, 0, repeat('x', 50000)); INSERT INTO other VALUES (1, 1)");
    service.wait_for_text("over the 50000 bytes that NATS accepts");
    wait_until("the other table goes on", PATIENCE, || (nats.count("db") == 13).then_some(()));
    limit("UPDATE", -1, -1);
    service.cli(&["retry", "db"]).expect(0);
    service.catch_up(&db);
    assert_eq!(subjects(&nats.read("db"))[12..], ["db.public.other.insert", "db.public.ev.insert"]);
}

#[test]
fn logins_and_tls_work_and_their_faults_name_the_remedy() {
    // A key pair made for this test.
    const SEED: &str = "SUAOMJQHA5JDZOE3KAM5H7UR3J2VH7ZODVKZCAEF2BB7RD7JU2ASIPATSY";
    const PUBLIC_KEY: &str = "UABX5BHOPN43R2UT7IWRI64774GGWE64RFQ3VKGCQSIW6DJSLSDKJDZV";
    let (db, certificates) = (Database::new(&Load::table("ev", 1)), Certificates::generate());
    let (server, key, ca) = (certificates.server_cert(), certificates.server_key(), certificates.ca());
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {server:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}
         authorization {{ users: [{{ user: me, password: \"p@271828\" }}, {{ nkey: {PUBLIC_KEY} }},
             {{ user: shy, password: x, permissions: {{ publish: \"$JS.API.>\" }} }}] }}"
    ));
    let (certificate, key) = certificates.client("me");
    let service = Service::new("");
    service.sandbox.write("seed", format!("{SEED}\n"));
    let configure = |login: &str, ca, keys: &str| {
        let url = format!("tls://{login}localhost:{}", nats.port());
        let tls = format!("ca_file = {ca:?}\ncert_file = {certificate:?}\nkey_file = {key:?}");
        service.configure(&format!("{}[sinks.nats]\ntype = 'nats'\nurl = '{url}'\n{tls}\n{keys}", db.source("")));
    };
    for (login, ca, expected) in
        [("me:271828@", &ca, "refused the login"), ("", &certificates.other_ca(), "TLS with NATS")]
    {
        configure(login, ca.clone(), "");
        let report = service.check().expect(1).stdout;
        assert!(report.contains(expected) && !report.contains("271828"), "{report}");
    }
    configure("", ca.clone(), "username = 'shy'\npassword = 'x'");
    assert_contains(&service.once().expect(1).stderr, "Let the user publish to db.>");
    configure("me:p%40271828@", ca.clone(), "");
    service.once().expect(0);
    configure("", ca.clone(), "credentials_file = 'seed'");
    assert_contains(&service.check().expect(0).stdout, "the stream db exists");
}
