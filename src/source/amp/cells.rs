//! Writes Arrow values as the cells of the types that [`value_type`] gives them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor, ArrowPrimitiveType, OffsetSizeTrait};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use wakeline_actors::model::ValueType;

use super::numbers::{apply_scale, write_float, write_hex, write_text};
use super::table::value_type;
use super::times::{write_date, write_interval, write_time, write_timestamp};
use crate::format::json::{self, write_integer};
use crate::format::native;

/// Appends the value in a row.
type Write<'a> = Box<dyn FnMut(&mut Vec<u8>, usize) + 'a>;
/// Appends the value in a row, unless it is null. Says whether it did.
type WriteUnlessNull<'a> = Box<dyn FnMut(&mut Vec<u8>, usize) -> bool + 'a>;

pub(super) struct Reader<'a>(WriteUnlessNull<'a>);

impl<'a> Reader<'a> {
    /// The array's type must have a [`value_type`].
    pub fn new(array: &'a dyn Array) -> Self {
        use DataType::*;
        use TimeUnit::*;
        let bytes = |out: &mut Vec<u8>, bytes: &[u8]| write_hex(out, br"\x", bytes);
        let text = |out: &mut Vec<u8>, text: &str| out.extend_from_slice(text.as_bytes());
        match *array.data_type() {
            Null => Self(Box::new(|_, _| false)),
            Boolean => values(array.as_boolean(), |out, value| out.push(if value { b't' } else { b'f' })),
            Int8 => numbers::<Int8Type>(array, write_integer),
            Int16 => numbers::<Int16Type>(array, write_integer),
            Int32 => numbers::<Int32Type>(array, write_integer),
            Int64 => numbers::<Int64Type>(array, write_integer),
            UInt8 => numbers::<UInt8Type>(array, write_integer),
            UInt16 => numbers::<UInt16Type>(array, write_integer),
            UInt32 => numbers::<UInt32Type>(array, write_integer),
            UInt64 => numbers::<UInt64Type>(array, write_integer),
            Float16 => numbers::<Float16Type>(array, |out, value| write_float(out, value.to_f32())),
            Float32 => numbers::<Float32Type>(array, write_float),
            Float64 => numbers::<Float64Type>(array, write_float),
            Decimal32(_, scale) => decimals::<Decimal32Type>(array, scale, write_integer),
            Decimal64(_, scale) => decimals::<Decimal64Type>(array, scale, write_integer),
            Decimal128(_, scale) => decimals::<Decimal128Type>(array, scale, write_integer),
            Decimal256(_, scale) => decimals::<Decimal256Type>(array, scale, |out, value| match value.to_i128() {
                Some(small) => write_integer(out, small),
                None => write_text(out, value),
            }),
            Utf8 => values(array.as_string::<i32>(), text),
            LargeUtf8 => values(array.as_string::<i64>(), text),
            Utf8View => values(array.as_string_view(), text),
            Binary => values(array.as_binary::<i32>(), bytes),
            LargeBinary => values(array.as_binary::<i64>(), bytes),
            BinaryView => values(array.as_binary_view(), bytes),
            FixedSizeBinary(_) => values(array.as_fixed_size_binary(), |out, bytes| write_hex(out, b"0x", bytes)),
            Date32 => numbers::<Date32Type>(array, |out, days| write_date(out, days.into())),
            Date64 => numbers::<Date64Type>(array, |out, count| write_timestamp(out, count, Millisecond, false)),
            Timestamp(Second, _) => timestamps::<TimestampSecondType>(array),
            Timestamp(Millisecond, _) => timestamps::<TimestampMillisecondType>(array),
            Timestamp(Microsecond, _) => timestamps::<TimestampMicrosecondType>(array),
            Timestamp(Nanosecond, _) => timestamps::<TimestampNanosecondType>(array),
            Time32(Second) => times::<Time32SecondType>(array, Second),
            Time32(_) => times::<Time32MillisecondType>(array, Millisecond),
            Time64(Nanosecond) => times::<Time64NanosecondType>(array, Nanosecond),
            Time64(_) => times::<Time64MicrosecondType>(array, Microsecond),
            Duration(Second) => durations::<DurationSecondType>(array, Second),
            Duration(Millisecond) => durations::<DurationMillisecondType>(array, Millisecond),
            Duration(Microsecond) => durations::<DurationMicrosecondType>(array, Microsecond),
            Duration(Nanosecond) => durations::<DurationNanosecondType>(array, Nanosecond),
            Interval(IntervalUnit::YearMonth) => {
                numbers::<IntervalYearMonthType>(array, |out, months| write_interval(out, months, 0, 0, Second))
            }
            Interval(IntervalUnit::DayTime) => numbers::<IntervalDayTimeType>(array, |out, value| {
                write_interval(out, 0, value.days, value.milliseconds.into(), Millisecond)
            }),
            Interval(IntervalUnit::MonthDayNano) => numbers::<IntervalMonthDayNanoType>(array, |out, value| {
                write_interval(out, value.months, value.days, value.nanoseconds, Nanosecond)
            }),
            Dictionary(..) => dictionary(array),
            _ if value_type(array.data_type()) == Some(ValueType::Json) => unless_null(array, document(array)),
            _ => unless_null(array, scalar_list(array)),
        }
    }

