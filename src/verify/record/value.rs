//! A part of a key or a value, in either encoding, where it lies in its record.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use wakeline_actors::Fault;

use super::avro::{Shape, long};
use super::json;
use crate::format::json::{write_boolean, write_integer, write_plain_string, write_string};

/// Gives the text of the Avro schema that has an id. It may block.
pub type Schemas = Arc<dyn Fn(u32) -> Result<Option<Arc<str>>, Fault> + Send + Sync>;

/// Takes off what stands around a key or a value.
pub struct Unwrapper {
    /// `None` for JSON.
    schemas: Option<Schemas>,
    shapes: HashMap<u32, Option<Shape>>,
}

impl Unwrapper {
    pub fn new(schemas: Option<Schemas>) -> Self {
        Self { schemas, shapes: HashMap::new() }
    }

    /// `None` if wakeline cannot have written it.
    #[inline]
    pub fn open<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Option<Value<'a>>, Fault> {
        let Some(schemas) = &self.schemas else {
            let has_schema = bytes.starts_with(br#"{"schema":{"type":"struct","fields":"#);
            return Ok(if has_schema { Value::Json(bytes).member("payload") } else { Some(Value::Json(bytes)) });
        };
        let Some(([0, id @ ..], body)) = bytes.split_first_chunk::<5>() else { return Ok(None) };
        let id = u32::from_be_bytes(*id);
        let shape = match self.shapes.entry(id) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            unknown => unknown.or_insert(schemas(id)?.and_then(|text| Shape::parse(&text))),
        };
        Ok(shape.as_ref().map(|shape| Value::Avro(shape, body)))
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Json(&'a [u8]),
    Avro(&'a Shape, &'a [u8]),
}

impl<'a> Value<'a> {
    /// `None` unless it is a whole object or record.
    #[inline]
    pub fn members(self, mut visit: impl FnMut(&'a [u8], Self)) -> Option<()> {
        match self {
            Self::Json(text) => json::members(text, |name, value| visit(name, Self::Json(value))),
            Self::Avro(Shape::Record(fields), mut input) => {
                for (name, field) in fields.iter() {
                    let (shape, bytes) = field.take(&mut input)?;
                    visit(name.as_bytes(), Self::Avro(shape, bytes));
                }
                input.is_empty().then_some(())
            }
            Self::Avro(..) => None,
        }
    }

    pub fn member(self, wanted: &str) -> Option<Self> {
        let mut found = None;
        self.members(|name, value| found = found.or((name == wanted.as_bytes()).then_some(value)))?;
        found
    }

    /// Of an Avro array.
    #[inline]
    pub fn items(self, mut visit: impl FnMut(Self)) -> Option<()> {
        let Self::Avro(Shape::Array(item), mut input) = self else { return None };
        item.items(&mut input, |shape, bytes| visit(Self::Avro(shape, bytes)))
    }

    /// Of a string or a symbol. JSON's escapes stay.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Json(text) => text.strip_circumfix(b"\"", b"\""),
            Self::Avro(Shape::String | Shape::Bytes, mut input) => long(&mut input).map(|_| input),
            Self::Avro(Shape::Enum(symbols), mut input) => {
                symbols.get(usize::try_from(long(&mut input)?).ok()?).map(String::as_bytes)
            }
            Self::Avro(..) => None,
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Json(text) => str::from_utf8(text).ok()?.parse().ok(),
            Self::Avro(Shape::Long, mut input) => long(&mut input),
            Self::Avro(..) => None,
        }
    }

    /// Avro's null has none, and any other value has some.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let (Self::Json(bytes) | Self::Avro(_, bytes)) = self;
        bytes
    }

    /// Debezium makes a boolean of MySQL's BOOLEAN, which only its DDL tells from a small integer.
    #[inline]
    pub fn as_small_integer(self) -> Self {
        match self {
            Self::Json(b"true") => Self::Json(b"1"),
            Self::Json(b"false") => Self::Json(b"0"),
            Self::Avro(Shape::Boolean, bytes) => Self::Avro(&Shape::Long, if bytes == [0] { &[0] } else { &[2] }),
            other => other,
        }
    }

    /// What JSON has no form for is written as base64.
    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) {
        match (self, self.text()) {
            (Self::Json(text), _) => out.extend_from_slice(text),
            (Self::Avro(Shape::Null, _), _) => out.extend_from_slice(b"null"),
            (Self::Avro(Shape::Boolean, bytes), _) => write_boolean(out, bytes != [0]),
            (Self::Avro(Shape::String, _), Some(text)) => write_string(out, text),
            _ if let Some(integer) = self.integer() => write_integer(out, integer),
            (_, text) => write_plain_string(out, BASE64_STANDARD.encode(text.unwrap_or(self.bytes())).as_bytes()),
        }
    }
}
