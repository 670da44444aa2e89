//! What a statement in the binlog means for capture.

use wakeline_actors::model::TableName;

use super::{Alteration, Cursor, Dialect, Token, Unreadable, tokens};

/// A write names its tables long before this, and its values may run to a gigabyte.
const WRITE_TOKENS: usize = 10_000;
/// Those that neither change a row without an event nor a table's columns.
const HARMLESS: &str =
    "CREATE|ALTER|DROP|RENAME|GRANT|REVOKE|SET|FLUSH|ANALYZE|OPTIMIZE|REPAIR|INSTALL|UNINSTALL|RELEASE";

pub enum Statement {
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    /// Each with the transaction's id, as the server prints it.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Ddl(Ddl),
    /// A change to rows that was logged as a statement. `None` if it may have been to any table.
    Write(Option<Vec<TableName>>),
    Harmless,
}

pub enum Ddl {
    /// Each `rest` is what follows the name.
    Create {
        table: TableName,
        unless_it_exists: bool,
        rest: Vec<Token>,
    },
    Alter {
        table: TableName,
        rest: Vec<Token>,
    },
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    Truncate(TableName),
    Database {
        name: String,
        is_new: bool,
        unless_it_exists: bool,
        rest: Vec<Token>,
    },
    DropDatabase(String),
    /// It is about these tables, if any.
    Unreadable(Vec<TableName>),
}

impl Statement {
    pub fn parse(text: &str, dialect: &Dialect) -> Self {
        match text {
            "COMMIT" => return Self::Commit,
            "ROLLBACK" => return Self::Rollback,
            _ => {}
        }
        let mut unread = tokens(text, dialect).fuse();
        let opening: Vec<_> = unread.by_ref().take(WRITE_TOKENS).collect();
        let mut cursor = without_settings(&opening);
        let xid = || text.splitn(3, ' ').nth(2).unwrap_or_default().trim().to_ascii_lowercase();
        let savepoint = |cursor: Cursor| cursor.0.last().and_then(Token::name).unwrap_or_default().to_lowercase();
        match () {
            _ if cursor.accept("SAVEPOINT") => Self::Savepoint(savepoint(cursor)),
            _ if cursor.accept("ROLLBACK TO") => Self::RollbackTo(savepoint(cursor)),
            _ if cursor.sees_any("XA START|XA BEGIN") => Self::XaStart,
            _ if cursor.sees("XA END") => Self::XaEnd(xid()),
            _ if cursor.sees("XA COMMIT") => Self::XaCommit(xid()),
            _ if cursor.sees("XA ROLLBACK") => Self::XaRollback(xid()),
            _ if cursor.sees_any("CREATE|ALTER|DROP|RENAME|TRUNCATE") => {
                let whole: Vec<_> = opening.into_iter().chain(unread).collect();
                let ddl = Ddl::parse(without_settings(&whole), dialect);
                ddl.unwrap_or_else(|_| Some(Ddl::Unreadable(names_in(Cursor(&whole), dialect))))
                    .map_or(Self::Harmless, Self::Ddl)
            }
            _ if cursor.is_empty() || cursor.sees_any(HARMLESS) => Self::Harmless,
            _ => Self::Write(targets(cursor, dialect)),
        }
    }

    /// Of statements separated by semicolons. `None` for each that is no DDL.
    pub fn parse_all(text: &str, dialect: &Dialect) -> Vec<Option<Ddl>> {
        let all: Vec<_> = tokens(text, dialect).collect();
        let statements = all.split(|token| token.is(";")).filter(|statement| !statement.is_empty());
        statements.map(|statement| Ddl::parse(Cursor(statement), dialect).ok().flatten()).collect()
    }
}

/// Passes MariaDB's `SET STATEMENT … FOR`.
fn without_settings(tokens: &[Token]) -> Cursor<'_> {
    let mut cursor = Cursor(tokens);
    if cursor.accept("SET STATEMENT") {
        cursor.until("FOR");
        cursor.skip();
    }
    cursor
}

/// Every table that a name in it could stand for.
fn names_in(cursor: Cursor, dialect: &Dialect) -> Vec<TableName> {
    let starts = (0..cursor.0.len()).filter(|&at| at == 0 || !cursor.0[at - 1].is("."));
    starts.filter_map(|at| Cursor(&cursor.0[at..]).table(dialect).ok()).collect()
}

