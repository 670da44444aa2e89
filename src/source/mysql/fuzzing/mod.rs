//! What is read from MySQL and MariaDB, and what is stored about them.

pub mod ddl;
pub mod events;
pub mod state;
#[cfg(test)]
mod tests;
pub mod values;

/// Bytes behind their packed length.
fn counted(bytes: &[u8]) -> Vec<u8> {
    match u8::try_from(bytes.len()) {
        Ok(short @ ..=250) => [&[short], bytes].concat(),
        _ => [&[252][..], &(bytes.len() as u16).to_le_bytes(), bytes].concat(),
    }
}

/// Bytes behind a length of this width.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_le_bytes()[..width], bytes].concat()
}
