//! The checker is shown a faultless stream with one thing wrong.

use wakeline_services::Record;

use super::Harm::*;
use super::*;
use crate::options::Delivery::{AtLeastOnce, ExactlyOnce};
use crate::tables::Table::{Accounts, Receipts, Transfers};
use crate::tables::{ACCOUNTS, OPENING_BALANCE, Row};

/// Account 1 pays account 2 ten, four times.
fn ledger() -> Vec<Row> {
    (1..=4).map(|id| vec![id, id, 1, 2, 10, id, id, 0]).collect()
}

fn account(id: i64, version: i64) -> Row {
    vec![id, version, OPENING_BALANCE + version * if id == 1 { -10 } else { 10 }, version]
}

#[derive(Clone)]
enum Step {
    Send(Table, Event),
    /// The end of a Kafka transaction.
    Commit,
}

fn send(table: Table, operation: Operation, key: i64, before: Option<Row>, after: Option<Row>) -> Step {
    let id = format!("{operation:?} {after:?}");
    Step::Send(table, Event { partition: 0, offset: 0, at_ms: 0, key, id, operation, before, after })
}

fn snapshot(id: i64, version: i64) -> Step {
    send(Accounts, Operation::Snapshot, id, None, Some(account(id, version)))
}

/// The payer's leg, the payee's, the ledger's row, the new receipt, and the old one's delete and tombstone.
fn transfer(id: i64) -> Vec<Step> {
    let leg = |key| send(Accounts, Operation::Update, key, Some(account(key, id - 1)), Some(account(key, id)));
    let mut steps = vec![
        leg(1),
        leg(2),
        send(Transfers, Operation::Insert, id, None, Some(ledger()[id as usize - 1].clone())),
        send(Receipts, Operation::Insert, id, None, Some(vec![id, 1])),
    ];
    if id > 1 {
        steps.push(send(Receipts, Operation::Delete, id - 1, Some(vec![id - 1, 1]), None));
        steps.push(send(Receipts, Operation::Tombstone, id - 1, None, None));
    }
    steps
}

fn transfers(ids: &[i64]) -> Vec<Vec<Step>> {
    ids.iter().map(|&id| transfer(id)).collect()
}

fn faultless() -> Vec<Vec<Step>> {
    transfers(&[1, 2, 3, 4])
}

fn event(step: &mut Step) -> &mut Event {
    let Step::Send(_, event) = step else { panic!("not an event") };
    event
}

/// The steps follow the first snapshot.
fn judge(delivery: Delivery, steps: &[Vec<Step>]) -> Verdict {
    let (mut events, mut offsets) = (<[Vec<Event>; 3]>::default(), [0; 3]);
    for step in (1..=ACCOUNTS).map(|id| snapshot(id, 0)).chain(steps.concat()) {
        match step {
            Step::Send(table, event) => {
                events[table as usize].push(Event { offset: offsets[table as usize], ..event });
                offsets[table as usize] += 1;
            }
            Step::Commit => offsets = offsets.map(|offset| offset + 1),
        }
    }
    stream(&Truth::from_ledger(&ledger()), delivery, &events)
}

fn found(delivery: Delivery, steps: &[Vec<Step>]) -> Vec<(Harm, Table, i64)> {
    judge(delivery, steps).violations.iter().map(|found| (found.harm, found.table, found.key)).collect()
}

#[track_caller]
fn assert_both_find(steps: &[Vec<Step>], expected: &[(Harm, Table, i64)]) {
    assert_eq!(found(AtLeastOnce, steps), expected);
    assert_eq!(found(ExactlyOnce, steps), expected);
}

#[test]
fn a_faultless_stream_passes() {
    assert_both_find(&faultless(), &[]);
    assert_eq!(judge(ExactlyOnce, &faultless()).events, ACCOUNTS as usize + 22);
}

#[test]
fn the_loss_of_any_one_record_is_caught() {
    let all = faultless().concat();
    for place in 0..all.len() {
        let mut steps = all.clone();
        let Step::Send(table, lost) = steps.remove(place) else { unreachable!() };
        let steps = [steps];
        for delivery in [AtLeastOnce, ExactlyOnce] {
            assert!(found(delivery, &steps).contains(&(Lost, table, lost.key)), "{lost:?}");
        }
    }
}

#[test]
fn a_snapshot_does_not_make_up_for_a_lost_change() {
    let mut steps = faultless();
    steps[1][0] = snapshot(1, 2);
    assert_both_find(&steps, &[(Lost, Accounts, 1)]);
    assert!(judge(AtLeastOnce, &steps).violations[0].detail.contains("Update v1 at 0/200, Snapshot v2 at 0/202"));
}

