//! The records of the MySQL connector's schema change topic.

use serde_json::{Value, json};
use wakeline_actors::model::{Column, ColumnDefault, Event, Table, TableName, ValueType};

use super::text;
use crate::format::debezium::binlog::BinlogSource;
use crate::format::debezium::connect::{Kind, Schema};
use crate::format::debezium::{SourceInfo, source};
use crate::format::encoding::Json;

pub fn schemas(origin: &SourceInfo) -> [Schema; 2] {
    let named = |name: &str, fields: Vec<(&str, Schema)>| {
        Kind::structure(fields).logical(format!("io.debezium.connector.{name}"))
    };
    let list = |items: Schema| Kind::Array(Box::new(items.required()));
    let (text, number, flag) = (Kind::String.optional(), Kind::Int32.optional(), Kind::Boolean.optional());
    let column = vec![
        ("name", Kind::String.required()),
        ("jdbcType", Kind::Int32.required()),
        ("nativeType", number.clone()),
        ("typeName", Kind::String.required()),
        ("typeExpression", text.clone()),
        ("charsetName", text.clone()),
        ("length", number.clone()),
        ("scale", number),
        ("position", Kind::Int32.required()),
        ("optional", flag.clone()),
        ("autoIncremented", flag.clone()),
        ("generated", flag),
        ("comment", text.clone()),
        ("defaultValueExpression", text.clone()),
        ("enumValues", list(text.clone()).optional()),
    ];
    let table = vec![
        ("defaultCharsetName", text.clone()),
        ("primaryKeyColumnNames", list(text.clone()).optional()),
        ("columns", list(named("schema.Column", column)).required()),
        ("comment", text.clone()),
    ];
    let change = vec![
        ("type", Kind::String.required()),
        ("id", Kind::String.required()),
        ("table", named("schema.Table", table)),
    ];
    let value = vec![
        ("source", source::schema(origin)),
        ("ts_ms", Kind::Int64.required()),
        ("databaseName", text.clone()),
        ("schemaName", text.clone()),
        ("ddl", text),
        ("tableChanges", list(named("schema.Change", change)).required()),
    ];
    let key = vec![("databaseName", Kind::String.required())];
    [("Key", key), ("Value", value)]
        .map(|(part, fields)| named(&format!("{}.SchemaChange{part}", origin.connector), fields).required())
}

pub fn record(event: Event, origin: &SourceInfo, now_us: i64) -> [Value; 2] {
    let [database, table, ddl, change, shape] = [0, 1, 2, 3, 4].map(|column| text(event, column));
    let name = TableName::new(database.unwrap_or_default(), table.unwrap_or_default());
    let id = format!("\"{}\".\"{}\"", name.schema, name.name);
    let shape = shape.and_then(|shape| serde_json::from_str(shape).ok()).and_then(|table: Table| {
        let key: Vec<_> =
            table.key.iter().map(|&column| Some(&table.columns.get(column)?.name)).collect::<Option<_>>()?;
        let columns: Value = table.columns.iter().zip(1..).map(describe).collect();
        Some(json!({"primaryKeyColumnNames": key, "columns": columns}))
    });
    let changes = Vec::from_iter(change.map(|change| json!({"type": change, "id": id, "table": shape})));

    let mut field = Vec::new();
    BinlogSource::<Json>::new(&Table { name, ..Table::statements() }, origin).write(&mut field, event);
    let source: Value = serde_json::from_slice(&field[br#","source":"#.len()..]).expect("it was just written");
    let value = json!({"source": source, "ts_ms": now_us / 1000, "databaseName": database, "ddl": ddl, "tableChanges": changes});
    [json!({"databaseName": database}), value]
}

/// What the schema history does not keep, such as AUTO_INCREMENT and comments, is null.
fn describe((column, position): (&Column, u32)) -> Value {
    let (name, arguments) = column.sql_type.split_once('(').unwrap_or((&column.sql_type, ""));
    let mut sizes = arguments.trim_end_matches(')').split(',').map(|size| size.parse::<u32>().ok());
    let labels = match &column.value_type {
        ValueType::Enum { labels } => {
            Some(labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Value>())
        }
        _ => None,
    };
    let default = if let Some(ColumnDefault::Constant(text)) = &column.default { Some(text) } else { None };
    json!({
        "name": column.name, "jdbcType": jdbc_type(name), "typeName": name.to_uppercase(), "typeExpression": name.to_uppercase(),
        "length": sizes.next(), "scale": sizes.next(), "position": position, "optional": column.nullable,
        "defaultValueExpression": default, "enumValues": labels,
    })
}

/// The constants of `java.sql.Types`.
fn jdbc_type(name: &str) -> i32 {
    match name.trim_end_matches(" unsigned") {
        "boolean" => 16,
        "bit" => -7,
        "tinyint" | "smallint" => 5,
        "mediumint" | "int" | "year" => 4,
        "bigint" => -5,
        "float" => 6,
        "double" => 8,
        "decimal" => 3,
        "char" | "enum" | "set" => 1,
        "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => 12,
        "binary" => -2,
        "varbinary" => -3,
        "tinyblob" | "blob" | "mediumblob" | "longblob" => 2004,
        "date" => 91,
        "time" => 92,
        "datetime" => 93,
        "timestamp" => 2014,
        _ => 1111,
    }
}
