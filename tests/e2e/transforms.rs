//! The same changes through a connector with Debezium's transforms, and through the config that `import` makes of it.

use serde_json::{Value, json};
use wakeline_services::{Debezium, Record, free_port};

use crate::debezium_live::differences;
use crate::harness::import::{json, payload};
use crate::harness::*;

const SALT: &str = "Pepper7";

struct Pair<'a> {
    db: &'a Database<'a>,
    service: Service,
    debezium: Debezium,
}

impl<'a> Pair<'a> {
    /// `$DB` in `lines` stands for the prefix. Debezium's topics get `their.` in front.
    fn start(db: &'a Database<'a>, transforms: &str, lines: &str, with_schemas: bool) -> Self {
        db.run("CREATE PUBLICATION dbz_publication FOR ALL TABLES");
        db.create_slot();
        let connector = || {
            Debezium::builder(db.postgres, &db.name, &KAFKA)
                .connector("topic.prefix", &db.name)
                .connector_lines("snapshot.mode=no_data\ntopic.creation.default.partitions=3")
                .connector_lines(&lines.replace("$DB", &db.name))
                .worker("key.converter.schemas.enable", with_schemas)
                .worker("value.converter.schemas.enable", with_schemas)
        };
        let ours = connector().connector("slot.name", &db.name).connector("transforms", transforms);
        let (service, _) = Service::imported("connector.properties", &ours.files(), &[("HASH_SALT", SALT)]);
        let debezium = connector()
            .connector("slot.name", format!("{}_theirs", db.name))
            .connector("transforms", format!("{transforms},aside"))
            .connector_lines(
                "transforms.aside.type=org.apache.kafka.connect.transforms.RegexRouter
                 transforms.aside.regex=(.*)
                 transforms.aside.replacement=their.$1",
            )
            .start();
        service.spawn();
        debezium.wait_until_streaming();
        Self { db, service, debezium }
    }

    /// Ours and theirs, once both have that many.
    fn read(&self, topic: &str, count: u64) -> [Vec<Record>; 2] {
        let topic = topic.replace("$DB", &self.db.name);
        [(&self.service.sandbox, topic.clone()), (self.debezium.sandbox(), format!("their.{topic}"))].map(
            |(writer, topic)| {
                writer.wait_until(&format!("{topic} has {count}"), PATIENCE, || {
                    (KAFKA.record_count(&topic) >= count).then_some(())
                });
                KAFKA.read(&topic)
            },
        )
    }

    /// `blank` takes out of a value what differs by design.
    #[track_caller]
    fn assert_alike(&self, topic: &str, count: u64, blank: impl Fn(&mut Value)) {
        let comparable = |record: &Record| {
            let mut value = json(&record.value);
            blank(&mut value);
            let headers = record.headers.iter().filter(|(name, _)| !name.starts_with("__debezium.context"));
            // Debezium's tombstone has no `source` to take them from.
            let headers =
                headers.filter(|(name, _)| record.value.is_some() || !["__db", "__source_txId"].contains(&&**name));
            let headers: Value = headers.map(|(name, value)| (name.clone(), String::from_utf8_lossy(value))).collect();
            let key = record.key.as_deref().map(String::from_utf8_lossy);
            json!({"partition": record.partition, "key": key, "value": value, "headers": headers})
        };
        let [ours, theirs] = self.read(topic, count).map(|records| records.iter().map(comparable).collect::<Value>());
        let mut found = Vec::new();
        differences(topic, &ours, &theirs, &mut found);
        found.dedup();
        assert!(found.is_empty(), "{}", found.join("\n"));
    }
}

fn whole_rows(tables: &[&str]) -> String {
    tables.iter().map(|table| format!("ALTER TABLE {table} REPLICA IDENTITY FULL;")).collect()
}

