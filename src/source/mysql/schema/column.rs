//! One column, as CREATE TABLE and ALTER TABLE declare it.

use wakeline_actors::model::ColumnDefault;

use super::kind::{GEOMETRIES, IMPOSSIBLE_SIZE};
use super::{
    BINARY, ColumnDefinition, Cursor, Dialect, Index, Kind, Labels, PRIMARY, Token, Unreadable, character_width,
};
use crate::format::value::binary::Hex;

pub struct DeclaredKind {
    pub kind: Kind,
    charset: Option<String>,
    /// The n of TEXT(n), whose size depends on the character set.
    characters: Option<u64>,
}

pub struct Declared {
    name: String,
    declared: DeclaredKind,
    is_boolean: bool,
    not_null: bool,
    default: Option<Token>,
    is_computed: bool,
    pub is_versioning: bool,
    pub indexes: Vec<Index>,
    /// `Some(None)` is FIRST.
    pub after: Option<Option<String>>,
}

/// Of a character set's or a collation's name. MariaDB has collations that name none.
pub fn charset_of(name: &str) -> Option<String> {
    match name.split('_').next()? {
        "uca1400" | "default" => None,
        "utf8" => Some("utf8mb3".into()),
        charset => Some(charset.into()),
    }
}

pub fn parse_kind(cursor: &mut Cursor, dialect: &Dialect) -> Result<DeclaredKind, Unreadable> {
    cursor.accept("mariadb_schema .");
    let is_national = cursor.accept("NATIONAL") || cursor.sees_any("NCHAR|NVARCHAR");
    let name = match () {
        _ if cursor.accept_any("CHAR VARYING|CHARACTER VARYING|NCHAR VARYING|NCHAR VARCHAR") => "varchar".into(),
        _ if cursor.accept("LONG VARBINARY") => "mediumblob".into(),
        _ if cursor.accept_any("LONG VARCHAR|LONG CHAR VARYING|LONG") => "mediumtext".into(),
        _ => cursor.name()?.to_lowercase(),
    };
    cursor.accept("PRECISION");
    let arguments: Vec<_> = cursor.bracketed().into_iter().flat_map(Cursor::items).collect();
    let number = |place: usize| arguments.get(place)?.0.first()?.name()?.parse::<u32>().ok();
    let small = |place: usize, default: u8, most: u8| match number(place) {
        Some(given) => u8::try_from(given).ok().filter(|&given| given <= most).ok_or(IMPOSSIBLE_SIZE),
        None => Ok(default),
    };
    let mut unsigned = false;
    while cursor.sees_any("SIGNED|UNSIGNED|ZEROFILL") {
        unsigned |= !cursor.sees("SIGNED");
        cursor.skip();
    }
    let integer = |bytes| Kind::Integer { bytes, unsigned };
    let labels = || arguments.iter().map(|&label| parse_label(label)).collect::<Result<_, _>>();
    let labels = || labels().map(|texts| Labels { texts, doubtful: Vec::new() });
    let kind = match name.as_str() {
        "tinyint" | "int1" | "bool" | "boolean" => integer(1),
        "smallint" | "int2" => integer(2),
        "mediumint" | "middleint" | "int3" => integer(3),
        "int" | "integer" | "int4" => integer(4),
        "bigint" | "int8" => integer(8),
        "serial" => Kind::Integer { bytes: 8, unsigned: true },
        "float" | "float4" if arguments.len() == 1 && number(0) > Some(24) => Kind::Double,
        "real" if dialect.sql_mode & Dialect::REAL_AS_FLOAT != 0 => Kind::Float,
        "float" | "float4" => Kind::Float,
        "double" | "real" | "float8" => Kind::Double,
        "decimal" | "dec" | "numeric" | "fixed" => {
            let precision = Some(small(0, 10, 65)?).filter(|&precision| precision > 0).unwrap_or(10);
            Kind::Decimal { precision, scale: small(1, 0, precision)? }
        }
        "bit" => Kind::Bit(small(0, 1, 64)?.max(1)),
        "year" => Kind::Year,
        "date" => Kind::Date,
        "time" => Kind::Time(small(0, 0, 6)?),
        "datetime" => Kind::DateTime(small(0, 0, 6)?),
        "timestamp" => Kind::Timestamp(small(0, 0, 6)?),
        "char" | "character" | "nchar" | "binary" => Kind::Char(number(0).unwrap_or(1)),
        "varchar" | "varcharacter" | "nvarchar" | "varbinary" => Kind::VarChar(number(0).ok_or("a length is missing")?),
        "tinytext" | "tinyblob" => Kind::Text(1),
        "text" | "blob" => Kind::Text(2),
        "mediumtext" | "mediumblob" => Kind::Text(3),
        "longtext" | "longblob" => Kind::Text(4),
        "json" if dialect.is_mariadb => Kind::Text(4),
        "json" => Kind::Json,
        "enum" => Kind::Enum(labels()?),
        "set" => Kind::Set(labels()?),
        "vector" => Kind::Vector,
        "uuid" => Kind::Uuid,
        "inet4" => Kind::Inet4,
        "inet6" => Kind::Inet6,
        "geomcollection" => Kind::Geometry("geometrycollection".into()),
        _ if GEOMETRIES.contains(&name.as_str()) => Kind::Geometry(name.clone()),
        _ => return Err("a column has a type that wakeline does not know"),
    };
    if !kind.is_possible() {
        return Err(IMPOSSIBLE_SIZE);
    }
    let charset = match () {
        _ if name.ends_with("blob") || name.ends_with("binary") => Some(BINARY.into()),
        _ if is_national => Some("utf8mb3".into()),
        _ => (name == "json").then(|| "utf8mb4".into()),
    };
    let characters = number(0).filter(|&length| length > 0 && kind == Kind::Text(2)).map(u64::from);
    Ok(DeclaredKind { kind, charset, characters })
}

