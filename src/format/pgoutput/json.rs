//! One object for each message, under a key that names its kind.

use wakeline_actors::format::Undeliverable;
use wakeline_actors::model::{Row, Table};

use super::{Message, append, columns, lsn, timestamp};
use crate::format::json;
use crate::format::rows::RowWriter;

pub fn table_fields(table: &Table) -> String {
    let (schema, name) = (json::string(&table.name.schema), json::string(&table.name.name));
    format!(r#"{{"relation_id":{},"schema":{schema},"table":{name}"#, table.id)
}

#[inline]
pub fn write(
    out: &mut Vec<u8>,
    table: &Table,
    table_fields: &str,
    rows: &mut RowWriter,
    message: Message,
) -> Result<(), Undeliverable> {
    let open = |out: &mut Vec<u8>, kind: &str| {
        [r#"{""#, kind, r#"":"#, table_fields].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    };
    let fetched = match message {
        Message::Insert(new) | Message::Update(_, new) => {
            Some(new).filter(|new| new.fetched_columns().next().is_some())
        }
        _ => None,
    };
    let mut tuple = |out: &mut Vec<u8>, label: &str, row: Option<Row>| {
        out.extend_from_slice(label.as_bytes());
        rows.write_row(out, row, |_| Ok(None))
    };
    match message {
        Message::Begin(it) => append(
            out,
            format_args!(r#"{{"Begin":{{"lsn":"{}","timestamp":{},"xid":{}"#, lsn(it), timestamp(it), it.id),
        ),
        Message::Commit(it) => {
            append(out, format_args!(r#"{{"Commit":{{"lsn":"{}","timestamp":{}"#, lsn(it), timestamp(it)))
        }
        Message::Relation => {
            open(out, "Relation");
            let column = |(name, type_id, flags)| {
                format!(r#"{{"name":{},"type_id":{type_id},"flags":{flags}}}"#, json::string(name))
            };
            append(out, format_args!(r#","columns":[{}]"#, columns(table).map(column).collect::<Vec<_>>().join(",")));
        }
        Message::Insert(new) => {
            open(out, "Insert");
            tuple(out, r#","new_tuple":"#, Some(new))?;
        }
        Message::Update(old, new) => {
            open(out, "Update");
            tuple(out, r#","old_tuple":"#, old)?;
            tuple(out, r#","new_tuple":"#, Some(new))?;
        }
        Message::Delete(old) => {
            open(out, "Delete");
            tuple(out, r#","old_tuple":"#, Some(old))?;
        }
        Message::Truncate => open(out, "Truncate"),
        Message::Side(kind, row) => return tuple(out, &format!(r#"{{"{kind}":"#), Some(row)).map(|()| out.push(b'}')),
    }
    if let Some(new) = fetched {
        out.extend_from_slice(br#","fetched_columns":"#);
        rows.write_fetched_names(out, new);
    }
    out.extend_from_slice(b"}}");
    Ok(())
}

/// Spreads the compact document from `start` on over lines, two spaces a level.
pub fn indent(out: &mut Vec<u8>, start: usize) {
    let (compact, mut depth, mut in_string) = (out.split_off(start), 0, false);
    let break_line = |out: &mut Vec<u8>, depth: usize| {
        out.push(b'\n');
        out.resize(out.len() + 2 * depth, b' ');
    };
    let mut bytes = compact.into_iter().peekable();
    while let Some(byte) = bytes.next() {
        if !in_string && matches!(byte, b'}' | b']') {
            depth -= 1;
            break_line(out, depth);
        }
        out.push(byte);
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => out.extend(bytes.next()),
            _ if in_string => {}
            b':' => out.push(b' '),
            b',' => break_line(out, depth),
            b'{' | b'[' => match bytes.next_if(|next| matches!(next, b'}' | b']')) {
                Some(close) => out.push(close),
                None => {
                    depth += 1;
                    break_line(out, depth);
                }
            },
            _ => {}
        }
    }
}
