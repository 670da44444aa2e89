//! MySQL's binary JSON, printed as the server prints it but without the spaces between tokens.

use super::temporal::{self, Packed};
use super::{Uncarried, decimal, within_limit, write_hex};
use crate::format::iso8601;
use crate::format::json::write_integer;
use crate::source::mysql::wire::{Fields, Garbled};

/// The server's own limit is 100.
pub const MAX_DEPTH: usize = 120;
/// No value prints longer than this for each of its bytes. Entries that point at one value could, without limit.
const MOST_GROWTH: usize = 8;

pub fn write(out: &mut Vec<u8>, document: &[u8]) -> Result<(), Uncarried> {
    let (start, most_bytes) = (out.len(), MOST_GROWTH * document.len());
    match document {
        // What a NOT NULL column is given when it is given nothing.
        [] => out.extend_from_slice(b"null"),
        [kind, value @ ..] => Printer { out, start, most_bytes }.value(*kind, Fields(value), 0)?,
    }
    Ok(str::from_utf8(&out[start..]).map(drop).map_err(|_| Garbled)?)
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    most_bytes: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, mut fields: Fields, depth: usize) -> Result<(), Uncarried> {
        let out = &mut *self.out;
        match kind {
            0..=3 if depth < MAX_DEPTH => {
                self.container(kind < 2, if kind & 1 == 0 { 2 } else { 4 }, fields.0, depth)?
            }
            4 => out.extend(["null", "true", "false"].get(usize::from(fields.u8()?)).ok_or(Garbled)?.as_bytes()),
            5 => write_integer(out, fields.u16()?.cast_signed()),
            6 => write_integer(out, fields.u16()?),
            7 => write_integer(out, fields.u32()?.cast_signed()),
            8 => write_integer(out, fields.u32()?),
            9 => write_integer(out, fields.u64()?.cast_signed()),
            10 => write_integer(out, fields.u64()?),
            11 => write_double(out, f64::from_bits(fields.u64()?))?,
            12 => write_string(out, counted(&mut fields)?),
            15 => write_opaque(out, fields.u8()?, counted(&mut fields)?)?,
            _ => return Err(Garbled.into()),
        }
        if self.out.len() - self.start > self.most_bytes {
            return Err(Garbled.into());
        }
        within_limit(self.out, self.start)
    }

    /// Keys and values lie where their entries say: an edit in place leaves holes between them.
    fn container(&mut self, is_object: bool, width: usize, bytes: &[u8], depth: usize) -> Result<(), Uncarried> {
        let at = |offset: u64| bytes.get(offset as usize..).map(Fields).ok_or(Garbled);
        let mut entries = Fields(bytes);
        let (count, _size) = (entries.number(width)? as usize, entries.number(width)?);
        let mut keys = Fields(entries.bytes(if is_object { count * (width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            self.out.extend((index > 0).then_some(b','));
            if is_object {
                write_string(self.out, at(keys.number(width)?)?.bytes(keys.u16()?.into())?);
                self.out.push(b':');
            }
            let (kind, mut entry) = (entries.u8()?, Fields(entries.bytes(width)?));
            let is_inlined = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            self.value(kind, if is_inlined { entry } else { at(entry.number(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}

/// Bytes behind a length of seven bits a byte.
fn counted<'a>(fields: &mut Fields<'a>) -> Result<&'a [u8], Garbled> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = fields.u8()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return fields.bytes(length);
        }
    }
    Err(Garbled)
}

/// The server's `\u` escapes are in lower case, and those of `format::json` are not.
pub fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    for run in text.split_inclusive(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        let Some((&last, plain)) = run.split_last() else { continue };
        out.extend_from_slice(plain);
        match b"\"\\\x08\x0c\n\r\t".iter().position(|&special| special == last) {
            Some(special) => out.extend_from_slice(&[b'\\', b"\"\\bfnrt"[special]]),
            None if last < b' ' => {
                out.extend_from_slice(b"\\u00");
                write_hex(out, &[last]);
            }
            None => out.push(last),
        }
    }
    out.push(b'"');
}

/// The shortest digits, with an exponent only beyond 15 places on either side of the point.
fn write_double(out: &mut Vec<u8>, value: f64) -> Result<(), Garbled> {
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format(Some(value.abs()).filter(|value| value.is_finite()).ok_or(Garbled)?);
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = || whole.bytes().chain(fraction.bytes());
    let leading = all().take_while(|&digit| digit == b'0').count();
    let length =
        (whole.len() + fraction.len() - leading).saturating_sub(all().rev().take_while(|&digit| digit == b'0').count());
    let digits = || all().skip(leading).take(length);
    // How many of the digits stand before the point.
    let point = whole.len() as isize - leading as isize + exponent.parse::<isize>().map_err(|_| Garbled)?;
    let zeros = |count: isize| std::iter::repeat_n(b'0', count.max(0) as usize);

    out.extend(value.is_sign_negative().then_some(b'-'));
    match point {
        _ if length == 0 => out.extend_from_slice(b"0.0"),
        -14..=0 => out.extend(b"0.".iter().copied().chain(zeros(-point)).chain(digits())),
        1.. if length as isize > point => {
            out.extend(digits().take(point as usize).chain(*b".").chain(digits().skip(point as usize)));
        }
        1..=15 => out.extend(digits().chain(zeros(point - length as isize)).chain(*b".0")),
        _ => {
            out.extend(digits().take(1).chain((length > 1).then_some(b'.')).chain(digits().skip(1)).chain(*b"e"));
            write_integer(out, point - 1);
        }
    }
    Ok(())
}

/// A value of a SQL type that JSON lacks.
fn write_opaque(out: &mut Vec<u8>, sql_type: u8, bytes: &[u8]) -> Result<(), Garbled> {
    let mut fields = Fields(bytes);
    match sql_type {
        246 => {
            let [precision, scale] = fields.array()?;
            return decimal::write(out, &mut fields, precision, scale);
        }
        253 => write_string(out, bytes),
        7 | 10..=12 => {
            let packed = Packed(fields.u64()?.cast_signed());
            out.push(b'"');
            match sql_type {
                10 => iso8601::write_date(out, packed.date()),
                11 => packed.write_elapsed(out, 6)?,
                _ => temporal::write_date_time(out, packed.date(), packed.time()?, 6),
            }
            out.push(b'"');
        }
        _ => {
            let encode = |line| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, line);
            let lines: Vec<_> = bytes.chunks(57).map(encode).collect();
            write_string(out, format!("base64:type{sql_type}:{}", lines.join("\n")).as_bytes());
        }
    }
    Ok(())
}

/// Of a document as the server prints it.
pub fn write_without_spaces(out: &mut Vec<u8>, text: &str) {
    let (mut in_string, mut is_escaped) = (false, false);
    out.extend(text.bytes().filter(|&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || byte != b' '
    }));
}
