//! Topics, keys, partitions and security.

use std::collections::HashMap;
use std::time::Duration;

use wakeline_services::{Kafka, Proxy, free_port};

use crate::harness::*;

#[test]
fn keys_land_where_javas_client_puts_them() {
    let db = Database::new(
        "CREATE TABLE ev (id text PRIMARY KEY); INSERT INTO ev SELECT repeat('é', n % 7) || n FROM generate_series(1, 200) n",
    );
    let settings =
        "format = 'debezium'\npartitions = 12\ncompression = 'zstd'\ntopic_config = { retention.ms = 123456789 }";
    Service::new(&(db.source("") + &db.kafka_sink(&KAFKA, settings))).once().expect(0);
    let (topic, twin) = (db.topic("ev"), db.topic("java"));
    assert_eq!((KAFKA.partition_count(&topic), KAFKA.topic_config(&topic, "retention.ms")), (12, "123456789".into()));

    let partitions = |topic| {
        KAFKA.read(topic).into_iter().map(|record| (String::from_utf8(record.key.unwrap()).unwrap(), record.partition))
    };
    let ours: HashMap<_, _> = partitions(&topic).collect();
    KAFKA.create_topic(&twin, 12, &[]);
    KAFKA.produce_with_java(&twin, &ours.keys().map(|key| (key, "x")).collect::<Vec<_>>());
    assert_eq!(ours.len(), 200);
    assert_eq!(ours, partitions(&twin).collect());
}

#[test]
fn a_truncate_reaches_every_partition_of_a_compacted_topic_and_ids_are_headers() {
    let db = Database::new(&Load::table("ev", 30));
    let service = Service::start(
        &(db.source("") + &db.kafka_sink(&KAFKA, "partitions = 4\ntopic_config = { cleanup.policy = 'compact' }")),
    );
    db.run("TRUNCATE ev; INSERT INTO ev VALUES (1, 1), (2, 2); DELETE FROM ev WHERE id = 2");
    service.catch_up(&db);
    let records = Events::from_kafka(&KAFKA, &db.topic("ev"));
    let mut truncated: Vec<_> =
        records.iter().filter(|record| record.operation() == "TRUNCATE").map(|record| record.partition).collect();
    truncated.sort_unstable();
    assert_eq!(truncated, [0, 1, 2, 3]);
    assert_eq!(records.fold(), db.rows("ev"));
    assert_eq!(
        records.iter().filter(|record| record.value.is_null()).map(|record| &record.key["id"]).collect::<Vec<_>>(),
        [2]
    );
    for event in records.without_tombstones().iter() {
        assert_eq!([&event.headers["eventId"], &event.headers["schemaVersionId"]], [event.id(), "public.ev:v1"]);
    }
}

#[test]
fn a_keyless_table_uses_one_partition_and_never_a_compacted_topic() {
    let db = Database::new("CREATE TABLE ev (n int); ALTER TABLE ev REPLICA IDENTITY FULL");
    let warns = |rules: &str| {
        let config = db.source(rules) + &db.kafka_sink(&KAFKA, "topic_config = { cleanup.policy = 'compact' }");
        Service::new(&config).check().expect(0).stdout.contains("public.ev has no key")
    };
    assert_eq!(["", "table_keys = { 'public.ev' = ['n'] }"].map(warns), [true, false]);
    KAFKA.create_topic(&db.topic("ev"), 3, &[("cleanup.policy", "compact")]);
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, "")));
    db.run("INSERT INTO ev VALUES (1), (1); DELETE FROM ev WHERE ctid = '(0,1)'");
    service.wait_for_text("Set the topic's cleanup.policy to delete");

    KAFKA.set_topic_config(&db.topic("ev"), "cleanup.policy", "delete");
    service.cli(&["retry", "db"]).expect(0);
    service.catch_up(&db);
    let records = Events::from_kafka(&KAFKA, &db.topic("ev"));
    assert_eq!(records.operations(), ["INSERT", "INSERT", "DELETE"]);
    assert!(records.iter().all(|record| record.key.is_null() && record.partition == 0));
}

#[test]
fn more_partitions_hold_the_table_until_accepted() {
    let db = Database::new(&Load::table("ev", 5));
    let service = Service::new(&(db.source("") + &db.kafka_sink(&KAFKA, "partitions = 2")));
    service.once().expect(0);
    KAFKA.add_partitions(&db.topic("ev"), 3);
    db.run("UPDATE ev SET n = 1");
    assert_contains(&service.once().expect(1).stderr, "from 2 to 3 partitions");

    service.spawn();
    service.wait_for_text("wakeline retry db public.ev --accept-partitions");
    assert_eq!(KAFKA.record_count(&db.topic("ev")), 5);
    service.cli(&["retry", "db", "public.ev", "--accept-partitions"]).expect(0);
    service.catch_up(&db);
    assert_eq!(KAFKA.record_count(&db.topic("ev")), 10);
}

