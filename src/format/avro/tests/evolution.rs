use fastrand::Rng;
use wakeline_actors::model::ColumnDefault;
use wakeline_actors::model::ValueType::*;

use super::*;
use crate::format::properties::debezium_variants;

fn with_column(value_type: ValueType) -> Table {
    table("orders", &[("id", Int32), ("v", value_type)])
}

fn reasons(format: &dyn Format, reader: ValueType, writer: ValueType) -> Vec<String> {
    let found = format.unreadable(&with_column(reader), &with_column(writer));
    found.into_iter().map(|(column, why)| format!("{column}: {why}")).collect()
}

#[test]
fn a_wider_type_reads_a_narrower_one_but_no_meaning_changes() {
    for format in [&native_avro() as &dyn Format, &debezium_avro(Options::default())] {
        for (wide, narrow) in [(Int64, Int32), (Float64, Float32), (array(Int64), array(Int16)), (Text, Json)] {
            assert_eq!(reasons(format, wide.clone(), narrow.clone()), [""; 0]);
            assert_eq!(reasons(format, narrow, wide).len(), 1);
        }
        let timestamp = Timestamp { precision: 6 };
        let pairs =
            [(timestamp.clone(), Date), (timestamp, Int64), (decimal(9, 2), Text), (Bytes, Text), (Float64, Int64)];
        for (reader, writer) in pairs {
            assert_eq!(reasons(format, reader, writer).len(), 1);
        }
        assert_eq!(
            reasons(format, decimal(12, 2), decimal(10, 2)),
            ["v: an Avro reader of decimal(12,2) cannot read decimal(10,2)"]
        );
    }
    let finer = |format: &dyn Format| reasons(format, Timestamp { precision: 6 }, Timestamp { precision: 3 }).len();
    assert_eq!((finer(&native_avro()), finer(&debezium_avro(Options::default()))), (0, 1));
}

#[test]
fn a_required_field_needs_a_value_or_a_default() {
    let format = debezium_avro(Options::default());
    let (without, optional) = (table("orders", &[("id", Int32)]), with_column(Int32));
    let mut required = Table { whole_before: true, ..optional.clone() };
    required.columns[1].nullable = false;
    let count = |reader: &Table, writer: &Table| format.unreadable(reader, writer).len();
    assert_eq!([count(&optional, &without), count(&without, &optional), count(&optional, &required)], [0; 3]);
    assert_eq!([count(&required, &without), count(&required, &optional)], [1; 2]);
    required.columns[1].default = Some(ColumnDefault::Constant("4".into()));
    assert_eq!([count(&required, &without), count(&required, &optional)], [0, 1]);
}

/// Neighbours are related, so that a short step is a likely `ALTER`.
fn types() -> Vec<(ValueType, [&'static str; 2])> {
    vec![
        (Bool, ["t", "f"]),
        (Int16, ["-32768", "7"]),
        (Int32, ["16777217", "-2147483648"]),
        (Int64, ["9007199254740993", "0"]),
        (Float32, ["0.1", "1e+30"]),
        (Float64, ["0.1", "-1e+300"]),
        (decimal(5, 2), ["999.99", "-0.01"]),
        (decimal(9, 2), ["9999999.99", "1.28"]),
        (decimal(9, 3), ["0.001", "1.000"]),
        (Decimal(None), ["1.5", "100"]),
        (Bytes, [r"\xff00", r"\x"]),
        (Text, ["größe", ""]),
        (mood(), ["calm", "stormy"]),
        (Uuid, ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"; 2]),
        (Date, ["2024-02-29", "infinity"]),
        (Timestamp { precision: 3 }, ["2024-02-29 13:14:15.123"; 2]),
        (Timestamp { precision: 6 }, ["2024-02-29 13:14:15.123456", "-infinity"]),
        (TimestampTz { precision: 6 }, ["2024-02-29 13:14:15+00"; 2]),
        (Time { precision: 3 }, ["13:14:15.5"; 2]),
        (Time { precision: 6 }, ["24:00:00", "00:00:00.000001"]),
        (array(Int32), ["{1,NULL}", "{}"]),
        (array(Int64), ["{9007199254740993}"; 2]),
        (array(Text), ["{a,NULL}"; 2]),
        (array(mood()), ["{calm}"; 2]),
    ]
}

/// Some of the columns `a`, `b` and `c`, each of a type at or near its place in [`types`], and a row.
fn random_version(random: &mut Rng, places: [usize; 3]) -> (Table, Vec<&'static str>) {
    let (types, mut row) = (types(), vec!["1"]);
    let mut table = Table { whole_before: random.bool(), ..table("orders", &[("id", Int32)]) };
    for (name, place) in ["a", "b", "c"].into_iter().zip(places) {
        if random.u8(..6) > 0 {
            let (value_type, cells) = &types[(place + random.choice([0, 0, 0, 1, 2]).unwrap()) % types.len()];
            let default = (random.u8(..4) == 0).then(|| ColumnDefault::Constant(cells[1].into()));
            let nullable = random.bool();
            row.push(if nullable && random.u8(..3) == 0 { NULL } else { cells[random.usize(..2)] });
            table.columns.push(Column { nullable, default, ..Column::new(name, "", value_type.clone()) });
        }
    }
    (table, row)
}

#[test]
fn whatever_is_found_readable_is_read_unchanged() {
    let mut formats: Vec<(Box<dyn Format>, &str)> = vec![(Box::new(native_avro()), "afterImage")];
    formats.extend(debezium_variants().map(|options| (Box::new(debezium_avro(options)) as _, "after")));
    let (mut random, mut readable) = (Rng::with_seed(9), 0);
    for (format, image) in formats.iter().cycle().take(1500) {
        let places = [(); 3].map(|()| random.usize(..types().len()));
        let [(reader, _), (writer, row)] = [(); 2].map(|()| random_version(&mut random, places));
        if !format.unreadable(&reader, &writer).is_empty() {
            continue;
        }
        readable += 1;
        let events = Events::of(writer).insert(&row);
        let [written, read] =
            [None, Some(&reader)].map(|reader| try_decode(&events, &**format, reader).unwrap()[0].value[image].take());
        for column in &reader.columns {
            let Some(written) = written.get(&column.name) else { continue };
            let read = &read[&column.name];
            let is_promoted =
                written.is_i64() && read.is_f64() && read.as_f64().map(|read| read as i64) == written.as_i64();
            assert!(read == written || is_promoted, "{written} was read as {read} in {column:?}");
        }
    }
    assert!((200..1300).contains(&readable), "{readable} of the pairs were readable");
}
