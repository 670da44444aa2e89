//! Kafka Connect's schemas, printed as its JSON converter prints them.

use std::fmt;

use crate::format::json;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub kind: Kind,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<u8>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    /// In JSON.
    pub default: Option<String>,
}

impl Kind {
    pub fn structure<N: Into<String>>(fields: impl IntoIterator<Item = (N, Schema)>) -> Self {
        Self::Struct(fields.into_iter().map(|(name, schema)| (name.into(), schema)).collect())
    }

    pub fn required(self) -> Schema {
        let parameters = Vec::new();
        Schema { kind: self, optional: false, name: None, version: None, doc: None, parameters, default: None }
    }

    pub fn optional(self) -> Schema {
        Schema { optional: true, ..self.required() }
    }

    /// An optional value of the first version of a logical type.
    pub fn logical(self, name: impl Into<String>) -> Schema {
        Schema { name: Some(name.into()), version: Some(1), ..self.optional() }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Struct(_) => "struct",
        }
    }
}

impl Schema {
    pub fn required(self) -> Self {
        Self { optional: false, ..self }
    }

    pub fn doc(self, doc: &'static str) -> Self {
        Self { doc: Some(doc), ..self }
    }

    pub fn parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    pub fn parameter_value(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|parameter| parameter.0 == name).map(|parameter| parameter.1.as_str())
    }

    /// Everything but the braces, since a struct adds each field's name inside them.
    fn write_members(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index| if index == 0 { "" } else { "," };
        write!(f, r#""type":"{}""#, self.kind.name())?;
        if let Kind::Array(items) = &self.kind {
            write!(f, r#","items":{items}"#)?;
        }
        if let Kind::Struct(fields) = &self.kind {
            f.write_str(r#","fields":["#)?;
            for (index, (name, schema)) in fields.iter().enumerate() {
                write!(f, "{}{{", separator(index))?;
                schema.write_members(f)?;
                write!(f, r#","field":{}}}"#, json::string(name))?;
            }
            f.write_str("]")?;
        }
        write!(f, r#","optional":{}"#, self.optional)?;
        if let Some(name) = &self.name {
            write!(f, r#","name":{}"#, json::string(name))?;
        }
        if let Some(version) = self.version {
            write!(f, r#","version":{version}"#)?;
        }
        if let Some(doc) = self.doc {
            write!(f, r#","doc":"{doc}""#)?;
        }
        if !self.parameters.is_empty() {
            f.write_str(r#","parameters":{"#)?;
            for (index, (name, value)) in self.parameters.iter().enumerate() {
                write!(f, r#"{}"{name}":{}"#, separator(index), json::string(value))?;
            }
            f.write_str("}")?;
        }
        self.default.iter().try_for_each(|default| write!(f, r#","default":{default}"#))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        self.write_members(f)?;
        f.write_str("}")
    }
}
