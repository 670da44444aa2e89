//! `wakeline verify` on MySQL and MariaDB.

use super::harness::*;
use crate::harness::Service;
use crate::harness::damage::{ENVELOPES, forge, sinks, undoing};

#[test]
fn damage_is_found_and_repaired_and_writes_raise_no_alarm() {
    for server in default_servers() {
        let db = Db::new(server, "CREATE TABLE first (id int PRIMARY KEY)");
        let (sinks, topics) = sinks(&db.name, &format!("{}.t", db.name), &[ENVELOPES[1], ENVELOPES[3]]);
        let service = Service::start(&(db.source("") + &sinks));
        // Made now, so that the service reads its BOOLEAN in the log.
        db.run(&format!(
            "CREATE TABLE t (code varchar(20), id bigint unsigned, at timestamp(3), price decimal(6,2), raw varbinary(4),
               flag boolean, n int NOT NULL, ok boolean, f float, doc json, e enum('a', 'b'), zero date,
               PRIMARY KEY (code, id, at, price, raw, flag));
             INSERT INTO t SELECT CONCAT('o''\\\\/*!', n), n, '2024-02-29 13:14:15.50', -0.5, x'00ff', true, 0, true, 1.1,
               '{{\"a\": [1.0]}}', 'b', NULL FROM {}; DROP TABLE first",
            numbers(20)
        ));
        db.catch_up(&service);
        let damage = undoing(&topics, || {
            db.run("UPDATE t SET n = 1 WHERE id = 7; DELETE FROM t WHERE id = 8");
            db.catch_up(&service);
        });
        forge(&damage, true);
        service.find_and_repair();

        db.run(&load_table("busy", "PRIMARY KEY", 1000));
        db.catch_up(&service);
        let load = start_load(&db, &["busy"], 100);
        load.wait_for_commits(20);
        service.verify(&["busy"], 0);
    }
}
