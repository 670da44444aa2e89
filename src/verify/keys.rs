//! Turns a record's key back into its row's cells. It guesses, and keeps a guess only if the sink's encoder makes the
//! same key of it.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use num_bigint::BigInt;
use wakeline_actors::model::{Batch, ValueType};
use wakeline_actors::source::Tables;

use super::expected::Expected;
use super::record::Value;
use crate::format::iso8601;
use crate::format::value::binary::hex_digits;
use crate::format::value::temporal::{Date, MICROS_PER_DAY, Time};

const MAX_GUESSES: usize = 256;

/// `None` if the source could not find the row by them, as when the key is hashed or chosen by the config.
pub fn cells(expected: &mut Expected, tables: &dyn Tables, key: &[u8]) -> Option<Vec<String>> {
    let table = expected.keeps_key().then(|| expected.table.clone())?;
    let (mut guesses, mut columns) = (vec![Vec::new()], table.key.iter().map(|&column| &table.columns[column]));
    Value::Json(key).members(|_, value| {
        let Some(column) = columns.next() else { return };
        let cells = guess(&column.value_type, value.bytes());
        let longer = guesses.iter().flat_map(|start| cells.iter().map(|cell| [start, &[cell.clone()][..]].concat()));
        guesses = longer.take(MAX_GUESSES).collect();
    })?;
    guesses.into_iter().find(|cells| {
        let mut batch = Batch::default();
        batch.push_deletes(&table, 0, [cells]);
        tables.condition(&table, std::slice::from_ref(cells)).is_some()
            && expected.reduce(batch.event(0)).is_ok_and(|reduced| reduced.key == key)
    })
}

fn guess(value_type: &ValueType, json: &[u8]) -> Vec<String> {
    let number = Value::Json(json).integer();
    let text = serde_json::from_slice(json).unwrap_or_else(|_| String::from_utf8_lossy(json).into_owned());
    let bytes = [BASE64_STANDARD, BASE64_URL_SAFE].into_iter().find_map(|alphabet| alphabet.decode(&text).ok());
    let unscaled = |scale: i16| bytes.as_deref().map(|bytes| decimal(bytes, scale.max(0) as usize));
    match *value_type {
        _ if json == b"null" => Vec::new(),
        ValueType::Bool => vec!["t".into(), "f".into()],
        ValueType::UInt64 => [text].into_iter().chain(unscaled(0)).collect(),
        ValueType::Decimal(Some(size)) => {
            unscaled(size.scale).into_iter().chain(number.is_none().then_some(text)).collect()
        }
        ValueType::Bytes => {
            let hex = bytes.map(|bytes| bytes.into_iter().flat_map(hex_digits).map(char::from).collect());
            hex.into_iter().chain([text]).map(|hex: String| format!("\\x{hex}")).collect()
        }
        ValueType::Date => Vec::from_iter(number.map_or(Some(text.replace('Z', "")), date)),
        ValueType::Timestamp { precision } | ValueType::TimestampTz { precision } => {
            let spelled = text.replace('T', " ").replace('Z', "");
            let trimmed =
                if spelled.contains('.') { spelled.trim_end_matches('0').trim_end_matches('.') } else { &spelled };
            // Milliseconds of a finer column would stand for a thousand keys.
            let micros = number
                .map(|count| [Some(count), Some(count / 1000), count.checked_mul(1000).filter(|_| precision <= 3)]);
            let counted = micros.into_iter().flatten().flatten().filter_map(timestamp);
            let zone = if matches!(value_type, ValueType::TimestampTz { .. }) { "+00" } else { "" };
            counted.chain([trimmed.to_owned()]).map(|cell| cell + zone).collect()
        }
        _ => vec![text],
    }
}

fn decimal(bytes: &[u8], scale: usize) -> String {
    let number = BigInt::from_signed_bytes_be(bytes);
    let digits = format!("{:0>width$}", number.magnitude().to_string(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if number < BigInt::ZERO { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

fn date(epoch_days: i64) -> Option<String> {
    /// The calendar repeats every 400 years, so a date before 1970 can be worked out 2,000 years later.
    const SHIFT_DAYS: i64 = 5 * 146_097;
    let days = u32::try_from(epoch_days.checked_add(SHIFT_DAYS)?).ok().filter(|&days| days < 1 << 24)?;
    let (later, mut text) = (Date::from_epoch_days(days), Vec::new());
    iso8601::write_date(&mut text, Date { year: later.year - 2000, ..later });
    String::from_utf8(text).ok()
}

fn timestamp(epoch_micros: i64) -> Option<String> {
    let (micros, mut text) = (epoch_micros.rem_euclid(MICROS_PER_DAY), Vec::new());
    let time = Time { micros: (micros % 1_000_000) as u32, ..Time::from_day_seconds((micros / 1_000_000) as u32) };
    iso8601::write_time(&mut text, time, 0);
    Some(format!("{} {}", date(epoch_micros.div_euclid(MICROS_PER_DAY))?, String::from_utf8_lossy(&text)))
}