#[test]
fn a_distant_broker_gets_batches_that_fit_its_limit_only_once_compressed() {
    const LIMIT: usize = 100_000;
    let port = free_port();
    let link = Proxy::start(port);
    link.delay(Duration::from_millis(40));
    let kafka = Kafka::builder().routed(([127, 0, 0, 1], port).into(), ([127, 0, 0, 1], link.port()).into()).start();
    // Stretches of rows that compress, and of rows that do not.
    let db = Database::new(
        "CREATE TABLE ev (id int PRIMARY KEY, note text);
         INSERT INTO ev SELECT id, (SELECT string_agg(md5(CASE id / 500 % 4 WHEN 3 THEN random() ELSE n END::text), '')
                                    FROM generate_series(1, 30) n) FROM generate_series(1, 4000) id",
    );
    let topic = db.topic("ev");
    // The records of one batch then share their time.
    kafka.create_topic(
        &topic,
        1,
        &[("max.message.bytes", &LIMIT.to_string()), ("message.timestamp.type", "LogAppendTime")],
    );
    let sink = db.kafka_sink(&kafka, "").replace(kafka.brokers(), &format!("127.0.0.1:{}", link.port()));
    let service = Service::start(&(db.source("") + &sink));
    service.catch_up(&db);
    assert!(!service.sandbox.log().contains("refused a record"), "{}", service.sandbox.log());
    let records = Events::from_kafka(&kafka, &topic);
    assert_eq!((records.len(), records.fold()), (4000, db.rows("ev")));

    let mut batches = HashMap::new();
    kafka.scan(&topic, |record| *batches.entry(record.timestamp_ms).or_insert(0) += record.value.unwrap().len());
    assert!(batches.values().any(|&bytes| bytes > 2 * LIMIT), "{batches:?}");
}

#[test]
fn two_tables_never_share_a_topic_by_accident() {
    let db = Database::new(&(Load::table("\"山\"", 1) + &Load::table("\"川\"", 2)));
    let service = Service::new(&(db.source("") + &db.kafka_sink(&KAFKA, "")));
    assert_contains(&service.once().expect(1).stderr, "belongs to the table public.山");
    let river = db.topic("river");
    service.configure(&(db.source("") + &db.kafka_sink(&KAFKA, &format!("topics = {{ 'public.川' = '{river}' }}"))));
    service.once().expect(0);
    assert_eq!([KAFKA.record_count(&db.topic("_")), KAFKA.record_count(&river)], [1, 2]);
}

#[test]
fn tls_sasl_and_a_user_who_may_not_create_topics() {
    let (kafka, certificates) = &*SECURED_KAFKA;
    let config = |db: &Database, prefix: &str, mechanism: &str, user: &str, password: &str, ca: &std::path::Path| {
        format!(
            "{}[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = '{prefix}'\n[sinks.kafka.properties]\n\
             security.protocol = 'sasl_ssl'\nssl.ca.location = '{}'\nsasl.mechanism = '{mechanism}'\n\
             sasl.username = '{user}'\nsasl.password = '{password}'",
            db.source(""),
            kafka.secure_brokers(),
            ca.display()
        )
    };
    let (ca, other_ca) = (certificates.ca(), certificates.other_ca());
    for (mechanism, compression) in [("PLAIN", "gzip"), ("SCRAM-SHA-256", "snappy"), ("SCRAM-SHA-512", "none")] {
        let db = Database::new(&Load::table("ev", 3));
        let config = config(&db, &db.name, mechanism, "admin", Kafka::PASSWORD, &ca);
        Service::new(&config.replace("type = 'kafka'", &format!("type = 'kafka'\ncompression = '{compression}'")))
            .once()
            .expect(0);
        assert_eq!(Events::from_kafka(kafka, &db.topic("ev")).fold(), db.rows("ev"));
    }

    let db = Database::new(&Load::table("ev", 3));
    let service = Service::new(&config(&db, "granted", "PLAIN", "writer", "hunter2", &ca));
    let log = service.once().expect(1).stderr;
    assert_contains(&log, "refused the login");
    assert!(!log.contains("hunter2"));
    service.configure(&config(&db, "granted", "PLAIN", "writer", Kafka::PASSWORD, &other_ca));
    assert_contains(&service.once().expect(1).stderr, "TLS with Kafka");
    service.configure(&config(&db, "granted", "PLAIN", "writer", Kafka::PASSWORD, &ca));
    assert_contains(&service.once().expect(1).stderr, "Create it beforehand");
    kafka.create_topic("granted.public.ev", 2, &[]);
    service.once().expect(0);
    assert_eq!(Events::from_kafka(kafka, "granted.public.ev").fold(), db.rows("ev"));
}
