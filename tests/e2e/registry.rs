//! The built-in schema registry.

use std::net::TcpListener;
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{Value, json};
use wakeline::registry::builtin::{BuiltIn, Settings};
use wakeline_actors::format::{Registrar, WireSchema};
use wakeline_services::{Certificates, Kafka, free_port, wait_until};

use crate::harness::registry::{avro_rows, schema_id};
use crate::harness::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const ALTER: &str = "ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 'x')";

struct Node {
    service: Service,
    listen: String,
}

impl Node {
    fn new(topic: &str, pipeline: &str) -> Self {
        let listen = format!("127.0.0.1:{}", free_port());
        Self {
            service: Service::new(&format!("[registry]\nlisten = '{listen}'\ntopic = '{topic}'\n{pipeline}")),
            listen,
        }
    }

    fn of(db: &Database) -> Self {
        Self::new(&schemas_topic(db), &(db.source("") + &db.kafka_sink(&KAFKA, "encoding = 'avro'")))
    }

    /// With two versions of the table `t`.
    fn after_alter(db: &Database) -> Self {
        let node = Self::of(db);
        node.service.spawn();
        node.service.catch_up(db);
        db.run(ALTER);
        node.service.catch_up(db);
        node
    }

    /// It asks until the service listens.
    fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut response = self.service.sandbox.wait_until("the registry answers", PATIENCE, || {
            let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.listen));
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            agent.run(request.body(body).unwrap()).ok()
        });
        assert_eq!(response.headers()["content-type"], "application/vnd.schemaregistry.v1+json", "{path}");
        (response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader()).unwrap())
    }

    /// Tries again after a 503, as clients do.
    fn get(&self, path: &str) -> Value {
        let answer = || Some(self.request("GET", path, &[], "")).filter(|(status, _)| *status != 503);
        let (status, body) = self.service.sandbox.wait_until("the registry has read its topic", PATIENCE, answer);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    fn rows(&self, topic: &str) -> Value {
        avro_rows(topic, |id| self.get(&format!("/schemas/ids/{id}"))["schema"].as_str().unwrap().to_owned())
    }
}

fn schemas_topic(db: &Database) -> String {
    format!("{}.schemas", db.name)
}

fn record(subject: &str, text: &str) -> String {
    json!({ "wakeline_format": 1, "subject": subject, "schema": text }).to_string()
}

