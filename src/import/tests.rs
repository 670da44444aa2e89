use serde_json::{Value, json};

use super::*;

fn postgres(more: Value) -> Value {
    let mut config = json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
        "database.hostname": "db", "database.user": "c dc", "database.password": "hunter2", "database.dbname": "shop",
        "topic.prefix": "cdc",
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "name": "shop-cdc", "config": config })
}

#[track_caller]
fn text(connector: Connector) -> String {
    let text = import(connector, Some("k:9092")).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[track_caller]
fn assert_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|found| found == *line), "{line} is not in:\n{text}");
    }
}

#[test]
fn defaults_that_differ_are_spelled_out_and_the_rest_is_listed() {
    let connector =
        postgres(json!({ "tasks.max": 1, "table.include.list": r"public\.a{1,2}, public.b", "tabel.x\n[a]": "y" }));
    assert_lines(
        &text(Connector::from_json(&connector).unwrap()),
        &[
            "[sources.shop_cdc]",
            r#"url = "postgres://c%20dc@db/shop""#,
            r#"password = "${DATABASE_PASSWORD}""#,
            r#"slot = "debezium""#,
            r#"tables = ['/public\.a{1,2}/', "/public.b/"]"#,
            r#"skip_operations = ["truncate"]"#,
            r#"compatibility = "none""#,
            "include_key_schema = true",
            "#   tasks.max: one task reads a log",
            "#   tabel.x [a]: it is not known, or not for this database",
        ],
    );
}

#[test]
fn no_secret_is_printed_and_providers_become_variables() {
    let connector = postgres(json!({
        "database.hostname": "${env:PGHOST}", "database.user": "${file:/etc/db.properties:db.user}",
        "database.sslpassword": "hunter2", "column.mask.hash.v2.SHA-256.with.salt.hunter2": "public.a.email",
        "producer.override.security.protocol": "SASL_SSL", "producer.override.ssl.truststore.password": "hunter2",
        "producer.override.sasl.jaas.config": "x.PlainLoginModule required username=\"u\" password=\"hunter2\";",
        "key.converter": "io.confluent.connect.avro.AvroConverter", "value.converter": "io.confluent.connect.avro.AvroConverter",
        "key.converter.schema.registry.url": "https://u:hunter2@r", "value.converter.schema.registry.url": "https://u:hunter2@r",
    }));
    assert_lines(
        &text(Connector::from_json(&connector).unwrap()),
        &[
            r#"url = "postgres://${CDC_DB_USER}@${PGHOST}/shop?sslpassword=${DATABASE_KEY_PASSWORD}""#,
            "#   CDC_DB_USER: db.user of /etc/db.properties",
            r#"columns.hash = { "/public.a.email/" = "${HASH_SALT}" }"#,
            r#"registry.url = "https://r""#,
        ],
    );
}

#[test]
fn what_would_change_the_output_or_unmask_data_is_refused() {
    for (more, expected) in [
        (json!({ "plugin.name": "" }), "only a pgoutput slot"),
        (
            json!({ "interval.handling.mode": "string" }),
            "interval.handling.mode: wakeline does the same only for numeric",
        ),
        (json!({ "column.mask.with.x.chars": "public.a.b" }), "may be meant to hide a column"),
        (json!({ "column.exclude.list": "${env:HIDDEN}" }), "import must read its value"),
        (
            json!({ "table.include.list": "public.(?!audit).*" }),
            "`tables`: the regular expression public.(?!audit).* is not usable",
        ),
        (json!({ "database.ssl": "true" }), "Ask for TLS with database.sslmode"),
        (json!({ "database.hostname": "u:hunter2@db" }), "without a login"),
        (json!({ "Column.mask.hash.MD5.with.SALT.hunter2": "public.a.b" }), "may be meant to hide a column"),
        (json!({ "column.blacklist": "a.b.c", "column.exclude.list": "a.b.d" }), "it differs"),
        (json!({ "topic.naming.strategy": "io.debezium.schema.DefaultTopicNamingStrategy" }), "topic.naming.strategy"),
        (json!({ "transforms": "r", "transforms.r.type": "com.acme.RegexRouter" }), "com.acme.RegexRouter"),
        (json!({ "key.converter": "org.apache.kafka.connect.storage.StringConverter" }), "only for an outbox"),
        (
            json!({ "transforms": "m", "transforms.m.type": "org.apache.kafka.connect.transforms.MaskField$Value" }),
            "MaskField$Value",
        ),
        (
            json!({ "transforms": "u", "transforms.u.type": "ExtractNewRecordState", "transforms.u.route.by.field": "a" }),
            "route.by.field",
        ),
        (json!({ "producer.override.partitioner.class": "my.Own" }), "partitioner.class"),
    ] {
        let refusals = import(Connector::from_json(&postgres(more)).unwrap(), Some("k:1")).unwrap_err().join("\n");
        assert!(refusals.contains(expected) && !refusals.contains("hunter2"), "{expected} is not in {refusals}");
    }
}

