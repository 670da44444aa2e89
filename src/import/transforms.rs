//! The single message transforms that wakeline has an equal for.

use toml::{Table, Value};

use super::Import;
use super::format::{Converter, Converters};

impl Import {
    pub(super) fn transforms(&mut self, converters: Converters) {
        let (mut routes, mut done) = (Vec::<Value>::new(), Vec::new());
        for name in self.properties.take_list("transforms") {
            let key = |option: &str| format!("transforms.{name}.{option}");
            let class = self.properties.take_literal(&key("type")).unwrap_or_default();
            let (package, kind) = class.rsplit_once('.').unwrap_or(("", &class));
            let is_known =
                matches!(package, "" | "org.apache.kafka.connect.transforms") || package.starts_with("io.debezium.");
            let kind = if is_known { kind.to_owned() } else { class.clone() };
            // Ours apply in one order: the outbox or the merge, then the routes. The flat row bears on no topic.
            let is_in_order = match kind.as_str() {
                "RegexRouter" => true,
                "ExtractNewRecordState" | "UnwrapFromEnvelope" => {
                    !done.contains(&kind) && !done.contains(&"EventRouter".into())
                }
                _ => done.iter().all(|earlier| earlier == "ExtractNewRecordState" && kind != "EventRouter"),
            };
            match kind.as_str() {
                "RegexRouter" => routes.push(self.route(&key, ["regex", "replacement"]).into()),
                "ByLogicalTableRouter" | "ToLogicalTopicRouter" => self.merge(&key),
                "ExtractNewRecordState" | "UnwrapFromEnvelope" => self.flat(&key),
                "EventRouter" => self.outbox(&key, converters),
                _ => {
                    let why = format!("wakeline has nothing that does what {class} does");
                    self.properties.refuse(&key("type"), if class.is_empty() { "it is missing" } else { &why });
                    self.properties.ignore_under(&key(""), "");
                    continue;
                }
            }
            if !is_in_order {
                self.properties
                    .refuse("transforms", &format!("wakeline cannot apply {kind} after {}", done.join(", ")));
            }
            if self.properties.has(&key("predicate")) {
                self.properties.refuse(&key("predicate"), "wakeline applies this transform to every table");
            }
            for option in self.properties.keys_under(&key("")) {
                self.properties.refuse(
                    &option,
                    "it may change what the transform does, and wakeline lacks it. To go without, take it out",
                );
            }
            done.push(kind);
        }
        self.sink.set_any("routes", routes);
        if !done.contains(&"EventRouter".into()) && converters.contains(&Converter::Text) {
            let part = if converters[0] == Converter::Text { "key" } else { "value" };
            self.properties.refuse(&format!("{part}.converter"), "wakeline writes plain text only for an outbox");
        }
        self.properties.ignore_under("transforms.", "`transforms` does not list it");
        self.properties.ignore_under("predicates", "only an outbox uses a predicate");
    }

    fn route(&mut self, key: &impl Fn(&str) -> String, options: [&str; 2]) -> Table {
        let [from, mut to] = options.map(|option| {
            self.properties.take_raw(&key(option)).unwrap_or_else(|| {
                self.properties.refuse(&key(option), "it is missing, and the transform needs it");
                String::new()
            })
        });
        // A named group looks like a variable.
        for (number, name) in regex::Regex::new(&from).iter().flat_map(|regex| regex.capture_names().enumerate()) {
            to = name.map_or(to.clone(), |name| to.replace(&format!("${{{name}}}"), &format!("${number}")));
        }
        [("from", from), ("to", to)]
            .into_iter()
            .map(|(key, text)| (key.to_owned(), self.properties.with_variables(&text, str::to_owned).into()))
            .collect()
    }

    fn merge(&mut self, key: &impl Fn(&str) -> String) {
        let mut merge = self.route(key, ["topic.regex", "topic.replacement"]);
        let field = self.properties.take(&key("key.field.name")).unwrap_or("__dbz__physicalTableIdentifier".into());
        let is_unique = self.properties.take_flag(&key("key.enforce.uniqueness")).unwrap_or(true);
        let value = self
            .properties
            .has(&key("key.field.regex"))
            .then(|| self.route(key, ["key.field.regex", "key.field.replacement"]));
        if is_unique {
            merge.insert("key_field".into(), field.into());
            merge.extend(value.map(|route| ("key_value".to_owned(), route.into())));
        }
        let names = self.properties.take_choice(&key("schema.name.adjustment.mode"), &["none", "avro", "avro_unicode"]);
        let names = names.or(self.is_legacy.then_some("avro")).filter(|mode| *mode != "none");
        merge.extend(names.map(|mode| ("schema_names".to_owned(), mode.replace('_', "-").into())));
        self.properties.ignore_under(&key("logical.table.cache.size"), "it is tuning");
        self.sink.set("merge", merge);
    }

