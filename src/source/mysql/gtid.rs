//! Global transaction ids, and sets of them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::format::value::binary::{Hex, hex_digits};

/// What MySQL numbers its transactions with.
const NUMBERS: RangeInclusive<u64> = 1..=i64::MAX as u64;
const MAX_TAG_BYTES: usize = 32;

/// A server's UUID, and the tag that MySQL 8.3 and later may add.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sid {
    pub uuid: [u8; 16],
    pub tag: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gtid {
    Mysql(Sid, u64),
    Maria { domain: u32, server: u32, number: u64 },
}

impl Gtid {
    /// Whether a server could have given it. A set that held any other could not be written down and read back.
    pub fn is_possible(&self) -> bool {
        match self {
            Self::Mysql(sid, number) => NUMBERS.contains(number) && (sid.tag.is_empty() || is_tag(&sid.tag)),
            Self::Maria { .. } => true,
        }
    }
}

fn is_tag(text: &str) -> bool {
    text.len() <= MAX_TAG_BYTES
        && text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// MySQL's is exact, holes and all. MariaDB's is the last id of each domain, and stands for all before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GtidSet {
    /// Inclusive, sorted, and never adjacent.
    intervals: BTreeMap<Sid, Vec<(u64, u64)>>,
    domains: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub fn add(&mut self, gtid: &Gtid) {
        match *gtid {
            Gtid::Mysql(ref sid, number) => self.add_interval(sid, (number, number)),
            Gtid::Maria { domain, server, number } => drop(self.domains.insert(domain, (server, number))),
        }
    }

    fn add_interval(&mut self, sid: &Sid, (mut first, mut last): (u64, u64)) {
        let Some(intervals) = self.intervals.get_mut(sid) else {
            self.intervals.insert(sid.clone(), vec![(first, last)]);
            return;
        };
        let from = intervals.partition_point(|interval| interval.1.saturating_add(1) < first);
        let to = intervals.partition_point(|interval| interval.0 <= last.saturating_add(1));
        if from < to {
            (first, last) = (first.min(intervals[from].0), last.max(intervals[to - 1].1));
        }
        intervals.splice(from..to, [(first, last)]);
    }

    /// What `other` lacks of it.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (sid, intervals) in &self.intervals {
            let taken = other.intervals.get(sid).map_or(&[][..], Vec::as_slice);
            for &(mut first, last) in intervals {
                let overlapping = &taken[taken.partition_point(|taken| taken.1 < first)..];
                for taken in overlapping.iter().take_while(|taken| taken.0 <= last) {
                    if first < taken.0 {
                        rest.add_interval(sid, (first, taken.0 - 1));
                    }
                    first = taken.1.saturating_add(1);
                }
                if first <= last {
                    rest.add_interval(sid, (first, last));
                }
            }
        }
        rest.domains.clone_from(&self.domains);
        rest.domains.retain(|domain, (_, number)| other.domains.get(domain).is_none_or(|known| known.1 < *number));
        rest
    }

    pub fn is_empty(&self) -> bool {
        self.intervals.is_empty() && self.domains.is_empty()
    }

    /// As MySQL's dump command takes it.
    pub fn encoded(&self) -> Vec<u8> {
        let (count, is_tagged) = (self.intervals.len() as u64, self.intervals.keys().any(|sid| !sid.tag.is_empty()));
        let mut bytes = if is_tagged { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes().to_vec();
        for (sid, intervals) in &self.intervals {
            bytes.extend(sid.uuid);
            if is_tagged {
                bytes.push(2 * sid.tag.len() as u8);
                bytes.extend(sid.tag.bytes());
            }
            bytes.extend((intervals.len() as u64).to_le_bytes());
            bytes.extend(intervals.iter().flat_map(|&(first, last)| [first, last + 1]).flat_map(u64::to_le_bytes));
        }
        bytes
    }

    fn read_part(&mut self, part: &str) -> Option<()> {
        let Some((uuid, ranges)) = part.split_once(':') else {
            let (domain, rest) = part.split_once('-')?;
            let (server, number) = rest.split_once('-')?;
            self.domains.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            return Some(());
        };
        let uuid = Vec::from_iter(Hex::new(uuid.replace('-', "").as_bytes()).ok()?.decode()).try_into().ok()?;
        let mut sid = Sid { uuid, tag: String::new() };
        for range in ranges.split(':') {
            if is_tag(range) {
                sid.tag = range.to_owned();
                continue;
            }
            let number = |text: &str| text.parse().ok().filter(|number| NUMBERS.contains(number));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            self.add_interval(&sid, number(first).zip(number(last)).filter(|(first, last)| first <= last)?);
        }
        Some(())
    }
}

impl FromStr for GtidSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut set = Self::default();
        let mut parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        parts.try_for_each(|part| set.read_part(part)).ok_or("not a set of GTIDs")?;
        Ok(set)
    }
}

impl TryFrom<String> for GtidSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It is written for every transaction, so not through `format!`.
        let mut text = [b'-'; 36];
        let places = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
        for (byte, place) in self.uuid.into_iter().zip(places) {
            text[place..place + 2].copy_from_slice(&hex_digits(byte));
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)?;
        if self.tag.is_empty() { Ok(()) } else { write!(f, ":{}", self.tag) }
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mysql(sid, number) => write!(f, "{sid}:{number}"),
            Self::Maria { domain, server, number } => write!(f, "{domain}-{server}-{number}"),
        }
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(first, last): &(u64, u64)| match first == last {
            true => format!(":{first}"),
            false => format!(":{first}-{last}"),
        };
        let mysql =
            self.intervals.iter().map(|(sid, all)| format!("{sid}{}", all.iter().map(range).collect::<String>()));
        let maria = self.domains.iter().map(|(&domain, &(server, number))| Gtid::Maria { domain, server, number });
        f.write_str(&mysql.chain(maria.map(|gtid| gtid.to_string())).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn sets_keep_their_holes() {
        let (mut random, sid) = (fastrand::Rng::with_seed(7), Sid { uuid: [0xab; 16], tag: "night".into() });
        let set_of = |numbers: &mut dyn Iterator<Item = u64>| {
            let mut set = GtidSet::default();
            numbers.for_each(|number| set.add(&Gtid::Mysql(sid.clone(), number)));
            set
        };
        for _ in 0..500 {
            let [ours, theirs]: [Vec<_>; 2] = [(); 2].map(|()| (0..20).map(|_| random.u64(1..30)).collect());
            let rest = set_of(&mut ours.iter().copied()).without(&set_of(&mut theirs.iter().copied()));
            let expected: BTreeSet<_> = ours.into_iter().filter(|number| !theirs.contains(number)).collect();
            assert_eq!(rest, set_of(&mut expected.into_iter()));
            assert_eq!(rest.to_string().parse(), Ok(rest));
        }
    }
}