#[test]
fn a_properties_file_of_debezium_1_with_its_offset() {
    let properties = input::properties(
        "connector.class = io.debezium.connector.mysql.MySqlConnector\r\ndatabase.hostname: db\r\ndatabase.user=cdc\r\n\
         database.server.name=my-db\r\ndatabase.whitelist=shop,\\\r\n  crm\r\ncolumn.blacklist=shop\\\\.a\\\\.b\r\n\
         transforms=unwrap\r\ntransforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState\r\n\
         transforms.unwrap.add.fields=op,source.ts_ms\r\n",
    );
    let offsets = Some(json!({ "offsets": [{ "offset": { "file": "binlog.000003", "pos": 154 } }] }));
    assert_lines(
        &text(Connector { properties: properties.unwrap(), offsets, ..Connector::default() }),
        &[
            r#"start_at = "binlog.000003:154""#,
            r#"schemas = ["/shop/", "/crm/"]"#,
            r"columns.exclude = ['/shop\.a\.b/']",
            r#"topic_prefix = "my-db""#,
            r#"schema_names = "avro""#,
            r#"flat.deletes = "drop""#,
            r#"flat.fields = ["op:__op", "source.ts_ms:__source_ts_ms"]"#,
        ],
    );
}

#[test]
fn a_strimzi_resource_brings_its_workers_settings() {
    let yaml = "kind: KafkaConnect\nspec:\n  bootstrapServers: kafka:9092\n  tls: {}\n  authentication: { type: scram-sha-512 }\n  config:\n    key.converter: JsonConverter\n    \
                key.converter.schemas.enable: false\n---\nkind: KafkaConnector\nmetadata: { name: shop }\nspec:\n  \
                class: io.debezium.connector.mariadb.MariaDbConnector\n  config:\n    database.hostname: db\n    \
                database.port: 3307\n    database.user: cdc\n    database.password: ${secrets:cdc/db:password}\n    topic.prefix: cdc\n";
    assert_lines(
        &import(Connector::from_strimzi(yaml).unwrap(), None).unwrap(),
        &[
            r#"url = "mariadb://cdc@db:3307/""#,
            r#"password = "${CDC_PASSWORD}""#,
            r#"brokers = "kafka:9092""#,
            "include_key_schema = false",
            "#   KAFKA_PASSWORD: the password in sasl.jaas.config",
            "#   KAFKA_CA_FILE: the producer's truststore, as a PEM file",
        ],
    );
}

#[test]
fn what_looks_like_a_variable_is_read_as_connect_reads_it() {
    for password in
        ["${DB_PASSWORD:hunter2}", "${env:PW:hunter2}", "${pw:-hunter2}", "${pw:hunter2}", "${PW:a:hunter2}"]
    {
        let connector = postgres(json!({
            "database.password": password, "database.user": "${DB_USER:-cdc}", "driver.sslmode": "require",
            "key.converter": "io.confluent.connect.avro.AvroConverter", "key.converter.schema.registry.url": "${env:REGISTRY}",
            "value.converter": "io.confluent.connect.avro.AvroConverter", "value.converter.schema.registry.url": "${env:REGISTRY}",
            "producer.override.security.protocol": "${env:PROTOCOL}",
            "column.truncate.to.100.chars": "public.a.b", "column.truncate.to.200.chars": "public.a.b",
            "transforms": "r", "transforms.r.type": "RegexRouter",
            "transforms.r.regex": "cdc.(public).(?<table>.*)", "transforms.r.replacement": "db.${table}",
        }));
        assert_lines(
            &text(Connector::from_json(&connector).unwrap()),
            &[
                r#"url = "postgres://${DB_USER:-cdc}@db/shop?sslmode=require""#,
                r#"registry.url = "${REGISTRY}""#,
                r#"columns.truncate = { "/public.a.b/" = 100 }"#,
                r#"routes = [{ from = "cdc.(public).(?<table>.*)", to = "db.$2" }]"#,
            ],
        );
    }
}

#[test]
fn a_router_that_adjusts_no_names_is_imported() {
    let connector = postgres(json!({
        "transforms": "m", "transforms.m.type": "io.debezium.transforms.ByLogicalTableRouter",
        "transforms.m.topic.regex": "(.*)_shard.*", "transforms.m.topic.replacement": "$1",
        "transforms.m.schema.name.adjustment.mode": "none",
    }));
    let text = text(Connector::from_json(&connector).unwrap());
    assert!(text.contains("\nmerge = {") && !text.contains("schema_names"), "{text}");
}
