//! Arrays of any number of dimensions.

use super::reader::Reader;
use super::{Malformed, Scratch, require};

/// PostgreSQL's limit.
const MOST_DIMENSIONS: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// The outermost array has `depth` 1.
    Open {
        depth: u8,
    },
    Separator,
    Close,
    Null,
    /// In the form of a cell of the element type.
    Element(&'a [u8]),
}

/// Visits the array's tokens in order. Explicit bounds, as in `[0:1]={p,q}`, are passed over.
#[inline]
pub fn visit<E: From<Malformed>>(
    text: &[u8],
    delimiter: u8,
    scratch: &mut Scratch,
    mut visitor: impl FnMut(Token<'_>) -> Result<(), E>,
) -> Result<(), E> {
    scratch.with(|unescaped| {
        Reader::read_all(text, |reader| {
            skip_bounds(reader)?;
            require(reader.peek() == Some(b'{'))?;
            let mut depth = 0;
            loop {
                let mut opened = false;
                while reader.accept(b"{") {
                    (depth, opened) = (depth + 1, true);
                    require(depth <= MOST_DIMENSIONS)?;
                    visitor(Token::Open { depth })?;
                }
                if !(opened && reader.peek() == Some(b'}')) {
                    visitor(read_element(reader, delimiter, unescaped)?)?;
                }
                while reader.accept(b"}") {
                    visitor(Token::Close)?;
                    depth -= 1;
                    if depth == 0 {
                        return Ok(());
                    }
                }
                reader.expect(&[delimiter])?;
                visitor(Token::Separator)?;
            }
        })
    })
}

fn skip_bounds(reader: &mut Reader) -> Result<(), Malformed> {
    if reader.accept(b"[") {
        reader.take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b':' | b'[' | b']'));
        reader.expect(b"=")?;
    }
    Ok(())
}

#[inline]
fn read_element<'a: 'b, 'b>(
    reader: &mut Reader<'a>,
    delimiter: u8,
    unescaped: &'b mut Vec<u8>,
) -> Result<Token<'b>, Malformed> {
    if reader.accept(b"\"") {
        return reader.quoted(unescaped).map(Token::Element);
    }
    match reader.take_while(|byte| byte != delimiter && byte != b'}') {
        b"" => Err(Malformed),
        b"NULL" => Ok(Token::Null),
        element => Ok(Token::Element(element)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(text: &str, delimiter: u8) -> Result<String, Malformed> {
        let mut outline = String::new();
        visit(text.as_bytes(), delimiter, &mut Scratch::default(), |token| {
            outline += &match token {
                Token::Open { depth } => format!("{depth}("),
                Token::Separator => " ".into(),
                Token::Close => ")".into(),
                Token::Null => "-".into(),
                Token::Element(element) => format!("<{}>", String::from_utf8_lossy(element)),
            };
            Ok(())
        })
        .map(|()| outline)
    }

    #[test]
    fn quoting_nesting_and_bounds_are_read() {
        for (text, expected) in [
            ("{}", "1()"),
            (r#"{NULL,"NULL","","x,y","{}"}"#, "1(- <NULL> <> <x,y> <{}>)"),
            (r#"{"c\"d","\\","a",b}"#, r#"1(<c"d> <\> <a> <b>)"#),
            ("{{1,2},{3,NULL}}", "1(2(<1> <2>) 2(<3> -))"),
            ("[-2:-1][1:1]={{a},{b}}", "1(2(<a>) 2(<b>))"),
            ("{{{{{{1}}}}}}", "1(2(3(4(5(6(<1>))))))"),
        ] {
            assert_eq!(outline(text, b',').as_deref(), Ok(expected));
        }
        assert_eq!(outline("{(3,4),(1,2);(1,1),(0,0)}", b';').as_deref(), Ok("1(<(3,4),(1,2)> <(1,1),(0,0)>)"));
    }

    #[test]
    fn broken_arrays_are_refused() {
        for text in ["", "1 2", "{", "{1", "{1,}", "{,1}", "{1}}", "{1},", r#"{"a}"#, r#"{"a"b}"#, "[1:2]{1}"] {
            assert_eq!(outline(text, b','), Err(Malformed), "{text}");
        }
        assert_eq!(outline("{{{{{{{1}}}}}}}", b','), Err(Malformed));
    }
}