#[test]
fn it_answers_as_confluents_does() {
    let db = Database::new(TABLE);
    let node = Node::after_alter(&db);
    let topic = db.topic("t");
    assert_eq!(node.rows(&topic), json!([{"id": 1}, {"id": 2, "note": "x"}]));
    let (subject, id) = (format!("{topic}-value"), schema_id(KAFKA.read(&topic)[1].value.as_ref().unwrap()));
    let text = node.get(&format!("/schemas/ids/{id}?fetchMaxId=false&subject={subject}"))["schema"].take();
    let schema: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    let latest = json!({ "subject": subject, "version": 2, "id": id, "schema": text });
    let fill = |path: &str| path.replace("$S", &subject).replace("$ID", &id.to_string());
    for (path, expected) in [
        ("/", json!({})),
        ("/schemas/ids/$ID/schema", schema.clone()),
        ("/schemas/ids/$ID/subjects", json!([subject])),
        ("/schemas/ids/$ID/versions", json!([{ "subject": subject, "version": 2 }])),
        ("/schemas/types", json!(["AVRO"])),
        ("/schemas?subjectPrefix=$S&latestOnly=true&limit=-1", json!([latest])),
        ("/schemas?subjectPrefix=$S&offset=1", json!([latest])),
        ("/subjects/?subjectPrefix=$S&deleted=false", json!([subject])),
        ("/subjects/$S/versions", json!([1, 2])),
        ("/subjects/$S/versions?limit=1", json!([1])),
        ("/subjects/$S/versions/2", latest.clone()),
        ("/subjects/$S/versions/-1", latest.clone()),
        ("/subjects/$S/versions/latest", latest.clone()),
        ("/subjects/$S/versions/latest/schema", schema.clone()),
        ("/subjects/$S/versions/1/referencedby", json!([])),
        ("/config", json!({ "compatibilityLevel": "NONE" })),
        ("/config/$S?defaultToGlobal=true", json!({ "compatibilityLevel": "NONE" })),
        ("/mode", json!({ "mode": "READONLY" })),
    ] {
        assert_eq!(node.get(&fill(path)), expected, "{path}");
    }
    let respelled = json!({ "schema": format!("{schema:#}") }).to_string();
    assert_eq!(
        node.request("POST", &fill("/subjects/$S?normalize=false&deleted=true"), &[], &respelled),
        (200, latest)
    );

    let other = json!({ "schema": "\"int\"" }).to_string();
    for (method, path, body, status, code) in [
        ("GET", "/schemas/ids/7", "", 404, 40403),
        ("GET", "/schemas/ids/99999999999/versions", "", 404, 40403),
        ("GET", "/subjects/a%2Fb/versions", "", 404, 40401),
        ("GET", "/subjects/$S/versions/3", "", 404, 40402),
        ("GET", "/subjects/$S/versions/0", "", 422, 42202),
        ("GET", "/subjects?limit=many", "", 400, 400),
        ("GET", "/associations/resources/-/t", "", 404, 404),
        ("POST", "/subjects/$S", &other, 404, 40403),
        ("POST", "/subjects/none", &other, 404, 40401),
        ("POST", "/subjects/$S", "{", 422, 42201),
        ("POST", "/subjects/$S/versions", &other, 422, 42205),
        ("DELETE", "/subjects/$S", "", 422, 42205),
        ("PUT", "/config", "{}", 422, 42205),
    ] {
        let answer = node.request(method, &fill(path), &[], body);
        assert_eq!((answer.0, &answer.1["error_code"]), (status, &json!(code)), "{method} {path}: {}", answer.1);
    }
    for header in [("Origin", "http://page.example"), ("Host", "page.example")] {
        assert_eq!(node.request("GET", "/subjects", &[header], "").0, 403);
    }
}

#[test]
fn it_survives_the_loss_of_the_state_folder_and_of_its_topic() {
    let db = Database::new(TABLE);
    let (node, topic) = (Node::after_alter(&db), schemas_topic(&db));
    let schemas = node.get("/schemas");
    let lose_state = || {
        node.service.kill();
        std::fs::remove_dir_all(node.service.path("state")).unwrap();
        node.service.spawn();
        assert_eq!(
            node.rows(&db.topic("t")).as_array().unwrap()[..2],
            [json!({"id": 1}), json!({"id": 2, "note": "x"})]
        );
        node.service.catch_up(&db);
        let known = node.get("/schemas");
        assert!(schemas.as_array().unwrap().iter().all(|schema| known.as_array().unwrap().contains(schema)), "{known}");
    };
    lose_state();

    let count = KAFKA.record_count(&topic);
    node.service.sandbox.signal(libc::SIGSTOP);
    KAFKA.delete_topic(&topic);
    node.service.sandbox.signal(libc::SIGCONT);
    node.service.sandbox.wait_until("it has written its schemas back", PATIENCE, || {
        node.get("/subjects");
        (KAFKA.record_count(&topic) == count).then_some(())
    });
    assert_eq!((KAFKA.partition_count(&topic), KAFKA.topic_config(&topic, "cleanup.policy")), (1, "compact".into()));
    lose_state();
}

