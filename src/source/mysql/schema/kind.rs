//! MySQL's column types, and what each becomes in the change model.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use wakeline_actors::model::{Column, DecimalSize, ValueType};

use super::column::parse_kind;
use super::{Cursor, Dialect, tokens};

/// The character set of bytes.
pub const BINARY: &str = "binary";
/// In the order that a table map numbers them.
pub const GEOMETRIES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];
pub(super) const IMPOSSIBLE_SIZE: &str = "a type's size is out of range";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit(u8),
    Year,
    Date,
    /// Each with the digits of its fraction.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// In characters.
    Char(u32),
    VarChar(u32),
    /// The width of its length, from 1 for TINYTEXT to 4 for LONGTEXT.
    Text(u8),
    Enum(Labels),
    Set(Labels),
    Json,
    Geometry(String),
    Vector,
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub texts: Vec<String>,
    /// Those in which a `?` may stand for a character that the catalogue cannot show.
    pub doubtful: Vec<usize>,
}

impl Labels {
    pub fn learn(&mut self, known: &Self) {
        let Self { texts, doubtful } = self;
        doubtful.retain(|&index| match known.texts.get(index) {
            Some(text) if !known.doubtful.contains(&index) && texts.get(index) == Some(&as_catalogued(text)) => {
                texts[index].clone_from(text);
                false
            }
            _ => true,
        });
    }
}

/// As the catalogue shows it, which ends at U+FFFF.
pub fn as_catalogued(text: &str) -> String {
    text.chars().map(|character| if character.len_utf8() == 4 { '?' } else { character }).collect()
}

/// The most bytes that a character takes.
pub fn character_width(charset: &str) -> u32 {
    match charset {
        "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => 4,
        "utf8mb3" | "ujis" | "eucjpms" => 3,
        "ucs2" | "big5" | "sjis" | "cp932" | "euckr" | "gb2312" | "gbk" => 2,
        _ => 1,
    }
}

impl Kind {
    /// The smallest TEXT that holds so many bytes.
    pub fn text_of(bytes: u64) -> Self {
        Self::Text((1..4).find(|width| bytes < 1 << (8 * width)).unwrap_or(4))
    }

    /// Whether a server has a type of this size. The arithmetic on kinds relies on it.
    pub fn is_possible(&self) -> bool {
        match self {
            Self::Integer { bytes, .. } => matches!(bytes, 1..=4 | 8),
            Self::Decimal { precision, scale } => *precision > 0 && scale <= precision,
            Self::Bit(length) => (1..=64).contains(length),
            Self::Time(digits) | Self::DateTime(digits) | Self::Timestamp(digits) => *digits <= 6,
            Self::Text(width) => (1..=4).contains(width),
            Self::Set(labels) => labels.texts.len() <= 64,
            _ => true,
        }
    }

