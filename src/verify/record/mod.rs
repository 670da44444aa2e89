//! Reduces a record to its key and a digest of each column. The topic's records and the table's rows, once the sink's
//! encoder has written those, go through the same code, so no format's rules on values are known here.

mod avro;
mod json;
mod value;

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use wakeline_actors::Fault;

pub use value::{Schemas, Unwrapper, Value};

pub type Digest = [u8; 4];
/// The record does not have the column, so the key's earlier value stands.
pub const ABSENT: Digest = [0; 4];
/// The record may have the column in an earlier type.
pub const OUTDATED: Digest = [1, 0, 0, 0];
/// Opens a key that is not one of the table's. Any other is a JSON object.
pub const FOREIGN: u8 = 0;

#[inline]
pub fn digest(value: Value) -> Digest {
    let mut hasher = DefaultHasher::new();
    hasher.write(value.bytes());
    (hasher.finish() as u32).max(2).to_le_bytes()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Native,
    Envelope,
    Flat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Put,
    Delete,
    Truncate,
    /// Its value is nothing that wakeline writes.
    Garble,
}

#[derive(Clone, Default)]
pub struct Field {
    /// As records spell it.
    pub name: Vec<u8>,
    pub is_small_integer: bool,
    /// What stands for a value that the log left out.
    pub placeholder: Option<Digest>,
    /// If the column has had another type: the version, and the time in milliseconds, from which it has had this one.
    pub typed_since: Option<(u32, i64)>,
}

/// How one sink writes one table.
#[derive(Clone)]
pub struct Form {
    pub dialect: Dialect,
    pub columns: Vec<Field>,
    pub key: Vec<Field>,
}

pub struct Envelope<'a> {
    pub effect: Effect,
    pub row: Option<Value<'a>>,
    missing: Option<Value<'a>>,
    /// The native version id, or Debezium's source.
    stamp: Option<Value<'a>>,
}

impl Dialect {
    #[inline]
    pub fn open(self, value: Value) -> Option<Envelope> {
        if self == Self::Flat {
            return Some(Envelope { effect: Effect::Put, row: Some(value), missing: None, stamp: None });
        }
        let (mut operation, mut row, mut missing, mut stamp) = (None, None, None, None);
        value.members(|name, value| match (self, name) {
            (Self::Native, b"operationType") | (Self::Envelope, b"op") => operation = value.text(),
            (Self::Native, b"afterImage") | (Self::Envelope, b"after") => row = Some(value),
            (Self::Native, b"schemaVersionId") | (Self::Envelope, b"source") => stamp = Some(value),
            (Self::Native, b"missingColumns") => missing = Some(value),
            _ => {}
        })?;
        let effect = match operation? {
            b"INSERT" | b"UPDATE" | b"SNAPSHOT" | b"c" | b"u" | b"r" => Effect::Put,
            b"DELETE" | b"d" => Effect::Delete,
            b"TRUNCATE" | b"t" => Effect::Truncate,
            _ => return None,
        };
        Some(Envelope { effect, row, missing, stamp })
    }
}

impl Envelope<'_> {
    fn is_surely_from(&self, (version, time_ms): (u32, i64)) -> bool {
        let by_version =
            |id: &[u8]| Some(str::from_utf8(id).ok()?.rsplit_once(":v")?.1.parse::<u32>().ok()? >= version);
        let by_time = |source: Value| Some(source.member("ts_ms")?.integer()? > time_ms);
        self.stamp.and_then(|stamp| stamp.text().map_or_else(|| by_time(stamp), by_version)).unwrap_or(false)
    }
}

pub struct Reducer {
    form: Arc<Form>,
    unwrapper: Unwrapper,
    /// Of the last record.
    pub key: Vec<u8>,
    pub digests: Vec<Digest>,
}

impl Reducer {
    pub fn new(form: Arc<Form>, schemas: Option<Schemas>) -> Self {
        Self { form, unwrapper: Unwrapper::new(schemas), key: Vec::new(), digests: Vec::new() }
    }

    #[inline]
    pub fn reduce(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<Effect, Fault> {
        let (form, key) = (&*self.form, key.unwrap_or_default());
        self.key.clear();
        if self.unwrapper.open(key)?.and_then(|key| form.write_key(key, &mut self.key)).is_none() {
            self.key.clear();
            self.key.push(FOREIGN);
            self.key.extend_from_slice(key);
        }
        self.digests.clear();
        let Some(value) = value else { return Ok(Effect::Delete) };
        let effect = self.unwrapper.open(value)?.and_then(|value| form.write_digests(value, &mut self.digests));
        if effect != Some(Effect::Put) {
            self.digests.clear();
        }
        Ok(effect.unwrap_or(Effect::Garble))
    }
}

impl Field {
    #[inline]
    fn unify<'a>(&self, value: Value<'a>) -> Value<'a> {
        if self.is_small_integer { value.as_small_integer() } else { value }
    }
}

impl Form {
    #[inline]
    fn write_key(&self, key: Value, out: &mut Vec<u8>) -> Option<()> {
        let (mut fields, mut is_ours) = (self.key.iter(), true);
        key.members(|name, value| match fields.next().filter(|field| field.name == name) {
            Some(field) => {
                out.extend_from_slice(if out.is_empty() { b"{\"" } else { b",\"" });
                out.extend_from_slice(name);
                out.extend_from_slice(b"\":");
                field.unify(value).write_json(out);
            }
            None => is_ours = false,
        })?;
        out.push(b'}');
        (is_ours && fields.next().is_none()).then_some(())
    }

    #[inline]
    fn find(&self, name: &[u8], likely: usize) -> Option<usize> {
        let is_likely = self.columns.get(likely).is_some_and(|field| field.name == name);
        if is_likely { Some(likely) } else { self.columns.iter().position(|field| field.name == name) }
    }

    #[inline]
    fn write_digests(&self, value: Value, digests: &mut Vec<Digest>) -> Option<Effect> {
        let envelope = self.dialect.open(value)?;
        if envelope.effect != Effect::Put {
            return Some(envelope.effect);
        }
        digests.resize(self.columns.len(), ABSENT);
        let (mut next, mut is_deleted) = (0, false);
        envelope.row?.members(|name, value| {
            let Some(index) = self.find(name, next) else {
                is_deleted |= self.dialect == Dialect::Flat && name == b"__deleted" && value.text() == Some(b"true");
                return;
            };
            let field = &self.columns[index];
            next = index + 1;
            digests[index] = match digest(field.unify(value)) {
                digest if Some(digest) == field.placeholder => ABSENT,
                _ if field.typed_since.is_some_and(|since| !envelope.is_surely_from(since)) => OUTDATED,
                digest => digest,
            };
        })?;
        if let Some(missing) = envelope.missing {
            let column = |name: Value| self.find(name.text()?, 0);
            missing.items(|name| column(name).into_iter().for_each(|index| digests[index] = ABSENT))?;
        }
        // Every row has its key's columns at least.
        (next > 0).then_some(if is_deleted { Effect::Delete } else { Effect::Put })
    }
}
