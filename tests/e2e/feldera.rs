//! The Feldera sink, against a mock: Feldera's server cannot be installed from a package registry.

use wakeline_services::{MockFeldera, wait_until};

use crate::harness::*;

fn sink(feldera: &MockFeldera, keys: &str) -> String {
    format!(
        "[sinks.feldera]\ntype = 'feldera'\nurl = '{}/'\npipeline = 'shop'\napi_key = 'apikey:sesame'\n{keys}\n",
        feldera.url()
    )
}

#[test]
fn tables_are_mirrored_through_lost_answers_and_restarts_and_no_update_is_split() {
    let db = Database::new(&(Load::table("a", 200) + &Load::table("b", 200) + &Load::table("unwanted", 1)));
    let feldera = MockFeldera::start(&[("first", Some("id")), ("public_b", Some("id"))]);
    let keys = "table_names = { 'public.a' = 'first' }\nonly_tables = ['first', 'public_b']\nbatch_size = '1KiB'";
    let service =
        Service::start(&(db.source("on_gap = 'resnapshot'\nskip_operations = ['truncate']") + &sink(&feldera, keys)));
    service.catch_up(&db);
    let load = Load::start(&db, &["a", "b"], 250);
    feldera.pipeline().lost_answers = 3;
    load.wait_for_commits(100);
    feldera.restart();
    service
        .sandbox
        .wait_until("it notices", PATIENCE, || service.sandbox.log().contains("has restarted").then_some(()));
    load.wait_for_commits(50);
    drop(load);
    let assert_mirrored =
        || assert_eq!([feldera.rows("first"), feldera.rows("public_b")], [db.rows("a"), db.rows("b")]);
    service.catch_up(&db);
    assert_mirrored();

    feldera.pipeline().arrays.clear();
    db.run("UPDATE a SET n = n + 1; UPDATE b SET id = id + 1000");
    service.catch_up(&db);
    for array in &feldera.pipeline().arrays {
        assert!(array.chunks(2).all(|pair| pair[0]["delete"].is_object() && pair[1]["insert"].is_object()));
    }

    service.stop();
    feldera.restart();
    service.once().expect(0);
    assert_mirrored();
}

#[test]
fn a_change_waits_for_its_token_and_a_restarted_pipeline_for_a_decision() {
    let (db, feldera) = (Database::new(&Load::table("ev", 0)), MockFeldera::start(&[("public_ev", Some("id"))]));
    let service = Service::start(&(db.source("") + &sink(&feldera, "")));
    feldera.pipeline().is_stalled = true;
    let before = db.value("INSERT INTO ev VALUES (1, 1) RETURNING pg_current_wal_insert_lsn()");
    service.wait_for_text("changes have waited");
    assert_eq!(
        (feldera.pipeline().arrays.len(), db.slot(&format!("confirmed_flush_lsn <= '{before}'"))),
        (1, "t".into())
    );
    // Nothing had been delivered, so nothing is lost.
    feldera.restart();
    feldera.pipeline().is_stalled = false;
    service.catch_up(&db);
    assert_eq!(feldera.rows("public_ev"), db.rows("ev"));

    feldera.pipeline().is_stopped = true;
    db.run("INSERT INTO ev VALUES (2, 2)");
    service.wait_for_text("is not running");
    feldera.restart();
    feldera.pipeline().is_stopped = false;
    let status = service.wait_for_text("wakeline recover db --resnapshot");
    assert_eq!((&status["health"], feldera.rows("public_ev").len()), (&"DEGRADED".into(), 0));
    service.cli(&["recover", "db", "--resnapshot"]).expect(0);
    service.catch_up(&db);
    assert_eq!(feldera.rows("public_ev"), db.rows("ev"));
}

#[test]
fn a_pipeline_that_restarts_with_other_tables_is_vetted_anew() {
    let db = Database::new(&(Load::table("ev", 1) + &Load::table("loose", 1)));
    let feldera = MockFeldera::start(&[("public_ev", Some("id")), ("public_loose", Some("id"))]);
    let service = Service::start(&(db.source("on_gap = 'resnapshot'") + &sink(&feldera, "")));
    service.catch_up(&db);
    feldera.pipeline().keys.insert("public_loose".into(), None);
    feldera.restart();
    service.wait_for_text("Declare it with PRIMARY KEY (id)");
    wait_until("the other is fed again", PATIENCE, || (feldera.rows("public_ev") == db.rows("ev")).then_some(()));
}