#[test]
fn two_nodes_agree_and_serve_each_others_schemas() {
    let (one, two) = (Database::new(TABLE), Database::new(TABLE));
    let sink = one.kafka_sink(&KAFKA, "encoding = 'avro'");
    let nodes = [&one, &two].map(|db| Node::new(&schemas_topic(&one), &(db.source("") + &sink)));
    nodes.iter().for_each(|node| node.service.spawn());
    nodes[0].service.catch_up(&one);
    nodes[1].service.catch_up(&two);
    let records = KAFKA.read(&one.topic("t"));
    assert_eq!(records[0].key, records[1].key);

    one.run(ALTER);
    nodes[0].service.catch_up(&one);
    assert_eq!(nodes[1].rows(&one.topic("t")), json!([{"id": 1}, {"id": 1}, {"id": 2, "note": "x"}]));
    assert_eq!(nodes[1].get(&format!("/subjects/{}-value/versions", one.topic("t"))), json!([1, 2]));
    assert_eq!(nodes[0].get("/schemas"), nodes[1].get("/schemas"));
}

/// Without a service, so that schemas can be chosen.
fn with_registries<const N: usize>(topic: &str, test: impl AsyncFnOnce([BuiltIn; N])) {
    let kafka =
        wakeline::sink::kafka::Settings { brokers: KAFKA.brokers().into(), compression: "none", ..Default::default() };
    let settings = Settings { listen: ([127, 0, 0, 1], 0).into(), topic: topic.into(), kafka };
    actix::System::new().block_on(async { test([(); N].map(|()| BuiltIn::start(settings.clone()))).await });
}

