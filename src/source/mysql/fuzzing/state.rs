//! Sets of GTIDs, and the JSON of memos, marks and the schema history.

use super::ddl::compare_columns;
use crate::fuzzing::texts;
use crate::source::mysql::gtid::GtidSet;
use crate::source::mysql::mark::{Files, Mark, Memo, Prepared, parse_position, to_json};
use crate::source::mysql::schema::statement::{Ddl, Statement};
use crate::source::mysql::schema::{Cursor, Definition, Dialect, alter, tokens};

const GTIDS: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:7:11-18:night:3-4,\n0-1-100,2-3-4";

pub fn gtid_samples() -> Vec<Vec<u8>> {
    texts(&[GTIDS, "3E11FA47-71CA-11E1-9E33-C80AA9429562:2-9:20-30"])
}

pub fn gtid_set(input: &[u8]) -> bool {
    String::from_utf8_lossy(input).parse().inspect(use_gtids).is_ok()
}

fn use_gtids(set: &GtidSet) {
    assert_eq!(set.to_string().parse().as_ref(), Ok(set));
    let known = GTIDS.parse().expect("a valid set");
    assert!(set.without(set).is_empty() && set.without(&known).without(set).is_empty());
    set.encoded();
}

pub fn samples() -> Vec<Vec<u8>> {
    let (gtids, prepared) = (GTIDS.parse().expect("a valid set"), vec![Prepared::default()]);
    let mark = Mark { position: 1 << 40, gtids, prepared, ..Mark::default() };
    let create = "CREATE TABLE t (a int KEY, b decimal(9,2), c text, d bit(3), e enum('x'), f time(3))";
    let Statement::Ddl(Ddl::Create { rest, .. }) = Statement::parse(create, &Dialect::default()) else {
        unreachable!("it is a CREATE TABLE")
    };
    let definition = Definition::parse(Cursor(&rest), &Dialect::default(), Some("latin1")).expect("a valid table");
    let memo = Memo { start: mark.clone(), ..Memo::default() };
    texts(&[&to_json(&mark), &to_json(&memo), &to_json(&definition)])
}

pub fn load(input: &[u8]) -> bool {
    let mark = serde_json::from_slice(input).or_else(|_| serde_json::from_slice(input).map(|memo: Memo| memo.start));
    mark.inspect(use_mark).is_ok() || serde_json::from_slice(input).inspect(use_definition).is_ok()
}

fn use_mark(mark: &Mark) {
    use_gtids(&mark.gtids);
    let files = Files { numbering: mark.numbering.clone(), ends: vec![mark.overlap_end] };
    files.distance(mark.first_settled, mark.position);
    // Neither need exist on that server.
    let _ = parse_position(&files.show(mark.position)).map(|parsed| mark.numbering.shifted(parsed));
    let _ = mark.numbering.position(&mark.numbering.file(mark.position), 4);
}

fn use_definition(definition: &Definition) {
    let dialect = Dialect::default();
    let clauses: Vec<_> = tokens("CONVERT TO CHARSET utf8mb4, ALTER d SET DEFAULT 1", &dialect).collect();
    compare_columns(&alter(definition, Cursor(&clauses), &dialect, None).expect("clauses that fit any table"));
    definition.clone().remember(definition);
}
