//! Has the service mend the keys that differ. It is told only keys, and reads their rows itself, in order with its stream.

use wakeline_actors::Fault;
use wakeline_actors::status::shell_word;

use super::compare::Comparison;
use super::report::Mismatch;
use super::{Subject, keys};
use crate::admin::requests;
use crate::wording::counted;

/// Well within the admin API's limit on a body, also once it is escaped.
const REQUEST_BYTES: usize = 32 << 10;
const REQUEST_KEYS: usize = 2000;

impl Subject<'_> {
    /// Mends as many as the comparison has named. Returns what it had to leave, and why.
    pub(super) async fn repair(&self, comparison: &mut Comparison) -> Result<Option<String>, Fault> {
        self.progress.enter("repairing");
        let Comparison { expected, findings, .. } = comparison;
        let (found, mut named) = (&findings.confirmed, Vec::new());
        let (mut needs_snapshot, mut strays) = (found.total() > found.examples.len() as u64, 0);
        needs_snapshot &= found.total() > found.counts[Mismatch::Extra as usize];
        for difference in &found.examples {
            match (keys::cells(expected, &**self.tables, &difference.key), difference.mismatch) {
                (Some(cells), mismatch) => named.push((cells, mismatch)),
                (None, Mismatch::Extra) => strays += 1,
                (None, _) => needs_snapshot = true,
            }
        }
        let has_truncates = self.sink.has_truncates && self.skipped().is_empty();
        // Every snapshot of a table that has no key of its own begins with a truncate.
        if expected.table.key.is_empty() {
            (strays, needs_snapshot) = (found.total(), false);
        }
        if strays > 0 && has_truncates && self.run.options.may_truncate {
            return self.snapshot(true).await.map(|()| None);
        }
        // A snapshot sends the others anyway.
        named.retain(|(_, mismatch)| !needs_snapshot || *mismatch == Mismatch::Extra);
        let (mut keys, mut bytes) = (Vec::new(), 0);
        while let Some((cells, _)) = named.pop() {
            bytes += cells.iter().map(|cell| cell.len() + 3).sum::<usize>();
            keys.push(cells);
            if bytes >= REQUEST_BYTES || keys.len() == REQUEST_KEYS || named.is_empty() {
                let (table, sink) = (self.table.to_string(), self.sink.spec.name.clone());
                self.command("repair", &requests::Repair { table, sink, keys: std::mem::take(&mut keys) }).await?;
                bytes = 0;
            }
        }
        if needs_snapshot {
            self.snapshot(false).await?;
        }
        let remedy = match has_truncates {
            true => "With --allow-truncate, the repair sends a truncate and then every row".into(),
            false => format!(
                "This sink is sent no truncate, so empty the topic and run: wakeline snapshot {} {}",
                self.source.name,
                shell_word(&self.table.to_string())
            ),
        };
        Ok((strays > 0).then(|| format!("{} cannot be repaired one by one. {remedy}", counted(strays, "key"))))
    }

    async fn snapshot(&self, truncate: bool) -> Result<(), Fault> {
        let (tables, sink) = (vec![self.table.to_string()], Some(self.sink.spec.name.clone()));
        self.command("snapshot", &requests::Snapshot { tables, filter: None, sink, truncate }).await.map(drop)
    }
}
