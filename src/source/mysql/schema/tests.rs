use super::statement::{Ddl, Statement};
use super::*;

fn dialect() -> Dialect {
    Dialect { database: "shop".into(), ..Dialect::default() }
}

/// The table after a CREATE TABLE and some ALTERs.
fn after(statements: &str) -> Result<Table, Unreadable> {
    let mut definition = Definition::default();
    for statement in Statement::parse_all(statements, &dialect()) {
        definition = match statement {
            Some(Ddl::Create { rest, .. }) => Definition::parse(Cursor(&rest), &dialect(), Some("utf8mb4"))?,
            Some(Ddl::Alter { rest, .. }) => alter(&definition, Cursor(&rest), &dialect(), None)?,
            _ => return Err("no DDL"),
        };
    }
    Ok(definition.table(&TableName::new("shop", "t")))
}

#[test]
fn the_key_follows_indexes_as_they_are_named_renamed_and_dropped() {
    let key = |alters: &str| {
        let create =
            "CREATE TABLE t (a int NOT NULL, b int NOT NULL, c int UNIQUE, KEY (a), UNIQUE (a, b), UNIQUE u (b));";
        let table = after(&format!("{create} {alters}")).unwrap();
        table.key.iter().map(|&column| &*table.columns[column].name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(key(""), "a b");
    assert_eq!(key("DROP INDEX a ON t"), "a b");
    assert_eq!(key("DROP INDEX A_2 ON t ALGORITHM = INPLACE"), "b");
    assert_eq!(key("ALTER TABLE t CHANGE a b int NOT NULL, CHANGE b a int NOT NULL"), "b a");
    assert_eq!(key("ALTER TABLE t RENAME KEY a_2 TO x; ALTER TABLE t DROP KEY x, DROP b"), "");
    assert_eq!(key("ALTER TABLE t ADD CONSTRAINT pk PRIMARY KEY (c DESC) PARTITION BY KEY (c) PARTITIONS 2"), "c");
}

#[test]
fn what_is_not_understood_is_no_guess() {
    for alter in ["FROBNICATE a", "DROP nothing", "ADD b mystery", "ADD b int AFTER nothing"] {
        assert!(after(&format!("CREATE TABLE t (a int); ALTER TABLE t {alter}")).is_err(), "{alter}");
    }
    assert!(after("CREATE TABLE t (a int) AS (SELECT 1 b)").is_err());
}

#[test]
fn a_type_widens_only_if_it_holds_every_value() {
    let column = |sql_type: &str| after(&format!("CREATE TABLE t (c {sql_type})")).unwrap().columns.remove(0);
    let chains: [&[&str]; 5] = [
        &["boolean", "smallint", "int", "decimal(10)", "decimal(12,2)"],
        &["int unsigned", "bigint unsigned", "decimal(20)"],
        &["enum('a\\\\')", "enum('it''s','a\\\\')", "varchar(4)", "text", "longtext"],
        &["binary(4)", "varbinary(255)", "blob"],
        &["datetime", "datetime(3)"],
    ];
    for pair in chains.iter().flat_map(|chain| chain.windows(2)) {
        let (narrow, wide) = (column(pair[0]), column(pair[1]));
        assert!(widens(&narrow, &wide) && !widens(&wide, &narrow), "{pair:?}");
    }
    for [from, to] in [["int", "int unsigned"], ["int", "decimal(9)"], ["binary(4)", "binary(8)"], ["text", "blob"]] {
        assert!(!widens(&column(from), &column(to)), "{from} to {to}");
    }
}

#[test]
fn a_default_that_ends_in_a_point_does_not_take_the_next_word() {
    let table = after("CREATE TABLE t (id int, a double); ALTER TABLE t ADD b double DEFAULT 0. AFTER id").unwrap();
    assert_eq!(table.columns[1].name, "b");
}

#[test]
fn only_ddl_that_may_hold_a_login_is_kept_back() {
    for (options, is_kept) in
        [("", true), ("CONNECTION='mysql://u:p@h/d/t'", false), (r#"COMMENT 'password "p"'"#, false)]
    {
        let ddl = format!("CREATE TABLE t (`connection` text, password text) {options}");
        assert_eq!(history::without_secrets(&ddl).is_some(), is_kept, "{ddl}");
    }
}
