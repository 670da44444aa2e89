//! `init`, `check` and `drop`.

use std::fs::File;

use crate::harness::*;

#[test]
fn a_role_that_only_replicates_and_reads_works_after_the_statements_that_check_prints() {
    on_every_version(|postgres| {
        let db = Database::on(
            postgres,
            &format!(
                "CREATE SCHEMA shop; {} CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1)",
                Load::table("shop.items", 2)
            ),
        );
        let service = Service::new(&(db.source_at(&db.role(""), "replica_identity = 'full'") + Service::FILE_SINK));
        let report = service.check().expect(1).stdout;
        statements_in(&report).into_iter().for_each(|sql| db.run(sql));
        service.check().expect(0);
        service.once().expect(0);
        db.run("UPDATE shop.items SET n = 1; UPDATE keyless SET n = 2");
        service.once().expect(0);
        service.assert_mirrors(&db, &["keyless"]);
        assert_eq!(service.events().of("items").fold(), db.rows("shop.items"));

        db.run(&Load::table("late", 2));
        assert_contains(&service.once().expect(1).stderr, "public.late is not captured");
        statements_in(&service.check().expect(1).stdout).into_iter().for_each(|sql| db.run(sql));
        service.once().expect(0);
        service.assert_mirrors(&db, &["late"]);
    });
}

#[test]
fn the_statements_that_run_asks_of_the_owner_do_not_break_writes() {
    let db = Database::new("CREATE TABLE keyless (n int)");
    let url = db.role("REPLICATION");
    let service = Service::new(&(db.source_at(&url, "replica_identity = 'full'") + Service::FILE_SINK));
    let refusal = service.once().expect(1).stderr;
    assert!(db.slots().is_empty());
    db.run(statements_in(&refusal)[0]);
    assert_eq!(db.published(), ["keyless"]);
    db.run("UPDATE keyless SET n = 1");
}

#[test]
fn check_changes_nothing() {
    let db = Database::new(&Load::table("items", 1));
    let service = Service::new(&db.to_file("replica_identity = 'full'"));
    assert_contains(&service.check().expect(0).stdout, "1 table can be captured");
    assert!(db.slots().is_empty() && db.column("SELECT pubname FROM pg_publication").is_empty());
    assert_eq!(db.value("SELECT relreplident FROM pg_class WHERE relname = 'items'"), "d");
    assert!(!service.path("state").exists() && !service.path("events.jsonl").exists());
}

#[test]
fn init_prints_a_config_that_runs_without_the_unsafe_tables_or_the_password() {
    let db = Database::new(&format!(
        r#"{} CREATE TABLE "key""less" (n int);
           CREATE TABLE borrowed (n int); ALTER EXTENSION plpgsql ADD TABLE borrowed"#,
        Load::table("items", 2)
    ));
    let service = Service::new("");
    let printed = service.cli(&["init", &db.role("SUPERUSER")]).expect(0);
    assert!(!(printed.stdout.clone() + &printed.stderr).contains("sesame"));
    service.configure(&printed.stdout);
    let with_password = |arguments: &[&str]| {
        let mut command = service.command(arguments);
        let variable = format!("{}_PASSWORD", db.name.to_uppercase());
        wakeline_services::run(command.args(["--config", "wakeline.toml"]).env(variable, "open-sesame"))
    };
    with_password(&["check"]);
    assert_eq!(with_password(&["run", "--once"]).matches("SNAPSHOT").count(), 2);
    assert_eq!(db.column("SELECT tablename FROM pg_publication_tables"), ["items"]);
}

#[test]
fn drop_asks_first_and_then_removes_the_slot_the_publication_and_the_state() {
    let db = Database::new(&Load::table("items", 1));
    let service = Service::start(&db.to_file(""));
    let drop = ["drop", "--config", "wakeline.toml", "db"];
    let answering = |answer: &str| {
        let typed = File::open(service.sandbox.write("answer", answer)).unwrap();
        service.command(&drop).stdin(typed).output().unwrap().status.success()
    };
    assert!(!answering("db\n"), "the service is running");
    service.stop();
    assert!(!answering("") && !answering("y\n"));
    assert_eq!((db.slots().len(), db.published().len()), (1, 1));

    assert!(answering("db\n"));
    assert!(db.slots().is_empty() && db.column("SELECT pubname FROM pg_publication").is_empty());
    assert_contains(&service.cli(&drop).expect(0).stderr, "Nothing is left");
    service.once().expect(0);
    assert_eq!(service.events().operations(), ["SNAPSHOT", "SNAPSHOT"]);
}

#[test]
fn drop_spares_a_publication_that_someone_else_made() {
    let db = Database::new(&Load::table("items", 1));
    db.run_named("CREATE PUBLICATION $PUB FOR TABLE items");
    let service = Service::after_one_run(&db.to_file(""));
    service.cli(&["drop", "--config", "wakeline.toml", "db", "--yes"]).expect(0);
    assert!(db.slots().is_empty());
    assert_eq!(db.published(), ["items"]);
}
