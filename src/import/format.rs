//! How keys and values are spelled, and the side topics.

use toml::Table;

use super::{Database, Import};

#[derive(Clone, Copy, PartialEq)]
pub enum Converter {
    Json {
        with_schema: bool,
    },
    Avro,
    /// The bytes of a string as they are, which suits only an outbox.
    Text,
}

/// Of keys, and of values.
pub type Converters = [Converter; 2];

impl Import {
    pub(super) fn format(&mut self) -> Converters {
        self.sink.set("format", "debezium");
        let converters = ["key", "value"].map(|part| self.converter(&format!("{part}.converter")));
        let with_schema = converters.map(|converter| converter == Converter::Json { with_schema: true });
        match converters {
            [Converter::Avro, Converter::Avro] => self.avro(),
            [Converter::Avro, _] | [_, Converter::Avro] => {
                self.properties.refuse("key.converter", "keys and values must be both JSON or both Avro");
            }
            _ => {
                self.sink.set("include_schema", with_schema[1]);
                self.sink.set("include_key_schema", with_schema[0]);
            }
        }
        for part in ["key", "value"] {
            self.properties.ignore_under(&format!("{part}.converter."), "it does not bear on this converter's output");
        }
        let has_schemas = with_schema.contains(&true) || converters[0] == Converter::Avro;
        self.names(has_schemas, converters[0] == Converter::Avro);
        self.modes(has_schemas);
        self.side_topics();
        converters
    }

    fn converter(&mut self, key: &str) -> Converter {
        // A connector that names a converter takes none of the worker's settings for it.
        if !self.properties.has(key) {
            let why = format!("Connect ignores it too, as the connector names no {key}");
            self.properties.ignore_under(&format!("{key}."), &why);
            self.properties.inherit(key, key);
        }
        let Some(class) = self.properties.take_literal(key) else {
            self.sink.note(&format!(
                "The connector names no {key}. This is Connect's default, JSON with schemas: if the worker"
            ));
            self.sink.note("sets another, keys would move to other partitions. Check that, or import with --worker.");
            return Converter::Json { with_schema: true };
        };
        match class.as_str() {
            "org.apache.kafka.connect.json.JsonConverter" | "JsonConverter" | "Json" => {
                self.properties.take_choice(&format!("{key}.decimal.format"), &["base64"]);
                if self.properties.take_flag(&format!("{key}.replace.null.with.default")) == Some(true) {
                    self.properties.ignore(&format!("{key}.replace.null.with.default"), "a NULL stays null");
                }
                Converter::Json {
                    with_schema: self.properties.take_flag(&format!("{key}.schemas.enable")).unwrap_or(true),
                }
            }
            "io.confluent.connect.avro.AvroConverter" => Converter::Avro,
            _ if ["StringConverter", "ByteArrayConverter", "BinaryDataConverter", "ByteBufferConverter"]
                .iter()
                .any(|name| class.ends_with(name)) =>
            {
                Converter::Text
            }
            _ => {
                self.properties
                    .refuse(key, "wakeline writes what Connect's JsonConverter and Confluent's AvroConverter do");
                Converter::Json { with_schema: false }
            }
        }
    }

    fn avro(&mut self) {
        self.sink.set("encoding", "avro");
        let [of_keys, url] = ["key", "value"].map(|part| {
            self.properties
                .take_raw(&format!("{part}.converter.schema.registry.url"))
                .map(|url| url.trim_end_matches('/').to_owned())
        });
        let Some(url) = url.filter(|url| of_keys.as_ref() == Some(url)) else {
            return self
                .properties
                .refuse("schema.registry.url", "both converters must name one and the same registry");
        };
        let first = url.split(',').next().unwrap_or(&url).trim();
        let (scheme, place) = first.split_once("://").unwrap_or(("", first));
        let mut has_login = place.contains('@');
        let url = format!(
            "{scheme}{}{}",
            if scheme.is_empty() { "" } else { "://" },
            place.rsplit('@').next().unwrap_or(place)
        );
        self.top.note("The connector's own registry, which gives the keys the ids that they have.");
        self.top.set("registry.url", self.properties.with_variables(&url, str::to_owned));
        for part in ["key", "value"] {
            let key = |name: &str| format!("{part}.converter.{name}");
            for name in ["basic.auth.user.info", "schema.registry.basic.auth.user.info"] {
                has_login |= self.properties.take_raw(&key(name)).is_some();
            }
            self.properties.take_choice(&key("basic.auth.credentials.source"), &["USER_INFO", "URL"]);
            if !self.properties.keys_under(&key("schema.registry.ssl.truststore")).is_empty() && part == "value" {
                let file = self.properties.variable("REGISTRY_CA_FILE", "the registry's trust store, as a PEM file");
                self.top.set("registry.ca_file", file);
            }
            self.properties
                .ignore_under(&key("schema.registry.ssl.truststore"), "Java's key stores are replaced by PEM files");
            for login in
                ["bearer.", "schema.registry.ssl.key"].map(|start| self.properties.keys_under(&key(start))).concat()
            {
                self.properties.refuse(&login, "wakeline logs in to a registry only with a name and a password");
            }
            let strategy = ["io.confluent.kafka.serializers.subject.TopicNameStrategy"];
            self.properties.take_choice(&key(&format!("{part}.subject.name.strategy")), &strategy);
            for (name, usual) in [
                ("auto.register.schemas", "true"),
                ("connect.meta.data", "true"),
                ("use.latest.version", "false"),
                ("use.schema.id", "-1"),
                ("scrub.invalid.names", "false"),
                ("normalize.schemas", "false"),
            ] {
                self.properties.take_choice(&key(name), &[usual]);
            }
        }
        for part in ["username", "password"].iter().filter(|_| has_login) {
            let variable = self
                .properties
                .variable(&format!("REGISTRY_{}", part.to_uppercase()), &format!("the registry's {part}"));
            self.top.set(&format!("registry.{part}"), variable);
        }
    }

