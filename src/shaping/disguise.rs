//! Masking, hashing and truncating a cell.

use openssl::error::ErrorStack;
use openssl::hash::{DigestBytes, Hasher, MessageDigest, hash};
use serde::{Deserialize, Serialize};
use wakeline_actors::model::{Column, ValueType};

use crate::format::value::binary::write_hex;

#[derive(Clone)]
pub enum Disguise {
    /// With this many asterisks. A null is masked too.
    Mask(usize),
    Hash(Hash),
    /// To this many characters or bytes.
    Truncate(usize),
}

#[derive(Clone)]
pub struct Hash {
    pub method: HashMethod,
    pub algorithm: MessageDigest,
    pub key: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HashMethod {
    #[default]
    Hmac,
    /// The digest of the key and then the value as Java serialises a string, cut to the column's length.
    DebeziumV1,
    /// Likewise, but of the value's UTF-8.
    DebeziumV2,
}

/// Appends the disguised cell, or returns false for a null.
pub type Rewrite = Box<dyn FnMut(Option<&[u8]>, &mut Vec<u8>) -> bool>;

impl Disguise {
    pub fn openness(&self) -> (u8, usize) {
        match self {
            Self::Mask(_) => (0, 0),
            Self::Hash(_) => (1, 0),
            Self::Truncate(length) => (2, *length),
        }
    }

    /// The column as sinks see it. Its default is a value too.
    pub fn column(&self, column: &Column) -> Result<Column, &'static str> {
        match (self, &column.value_type) {
            (Self::Truncate(_), ValueType::Text | ValueType::Bytes) => Ok(Column { default: None, ..column.clone() }),
            (Self::Truncate(_), _) => {
                Err("is neither text nor bytes, so it cannot be truncated. Mask, hash or exclude it")
            }
            _ => Ok(Column { nullable: column.nullable, ..Column::new(&column.name, "text", ValueType::Text) }),
        }
    }

    pub fn rewrite(&self, column: &Column) -> Rewrite {
        match *self {
            Self::Mask(length) => Box::new(move |_, out| {
                out.resize(out.len() + length, b'*');
                true
            }),
            Self::Hash(ref hash) => hash.rewrite(column),
            // Such a cell is `\x` and then hex.
            Self::Truncate(length) if column.value_type == ValueType::Bytes => {
                of_values(move |value, out| out.extend(value.iter().take(2 + 2 * length)))
            }
            Self::Truncate(length) => of_values(move |value, out| {
                let mut starts = (0..value.len()).filter(|&index| value[index] & 0xc0 != 0x80);
                out.extend_from_slice(&value[..starts.nth(length).unwrap_or(value.len())]);
            }),
        }
    }
}

fn of_values(mut write: impl FnMut(&[u8], &mut Vec<u8>) + 'static) -> Rewrite {
    Box::new(move |value, out| value.map(|value| write(value, out)).is_some())
}

impl Hash {
    fn rewrite(&self, column: &Column) -> Rewrite {
        const AVAILABLE: &str = "OpenSSL has these digests";
        let (method, key) = (self.method, self.key.clone().into_bytes());
        if method == HashMethod::Hmac {
            let hmac = Hmac::new(self.algorithm, key).expect(AVAILABLE);
            return of_values(move |value, out| write_hex(out, &hmac.of(value).expect(AVAILABLE)));
        }
        let (mut hasher, mut serialised) = (Hasher::new(self.algorithm).expect(AVAILABLE), Vec::new());
        let digits = declared_length(&column.sql_type).unwrap_or(usize::MAX);
        of_values(move |value, out| {
            let value = if method == HashMethod::DebeziumV1 { as_java_object(value, &mut serialised) } else { value };
            let digest = hasher.update(&key).and_then(|()| hasher.update(value)).and_then(|()| hasher.finish());
            let end = out.len().saturating_add(digits);
            write_hex(out, &digest.expect(AVAILABLE));
            out.truncate(end);
        })
    }
}

/// RFC 2104, with the key digested once. OpenSSL's signer would look up its algorithms and do that for each value.
struct Hmac {
    inner: Hasher,
    outer: Hasher,
}

impl Hmac {
    fn new(algorithm: MessageDigest, key: Vec<u8>) -> Result<Self, ErrorStack> {
        let mut key = if key.len() > algorithm.block_size() { hash(algorithm, &key)?.to_vec() } else { key };
        key.resize(algorithm.block_size(), 0);
        let keyed = |pad: u8| {
            let mut hasher = Hasher::new(algorithm)?;
            hasher.update(&key.iter().map(|byte| byte ^ pad).collect::<Vec<_>>()).map(|()| hasher)
        };
        Ok(Self { inner: keyed(0x36)?, outer: keyed(0x5c)? })
    }

    fn of(&self, value: &[u8]) -> Result<DigestBytes, ErrorStack> {
        let digest = |mut hasher: Hasher, bytes: &[u8]| hasher.update(bytes).and_then(|()| hasher.finish());
        digest(self.outer.clone(), &digest(self.inner.clone(), value)?)
    }
}

/// The `n` of `varchar(n)` and its like.
fn declared_length(sql_type: &str) -> Option<usize> {
    let (name, rest) = sql_type.split_once('(')?;
    rest.split(')').next()?.parse().ok().filter(|_| name.contains("char"))
}

/// As `ObjectOutputStream` writes a string: a header, a length, and modified UTF-8.
fn as_java_object<'a>(value: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    for unit in String::from_utf8_lossy(value).encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => out.push(unit as u8),
            ..0x800 => out.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => out.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    let length = (out.len() as u64).to_be_bytes();
    let (tag, length) = if out.len() <= 0xffff { (0x74, &length[6..]) } else { (0x7c, &length[..]) };
    out.splice(..0, [0xac, 0xed, 0, 5, tag].into_iter().chain(length.iter().copied()));
    out
}

#[cfg(test)]
mod tests {
    use openssl::pkey::PKey;
    use openssl::sign::Signer;

    use super::*;

    #[test]
    fn the_hmac_is_that_of_openssl_for_keys_around_a_block_in_length() {
        for name in ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"] {
            let algorithm = MessageDigest::from_name(name).unwrap();
            for length in [1, 63, 64, 65, 127, 128, 129] {
                let key: Vec<u8> = (0..length).collect();
                let (hmac, key) = (Hmac::new(algorithm, key.clone()).unwrap(), PKey::hmac(&key).unwrap());
                for value in [&b""[..], b"ada@example.org", &[7; 300]] {
                    let expected = Signer::new(algorithm, &key).unwrap().sign_oneshot_to_vec(value).unwrap();
                    assert_eq!(*hmac.of(value).unwrap(), expected, "{name}, with a key of {length}");
                }
            }
        }
    }
}