#[test]
fn flat_rows_of_merged_tables_under_chosen_keys_are_debeziums() {
    let shard = |name| {
        format!(
            r#"CREATE TABLE {name} (id int PRIMARY KEY, "1st name" text NOT NULL, region text, price numeric(6,2));"#
        )
    };
    let tables = ["shard_1", "shard_2", "\"odd-name\""];
    let db = Database::new(&(tables.map(shard).concat() + &whole_rows(&tables)));
    let lines = r"transforms.merge.type=io.debezium.transforms.ByLogicalTableRouter
        transforms.merge.topic.regex=(.*)\.shard_\d
        transforms.merge.topic.replacement=$1.all-shards
        transforms.merge.key.field.name=shard
        transforms.merge.key.field.regex=.*_(\d)
        transforms.merge.key.field.replacement=no$1
        transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
        transforms.flat.delete.tombstone.handling.mode=rewrite-with-tombstone
        transforms.flat.add.fields=op,table,lsn,source.ts_ms:committed
        transforms.flat.add.headers=op,db,source.txId
        transforms.short.type=org.apache.kafka.connect.transforms.RegexRouter
        transforms.short.regex=([^.]+)\.public\.(.*)
        transforms.short.replacement=$1_$2
        message.key.columns=public.odd-name:region,id
        schema.name.adjustment.mode=avro_unicode
        field.name.adjustment.mode=avro";
    let pair = Pair::start(&db, "merge,flat,short", lines, true);
    for table in tables {
        db.run(&format!(
            "INSERT INTO {table} VALUES (1, 'a', 'north', 1.5), (2, '🌊', NULL, NULL); UPDATE {table} SET price = 2 WHERE id = 1;
             UPDATE {table} SET region = 'south' WHERE id = 1; UPDATE {table} SET id = 3 WHERE id = 2; DELETE FROM {table} WHERE id = 1"
        ));
    }
    pair.assert_alike("$DB_all-shards", 18, |_| {});
    pair.assert_alike("$DB_odd-name", 11, |_| {});
}

#[test]
fn hidden_columns_and_tombstones_are_debeziums() {
    for (version, flat) in [("", "tombstone"), ("v2.", "drop")] {
        let lines = format!(
            r"column.exclude.list=.*\.SECRET
            column.mask.with.4.chars=public.people.card
            column.truncate.to.3.chars=public.people.bio,public.people.photo
            column.mask.hash.{version}SHA-256.with.salt.{SALT}=public.people.(email|phone)
            transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
            transforms.flat.delete.tombstone.handling.mode={flat}"
        );
        let db = Database::new(
            "CREATE TABLE people (id int PRIMARY KEY, secret text, card varchar(20), bio text, photo bytea, email varchar(20), phone text)",
        );
        let pair = Pair::start(&db, "flat", &lines, false);
        db.run(
            r"INSERT INTO people VALUES (1, 's', '4111', 'héllo', '\x0102030405', 'a@b.é🌊', '555'), (2, NULL, NULL, NULL, NULL, NULL, NULL);
              DELETE FROM people WHERE id = 1; INSERT INTO people VALUES (3, '', '', '', '', '', '')",
        );
        pair.assert_alike("$DB.public.people", if flat == "drop" { 3 } else { 4 }, |_| {});
    }
}

const OUTBOX: &str = "CREATE TABLE outbox (
    id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid varchar(20) NOT NULL, type text, payload jsonb, at int)";

const OUTBOX_ROWS: &str = r#"INSERT INTO outbox SELECT md5(n::text)::uuid, (ARRAY['order', 'client'])[n % 2 + 1], 'k' || n % 3, 'Made',
    jsonb_build_object('n', n, 'note', 'é "q"'), n FROM generate_series(1, 8) n; UPDATE outbox SET at = 0; DELETE FROM outbox;"#;

const ROUTER: &str = "transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
    transforms.outbox.route.topic.replacement=$DB.events.${routedByValue}
    transforms.outbox.table.fields.additional.placement=type:header:eventType,at:header";