    pub(super) fn deserialize_possible<'de, D: Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        Some(Self::deserialize(stored)?).filter(Self::is_possible).ok_or_else(|| D::Error::custom(IMPOSSIBLE_SIZE))
    }

    pub fn has_charset(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_) | Self::Text(_) | Self::Enum(_) | Self::Set(_))
    }

    pub fn labels(&self) -> Option<&Labels> {
        if let Self::Enum(labels) | Self::Set(labels) = self { Some(labels) } else { None }
    }

    pub fn labels_mut(&mut self) -> Option<&mut Labels> {
        if let Self::Enum(labels) | Self::Set(labels) = self { Some(labels) } else { None }
    }

    /// Without what changes no value, such as a display width or the character set.
    pub fn spelling(&self, charset: &str) -> String {
        let either = |text, bytes| if charset == BINARY { bytes } else { text };
        let timed = |name: &str, digits: u8| if digits == 0 { name.to_owned() } else { format!("{name}({digits})") };
        let list = |labels: &Labels| {
            labels.texts.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>().join(",")
        };
        match self {
            &Self::Integer { bytes, unsigned } => {
                let size = ["tiny", "small", "medium", ""].get(usize::from(bytes) - 1).unwrap_or(&"big");
                format!("{size}int{}", if unsigned { " unsigned" } else { "" })
            }
            Self::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Self::Bit(length) => format!("bit({length})"),
            Self::Time(digits) => timed("time", *digits),
            Self::DateTime(digits) => timed("datetime", *digits),
            Self::Timestamp(digits) => timed("timestamp", *digits),
            Self::Char(length) => format!("{}({length})", either("char", "binary")),
            Self::VarChar(length) => format!("var{}({length})", either("char", "binary")),
            Self::Text(width) => {
                ["tiny", "", "medium"].get(usize::from(*width) - 1).unwrap_or(&"long").to_string()
                    + either("text", "blob")
            }
            Self::Enum(labels) => format!("enum({})", list(labels)),
            Self::Set(labels) => format!("set({})", list(labels)),
            Self::Geometry(name) => name.clone(),
            Self::Float => "float".into(),
            Self::Double => "double".into(),
            Self::Year => "year".into(),
            Self::Date => "date".into(),
            Self::Json => "json".into(),
            Self::Vector => "vector".into(),
            Self::Uuid => "uuid".into(),
            Self::Inet4 => "inet4".into(),
            Self::Inet6 => "inet6".into(),
        }
    }

    pub fn value_type(&self, charset: &str) -> ValueType {
        match *self {
            Self::Integer { bytes: 1, .. } | Self::Integer { bytes: 2, unsigned: false } | Self::Year => {
                ValueType::Int16
            }
            Self::Integer { bytes: 2 | 3, .. } | Self::Integer { bytes: 4, unsigned: false } => ValueType::Int32,
            Self::Integer { bytes: 8, unsigned: true } => ValueType::UInt64,
            Self::Integer { .. } => ValueType::Int64,
            Self::Float => ValueType::Float32,
            Self::Double => ValueType::Float64,
            Self::Decimal { precision, scale } => {
                ValueType::Decimal(Some(DecimalSize { precision: precision.into(), scale: scale.into() }))
            }
            Self::Bit(length) => ValueType::Bits { length: Some(length.into()), varying: false },
            Self::Date => ValueType::Date,
            Self::DateTime(precision) => ValueType::Timestamp { precision },
            Self::Timestamp(precision) => ValueType::TimestampTz { precision },
            Self::Char(_) | Self::VarChar(_) | Self::Text(_) if charset == BINARY => ValueType::Bytes,
            // A TIME can be negative or longer than a day, so it is no time of day.
            Self::Char(_)
            | Self::VarChar(_)
            | Self::Text(_)
            | Self::Set(_)
            | Self::Time(_)
            | Self::Inet4
            | Self::Inet6 => ValueType::Text,
            Self::Enum(ref labels) => ValueType::Enum { labels: labels.texts.clone() },
            Self::Json => ValueType::Json,
            Self::Geometry(_) => ValueType::Geometry,
            Self::Vector => ValueType::Array { element: Box::new(ValueType::Float32), delimiter: b',' },
            Self::Uuid => ValueType::Uuid,
        }
    }

    /// Of a string: at least how many characters it holds, and at most.
    fn capacity(&self, is_binary: bool) -> Option<(u64, u64)> {
        match *self {
            Self::Char(length) | Self::VarChar(length) => Some((length.into(), length.into())),
            Self::Text(width) => {
                Some((1u64 << (8 * width)) - 1).map(|most| (most / if is_binary { 1 } else { 4 }, most))
            }
            _ => None,
        }
    }
}

/// Whether the type of `to` holds every value of the type of `from`, unchanged.
pub fn widens(from: &Column, to: &Column) -> bool {
    let kind = |column: &Column| {
        let tokens: Vec<_> =
            tokens(&as_catalogued(&column.sql_type).replace('\\', "\\\\"), &Dialect::default()).collect();
        parse_kind(&mut Cursor(&tokens), &Dialect::default()).ok().map(|declared| declared.kind)
    };
    let (Some(old), Some(new)) = (kind(from), kind(to)) else { return false };
    let [was_binary, is_binary] = [from, to].map(|column| column.value_type == ValueType::Bytes);
    use Kind::*;
    match (&old, &new) {
        _ if was_binary != is_binary => false,
        _ if old == new => true,
        (Integer { bytes, unsigned }, Integer { bytes: more, unsigned: stays }) => {
            if unsigned == stays {
                bytes <= more
            } else {
                *unsigned && bytes < more
            }
        }
        (&Integer { bytes, unsigned }, Decimal { precision, scale }) => {
            precision - scale > (u64::MAX >> (64 - 8 * bytes + u8::from(!unsigned))).ilog10() as u8
        }
        (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: digits, scale: places }) => {
            scale <= places && precision - scale <= digits - places
        }
        (Bit(old), Bit(new))
        | (Time(old), Time(new))
        | (DateTime(old), DateTime(new))
        | (Timestamp(old), Timestamp(new)) => old <= new,
        (Enum(old), Enum(new)) | (Set(old), Set(new)) => old.texts.iter().all(|label| new.texts.contains(label)),
        (Enum(old), VarChar(_) | Text(_)) => old
            .texts
            .iter()
            .all(|label| new.capacity(false).is_some_and(|(least, _)| label.chars().count() as u64 <= least)),
        (Geometry(_), Geometry(name)) => name == "geometry",
        (Text(old), Text(new)) => old <= new,
        // CHAR drops trailing spaces, and BINARY pads.
        (Char(old), Char(new)) => !is_binary && old <= new,
        (_, VarChar(_) | Text(_)) => {
            old.capacity(is_binary).zip(new.capacity(is_binary)).is_some_and(|((_, most), (least, _))| most <= least)
        }
        _ => false,
    }
}
