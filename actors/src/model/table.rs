use std::fmt;

use serde::{Deserialize, Serialize};

/// Kept as a pair, because either part may hold a dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// Empty for the side streams.
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.schema.is_empty() { f.write_str(&self.name) } else { write!(f, "{}.{}", self.schema, self.name) }
    }
}

/// Side streams are modelled as tables, so that they are ordered, spooled and checkpointed like any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    Rows,
    Messages,
    Gaps,
    SchemaChanges,
    Transactions,
    Heartbeats,
    Statements,
}

/// One shape of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub kind: TableKind,
    /// The source's own number for it, which outlasts a rename.
    pub id: u64,
    /// Counted from 1 by the SchemaRegistry; 0 as it comes from the source.
    pub version: u32,
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in the key's own order. Empty for a keyless table.
    pub key: Vec<usize>,
    /// Whether updates and deletes carry the whole old row.
    pub whole_before: bool,
    /// The catalogue no longer has it, so this is only what the log says. The SchemaRegistry adds what it remembers.
    pub is_dropped: bool,
}

impl Table {
    /// Compares only what the log records, so that a replay gets the same answer whatever the catalogue says today.
    pub fn same_shape(&self, other: &Table) -> bool {
        self.key == other.key
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(|(a, b)| a.is_same(b))
    }

    /// The index of the column of this name.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|&column| &*self.columns[column].name)
    }

    /// The side stream of messages that applications write straight into the log, keyed by their prefix.
    pub fn messages() -> Self {
        let columns = [("prefix", ValueType::Text), ("content", ValueType::Bytes), ("transactional", ValueType::Bool)];
        Self::side_stream("message", TableKind::Messages, &columns)
    }

    /// The side stream that announces gaps, keyed by source. `table` is null for a gap in the whole log.
    pub fn gaps() -> Self {
        let columns = ["source", "table", "reason", "action"].map(|name| (name, ValueType::Text));
        Self::side_stream("_gaps", TableKind::Gaps, &columns)
    }

    /// The side stream that announces each new version of a table, keyed by that table.
    pub fn schema_changes() -> Self {
        use ValueType::{Bool, Json, Text};
        let columns = [
            ("table", Text),
            ("source", Text),
            ("oldSchemaVersionId", Text),
            ("newSchemaVersionId", Text),
            ("changes", Json),
            ("verdict", Text),
            ("action", Text),
            ("mayHaveAlteredRows", Bool),
            ("advice", Text),
            ("ddl", Text),
        ];
        Self::side_stream("_schema_changes", TableKind::SchemaChanges, &columns)
    }

    /// The side stream of `Begin` and `Commit`. Where changes are counted, a `Commit` has a row with each table's name
    /// and count, as a list of pairs.
    pub fn transactions() -> Self {
        Self {
            key: Vec::new(),
            ..Self::side_stream("transactions", TableKind::Transactions, &[("counts", ValueType::Json)])
        }
    }

    /// The side stream that shows that the source is being read.
    pub fn heartbeats() -> Self {
        Self { key: Vec::new(), ..Self::side_stream("_heartbeat", TableKind::Heartbeats, &[]) }
    }

    /// The side stream of DDL, where the log has it. `change` is `CREATE`, `ALTER`, `DROP` or null, and `shape` is the
    /// [`Table`] that it leaves.
    pub fn statements() -> Self {
        let columns = ["database", "table", "ddl", "change", "shape"].map(|name| (name, ValueType::Text));
        Self::side_stream("_ddl", TableKind::Statements, &columns)
    }

    fn side_stream(name: &str, kind: TableKind, columns: &[(&str, ValueType)]) -> Self {
        let columns = columns.iter().map(|(name, value_type)| Column::new(*name, "", value_type.clone())).collect();
        Self {
            name: TableName::new("", name),
            kind,
            id: 0,
            version: 0,
            columns,
            key: vec![0],
            whole_before: false,
            is_dropped: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type as the database spells it. Empty if it has been dropped.
    pub sql_type: String,
    /// The source's own number for the type and its size, which outlasts a rename or a drop.
    pub type_id: u64,
    pub value_type: ValueType,
    /// From the catalogue, which may be newer than a row: a null can still appear where this is false.
    pub nullable: bool,
    /// `None` also for an expression of any other kind.
    pub default: Option<ColumnDefault>,
    /// Adding it may have given existing rows a value.
    pub fills_old_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    /// In a cell's form.
    Constant(String),
    /// It starts with a call, such as `now()` or the next value of a sequence.
    Call,
}

impl Column {
    pub fn new(name: impl Into<String>, sql_type: impl Into<String>, value_type: ValueType) -> Self {
        Self {
            name: name.into(),
            sql_type: sql_type.into(),
            type_id: 0,
            value_type,
            nullable: true,
            default: None,
            fills_old_rows: false,
        }
    }

    /// Whether the log records them alike.
    pub fn is_same(&self, other: &Column) -> bool {
        self.name == other.name && self.type_id == other.type_id
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecimalSize {
    pub precision: u16,
    /// May be negative, or greater than the precision.
    pub scale: i16,
}

impl DecimalSize {
    /// Holds every [`ValueType::UInt64`], for a format that has no unsigned integer.
    pub const UINT64: Self = Self { precision: 20, scale: 0 };
}

/// What a column's cells hold. A cell is UTF-8 text, in the form that each variant shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ValueType {
    /// `t` or `f`
    Bool,
    Int16,
    Int32,
    Int64,
    /// `1.5`, `1e-30`, `1e+300`, `-0`, `NaN`, `Infinity`, `-Infinity`
    Float32,
    Float64,
    /// `-12.50`, `NaN`, `Infinity`, `-Infinity`; never an exponent
    Decimal(Option<DecimalSize>),
    /// `-$1,234.56`: the digits count the currency's smallest unit, of which a whole one has 10^`scale`
    Money {
        scale: u8,
    },
    /// Also every type that has no variant of its own, as the database prints it
    Text,
    Uuid,
    /// May hold line breaks between its tokens
    Json,
    Xml,
    Enum {
        labels: Vec<String>,
    },
    /// `\x00ff`
    Bytes,
    /// `1011`
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    /// `2024-02-29`, `12021-01-01`, `0044-03-15 BC`, `infinity`, `-infinity`
    Date,
    /// `13:14:15.123456`, up to `24:00:00`; `precision` counts the digits of a second
    Time {
        precision: u8,
    },
    /// `13:14:15.5+02`, `00:00:00-08:30`, `00:00:00+05:41:16`
    TimeTz,
    /// `2024-02-29 13:14:15.123`, `0044-03-15 12:00:00 BC`, `infinity`, `-infinity`
    Timestamp {
        precision: u8,
    },
    /// In UTC: `2024-02-29 07:44:15.123456+00`, `0044-03-15 12:00:00+00 BC`, `infinity`, `-infinity`
    TimestampTz {
        precision: u8,
    },
    /// ISO 8601 with a sign on each part: `P1Y2M3DT4H5M6.7S`, `P-1D`, `PT0S`, `infinity`, `-infinity`
    Interval,
    /// `"k"=>"v", "n"=>NULL`
    Map,
    /// `(1.5,-2)`
    Point,
    /// Extended well-known binary, in hex
    Geometry,
    Geography,
    /// `top.mid.leaf`
    LabelPath,
    /// `'sea' 'wave'`
    SearchVector,
    /// `{1,NULL}`, `{"a,b","c\"d"}`, `{{1},{2}}`, `[0:1]={p,q}`
    Array {
        element: Box<ValueType>,
        delimiter: u8,
    },
    /// Up to `18446744073709551615`
    UInt64,
}
