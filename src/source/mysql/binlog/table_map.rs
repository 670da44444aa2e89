//! The event that says how a table's rows are laid out. It always has each column's type and size. MySQL adds
//! signedness and character sets, and with `binlog_row_metadata=FULL` both servers add names, labels and the key.

use wakeline_actors::model::TableName;

use crate::source::mysql::schema::{BINARY, ColumnDefinition, Definition, GEOMETRIES, Kind, Labels, character_width};
use crate::source::mysql::server::Server;
use crate::source::mysql::values::Charset;
use crate::source::mysql::wire::{Fields, Garbled};

/// Twice the servers' limit, which leaves room for hidden ones. Each field of metadata takes a pass over them all.
const MAX_COLUMNS: usize = 8192;

pub struct Mapped {
    /// With lengths in bytes, and no labels. `None` for a type that we do not know.
    kind: Option<Kind>,
    pub width: usize,
    pub is_compressed: bool,
    nullable: bool,
    unsigned: Option<bool>,
    pub charset: Option<String>,
    pub name: Option<String>,
    labels: Vec<Vec<u8>>,
}

pub struct TableMap {
    pub columns: Vec<Mapped>,
    pub key: Vec<usize>,
}

impl TableMap {
    /// Of the event's body after its table id and flags. Returns the rest too.
    pub fn name<'a>(mut fields: Fields<'a>) -> Result<(TableName, Fields<'a>), Garbled> {
        let mut part =
            || Ok(String::from_utf8_lossy(fields.sized(1).and_then(|name| fields.u8().map(|_| name))?).into_owned());
        Ok((TableName::new(part()?, part()?), fields))
    }

    pub fn parse(mut fields: Fields, server: &Server) -> Result<Self, Garbled> {
        let (types, mut sizes) = (fields.counted()?, Fields(fields.counted()?));
        if types.len() > MAX_COLUMNS {
            return Err(Garbled);
        }
        let nullable = fields.bytes(types.len().div_ceil(8))?;
        let column =
            |(index, &code): (usize, &u8)| Mapped::parse(code, &mut sizes, nullable[index / 8] >> (index % 8) & 1 == 1);
        let mut map =
            Self { columns: types.iter().enumerate().map(column).collect::<Result<_, _>>()?, key: Vec::new() };
        while !fields.0.is_empty() && map.columns.iter().all(|column| column.kind.is_some()) {
            map.read_metadata(fields.u8()?, Fields(fields.counted()?), server)?;
        }
        Ok(map)
    }

    fn read_metadata(&mut self, field: u8, mut values: Fields, server: &Server) -> Result<(), Garbled> {
        use Kind::*;
        let count = self.columns.len();
        let concerns = |kind: &Kind| match field {
            1 => matches!(kind, Integer { .. } | Float | Double | Decimal { .. } | Year),
            2 | 3 => {
                matches!(kind, Char(_) | VarChar(_) | Text(_) | Vector)
                    || (server.is_mariadb && matches!(kind, Geometry(_)))
            }
            4 => true,
            5 => matches!(kind, Set(_)),
            6 => matches!(kind, Enum(_)),
            7 => matches!(kind, Geometry(_)),
            10 | 11 => matches!(kind, Enum(_) | Set(_)),
            _ => false,
        };
        let mut columns: Vec<_> =
            self.columns.iter_mut().filter(|column| column.kind.as_ref().is_some_and(concerns)).collect();
        let charset = |collation| server.charset(collation).map(str::to_owned);
        if let 2 | 10 = field {
            let usual = charset(values.packed()?);
            columns.iter_mut().for_each(|column| column.charset.clone_from(&usual));
            while !values.0.is_empty() {
                let place = values.packed()? as usize;
                columns.get_mut(place).ok_or(Garbled)?.charset = charset(values.packed()?);
            }
        }
        while matches!(field, 8 | 9) && !values.0.is_empty() {
            self.key.push(Some(values.packed()? as usize).filter(|&column| column < count).ok_or(Garbled)?);
            if field == 9 {
                values.packed()?;
            }
        }
        for (index, column) in columns.into_iter().enumerate() {
            match field {
                1 => column.unsigned = Some(values.0.get(index / 8).ok_or(Garbled)? << (index % 8) >= 0x80),
                3 | 11 => column.charset = charset(values.packed()?),
                4 => column.name = Some(String::from_utf8_lossy(values.counted()?).into_owned()),
                5 | 6 => {
                    column.labels =
                        (0..values.packed()?).map(|_| values.counted().map(<[u8]>::to_vec)).collect::<Result<_, _>>()?
                }
                7 => column.kind = GEOMETRIES.get(values.packed()? as usize).map(|&name| Geometry(name.into())),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn has_names(&self) -> bool {
        self.columns.iter().all(|column| column.name.is_some())
    }

    /// MariaDB keeps the hash of each long unique key in a column after the others, which no query shows.
    pub fn fits(&self, definition: &Definition, server: &Server) -> bool {
        let Some((shown, hidden)) = self.columns.split_at_checked(definition.columns.len()) else { return false };
        let may_hide = definition.indexes.iter().filter(|index| server.is_mariadb && index.is_unique).count();
        shown.iter().zip(&definition.columns).all(|(mapped, column)| mapped.fits(column))
            && hidden.len() <= may_hide
            && hidden.iter().all(Mapped::is_hash)
    }
}

impl Mapped {
    fn parse(code: u8, sizes: &mut Fields, nullable: bool) -> Result<Self, Garbled> {
        let integer = |bytes| (Kind::Integer { bytes, unsigned: false }, 0);
        let string = |kind: fn(u32) -> Kind, bytes: u32| (kind(bytes), if bytes > 255 { 2 } else { 1 });
        let known = match code {
            1 => Some(integer(1)),
            2 => Some(integer(2)),
            9 => Some(integer(3)),
            3 => Some(integer(4)),
            8 => Some(integer(8)),
            4 => sizes.u8().map(|_| Some((Kind::Float, 0)))?,
            5 => sizes.u8().map(|_| Some((Kind::Double, 0)))?,
            246 => sizes.array().map(|[precision, scale]| Some((Kind::Decimal { precision, scale }, 0)))?,
            16 => sizes.array().map(|[bits, bytes]| Some((Kind::Bit(bytes.saturating_mul(8) | bits & 7), 0)))?,
            13 => Some((Kind::Year, 0)),
            10 => Some((Kind::Date, 0)),
            17 => Some((Kind::Timestamp(sizes.u8()?), 0)),
            18 => Some((Kind::DateTime(sizes.u8()?), 0)),
            19 => Some((Kind::Time(sizes.u8()?), 0)),
            15 => Some(string(Kind::VarChar, sizes.u16()?.into())),
            // A compressed value has a byte in front.
            141 => Some(u32::from(sizes.u16()?))
                .map(|bytes| (Kind::VarChar(bytes.saturating_sub(1)), string(Kind::VarChar, bytes).1)),
            252 | 140 => sizes.u8().map(|width| Some((Kind::Text(width), width)))?,
            245 => Some((Kind::Json, sizes.u8()?)),
            242 => Some((Kind::Vector, sizes.u8()?)),
            255 => Some((Kind::Geometry(String::new()), sizes.u8()?)),
            254 => Some(match sizes.array()? {
                [247, width] => (Kind::Enum(Labels::default()), width),
                [248, width] => (Kind::Set(Labels::default()), width),
                // Two more bits of the length hide in the type.
                [real, low] => string(Kind::Char, u32::from(!real & 0x30) << 4 | u32::from(low)),
            }),
            _ => None,
        };
        let known = known.filter(|(kind, width)| match kind {
            Kind::Json | Kind::Vector | Kind::Geometry(_) | Kind::Enum(_) => (1..=4).contains(width),
            Kind::Set(_) => (1..=8).contains(width),
            _ => kind.is_possible(),
        });
        let (width, is_compressed) = (known.as_ref().map_or(0, |known| known.1.into()), matches!(code, 140 | 141));
        let (kind, labels) = (known.map(|known| known.0), Vec::new());
        Ok(Self { kind, width, is_compressed, nullable, unsigned: None, charset: None, name: None, labels })
    }

    /// Takes from the map what it says for certain.
    pub fn correct(&self, column: &mut ColumnDefinition) {
        column.nullable = self.nullable;
        if let Some(text @ Kind::Text(_)) = &self.kind {
            column.kind = text.clone();
        }
    }

    pub fn is_hash(&self) -> bool {
        matches!(self.kind, Some(Kind::Integer { bytes: 8, .. }))
            && self.name.as_ref().is_none_or(|name| name.starts_with("DB_ROW_HASH_"))
    }

    /// MariaDB logs UUID, INET4 and INET6 as BINARY.
    pub fn may_be_identifier(&self) -> bool {
        matches!(self.kind, Some(Kind::Char(4 | 16))) && self.charset.as_deref().is_none_or(|charset| charset == BINARY)
    }

    pub fn fits(&self, column: &ColumnDefinition) -> bool {
        use Kind::*;
        let Some(kind) = &self.kind else { return false };
        let fits = match (kind, &column.kind) {
            (Integer { bytes, .. }, Integer { bytes: declared, unsigned }) => {
                bytes == declared && self.unsigned.is_none_or(|logged| logged == *unsigned)
            }
            (Char(bytes), Char(length)) | (VarChar(bytes), VarChar(length)) => {
                u64::from(*bytes) == u64::from(*length) * u64::from(character_width(&column.charset))
            }
            (Char(16), Uuid | Inet6) | (Char(4), Inet4) => self.may_be_identifier(),
            (Enum(_), Enum(labels)) => self.width == if labels.texts.len() > 255 { 2 } else { 1 },
            (Set(_), Set(labels)) => {
                self.width == Some(labels.texts.len().div_ceil(8)).filter(|&width| width <= 4).unwrap_or(8)
            }
            // The servers resize a TEXT by rules of their own when its character set changes.
            (Geometry(_), Geometry(_)) | (Text(_), Text(_)) => true,
            (logged, declared) => logged == declared,
        };
        fits && (!column.kind.has_charset() || self.charset.as_ref().is_none_or(|charset| *charset == column.charset))
    }

    /// From full metadata alone. `charset` is the column's own.
    pub fn define(&self, charset: &Charset) -> Option<ColumnDefinition> {
        let mut kind = self.kind.clone()?;
        let name = if kind.has_charset() { self.charset.clone()? } else { String::new() };
        match &mut kind {
            Kind::Integer { unsigned, .. } => *unsigned = self.unsigned?,
            Kind::Char(length) | Kind::VarChar(length) => *length /= character_width(&name),
            Kind::Enum(labels) | Kind::Set(labels) => {
                labels.texts = self.labels.iter().map(|label| charset.text(label).ok()).collect::<Option<_>>()?;
            }
            _ => {}
        }
        Some(ColumnDefinition::new(self.name.clone()?, kind, name))
    }
}
