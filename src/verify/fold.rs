//! Folds a topic's records by key, and judges each key against the rows that were read for it.

use std::collections::HashMap;

use wakeline_actors::Fault;

use super::record::{ABSENT, Digest, Effect, OUTDATED};
use super::report::{Difference, Mismatch};
use super::spill::{self, Entry, Kind, Place, Spill};

/// What is known of one reading of the table.
pub struct Round {
    /// By partition, the first offset that was written after the reading began.
    pub starts: Vec<i64>,
    /// By partition, the offset of the last truncate.
    pub truncates: Vec<Option<i64>>,
    /// Only the suspects were read for.
    pub is_recheck: bool,
    /// The reading saw all that lies before `starts`, and the topic has all that the reading saw.
    pub is_enclosed: bool,
    /// A row may rightly have no record.
    pub excuses_absence: bool,
}

#[derive(Default)]
pub struct Tally {
    pub counts: [u64; 3],
    /// The first few.
    pub examples: Vec<Difference>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[derive(Default)]
pub struct Findings {
    pub confirmed: Tally,
    /// Of the last round.
    pub undecided: Tally,
    /// Rows that are equal in the columns that their records have, which is not all.
    pub partial: u64,
    pub excused: u64,
}

#[derive(Default)]
struct Key {
    /// The digests of each of its rows in turn. A row may be read twice, and a chosen key may not be unique.
    rows: Vec<Digest>,
    record: Option<(Effect, Place)>,
    digests: Vec<Digest>,
    is_suspect: bool,
    has_changed: bool,
    /// Whether all columns were compared, if a state of it has matched.
    matched: Option<bool>,
}

impl Key {
    #[inline]
    fn apply(&mut self, effect: Effect, place: Place, digests: &[Digest]) {
        // Only a changed partition count or another producer puts a key in two partitions.
        if self.record.is_some_and(|(_, last)| last.partition != place.partition && last.time_ms > place.time_ms) {
            return;
        }
        self.record = Some((effect, place));
        self.digests.resize(digests.len(), ABSENT);
        self.digests.iter_mut().zip(digests).filter(|(_, new)| **new != ABSENT).for_each(|(old, new)| *old = *new);
    }

    fn differing<'a>(&'a self, row: &'a [Digest]) -> impl Iterator<Item = usize> {
        let differs = |(sent, read): (&Digest, &Digest)| is_known(sent) && is_known(read) && sent != read;
        self.digests.iter().zip(row).enumerate().filter(move |(_, pair)| differs(*pair)).map(|(column, _)| column)
    }

    #[inline]
    fn judge(&self) -> Result<bool, Mismatch> {
        let is_equal = |row| self.differing(row).next().is_none();
        match (self.record.map(|(effect, _)| effect), self.rows.is_empty()) {
            (None | Some(Effect::Delete), true) => Ok(true),
            (None | Some(Effect::Delete), false) => Err(Mismatch::Missing),
            (_, true) => Err(Mismatch::Extra),
            (Some(Effect::Put), _) if self.rows.chunks(self.digests.len()).any(is_equal) => {
                Ok(self.digests.iter().all(is_known))
            }
            _ => Err(Mismatch::Differing),
        }
    }
}

#[inline]
fn is_known(digest: &Digest) -> bool {
    *digest != ABSENT && *digest != OUTDATED
}

impl Round {
    #[inline]
    fn take_in(&self, key: &mut Key, entry: Entry) {
        key.is_suspect |= entry.kind == Kind::Suspect;
        if entry.kind == Kind::Row {
            key.rows.extend_from_slice(entry.digests);
        }
        let Some((effect, place)) = entry.record else { return };
        if self.truncates[place.partition as usize].is_some_and(|truncate| place.offset < truncate) {
            return;
        }
        if self.is_late(place.partition as usize, place.offset) {
            key.has_changed = true;
            key.matched = key.matched.or_else(|| key.judge().ok());
        }
        key.apply(effect, place, entry.digests);
    }

    fn is_late(&self, partition: usize, offset: i64) -> bool {
        self.starts.get(partition).is_none_or(|&start| offset >= start)
    }

