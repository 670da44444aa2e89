//! What a run did and found.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::fs;
use std::path::PathBuf;

use crate::campaign::Entry;
use crate::check::{Harm, Verdict, Violation};
use crate::clock::time_of_day;
use crate::options::{Delivery, name_of};
use crate::rig::{Rig, Stream};

/// Of each harm in each stream. The saved report has them all.
const SHOWN: usize = 3;
/// A fault is near a violation if it was in force within this time of it.
const NEAR_MS: i64 = 8000;

const HARMS: [(Harm, &str); 6] = [
    (Harm::Lost, "lost"),
    (Harm::OutOfOrder, "out of order"),
    (Harm::Repeated, "repeated"),
    (Harm::Split, "split transactions"),
    (Harm::Invented, "invented or wrong"),
    (Harm::Stale, "differs from the table"),
];

pub struct Report {
    seed: u64,
    setting: String,
    pub(crate) journal: Vec<Entry>,
    pub(crate) streams: Vec<StreamReport>,
    /// What went wrong outside the topics, such as a stall or an exit.
    pub(crate) failures: Vec<String>,
    logs: Option<PathBuf>,
}

pub struct StreamReport {
    pub stream: Stream,
    pub transfers: usize,
    pub verdict: Verdict,
}

impl StreamReport {
    fn violations(&self, harm: Harm) -> impl Iterator<Item = &Violation> {
        self.verdict.violations.iter().filter(move |violation| violation.harm == harm)
    }

    fn describe(&self, name: &str, violation: &Violation) -> String {
        let Violation { table, key, at_ms, detail, .. } = violation;
        format!("{} {name}: key {key} in {}: {detail}", time_of_day(*at_ms), self.stream.topic(*table))
    }
}

impl Report {
    pub(crate) fn new(seed: u64, setting: String) -> Self {
        Self { seed, setting, journal: Vec::new(), streams: Vec::new(), failures: Vec::new(), logs: None }
    }

    pub fn has_passed(&self) -> bool {
        self.failures.is_empty() && self.streams.iter().all(|stream| stream.verdict.violations.is_empty())
    }

    pub(crate) fn save_with_logs(&mut self, rig: &Rig) {
        let folder = tempfile::Builder::new().prefix("chaos-logs-").tempdir().expect("cannot create a folder").keep();
        let faults = self.journal.iter().map(|entry| format!("{entry}\n")).collect();
        let mut violations = String::new();
        for (stream, (harm, name)) in self.streams.iter().flat_map(|stream| HARMS.map(|harm| (stream, harm))) {
            violations.extend(stream.violations(harm).map(|violation| stream.describe(name, violation) + "\n"));
        }
        let own = [("report.txt", self.to_string()), ("faults.txt", faults), ("violations.txt", violations)];
        for (name, text) in rig.logs().into_iter().chain(own.map(|(name, text)| (name.to_owned(), text))) {
            fs::write(folder.join(name), text).expect("cannot save a log");
        }
        self.logs = Some(folder);
    }

    fn write_faults(&self, out: &mut Formatter) -> fmt::Result {
        let (Some(first), Some(last)) = (self.journal.first(), self.journal.last()) else { return Ok(()) };
        let mut by_kind = BTreeMap::new();
        self.journal.iter().for_each(|entry| *by_kind.entry(entry.fault.kind).or_insert(0) += 1);
        writeln!(out, "{} faults in {} s", self.journal.len(), (last.began_ms - first.began_ms) / 1000)?;
        by_kind.iter().try_for_each(|(kind, count)| writeln!(out, "  {:<22}{count:>6}", name_of(kind)))?;
        let count = |has: fn(&&Entry) -> bool| self.journal.iter().filter(has).count();
        writeln!(out, "{} began while another was in force", count(|entry| entry.overlaps))?;
        writeln!(
            out,
            "{} began after a sink had delivered more since the last",
            count(|entry| entry.follows_progress)
        )?;
        let mut recoveries: Vec<i64> = self.journal.iter().filter_map(|entry| entry.recovery_ms).collect();
        recoveries.sort_unstable();
        if let Some(&longest) = recoveries.last() {
            let [median, longest] = [recoveries[recoveries.len() / 2], longest].map(|ms| ms as f64 / 1000.0);
            writeln!(
                out,
                "from a fault until every sink had a newer transfer: median {median:.1} s, longest {longest:.1} s"
            )?;
        }
        writeln!(out)
    }

    fn write_table(&self, out: &mut Formatter) -> fmt::Result {
        let mut row = |title: &str, cell: &dyn Fn(&StreamReport) -> String| {
            let cells: String = self.streams.iter().map(|stream| format!("{:>15}", cell(stream))).collect();
            writeln!(out, "{title:<24}{cells}")
        };
        row("", &|report| report.stream.source.name.into())?;
        row("", &|report| name_of(&report.stream.delivery))?;
        row("transfers", &|report| report.transfers.to_string())?;
        row("events checked", &|report| report.verdict.events.to_string())?;
        row("  snapshot rows", &|report| report.verdict.snapshot_rows.to_string())?;
        let only = |delivery, report: &StreamReport, count: usize| {
            if report.stream.delivery == delivery { count.to_string() } else { "-".into() }
        };
        row("  repeats, as allowed", &|report| only(Delivery::AtLeastOnce, report, report.verdict.allowed_repeats))?;
        HARMS.into_iter().try_for_each(|(harm, name)| {
            row(name, &|report| match (harm, report.violations(harm).count()) {
                (Harm::Repeated | Harm::Split, count) => only(Delivery::ExactlyOnce, report, count),
                (_, count) => count.to_string(),
            })
        })
    }

    fn write_violations(&self, out: &mut Formatter, stream: &StreamReport) -> fmt::Result {
        for (harm, name) in HARMS {
            let shown: Vec<&Violation> = stream.violations(harm).take(SHOWN).collect();
            let Some(first) = shown.first() else { continue };
            writeln!(out)?;
            shown.iter().try_for_each(|violation| writeln!(out, "{}", stream.describe(name, violation)))?;
            writeln!(out, "faults around the first:")?;
            let is_near = |entry: &&Entry| {
                entry.began_ms - NEAR_MS <= first.at_ms
                    && entry.repaired_ms.is_none_or(|end| first.at_ms <= end + NEAR_MS)
            };
            self.journal.iter().filter(is_near).try_for_each(|entry| writeln!(out, "  {entry}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "seed {}: {}\n", self.seed, self.setting)?;
        self.write_faults(out)?;
        self.write_table(out)?;
        self.streams.iter().try_for_each(|stream| self.write_violations(out, stream))?;
        self.failures.iter().try_for_each(|failure| writeln!(out, "\n{failure}"))?;
        if let Some(folder) = &self.logs {
            writeln!(out, "\nThe logs are in {}", folder.display())?;
        }
        write!(out, "\n{}", if self.has_passed() { "PASSED" } else { "FAILED" })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let repaired = self.repaired_ms.map_or("the end".into(), time_of_day);
        write!(out, "{} to {repaired} {}", time_of_day(self.began_ms), self.fault)
    }
}