fn fixed(subject: &str, size: usize) -> WireSchema {
    WireSchema { subject: subject.into(), text: format!(r#"{{"type":"fixed","name":"f","size":{size}}}"#) }
}

/// Two schemas whose hashes give the same id.
fn colliding() -> [WireSchema; 2] {
    [fixed("a", 36472), fixed("b", 47279)]
}

#[test]
fn thousands_of_schemas_raced_from_both_ends_get_the_same_ids_in_seconds() {
    let [a, b] = colliding();
    let many = (0..4000).map(|size| fixed(&format!("s{}", size / 2), size));
    let schemas: Vec<_> = [a].into_iter().chain(many).chain([b]).collect();
    with_registries("raced.schemas", async |[one, two]| {
        let began = Instant::now();
        let forward = join_all(schemas.iter().map(|schema| one.register(schema)));
        let backward = join_all(schemas.iter().rev().map(|schema| two.register(schema)));
        let (forward, backward) = futures_util::future::join(forward, backward).await;
        assert!(began.elapsed().as_secs() < 30, "{:?}", began.elapsed());
        assert!(forward.iter().eq(backward.iter().rev()));
        let ids: std::collections::HashSet<_> = forward.into_iter().map(|id| id.unwrap().unwrap()).collect();
        assert_eq!(ids.len(), schemas.len());

        let huge = WireSchema { subject: "huge".into(), text: " ".repeat(2 << 20) };
        let small = fixed("small", 0);
        let outcomes = join_all([one.register(&huge), one.register(&small)]).await;
        assert_contains(&outcomes[0].clone().unwrap().unwrap_err().0, "max.message.bytes");
        assert!(ids.contains(&outcomes[1].clone().unwrap().unwrap()));
    });
    let mut keys: Vec<_> = KAFKA.read("raced.schemas").into_iter().map(|record| record.key.unwrap()).collect();
    keys.sort();
    assert!(keys.is_sorted_by(|a, b| a < b), "compaction would remove a record");
}

#[test]
fn an_id_that_a_recreated_topic_gives_to_another_schema_is_noticed() {
    let (topic, [ours, theirs]) = ("recreated.schemas", colliding());
    with_registries(topic, async |[registry]| {
        let id = registry.register(&ours).await.unwrap().unwrap();
        // The registry looks at its topic every ten seconds, and may get to restore it first.
        while {
            KAFKA.delete_topic(topic);
            KAFKA.create_topic(topic, 1, &[("cleanup.policy", "compact")]);
            KAFKA.produce_with_java(topic, &[("1", record("b", &theirs.text)), ("2", record("b", "\"int\""))]);
            KAFKA.read(topic)[0].key.as_deref() != Some(b"1")
        } {}
        let fault = registry.register(&fixed("c", 1)).await.unwrap_err();
        assert_contains(&fault.message, &format!("gives the id {id} of a to another schema"));
        assert_eq!(registry.register(&ours).await, Err(fault));

        KAFKA.delete_topic(topic);
        let began = Instant::now();
        while registry.register(&ours).await != Ok(Ok(id)) {
            assert!(began.elapsed() < PATIENCE);
        }
    });
}

#[test]
fn a_topic_or_port_that_will_not_do_is_refused() {
    let db = Database::new(TABLE);
    let (node, topic) = (Node::of(&db), schemas_topic(&db));
    assert_contains(&node.service.check().expect(0).stdout, "will be created");
    assert_eq!(KAFKA.partition_count(&topic), 0);
    let newer = json!({ "wakeline_format": 2 }).to_string();
    for (partitions, policy, records, expected) in [
        (2, "compact", vec![], "has 2 partitions"),
        (1, "compact,delete", vec![], "Set its cleanup.policy to compact"),
        (1, "compact", vec![("1", "{}".to_owned())], "another program's records"),
        (1, "compact", vec![("1", record("a", "\"int\"")), ("2", "stray".into()), ("3", newer)], "format 2"),
    ] {
        KAFKA.create_topic(&topic, partitions, &[("cleanup.policy", policy)]);
        if !records.is_empty() {
            KAFKA.produce_with_java(&topic, &records);
        }
        assert_contains(&node.service.check().expect(1).stdout, expected);
        node.service.spawn();
        node.service.wait_for_text(expected);
        let (status, body) = node.request("GET", "/schemas/ids/1", &[], "");
        assert_eq!((status, KAFKA.record_count(&db.topic("t"))), (503, 0));
        assert_contains(&body.to_string(), expected);
        node.service.kill();
        KAFKA.delete_topic(&topic);
    }

    let _taken = TcpListener::bind(&node.listen).unwrap();
    assert_contains(
        &node.service.cli(&["run", "--config", "wakeline.toml"]).expect(1).stderr,
        "`listen` in [registry]",
    );
    node.service.once().expect(0);
    assert_eq!(KAFKA.record_count(&db.topic("t")), 1);
}

#[test]
fn it_needs_no_group_rights_and_serves_what_it_knows_while_kafka_is_away() {
    let (db, certificates) = (Database::new(TABLE), Certificates::generate());
    let kafka = Kafka::builder().secured(&certificates).start();
    kafka.create_topic("granted.public.t", 1, &[]);
    kafka.create_topic("granted.schemas", 1, &[("cleanup.policy", "compact")]);
    let sink = format!(
        "[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = 'granted'\nencoding = 'avro'\n\
         [sinks.kafka.properties]\nsecurity.protocol = 'sasl_ssl'\nssl.ca.location = '{}'\nsasl.mechanism = 'PLAIN'\n\
         sasl.username = 'writer'\nsasl.password = '{}'",
        kafka.secure_brokers(),
        certificates.ca().display(),
        Kafka::PASSWORD
    );
    let node = Node::new("granted.schemas", &(db.source("") + &sink));
    node.service.spawn();
    node.service.wait_for_text("Allow wakeline's user to read it");
    kafka.grant_to_writer(&["Read"], "granted.schemas");
    node.service.catch_up(&db);
    assert_contains(&node.service.check().expect(0).stdout, "cannot read the settings of the topic");

    let path = format!("/schemas/ids/{}", schema_id(kafka.read("granted.public.t")[0].value.as_ref().unwrap()));
    let status = |path| node.request("GET", path, &[], "").0;
    kafka.freeze();
    assert_eq!([status(&path), status("/subjects"), status("/schemas/ids/7")], [200, 200, 503]);
    kafka.thaw();
    wait_until("it can tell that there is no such id", PATIENCE, || (status("/schemas/ids/7") == 404).then_some(()));
}