fn parse_label(label: Cursor) -> Result<String, Unreadable> {
    let text = match label.0 {
        [Token::Text(text)] => Some(text.clone()),
        [Token::Digits('x', digits)] => {
            let bytes = Hex::new(digits.as_bytes()).ok().map(|hex| hex.decode().collect());
            bytes.and_then(|bytes| String::from_utf8(bytes).ok())
        }
        _ => None,
    };
    Ok(text.ok_or("a label of an ENUM or SET is not text")?.trim_end_matches(' ').to_owned())
}

impl Declared {
    /// Attributes that it does not know are passed over: none of them changes what the binlog holds, and each row's
    /// table map is checked against the result.
    pub fn parse(mut cursor: Cursor, dialect: &Dialect) -> Result<Self, Unreadable> {
        let name = cursor.name()?;
        let (is_boolean, is_serial) = (cursor.sees_any("BOOL|BOOLEAN"), cursor.sees("SERIAL"));
        let declared = parse_kind(&mut cursor, dialect)?;
        let mut column = Self {
            name,
            declared,
            is_boolean,
            not_null: false,
            default: None,
            is_computed: false,
            is_versioning: false,
            indexes: Vec::new(),
            after: None,
        };
        if is_serial {
            column.add_index("", true);
        }
        while !cursor.is_empty() {
            column.attribute(&mut cursor, dialect)?;
        }
        Ok(column)
    }

    fn attribute(&mut self, cursor: &mut Cursor, dialect: &Dialect) -> Result<(), Unreadable> {
        let charset = &mut self.declared.charset;
        match () {
            _ if cursor.accept_any("CHARACTER SET|CHAR SET|CHARSET|COLLATE") => {
                *charset = charset.take().or(charset_of(&cursor.setting()?));
            }
            _ if cursor.accept("BYTE") => *charset = Some(BINARY.into()),
            _ if cursor.accept("ASCII") => *charset = Some("latin1".into()),
            _ if cursor.accept("UNICODE") => *charset = Some("ucs2".into()),
            _ if cursor.accept_any("NOT NULL|AUTO_INCREMENT") => self.not_null = true,
            _ if cursor.accept("SERIAL DEFAULT VALUE") => self.add_index("", true),
            _ if cursor.accept_any("PRIMARY KEY|KEY") => self.add_index(PRIMARY, true),
            _ if cursor.accept_any("UNIQUE KEY|UNIQUE") => self.add_index("", false),
            _ if cursor.accept_any("WITH SYSTEM VERSIONING|AS ROW") => self.is_versioning = true,
            _ if cursor.accept("AS") => self.is_computed = true,
            _ if cursor.accept_any("COLUMN_FORMAT|STORAGE|ON DELETE SET|ON UPDATE SET") => cursor.skip(),
            _ if cursor.accept("CONSTRAINT") => drop(cursor.until("CHECK")),
            _ if cursor.accept("REFERENCES") => drop(cursor.table(dialect)?),
            _ if cursor.accept("DEFAULT") => {
                self.default = parse_default(cursor);
                self.is_computed |= self.default.as_ref().is_some_and(|default| default.is("("));
            }
            _ if cursor.accept("FIRST") => self.after = Some(None),
            _ if cursor.accept("AFTER") => self.after = Some(Some(cursor.name()?)),
            _ => cursor.skip(),
        }
        Ok(())
    }

