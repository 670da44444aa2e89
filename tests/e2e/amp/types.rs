//! Each Arrow type, from the server through the batch store into each format.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline::amp::arrow_array::builder::*;
use wakeline::amp::arrow_array::types::*;
use wakeline::amp::arrow_array::*;
use wakeline::amp::arrow_schema::Field;
use wakeline_services::amp::Amp;
use wakeline_services::free_port;

use super::config;
use crate::harness::*;

type Native<T> = <T as ArrowPrimitiveType>::Native;

const LEAST_OF_76_DIGITS: &str = "-9999999999999999999999999999999999999999999999999999999999999999999999999999";

/// The value, and then a null.
fn column<T: ArrowPrimitiveType>(value: T::Native) -> PrimitiveArray<T> {
    [Some(value), None].into_iter().collect()
}

fn list(items: impl Array + 'static) -> FixedSizeListArray {
    let (field, size) = (Field::new_list_field(items.data_type().clone(), true), items.len() as i32 / 2);
    FixedSizeListArray::new(field.into(), size, Arc::new(items), Some(vec![true, false].into()))
}

/// Each column's first value is the one that the JSON shows, and its second is null.
fn columns() -> Vec<(&'static str, ArrayRef, Value)> {
    let wide = Native::<Decimal256Type>::from_string(LEAST_OF_76_DIGITS).unwrap();
    let address =
        FixedSizeBinaryArray::try_from_sparse_iter_with_size([Some([0xab, 0x01]), None].into_iter(), 2).unwrap();
    let bytes = BinaryArray::from(vec![Some(&[0, 255][..]), None]);
    let texts = StringArray::from(vec![Some("a\"\\,{é"), Some("NULL"), Some(""), None, None, None, None, None]);
    let fields: [(_, ArrayRef); 3] = [
        ("to", Arc::new(address.clone())),
        ("data", Arc::new(bytes.clone())),
        ("gas", Arc::new(column::<UInt64Type>(7))),
    ];
    let (fields, children, _) = StructArray::try_from(fields.to_vec()).unwrap().into_parts();
    let call = StructArray::new(fields, children, Some(vec![true, false].into()));
    let call_json = json!({ "to": "0xab01", "data": "AP8=", "gas": 7 });
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int8Builder::new());
    map.keys().append_value("k");
    map.values().append_value(1);
    [true, false].into_iter().for_each(|is_valid| map.append(is_valid).unwrap());
    let ragged =
        ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), Some(vec![]), None, None]);

    macro_rules! columns {
        ($($name:ident: $array:expr => $json:tt,)*) => { vec![$((stringify!($name), Arc::new($array) as ArrayRef, json!($json))),*] };
    }
    columns! {
        flag: BooleanArray::from(vec![Some(true), None]) => true,
        i8: column::<Int8Type>(i8::MIN) => (i8::MIN),
        i64: column::<Int64Type>(i64::MIN) => (i64::MIN),
        u16: column::<UInt16Type>(u16::MAX) => (u16::MAX),
        u32: column::<UInt32Type>(u32::MAX) => (u32::MAX),
        u64: column::<UInt64Type>(u64::MAX) => (u64::MAX),
        f16: column::<Float16Type>(Native::<Float16Type>::from_f32(1.5)) => 1.5,
        f32: column::<Float32Type>(f32::NEG_INFINITY) => "-Infinity",
        f64: column::<Float64Type>(1e300) => 1e300,
        cents: column::<Decimal64Type>(-5).with_precision_and_scale(10, 2).unwrap() => "-0.05",
        wei: column::<Decimal128Type>(10i128.pow(38) - 1).with_precision_and_scale(38, 0).unwrap() => ("9".repeat(38)),
        wide: column::<Decimal256Type>(wide).with_precision_and_scale(76, 0).unwrap() => LEAST_OF_76_DIGITS,
        address: address => "0xab01",
        bytes: bytes => "AP8=",
        view: StringViewArray::from(vec![Some("longer than twelve\n"), None]) => "longer than twelve\n",
        label: [Some("mint"), None].into_iter().collect::<DictionaryArray<Int8Type>>() => "mint",
        nothing: NullArray::new(2) => null,
        date: column::<Date32Type>(-719_162) => "0001-01-01",
        nanos: column::<TimestampNanosecondType>(-1).with_timezone("+00:00") => "1969-12-31T23:59:59.999999999Z",
        micros: column::<TimestampMicrosecondType>(1_500_000).with_timezone("+02:00") => "1970-01-01T00:00:01.5Z",
        seconds: column::<TimestampSecondType>(1_767_225_600) => "2026-01-01T00:00:00",
        time: column::<Time32MillisecondType>(3_600_001) => "01:00:00.001",
        duration: column::<DurationNanosecondType>(-1_500_000_001) => "PT-1.500000001S",
        texts: list(texts) => ["a\"\\,{é", "NULL", "", null],
        ragged: list(ragged) => [[1, null], []],
        call: call.clone() => (call_json),
        calls: list(call) => [call_json],
        map: map.finish() => [{ "key": "k", "value": 1 }],
    }
}

