//! Whether two texts spell the same Avro schema.
//!
//! Kafka Connect's converter looks each schema up under its subject as Java prints it, with its keys in another order
//! and its names shortened. Avro's canonical form will not do: it drops defaults and logical types, in which two
//! versions may differ.

use serde_json::{Map, Value};

use crate::format::avro::names::full_name;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// Equal for equivalent schemas. `None` if the text is not JSON.
pub fn normal_form(text: &str) -> Option<Value> {
    let mut schema = serde_json::from_str(text).ok()?;
    normalize(&mut schema, "");
    Some(schema)
}

fn normalize(schema: &mut Value, namespace: &str) {
    match schema {
        Value::String(name) if !PRIMITIVES.contains(&name.as_str()) => *name = full_name(name, namespace),
        Value::Array(branches) => branches.iter_mut().for_each(|branch| normalize(branch, namespace)),
        Value::Object(object) if object.len() == 1 && object.contains_key("type") => {
            *schema = schema["type"].take();
            normalize(schema, namespace);
        }
        Value::Object(object) => normalize_object(object, namespace),
        _ => {}
    }
}

fn normalize_object(object: &mut Map<String, Value>, enclosing: &str) {
    let mut namespace = enclosing.to_owned();
    if matches!(object.get("type").and_then(Value::as_str), Some("record" | "enum" | "fixed")) {
        let own = object.remove("namespace");
        if let Some(Value::String(name)) = object.get_mut("name") {
            *name = full_name(name, own.as_ref().and_then(Value::as_str).unwrap_or(enclosing));
            namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace).to_owned();
        }
    }
    for (key, value) in object {
        match (key.as_str(), value) {
            ("items" | "values", inner) => normalize(inner, &namespace),
            ("fields", Value::Array(fields)) => fields
                .iter_mut()
                .filter_map(|field| field.get_mut("type"))
                .for_each(|inner| normalize(inner, &namespace)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_count_but_defaults_and_logical_types_do() {
        let ours = r#"{"name":"shop.Envelope","type":"record","fields":[
            {"name":"before","type":["null",{"type":"record","name":"Row","namespace":"shop","fields":[
                {"name":"day","type":{"logicalType":"date","type":"int"},"default":0}]}]},
            {"name":"after","type":{"type":"array","items":"shop.Row"}},
            {"name":"op","type":{"type":"string"}}]}"#;
        let javas = r#"{"type":"record","name":"Envelope","namespace":"shop","fields":[
            {"name":"before","type":["null",{"type":"record","name":"Row","fields":[
                {"name":"day","type":{"type":"int","logicalType":"date"},"default":0}]}]},
            {"name":"after","type":{"type":"array","items":"Row"}},
            {"name":"op","type":"string"}]}"#;
        assert_eq!(normal_form(ours).unwrap(), normal_form(javas).unwrap());
        for (from, to) in [(":0", ":1"), ("date", "time-millis"), ("\"shop\"", "\"other\"")] {
            assert_ne!(normal_form(ours), normal_form(&javas.replace(from, to)), "{to}");
        }
    }
}
