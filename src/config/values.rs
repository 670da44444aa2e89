//! The kinds of value in a config file, each read the way that people write it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wakeline_actors::LagLimit;

const REDACTED: &str = "<redacted>";

/// One of an enum's kebab-case names, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Choice<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?.trim().to_lowercase().replace('_', "-");
        T::deserialize(name.into_deserializer()).map(Self)
    }
}

/// Text that no message may quote.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self).map_err(|_| D::Error::custom("this must be text, between quotes"))
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(REDACTED)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A bare number could mean bytes or megabytes.
        let text = String::deserialize(deserializer).ok().filter(|text| text.trim_end().ends_with(char::is_alphabetic));
        let size = text.and_then(|text| text.trim().parse::<bytesize::ByteSize>().ok());
        size.map(|size| Self(size.as_u64()))
            .ok_or_else(|| D::Error::custom("write a size with its unit, between quotes, like \"64MiB\""))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&bytesize::ByteSize(self.0).display().iec())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let duration =
            String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(text.trim()).ok());
        let in_range =
            duration.filter(|duration| (Duration::from_secs(1)..=Duration::from_secs(86_400)).contains(duration));
        in_range.map(Self).ok_or_else(|| {
            D::Error::custom("write a duration from a second to a day with its unit, between quotes, like \"30s\"")
        })
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

#[derive(Clone, Copy)]
pub struct Lag(pub LagLimit);

impl<'de> Deserialize<'de> for Lag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let limit = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(messages) => u64::try_from(messages).ok().map(LagLimit::Messages),
            other => Time::deserialize(other).ok().map(|time| LagLimit::Time(time.0)),
        };
        limit.map(Self).ok_or_else(|| {
            D::Error::custom(
                "write a number of messages without quotes, or a time from a second to a day, like \"10m\"",
            )
        })
    }
}

impl Serialize for Lag {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            LagLimit::Messages(messages) => messages.serialize(serializer),
            LagLimit::Time(time) => Time(time).serialize(serializer),
        }
    }
}

/// A program and its arguments, any of which may be a secret.
#[derive(Clone, PartialEq)]
pub struct CommandLine(pub Vec<String>);

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Vec::<String>::deserialize(deserializer).ok();
        words.filter(|words| words.first().is_some_and(|program| !program.is_empty())).map(Self).ok_or_else(|| {
            D::Error::custom("write the program and its arguments as a list, like [\"cat\", \"token\"], or [\"sh\", \"-c\", \"…\"] for a shell")
        })
    }
}

impl Serialize for CommandLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(REDACTED)
    }
}

/// Text, or a list that is joined with commas.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CommaList(pub String);

impl<'de> Deserialize<'de> for CommaList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            list => Vec::<String>::deserialize(list)
                .map(|items| Self(items.join(",")))
                .map_err(|_| D::Error::custom("write it like \"host:9092\"")),
        }
    }
}

/// Settings with dotted names, for another program. TOML makes nested tables of names that are not quoted.
#[derive(Clone, Default, PartialEq)]
pub struct Dotted(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Dotted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tables = vec![(
            String::new(),
            toml::Table::deserialize(deserializer)
                .map_err(|_| D::Error::custom("write a table, like { \"name\" = \"value\" }"))?,
        )];
        let mut flat = BTreeMap::new();
        while let Some((prefix, table)) = tables.pop() {
            for (name, value) in table {
                match value {
                    toml::Value::Table(inner) => tables.push((format!("{prefix}{name}."), inner)),
                    toml::Value::String(text) => drop(flat.insert(format!("{prefix}{name}"), text)),
                    toml::Value::Array(_) => {
                        return Err(D::Error::custom(format!("`{prefix}{name}` takes one value, not a list")));
                    }
                    other => drop(flat.insert(format!("{prefix}{name}"), other.to_string())),
                }
            }
        }
        Ok(Self(flat))
    }
}

impl Serialize for Dotted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // librdkafka's secrets all have one of these prefixes. The few settings that are listed here are not secret.
        let is_secret = |name: &str| {
            (name.starts_with("sasl.") || name.starts_with("ssl."))
                && !matches!(name, "sasl.mechanism" | "sasl.mechanisms")
                && !name.ends_with(".location")
        };
        serializer
            .collect_map(self.0.iter().map(|(name, value)| (name, if is_secret(name) { REDACTED } else { value })))
    }
}
