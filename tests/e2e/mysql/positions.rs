//! Resuming: inside a transaction, on a promoted replica, and where the log does not go on.

use std::collections::BTreeSet;

use wakeline_services::Proxy;

use super::harness::*;

const EV: &str = "CREATE TABLE ev (id int PRIMARY KEY, note text);";

fn insert(ids: std::ops::RangeInclusive<u32>) -> String {
    ids.map(|id| format!("INSERT INTO ev (id) VALUES ({id});")).collect()
}

#[test]
fn a_transaction_that_is_cut_short_arrives_whole() {
    for server in flavors().map(shared_full) {
        let (db, proxy) = (Db::new(server, EV), Proxy::start(server.port()));
        let config = db.to_file("").replace(&server.port().to_string(), &proxy.port().to_string());
        let service = Service::after_one_run(&format!("memory_budget = '16MiB'\n{config}"));
        db.run(&format!("INSERT INTO ev SELECT n, REPEAT('x', 100) FROM {}", numbers(60_000)));
        service.spawn();
        service.wait_for("it reads the transaction", |status| {
            status["open_transactions"] == 1 || !service.lines("events").is_empty()
        });
        proxy.cut();
        service.sandbox.wait_until("some of it is delivered", PATIENCE, || {
            service.path("events.jsonl").metadata().ok().filter(|file| file.len() > 1 << 20)
        });
        service.kill();
        service.once().expect(0);
        let events = service.events();
        db.assert_mirrored(&events, &["ev"]);
        assert_eq!(
            events.iter().map(|line| line.id()).collect::<BTreeSet<_>>().len(),
            60_000,
            "a replay keeps its ids"
        );
    }
}

#[test]
fn it_follows_a_promoted_replica_by_gtid_and_a_replay_keeps_its_id() {
    for flavor in flavors() {
        let options = if flavor == Flavor::Mysql { GTIDS } else { "--log-slave-updates" };
        let (primary, replica) =
            (Mysql::start(flavor, options), Mysql::start(flavor, &format!("{options} --log-bin=other")));
        replica.follow(&primary);
        let db = Db::new(&primary, EV);
        let sinks = format!("{}[sinks.slow]\ntype = 'file'\npath = 'slow.jsonl'\n", Service::FILE_SINK);
        let service = Service::after_one_run(&(db.source("") + &sinks));
        db.run(&(insert(1..=2) + "FLUSH BINARY LOGS"));
        if db.is_mysql() {
            let tag = if primary.version() >= [8, 3] { "night:" } else { "" };
            db.run(&format!("SET gtid_next = 'aaaaaaaa-1111-2222-3333-bbbbbbbbbbbb:{tag}1'; {} SET gtid_next = 'aaaaaaaa-1111-2222-3333-bbbbbbbbbbbb:{tag}300'; {}", insert(3..=3), insert(4..=4)));
        } else {
            db.run(&format!("SET gtid_domain_id = 5; {}", insert(3..=4)));
        }
        service.once().expect(0);

        // A crash after the sinks have had these, and before the cursors are stored.
        wakeline_services::run(
            std::process::Command::new("cp").arg("-r").args(["state", "earlier"].map(|name| service.path(name))),
        );
        db.run(
            &(insert(5..=6)
                + "ALTER TABLE ev ADD extra int; BEGIN; UPDATE ev SET extra = id; DELETE FROM ev WHERE id = 1; COMMIT"),
        );
        service.once().expect(0);
        let before = service.events().of("ev");
        std::fs::remove_dir_all(service.path("state")).unwrap();
        std::fs::rename(service.path("earlier"), service.path("state")).unwrap();

        replica.promote(&primary);
        primary.stop(libc::SIGKILL);
        let promoted = db.at(&replica);
        if db.is_mysql() {
            let tag = if replica.version() >= [8, 3] { "night:" } else { "" };
            promoted.run(&format!("SET gtid_next = 'aaaaaaaa-1111-2222-3333-bbbbbbbbbbbb:{tag}2'; {}", insert(7..=7)));
        }
        promoted.run(&insert(8..=9));
        let both = format!("127.0.0.1:{},127.0.0.1:{}", primary.port(), replica.port());
        service.configure(&(db.source("").replace(&format!("127.0.0.1:{}", primary.port()), &both) + &sinks));
        service.once().expect(0);
        service.spawn();
        promoted.run(&insert(10..=10));
        let events = promoted.catch_up(&service).of("ev");
        promoted.assert_mirrored(&events, &["ev"]);
        let replayed = &events[before.len()..][..before.len() - 4];
        assert_eq!(
            replayed
                .iter()
                .map(|line| &line.value)
                .map(|value| [&value["eventId"], &value["transactionId"], &value["afterImage"]])
                .collect::<Vec<_>>(),
            before[4..]
                .iter()
                .map(|line| &line.value)
                .map(|value| [&value["eventId"], &value["transactionId"], &value["afterImage"]])
                .collect::<Vec<_>>()
        );
        assert_eq!(events.len(), 2 * before.len() - 4 + 3 + usize::from(db.is_mysql()));
        events.assert_in_order_per_key();
        assert_eq!((service.gaps().len(), service.lines("slow").len()), (0, service.lines("events").len()));

        // A purge of what has been read is no gap, and one of what has not is.
        let purge = || {
            promoted.run("FLUSH BINARY LOGS");
            wait_until("the old files are gone", PATIENCE, || {
                let files = mysql::prelude::Queryable::query::<mysql::Row, _>(
                    &mut promoted.run(&format!("PURGE BINARY LOGS TO '{}'", replica.log_end().0)),
                    "SHOW BINARY LOGS",
                );
                (files.unwrap().len() == 1).then_some(())
            });
        };
        service.stop();
        purge();
        promoted.run(&insert(11..=11));
        service.once().expect(0);
        assert_eq!(story(&service.events())[events.len()..], ["INSERT 11"]);
        promoted.run("DELETE FROM ev WHERE id = 2");
        purge();
        service.spawn();
        assert_contains(&service.wait_for_halt_at_gap(), "purged");
        service.cli(&["recover", "db", "--resnapshot"]).expect(0);
        promoted.assert_mirrored(&promoted.catch_up(&service), &["ev"]);
        service.stop();

        // The old primary never had the latest transactions.
        primary.start_again();
        assert_contains(&service.once().expect(1).stderr, "lacks transactions");
    }
}

