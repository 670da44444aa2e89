//! Parsers for the cell forms that [`ValueType`](wakeline_actors::model::ValueType) documents.
//!
//! They know no wire format, never panic, and allocate only for a decimal of more than 38 digits.

pub mod array;
pub mod binary;
pub mod decimal;
pub mod geometry;
pub mod interval;
pub mod map;
mod reader;
pub mod scalar;
pub mod temporal;

/// The text is not in the form that its type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// A date, timestamp or interval, each of which may be infinite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extended<T> {
    NegativeInfinity,
    Finite(T),
    Infinity,
}

impl<T> Extended<T> {
    #[inline]
    fn parse(text: &[u8], finite: impl FnOnce(&mut reader::Reader) -> Result<T, Malformed>) -> Result<Self, Malformed> {
        match text {
            b"infinity" => Ok(Self::Infinity),
            b"-infinity" => Ok(Self::NegativeInfinity),
            _ => reader::Reader::read_all(text, finite).map(Self::Finite),
        }
    }
}

/// A buffer that is reused from cell to cell.
#[derive(Default)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    /// There is one for each column that needs it, so none may stay as large as its largest value.
    const RETAINED_BYTES: usize = 4096;

    /// Lends the buffer, empty.
    #[inline]
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = work(&mut self.0);
        self.0.clear();
        self.0.shrink_to(Self::RETAINED_BYTES);
        result
    }
}

#[inline]
fn require(condition: bool) -> Result<(), Malformed> {
    condition.ok_or(Malformed)
}
