//! Finds where each value of an Avro record lies, going by the schema that it was written with.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::format::avro::names::full_name;

/// As much of a schema as decides the bytes.
#[derive(Clone)]
pub enum Shape {
    Null,
    Boolean,
    Long,
    Fixed(usize),
    Bytes,
    String,
    Enum(Arc<[String]>),
    Array(Arc<Shape>),
    Union(Arc<[Shape]>),
    Record(Arc<[(String, Shape)]>),
}

impl Shape {
    /// `None` if it has something that wakeline never writes.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of(&serde_json::from_str(text).ok()?, "", &mut HashMap::new())
    }

    fn of(schema: &Value, enclosing: &str, named: &mut HashMap<String, Shape>) -> Option<Self> {
        if let Value::Array(branches) = schema {
            return branches.iter().map(|it| Self::of(it, enclosing, named)).collect::<Option<_>>().map(Self::Union);
        }
        let name =
            schema["name"].as_str().map(|name| full_name(name, schema["namespace"].as_str().unwrap_or(enclosing)));
        let shape = match schema.as_str().or(schema["type"].as_str())? {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" | "long" => Self::Long,
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "bytes" => Self::Bytes,
            "string" => Self::String,
            "enum" => Self::Enum(serde_json::from_value(schema["symbols"].clone()).ok()?),
            "array" => Self::Array(Arc::new(Self::of(&schema["items"], enclosing, named)?)),
            "record" => {
                let space = name.as_ref()?.rsplit_once('.').map_or("", |(space, _)| space);
                let field = |it: &Value| Some((it["name"].as_str()?.to_owned(), Self::of(&it["type"], space, named)?));
                Self::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
            }
            other => return named.get(&full_name(other, enclosing)).cloned(),
        };
        named.extend(name.map(|name| (name, shape.clone())));
        Some(shape)
    }

    /// Takes one value off `input`. Of a union it gives the branch, so a value's bytes are the same whether or not its
    /// field is optional.
    pub fn take<'a>(&'a self, input: &mut &'a [u8]) -> Option<(&'a Self, &'a [u8])> {
        let start = *input;
        let length = match self {
            Self::Union(branches) => return branches.get(usize::try_from(long(input)?).ok()?)?.take(input),
            Self::Null => 0,
            Self::Boolean => 1,
            Self::Fixed(length) => *length,
            Self::Bytes | Self::String => usize::try_from(long(input)?).ok()?,
            Self::Long | Self::Enum(_) => long(input).map(|_| 0)?,
            Self::Array(item) => item.items(input, |_, _| {}).map(|()| 0)?,
            Self::Record(fields) => fields.iter().try_for_each(|(_, field)| field.take(input).map(drop)).map(|()| 0)?,
        };
        *input = input.get(length..)?;
        Some((self, &start[..start.len() - input.len()]))
    }

    /// Takes an array of this shape off `input`.
    pub fn items<'a>(&'a self, input: &mut &'a [u8], mut visit: impl FnMut(&'a Self, &'a [u8])) -> Option<()> {
        loop {
            let count = long(input)?;
            if count == 0 {
                return Some(());
            } else if count < 0 {
                long(input)?;
            }
            for _ in 0..Some(count.unsigned_abs()).filter(|&count| count <= input.len() as u64)? {
                let (shape, bytes) = self.take(input)?;
                visit(shape, bytes);
            }
        }
    }
}

#[inline]
pub fn long(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}
