//! What `wakeline tail` makes on the server, where it starts, and how it ends.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::harness::*;
use crate::tail::NAMED;

/// Slots, publications and state folders.
fn leftovers(db: &Database, tail: &Service) -> [usize; 3] {
    let files = tail.sandbox.folder().read_dir().unwrap().flatten();
    let folders = files.filter(|file| file.file_name().to_string_lossy().starts_with("wakeline-tail"));
    [db.slots().len(), db.column("SELECT pubname FROM pg_publication").len(), folders.count()]
}

#[test]
fn with_only_a_connection_it_passes_over_unsafe_tables_and_leaves_nothing_behind() {
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            "CREATE TABLE ev (id int PRIMARY KEY); CREATE TABLE heap (n int); INSERT INTO ev VALUES (1)",
        );
        let tail = Service::new("");
        tail.start_tail(&db, "");
        db.run("INSERT INTO heap VALUES (1); UPDATE heap SET n = 2; INSERT INTO ev VALUES (2)");
        tail.wait_for_output("Commit");
        assert_eq!(db.value("SELECT temporary FROM pg_replication_slots WHERE database = current_database()"), "t");
        assert!(tail.sandbox.stop(libc::SIGINT, PATIENCE).success());
        assert_eq!(tail.stdout().matches("new_tuple").count(), 1);
        assert_contains(&tail.sandbox.log(), "passing over public.heap: it has no primary key");
        assert_eq!(leftovers(&db, &tail), [0, 0, 0]);

        assert_eq!(tail.tail(&db, "--snapshot -f feldera").expect(0).json().len(), 2);
        assert_eq!(leftovers(&db, &tail), [0, 0, 0]);
    });
}

#[test]
fn the_next_one_removes_what_a_killed_one_left_but_not_what_another_uses() {
    let db = Database::new("CREATE TABLE ev (id int PRIMARY KEY)");
    let (killed, living) = (Service::new(""), Service::new(""));
    living.start_tail(&db, "-f feldera");
    killed.start_tail(&db, "");
    killed.kill();
    db.wait_until("count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())");
    assert_eq!(leftovers(&db, &killed), [1, 2, 1]);
    killed.tail(&db, "").expect(0);
    assert_eq!(leftovers(&db, &killed), [1, 1, 0]);

    // A new table's rows are sent, though they were written before it was published.
    db.run("CREATE TABLE later (n int); ALTER TABLE later REPLICA IDENTITY FULL; INSERT INTO later VALUES (5)");
    living.wait_for_output(r#"{"insert":{"n":5}}"#);
    db.run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = current_database()");
    assert_eq!(living.exit_code(), 1);
    assert_contains(&living.sandbox.log(), "the temporary slot ended with its connection");
    assert_eq!(leftovers(&db, &living), [0, 0, 0]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_whether_or_not_it_is_writing() {
    let db = Database::new(&Load::table("ev", 20_000));
    for flags in ["--snapshot", ""] {
        let (tail, (reader, writer)) = (Service::new(""), std::io::pipe().unwrap());
        tail.start_tail_into(&db, flags, writer);
        db.run("UPDATE ev SET n = n + 1 WHERE id = 1");
        assert_eq!(BufReader::new(reader).lines().take(4).count(), 4);
        assert_eq!((tail.exit_code(), tail.sandbox.log().lines().count()), (0, 1), "{}", tail.sandbox.log());
        assert_eq!(leftovers(&db, &tail), [0, 0, 0]);
    }
}

#[test]
fn a_named_slot_keeps_what_was_not_written_and_starts_where_it_is_told() {
    let db = Database::with_publication_and_slot("CREATE TABLE ev (id int PRIMARY KEY)");
    db.run_named("ALTER PUBLICATION $PUB SET (publish = 'insert')");
    db.run("INSERT INTO ev VALUES (1)");
    let (tail, between) = (Service::new(""), db.value("SELECT pg_current_wal_lsn()"));
    db.run("INSERT INTO ev VALUES (2)");
    tail.start_tail_into(&db, NAMED, std::fs::File::create("/dev/full").unwrap());
    tail.sandbox
        .wait_until("it fails to write", PATIENCE, || tail.sandbox.log().contains("cannot write").then_some(()));
    tail.stop();
    db.wait_until(&format!("NOT active FROM pg_replication_slots WHERE slot_name = '{}'", db.name));
    db.run_named("SELECT pg_copy_logical_replication_slot('$PUB', '$PUB_copy')");
    assert_eq!(tail.tail(&db, "-s $PUB_copy -p $PUB -f feldera").expect(0).json().len(), 2);

    let flags = format!("{NAMED} --create-slot -f feldera --start-lsn {between}");
    assert_eq!(tail.tail(&db, &flags).expect(0).json(), [json!({"insert": {"id": 2}})]);
    assert_contains(&tail.tail(&db, &flags).expect(1).stderr, "Correct --start-lsn");
    assert_eq!(tail.tail(&db, NAMED).expect(0).stdout, "");
    assert_eq!(leftovers(&db, &tail), [2, 1, 0]);
}

#[test]
fn mistakes_name_their_flag_and_make_nothing() {
    let (db, tail) = (Database::new("CREATE TABLE ev (id int PRIMARY KEY)"), Service::new(""));
    let closed = format!("--nats-server me:271828@127.0.0.1:{}", wakeline_services::free_port());
    for (flags, code, expected) in [
        ("-s $PUB", 1, "Add --create-slot"),
        ("-s $PUB --create-slot -p nope", 1, "there is no publication nope"),
        ("--start-lsn 0/1", 1, "needs a --slot"),
        ("--start-lsn soon", 2, "like 16/B374D848"),
        ("-s a';b", 2, "a slot's name"),
        ("-t stdout,nats", 2, "needs --nats-server"),
        ("--feldera-pipeline p", 2, "needs --feldera-url"),
        ("--values text", 2, "only with --format feldera"),
        (&closed, 1, "cannot reach NATS"),
    ] {
        let stderr = tail.tail(&db, flags).expect(code).stderr;
        assert!(stderr.contains(expected) && !stderr.contains("271828"), "{flags}: {stderr}");
    }
    assert_eq!(leftovers(&db, &tail), [0, 0, 0]);
}

#[test]
fn a_table_that_was_created_between_two_runs_is_sent_whole() {
    let (db, tail) =
        (Database::new("CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1)"), Service::new(""));
    assert_eq!(tail.tail(&db, "-s $PUB --create-slot -f feldera").expect(0).stdout, "");
    db.run("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (2)");
    assert_eq!(tail.tail(&db, "-s $PUB -f feldera").expect(0).json(), [json!({"insert": {"id": 2}})]);
    assert_eq!(tail.tail(&db, "-s $PUB -f feldera").expect(0).stdout, "");
}
