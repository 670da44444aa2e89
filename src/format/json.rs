//! JSON tokens, appended to a buffer.

/// How many bytes of a string are checked for escapes at once.
const BLOCK: usize = 16;
const LONGEST_ESCAPE: usize = 6;

/// What each byte becomes inside a string, with that text's length in the last place.
/// The choice of escapes and the upper-case hex are Jackson's, on which Debezium's key bytes depend.
static SPELLINGS: [[u8; 8]; 256] = {
    let mut spellings = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 {
        let byte = index as u8;
        let short = match byte {
            b'"' | b'\\' => byte,
            0x08 => b'b',
            b'\t' => b't',
            b'\n' => b'n',
            0x0c => b'f',
            b'\r' => b'r',
            _ => 0,
        };
        spellings[index] = if short != 0 {
            [b'\\', short, 0, 0, 0, 0, 0, 2]
        } else if needs_escape(byte) {
            [b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), b"0123456789ABCDEF"[index & 15], 0, 6]
        } else {
            [byte, 0, 0, 0, 0, 0, 0, 1]
        };
        index += 1;
    }
    spellings
};

#[inline]
const fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Has no early exit, so that it compiles to a few vector instructions.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    !bytes.iter().fold(false, |any, &byte| any | needs_escape(byte))
}

/// Checks the last block, or all of a shorter text. Overlapping pieces of a fixed size are quicker than a loop.
#[inline]
fn ends_plainly(text: &[u8]) -> bool {
    fn both_ends<const N: usize>(text: &[u8]) -> Option<bool> {
        Some(is_plain([*text.first_chunk::<N>()?, *text.last_chunk::<N>()?].as_flattened()))
    }
    match text.last_chunk::<BLOCK>() {
        Some(block) => is_plain(block),
        None => both_ends::<8>(text).or_else(|| both_ends::<4>(text)).unwrap_or_else(|| is_plain(text)),
    }
}

/// Appends UTF-8 text as a JSON string, quoted and escaped.
pub fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let (blocks, tail) = text.as_chunks::<BLOCK>();
    let mut written = 0;
    for (index, block) in blocks.iter().enumerate() {
        if !is_plain(block) {
            if written < index * BLOCK {
                out.extend_from_slice(&text[written..index * BLOCK]);
            }
            write_escaped(out, block);
            written = (index + 1) * BLOCK;
        }
    }
    if ends_plainly(text) {
        out.extend_from_slice(&text[written..]);
    } else {
        out.extend_from_slice(&text[written..text.len() - tail.len()]);
        write_escaped(out, tail);
    }
    out.push(b'"');
}

/// Takes up to a block. It does not branch on the bytes, since escapes are hard to predict.
#[inline]
fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.extend_from_slice(&[0; BLOCK * LONGEST_ESCAPE + 2]);
    let room = &mut out[start..];
    let mut length = 0;
    for &byte in bytes {
        let spelling = &SPELLINGS[usize::from(byte)];
        room[length..length + 8].copy_from_slice(spelling);
        length += usize::from(spelling[7]);
    }
    out.truncate(start + length);
}

/// Appends a string that is known to need no escape.
#[inline]
pub fn write_plain_string(out: &mut Vec<u8>, text: &[u8]) {
    quoted(out, |out| out.extend_from_slice(text));
}

/// Puts quotes around what `write` appends, which must need no escape.
#[inline]
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline]
pub fn write_boolean(out: &mut Vec<u8>, value: bool) {
    if value { out.extend_from_slice(b"true") } else { out.extend_from_slice(b"false") }
}

/// Appends `null`, or what `write` makes of the value.
#[inline]
pub fn write_optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    match value {
        Some(value) => write(out, value),
        None => out.extend_from_slice(b"null"),
    }
}

/// Appends a valid JSON document on one line. Its line breaks can only be between tokens, so they become spaces.
pub fn write_document(out: &mut Vec<u8>, document: &[u8]) {
    out.extend(document.iter().map(|&byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
}

/// A string on its own, for the constant parts of a record.
pub fn string(text: &str) -> String {
    let mut out = Vec::new();
    write_string(&mut out, text.as_bytes());
    String::from_utf8_lossy_owned(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_as_jackson_spells_them() {
        assert_eq!(
            string("\"\\/\x08\t\n\x0b\x0c\r\0\x1f\x7fé"),
            "\"\\\"\\\\/\\b\\t\\n\\u000B\\f\\r\\u0000\\u001F\x7fé\""
        );
    }

    #[test]
    fn strings_round_trip_wherever_their_escapes_fall() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let rarity = random.usize(1..60);
            let character = |random: &mut fastrand::Rng| match random.usize(..rarity) {
                0 => random.choice(['"', '\\', '\n', '\0', '\x1f', 'é', '🌊']).unwrap(),
                _ => random.char(' '..='~'),
            };
            let text: String = (0..random.usize(..100)).map(|_| character(&mut random)).collect();
            assert_eq!(serde_json::from_str::<String>(&string(&text)).unwrap(), text);
        }
        assert_eq!(string(&"\x01".repeat(40)), format!("\"{}\"", "\\u0001".repeat(40)));
    }
}
