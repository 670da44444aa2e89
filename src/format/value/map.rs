//! Maps from text to text, as hstore prints them.

use super::reader::Reader;
use super::{Malformed, Scratch};

/// Keys and values alternate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Key(&'a [u8]),
    Value(Option<&'a [u8]>),
    Separator,
}

pub fn visit(text: &[u8], scratch: &mut Scratch, mut visitor: impl FnMut(Token<'_>)) -> Result<(), Malformed> {
    if text.is_empty() {
        return Ok(());
    }
    scratch.with(|unescaped| {
        Reader::read_all(text, |reader| {
            loop {
                reader.expect(b"\"")?;
                visitor(Token::Key(reader.quoted(unescaped)?));
                reader.expect(b"=>")?;
                let value = match reader.accept(b"\"") {
                    true => Some(reader.quoted(unescaped)?),
                    false => reader.expect(b"NULL").map(|()| None)?,
                };
                visitor(Token::Value(value));
                if !reader.accept(b", ") {
                    return Ok(());
                }
                visitor(Token::Separator);
            }
        })
    })
}
