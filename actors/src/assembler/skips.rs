//! Takes out of a batch what the config does not want sent.

use crate::chain::Chain;
use crate::model::{Batch, Operation, TableKind};

pub(super) fn apply(chain: &Chain, batch: &mut Batch) {
    let (spec, Batch { tables, changes, .. }) = (&chain.spec, batch);
    let is_statement = |table: u32| tables[table as usize].kind == TableKind::Statements;
    if (0..tables.len() as u32).any(is_statement) && !spec.sinks.iter().any(|sink| sink.extras.statements) {
        changes.retain(|change| !is_statement(change.table));
    }
    if spec.skip_operations.is_empty() && spec.shaping.is_none() {
        return;
    }
    let skipped: Vec<_> = tables.iter().map(|table| spec.skipped(&table.name)).collect();
    // An update can move a row to where its table's snapshot has already been, so it stands in for that read.
    let is_read =
        |index: usize| !tables[index].key.is_empty() && chain.live.lock().is_snapshotting(&tables[index].name);
    let is_read: Vec<_> =
        (0..tables.len()).map(|index| skipped[index].contains(&Operation::Update) && is_read(index)).collect();
    let mut counts = [0; Operation::ALL.len()];
    changes.retain_mut(|change| {
        if change.operation == Operation::Update && is_read[change.table as usize] {
            (change.operation, change.before) = (Operation::Snapshot, None);
        }
        let is_skipped = skipped[change.table as usize].contains(&change.operation);
        counts[change.operation as usize] += u64::from(is_skipped);
        !is_skipped
    });
    for (operation, count) in Operation::ALL.into_iter().zip(counts).filter(|(_, count)| *count > 0) {
        let labels = [("source", spec.name.clone()), ("operation", operation.name().to_owned())];
        metrics::counter!("wakeline_skipped_operations_total", &labels).increment(count);
    }
}
