//! Kafka Connect's two converters, JSON and Avro.

use super::java;
use crate::format::avro::binary::{self, Avro};
use crate::format::cells::{self, CellWriter};
use crate::format::encoding::{Encoding, Json};

/// Adds floats to an encoding, since Connect's JSON spells them in Java's own way.
pub trait Converter: Encoding {
    /// Whether a value must fit its schema even without `include_schema`.
    const IS_TYPED: bool;

    /// Starts the value of an optional field that has a default.
    fn before_defaulted(out: &mut Vec<u8>);

    /// Lets the structure that `out` ends in take more fields.
    fn reopen(out: &mut Vec<u8>);

    fn double(out: &mut Vec<u8>, value: f64);

    fn float_cells() -> CellWriter;

    fn double_cells() -> CellWriter;
}

impl Converter for Json {
    const IS_TYPED: bool = false;

    fn before_defaulted(_out: &mut Vec<u8>) {}

    fn reopen(out: &mut Vec<u8>) {
        out.pop();
    }

    fn double(out: &mut Vec<u8>, value: f64) {
        java::write_float(out, value);
    }

    fn float_cells() -> CellWriter {
        cells::writer(java::write_float_cell::<f32>)
    }

    fn double_cells() -> CellWriter {
        cells::writer(java::write_float_cell::<f64>)
    }
}

impl Converter for Avro {
    const IS_TYPED: bool = true;

    fn before_defaulted(out: &mut Vec<u8>) {
        out.push(binary::FIRST_BRANCH);
    }

    fn reopen(_out: &mut Vec<u8>) {}

    fn double(out: &mut Vec<u8>, value: f64) {
        binary::write_double(out, value);
    }

    fn float_cells() -> CellWriter {
        binary::float_cells()
    }

    fn double_cells() -> CellWriter {
        binary::double_cells()
    }
}