/// Leaves out tables that are only read, where that can be told: checksum tools read captured tables this way.
fn targets(mut cursor: Cursor, dialect: &Dialect) -> Option<Vec<TableName>> {
    if cursor.accept("LOAD") {
        cursor.until("INTO TABLE");
        cursor.accept("INTO TABLE");
    } else if cursor.accept_any("INSERT|REPLACE") {
        while cursor.accept_any("LOW_PRIORITY|DELAYED|HIGH_PRIORITY|IGNORE|INTO") {}
    } else if cursor.accept("UPDATE") {
        return Some(names_in(cursor.until("SET"), dialect));
    } else {
        return cursor.sees_any("DELETE|WITH").then(|| names_in(cursor.until("WHERE"), dialect));
    }
    Some(vec![cursor.table(dialect).ok()?])
}

impl Ddl {
    /// `None` if it is about no table or database.
    fn parse(mut cursor: Cursor, dialect: &Dialect) -> Result<Option<Self>, Unreadable> {
        let table = |cursor: &mut Cursor| {
            let table = cursor.table(dialect);
            if cursor.accept("WAIT") {
                cursor.skip();
            }
            cursor.accept("NOWAIT");
            table
        };
        let verb = cursor.name()?.to_uppercase();
        while cursor.accept_any("OR REPLACE|ONLINE|OFFLINE|IGNORE") {}
        let is_unique = cursor.accept("UNIQUE");
        let is_sequence = cursor.accept("SEQUENCE");
        let is_table = (is_sequence && verb != "ALTER") || cursor.accept_any("TABLE|TABLES");
        let is_database = !is_table && cursor.accept_any("DATABASE|SCHEMA");
        let is_index = !is_table && !is_database && cursor.accept("INDEX");
        let is_conditional = cursor.accept_any("IF EXISTS|IF NOT EXISTS");
        Ok(Some(match verb.as_str() {
            "TRUNCATE" => Self::Truncate(table(&mut cursor)?),
            "CREATE" if is_table => Self::Create {
                table: table(&mut cursor)?,
                unless_it_exists: is_conditional,
                rest: if is_sequence { tokens("() SEQUENCE = 1", dialect).collect() } else { cursor.0.to_vec() },
            },
            "ALTER" if is_table => Self::Alter { table: table(&mut cursor)?, rest: cursor.0.to_vec() },
            "DROP" if is_table => {
                Self::Drop(cursor.items().map(|mut item| table(&mut item)).collect::<Result<_, _>>()?)
            }
            "RENAME" if is_table => {
                let pair = |mut item: Cursor| {
                    Ok((table(&mut item)?, item.accept("TO").then(|| table(&mut item)).ok_or("TO is missing")??))
                };
                Self::Rename(cursor.items().map(pair).collect::<Result<_, Unreadable>>()?)
            }
            "DROP" if is_database => Self::DropDatabase(dialect.fold(&cursor.name()?)),
            "CREATE" | "ALTER" if is_database => {
                let is_unnamed =
                    verb == "ALTER" && cursor.sees_any("DEFAULT|CHARACTER|CHARSET|COLLATE|READ|ENCRYPTION");
                let name = dialect.fold(&if is_unnamed { dialect.database.clone() } else { cursor.name()? });
                Self::Database {
                    name,
                    is_new: verb == "CREATE",
                    unless_it_exists: is_conditional,
                    rest: cursor.0.to_vec(),
                }
            }
            // The same as an ALTER TABLE.
            "CREATE" | "DROP" if is_index => {
                let index = cursor.until("ON");
                cursor.accept("ON");
                let (table, words) = (
                    table(&mut cursor)?,
                    match (verb == "DROP", is_unique) {
                        (true, _) => "DROP INDEX",
                        (false, true) => "ADD UNIQUE INDEX",
                        (false, false) => "ADD INDEX",
                    },
                );
                let condition = if !is_conditional {
                    ""
                } else if verb == "DROP" {
                    " IF EXISTS"
                } else {
                    " IF NOT EXISTS"
                };
                let words = format!("{words}{condition}");
                Self::Alter { table, rest: tokens(&words, dialect).chain([index.0, cursor.0].concat()).collect() }
            }
            _ => return Ok(None),
        }))
    }

    /// The tables whose columns or identity it may change. A database is a table with an empty name.
    pub fn subjects(&self, dialect: &Dialect) -> Vec<TableName> {
        match self {
            Self::Create { table, .. } => vec![table.clone()],
            Self::Alter { table, rest } => {
                let Alteration { renamed, refills, .. } = Alteration::of(Cursor(rest), dialect);
                std::iter::once(table.clone()).chain(renamed).chain(refills.flatten()).collect()
            }
            Self::Rename(pairs) => pairs.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect(),
            Self::Drop(tables) | Self::Unreadable(tables) => tables.clone(),
            Self::Truncate(_) => Vec::new(),
            Self::Database { name, .. } | Self::DropDatabase(name) => vec![TableName::new(name, "")],
        }
    }
}