#[test]
fn without_gtids_another_server_a_purge_and_a_reset_are_gaps() {
    if !has_mysql() {
        return;
    }
    let server = Mysql::start(Flavor::Mysql, "");
    let db = Db::new(&server, EV);
    let service = Service::start(&db.to_file(""));
    db.run(&format!("{} FLUSH BINARY LOGS; {} FLUSH BINARY LOGS", insert(1..=1), insert(2..=2)));
    assert_eq!(story(&db.catch_up(&service)), ["INSERT 1", "INSERT 2"]);
    service.stop();

    let other = shared(Flavor::Mysql);
    other.run(&format!("CREATE DATABASE {}", db.name));
    service.configure(&db.at(other).to_file(""));
    assert_contains(&service.once().expect(1).stderr, "of another server");

    service.configure(&db.to_file(""));
    db.run(&format!("{} FLUSH BINARY LOGS; {}", insert(3..=3), insert(4..=4)));
    let (file, offset) = server.log_end();
    db.run(&format!("PURGE BINARY LOGS TO '{file}'; {}", insert(5..=5)));
    service.spawn();
    assert_contains(&service.wait_for_halt_at_gap(), "purged");
    service.cli(&["recover", "db", "--from", &format!("{file}:{offset}")]).expect(0);
    assert_eq!(story(&db.catch_up(&service)), ["INSERT 1", "INSERT 2", "INSERT 5"]);
    assert_eq!(service.status()["lag_bytes"], 0);
    service.stop();

    let reset = if server.version() >= [8, 2] { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    db.run(&format!("{reset}; {}", insert(6..=40)));
    assert_contains(&service.once().expect(1).stderr, "was reset");
    service.configure(&db.to_file("on_gap = 'resnapshot'"));
    service.once().expect(0);
    db.assert_mirrored(&service.events(), &["ev"]);
}
