//! Turns text in any of the server's character sets into UTF-8, exactly as the server would.
//!
//! MySQL's tables differ from the web's in many small ways, and it has sets that the web has not. So the server is asked
//! for each character once, and only the Unicode encodings are computed.

use std::collections::HashMap;

use super::Uncarried;
use crate::source::mysql::schema::{BINARY, character_width};
use crate::source::mysql::wire::{Connection, Error};

const NOT_TEXT: Uncarried = Uncarried("holds bytes that are no text in its character set");

pub enum Charset {
    Utf8,
    Utf16 { is_big_endian: bool },
    Utf32,
    Table(Box<Table>),
}

pub struct Table {
    single: [Option<char>; 256],
    /// By their two or three bytes.
    longer: HashMap<u32, char>,
    keeps_ascii: bool,
    is_gb18030: bool,
}

impl Charset {
    /// `None` for one that must be loaded.
    pub fn computed(name: &str) -> Option<Self> {
        Some(match name {
            "" | BINARY | "utf8mb3" | "utf8mb4" => Self::Utf8,
            "ucs2" | "utf16" | "utf16le" => Self::Utf16 { is_big_endian: name != "utf16le" },
            "utf32" => Self::Utf32,
            _ => return None,
        })
    }

    pub async fn load(connection: &mut Connection, name: &str) -> Result<Self, Error> {
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Error::unexpected("a character set with an odd name"));
        }
        let nibbles = (0..16).map(|nibble| format!("SELECT {nibble} n")).collect::<Vec<_>>().join(" UNION ALL ");
        let mut codes = vec!["SELECT n FROM bytes", "SELECT a.n * 256 + b.n FROM bytes a, bytes b WHERE a.n > 127"];
        codes.push("SELECT 9371648 + a.n * 256 + b.n FROM bytes a, bytes b WHERE a.n > 160 AND b.n > 160");
        codes.truncate([1, 2, 3, 2][character_width(name) as usize - 1]);
        let sql = format!(
            "WITH nibbles AS ({nibbles}), bytes AS (SELECT a.n * 16 + b.n n FROM nibbles a, nibbles b), codes AS ({})
             SELECT n, CONVERT(CHAR(n USING {name}) USING utf8mb4) FROM codes",
            codes.join(" UNION ALL ")
        );
        let (mut single, mut longer) = ([None; 256], HashMap::new());
        for row in connection.rows(&sql).await? {
            let code: u32 = row.get(0)?;
            // The server writes nothing, or a question mark, for what it cannot convert.
            let Some(character) = row.text(1).parse().ok().filter(|&character| character != '?' || code == 0x3f) else {
                continue;
            };
            match single.get_mut(code as usize) {
                Some(place) => *place = Some(character),
                None => drop(longer.insert(code, character)),
            }
        }
        let keeps_ascii = (0..128).all(|byte: u8| single[usize::from(byte)] == Some(byte.into()));
        Ok(Self::Table(Box::new(Table { single, longer, keeps_ascii, is_gb18030: name == "gb18030" })))
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Uncarried> {
        match self {
            Self::Utf8 if bytes.is_ascii() || str::from_utf8(bytes).is_ok() => out.extend_from_slice(bytes),
            Self::Table(table) if table.keeps_ascii && bytes.is_ascii() => out.extend_from_slice(bytes),
            _ => return self.convert(out, bytes).ok_or(NOT_TEXT),
        }
        Ok(())
    }

    pub fn text(&self, bytes: &[u8]) -> Result<String, Uncarried> {
        let mut text = Vec::new();
        self.write(&mut text, bytes)?;
        String::from_utf8(text).map_err(|_| NOT_TEXT)
    }

    /// A statement may hold any bytes in its strings.
    pub fn statement(&self, bytes: &[u8]) -> String {
        self.text(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into_owned())
    }

    fn convert(&self, out: &mut Vec<u8>, mut bytes: &[u8]) -> Option<()> {
        let mut push = |character: char| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Utf8 => return None,
            Self::Utf16 { is_big_endian } => {
                let (units, []) = bytes.as_chunks() else { return None };
                let unit = if *is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                char::decode_utf16(units.iter().copied().map(unit))
                    .try_for_each(|character| character.ok().map(&mut push))?;
            }
            Self::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                units.iter().try_for_each(|&unit| char::from_u32(u32::from_be_bytes(unit)).map(&mut push))?;
            }
            Self::Table(table) => {
                while !bytes.is_empty() {
                    let (character, length) = table.first(bytes)?;
                    push(character);
                    bytes = &bytes[length..];
                }
            }
        }
        Some(())
    }
}

impl Table {
    fn first(&self, bytes: &[u8]) -> Option<(char, usize)> {
        let of_length = |length: usize| {
            let code = bytes.get(..length)?.iter().fold(0, |code, &byte| code << 8 | u32::from(byte));
            Some((*self.longer.get(&code)?, length))
        };
        let single = self.single[usize::from(*bytes.first()?)].map(|character| (character, 1));
        single.or_else(|| of_length(2)).or_else(|| of_length(3)).or_else(|| {
            // Its million four-byte characters follow a formula.
            let four = bytes.get(..4).filter(|four| self.is_gb18030 && four[1].is_ascii_digit())?;
            Some((encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(four)?.chars().next()?, 4))
        })
    }
}