    fn add_index(&mut self, name: &str, not_null: bool) {
        // MariaDB makes a hash of a unique TEXT.
        let is_partial = matches!(self.declared.kind, Kind::Text(_));
        self.indexes.push(Index { name: name.into(), columns: vec![self.name.clone()], is_unique: true, is_partial });
        self.not_null |= not_null;
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `converted` is the character set of a CONVERT TO in the same statement.
    pub fn define(&self, table_charset: Option<&str>, converted: Option<&str>) -> Result<ColumnDefinition, Unreadable> {
        let DeclaredKind { kind, charset, characters } = &self.declared;
        let charset = match charset.as_deref() {
            _ if !kind.has_charset() => "",
            Some(BINARY) => BINARY,
            own => converted.or(own).or(table_charset).ok_or("its default character set is not known")?,
        };
        let kind = characters.map_or(kind.clone(), |count| Kind::text_of(count * u64::from(character_width(charset))));
        Ok(ColumnDefinition {
            nullable: !self.not_null,
            default: self.default.as_ref().and_then(|default| in_cell_form(default, &kind, charset)),
            is_computed: self.is_computed,
            is_boolean: self.is_boolean,
            ..ColumnDefinition::new(self.name.clone(), kind, charset.to_owned())
        })
    }
}

/// A literal as `Text` or `Digits`, or else the expression's first token. `None` for NULL.
pub fn parse_default(cursor: &mut Cursor) -> Option<Token> {
    if matches!(cursor.0, [Token::Word(word), Token::Text(_) | Token::Digits(..), ..] if word.starts_with('_')) {
        cursor.skip();
    }
    let sign = if cursor.accept("-") { "-" } else { "" };
    let first = cursor.0.first()?;
    cursor.skip();
    Some(match first {
        _ if first.is("NULL") => return None,
        _ if first.is("TRUE") || first.is("FALSE") => Token::Text(u8::from(first.is("TRUE")).to_string()),
        Token::Word(whole) if whole.bytes().all(|digit| digit.is_ascii_digit()) => {
            let is_number = |token: &Token| matches!(token, Token::Word(word) if word.starts_with(|first: char| first.is_ascii_digit()));
            let fraction =
                (cursor.accept(".") && cursor.0.first().is_some_and(is_number)).then(|| cursor.name().ok()).flatten();
            Token::Text(format!("{sign}{whole}{}", fraction.map(|digits| format!(".{digits}")).unwrap_or_default()))
        }
        _ => first.clone(),
    })
}

/// A constant that is not in its type's form is harmless: formats leave out a default that they cannot write.
pub fn in_cell_form(default: &Token, kind: &Kind, charset: &str) -> Option<ColumnDefault> {
    Some(ColumnDefault::Constant(match (default, kind) {
        (Token::Word(_), Kind::DateTime(_) | Kind::Timestamp(_)) => return Some(ColumnDefault::Call),
        (Token::Text(text), Kind::Timestamp(_)) => format!("{text}+00"),
        (Token::Text(text), Kind::Bit(length)) => format!("{:01$b}", text.parse::<u64>().ok()?, usize::from(*length)),
        (Token::Digits('b', digits), Kind::Bit(length)) => format!("{digits:0>0$}", usize::from(*length)),
        (Token::Text(text), _) if charset != BINARY => text.clone(),
        _ => return None,
    }))
}
