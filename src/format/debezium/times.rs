//! Dates, times and intervals under each setting of `times`.

use super::Times;
use super::connect::{Kind, Schema};
use super::types::Mapping;
use crate::format::cells::{self, Fault};
use crate::format::encoding::Encoding;
use crate::format::iso8601;
use crate::format::value::interval::{self, Interval};
use crate::format::value::temporal::{self, MICROS_PER_DAY, Time};

/// Debezium's average month: a twelfth of 365.25 days.
const MICROS_PER_MONTH: i64 = MICROS_PER_DAY * 1461 / 48;

const TIMESTAMP_OVERFLOW: Fault = Fault(
    "holds a timestamp too far from 1970 for a 64-bit count of its unit; \
     set `times = \"isostring\"`, which carries it",
);
const FINER_THAN_DECLARED: Fault = Fault(
    "holds a finer fraction of a second than its type declares; set `times = \"microseconds\"`, which carries it",
);
const NOT_A_TIME_OF_DAY: Fault =
    Fault("holds a time that is negative or longer than a day; set `times = \"microseconds\"`, which carries it");
const INTERVAL_OVERFLOW: Fault =
    Fault("holds an interval too long for a 64-bit count of microseconds; set `format = \"native\"`, which carries it");

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    /// Kafka Connect's own types, whose user has chosen to lose the rest.
    RoundedMillis,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// `None` where the value is a string.
    fn of(mode: Times, precision: u8) -> Option<Self> {
        match mode {
            Times::Adaptive | Times::AdaptiveTimeMicroseconds if precision <= 3 => Some(Self::Millis),
            Times::Adaptive | Times::AdaptiveTimeMicroseconds | Times::Microseconds => Some(Self::Micros),
            Times::Connect => Some(Self::RoundedMillis),
            Times::Nanoseconds => Some(Self::Nanos),
            Times::Isostring => None,
        }
    }

    fn schema(self, kind: Kind, name: &str) -> Schema {
        match self {
            Self::RoundedMillis => connect_type(kind, name),
            Self::Millis => time_type(kind, name),
            Self::Micros => time_type(kind, &format!("Micro{name}")),
            Self::Nanos => time_type(kind, &format!("Nano{name}")),
        }
    }

    /// How many of this unit there are in `days` and `time`.
    #[inline]
    fn count(self, days: i64, time: Time) -> Result<i128, Fault> {
        let micros = time.day_micros();
        let (per_day, within_day) = match self {
            Self::Millis if micros % 1000 != 0 => return Err(FINER_THAN_DECLARED),
            Self::Millis | Self::RoundedMillis => (MICROS_PER_DAY / 1000, micros / 1000),
            Self::Micros => (MICROS_PER_DAY, micros),
            Self::Nanos => (MICROS_PER_DAY * 1000, micros * 1000),
        };
        Ok(i128::from(days) * i128::from(per_day) + i128::from(within_day))
    }
}

fn time_type(kind: Kind, name: &str) -> Schema {
    kind.logical(format!("io.debezium.time.{name}"))
}

fn connect_type(kind: Kind, name: &str) -> Schema {
    kind.logical(format!("org.apache.kafka.connect.data.{name}"))
}

pub fn date<E: Encoding>(mode: Times) -> Mapping {
    if mode == Times::Isostring {
        let write = cells::extended_string::<E, _>(temporal::date, |out, date| {
            iso8601::write_date(out, date);
            out.push(b'Z');
        });
        return (time_type(Kind::String, "IsoDate"), write);
    }
    let write = cells::epoch_days::<E>();
    (if mode == Times::Connect { connect_type(Kind::Int32, "Date") } else { time_type(Kind::Int32, "Date") }, write)
}

pub fn time<E: Encoding>(precision: u8, mode: Times) -> Mapping {
    let mode = if mode == Times::AdaptiveTimeMicroseconds { Times::Microseconds } else { mode };
    let Some(unit) = Unit::of(mode, precision) else {
        return (time_type(Kind::String, "IsoTime"), cells::parsed(temporal::time, write_utc_time::<E>));
    };
    let write = cells::writer(move |out, text| {
        E::integer(out, unit.count(0, temporal::time(text)?)? as i64);
        Ok(())
    });
    let kind = if matches!(unit, Unit::Millis | Unit::RoundedMillis) { Kind::Int32 } else { Kind::Int64 };
    (unit.schema(kind, "Time"), write)
}

/// MySQL's TIME, which may be negative or longer than a day. Its connector counts microseconds by default.
pub fn elapsed<E: Encoding>(mode: Times) -> Mapping {
    let Some(unit) = Unit::of(mode, 6).filter(|&unit| unit != Unit::RoundedMillis) else {
        let (schema, mut write) = time::<E>(6, mode);
        let write = cells::writer(move |out, text| match temporal::elapsed(text)? {
            0..=MICROS_PER_DAY => write(out, text),
            _ => Err(NOT_A_TIME_OF_DAY),
        });
        return (schema, write);
    };
    let per_micro = if unit == Unit::Nanos { 1000 } else { 1 };
    let write = cells::parsed(temporal::elapsed, move |out, micros| E::integer(out, micros * per_micro));
    (unit.schema(Kind::Int64, "Time"), write)
}

pub fn zoned_time<E: Encoding>() -> Mapping {
    let write = cells::parsed(temporal::zoned_time, |out, zoned| write_utc_time::<E>(out, zoned.in_utc()));
    (time_type(Kind::String, "ZonedTime"), write)
}

fn write_utc_time<E: Encoding>(out: &mut Vec<u8>, time: Time) {
    E::plain_string(out, |out| {
        iso8601::write_time(out, time, 0);
        out.push(b'Z');
    });
}

pub fn timestamp<E: Encoding>(precision: u8, mode: Times) -> Mapping {
    let Some(unit) = Unit::of(mode, precision) else {
        return (time_type(Kind::String, "IsoTimestamp"), cells::utc_string::<E>(temporal::timestamp, 0));
    };
    let count = move |timestamp: temporal::Timestamp| unit.count(timestamp.date.epoch_days(), timestamp.time);
    (
        unit.schema(Kind::Int64, "Timestamp"),
        cells::extended_int64::<E, _>(temporal::timestamp, count, TIMESTAMP_OVERFLOW),
    )
}

/// Debezium pads the fraction to the declared precision.
pub fn zoned_timestamp<E: Encoding>(precision: u8) -> Mapping {
    let write = cells::utc_string::<E>(temporal::utc_timestamp, precision);
    (time_type(Kind::String, "ZonedTimestamp"), write)
}

pub fn interval<E: Encoding>() -> Mapping {
    let count = |Interval { months, days, micros }| {
        let parts = [(months.into(), MICROS_PER_MONTH), (days.into(), MICROS_PER_DAY), (micros, 1)];
        Ok(parts.into_iter().map(|(amount, unit)| i128::from(amount) * i128::from(unit)).sum())
    };
    (
        time_type(Kind::Int64, "MicroDuration"),
        cells::extended_int64::<E, _>(interval::interval, count, INTERVAL_OVERFLOW),
    )
}
