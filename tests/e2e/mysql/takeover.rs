//! wakeline takes over from Debezium's MySQL connector, which runs under load.

use serde_json::Value;
use wakeline_services::Debezium;

use super::harness::*;
use crate::debezium_live::differences;
use crate::harness::import::*;

const SIDE_TABLE: &str =
    "(id int NOT NULL, price decimal(8,2), name varchar(20) NOT NULL DEFAULT 'x', PRIMARY KEY (id))";

fn take_over(options: &str) {
    // Its own, because Debezium fails on the odd names in other tests' databases.
    let server = &Mysql::start(Flavor::Mysql, options);
    let db = Db::new(server, &load_table("orders", "PRIMARY KEY", 200));
    let builder = Debezium::for_mysql(server, &db.name, &KAFKA)
        .connector("topic.prefix", &db.name)
        .connector_lines(
            "topic.creation.default.partitions=4\ninclude.schema.changes=true\nprovide.transaction.metadata=true",
        )
        .worker("value.converter.schemas.enable", true);
    let (files, debezium) = (builder.files(), builder.start());
    debezium.wait_until_streaming();
    let (topic, load) = (format!("{0}.{0}.orders", db.name), start_load(&db, &["orders"], 200));
    let wait_for_more = || {
        let count = KAFKA.record_count(&topic);
        wait_until("more is delivered", PATIENCE, || (KAFKA.record_count(&topic) > count + 300).then_some(()));
    };
    let change_tables = |name| {
        db.run(&format!("CREATE TABLE {name} {SIDE_TABLE}; ALTER TABLE {name} ADD seen datetime(3); DROP TABLE {name}"))
    };
    change_tables("side");
    wait_for_more();
    wait_until("it has sent the DDL", PATIENCE, || ddl(&db, true).get(2).map(drop));

    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    agent.put(debezium.url() + "/stop").send_empty().unwrap();
    let has_offset = || {
        agent
            .get(debezium.url() + "/offsets")
            .call()
            .ok()?
            .body_mut()
            .read_to_string()
            .ok()?
            .contains("pos")
            .then_some(())
    };
    debezium.sandbox().wait_until("it has stored its offset", PATIENCE, has_offset);
    load.wait_for_commits(100);
    let (service, config) = Service::imported(&debezium.url(), &files, &[]);
    assert_contains(&config, "start_at = \"binlog.");
    debezium.stop();
    let ends = || {
        let values = KAFKA.read(&format!("{}.transaction", db.name)).into_iter().map(|record| json(&record.value));
        values.filter(|value| value["payload"]["event_count"] == 1).collect::<Vec<_>>()
    };
    let their_ends = ends();
    service.spawn();
    change_tables("side");
    wait_for_more();
    drop(load);
    db.catch_up(&service);
    assert_taken_over(&topic, &db.rows("orders"));

    let (mut found, ours) = (Vec::new(), ddl(&db, false));
    differences("ddl", &ours[ours.len() - 3..].into(), &ddl(&db, true).into(), &mut found);
    assert!(found.is_empty(), "{}", found.join("\n"));
    let our_ends = ends().into_iter().filter(|end| !their_ends.contains(end)).collect();
    let [ours, theirs] = [our_ends, their_ends].map(|mut ends: Vec<Value>| {
        let mut end = ends.pop().unwrap();
        let id = end["payload"]["id"].as_str().unwrap().replace(|character: char| character.is_ascii_digit(), "");
        (end["schema"].take(), end["payload"]["data_collections"].take(), id)
    });
    assert_eq!(ours, theirs);
}

/// The records about the table `side`, without what differs by design.
fn ddl(db: &Db, theirs: bool) -> Vec<Value> {
    let records = KAFKA.read(&db.name).into_iter().filter(|record| is_debeziums(record) == theirs);
    let comparable = |record: wakeline_services::Record| {
        let mut value = json(&record.value);
        let (source, _) = (value["payload"]["source"].take(), value["payload"]["ts_ms"].take());
        let ddl = value["payload"]["ddl"].take().as_str()?.to_owned();
        // Debezium words a DROP anew.
        let ddl = if ddl.starts_with("DROP TABLE") { "DROP TABLE".into() } else { ddl };
        if let Some(table) = value.pointer_mut("/payload/tableChanges/0/table").filter(|table| table.is_object()) {
            table["defaultCharsetName"].take();
            for column in table["columns"].as_array_mut().unwrap() {
                ["charsetName", "autoIncremented", "generated"].iter().for_each(|name| drop(column[name].take()));
            }
        }
        (source["table"] == "side")
            .then(|| serde_json::json!([json(&record.key), record.partition, source["db"], ddl, value]))
    };
    records.filter_map(comparable).collect()
}

#[test]
fn the_topics_go_on_from_debeziums_offset() {
    if has_mysql() {
        take_over("");
    }
}

#[test]
fn the_topics_go_on_from_debeziums_offset_with_gtids() {
    if has_mysql() {
        take_over(GTIDS);
    }
}

#[test]
fn a_start_that_the_server_lacks_is_no_start() {
    for server in default_servers() {
        let db = Db::new(server, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
        let (file, offset) = server.log_end();
        db.run("INSERT INTO t VALUES (2)");
        let config = |place: String| db.to_file(&format!("snapshot = 'never'\nstart_at = '{place}'"));
        let service = Service::new(&config(format!("{}.999999:4", file.split('.').next().unwrap())));
        assert_contains(&service.once().expect(1).stderr, "cannot be read from there");
        assert_contains(&service.check().expect(1).stdout, "cannot be read from `start_at`");
        service.configure(&config(format!("{file}:{offset}")));
        service.check().expect(0);
        service.once().expect(0);
        assert_eq!(story(&service.events()), ["INSERT 2"]);
    }
}
