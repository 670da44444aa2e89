//! Partial JSON updates: the binlog gives the old document whole, and for the new one only the edits.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Uncarried, json};
use crate::source::mysql::wire::{Fields, Garbled};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// A document that is opened only along the paths of its edits.
enum Node {
    Printed(String),
    /// The server sorts keys by length first.
    Object(BTreeMap<(usize, String), Node>),
    Array(Vec<Node>),
}

pub fn apply(out: &mut Vec<u8>, old: &[u8], mut edits: Fields) -> Result<(), Uncarried> {
    let printed = |document: &[u8]| {
        let mut text = Vec::new();
        json::write(&mut text, document)?;
        Ok::<_, Uncarried>(Node::Printed(String::from_utf8(text).map_err(|_| Garbled)?))
    };
    let mut root = printed(old)?;
    while !edits.0.is_empty() {
        let (operation, path) = (edits.u8()?, str::from_utf8(edits.counted()?).map_err(|_| Garbled)?);
        let value = if operation == REMOVE { None } else { Some(printed(edits.counted()?)?) };
        let edited = path.strip_prefix('$').and_then(|path| root.edit(path, operation, value, 0));
        edited.ok_or(Uncarried("has a partial update that does not fit its old document"))?;
    }
    root.print(out);
    Ok(())
}

impl Node {
    fn open(&mut self) -> Option<()> {
        let Self::Printed(text) = self else { return Some(()) };
        let node = |value: &RawValue| Self::Printed(value.get().to_owned());
        if text.starts_with('{') {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            *self = Self::Object(members.into_iter().map(|(key, value)| ((key.len(), key), node(value))).collect());
        } else if text.starts_with('[') {
            *self = Self::Array(serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(node).collect());
        }
        Some(())
    }

    /// Edits can nest a document ever deeper, and all that is opened is printed and dropped by recursion.
    fn edit(&mut self, path: &str, operation: u8, value: Option<Self>, depth: usize) -> Option<()> {
        if depth > json::MAX_DEPTH {
            return None;
        } else if path.is_empty() {
            *self = value.filter(|_| operation == REPLACE)?;
            return Some(());
        }
        self.open()?;
        if let Some(path) = path.strip_prefix('.') {
            let (Self::Object(members), (key, rest)) = (self, member(path)?) else { return None };
            let key = (key.len(), key);
            return match operation {
                INSERT if rest.is_empty() => members.insert(key, value?).is_none().then_some(()),
                REMOVE if rest.is_empty() => members.remove(&key).map(drop),
                _ => members.get_mut(&key)?.edit(rest, operation, value, depth + 1),
            };
        }
        let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
        let length = if let Self::Array(items) = self { items.len() } else { 1 };
        let index = match index.strip_prefix("last") {
            Some("") => length.saturating_sub(1),
            Some(back) => length.saturating_sub(back.strip_prefix('-')?.parse::<usize>().ok()?.saturating_add(1)),
            None => index.parse().ok()?,
        };
        match (self, operation) {
            (Self::Array(items), INSERT) if rest.is_empty() => items.insert(index.min(length), value?),
            (Self::Array(items), REMOVE) if rest.is_empty() && index < length => drop(items.remove(index)),
            (Self::Array(items), _) => items.get_mut(index)?.edit(rest, operation, value, depth + 1)?,
            // Any other value counts as an array of itself.
            (itself, _) if index == 0 => itself.edit(rest, operation, value, depth + 1)?,
            _ => return None,
        }
        Some(())
    }

    fn print(&self, out: &mut Vec<u8>) {
        match self {
            Self::Printed(text) => out.extend_from_slice(text.as_bytes()),
            Self::Object(members) => {
                out.push(b'{');
                for (index, ((_, key), value)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    json::write_string(out, key.as_bytes());
                    out.push(b':');
                    value.print(out);
                }
                out.push(b'}');
            }
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.print(out);
                }
                out.push(b']');
            }
        }
    }
}

/// A key, bare or quoted, and the path after it.
fn member(path: &str) -> Option<(String, &str)> {
    if !path.starts_with('"') {
        let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return Some((key.to_owned(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(path).into_iter();
    Some((strings.next()?.ok()?, &path[strings.byte_offset()..]))
}
