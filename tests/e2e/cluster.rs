//! Nodes share out a config's sources, and take over from one that dies or freezes.

use serde_json::Value;
use wakeline_services::wait_until;

use crate::exactly_once::{EXACTLY_ONCE, assert_exact, lose_machine};
use crate::harness::*;

fn running(node: &Service) -> Vec<String> {
    let sources = node.get("/sources");
    let running = sources.as_array().unwrap().iter().filter(|source| source["health"] == "HEALTHY");
    running.map(|source| source["name"].as_str().unwrap().to_owned()).collect()
}

fn wait_for_shares(nodes: &[&Service], share: usize) {
    let is_shared = || nodes.iter().all(|node| running(node).len() == share).then_some(());
    nodes[0].sandbox.wait_until(&format!("each node runs {share}"), PATIENCE, is_shared);
}

#[test]
fn sources_move_to_the_other_node_and_nothing_is_lost_or_repeated() {
    let dbs = [(); 2].map(|()| Database::new(&Load::table("ev", 200)));
    let section = |(db, name): (&Database, &str)| {
        let sink = db.kafka_sink(&KAFKA, &format!("{EXACTLY_ONCE}source = '{name}'"));
        db.source("").replace("sources.db", &format!("sources.{name}"))
            + &sink.replace("sinks.kafka", &format!("sinks.{name}"))
    };
    let sections: Vec<_> = dbs.iter().zip(["db", "other"]).map(section).collect();
    let config = |node, sources: usize| {
        format!("[cluster]\nname = '{}'\nnode = '{node}'\n{}", dbs[0].name, sections[..sources].concat())
    };
    let (a, b) = (Service::new(&config("a", 1)), Service::new(&config("b", 1)));
    a.spawn();
    wait_for_shares(&[&a], 1);
    b.spawn();
    b.wait_for_screen("db runs on a");
    wait_until("an idle node is healthy", PATIENCE, || (b.get("/health")["status"] == "HEALTHY").then_some(()));
    // It names none while the group rebalances.
    let names_owner = || b.cli(&["pause", "db"]).stderr.contains("runs on the node a").then_some(());
    wait_until("a command is sent on to the owner", PATIENCE, names_owner);
    b.reload(&config("b", 2));
    a.reload(&config("a", 2));
    wait_for_shares(&[&a, &b], 1);
    let owners = |node: &Service| node.get("/status")["cluster"]["owners"].clone();
    let is_known =
        |owners: &Value| owners["db"].is_string() && owners["other"].is_string() && owners["db"] != owners["other"];
    wait_until("both know who owns what", PATIENCE, || {
        (is_known(&owners(&a)) && owners(&a) == owners(&b)).then_some(())
    });

    let loads = dbs.each_ref().map(|db| Load::start(db, &["ev"], 300));
    let write = || loads.iter().for_each(|load| load.wait_for_commits(40));
    write();
    // It keeps its connections, so the other must evict it from the slot. Once it wakes it must fence nobody.
    a.sandbox.signal(libc::SIGSTOP);
    wait_for_shares(&[&b], 2);
    write();
    a.sandbox.signal(libc::SIGCONT);
    wait_for_shares(&[&a, &b], 1);
    write();
    lose_machine(&b);
    wait_for_shares(&[&a], 2);
    write();
    b.spawn();
    wait_for_shares(&[&a, &b], 1);
    write();
    a.stop();
    wait_for_shares(&[&b], 2);
    drop(loads);

    for db in &dbs {
        db.run("INSERT INTO ev VALUES (1000, 0, 'last')");
        let has_last = |events: &Events| events.last().is_some_and(|line| line.key["id"] == 1000);
        let read = || Some(Events::from_kafka(&KAFKA, &db.topic("ev"))).filter(has_last);
        assert_exact(&b.sandbox.wait_until("the last row has come", PATIENCE, read), &db.rows("ev"));
    }
}

#[test]
fn what_a_cluster_cannot_keep_in_kafka_is_refused() {
    let source = "[cluster]\n[sources.db]\nurl = 'postgres://u@127.0.0.1:1/db'\n";
    let kafka = "[sinks.out]\ntype = 'kafka'\nbrokers = '127.0.0.1:1'\n";
    for sink in [kafka.to_owned(), format!("{}{EXACTLY_ONCE}", Service::FILE_SINK)] {
        assert_contains(&Service::new(&format!("{source}{sink}")).check().expect(2).stderr, "keeps its state in Kafka");
    }
    assert_contains(&Service::new(&format!("{source}{kafka}{EXACTLY_ONCE}")).once().expect(2).stderr, "--once");
}
