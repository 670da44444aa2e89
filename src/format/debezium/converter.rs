//! Kafka Connect's two converters, JSON and Avro.

use super::java;
use crate::format::avro::binary::{self, Avro};
use crate::format::cells::{self, CellWriter};
use crate::format::encoding::{Encoding, Json};

/// Adds floats to an encoding, since Connect's JSON spells them in Java's own way.
pub trait Converter: Encoding {
    fn double(out: &mut Vec<u8>, value: f64);

    fn float_cells() -> CellWriter;

    fn double_cells() -> CellWriter;
}

impl Converter for Json {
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
