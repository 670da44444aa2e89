//! Changing the config of a running service.

use wakeline_services::free_port;

use crate::harness::*;

fn file_sink(name: &str, source: &str) -> String {
    format!("[sinks.{name}]\ntype = 'file'\npath = '{name}.jsonl'\nsource = '{source}'\n")
}

#[test]
fn tuning_applies_in_place_and_a_bad_file_changes_nothing() {
    let db = Database::new(&Load::table("ev", 1));
    let service = Service::start(&db.to_file(""));
    db.run("ALTER TABLE ev DROP note; INSERT INTO ev VALUES (2, 0)");
    service.wait_for_text("is not compatible");

    let tuned = format!(
        "memory_budget = '2MiB'\nlog = {{ level = 'debug', format = 'json' }}\n{}batch_size = '1KiB'\n",
        db.to_file("compatibility = 'none'\nmax_retained_log = '1GiB'")
    );
    for (bad, why) in [
        (format!("{tuned}pathh = 'x'"), "did you mean `path`?"),
        (format!("state_dir = 'other'\n{tuned}"), "`state_dir` cannot change"),
    ] {
        service.configure(&bad);
        assert_contains(&service.cli(&["reload"]).expect(1).stderr, why);
        assert_eq!(service.request("POST", "/config/reload", &[], "").0, 422);
        assert_contains(&service.cli(&["status"]).expect(0).stdout, why);
        assert!(service.get("/config")["memory_budget"].is_null());
    }

    service.configure(&tuned);
    service.sandbox.signal(libc::SIGHUP);
    service.wait_until_healthy();
    db.run("INSERT INTO ev SELECT generate_series(3, 102), 0");
    let status = service.wait_for("all are delivered", |status| status["sinks"][0]["delivered_events"] == 102);
    assert_eq!((status["restarts"].as_u64(), status["max_retained_log_bytes"].as_u64()), (Some(0), Some(1 << 30)));
    assert!(service.get("/status")["refused_reload"].is_null());
    let log = service.sandbox.log();
    assert_contains(&log, r#""message":"reload: applied memory_budget""#);
    let batches = log.lines().filter(|line| line.contains(r#""table":"public.ev","transaction":"#));
    assert!(batches.count() > 10, "small batches, each logged with its table and transaction:\n{log}");
    assert_eq!(service.reload(&tuned), "nothing has changed\n");
}

#[test]
fn what_is_added_gets_a_snapshot_and_other_sources_are_left_alone() {
    let (db, other) =
        (Database::new(&(Load::table("a", 2) + &Load::table("b", 3))), Database::new(&Load::table("c", 4)));
    let first = |tables: &str| db.source(&format!("tables = [{tables}]")) + &file_sink("events", "db");
    let second = other.source("").replace("sources.db", "sources.other") + &file_sink("more", "other");
    let service = Service::start(&first("'public.a'"));

    assert_eq!(service.reload(&(first("'public.a'") + &second)), "added the source other\n");
    assert_eq!(service.status()["restarts"], 0);
    let done = service.reload(&(first("'public.a', 'public.b'") + &second + &file_sink("copy", "db")));
    assert_eq!(done, "restarted db, because sources.db.tables changed, the sink copy was added\n");
    service.catch_up(&db);
    for events in [service.events(), service.records_in("copy.jsonl")] {
        assert_eq!([events.of("a").len(), events.of("b").len()], [2, 3]);
    }
    service
        .sandbox
        .wait_until("the other has its rows", PATIENCE, || (service.records_in("more.jsonl").len() == 4).then_some(()));
    assert_eq!(service.get("/sources/other")["restarts"], 0);

    let left = format!("the slot {} on", other.name);
    assert_contains(&service.reload(&first("'public.a'")), &left);
    other.run("DELETE FROM c WHERE id = 1");
    assert!(!service.request("GET", "/metrics", &[], "").1.contains(r#"wakeline_healthy{source="other"}"#));
    service.stop();
    service.spawn();
    let screen = service.wait_for_screen(&left);
    assert_contains(&screen, &format!("pg_drop_replication_slot('{}')", other.name));
    assert_contains(&screen, "If it is still there");

    service.reload(&(first("'public.a'") + &second));
    assert!(!service.cli(&["status"]).expect(0).stdout.contains("left behind"));
    let returned = || Some(service.records_in("more.jsonl").without_tombstones()).filter(|events| events.len() > 4);
    assert_eq!(service.sandbox.wait_until("it goes on", PATIENCE, returned).operations()[3..], ["SNAPSHOT", "DELETE"]);

    let renamed = service.reload(&(first("'public.a'") + &second.replace("127.0.0.1", "localhost")));
    assert_eq!(renamed, "restarted other, because sources.other.url changed\n", "it is the same slot");

    let moved = second.replace(&format!("slot = '{}'", other.name), "slot = 'elsewhere'");
    let done = service.reload(&(first("'public.a'") + &moved));
    assert!(done.contains("It is not running: the slot elsewhere is gone") && done.contains(&left), "{done}");
    assert_eq!(other.slot("count(*)"), "1");
    service.cli(&["dismiss"]).expect(0);
    assert!(service.get("/status")["left_behind"][0].is_null());
}

#[test]
fn a_sink_that_returns_is_told_of_its_gap_and_made_right() {
    let db = Database::new(&Load::table("ev", 3));
    let both = db.to_file("") + &file_sink("copy", "db");
    let service = Service::start(&both);
    service.catch_up(&db);
    service.reload(&db.to_file(""));
    db.run("DELETE FROM ev WHERE id = 1; UPDATE ev SET n = 7");
    service.catch_up(&db);
    service.reload(&both);
    service.catch_up(&db);
    let copy = service.records_in("copy.jsonl");
    assert_eq!((copy.of("ev").fold(), copy.of("_gaps").len()), (db.rows("ev"), 1));
    assert_eq!(service.events().operations(), ["SNAPSHOT", "SNAPSHOT", "SNAPSHOT", "DELETE", "UPDATE", "UPDATE"]);
}

#[test]
fn a_removed_sinks_spool_is_named_until_it_is_dropped() {
    let db = Database::new(&Load::table("ev", 3));
    let service = Service::new(&(db.to_file("") + &file_sink("dead", "db")));
    std::os::unix::fs::symlink("/dev/full", service.path("dead.jsonl")).unwrap();
    service.spawn();
    service.wait_for_events(3);
    service.wait_for_text("No space left");
    service.reload(&db.to_file(""));
    service.wait_for_screen("the sink dead has left the config with changes in its spool");
    service.stop();
    let drop = |sink| service.cli(&["drop", "--config", "wakeline.toml", "db", "--sink", sink, "--yes"]);
    assert_eq!([drop("file").code, drop("dead").code], [2, 0]);
    service.spawn();
    assert!(service.wait_until_healthy()["notes"][0].is_null() && service.all_events(&db).len() == 3);
}

#[test]
fn a_hundred_reloads_under_load_lose_and_repeat_nothing() {
    let db = Database::new(&Load::table("accounts", 100));
    let config = |round: u32| {
        let source = db.to_file(&format!("snapshot_threads = {}", round % 2 + 1));
        format!("memory_budget = '{}MiB'\n{source}{}", round % 7 + 1, db.kafka_sink(&KAFKA, ""))
    };
    let service = Service::start(&config(0));
    let (load, mut early) = (Load::start(&db, &["accounts"], 120), Vec::new());
    let count =
        |kind: &str| std::fs::read_dir(format!("/proc/{}/{kind}", service.sandbox.running_pid())).unwrap().count();
    for round in 1..=100 {
        assert_eq!(
            service.reload(&config(round)),
            "applied memory_budget\nrestarted db, because sources.db.snapshot_threads changed\n"
        );
        load.wait_for_commits(u64::from(round % 4));
        if round == 5 {
            early = vec![count("task"), count("fd")];
        }
    }
    drop(load);
    let (in_file, in_kafka) =
        (service.all_events(&db), Events::from_kafka(&KAFKA, &db.topic("accounts")).without_tombstones());
    assert!(in_file.iter().map(Line::id).eq(in_kafka.iter().map(Line::id)));
    assert!(in_file.fold() == db.rows("accounts"));
    in_file.assert_no_repeats();
    in_file.assert_in_order_per_key();
    service.sandbox.wait_until("no thread or file is left over", PATIENCE, || {
        (count("task") <= early[0] + 10 && count("fd") <= early[1] + 10).then_some(())
    });
}

#[test]
fn a_new_password_and_a_first_avro_sink_need_no_restart_of_the_process() {
    let db = Database::new(&Load::table("ev", 2));
    db.run(&format!("CREATE ROLE {} LOGIN SUPERUSER PASSWORD 'right'", db.name));
    let url = format!("postgres://{0}@127.0.0.1:{1}/{0}", db.name, db.postgres.port());
    let (json, registry) =
        (db.source_at(&url, "password_file = 'password'") + Service::FILE_SINK, format!("127.0.0.1:{}", free_port()));
    let service = Service::new(&json);
    service.sandbox.write("password", "wrong\n");
    service.spawn();
    service.wait_for_screen("db: halted");
    service.sandbox.write("password", "right\n");
    assert_eq!(service.reload(&json), "restarted db, because sources.db.password_file changed\n");

    for compression in ["lz4", "zstd"] {
        let sink = db.kafka_sink(&KAFKA, &format!("encoding = 'avro'\ncompression = '{compression}'"));
        service.reload(&format!("registry = {{ listen = '{registry}', topic = '{}_schemas' }}\n{json}{sink}", db.name));
        db.run("UPDATE ev SET n = n + 1");
        service.catch_up(&db);
        let agent = wakeline::http::client(None).build().new_agent();
        let subjects = agent.get(format!("http://{registry}/subjects")).call().unwrap().into_body().read_to_string();
        assert_contains(&subjects.unwrap(), &format!("{}-value", db.topic("ev")));
    }
}
