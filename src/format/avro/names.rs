//! Names that Avro accepts. Each depends on its own original alone, and no two originals share one.

use wakeline_actors::model::TableName;

/// Spells each UTF-16 unit that may not stand where it does as `_uXXXX`, and the `_` of anything that looks like that.
pub fn escape(name: &str) -> String {
    if name.is_empty() {
        // No name holds a NUL.
        return "_u0000".into();
    }
    let mut escaped = String::new();
    for (index, character) in name.char_indices() {
        let stays = match character {
            '_' => !is_escape(&name.as_bytes()[index..]),
            '0'..='9' => index > 0,
            _ => character.is_ascii_alphabetic(),
        };
        if stays {
            escaped.push(character);
        } else {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("_u{unit:04x}")));
        }
    }
    escaped
}

fn is_escape(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"_u").and_then(<[u8]>::first_chunk::<4>);
    digits.is_some_and(|digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
}

/// What a name in a schema stands for, within that namespace.
pub fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// `<prefix>.<schema>.<table>`. Only the prefix's own dots stay dots.
pub fn namespace(prefix: &str, table: &TableName) -> String {
    let schema = Some(table.schema.as_str()).filter(|schema| !schema.is_empty());
    prefix.split('.').chain(schema).chain([table.name.as_str()]).map(escape).collect::<Vec<_>>().join(".")
}
