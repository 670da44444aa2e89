//! The SQL condition that finds rows by their keys.

use wakeline_actors::model::{Column, Table, ValueType};

/// `literal` is given only cells that have their type's form. `None` if a cell has not, or equal values of its type
/// can be printed in two ways.
pub fn condition(
    table: &Table,
    keys: &[Vec<String>],
    quote_name: impl Fn(&str) -> String,
    literal: impl Fn(&Column, &str) -> String,
) -> Option<String> {
    let columns = || table.key.iter().map(|&column| &table.columns[column]);
    let one = |key: &Vec<String>| {
        let each = columns().zip(key).map(|(column, cell)| {
            let value = is_exact(&column.value_type, cell).then(|| literal(column, cell))?;
            Some(if key.len() == 1 { value } else { format!("{} = {value}", quote_name(&column.name)) })
        });
        Some(each.collect::<Option<Vec<_>>>()?.join(" AND "))
    };
    let all = keys.iter().map(one).collect::<Option<Vec<_>>>()?;
    Some(match table.key[..] {
        [only] => format!("{} IN ({})", quote_name(&table.columns[only].name), all.join(", ")),
        _ => all.join(" OR "),
    })
}

/// Whether a row with this value would have exactly this cell.
fn is_exact(value_type: &ValueType, cell: &str) -> bool {
    use crate::format::value::temporal;
    fn is_printed<T: std::str::FromStr + ToString>(cell: &str) -> bool {
        cell.parse::<T>().is_ok_and(|number| number.to_string() == cell)
    }
    let is_hex = |digits: &str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_trimmed = |time: &str| !(time.contains('.') && time.ends_with(['0', '.']));
    match value_type {
        ValueType::Int16 => is_printed::<i16>(cell),
        ValueType::Int32 => is_printed::<i32>(cell),
        ValueType::Int64 => is_printed::<i64>(cell),
        ValueType::UInt64 => is_printed::<u64>(cell),
        ValueType::Bool => matches!(cell, "t" | "f"),
        ValueType::Text => !cell.contains('\0'),
        ValueType::Enum { labels } => labels.iter().any(|label| label == cell),
        ValueType::Uuid => cell.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && cell.split('-').all(is_hex),
        ValueType::Bytes => cell.strip_prefix("\\x").is_some_and(|digits| digits.len() % 2 == 0 && is_hex(digits)),
        ValueType::Decimal(Some(size)) => {
            let digits = cell.strip_prefix('-').filter(|rest| rest.contains(|it| ('1'..='9').contains(&it)));
            let digits = digits.unwrap_or(cell);
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            is_printed::<u128>(whole)
                && fraction.len() == size.scale.max(0) as usize
                && fraction.bytes().all(|byte| byte.is_ascii_digit())
                && !cell.ends_with('.')
        }
        ValueType::Date => temporal::date(cell.as_bytes()).is_ok(),
        ValueType::Timestamp { .. } => temporal::timestamp(cell.as_bytes()).is_ok() && is_trimmed(cell),
        ValueType::TimestampTz { .. } => {
            temporal::utc_timestamp(cell.as_bytes()).is_ok() && cell.strip_suffix("+00").is_some_and(is_trimmed)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use wakeline_actors::model::DecimalSize;

    use super::*;

    #[test]
    fn a_value_in_another_spelling_is_refused() {
        let money = ValueType::Decimal(Some(DecimalSize { precision: 8, scale: 2 }));
        let cases = [
            (ValueType::Int16, "-7", ["07", "+7", "70000", "7 OR 1"]),
            (money, "-0.50", ["1.5", "01.50", "-0.00", "1.5;"]),
            (ValueType::Bytes, "\\x0a", ["0a", "\\x0A", "\\x0", "\\x0'"]),
            (
                ValueType::Timestamp { precision: 6 },
                "2024-02-29 13:14:10",
                ["2024-02-29 13:14:10.50", "2024-02-29T13:14:10", "2023-02-29 13:14:10", "now"],
            ),
        ];
        for (value_type, exact, others) in cases {
            assert!(is_exact(&value_type, exact), "{exact}");
            others.iter().for_each(|other| assert!(!is_exact(&value_type, other), "{other}"));
        }
    }
}