#[test]
fn every_type_arrives_whole_in_inserts_and_in_deletes() {
    let (amp, columns, registry) = (Amp::start(), columns(), format!("127.0.0.1:{}", free_port()));
    let rows = RecordBatch::try_from_iter(columns.iter().map(|(name, array, _)| (name, array.clone()))).unwrap();
    amp.fork_to_rows(0, rows.clone());
    let mut text = format!("registry = {{ listen = '{registry}', topic = 'amp-types.schemas' }}\n{}", config(&amp, ""));
    text += "[sinks.debezium]\ntype = 'stdout'\nformat = 'debezium'\ndecimals = 'string'\nbinary = 'hex'\n";
    for format in avro::FORMATS {
        text +=
            &format!("[sinks.avro-{format}]\ntype = 'kafka'\nbrokers = '{}'\nformat = '{format}'\n", KAFKA.brokers());
        text += &format!("encoding = 'avro'\ntopic_prefix = 'amp-types.{format}'\n");
    }
    let service = Service::start(&text);
    service.wait_for_events(2);
    amp.fork_to_rows(1, rows.slice(0, 0));
    service.wait_for("each sink has all", |status| (0..4).all(|sink| status["sinks"][sink]["delivered_events"] == 4));

    let events = service.events();
    for (name, _, expected) in &columns {
        assert_eq!([&events[0].after()[name], &events[1].after()[name]], [expected, &Value::Null], "{name}");
    }
    assert_eq!([events[2].before(), events[3].before()], [events[0].after(), events[1].after()]);

    let delete = values::parse(service.stdout().lines().nth(2).unwrap());
    assert_eq!([&delete["op"], &delete["source"]["connector"], &delete["source"]["table"]], ["d", "amp", "logs"]);
    let shown = ["u64", "wide", "address", "bytes"].map(|name| &delete["before"][name]);
    assert_eq!(shown, ["18446744073709551615", LEAST_OF_76_DIGITS, "0xab01", "00ff"]);

    for format in avro::FORMATS {
        let mut python = wakeline_services::python_with_avro_client();
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/harness/read_avro.py")).env("no_proxy", "*");
        python.args(["--brokers", KAFKA.brokers(), "--registry", &format!("http://{registry}")]);
        let records = wakeline_services::run(python.arg(format!("amp-types.{format}.eth.logs")));
        let records: Vec<_> = records.lines().map(values::parse).collect();
        let (inserted, deleted) = (avro::images(&records[0])[1], avro::images(&records[2])[0]);
        let shown = ["u64", "wide", "address", "nanos"].map(|name| &inserted[name]);
        assert_eq!(shown, ["18446744073709551615", LEAST_OF_76_DIGITS, "0xab01", "1969-12-31T23:59:59.999999999Z"]);
        assert_eq!(inserted, deleted);
    }
}
