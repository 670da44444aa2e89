//! Restarting, reconfiguring, pausing and stopping one source, none of which repeats a change.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::SourceHandle;
use crate::source::LogGauge;
use crate::status::Phase;
use crate::store::{Durability, Key, Kind};
use crate::supervisor::next_generation;
use crate::{Fault, SourceSpec, Tuning};

impl SourceHandle {
    /// Also resets the breaker. A fault says why some changes may be sent again.
    pub async fn restart(&self, timeout: Duration) -> Result<(), Fault> {
        self.renew(None, timeout).await
    }

    /// Restarts it as another spec of the same name says.
    pub async fn replace(&self, spec: SourceSpec, timeout: Duration) -> Result<(), Fault> {
        self.renew(Some(spec), timeout).await
    }

    async fn renew(&self, spec: Option<SourceSpec>, timeout: Duration) -> Result<(), Fault> {
        let _turn = self.slot.turn.lock().await;
        let drained = self.drain(timeout).await;
        spec.into_iter().for_each(|spec| self.slot.spec.set(spec));
        self.supervision.restart();
        drained
    }

    pub(super) async fn stop(&self, timeout: Duration) -> Result<(), Fault> {
        let _turn = self.slot.turn.lock().await;
        self.supervision.retire();
        let drained = self.drain(timeout).await;
        self.supervision.stop();
        drained
    }

    async fn drain(&self, timeout: Duration) -> Result<(), Fault> {
        // A generation that is still connecting either shows here, or sees this and sends nothing.
        self.slot.oldest_wanted.store(next_generation(), SeqCst);
        let Some(chain) = self.chain() else { return Ok(()) };
        let drained = tokio::time::timeout(timeout, chain.drain()).await;
        drained.unwrap_or_else(|_| Err(Fault::transient(format!("its sinks did not finish within {timeout:?}"))))
    }

    /// For the sinks that it has now.
    pub fn retune(&self, tuning: Tuning) {
        self.spec().tuning.set(tuning);
        self.chain().inspect(|chain| chain.size_pools());
    }

    /// Stops or resumes delivery, for later runs too. False if it was so already.
    pub async fn set_paused(&self, paused: bool, timeout: Duration) -> Result<bool, Fault> {
        let _turn = self.slot.turn.lock().await;
        if self.slot.lasting.paused.load(SeqCst) == paused {
            return Ok(false);
        }
        let key = Key::new(self.name(), Kind::Paused);
        self.slot.store.run(move |store| store.put(key, &paused, Durability::Synced)).await?;
        // A snapshot's open chunks would keep their transactions throughout the pause, so they are finished first.
        let must_restart = paused && self.chain().is_none_or(|chain| !chain.live.lock().snapshots.is_empty());
        if must_restart {
            let _ = self.drain(timeout).await;
        }
        self.slot.lasting.paused.store(paused, SeqCst);
        if must_restart {
            self.supervision.restart();
        }
        self.chain().inspect(|chain| chain.size_pools());
        Ok(true)
    }

    pub fn phase(&self) -> Phase {
        self.supervision.state().0
    }

    /// Waits a moment for a restart to succeed or fail.
    pub async fn outcome_of_restart(&self) -> Result<(), Fault> {
        for _ in 0..500 {
            match self.supervision.state() {
                (.., Some(fault)) => return Err(fault),
                (Phase::Running, ..) => break,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        Ok(())
    }

    /// Takes a reading of the log that was made while the source is not connected.
    pub fn observe(&self, gauge: LogGauge) {
        self.slot.lasting.meter.lock().note_log(gauge);
    }
}
