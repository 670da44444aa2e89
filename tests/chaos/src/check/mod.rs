//! Compares one sink's topics with what the database committed, key by key.
//!
//! Each version of a row must come as a change of its own: a snapshot's row does not make up for one. A key's records may
//! step back only to repeat what was sent, only at least once, and must then go on from there without skipping.

mod event;
mod splits;
#[cfg(test)]
mod tests;
mod truth;

use std::collections::{BTreeMap, HashSet};

use self::event::Operation;
pub use self::event::{Event, key_of};
use self::truth::History;
pub use self::truth::Truth;
use crate::options::Delivery;
use crate::tables::{self, Table};

/// How many of a key's records are shown on each side of a violation.
const TRAIL: usize = 4;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Harm {
    Lost,
    OutOfOrder,
    Repeated,
    Split,
    /// A change that was never committed, a wrong value, or a repeat under another id.
    Invented,
    /// The key's last record is not what the table holds.
    Stale,
}

#[derive(Debug)]
pub struct Violation {
    pub harm: Harm,
    pub table: Table,
    pub key: i64,
    pub at_ms: i64,
    pub detail: String,
}

#[derive(Default)]
pub struct Verdict {
    pub events: usize,
    pub snapshot_rows: usize,
    /// Those that at-least-once delivery allows.
    pub allowed_repeats: usize,
    pub violations: Vec<Violation>,
}

/// `events` has each table's, in order within a partition.
pub fn stream(truth: &Truth, delivery: Delivery, events: &[Vec<Event>; 3]) -> Verdict {
    let mut verdict = Verdict::default();
    let unknown = History(Vec::new());
    for table in tables::ALL {
        let histories = &truth.histories[table as usize];
        let mut by_key: BTreeMap<i64, Vec<&Event>> = histories.keys().map(|&key| (key, Vec::new())).collect();
        for event in &events[table as usize] {
            by_key.entry(event.key).or_default().push(event);
        }
        for (key, events) in by_key {
            let history = histories.get(&key).unwrap_or(&unknown);
            Key { table, key, history, events: &events, verdict: &mut verdict }.check(delivery);
        }
    }
    if delivery == Delivery::ExactlyOnce {
        verdict.violations.extend(splits::find(truth, events));
    }
    verdict.violations.sort_by_key(|violation| violation.at_ms);
    verdict
}

struct Key<'a> {
    table: Table,
    key: i64,
    history: &'a History,
    events: &'a [&'a Event],
    verdict: &'a mut Verdict,
}

impl Key<'_> {
    fn check(&mut self, delivery: Delivery) {
        let may_repeat = delivery == Delivery::AtLeastOnce;
        // By version, the id with which it first came.
        let mut ids: Vec<Option<&str>> = vec![None; self.history.0.len()];
        let mut snapshot_rows = HashSet::new();
        let (mut last, mut highest) = (0, 0);
        self.verdict.events += self.events.len();
        for (place, event) in self.events.iter().enumerate() {
            let Some(version) = self.history.find(self.table, event) else {
                self.blame(Harm::Invented, place, &format!("the database never committed {event:?}"));
                continue;
            };
            let is_in_order = if event.operation == Operation::Snapshot {
                self.verdict.snapshot_rows += 1;
                if version == 0 {
                    ids[0] = Some(&event.id);
                }
                let is_repeat = !snapshot_rows.insert((version, &event.id)) && may_repeat;
                self.verdict.allowed_repeats += usize::from(is_repeat);
                version >= last || is_repeat
            } else if let Some(first_id) = ids[version] {
                if !may_repeat {
                    self.blame(Harm::Repeated, place, &format!("version {version} came again"));
                } else if first_id != event.id {
                    self.blame(Harm::Invented, place, &format!("the id {first_id} became {}", event.id));
                } else {
                    self.verdict.allowed_repeats += 1;
                }
                !may_repeat || version <= last + 1
            } else {
                ids[version] = Some(&event.id);
                // A version that it skips is blamed when it comes late, or not at all.
                version >= highest && (last == highest || !may_repeat)
            };
            if event.partition != self.events[0].partition {
                self.blame(Harm::OutOfOrder, place, "the key changed its partition");
            } else if !is_in_order {
                self.blame(Harm::OutOfOrder, place, &format!("version {version} came after {last}"));
            }
            (last, highest) = (version, highest.max(version));
        }
        self.check_end(&ids);
    }

    fn check_end(&mut self, ids: &[Option<&str>]) {
        for (number, version) in self.history.0.iter().enumerate() {
            if ids[number].is_none() && (number > 0 || version.row.is_some()) {
                let is_later =
                    |event: &&Event| self.history.find(self.table, event).is_some_and(|found| found > number);
                let place = self.events.iter().position(is_later).unwrap_or(self.events.len());
                let problem = format!("version {number} ({:?}) never came", version.operation);
                self.report(Harm::Lost, version.at_ms, place, &problem);
            }
        }
        if let Some(event) = self.events.last().filter(|event| event.after.as_ref() != self.history.last_row()) {
            let problem = format!("it ends as {:?}, and the table has {:?}", event.after, self.history.last_row());
            self.blame(Harm::Stale, self.events.len() - 1, &problem);
        }
    }

    fn blame(&mut self, harm: Harm, place: usize, problem: &str) {
        self.report(harm, self.events[place].at_ms, place, problem);
    }

    fn report(&mut self, harm: Harm, at_ms: i64, place: usize, problem: &str) {
        let show = |event: &&Event| {
            let version = self.history.find(self.table, event).map_or("?".into(), |version| version.to_string());
            format!("{:?} v{version} at {}/{}", event.operation, event.partition, event.offset)
        };
        let near = &self.events[place.saturating_sub(TRAIL)..self.events.len().min(place + TRAIL)];
        let trail: Vec<String> = near.iter().map(show).collect();
        let detail = format!("{problem}. Its records there, at partition/offset: [{}]", trail.join(", "));
        self.verdict.violations.push(Violation { harm, table: self.table, key: self.key, at_ms, detail });
    }
}
