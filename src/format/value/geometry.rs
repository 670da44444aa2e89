//! PostgreSQL's points and PostGIS's geometries.

use super::binary::Hex;
use super::reader::Reader;
use super::{Malformed, scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry<'a> {
    /// Extended well-known binary, whole: the SRID stays in it.
    pub ewkb: Hex<'a>,
    pub srid: Option<i32>,
}

pub fn point(text: &[u8]) -> Result<Point, Malformed> {
    Reader::read_all(text, |reader| {
        reader.expect(b"(")?;
        let x = scalar::float(reader.take_while(|byte| byte != b','))?;
        reader.expect(b",")?;
        let y = scalar::float(reader.take_while(|byte| byte != b')'))?;
        reader.expect(b")")?;
        Ok(Point { x, y })
    })
}

impl Geometry<'_> {
    /// Appends it without its SRID.
    pub fn write_plain_wkb(self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(self.ewkb.decode());
        if self.srid.is_some() {
            let flags = start + if out[start] == 1 { 4 } else { 1 };
            out[flags] &= !0x20;
            out.drain(start + 5..start + 9);
        }
    }
}

impl Point {
    /// Takes little-endian well-known binary.
    pub fn from_wkb(wkb: &[u8]) -> Result<Self, Malformed> {
        match wkb.strip_prefix(&[1, 1, 0, 0, 0]).map(<[u8]>::as_chunks) {
            Some((&[x, y], [])) => Ok(Self { x: f64::from_le_bytes(x), y: f64::from_le_bytes(y) }),
            _ => Err(Malformed),
        }
    }

    /// Little-endian well-known binary.
    pub fn wkb(self) -> [u8; 21] {
        let mut wkb = [0; 21];
        wkb[..5].copy_from_slice(&[1, 1, 0, 0, 0]);
        wkb[5..13].copy_from_slice(&self.x.to_le_bytes());
        wkb[13..].copy_from_slice(&self.y.to_le_bytes());
        wkb
    }
}

pub fn geometry(text: &[u8]) -> Result<Geometry<'_>, Malformed> {
    const HAS_SRID: i32 = 0x2000_0000;
    let ewkb = Hex::new(text)?;
    let mut header = ewkb.decode();
    let from_bytes = match header.next() {
        Some(0) => i32::from_be_bytes,
        Some(1) => i32::from_le_bytes,
        _ => return Err(Malformed),
    };
    let mut word = || Some(from_bytes([header.next()?, header.next()?, header.next()?, header.next()?]));
    let has_srid = word().ok_or(Malformed)? & HAS_SRID != 0;
    let srid = has_srid.then(|| word().ok_or(Malformed)).transpose()?;
    Ok(Geometry { ewkb, srid })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_srid_is_read_in_either_byte_order() {
        let srid = |text: &str| geometry(text.as_bytes()).map(|geometry| geometry.srid);
        assert_eq!(srid("0107000020E610000000000000"), Ok(Some(4326)));
        assert_eq!(srid("0020000007000010E600000000"), Ok(Some(4326)));
        assert_eq!(srid("010700000000000000"), Ok(None));
        assert_eq!(srid("0107000020E610"), Err(Malformed));
        assert_eq!(srid("020700000000000000"), Err(Malformed));
    }
}
