use wakeline_actors::model::Operation::*;
use wakeline_actors::model::Table;

use super::{Pgoutput, Style};
use crate::format::layout::Layout;
use crate::format::testing::*;

fn written(style: Style) -> Vec<String> {
    let mut table = Table { id: 16410, ..orders() };
    (table.columns[0].type_id, table.columns[1].type_id) = (23 << 32, 25 << 32 | 7);
    let events = Events::of(table)
        .push(Begin, &[], &[])
        .push(Relation, &[], &[])
        .insert(&["7", NULL])
        .push(Update, &[], &["7", "{a}: \"b\",\\\n\x1b"])
        .push(Delete, &["7", ABSENT], &["8", ABSENT])
        .push(Insert, &["7", ABSENT], &["8", ABSENT])
        .push(Delete, &["8", ABSENT], &[])
        .push(Truncate, &[], &[])
        .push(Commit, &[], &[]);
    let format = Pgoutput { style, layout: Layout { writes_keys: false, joins_key_changes: true } };
    events.try_encode(&format).unwrap().iter().map(|record| record.value().to_owned()).collect()
}

#[test]
fn json_has_one_key_for_each_message() {
    let expected = [
        r#"{"Begin":{"lsn":"0/200","timestamp":820540800000001,"xid":912}}"#,
        r#"{"Relation":{@,"columns":[{"name":"id","type_id":23,"flags":1},{"name":"note","type_id":25,"flags":0}]}}"#,
        r#"{"Insert":{@,"new_tuple":{"id":"7","note":null}}}"#,
        r#"{"Update":{@,"old_tuple":null,"new_tuple":{"id":"7","note":"{a}: \"b\",\\\n\u001B"}}}"#,
        r#"{"Update":{@,"old_tuple":{"id":"7"},"new_tuple":{"id":"8"}}}"#,
        r#"{"Delete":{@,"old_tuple":{"id":"8"}}}"#,
        r#"{"Truncate":{@}}"#,
        r#"{"Commit":{"lsn":"0/200","timestamp":820540800000001}}"#,
    ];
    let table = r#""relation_id":16410,"schema":"public","table":"orders""#;
    assert_eq!(written(Style::Json), expected.map(|line| line.replace('@', table)));
}

#[test]
fn pretty_json_is_the_same_json_indented() {
    let parsed = |style| written(style).iter().map(|text| text.parse().unwrap()).collect::<Vec<serde_json::Value>>();
    assert_eq!(parsed(Style::PrettyJson), parsed(Style::Json));
    let commit = "{\n  \"Commit\": {\n    \"lsn\": \"0/200\",\n    \"timestamp\": 820540800000001\n  }\n}";
    assert_eq!(written(Style::PrettyJson).pop().unwrap(), commit);
}

#[test]
fn text_escapes_control_characters() {
    let expected = r#"BEGIN [LSN: 0/200, XID: 912, Time: 820540800000001]
RELATION [public.orders (ID: 16410)]
  Columns:
    - id (type_id: 23, flags: 1)
    - note (type_id: 25, flags: 0)
INSERT into public.orders (ID: 16410)
  New values:
    id: 7
    note: NULL
UPDATE public.orders (ID: 16410)
  New values:
    id: 7
    note: {a}: "b",\\n\u{1b}
UPDATE public.orders (ID: 16410)
  Old values:
    id: 7
  New values:
    id: 8
DELETE from public.orders (ID: 16410)
  Old values:
    id: 8
TRUNCATE public.orders (ID: 16410)
COMMIT [LSN: 0/200, Time: 820540800000001]"#;
    assert_eq!(written(Style::Text).join("\n"), expected);
}
