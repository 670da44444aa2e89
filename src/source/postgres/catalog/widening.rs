//! Which types hold every value of which others.

use wakeline_actors::model::{Column, ValueType};

pub fn widens(from: &Column, to: &Column) -> bool {
    holds(&from.value_type, &from.sql_type, &to.value_type, &to.sql_type)
}

fn holds(from: &ValueType, from_sql: &str, to: &ValueType, to_sql: &str) -> bool {
    use ValueType::*;
    let whole_digits = |size: &wakeline_actors::model::DecimalSize| i32::from(size.precision) - i32::from(size.scale);
    match (from, to) {
        (Array { element: from, .. }, Array { element: to, .. }) => {
            holds(from, from_sql.trim_end_matches("[]"), to, to_sql.trim_end_matches("[]"))
        }
        (Int16, Int32 | Int64) | (Int32, Int64) | (Float32, Float64) | (Decimal(Some(_)), Decimal(None)) => true,
        (Decimal(Some(from)), Decimal(Some(to))) => to.scale >= from.scale && whole_digits(to) >= whole_digits(from),
        (Time { precision: from }, Time { precision: to })
        | (Timestamp { precision: from }, Timestamp { precision: to })
        | (TimestampTz { precision: from }, TimestampTz { precision: to }) => to >= from,
        (Bits { length: from, .. }, Bits { length: to, varying: true }) => {
            to.unwrap_or(u32::MAX) >= from.unwrap_or(u32::MAX)
        }
        (Enum { labels: from }, Enum { labels: to }) => from.iter().all(|label| to.contains(label)),
        (Enum { .. }, Text) => max_length(to_sql) == Some(u32::MAX),
        // Text also stands for every type that has no variant, and those have nothing in common.
        (Text, Text) => {
            from_sql == to_sql || max_length(from_sql).zip(max_length(to_sql)).is_some_and(|(from, to)| to >= from)
        }
        _ => from == to,
    }
}

/// `None` unless it is a character type.
fn max_length(sql_type: &str) -> Option<u32> {
    match sql_type.trim_end_matches(')').split_once('(') {
        Some(("character varying" | "character", length)) => length.parse().ok(),
        None if matches!(sql_type, "text" | "character varying" | "bpchar") || sql_type.ends_with(".citext") => {
            Some(u32::MAX)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use wakeline_actors::model::DecimalSize;

    use super::*;

    #[test]
    fn wider_means_that_every_value_fits() {
        let text = |sql: &str| Column::new("", sql, ValueType::Text);
        let decimal =
            |precision, scale| Column::new("", "", ValueType::Decimal(Some(DecimalSize { precision, scale })));
        for (narrow, wide) in [
            (text("character varying(9)"), text("character varying(10)")),
            (text("character varying(9)"), text("text")),
            (decimal(8, 2), decimal(10, 3)),
        ] {
            assert!(widens(&narrow, &wide) && !widens(&wide, &narrow), "{narrow:?}");
        }
        for (one, other) in
            [(decimal(8, 2), decimal(8, 3)), (text("inet"), text("text")), (text("int4range"), text("daterange"))]
        {
            assert!(!widens(&one, &other) && !widens(&other, &one), "{one:?}");
        }
    }
}
