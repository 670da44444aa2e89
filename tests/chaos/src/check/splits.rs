//! Finds a database transaction that was spread over two of Kafka's.
//!
//! A consumer is not told where Kafka's transactions end, but each end takes up an offset. So a partition's records fall
//! into *runs* of consecutive offsets, and each run is all that one Kafka transaction wrote there. If no database
//! transaction is split, all the runs that it touches belong to one Kafka transaction. Joining runs by that rule must
//! then never join two of one partition. It can miss a split between two Kafka transactions that share no partition, but
//! it raises no false alarm.

use std::collections::{BTreeMap, HashMap};

use super::event::{Event, Operation};
use super::{Harm, Truth, Violation};
use crate::tables::{self, Table};

/// A table's partition, and the first offset.
type Run = ((Table, i32), i64);

pub fn find(truth: &Truth, events: &[Vec<Event>; 3]) -> Vec<Violation> {
    // Each is the runs of one Kafka transaction, by partition. They are named by a run of theirs.
    let mut groups: HashMap<Run, BTreeMap<(Table, i32), i64>> = HashMap::new();
    let mut group_of: HashMap<Run, Run> = HashMap::new();
    let mut violations = Vec::new();
    for (batch, (at_ms, runs)) in runs_by_batch(truth, events) {
        let names: Vec<Run> = runs.iter().map(|run| *group_of.get(run).unwrap_or(run)).collect();
        let known =
            names.iter().filter_map(|name| groups.get(name)).flatten().map(|(&partition, &start)| (partition, start));
        let mut joined = BTreeMap::new();
        let clash = known.chain(runs).find_map(|(partition, start)| {
            joined.insert(partition, start).filter(|&other| other != start).map(|other| (partition, other, start))
        });
        if let Some(((table, partition), one, other)) = clash {
            let detail = format!(
                "its transaction, or one beside it, is in two of Kafka's: those at {partition}/{one} and \
                 {partition}/{other} of {}",
                table.name()
            );
            violations.push(Violation { harm: Harm::Split, table: Table::Transfers, key: batch, at_ms, detail });
            continue;
        }
        names.iter().for_each(|name| drop(groups.remove(name)));
        group_of.extend(joined.iter().map(|(&partition, &start)| ((partition, start), names[0])));
        groups.insert(names[0], joined);
    }
    violations
}

/// For each database transaction, when it was sent and the runs that its changes are in.
fn runs_by_batch(truth: &Truth, events: &[Vec<Event>; 3]) -> BTreeMap<i64, (i64, Vec<Run>)> {
    let mut batches: BTreeMap<i64, (i64, Vec<Run>)> = BTreeMap::new();
    for table in tables::ALL {
        let mut open_runs = HashMap::new();
        for event in &events[table as usize] {
            let (start, next) = open_runs.entry(event.partition).or_insert((event.offset, event.offset));
            if event.offset != *next {
                *start = event.offset;
            }
            *next = event.offset + 1;
            let history = truth.histories[table as usize].get(&event.key);
            let version = history.and_then(|history| Some(&history.0[history.find(table, event)?]));
            if let Some(version) = version.filter(|_| event.operation != Operation::Snapshot) {
                let (_, runs) = batches.entry(version.batch).or_insert((event.at_ms, Vec::new()));
                runs.push(((table, event.partition), *start));
            }
        }
    }
    batches
}
