//! Random DDL and writes while wakeline is stopped. Each row must arrive as SELECT showed it at the time.

use fastrand::Rng;

use super::harness::*;

/// Each takes the strings '1' to '3', so that any can be changed to any other.
const TYPES: [&str; 16] = [
    "tinyint",
    "INT UNSIGNED",
    "MEDIUMINT(7)",
    "bigint",
    "NUMERIC(9,2)",
    "dec",
    "char(3)",
    "NATIONAL VARCHAR(90)",
    "varchar(300) CHARACTER SET latin1",
    "text",
    "TEXT(50)",
    "LONG VARCHAR",
    "tinytext COLLATE ucs2_bin",
    "enum('1','2','3')",
    "ENUM('3', '2' , '1', 'it''s') CHARSET latin1",
    "set('2','1','3')",
];
const ATTRIBUTES: [&str; 6] =
    ["", "NULL", "COMMENT 'first, after id'", "DEFAULT NULL /* AFTER id */", "/*!50100 NULL */", "NOT NULL"];
const OTHERS: [&str; 8] = [
    "CONVERT TO CHARACTER SET utf8mb4",
    "CONVERT TO CHARSET latin1 COLLATE latin1_bin",
    "DEFAULT CHARSET = gbk",
    "ENGINE = InnoDB COMMENT 'DROP id'",
    "CHARACTER SET utf8mb3",
    "ADD INDEX (id)",
    "ALGORITHM = COPY",
    "FORCE",
];

fn pick<T: Clone>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())].clone()
}

fn clause(random: &mut Rng, columns: &[String]) -> String {
    let (old, other, new) = (pick(random, columns), pick(random, columns), format!("c{}", random.u8(..14)));
    let place =
        pick(random, &["", "", "FIRST", "AFTER id", &format!("AFTER {other}"), &format!("AFTER `{new}`")]).to_owned();
    let definition = format!("{} {}", pick(random, &TYPES), pick(random, &ATTRIBUTES));
    match random.u8(..12) {
        0..3 => format!("ADD {} {new} {definition} {place}", pick(random, &["", "COLUMN"])),
        3 => format!("ADD ({new} {definition}, c{} int)", random.u8(..14)),
        4 | 5 => format!("MODIFY {} {definition} {place}", old.to_uppercase()),
        6 => format!("CHANGE COLUMN `{old}` {new} {definition} {place}"),
        7 => format!("RENAME COLUMN {old} TO {other}, RENAME COLUMN {other} TO {old}"),
        8 => format!("RENAME COLUMN {old} TO {new}"),
        9 if columns.len() > 2 => format!("DROP {old}"),
        _ => pick(random, &OTHERS).into(),
    }
}

#[test]
fn rows_written_between_random_alters_arrive_as_select_showed_them() {
    let seed = std::env::var("SEED").map_or(34, |seed| seed.parse().unwrap());
    for server in all_servers() {
        let mut random = Rng::with_seed(seed);
        let db = Db::new(server, "CREATE TABLE t (id int PRIMARY KEY, c0 int, c1 int, c2 text)");
        let service = Service::after_one_run(&db.to_file("compatibility = 'none'"));
        let (mut client, mut expected) = (db.run("SET sql_mode = ''"), Vec::new());
        while expected.len() < 60 {
            let columns = || {
                db.column("SELECT column_name FROM information_schema.columns WHERE table_schema = '$DB' AND table_name = 't' AND column_name <> 'id' ORDER BY 1")
            };
            let before = columns();
            let clauses: Vec<_> = (0..random.usize(1..4)).map(|_| clause(&mut random, &before)).collect();
            let sql = match random.u8(..8) {
                0 => format!(
                    "DROP TABLE IF EXISTS _t_new, _t_old; CREATE TABLE _t_new (LIKE t); ALTER TABLE _t_new {}; RENAME TABLE t TO _t_old, _t_new TO t",
                    clauses.join(", ")
                ),
                _ => format!("ALTER TABLE t {}", clauses.join(", ")),
            };
            if Mysql::try_on(&mut client, &sql).is_err() {
                continue;
            }
            let values: Vec<_> = columns().iter().map(|column| format!("{column} = '{}'", random.u8(1..4))).collect();
            Mysql::run_on(&mut client, &format!("INSERT INTO t SET id = 1, {}", values.join(", ")));
            expected.push((db.rows("t").remove(0), sql));
            Mysql::run_on(&mut client, "DELETE FROM t");
            if expected.len() == 30 {
                service.once();
            }
        }
        let log = service.once().stderr;
        let events = service.events().of("t");
        let mut inserts = events.iter().filter(|line| line.operation() == "INSERT");
        for (row, sql) in expected {
            assert_eq!(inserts.next().map(|line| line.after().to_string()), Some(row), "after {sql}\n{log}");
        }
        assert!(!service.sandbox.log().contains("WARN"), "{}", service.sandbox.log());
    }
}