    fn names(&mut self, has_schemas: bool, is_avro: bool) {
        let modes = ["none", "avro", "avro_unicode"];
        let default = if self.is_legacy { "avro" } else { "none" };
        let mode = self.properties.take_choice("schema.name.adjustment.mode", &modes).unwrap_or(default);
        if has_schemas && mode != "none" {
            self.sink.set("schema_names", mode.replace('_', "-"));
        }
        let sanitized = self.properties.take_flag("sanitize.field.names").unwrap_or(self.is_legacy && is_avro);
        let mode = self.properties.take_choice("field.name.adjustment.mode", &modes).or(sanitized.then_some("avro"));
        if let Some(mode) = mode.filter(|mode| *mode != "none") {
            self.sink.set("field_names", mode.replace('_', "-"));
        }
    }

    fn modes(&mut self, has_schemas: bool) {
        let times = ["adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"];
        for (theirs, ours, choices) in [
            ("decimal.handling.mode", "decimals", &["precise", "string", "double"][..]),
            ("time.precision.mode", "times", &times),
            ("binary.handling.mode", "binary", &["bytes", "base64", "base64-url-safe", "hex"]),
            ("bigint.unsigned.handling.mode", "bigint_unsigned", &["long", "precise"]),
        ] {
            self.properties
                .take_choice(theirs, choices)
                .inspect(|choice| self.sink.set(ours, choice.replace('_', "-")));
        }
        self.properties.take_flag("tombstones.on.delete").inspect(|&sends| self.sink.set("tombstones", sends));
        for key in ["column.propagate.source.type", "datatype.propagate.source.type"] {
            match self.properties.has(key) {
                true if has_schemas => {
                    self.properties.refuse(key, "wakeline's schemas do not name the columns' source types")
                }
                true => self.properties.ignore(key, "it changes only the schemas, which are not sent"),
                false => {}
            }
        }
    }

    fn side_topics(&mut self) {
        let mut topics = Table::new();
        if self.properties.take_flag("provide.transaction.metadata") == Some(true) {
            self.sink.set("transaction_metadata", true);
        }
        let of_transactions = self.properties.take("topic.transaction").map(|name| format!("{}.{name}", self.prefix));
        let legacy = self
            .properties
            .take_raw("transaction.topic")
            .map(|name| name.replace("${database.server.name}", &self.prefix));
        topics.extend(of_transactions.or(legacy).map(|topic| ("transactions".to_owned(), topic.into())));

        if let Some(interval) = self.properties.take_number("heartbeat.interval.ms").filter(|interval| *interval > 0) {
            self.sink.set("heartbeat", format!("{}s", (interval as u64).div_ceil(1000).min(86_400)));
        }
        let of_heartbeats =
            self.properties.take("topic.heartbeat.prefix").map(|start| format!("{start}.{}", self.prefix));
        let of_heartbeats = self.properties.take("topic.heartbeat.name").or(of_heartbeats);
        topics.extend(of_heartbeats.map(|topic| ("_heartbeat".to_owned(), topic.into())));

        if self.database != Database::Postgres && self.properties.take_flag("include.schema.changes").unwrap_or(true) {
            self.sink.set("ddl_topic", true);
        }
        self.sink.set_any("topics", topics);
    }
}
