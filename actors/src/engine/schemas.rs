//! What an operator can ask about a source's schemas.

use std::collections::BTreeMap;

use super::handle::find_table;
use super::{Refusal, SourceHandle};
use crate::model::{Table, TableName};
use crate::registry::{self, Request, Verdict, Version};
use crate::runtime::Answer;
use crate::status::Phase;
use crate::store::{Key, Kind};
use crate::{Fault, FaultKind};

impl SourceHandle {
    /// Every table that is captured or has had an event, with its newest version if it has one.
    pub async fn schemas(&self) -> Result<BTreeMap<TableName, Option<Version>>, Fault> {
        let captured = self.chain().map(|chain| chain.live.lock().tables.clone()).unwrap_or_default();
        let key = Key::new(self.name(), Kind::Schema);
        let versions: Vec<Version> = self.slot.store.run(move |store| store.scan(&key)).await?;
        let newest = versions.into_iter().map(|version| (version.table.name.clone(), Some(version)));
        Ok(captured.into_iter().map(|table| (table, None)).chain(newest).collect())
    }

    pub async fn find_table(&self, name: &str) -> Result<TableName, Refusal> {
        find_table(&self.schemas().await?.into_keys().collect::<Vec<_>>(), name, "known")
    }

    pub async fn versions(&self, table: &TableName) -> Result<Vec<Version>, Fault> {
        let (spec, table) = (self.spec(), table.clone());
        self.slot.store.run(move |store| registry::load_history(store, &spec, &table)).await
    }

    /// By today's config, for all sinks.
    pub fn judge(&self, old: &Table, new: &Table) -> Verdict {
        let spec = self.spec();
        registry::judge(&spec, 0..spec.sinks.len(), old, new)
    }

    /// What would follow from these statements. With `approve`, it is accepted beforehand.
    pub async fn check_change(&self, table: &TableName, statements: &str, approve: bool) -> Result<Verdict, Refusal> {
        let (now, then) = self.running()?.tables.preview(table, statements).await?;
        let verdict = self.judge(&now, &then);
        if approve {
            let changes = verdict.objections().map(|objection| objection.change.clone()).collect();
            self.ask_registry(|reply| Request::Approve(table.clone(), changes, reply)).await?;
        }
        Ok(verdict)
    }

    /// Accepts the versions that hold the table, or halt the source, and goes on.
    pub async fn accept(&self, table: &TableName) -> Result<Vec<u32>, Refusal> {
        let accepted = self.ask_registry(|reply| Request::Accept(table.clone(), reply)).await?;
        if accepted.is_empty() {
            return Err(Refusal(format!(
                "no change to {table} waits to be accepted. To accept one beforehand, give its ALTER statement"
            )));
        }
        let chain = self.chain();
        if let Some(chain) = chain.as_ref().filter(|chain| chain.halting.get().is_some()) {
            // It restarts whether or not the drain ends in time.
            let _ = self.restart(chain.spec.tuning().blocked_after).await;
        } else if let Some(chain) = chain {
            chain.release_everywhere(std::slice::from_ref(table));
        } else if let (Phase::Halted, _, Some(Fault { kind: FaultKind::Definite, .. })) = self.supervision.state() {
            self.supervision.restart();
        }
        Ok(accepted)
    }

    async fn ask_registry<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, Fault> {
        let shared =
            self.slot.shared.lock().clone().ok_or_else(|| Fault::transient("the service is still starting"))?;
        shared.ask_registry(&self.spec(), request).await
    }
}
