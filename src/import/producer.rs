//! How Kafka is reached, and how topics are created.

use std::sync::LazyLock;

use regex::Regex;
use toml::Table;

use super::Import;

const OVERRIDE: &str = "producer.override.";
/// They have the same name and meaning in librdkafka.
const ALIKE: [&str; 6] =
    ["security.protocol", "sasl.mechanism", "client.id", "linger.ms", "batch.size", "request.timeout.ms"];

static LOGIN_OPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\b(username|password)\s*=\s*(?:"([^"]*)"|'([^']*)')"#).expect("valid"));

impl Import {
    pub(super) fn producer(&mut self, brokers: Option<&str>) {
        self.properties.inherit("producer.", OVERRIDE);
        self.properties.inherit("bootstrap.servers", &format!("{OVERRIDE}bootstrap.servers"));
        let named = [format!("{OVERRIDE}bootstrap.servers"), "schema.history.internal.kafka.bootstrap.servers".into()];
        let [own, of_history] = named.map(|key| self.properties.take(&key));
        self.sink.set("type", "kafka");
        match brokers.map(crate::config::escape).or(own).or(of_history) {
            Some(brokers) => self.sink.set("brokers", brokers),
            None => self
                .properties
                .refuse("bootstrap.servers", "the connector names no brokers. Pass --brokers, or --worker"),
        }
        self.sink.set("topic_prefix", &*self.prefix);
        let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
        let compression = self.properties.take_choice(&format!("{OVERRIDE}compression.type"), &codecs);
        if compression.is_none() {
            self.sink.note("Connect's default. lz4 is faster, if every consumer can read it.");
        }
        self.sink.set("compression", compression.unwrap_or("none"));
        if self.properties.take_choice("exactly.once.support", &["requested", "required"]) == Some("required") {
            self.sink.set("delivery", "exactly-once");
        }
        self.topic_creation();
        let properties = self.client_properties();
        if properties.is_empty() && !self.properties.knows_worker() {
            self.sink
                .note("If the worker logs in to Kafka, put its settings in `properties`, or import with --worker.");
        }
        self.sink.set_any("properties", properties);
    }

    fn topic_creation(&mut self) {
        const DEFAULT: &str = "topic.creation.default.";
        for (theirs, ours) in [("partitions", "partitions"), ("replication.factor", "replication_factor")] {
            // -1 leaves it to the broker.
            if let Some(count) = self.properties.take_number(&format!("{DEFAULT}{theirs}")).filter(|count| *count > 0) {
                self.sink.set(ours, count);
            }
        }
        for key in ["include", "exclude"].map(|key| format!("{DEFAULT}{key}")) {
            self.properties.ignore_under(&key, "Connect ignores it too");
        }
        let keys = self.properties.keys_under(DEFAULT);
        let setting = |key: String| Some((key[DEFAULT.len()..].to_owned(), self.properties.take(&key)?.into()));
        self.sink.set_any("topic_config", keys.into_iter().filter_map(setting).collect::<Table>());
        let why = "new topics all get the default group's settings, so create this group's beforehand";
        self.properties.ignore_under("topic.creation.enable", "wakeline creates the topics that are missing");
        self.properties.ignore_under("topic.creation.", why);
    }

    fn client_properties(&mut self) -> Table {
        let (key, mut client) = (|name: &str| format!("{OVERRIDE}{name}"), Table::new());
        for name in ALIKE {
            client.extend(self.properties.take(&key(name)).map(|value| (name.to_owned(), value.into())));
        }
        let mechanism = client.get("sasl.mechanism").and_then(|name| name.as_str()).unwrap_or("PLAIN");
        if !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism) && !mechanism.starts_with("${") {
            let why = "only PLAIN and SCRAM can be carried over. Import without it, and set `oauth_token_command`";
            self.properties.refuse(&key("sasl.mechanism"), why);
        }
        if let Some(login) = self.properties.take_raw(&key("sasl.jaas.config")) {
            let mut option = |name: &str| {
                let found = LOGIN_OPTION.captures_iter(&login).find(|found| &found[1] == name);
                let value = found.and_then(|found| found.get(2).or(found.get(3))).map_or("", |value| value.as_str());
                let variable = format!("KAFKA_{}", name.to_uppercase());
                let reference = self.properties.secret(value, &variable, &format!("the {name} in sasl.jaas.config"));
                client.insert(format!("sasl.{name}"), reference.into());
            };
            ["username", "password"].into_iter().for_each(&mut option);
        }
        let stores = [
            ("truststore", &[("ssl.ca.location", "KAFKA_CA_FILE")][..]),
            ("keystore", &[("ssl.certificate.location", "KAFKA_CERT_FILE"), ("ssl.key.location", "KAFKA_CERT_FILE")]),
        ];
        for (store, settings) in stores {
            if !self.properties.keys_under(&key(&format!("ssl.{store}."))).is_empty() {
                for (ours, variable) in settings {
                    let file = self.properties.variable(variable, &format!("the producer's {store}, as a PEM file"));
                    client.insert((*ours).into(), file.into());
                }
            }
        }
        self.properties
            .ignore_under(&key("ssl."), "Java's key stores are replaced by PEM files, and host names are verified");
        for name in ["partitioner.class", "partitioner.ignore.keys", "interceptor.classes"] {
            if self.properties.take_raw(&key(name)).is_some_and(|value| {
                value != "false"
                    && !value.ends_with("DefaultPartitioner")
                    && !value.ends_with("MonitoringProducerInterceptor")
            }) {
                self.properties.refuse(&key(name), "it may place or change records in a way that wakeline does not");
            }
        }
        self.properties.ignore_under(OVERRIDE, "wakeline's producer is idempotent, retries for ever and sizes itself");
        client
    }
}
