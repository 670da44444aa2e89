//! What holds for any cell text, in the JSON of the native and debezium formats.

use std::collections::HashSet;

use fastrand::Rng;
use wakeline_actors::format::Format;
use wakeline_actors::model::Column;
use wakeline_actors::model::ValueType::{self, *};

use super::debezium::{Binary, Decimals, Options, Times};
use super::native::Native;
use super::testing::*;

pub fn debezium_variants() -> [Options; 4] {
    let variants = [
        (Decimals::Precise, Times::Adaptive, Binary::Bytes),
        (Decimals::String, Times::Isostring, Binary::Hex),
        (Decimals::Double, Times::Connect, Binary::Base64UrlSafe),
        (Decimals::Precise, Times::Nanoseconds, Binary::Base64),
    ];
    variants.map(|(decimals, times, binary)| Options { decimals, times, binary, ..Options::default() })
}

fn formats() -> Vec<Box<dyn Format>> {
    let debezium = debezium_variants().map(|options| -> Box<dyn Format> { Box::new(debezium(options)) });
    debezium.into_iter().chain([Box::new(Native::new(true)) as _]).collect()
}

/// A valid cell of each type. JSON is missing, because the native format relies on the database's check of it.
pub fn samples() -> Vec<(ValueType, &'static str)> {
    vec![
        (Bool, "t"),
        (Int64, "-9223372036854775808"),
        (Float32, "-1.25e-05"),
        (Float64, "1.7976931348623157e+308"),
        (decimal(12, 3), "-1234.500"),
        (decimal(4, -2), "1200"),
        (Decimal(None), "99999999999999999999.999999999999999999"),
        (Money { scale: 2 }, "-$92,233,720,368,547,758.08"),
        (Text, "quote \" slash \\ and a line\n🌊"),
        (Bytes, r"\x00ff10"),
        (bits(1), "1"),
        (bits(10), "1000000011"),
        (Date, "0044-03-15 BC"),
        (Date, "5874897-12-31"),
        (Time { precision: 3 }, "23:59:59.999"),
        (TimeTz, "24:00:00+15:59:59"),
        (Timestamp { precision: 6 }, "2262-04-11 23:47:16.854775"),
        (TimestampTz { precision: 6 }, "4714-11-24 00:00:00.5+00 BC"),
        (Interval, "P-1Y-2M3DT2562047788H54.775807S"),
        (Map, r#""k\""=>"v", "n"=>NULL"#),
        (Point, "(1.5,-2e-07)"),
        (Geometry, "0107000020E610000000000000"),
        (array(Int32), "[0:1][1:2]={{1,NULL},{3,4}}"),
        (array(Text), r#"{"a,b","c\"d",NULL,e}"#),
        (array(Map), r#"{"\"a\"=>\"1\""}"#),
    ]
}

pub fn mutate(random: &mut Rng, sample: &str) -> String {
    let alphabet: Vec<char> = sample.chars().chain("0099-+.,:\"\\{} e\n\0é🌊".chars()).collect();
    let mut text: Vec<char> = sample.chars().collect();
    for _ in 0..random.usize(1..4) {
        let (place, character) = (random.usize(..=text.len()), alphabet[random.usize(..alphabet.len())]);
        let (removed, inserted) = match random.u8(..8) {
            0 => (text.len(), 0),
            1 => (0, random.usize(..40)),
            _ => (random.usize(..2), random.usize(..2)),
        };
        text.splice(place..text.len().min(place + removed), std::iter::repeat_n(character, inserted));
    }
    text.into_iter().collect()
}

#[test]
fn any_text_gives_one_line_of_json_or_one_of_a_few_fixed_errors() {
    let mut random = Rng::with_seed(4);
    let mut errors = HashSet::new();
    for format in formats() {
        for (value_type, sample) in samples() {
            let write = |cell: &str| written(&*format, Column::new("", "", value_type.clone()), cell);
            write(sample).expect(sample);
            for _ in 0..300 {
                let cell = mutate(&mut random, sample);
                match write(&cell) {
                    Ok(json) => {
                        let parses = serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok();
                        assert!(parses && !json.contains('\n'), "{value_type:?} {cell:?} gave {json:?}");
                    }
                    Err(error) => drop(errors.insert(error)),
                }
            }
        }
    }
    assert!(errors.len() < 10, "errors vary with the value: {errors:#?}");
}

#[test]
fn debeziums_floats_read_back_as_the_same_bits() {
    let mut random = Rng::with_seed(5);
    let format = debezium(Options::default());
    for _ in 0..2_000 {
        let everyday = (random.f64() - 0.5) * 10f64.powi(random.i32(-8..20));
        let double = if random.bool() { everyday } else { f64::from_bits(random.u64(..f64::INFINITY.to_bits())) };
        let json = written(&format, Column::new("", "", Float64), &format!("{double:e}")).unwrap();
        assert_eq!(json.parse(), Ok(double));
        assert_eq!(json.contains('E'), !(1e-3..1e7).contains(&double.abs()), "{json}");

        let json = written(&format, Column::new("", "", Float32), &format!("{:e}", everyday as f32)).unwrap();
        assert_eq!(json.parse(), Ok(everyday as f32));
    }
}