    /// Adds to `findings`, keeping up to `examples` of each tally, and puts the keys that stay undecided in `suspects`.
    pub fn fold(
        &self,
        [rows, records]: [&Spill; 2],
        examples: usize,
        findings: &mut Findings,
        suspects: &mut Spill,
    ) -> Result<(), Fault> {
        let mut truncates = self.truncates.iter().enumerate();
        let was_truncated = truncates.any(|(partition, at)| at.is_some_and(|offset| self.is_late(partition, offset)));
        let mut keys = HashMap::<Box<[u8]>, Key>::new();
        findings.undecided = Tally::default();
        spill::groups(&[rows, records], &mut |group| {
            group.each(|entry| {
                match keys.get_mut(entry.key) {
                    Some(key) => self.take_in(key, entry),
                    None => self.take_in(keys.entry(entry.key.into()).or_default(), entry),
                }
                Ok(())
            })?;
            for (name, key) in keys.drain().filter(|(_, key)| key.is_suspect || !self.is_recheck) {
                let mismatch = match key.matched.map_or_else(|| key.judge(), Ok) {
                    Err(Mismatch::Missing) if self.excuses_absence && key.record.is_none() => {
                        findings.excused += 1;
                        continue;
                    }
                    Ok(is_whole) => {
                        findings.partial += u64::from(!is_whole);
                        continue;
                    }
                    Err(mismatch) => mismatch,
                };
                let tally = if self.is_enclosed && !was_truncated && !key.has_changed {
                    &mut findings.confirmed
                } else {
                    suspects.push(Entry {
                        kind: Kind::Suspect,
                        record: key.record,
                        key: &name,
                        digests: &key.digests,
                    })?;
                    &mut findings.undecided
                };
                tally.counts[mismatch as usize] += 1;
                if tally.examples.len() < examples {
                    let (columns, place) = (key.differing(&key.rows).collect(), key.record.map(|(_, place)| place));
                    tally.examples.push(Difference { mismatch, key: name, columns, place });
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of one key in one partition, whose records from offset 2 on are late. A value of 0 is absent, and `None` deletes.
    fn verdict(rows: &[[u8; 2]], records: &[Option<[u8; 2]>], truncate: Option<i64>) -> String {
        let folder = std::env::temp_dir().into();
        let [mut read, mut sent, mut suspects] = [(); 3].map(|()| Spill::new(&folder));
        let digests = |row: &[u8; 2]| row.map(|value| [value; 4]);
        for row in rows {
            read.push(Entry { kind: Kind::Row, record: None, key: b"k", digests: &digests(row) }).unwrap();
        }
        for (offset, row) in (0..).zip(records) {
            let effect = if row.is_some() { Effect::Put } else { Effect::Delete };
            let record = Some((effect, Place { partition: 0, offset, time_ms: 0 }));
            let digests: Vec<_> = row.iter().flat_map(digests).collect();
            sent.push(Entry { kind: Kind::Record, record, key: b"k", digests: &digests }).unwrap();
        }
        let (starts, truncates, mut findings) = (vec![2], vec![truncate], Findings::default());
        let round = Round { starts, truncates, is_recheck: false, is_enclosed: true, excuses_absence: false };
        round.fold([&read, &sent], 1, &mut findings, &mut suspects).unwrap();
        match (findings.confirmed.examples.first(), findings.undecided.total(), findings.partial) {
            (Some(found), ..) => format!("{:?}{:?}", found.mismatch, found.columns),
            (_, 1, _) => "undecided".into(),
            (.., 1) => "partial".into(),
            _ => "equal".into(),
        }
    }

    #[test]
    fn only_a_key_that_stood_still_can_differ() {
        let (a, b, c) = ([5, 5], [5, 6], [5, 7]);
        assert_eq!(verdict(&[a], &[Some(a), Some(b)], None), "Differing[1]");
        assert_eq!(verdict(&[a], &[Some(a), None], None), "Missing[]");
        assert_eq!(verdict(&[], &[None, Some(a)], None), "Extra[]");
        assert_eq!(verdict(&[b], &[Some(a), Some(b), Some(c)], None), "equal", "read before the change");
        assert_eq!(verdict(&[b], &[None, Some(a), Some(b), Some(c)], None), "equal", "read between two changes");
        assert_eq!(verdict(&[a], &[Some(a), Some(b), Some(c)], None), "undecided", "that state had gone before");
        assert_eq!(verdict(&[], &[None, Some(a), Some(b)], None), "undecided", "it moved past the reader");
    }

    #[test]
    fn an_absent_value_is_the_earlier_one_and_a_truncate_voids_what_precedes_it() {
        assert_eq!(verdict(&[[6, 5]], &[Some([5, 5]), Some([6, 0])], None), "equal");
        assert_eq!(verdict(&[[6, 7]], &[Some([5, 5]), Some([6, 0])], None), "Differing[1]");
        assert_eq!(verdict(&[[6, 7]], &[None, Some([6, 0])], None), "partial");
        assert_eq!(verdict(&[], &[Some([5, 5])], Some(1)), "equal");
        assert_eq!(verdict(&[[5, 5]], &[Some([5, 5])], Some(2)), "undecided");
    }
}