#[test]
fn two_changes_that_swap_places_are_caught() {
    let mut steps = faultless();
    (steps[1][1], steps[2][1]) = (steps[2][1].clone(), steps[1][1].clone());
    assert_eq!(found(ExactlyOnce, &steps), [(OutOfOrder, Accounts, 2)]);
    assert_eq!(found(AtLeastOnce, &steps)[0], (OutOfOrder, Accounts, 2));
}

#[test]
fn a_key_in_two_partitions_is_out_of_order() {
    let mut steps = faultless();
    event(&mut steps[3][0]).partition = 1;
    assert_eq!(found(AtLeastOnce, &steps), [(OutOfOrder, Accounts, 1)]);
}

#[test]
fn a_replay_is_allowed_only_at_least_once() {
    let steps = transfers(&[1, 2, 3, 2, 3, 4]);
    assert_eq!((found(AtLeastOnce, &steps), judge(AtLeastOnce, &steps).allowed_repeats), (vec![], 12));
    assert_eq!(found(ExactlyOnce, &steps).iter().map(|found| found.0).collect::<Vec<_>>(), [Repeated; 12]);
}

#[test]
fn a_replay_may_not_skip_or_stop_short_or_change_an_id() {
    let mut steps = faultless();
    steps[2].push(transfer(1).remove(0));
    assert_eq!(found(AtLeastOnce, &steps), [(OutOfOrder, Accounts, 1)]);

    let mut steps = faultless();
    steps.push(vec![transfer(3).remove(0)]);
    assert_eq!(found(AtLeastOnce, &steps), [(Stale, Accounts, 1)]);

    let mut steps = transfers(&[1, 2, 3, 4, 4]);
    event(&mut steps[4][2]).id = "another".into();
    assert_eq!(found(AtLeastOnce, &steps), [(Invented, Transfers, 4)]);
}

#[test]
fn a_snapshot_may_restate_a_row_but_not_go_back() {
    let with = |step| {
        let mut steps = faultless();
        steps[2].push(step);
        steps
    };
    assert_both_find(&with(snapshot(1, 3)), &[]);
    assert_eq!(found(ExactlyOnce, &with(snapshot(1, 2))), [(OutOfOrder, Accounts, 1)]);
    assert_eq!(found(AtLeastOnce, &with(snapshot(1, 2)))[0], (OutOfOrder, Accounts, 1));
    let risen = send(Receipts, Operation::Snapshot, 1, None, Some(vec![1, 1]));
    assert_both_find(&with(risen), &[(OutOfOrder, Receipts, 1), (Stale, Receipts, 1)]);
}

#[test]
fn a_rolled_back_change_or_a_wrong_value_is_invented() {
    let mut steps = faultless();
    steps[1].push(send(Receipts, Operation::Insert, 9, None, Some(vec![9, 1])));
    assert_both_find(&steps, &[(Invented, Receipts, 9), (Stale, Receipts, 9)]);

    for spoil in [|event: &mut Event| event.after.as_mut().unwrap()[2] += 1, |event: &mut Event| event.before = None] {
        let mut steps = faultless();
        spoil(event(&mut steps[1][0]));
        assert_both_find(&steps, &[(Invented, Accounts, 1), (Lost, Accounts, 1)]);
    }
}

#[test]
fn a_commit_within_a_transfer_splits_it() {
    let with_commit_at = |place| {
        let mut steps = faultless();
        steps[1].insert(place, Step::Commit);
        found(ExactlyOnce, &steps)
    };
    assert_eq!((with_commit_at(0), with_commit_at(6)), (vec![], vec![]));
    for place in 1..6 {
        assert!(matches!(with_commit_at(place)[..], [(Split, ..), ..]), "a commit after {place} records");
    }
}

#[test]
fn a_truncate_is_unexpected() {
    let (key, value) = (br#"{"__truncate":true}"#, br#"{"eventId":"1","operationType":"TRUNCATE"}"#);
    let record = Record {
        partition: 0,
        offset: 0,
        timestamp_ms: None,
        key: Some(key.into()),
        value: Some(value.into()),
        headers: vec![],
    };
    let mut steps = faultless();
    steps[0].push(Step::Send(Accounts, Event::read(Accounts, &record)));
    assert_both_find(&steps, &[(Invented, Accounts, 0)]);
}

#[test]
#[should_panic(expected = "does not explain its accounts")]
fn tables_that_disagree_with_the_ledger_are_no_truth() {
    Truth::new([(1..=ACCOUNTS).map(|id| account(id, 0)).collect(), vec![vec![4, 1]], ledger()]);
}
