//! Avro schemas and their text. apache-avro's own model drops the properties that Kafka Connect reads.

use std::collections::HashSet;

use crate::format::json;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    /// Each `name` is a full one.
    Enum {
        name: String,
        symbols: Vec<&'static str>,
    },
    Record {
        name: String,
        doc: Option<String>,
        fields: Vec<Field>,
    },
}

/// Where null stands in a value's union. A field's default must be of the first branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Null {
    Never,
    First,
    Second,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub kind: Kind,
    pub null: Null,
    /// Their values are in JSON.
    pub properties: Vec<(&'static str, String)>,
    /// What the values stand for, where the kind does not say it all. It is no part of the text.
    pub meaning: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub schema: Schema,
    pub doc: Option<String>,
    /// In JSON.
    pub default: Option<String>,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Enum { .. } => "enum",
            Self::Record { .. } => "record",
        }
    }

    pub fn logical(self, name: &str) -> Schema {
        Schema::from(self).property("logicalType", json::string(name)).meaning(name)
    }
}

impl From<Kind> for Schema {
    fn from(kind: Kind) -> Self {
        Self { kind, null: Null::Never, properties: Vec::new(), meaning: None }
    }
}

impl Field {
    /// If its union starts with null, that is its default.
    pub fn new(name: impl Into<String>, schema: Schema) -> Self {
        Self { name: name.into(), default: (schema.null == Null::First).then(|| "null".into()), schema, doc: None }
    }

    pub fn doc(self, doc: impl Into<String>) -> Self {
        Self { doc: Some(doc.into()), ..self }
    }
}

impl Schema {
    pub fn record(name: impl Into<String>, fields: Vec<Field>) -> Self {
        Kind::Record { name: name.into(), doc: None, fields }.into()
    }

    pub fn array(items: Schema) -> Self {
        Kind::Array(Box::new(items)).into()
    }

    pub fn optional(self) -> Self {
        Self { null: Null::First, ..self }
    }

    pub fn property(mut self, name: &'static str, json: impl ToString) -> Self {
        self.properties.push((name, json.to_string()));
        self
    }

    pub fn meaning(self, meaning: impl Into<String>) -> Self {
        Self { meaning: Some(meaning.into()), ..self }
    }

    pub fn is_logical(&self) -> bool {
        self.properties.iter().any(|(name, _)| *name == "logicalType")
    }

    /// Members are in the order in which Java's Avro prints them.
    pub fn to_json(&self) -> String {
        self.print("", &mut HashSet::new())
    }

    fn print<'a>(&'a self, namespace: &str, defined: &mut HashSet<&'a str>) -> String {
        let value = self.print_value(namespace, defined);
        match self.null {
            Null::Never => value,
            Null::First => format!(r#"["null",{value}]"#),
            Null::Second => format!(r#"[{value},"null"]"#),
        }
    }

    /// A named type is defined where it first appears, and referred to after that.
    fn print_value<'a>(&'a self, enclosing: &str, defined: &mut HashSet<&'a str>) -> String {
        let mut members = vec![("type", json::string(self.kind.name()))];
        let mut namespace = enclosing;
        if let Kind::Record { name: full_name, .. } | Kind::Enum { name: full_name, .. } = &self.kind {
            let name;
            (namespace, name) = full_name.rsplit_once('.').unwrap_or((enclosing, full_name));
            if !defined.insert(full_name) {
                return json::string(if namespace == enclosing { name } else { full_name });
            }
            members.push(("name", json::string(name)));
            members.extend((namespace != enclosing).then(|| ("namespace", json::string(namespace))));
        }
        match &self.kind {
            Kind::Array(items) => members.push(("items", items.print(namespace, defined))),
            Kind::Enum { symbols, .. } => members.push(("symbols", list(symbols.iter().copied().map(json::string)))),
            Kind::Record { doc, fields, .. } => {
                members.extend(doc.as_deref().map(|doc| ("doc", json::string(doc))));
                members.push(("fields", list(fields.iter().map(|field| field.print(namespace, defined)))));
            }
            _ if self.properties.is_empty() => return json::string(self.kind.name()),
            _ => {}
        }
        object(members.into_iter().chain(self.properties.iter().cloned()))
    }
}

impl Field {
    fn print<'a>(&'a self, namespace: &str, defined: &mut HashSet<&'a str>) -> String {
        let members = [("name", json::string(&self.name)), ("type", self.schema.print(namespace, defined))];
        let doc = self.doc.as_deref().map(|doc| ("doc", json::string(doc)));
        object(members.into_iter().chain(doc).chain(self.default.clone().map(|default| ("default", default))))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

/// Takes names that need no escape, and values in JSON.
pub fn object(members: impl Iterator<Item = (&'static str, String)>) -> String {
    format!("{{{}}}", members.map(|(name, value)| format!(r#""{name}":{value}"#)).collect::<Vec<_>>().join(","))
}