    fn flat(&mut self, key: &impl Fn(&str) -> String) {
        let modes = ["drop", "tombstone", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone"];
        let mode = self.properties.take_choice(&key("delete.tombstone.handling.mode"), &modes);
        let deletes = self.properties.take_choice(&key("delete.handling.mode"), &["drop", "none", "rewrite"]);
        let drops_tombstones = self.properties.take_flag(&key("drop.tombstones"));
        let legacy = match (deletes, drops_tombstones) {
            (None, None) if !self.is_legacy => None,
            (None | Some("drop"), None | Some(true)) => Some("drop"),
            (None | Some("drop"), Some(false)) => Some("tombstone"),
            (Some("rewrite"), None | Some(true)) => Some("rewrite"),
            (Some("rewrite"), Some(false)) => Some("rewrite-with-tombstone"),
            _ => Some("delete-to-tombstone"),
        };
        if mode.or(legacy).is_none() {
            self.sink.note("The default of Debezium 3.2 and later. For an earlier one, make it \"drop\".");
        }
        self.sink.set("flat.deletes", mode.or(legacy).unwrap_or("tombstone").replace("delete-to-", ""));
        for (theirs, ours) in [("add.fields", "flat.fields"), ("add.headers", "flat.headers")] {
            // Here an empty value differs from none.
            let prefix_key = key(&format!("{theirs}.prefix"));
            let has_prefix = self.properties.keys_under(&prefix_key).contains(&prefix_key);
            let prefix = self.properties.take(&prefix_key).unwrap_or(if has_prefix { "" } else { "__" }.into());
            let named = |field: String| {
                let (field, name) = field
                    .split_once(':')
                    .map_or((&*field, field.replace('.', "_")), |(field, name)| (field, name.into()));
                format!("{field}:{prefix}{name}")
            };
            self.sink.set_any(ours, self.properties.take_list(&key(theirs)).into_iter().map(named).collect::<Vec<_>>());
        }
        if self.properties.take_flag(&key("replace.null.with.default")) == Some(true) {
            self.properties.ignore(&key("replace.null.with.default"), "a NULL stays null");
        }
        self.properties.take_choice(&key("drop.fields.from.key"), &["false"]);
    }

    fn outbox(&mut self, key: &impl Fn(&str) -> String, converters: Converters) {
        let tables = self.outbox_tables(key);
        self.sink.set("outbox.tables", vec![tables]);
        for (theirs, ours) in [
            ("table.field.event.id", "outbox.id"),
            ("table.field.event.key", "outbox.key"),
            ("table.field.event.payload", "outbox.payload"),
            ("route.by.field", "outbox.route_by"),
        ] {
            self.properties.take(&key(theirs)).inspect(|column| self.sink.set(ours, column.as_str()));
        }
        self.properties.take_choice(&key("route.topic.regex"), &["(?<routedByValue>.*)"]);
        if let Some(topic) = self.properties.take_raw(&key("route.topic.replacement")) {
            // Deployments double the $ to get it past their own templating.
            let topic = topic.replace("$${routedByValue}", "{}").replace("${routedByValue}", "{}").replace("$1", "{}");
            self.sink.set("outbox.topic", self.properties.with_variables(&topic, str::to_owned));
        }
        let expands = self.properties.take_flag(&key("table.expand.json.payload")) == Some(true);
        let spelling = |converter| if converter == Converter::Text { "text" } else { "string" };
        self.sink.set("outbox.key_as", spelling(converters[0]));
        if expands && converters[1] != (Converter::Json { with_schema: false }) {
            self.properties
                .refuse(&key("table.expand.json.payload"), "it is done only for JSON values without schemas");
        }
        self.sink.set("outbox.payload_as", if expands { "json" } else { spelling(converters[1]) });
        if self
            .properties
            .take_choice(&key("table.json.payload.null.behavior"), &["ignore", "optional_bytes"])
            .is_some()
            || expands
        {
            self.properties.ignore(&key("table.json.payload.null.behavior"), "an expanded payload keeps its nulls");
        }
        let tombstones = self.properties.take_flag(&key("route.tombstone.on.empty.payload"));
        tombstones.inspect(|&sends| self.sink.set("outbox.tombstone_if_empty", sends));

        let (placements, mut headers) = (key("table.fields.additional.placement"), Vec::new());
        for placement in self.properties.take_list(&placements) {
            match placement.split(':').map(str::trim).collect::<Vec<_>>()[..] {
                [column, "header"] => headers.push(column.to_owned()),
                [column, "header", name] => headers.push(format!("{column}:{name}")),
                _ => self.properties.refuse(&placements, "wakeline puts additional fields only in headers"),
            }
        }
        self.sink.set_any("outbox.headers", headers);
        for option in ["table.op.invalid.behavior", "debezium.op.invalid.behavior"] {
            self.properties.ignore_under(&key(option), "updates and deletes in an outbox are passed over");
        }
        self.properties
            .ignore_under(&key("table.fields.additional.error.on.missing"), "a missing column holds the table");
        for option in ["table.field.event.type", "table.field.payload.id", "table.field.event.payload.id", "tracing."] {
            self.properties.ignore_under(&key(option), "it changes no record");
        }
    }

    /// All that the connector captures, unless a predicate on the topic narrows that.
    fn outbox_tables(&mut self, key: &impl Fn(&str) -> String) -> String {
        let Some(name) = self.properties.take_literal(&key("predicate")) else { return "*".into() };
        let class = self.properties.take_literal(&format!("predicates.{name}.type")).unwrap_or_default();
        let regex = self.properties.take_literal(&format!("predicates.{name}.pattern")).unwrap_or_default();
        let starts =
            [format!("{}.", self.prefix), format!("{}\\.", self.prefix), regex::escape(&format!("{}.", self.prefix))];
        let rest = starts.iter().find_map(|start| regex.trim_start_matches('^').strip_prefix(start));
        let rest =
            rest.map(|rest| starts.iter().fold(rest.to_owned(), |rest, start| rest.replace(&format!("|{start}"), "|")));
        match rest
            .as_deref()
            .or(regex.starts_with(".*").then_some(&regex))
            .filter(|_| class.ends_with("TopicNameMatches"))
        {
            Some(rest) => {
                format!("/{}/", rest.strip_prefix(".*\\.").map_or(rest.to_owned(), |rest| format!("(.*\\.)?{rest}")))
            }
            None => {
                self.properties.refuse(
                    &key("predicate"),
                    "it must be TopicNameMatches, with a pattern that starts with the prefix",
                );
                String::new()
            }
        }
    }
}
