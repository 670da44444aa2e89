//! Finds the members of a JSON object without building anything.

/// Shows `visit` each name, still escaped, and each value's text. `None` if it is no object.
#[inline]
pub fn members<'a>(text: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
    let mut rest = text.trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start();
    while *rest.first()? != b'}' {
        let (name, after) = rest.split_at(string_length(rest)?);
        rest = after.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        let (value, after) = rest.split_at(value_length(rest)?);
        visit(&name[1..name.len() - 1], value);
        rest = match after.trim_ascii_start() {
            [b',', after @ ..] => after.trim_ascii_start(),
            after @ [b'}', ..] => after,
            _ => return None,
        };
    }
    rest[1..].trim_ascii().is_empty().then_some(())
}

#[inline]
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = (*text.first()? == b'"').then_some(1)?;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

#[inline]
fn value_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    match *text.first()? {
        b'"' => return string_length(text),
        b'{' | b'[' => {}
        _ => return text.iter().position(|byte| b",} \t\r\n".contains(byte)).filter(|&length| length > 0),
    }
    loop {
        match *text.get(at)? {
            b'"' => at += string_length(&text[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_whatever_they_hold_and_no_cut_text_passes() {
        let text = br#"{"a\"":"}\\","b" : [{"c":"]"},1] ,"d":-1.5e3,"e":{}}"#;
        let mut found = Vec::new();
        members(text, |name, value| found.push([name, value].map(String::from_utf8_lossy).join("="))).unwrap();
        assert_eq!(found, [r#"a\"="}\\""#, r#"b=[{"c":"]"},1]"#, "d=-1.5e3", "e={}"]);
        (0..text.len()).for_each(|length| assert_eq!(members(&text[..length], |_, _| {}), None, "{length}"));
    }
}
