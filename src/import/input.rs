//! Reads a connector's properties from where people keep them. No error quotes the content, which holds passwords.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

const MAX_BYTES: u64 = 4 << 20;

pub type Map = BTreeMap<String, String>;

#[derive(Default)]
pub struct Connector {
    pub name: Option<String>,
    pub properties: Map,
    /// Those of Kafka Connect itself, where they are known.
    pub worker: Map,
    pub offsets: Option<Value>,
}

impl Connector {
    /// `place` is a file, or a connector's URL in Connect's REST API.
    pub fn read(place: &str) -> Result<Self, String> {
        if place.starts_with("http://") || place.starts_with("https://") {
            return Self::fetch(place.trim_end_matches('/').trim_end_matches("/config"));
        }
        let (text, extension) = (read_text(Path::new(place))?, Path::new(place).extension().unwrap_or_default());
        let parsed = match extension.to_string_lossy().to_lowercase().as_str() {
            "properties" => properties(&text).map(|properties| Self { properties, ..Self::default() }),
            "yaml" | "yml" => Self::from_strimzi(&text),
            _ => json(&text).and_then(|connector| Self::from_json(&connector)),
        };
        parsed.map_err(|reason| format!("{place}: {reason}"))
    }

    pub fn read_offsets(&mut self, file: &Path) -> Result<(), String> {
        self.offsets = Some(json(&read_text(file)?).map_err(|reason| format!("{}: {reason}", file.display()))?);
        Ok(())
    }

    pub(super) fn from_json(connector: &Value) -> Result<Self, String> {
        let properties = flatten(connector.get("config").unwrap_or(connector));
        if !properties.contains_key("connector.class") {
            return Err("it has no connector.class, neither at the top nor under \"config\"".into());
        }
        Ok(Self { name: connector["name"].as_str().map(str::to_owned), properties, ..Self::default() })
    }

    pub(super) fn from_strimzi(text: &str) -> Result<Self, String> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| {
            let line = error.location().map(|place| format!(", at line {}", place.line())).unwrap_or_default();
            format!("it is not valid YAML{line}. If it is a Helm template, render it first")
        })?;
        let resources = documents.iter().flat_map(|document| match document["items"].as_array() {
            Some(items) => &items[..],
            None => std::slice::from_ref(document),
        });
        let of_kind = |kind: &'static str| resources.clone().filter(move |resource| resource["kind"] == kind);
        let is_source =
            |resource: &&Value| resource["spec"]["class"].as_str().is_some_and(|class| !class.contains("Sink"));
        let [resource] = of_kind("KafkaConnector").filter(is_source).collect::<Vec<_>>()[..] else {
            return Err("it must hold exactly one source of the kind KafkaConnector".into());
        };
        let (mut properties, mut worker) = (flatten(&resource["spec"]["config"]), Map::new());
        properties.extend(text_of(&resource["spec"]["class"]).map(|class| ("connector.class".into(), class)));
        if let Some(connect) = of_kind("KafkaConnect").next() {
            worker = flatten(&connect["spec"]["config"]);
            worker.extend(strimzi_login(&connect["spec"]));
            worker.extend(text_of(&connect["spec"]["bootstrapServers"]).map(|list| ("bootstrap.servers".into(), list)));
        }
        Ok(Self { name: text_of(&resource["metadata"]["name"]), properties, worker, offsets: None })
    }

    fn fetch(url: &str) -> Result<Self, String> {
        let agent = crate::http::client(None).timeout_global(Some(Duration::from_secs(30))).build().new_agent();
        let get = |path: &str| {
            let mut response = agent.get(format!("{url}/{path}")).call().map_err(|error| match error {
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => "that is not a URL".into(),
                error => format!("cannot reach Kafka Connect: {error}"),
            })?;
            if !response.status().is_success() {
                let status = response.status();
                return Err(format!(
                    "Kafka Connect answered {status}. The URL is like http://HOST:8083/connectors/NAME"
                ));
            }
            json(&response.body_mut().read_to_string().map_err(|error| error.to_string())?)
        };
        // Connect has that endpoint from 3.5 on. The offset counts only once the connector has stopped.
        let is_stopped = get("status").is_ok_and(|status| status["connector"]["state"] == "STOPPED");
        Ok(Self { offsets: get("offsets").ok().filter(|_| is_stopped), ..Self::from_json(&get("config")?)? })
    }
}

/// The producer's properties that Strimzi makes of `tls` and `authentication`. The secrets themselves are elsewhere.
fn strimzi_login(spec: &Value) -> Map {
    let (has_tls, kind) = (spec["tls"].is_object(), spec["authentication"]["type"].as_str());
    let mechanism = kind.filter(|kind| *kind != "tls").map(str::to_uppercase);
    let protocol =
        format!("{}{}", if mechanism.is_some() { "SASL_" } else { "" }, if has_tls { "SSL" } else { "PLAINTEXT" });
    let marks = [
        ("ssl.truststore.type", has_tls),
        ("ssl.keystore.type", kind == Some("tls")),
        ("sasl.jaas.config", mechanism.is_some()),
    ];
    let marks = marks.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| (key, "-".to_owned()));
    let all = marks.chain(mechanism.map(|name| ("sasl.mechanism", name))).chain([("security.protocol", protocol)]);
    all.map(|(key, value)| (format!("producer.{key}"), value)).collect()
}

pub fn read_properties(file: &Path) -> Result<Map, String> {
    properties(&read_text(file)?).map_err(|reason| format!("{}: {reason}", file.display()))
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_BYTES => Err(format!("{} is over 4 MiB, which is too large", path.display())),
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err(format!("{} is not UTF-8 text. Save it as UTF-8", path.display()))
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn json(text: &str) -> Result<Value, String> {
    // Kafka Connect's own parser takes neither comments nor trailing commas.
    serde_json::from_str(text).map_err(|error| {
        format!("it is not valid JSON: {error}. A file of another kind must end in .properties or .yaml")
    })
}

pub(super) fn properties(text: &str) -> Result<Map, String> {
    let mut properties = Map::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(properties.insert(key, value)))
        .map_err(|error| format!("line {} is not a property", error.line_number().unwrap_or(0)))?;
    Ok(properties)
}

fn flatten(config: &Value) -> Map {
    let entries = config.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), text_of(value)?))).collect()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(items.iter().filter_map(text_of).collect::<Vec<_>>().join(",")),
        other => Some(other.to_string()),
    }
}
