//! The binlog's position and the tables' history outlast the state folder, in an exactly-once sink.

use wakeline_services::Mysql;

use super::harness::*;
use crate::exactly_once::{EXACTLY_ONCE, assert_exact, lose_machine};
use crate::harness::*;

#[test]
fn a_lost_state_folder_repeats_nothing_even_behind_a_held_table_and_an_alter() {
    for server in default_servers() {
        let db = Db::new(server, &(load_table("ev", "PRIMARY KEY", 100) + &load_table("held", "PRIMARY KEY", 2)));
        let service = Service::start(&(db.to_file("") + EXACTLY_ONCE));
        let load = start_load(&db, &["ev"], 150);
        db.run("UPDATE held SET n = 1; ALTER TABLE held MODIFY n text NOT NULL; UPDATE held SET n = 'two'");
        for round in 0..2 {
            service.wait_for("the table is held", |status| status["held"][0]["events"] == 2);
            load.wait_for_commits(30);
            lose_machine(&service);
            db.run(&format!("ALTER TABLE ev MODIFY note text COMMENT 'round {round}'"));
            service.spawn();
        }
        service.wait_for("the table is held", |status| status["held"][0]["events"] == 2);
        service.cli(&["schema", "accept", "held"]).expect(0);
        drop(load);
        let events = db.catch_up(&service);
        ["ev", "held"].into_iter().for_each(|table| assert_exact(&events.of(table), &db.rows(table)));
        assert_eq!((events.of("held").len(), events.of("_schema_changes").len(), events.of("_gaps").len()), (6, 1, 0));
    }
}

#[test]
fn a_prepared_transaction_that_is_lost_with_the_state_folder_is_a_gap_if_it_commits() {
    // Its own, since a capture that begins while a transaction is prepared has a gap.
    let server = Mysql::start(flavors().next().unwrap(), "");
    let db = Db::new(&server, &load_table("ev", "PRIMARY KEY", 1));
    let service = Service::start(&(db.to_file("") + EXACTLY_ONCE));
    let mut session = db.run("XA START '$DB'; INSERT INTO ev VALUES (2, 0, ''); XA END '$DB'; XA PREPARE '$DB'");
    db.run("INSERT INTO ev VALUES (3, 0, '')");
    db.catch_up(&service);
    lose_machine(&service);
    service.spawn();
    service.wait_until_healthy();
    Mysql::run_on(&mut session, &format!("XA COMMIT '{}'", db.name));
    service.wait_for_text("an XA transaction was committed whose rows were only in a state folder that is lost");
    service.cli(&["recover", "db", "--resnapshot"]).expect(0);
    db.assert_mirrored(&db.catch_up(&service), &["ev"]);
}

#[test]
fn the_state_shows_no_hidden_key_while_its_table_is_read() {
    let table = format!(
        "CREATE TABLE ev (id varchar(20) PRIMARY KEY, n int NOT NULL); INSERT INTO ev SELECT CONCAT('secret', n), n FROM {}",
        numbers(3000)
    );
    let db = Db::new(default_servers().next().unwrap(), &table);
    let settings = "snapshot_rate = 4000\ncolumns.exclude = ['$DB.ev.id']\ntable_keys = { '$DB.ev' = ['n'] }";
    let service = Service::new(&(db.to_file(settings) + EXACTLY_ONCE));
    service.once().expect(0);
    let state = std::fs::read_to_string(service.path("events.jsonl.state")).unwrap();
    assert!(
        state.contains("notes_are_hidden") && !state.contains(r#"notes\":\""#) && !state.contains("secret"),
        "{state}"
    );
    assert_eq!(service.events().len(), 3000);
}
