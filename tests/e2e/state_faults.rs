//! A full disk under the state folder, and damage to it.

use std::fs;
use std::process::Command;

use crate::harness::*;

#[test]
fn a_full_disk_stops_the_source_until_there_is_room_again() {
    let db = Database::new(&Load::table("accounts", 100));
    let service = Service::new(&format!("state_dir = 'disk/state'\nmin_free_disk = '1MiB'\n{}", db.to_file("")));
    fs::create_dir(service.path("disk")).unwrap();
    // A small file system of its own, which only this process sees.
    let script = r#"mount -t tmpfs -o size=64m disk disk && exec "$0" run --config wakeline.toml"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_wakeline")]);
    service.sandbox.spawn(command.current_dir(service.sandbox.folder()));
    service.catch_up(&db);

    let filler = format!("/proc/{}/cwd/disk/filler", service.sandbox.running_pid());
    assert!(fs::write(&filler, vec![0; 64 << 20]).is_err());
    let load = Load::start(&db, &["accounts"], 120);
    // RocksDB has set some space aside, which schema versions use up.
    let mut tables = 0;
    service.sandbox.wait_until("it says that the disk is full", PATIENCE, || {
        tables += 1;
        let columns: String = (0..1000).map(|column| format!(", column_{column} int")).collect();
        db.run(&format!(
            "CREATE TABLE wide_{tables} (id int PRIMARY KEY{columns}); INSERT INTO wide_{tables} VALUES (1)"
        ));
        service.status()["error"]["message"].as_str()?.contains("is full. Nothing is lost").then_some(())
    });
    assert_ne!(service.get("/health")["status"], "HEALTHY");
    load.wait_for_commits(20);
    fs::remove_file(filler).unwrap();
    service.wait_until_healthy();
    drop(load);
    let events = service.all_events(&db).of("accounts");
    assert!(events.fold() == db.rows("accounts"));
    events.assert_in_order_per_key();
}

#[test]
fn damaged_state_is_named_and_moving_it_aside_loses_nothing() {
    let db = Database::new(&Load::table("ev", 5));
    let service = Service::new(&db.to_file(""));
    for (round, damaged) in (1..).zip(["MANIFEST", ".sst", "CURRENT"]) {
        // The second start turns the first one's log into a table file.
        (0..2).for_each(|_| drop(service.once().expect(0)));
        db.run(&format!("DELETE FROM ev WHERE id = {round}; UPDATE ev SET n = n + 1"));
        let files = fs::read_dir(service.path("state")).unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.file_name().unwrap().to_string_lossy().contains(damaged)) {
            fs::write(&file, vec![b'x'; file.metadata().unwrap().len() as usize]).unwrap();
        }
        assert_contains(&service.once().expect(1).stderr, "move the folder aside");

        fs::rename(service.path("state"), service.path(&format!("damaged-{round}"))).unwrap();
        service.once().expect(0);
        let events = service.events();
        assert_eq!(events.fold(), db.rows("ev"));
        assert_eq!(events.iter().filter(|event| event.operation() == "DELETE").count(), round);
    }
    service.spawn();
    service.wait_until_healthy();
    service.cli(&["snapshot", "db", "--truncate"]).expect(0);
    assert!(service.all_events(&db).operations().ends_with(&["TRUNCATE", "SNAPSHOT", "SNAPSHOT"]));
}
