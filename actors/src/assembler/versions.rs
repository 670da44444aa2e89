//! Tags a batch's tables with their versions, asking the SchemaRegistry only about shapes that it has not just seen.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Fault;
use crate::chain::Chain;
use crate::model::{Batch, Table, TableKind, TableName};
use crate::registry::{Request, Sighting};
use crate::store::{Durability, Writes};

struct Known {
    untagged: Arc<Table>,
    tagged: Arc<Table>,
    chosen_key: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Versions {
    in_log: HashMap<TableName, Known>,
    in_snapshots: HashMap<TableName, Known>,
}

impl Versions {
    /// Returns the chosen key of each of the batch's tables, which is too costly to work out for every batch.
    pub async fn tag(&mut self, chain: &Chain, batch: &mut Batch, in_snapshot: bool) -> Result<Vec<Vec<usize>>, Fault> {
        let (known, others) = match in_snapshot {
            true => (&mut self.in_snapshots, &mut self.in_log),
            false => (&mut self.in_log, &mut self.in_snapshots),
        };
        let (mut has_asked, mut chosen_keys) = (false, vec![Vec::new(); batch.tables.len()]);
        // In the order of their first changes, so a table that is altered within the batch is met in log order.
        for (index, chosen_key) in chosen_keys.iter_mut().enumerate() {
            let untagged = batch.tables[index].clone();
            if untagged.kind != TableKind::Rows {
                continue;
            }
            let same = |known: &&Known| Arc::ptr_eq(&known.untagged, &untagged) || known.untagged == untagged;
            if let Some(known) = known.get(&untagged.name).filter(same) {
                batch.replace_table(index, known.tagged.clone());
                chosen_key.clone_from(&known.chosen_key);
                continue;
            }
            // A shape that only rolled-back changes had is no version.
            let Some(first) = batch.events().find(|event| event.change.table as usize == index) else { continue };
            // A snapshot's shape is that of the log's end when it was read, however much later it enters.
            let position = if in_snapshot { first.position().transaction_start() } else { first.position() };
            let sighting = Sighting { table: untagged.clone(), position, time_us: first.transaction().commit_time_us };
            let tagged = chain.shared.ask_registry(&chain.spec, |reply| Request::Register(sighting, reply)).await?;
            has_asked = true;
            batch.replace_table(index, tagged.clone());
            // If the table returns to the shape that the other side last saw, that is a new version.
            if others.get(&untagged.name).is_some_and(|other| other.tagged.version < tagged.version) {
                others.remove(&untagged.name);
            }
            *chosen_key = chain.spec.chosen_key(&tagged);
            known.insert(untagged.name.clone(), Known { untagged, tagged, chosen_key: chosen_key.clone() });
        }
        // Once for all of the batch's tables. Even a known version may be from a generation that ended before its sync.
        if has_asked {
            chain.store.apply(Writes::default(), Durability::Synced).await?;
        }
        Ok(chosen_keys)
    }
}
