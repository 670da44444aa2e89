//! Each type's values under each option.

use wakeline_actors::model::Column;
use wakeline_actors::model::ValueType::*;

use super::{plain, with_schema};
use crate::format::debezium::{Binary, Debezium, Decimals, Options, Times};
use crate::format::testing::*;

const MAX: &str = "9223372036854775807";
const MIN: &str = "-9223372036854775808";

fn with_decimals(decimals: Decimals) -> Debezium {
    debezium(Options { decimals, ..Options::default() })
}

fn with_times(times: Times) -> Debezium {
    debezium(Options { times, ..Options::default() })
}

#[test]
fn booleans_integers_and_texts_pass_through() {
    assert_written(&plain(), Bool, &[("t", "true"), ("f", "false"), (NULL, "null")]);
    assert_written(&plain(), Int16, &[("-32768", "-32768")]);
    assert_written(&plain(), Int32, &[("2147483647", "2147483647")]);
    assert_written(&plain(), Int64, &[(MIN, MIN), (MAX, MAX)]);
    for value_type in [Text, Uuid, Json, Xml, mood(), LabelPath, SearchVector] {
        assert_written(&plain(), value_type, &[("{\"a,b\":\n 1}", r#""{\"a,b\":\n 1}""#), ("", r#""""#)]);
    }
}

#[test]
fn floats_are_spelled_as_java_spells_them() {
    let common = [
        ("0", "0.0"),
        ("-0", "-0.0"),
        ("0.1", "0.1"),
        ("100", "100.0"),
        ("0.001", "0.001"),
        ("0.00099", "9.9E-4"),
        ("-0.0001", "-1.0E-4"),
        ("-1.25e-05", "-1.25E-5"),
        ("1e-30", "1.0E-30"),
        ("9999999", "9999999.0"),
        ("1e+07", "1.0E7"),
        ("-12000000", "-1.2E7"),
        ("16777216", "1.6777216E7"),
        ("NaN", r#""NaN""#),
        ("Infinity", r#""Infinity""#),
        ("-Infinity", r#""-Infinity""#),
    ];
    assert_written(&plain(), Float32, &common);
    assert_written(&plain(), Float64, &common);
    assert_written(&plain(), Float32, &[("1e-45", "1.4E-45"), ("3.4028235e+38", "3.4028235E38")]);
    let doubles = [
        ("5e-324", "4.9E-324"),
        ("1.7976931348623157e+308", "1.7976931348623157E308"),
        ("9.999999999999999e+22", "1.0E23"),
        ("10000000.5", "1.00000005E7"),
        ("0.30000000000000004", "0.30000000000000004"),
    ];
    assert_written(&plain(), Float64, &doubles);
}

#[test]
fn precise_decimals_are_unscaled_bytes() {
    assert_written(
        &plain(),
        decimal(12, 3),
        &[("1234.500", r#""EtZE""#), ("-0.001", r#""/w==""#), ("0.000", r#""AA==""#)],
    );
    let whole =
        [("128", r#""AIA=""#), ("-128", r#""gA==""#), (&format!("-{}", "9".repeat(30)), r#""82DTYy+5ixIVwAAAAQ==""#)];
    assert_written(&plain(), decimal(30, 0), &whole);
    assert_written(&plain(), decimal(4, -2), &[("1200", r#""DA==""#), ("0", r#""AA==""#)]);
    assert_written(&plain(), decimal(2, 5), &[("0.00012", r#""DA==""#)]);
    let free = [
        ("3.14159", r#"{"scale":5,"value":"BMsv"}"#),
        ("100", r#"{"scale":0,"value":"ZA=="}"#),
        ("1.500", r#"{"scale":1,"value":"Dw=="}"#),
        ("0.00", r#"{"scale":0,"value":"AA=="}"#),
        ("-12345678901234567890.000000000000000001", r#"{"scale":18,"value":"9rZPCQ/9zOw9bQr6x/f//w=="}"#),
        ("340282366920938463463374607431768211456", r#"{"scale":0,"value":"AQAAAAAAAAAAAAAAAAAAAAA="}"#),
    ];
    assert_written(&plain(), Decimal(None), &free);
    let money = [("$19.99", r#""B88=""#), ("-$92,233,720,368,547,758.08", r#""gAAAAAAAAAA=""#)];
    assert_written(&plain(), Money { scale: 2 }, &money);

    assert_refused(&plain(), Decimal(None), &["NaN", "Infinity", "-Infinity"], "decimals = \"string\"");
    assert_refused(&plain(), decimal(8, 2), &["NaN", "1.005"], "decimals = \"string\"");
}

#[test]
fn string_decimals_carry_everything() {
    let format = with_decimals(Decimals::String);
    let cases = [
        ("1.500", r#""1.500""#),
        ("NaN", r#""NAN""#),
        ("Infinity", r#""POSITIVE_INFINITY""#),
        ("-Infinity", r#""NEGATIVE_INFINITY""#),
    ];
    assert_written(&format, Decimal(None), &cases);
    assert_written(&format, decimal(8, 3), &cases);
    assert_written(&format, Money { scale: 2 }, &[("-$1,234.50", r#""-1234.50""#)]);
}

#[test]
fn double_decimals_round_but_do_not_overflow() {
    let format = with_decimals(Decimals::Double);
    let cases =
        [("1.50", "1.5"), ("0.00012", "1.2E-4"), ("9007199254740993", "9.007199254740992E15"), ("NaN", r#""NaN""#)];
    assert_written(&format, Decimal(None), &cases);
    let money = [("$1,234.50", "1234.5"), ("-$92,233,720,368,547,758.08", "-9.223372036854776E16")];
    assert_written(&format, Money { scale: 2 }, &money);
    assert_refused(&format, Decimal(None), &[&"9".repeat(400)], "decimals = \"string\"");
}

#[test]
fn dates_are_days_unless_strings_are_asked_for() {
    let days = [
        ("2024-02-29", "19782"),
        ("0044-03-15 BC", "-735160"),
        ("5874897-12-31", "2145042905"),
        ("infinity", "2147483647"),
        ("-infinity", "-2147483648"),
    ];
    for times in [Times::Adaptive, Times::Connect, Times::Microseconds, Times::Nanoseconds] {
        assert_written(&with_times(times), Date, &days);
    }
    let strings = [
        ("2024-02-29", r#""2024-02-29Z""#),
        ("0044-03-15 BC", r#""-0043-03-15Z""#),
        ("12021-01-01", r#""+12021-01-01Z""#),
        ("infinity", r#""infinity""#),
    ];
    assert_written(&with_times(Times::Isostring), Date, &strings);
}

#[test]
fn times_take_the_unit_of_their_mode() {
    for (times, precision, cell, expected, midnight) in [
        (Times::Adaptive, 3, "13:14:15.12", "47655120", "86400000"),
        (Times::Adaptive, 4, "13:14:15.1234", "47655123400", "86400000000"),
        (Times::AdaptiveTimeMicroseconds, 0, "13:14:15", "47655000000", "86400000000"),
        (Times::Connect, 6, "13:14:15.123999", "47655123", "86400000"),
        (Times::Isostring, 6, "13:14:15.1", r#""13:14:15.1Z""#, r#""24:00:00Z""#),
        (Times::Microseconds, 0, "13:14:15", "47655000000", "86400000000"),
        (Times::Nanoseconds, 6, "13:14:15.123456", "47655123456000", "86400000000000"),
    ] {
        assert_written(&with_times(times), Time { precision }, &[(cell, expected), ("24:00:00", midnight)]);
    }
    assert_refused(&plain(), Time { precision: 3 }, &["13:14:15.1234"], "times = \"microseconds\"");
}

#[test]
fn timestamps_take_the_unit_of_their_mode() {
    for (times, precision, cell, expected) in [
        (Times::Adaptive, 3, "1969-12-31 23:59:59.999", "-1"),
        (Times::Adaptive, 3, "294276-12-31 23:59:59.999", "9224318015999999"),
        (Times::Adaptive, 6, "1900-01-01 00:00:00.000001", "-2208988799999999"),
        (Times::Adaptive, 6, "12021-01-01 00:00:00", "317178979200000000"),
        (Times::Adaptive, 6, "294247-01-10 04:00:54.775806", "9223372036854775806"),
        (Times::AdaptiveTimeMicroseconds, 0, "1500-06-01 12:00:00", "-14818680000000"),
        (Times::Connect, 6, "1969-12-31 23:59:59.999999", "-1"),
        (Times::Microseconds, 0, "0044-03-15 12:00:00 BC", "-63517780800000000"),
        (Times::Nanoseconds, 6, "2024-02-29 13:14:15.123456", "1709212455123456000"),
    ] {
        let cases = [(cell, expected), ("infinity", MAX), ("-infinity", MIN)];
        assert_written(&with_times(times), Timestamp { precision }, &cases);
    }
    let strings = [
        ("2024-02-29 13:14:00", r#""2024-02-29T13:14:00Z""#),
        ("294276-12-31 23:59:59.999999", r#""+294276-12-31T23:59:59.999999Z""#),
        ("-infinity", r#""-infinity""#),
    ];
    assert_written(&with_times(Times::Isostring), Timestamp { precision: 6 }, &strings);
}

#[test]
fn a_timestamp_that_would_overflow_or_read_as_infinite_is_undeliverable() {
    let micros = ["294247-01-10 04:00:54.775807", "294276-12-31 23:59:59.999999"];
    assert_refused(&plain(), Timestamp { precision: 6 }, &micros, "times = \"isostring\"");
    let nanos = ["1677-01-01 00:00:00", "9999-12-31 00:00:00"];
    assert_refused(&with_times(Times::Nanoseconds), Timestamp { precision: 6 }, &nanos, "times = \"isostring\"");
}

#[test]
fn zoned_values_are_utc_strings_in_every_mode() {
    let times = [
        ("13:14:15.5+02", r#""11:14:15.5Z""#),
        ("23:00:00-08", r#""07:00:00Z""#),
        ("00:00:00+05:41:16", r#""18:18:44Z""#),
        ("24:00:00+00", r#""24:00:00Z""#),
        ("24:00:00-02", r#""02:00:00Z""#),
    ];
    let timestamps = [
        ("1970-01-01 00:00:00+00", r#""1970-01-01T00:00:00.000000Z""#),
        ("0044-03-15 12:00:00.12+00 BC", r#""-0043-03-15T12:00:00.120000Z""#),
        ("12021-01-01 00:00:00.000001+00", r#""+12021-01-01T00:00:00.000001Z""#),
        ("-infinity", r#""-infinity""#),
    ];
    for format in [Times::Adaptive, Times::Connect, Times::Isostring, Times::Nanoseconds].map(with_times) {
        assert_written(&format, TimeTz, &times);
        assert_written(&format, TimestampTz { precision: 6 }, &timestamps);
    }
}

#[test]
fn a_zoned_timestamp_is_padded_to_its_declared_precision_and_never_cut() {
    for (precision, fraction, expected) in
        [(0, "", ""), (3, ".12", ".120"), (3, ".1234", ".1234"), (6, ".12", ".120000")]
    {
        let json = written(
            &plain(),
            Column::new("", "", TimestampTz { precision }),
            &format!("2024-02-29 13:14:15{fraction}+00"),
        );
        assert_eq!(json, Ok(format!("\"2024-02-29T13:14:15{expected}Z\"")));
    }
}

#[test]
fn intervals_are_microseconds_with_an_average_month() {
    let cases = [
        ("P1Y2M3DT4H5M6.7S", "37091106700000"),
        ("P-1Y-2M3DT-4H-5M-6.000007S", "-36572706000007"),
        ("P1M", "2629800000000"),
        ("PT1.000001S", "1000001"),
        ("PT0S", "0"),
        ("infinity", MAX),
        ("-infinity", MIN),
    ];
    assert_written(&plain(), Interval, &cases);
    assert_refused(&plain(), Interval, &["P178000000Y", "P-300000Y"], "format = \"native\"");
}

#[test]
fn bytes_follow_their_mode() {
    for (binary, expected) in [
        (Binary::Bytes, r#""+/8Q/g==""#),
        (Binary::Base64, r#""+/8Q/g==""#),
        (Binary::Base64UrlSafe, r#""-_8Q_g==""#),
        (Binary::Hex, r#""fbff10fe""#),
    ] {
        let format = debezium(Options { binary, ..Options::default() });
        assert_written(&format, Bytes, &[(r"\xfbff10fe", expected), (r"\x", r#""""#)]);
        assert_written(&format, bits(10), &[("1000000011", r#""AwI=""#)]);
    }
}

#[test]
fn bits_are_a_little_endian_number_or_a_boolean() {
    let cases = [("101", r#""BQ==""#), ("100000000", r#""AAE=""#), ("000000001", r#""AQ==""#), ("00", r#""""#)];
    assert_written(&plain(), Bits { length: None, varying: true }, &cases);
    assert_written(&plain(), bits(1), &[("1", "true"), ("0", "false")]);
    assert_refused(&plain(), Bits { length: Some(1), varying: true }, &[""], "format = \"native\"");
}

#[test]
fn a_map_is_json_in_a_string() {
    let cases = [
        ("", r#""{}""#),
        (r#""k"=>"v", "n"=>NULL, ""=>"NULL""#, r#""{\"k\":\"v\",\"n\":null,\"\":\"NULL\"}""#),
        ("\"a\\\"\"=>\"\\\\\n\"", r#""{\"a\\\"\":\"\\\\\\n\"}""#),
    ];
    assert_written(&plain(), Map, &cases);
    assert_refused(&plain(), Map, &["k=>v", r#""k"=>"v", "#, r#""k"=>"v"#], "wakeline skip");
}

#[test]
fn points_and_geometries_are_structs() {
    let points = [
        ("(1.5,-2)", r#"{"x":1.5,"y":-2.0,"wkb":"AQEAAAAAAAAAAAD4PwAAAAAAAADA","srid":null}"#),
        ("(NaN,Infinity)", r#"{"x":"NaN","y":"Infinity","wkb":"AQEAAAAAAAAAAAD4fwAAAAAAAPB/","srid":null}"#),
    ];
    assert_written(&plain(), Point, &points);
    let geometries = [
        (
            "0101000020E6100000000000000000F03F0000000000000040",
            r#"{"wkb":"AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==","srid":4326}"#,
        ),
        ("0101000000000000000000F03F0000000000000040", r#"{"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","srid":null}"#),
    ];
    assert_written(&plain(), Geometry, &geometries);
    assert_written(&plain(), Geography, &geometries);
}

#[test]
fn arrays_nest_unless_a_schema_declares_one_dimension() {
    for format in [plain(), with_schema()] {
        assert_written(&format, array(Int32), &[("{}", "[]"), ("{1,NULL}", "[1,null]"), ("[0:1]={1,2}", "[1,2]")]);
        assert_written(&format, array(decimal(6, 2)), &[("{1.50,-2.25}", r#"["AJY=","/x8="]"#)]);
        assert_written(&format, array(Text), &[(r#"{"a,b","c\"d",NULL,"NULL"}"#, r#"["a,b","c\"d",null,"NULL"]"#)]);
        assert_written(&format, array(Map), &[(r#"{"\"a\"=>\"1\""}"#, r#"["{\"a\":\"1\"}"]"#)]);
        assert_refused(&format, array(decimal(6, 2)), &["{NaN}"], "decimals = \"string\"");
    }
    assert_written(&plain(), array(Int32), &[("{{1,2},{3,4}}", "[[1,2],[3,4]]")]);
    assert_refused(&with_schema(), array(Int32), &["{{1,2},{3,4}}"], "include_schema = false");
}

#[test]
fn an_absent_new_value_is_a_placeholder_of_its_type() {
    let (text, bytes) = (r#""__debezium_unavailable_value""#, r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#);
    let numbers =
        "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]";
    for (value_type, expected) in [
        (Text, text),
        (Json, text),
        (SearchVector, text),
        (Bytes, bytes),
        (Map, r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#),
        (Geometry, &format!(r#"{{"wkb":{bytes},"srid":null}}"#)),
        (array(Text), &format!("[{text}]")),
        (array(Bytes), &format!("[{bytes}]")),
        (array(Uuid), r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#),
        (array(Int64), numbers),
        (array(Date), numbers),
        (array(Float64), &numbers.replace(',', ".0,").replace(']', ".0]")),
    ] {
        assert_written(&plain(), value_type, &[(ABSENT, expected)]);
    }
    assert_written(&debezium(Options { binary: Binary::Hex, ..Options::default() }), Bytes, &[(ABSENT, text)]);
    assert_written(&with_decimals(Decimals::String), Decimal(None), &[(ABSENT, text)]);

    for value_type in [Decimal(None), array(decimal(6, 2))] {
        assert_refused(&plain(), value_type, &[ABSENT], "decimals = \"string\"");
    }
    for value_type in [Int32, bits(100_000), array(Bool), array(Point)] {
        assert_refused(&plain(), value_type, &[ABSENT], "format = \"native\"");
    }
}
