//! A stored batch: whatever is decoded can be copied, stored again and encoded.

use wakeline_actors::model::Operation::*;
use wakeline_actors::model::{Batch, Column, ColumnDefault, Origin, Place, Table, Transaction, ValueType};

use crate::format::fuzzing::{FORMATS, encode, format};
use crate::format::testing::{ABSENT, Events, NULL, array, decimal, orders, table, transaction};

/// The first byte chooses the format.
pub fn read(input: &[u8]) -> bool {
    let Some((&choice, bytes)) = input.split_first() else { return false };
    let Some(batch) = Batch::read_from(bytes) else { return false };
    let format = format(usize::from(choice) % FORMATS);
    for index in 0..batch.changes.len() {
        let copy = Batch::read_from(&stored(&batch.select([index]))).expect("what was written can be read");
        assert_eq!(copy.event(0).id(), batch.event(index).id());
        // A format may refuse an event.
        let _ = encode(&*format, copy.event(0));
    }
    true
}

fn stored(batch: &Batch) -> Vec<u8> {
    let mut bytes = Vec::new();
    batch.write_to(&mut bytes);
    bytes
}

pub fn samples() -> Vec<Vec<u8>> {
    let place = Place { serial: 9, global_id: Some("0-1-5".into()), session: Some(2), ..Place::default() };
    let origin = Some(Origin { name: "east".into(), commit: 4 }.into());
    let mut typed = table("typed", &[("n", decimal(6, 2)), ("a", array(ValueType::Time { precision: 3 }))]);
    typed.columns.push(Column { default: Some(ColumnDefault::Call), ..Column::new("b", "bit", ValueType::Bool) });
    let shape = serde_json::to_string(&orders()).expect("plain data");
    let batches = [
        Events::of(orders())
            .push(Relation, &[], &[])
            .push(Update, &["1", NULL], &["1", ABSENT])
            .fetched(1, "large")
            .within(Transaction { origin, place: Some(place.into()), ..transaction() })
            .push(Delete, &["1", "a"], &["2", "a"])
            .push(Truncate, &[], &[]),
        Events::of(typed).push(Snapshot, &[], &["1.50", "{12:00:00.5}", "t"]),
        Events::of(Table::messages()).push(Message, &[], &["audit", r"\x6869", "t"]),
        Events::of(Table::gaps()).push(Gap, &[], &["db", NULL, "lost", "halt"]),
        Events::of(Table::heartbeats()).push(Message, &[], &[]),
        Events::of(Table::transactions()).push(Begin, &[], &[]).push(Commit, &[], &[r#"[["a",1],["b",2]]"#]),
        Events::of(Table::statements()).push(SchemaChange, &[], &["shop", "t", "DROP t", "DROP", &shape]),
    ];
    let each_format = |bytes: Vec<u8>| (0..FORMATS as u8).map(move |choice| [&[choice], &bytes[..]].concat());
    batches.iter().map(|events| stored(&events.batch)).flat_map(each_format).collect()
}