#[test]
fn a_table_that_could_be_doubled_or_cannot_be_parsed_is_held_and_the_others_go_on() {
    let heap = "CREATE TABLE heap (n int); ALTER TABLE heap REPLICA IDENTITY FULL;";
    let db = Database::new(&(Load::table("ev", 0) + &Load::table("loose", 0) + &Load::table("absent", 0) + heap));
    let feldera = MockFeldera::start(&[("public_ev", Some("id")), ("public_loose", None), ("public_heap", None)]);
    let service = Service::start(&(db.source("") + &sink(&feldera, "")));
    let report = service.check().expect(1).stdout;
    for expected in ["Declare it with PRIMARY KEY (id)", "no table public_absent", "public.heap: it has no primary key"]
    {
        assert_contains(&report, expected);
    }
    db.run("INSERT INTO heap VALUES (1); INSERT INTO loose VALUES (1, 1); INSERT INTO ev VALUES (1, 1), (2, 271828), (3, 3)");
    let status = service.wait_for("three tables are held", |status| status["held"][2].is_object());
    assert_contains(&status.to_string(), "Feldera cannot parse its column n");
    assert!(!service.sandbox.log().contains("271828") && feldera.rows("public_ev").len() == 1);

    feldera.pipeline().keys.insert("public_loose".into(), Some("id".into()));
    service.cli(&["retry", "db", "loose"]).expect(0);
    service.cli(&["skip", "db", "ev"]).expect(0);
    let counts = || ["public_ev", "public_loose"].map(|table| feldera.rows(table).len());
    wait_until("the rest has arrived", PATIENCE, || (counts() == [2, 1]).then_some(()));

    db.run("ALTER TABLE loose ADD price numeric; INSERT INTO loose (id, n, price) VALUES (2, 2, 1.50), (3, 3, 1.55)");
    service.wait_for_text("Feldera would cut its column price to 1 decimal places");
    wait_until("the exact one has arrived", PATIENCE, || (counts() == [2, 2]).then_some(()));
}

#[test]
fn tail_feeds_a_pipeline_beside_stdout_even_where_only_ingress_is_offered() {
    let db = Database::new(&(Load::table("ev", 3) + &Load::table("other", 1)));
    let (feldera, tail) = (MockFeldera::start(&[("public_ev", Some("id"))]), Service::new(""));
    feldera.pipeline().hides_tables = true;
    let flags = format!("--snapshot -t stdout,feldera --feldera-url {} --feldera-pipeline", feldera.url());
    assert_contains(&tail.tail(&db, &format!("{flags} shop")).expect(1).stderr, "Correct --feldera-api-key");
    let keyed = |more: &str| tail.tail(&db, &format!("--feldera-api-key apikey:sesame {flags} {more}"));
    assert_contains(&keyed("shoe").expect(1).stderr, "Correct --feldera-pipeline");
    assert_eq!(keyed("shop --feldera-tables public_ev").expect(0).stdout.matches("new_tuple").count(), 4);
    assert_eq!(feldera.rows("public_ev"), db.rows("ev"));
    assert_contains(
        &keyed("shop").expect(1).stderr,
        "no table public_other. Declare it or leave it out with --feldera-tables",
    );
}

#[test]
fn of_two_tables_with_one_name_the_older_keeps_it_through_a_restart() {
    let db = Database::new(&format!(
        "CREATE SCHEMA a; CREATE SCHEMA a_b; {}{}",
        Load::table("a.b_c", 1),
        Load::table("a_b.c", 3)
    ));
    let feldera = MockFeldera::start(&[("a_b_c", Some("id"))]);
    let service = Service::new(&(db.source("") + &sink(&feldera, "")));
    for _ in 0..2 {
        assert_contains(&service.once().expect(1).stderr, "would share the Feldera table a_b_c with a.b_c");
        assert_eq!(feldera.rows("a_b_c"), db.rows("a.b_c"));
    }
}
