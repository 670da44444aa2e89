//! `wakeline tail` on MySQL and MariaDB.

use super::harness::*;

#[test]
fn tail_prints_a_snapshot_and_then_changes() {
    for server in default_servers() {
        let db = Db::new(
            server,
            "CREATE TABLE t (id bigint unsigned PRIMARY KEY, n int); INSERT INTO t VALUES (18446744073709551615, 1)",
        );
        let service = Service::new("");
        let mut tail = service.command(&["tail", "-c", &server.url(&db.name), "--snapshot", "--format", "feldera"]);
        let stdout = std::fs::File::create(service.path("stdout")).unwrap();
        service.sandbox.spawn_with_stdout(tail.env("TMPDIR", service.sandbox.folder()), stdout);
        service.wait_for_output("insert");
        db.run("CREATE TABLE other (id int PRIMARY KEY); UPDATE t SET n = 2");
        service.wait_for_output(r#""n":2"#);
        service.stop();
        let line = |verb, n| format!("{{\"{verb}\":{{\"id\":18446744073709551615,\"n\":{n}}}}}\n");
        assert_eq!(service.stdout(), [line("insert", 1), line("delete", 1), line("insert", 2)].concat());
    }
}
