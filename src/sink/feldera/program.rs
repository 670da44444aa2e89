//! A pipeline's tables, and whether one of them can take a source's table.

use serde::Deserialize;
use serde_json::Value;
use wakeline_actors::model::{Column, Table, ValueType};

use crate::check::TableKey;

#[derive(Default, PartialEq)]
pub struct Program {
    /// `None` if the server does not show them. Each is then taken to have its source's key.
    tables: Option<Vec<Input>>,
}

#[derive(Deserialize, PartialEq)]
struct Input {
    name: String,
    #[serde(default)]
    case_sensitive: bool,
    primary_key: Option<Vec<String>>,
    #[serde(default)]
    fields: Vec<Value>,
}

pub fn missing(table: &str) -> String {
    format!(
        "the pipeline has no table {table}. Declare it, map it in `table_names`, or leave it out with `only_tables`"
    )
}

impl Program {
    /// One that cannot be read must not pass for one that is hidden, or no table's key would be checked.
    pub fn parse(description: &[u8]) -> Result<Self, &'static str> {
        let unreadable = |_| "has a description that is cut off, or is not Feldera's. Check its address";
        let description: Value = serde_json::from_slice(description).map_err(unreadable)?;
        match description.get("program_info") {
            Some(Value::Null) => Err("has not been compiled. Start it"),
            Some(info) => Ok(Self { tables: Some(Vec::deserialize(&info["schema"]["inputs"]).map_err(unreadable)?) }),
            None => Ok(Self::default()),
        }
    }

    pub fn is_known(&self) -> bool {
        self.tables.is_some()
    }

    /// A name that was declared without quotes matches in any letter case.
    fn find(&self, name: &str) -> Option<&Input> {
        let tables = || self.tables.iter().flatten();
        let in_any_case = |table: &&Input| !table.case_sensitive && table.name.to_lowercase() == name.to_lowercase();
        tables().find(|table| table.name == name).or_else(|| tables().find(in_any_case))
    }

    /// The table as a URL must name it.
    pub fn address(&self, name: &str) -> String {
        match self.find(name) {
            Some(table) if table.case_sensitive && table.name != table.name.to_lowercase() => format!("\"{name}\""),
            Some(table) => table.name.to_lowercase(),
            None => name.to_owned(),
        }
    }

    /// The columns of decimals or money whose values may have more digits after the point than Feldera keeps, each with that number.
    /// It would cut the rest off, and say nothing.
    pub fn narrower_scales(&self, name: &str, source: &Table) -> Vec<(usize, i16)> {
        let narrower = |(index, column): (usize, &Column)| {
            let is_named =
                |field: &&Value| field["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(&column.name));
            let mut declared = &self.find(name)?.fields.iter().find(is_named)?["columntype"];
            while declared["type"] == "ARRAY" {
                declared = &declared["component"];
            }
            let scale = i16::try_from(declared["scale"].as_i64().filter(|_| declared["type"] == "DECIMAL")?).ok()?;
            may_exceed(&column.value_type, scale).then_some((index, scale))
        };
        source.columns.iter().enumerate().filter_map(narrower).collect()
    }

    pub fn vet(&self, name: &str, source: &TableKey) -> Result<(), String> {
        if source.columns.is_empty() {
            return Err(
                "it has no primary key, so a repeated request would double its rows in Feldera. Give it one on \
                        both sides, or leave it out with `only_tables`"
                    .into(),
            );
        }
        if !self.is_known() {
            return Ok(());
        }
        let key = self.find(name).ok_or_else(|| missing(name))?.primary_key.as_deref().unwrap_or_default();
        let has = |column: &String| key.iter().any(|own| own.trim_matches('"').to_lowercase() == column.to_lowercase());
        // A wider key needs columns that only a whole old row has.
        if source.columns.iter().all(has) && (key.len() == source.columns.len() || source.whole_before) {
            return Ok(());
        }
        let harm = match key {
            [] => "no primary key, so a repeated request would double its rows",
            _ => "another primary key than its source, so changes would hit the wrong rows",
        };
        Err(format!("the Feldera table {name} has {harm}. Declare it with PRIMARY KEY ({})", source.columns.join(", ")))
    }
}

fn may_exceed(value_type: &ValueType, places: i16) -> bool {
    match value_type {
        ValueType::Decimal(size) => size.is_none_or(|size| size.scale > places),
        ValueType::Money { scale } => i32::from(*scale) > places.into(),
        ValueType::Array { element, .. } => may_exceed(element, places),
        _ => false,
    }
}

/// Whether a decimal, an amount of money, or any in an array of them needs more than so many decimal places.
pub fn exceeds(text: &[u8], places: i16) -> bool {
    let is_long = |fraction: &[u8]| {
        let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit());
        digits.skip(places.max(0) as usize).any(|&digit| digit != b'0')
    };
    text.split(|&byte| byte == b'.').skip(1).any(is_long)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wakeline_actors::model::TableName;

    use super::*;

    #[test]
    fn a_table_needs_its_sources_key_and_is_found_as_feldera_finds_it() {
        let inputs = json!([
            {"name": "Plain", "case_sensitive": false, "primary_key": ["ID"]},
            {"name": "Quoted", "case_sensitive": true, "primary_key": ["id", "day"]},
            {"name": "heap", "case_sensitive": false},
        ]);
        let description = json!({"program_info": {"schema": {"inputs": inputs}}}).to_string();
        let program = Program::parse(description.as_bytes()).unwrap();
        let vet = |name, column: &str, whole_before| {
            program.vet(name, &TableKey { name: TableName::new("s", "t"), columns: vec![column.into()], whole_before })
        };
        assert_eq!([vet("plain", "id", false), vet("Quoted", "id", true)], [Ok(()), Ok(())]);
        assert!(vet("Quoted", "id", false).unwrap_err().contains("another primary key"));
        assert!(vet("plain", "code", true).unwrap_err().contains("PRIMARY KEY (code)"));
        assert!(vet("heap", "id", true).unwrap_err().contains("double its rows"));
        assert!(vet("quoted", "id", true).unwrap_err().contains("no table quoted"));
        assert_eq!([program.address("PLAIN"), program.address("Quoted")], ["plain", "\"Quoted\""]);
    }

    #[test]
    fn a_description_that_cannot_be_read_does_not_pass_for_a_hidden_one() {
        for description in ["", "<html>", r#"{"program_info":{"sch"#, r#"{"program_info":null}"#] {
            assert!(Program::parse(description.as_bytes()).is_err(), "{description}");
        }
    }

    #[test]
    fn digits_that_would_be_cut_are_found_in_money_and_arrays_too() {
        let tenths = json!({"type": "DECIMAL", "scale": 1});
        let list = json!({"type": "ARRAY", "component": tenths});
        let fields = json!([{"name": "cash", "columntype": tenths}, {"name": "list", "columntype": list}]);
        let description = json!({"program_info": {"schema": {"inputs": [{"name": "t", "fields": fields}]}}});
        let decimals = ValueType::Array { element: ValueType::Decimal(None).into(), delimiter: b',' };
        let columns = vec![Column::new("cash", "", ValueType::Money { scale: 2 }), Column::new("list", "", decimals)];
        let program = Program::parse(description.to_string().as_bytes()).unwrap();
        assert_eq!(program.narrower_scales("t", &Table { columns, ..Table::gaps() }), [(0, 1), (1, 1)]);
        let texts = ["-$1,234.50", "-$1,234.51", "{1.50,22,NULL}", "{{1.5},{2.05}}", "NaN"];
        assert_eq!(texts.map(|text| exceeds(text.as_bytes(), 1)), [false, true, false, true, false]);
    }
}
