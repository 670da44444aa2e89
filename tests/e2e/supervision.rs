//! A broken actor is replaced with its whole chain, and nothing is lost.

use serde_json::Value;

use crate::harness::*;

const KINDS: [&str; 6] =
    ["Connector", "TransactionAssembler", "Publisher", "Snapshotter", "SchemaRegistry", "RecoveryCoordinator"];

fn arm(service: &Service, kind: &str, action: &str) {
    std::fs::rename(service.sandbox.write("failpoint", action), service.path("failpoints").join(kind)).unwrap();
}

fn actor(service: &Service, kind: &str, name: &str) -> Value {
    let actors = service.get("/actors");
    actors
        .as_array()
        .unwrap()
        .iter()
        .find(|actor| actor["kind"] == kind && actor["name"] == name)
        .cloned()
        .unwrap_or_default()
}

fn break_each_actor(action: &str, symptom: &str) {
    let db = Database::new(&Load::table("accounts", 100));
    let service = Service::start(&(db.to_file("") + "[supervision]\nstall_timeout = '3s'\nbreaker_cooldown = '1s'"));
    let load = Load::start(&db, &["accounts"], 120);
    for kind in &KINDS {
        let restarts = service.wait_until_healthy()["restarts"].as_u64();
        arm(&service, kind, action);
        // These two work only when there is a table to read, or a shape to look up.
        if ["Snapshotter", "SchemaRegistry"].contains(kind) {
            db.run(&Load::table(&format!("for_{kind}"), 1));
        }
        service.wait_for(&format!("the {kind} is replaced"), |status| {
            status["restarts"].as_u64() > restarts && status["health"] == "HEALTHY"
        });
        assert_contains(&service.get("/actors").to_string(), &format!("the {kind} {symptom}"));
        if action == "block" {
            // The abandoned thread wakes up beside its successor.
            load.wait_for_commits(20);
            let unblock = service.sandbox.write("failpoints/unblock", "");
            load.wait_for_commits(20);
            std::fs::remove_file(unblock).unwrap();
        }
    }
    drop(load);
    let events = service.all_events(&db);
    for table in ["accounts", "for_snapshotter", "for_schemaregistry"] {
        assert_eq!(events.of(table).fold(), db.rows(table));
    }
    events.assert_in_order_per_key();
}

#[test]
fn a_panic_in_any_actor_loses_nothing() {
    break_each_actor("panic", "panicked");
}

#[test]
fn a_step_that_never_ends_in_any_actor_loses_nothing() {
    break_each_actor("stall", "stalled");
}

#[test]
fn a_blocked_thread_in_any_actor_loses_nothing_even_if_it_wakes() {
    break_each_actor("block", "stalled");
}

#[test]
fn the_root_replaces_a_supervisor_and_the_process_exits_if_the_root_dies() {
    let db = Database::new(&Load::table("accounts", 1));
    let service = Service::start(&db.to_file(""));
    arm(&service, "Supervisor.db", "panic");
    service.wait_for("the source is restarted", |status| status["restarts"] == 1);
    assert_eq!(actor(&service, "Supervisor", "root")["restarts"], 1);
    db.run("INSERT INTO accounts VALUES (2, 0)");
    assert_eq!(service.all_events(&db).fold(), db.rows("accounts"));

    arm(&service, "Supervisor.root", "panic");
    assert_eq!(service.sandbox.wait_for_exit(PATIENCE).unwrap().code(), Some(1));
}

#[test]
fn the_breaker_opens_tries_and_closes() {
    let db = Database::new(&Load::table("accounts", 1));
    let service = Service::start(&(db.to_file("") + "[supervision]\nbreaker_cooldown = '2s'"));
    let breaker_is = |state: &str| {
        let shown = || Some(actor(&service, "Supervisor", "db")).filter(|actor| actor["breaker"] == state);
        service.sandbox.wait_until(&format!("the breaker is {state}"), PATIENCE, shown)
    };
    let fail = || {
        let restarts = service.wait_for("it runs", |status| status["state"] == "running")["restarts"].clone();
        arm(&service, "Connector", "panic");
        service.wait_for("it has failed", |status| status["state"] != "running" || status["restarts"] != restarts);
    };
    (0..3).for_each(|_| fail());
    let open = breaker_is("open");
    assert_eq!((open["restarts"].as_u64(), open["state"].as_str()), (Some(2), Some("recovering")));
    assert_eq!(service.get("/health")["status"], "DEGRADED");

    breaker_is("half-open");
    fail();
    breaker_is("open");
    breaker_is("half-open");
    assert_eq!(breaker_is("closed")["restarts"], 4);
    db.run("INSERT INTO accounts VALUES (2, 0)");
    assert_eq!(service.all_events(&db).fold(), db.rows("accounts"));
}