#[test]
fn an_outbox_transactions_and_heartbeats_are_debeziums() {
    let db =
        Database::new(&format!("{OUTBOX}; CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)"));
    let lines = format!(
        "{ROUTER}
        transforms.outbox.predicate=isOutbox
        predicates=isOutbox
        predicates.isOutbox.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
        predicates.isOutbox.pattern=$DB.public.outbox
        provide.transaction.metadata=true
        heartbeat.interval.ms=1000"
    );
    let pair = Pair::start(&db, "outbox", &lines, true);
    db.run(OUTBOX_ROWS);
    db.run(
        "INSERT INTO a VALUES (1); INSERT INTO b VALUES (1), (2); INSERT INTO a VALUES (2); DELETE FROM b WHERE id = 1",
    );
    ["order", "client"].iter().for_each(|kind| pair.assert_alike(&format!("$DB.events.{kind}"), 4, |_| {}));

    // Debezium's ids end in a position that differs within one transaction.
    let cut_id = |id: &mut Value| *id = id.as_str().unwrap().split(':').next().into();
    for (table, count) in [("a", 2), ("b", 4)] {
        pair.assert_alike(&format!("$DB.public.{table}"), count, |value| {
            if !value.is_null() {
                values::blank_clocks(&mut value["payload"]);
                cut_id(&mut value["payload"]["transaction"]["id"]);
            }
        });
    }
    let [ours, theirs] = pair.read("$DB.transaction", 4).map(|records| {
        let comparable = |record: &Record| {
            let mut value = json(&record.value);
            assert_eq!(payload(&record.key)["id"], value["payload"]["id"]);
            cut_id(&mut value["payload"]["id"]);
            value["payload"]["data_collections"]
                .as_array_mut()
                .into_iter()
                .for_each(|list| list.sort_by_key(Value::to_string));
            json!([value, json(&record.key)["schema"]]).to_string()
        };
        records.iter().map(comparable).collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!(ours, theirs);
    let [ours, theirs] = pair.read("__debezium-heartbeat.$DB", 2).map(|mut records| {
        let mut value = json(&records[0].value);
        assert!(value["payload"]["ts_ms"].take().is_u64());
        (records[0].key.take(), records[0].partition, value)
    });
    assert_eq!(ours, theirs);
}

#[test]
fn an_outbox_of_text_keys_and_expanded_payloads_is_debeziums() {
    let db = Database::new(OUTBOX);
    let lines = format!(
        "{ROUTER}\ntransforms.outbox.table.expand.json.payload=true\nkey.converter=org.apache.kafka.connect.storage.StringConverter"
    );
    let pair = Pair::start(&db, "outbox", &lines, false);
    db.run(OUTBOX_ROWS);
    ["order", "client"].iter().for_each(|kind| pair.assert_alike(&format!("$DB.events.{kind}"), 4, |_| {}));
}

#[test]
fn an_outbox_row_is_one_line_of_json_in_a_file_whatever_it_holds() {
    let db = Database::new(
        r#"CREATE TABLE outbox (n serial PRIMARY KEY, id bytea, aggregatetype text DEFAULT 'a', aggregateid text, payload bytea);
        INSERT INTO outbox (id, aggregateid, payload) VALUES
            ('a', 'abc', E'two\nlines'), ('b', '1,"x":2', E'{"n":\n1}'), ('\xff', '', '\x22ff22'), ('d', NULL, NULL)"#,
    );
    let service = Service::after_one_run(&(db.to_file("") + "format = 'debezium'\noutbox.tables = ['public.outbox']"));
    let lines: Vec<_> =
        service.records().iter().map(|line| json!([line.headers["id"], line.key, line.value])).collect();
    let expected =
        json!([["a", "abc", "two\nlines"], ["b", "1,\"x\":2", { "n": 1 }], ["/w==", "", "Iv8i"], ["d", null, null]]);
    assert_eq!(json!(lines), expected);
}

#[test]
fn avro_carries_flat_rows_merged_keys_and_side_topics() {
    let db = Database::new("CREATE TABLE s1 (id int PRIMARY KEY, card text); CREATE TABLE s2 (LIKE s1 INCLUDING ALL)");
    let registry = format!("127.0.0.1:{}", free_port());
    let settings = r"format = 'debezium'
        encoding = 'avro'
        partitions = 1
        transaction_metadata = true
        heartbeat = '1s'
        flat = { deletes = 'rewrite', fields = ['op', 'total_order:nth'] }
        merge = { from = '(.*)\.s\d', to = '$1.all', key_field = 'shard' }";
    let section = format!("[registry]\nlisten = '{registry}'\ntopic = '{}.schemas'\n", db.name);
    let service =
        Service::start(&(section + &db.source("columns.mask = { '*.card' = 2 }") + &db.kafka_sink(&KAFKA, settings)));
    db.run("INSERT INTO s1 VALUES (1, 'x'); INSERT INTO s2 VALUES (1, 'y'); DELETE FROM s1");
    service.catch_up(&db);

    let read = |topic: String| avro::read(&registry, &[topic], &[]);
    let rows: Vec<_> = read(db.topic("all")).iter().map(|record| json!([record["key"], record["value"]])).collect();
    let row = |table, card: Value, op, nth| json!([{"id": 1, "shard": db.topic(table)}, {"id": 1, "card": card, "__deleted": (op == "d").to_string(), "__op": op, "nth": nth}]);
    assert_eq!(rows, [row("s1", "**".into(), "c", 1), row("s2", "**".into(), "c", 2), row("s1", Value::Null, "d", 3)]);
    let counts =
        json!([{"data_collection": "public.s1", "event_count": 2}, {"data_collection": "public.s2", "event_count": 1}]);
    assert_eq!(read(format!("{}.transaction", db.name))[1]["value"]["data_collections"], counts);
    assert_eq!(read(format!("__debezium-heartbeat.{}", db.name))[0]["key"], json!({"serverName": db.name}));
}

#[test]
fn routed_tables_keep_one_order_and_their_counts_through_kills_and_a_held_table() {
    let db = Database::new(&["a", "b", "big"].map(|table| Load::table(table, 0)).concat());
    KAFKA.create_topic(&db.topic("big"), 1, &[("max.message.bytes", "3000")]);
    let settings = r"format = 'debezium'
        partitions = 1
        transaction_metadata = true
        routes = [{ from = '(.*)\.(a|b)', to = '$1.both' }]";
    let service = Service::start(&(db.source("") + &db.kafka_sink(&KAFKA, settings)));
    db.run("INSERT INTO big VALUES (1, 0, repeat('x', 5000))");
    service.wait_for_text("wakeline retry db public.big");
    let load = Load::start(&db, &["a", "b"], 50);
    for _ in 0..2 {
        load.wait_for_commits(100);
        service.kill();
        service.spawn();
        service.wait_for_text("wakeline retry db public.big");
    }
    drop(load);
    KAFKA.set_topic_config(&db.topic("big"), "max.message.bytes", "100000");
    service.cli(&["retry", "db", "public.big"]).expect(0);
    service.catch_up(&db);

    assert_eq!(Events::from_kafka(&KAFKA, &db.topic("big"))[0].value["transaction"]["total_order"], 1);
    let mut orders = std::collections::HashMap::<_, Vec<_>>::new();
    for line in Events::from_kafka(&KAFKA, &db.topic("both")).without_tombstones().iter() {
        let seen = orders.entry(line.value["transaction"]["id"].to_string()).or_default();
        let order = line.value["transaction"]["total_order"].as_u64().unwrap();
        assert!(order <= seen.len() as u64 + 1, "{line:?} has overtaken a change");
        seen.extend((order > seen.len() as u64).then_some(order));
    }
    let ends = Events::from_kafka(&KAFKA, &format!("{}.transaction", db.name));
    assert!(orders.len() > 100);
    for (id, seen) in orders {
        let is_its_end = |line: &&Line| line.value["status"] == "END" && line.value["id"] == values::parse(&id);
        let counts: Vec<_> = ends.iter().filter(is_its_end).map(|end| &end.value["event_count"]).collect();
        assert!(
            !counts.is_empty() && counts.iter().all(|count| **count == seen.len()),
            "{id}: {counts:?} and {seen:?}"
        );
    }
}