    /// Appends the cell of that row, unless it is null. Says whether it did.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, row: usize) -> bool {
        (self.0)(out, row)
    }
}

fn values<'a, A: ArrayAccessor + 'a>(array: A, write: impl Fn(&mut Vec<u8>, A::Item) + 'a) -> Reader<'a> {
    Reader(Box::new(move |out, row| array.is_valid(row).then(|| write(out, array.value(row))).is_some()))
}

fn unless_null<'a>(array: &'a dyn Array, mut write: Write<'a>) -> Reader<'a> {
    Reader(Box::new(move |out, row| array.is_valid(row).then(|| write(out, row)).is_some()))
}

fn numbers<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(&mut Vec<u8>, T::Native) + 'a,
) -> Reader<'a> {
    values(array.as_primitive::<T>(), write)
}

fn decimals<'a, T: DecimalType>(
    array: &'a dyn Array,
    scale: i8,
    write: impl Fn(&mut Vec<u8>, T::Native) + 'a,
) -> Reader<'a> {
    numbers::<T>(array, move |out, unscaled| {
        let start = out.len();
        write(out, unscaled);
        apply_scale(out, start, scale);
    })
}

fn timestamps<T: ArrowTimestampType>(array: &dyn Array) -> Reader<'_> {
    let is_utc = matches!(array.data_type(), DataType::Timestamp(_, Some(_)));
    numbers::<T>(array, move |out, count| write_timestamp(out, count, T::UNIT, is_utc))
}

fn times<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, unit: TimeUnit) -> Reader<'_> {
    numbers::<T>(array, move |out, count| write_time(out, count.into(), unit))
}

fn durations<T: ArrowPrimitiveType<Native = i64>>(array: &dyn Array, unit: TimeUnit) -> Reader<'_> {
    numbers::<T>(array, move |out, count| write_interval(out, 0, 0, count, unit))
}

fn dictionary<'a>(array: &'a dyn Array) -> Reader<'a> {
    arrow_array::downcast_dictionary_array! {
        array => {
            let mut values = Reader::new(array.values());
            Reader(Box::new(move |out, row| array.key(row).is_some_and(|key| values.write(out, key))))
        }
        other => unreachable!("{other} is no dictionary")
    }
}

type Spans<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

/// The items of all rows of a list or map, and which of them each row has.
fn items(array: &dyn Array) -> (&dyn Array, Spans<'_>) {
    fn between<O: OffsetSizeTrait>(offsets: &[O]) -> Spans<'_> {
        Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
    }
    match *array.data_type() {
        DataType::List(_) => (array.as_list::<i32>().values(), between(array.as_list::<i32>().value_offsets())),
        DataType::LargeList(_) => (array.as_list::<i64>().values(), between(array.as_list::<i64>().value_offsets())),
        DataType::FixedSizeList(_, size) => {
            let size = size as usize;
            (array.as_fixed_size_list().values(), Box::new(move |row| row * size..(row + 1) * size))
        }
        _ => (array.as_map().entries(), between(array.as_map().value_offsets())),
    }
}

fn enclosed<'a>([open, close]: [u8; 2], spans: Spans<'a>, mut item: Write<'a>) -> Write<'a> {
    Box::new(move |out, row| {
        out.push(open);
        for index in spans(row) {
            item(out, index);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(close);
    })
}

/// `{"1",NULL}`
fn scalar_list(array: &dyn Array) -> Write<'_> {
    let (items, spans) = items(array);
    let (mut reader, mut text) = (Reader::new(items), Vec::new());
    let item = move |out: &mut Vec<u8>, index| {
        text.clear();
        if !reader.write(&mut text, index) {
            return out.extend_from_slice(b"NULL");
        }
        json::quoted(out, |out| {
            for &byte in &text {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                out.push(byte);
            }
        });
    };
    enclosed(*b"{}", spans, Box::new(item))
}

/// A struct as a JSON object, and a list or map as an array.
fn document(array: &dyn Array) -> Write<'_> {
    let Some(object) = array.as_struct_opt() else {
        let (items, spans) = items(array);
        return enclosed(*b"[]", spans, json_value(items));
    };
    let labels = object.fields().iter().map(|field| json::string(field.name()) + ":");
    let mut fields: Vec<_> = labels.zip(object.columns().iter().map(|column| json_value(column))).collect();
    Box::new(move |out, row| {
        out.push(b'{');
        for (label, value) in &mut fields {
            out.extend_from_slice(label.as_bytes());
            value(out, row);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    })
}

/// As the native format writes a column of that type.
fn json_value(array: &dyn Array) -> Write<'_> {
    let value_type = value_type(array.data_type()).expect("the table's description has checked the type");
    let (mut reader, mut write, mut text) = (Reader::new(array), native::types::writer(&value_type), Vec::new());
    Box::new(move |out, row| {
        let start = out.len();
        text.clear();
        if !reader.write(&mut text, row) {
            out.extend_from_slice(b"null");
        } else if write(out, &text).is_err() {
            // Such as a date beyond the year 5,874,897. A document has no type to break, so its text will do.
            out.truncate(start);
            json::write_string(out, &text);
        }
    })
}
