//! An XA transaction's way into the notebook at its PREPARE, and out of it at its COMMIT.

use wakeline_actors::Fault;
use wakeline_actors::source::LogItem;

use super::interpreter::Interpreter;
use crate::source::mysql::binlog::{Event, kind};
use crate::source::mysql::mark::Prepared;
use crate::source::mysql::wire::{Fields, Garbled};

/// An XA transaction on its way out of the notebook.
pub(super) struct Replay {
    pub prepared: Prepared,
    pub next: u64,
    pub end: u64,
}

impl Interpreter {
    /// Its batches hold nothing else.
    pub(super) fn begin_xa(&mut self) {
        self.outbox.flush(&self.mark);
        if let Some(open) = &mut self.open {
            open.xa = Some(Prepared { position: self.mark.position, ..Prepared::default() });
        }
    }

    pub(super) fn end_xa(&mut self, xid: &str, commits: bool, end: u64) -> Result<(), Garbled> {
        match self.mark.prepared.iter().find(|prepared| prepared.xid == xid).cloned() {
            Some(prepared) if commits && (prepared.batches > 0 || !prepared.gaps.is_empty()) => {
                self.start_replay(prepared, end);
                Ok(())
            }
            Some(prepared) => self.decide(&prepared, end),
            None => {
                if commits && end > self.mark.first_settled {
                    self.lose_everywhere("an XA transaction was committed that had been prepared before capture began");
                }
                self.commit(end)
            }
        }
    }

    pub(super) fn prepare(&mut self, event: &Event) -> Result<(), Garbled> {
        let open = self.open.as_mut().ok_or(Garbled)?;
        let mut prepared = Prepared { gaps: std::mem::take(&mut open.gaps), ..open.xa.take().ok_or(Garbled)? };
        self.waiting.append(&mut prepared, &self.outbox.batch.take());
        let is_one_phase = Fields(event.body).u8()? == 1;
        if is_one_phase {
            self.start_replay(prepared, event.end);
            return Ok(());
        }
        self.commit(event.end)?;
        self.mark.prepared.push(prepared);
        Ok(())
    }

    fn start_replay(&mut self, mut prepared: Prepared, end: u64) {
        self.outbox.flush(&self.mark);
        if !prepared.gaps.is_empty() {
            self.tell(std::mem::take(&mut prepared.gaps));
            if let Some(LogItem::Survey { survey, .. }) = self.outbox.items.last_mut() {
                survey.gaps_are_new = prepared.is_lost;
            }
        }
        self.replay = Some(Replay { prepared, next: 0, end });
    }

    /// Sends the next batch of the XA transaction that is being committed, or ends it.
    pub async fn replay(&mut self) -> Result<(), Fault> {
        let (Some(replay), Some(open)) = (&mut self.replay, &mut self.open) else { return Ok(()) };
        if replay.next < replay.prepared.batches {
            let commit = open.transaction(&self.mark, &self.file).0.clone();
            self.outbox.send_part(self.waiting.batch(&replay.prepared, replay.next, commit).await?);
            replay.next += 1;
        } else if let Some(Replay { prepared, end, .. }) = self.replay.take() {
            self.decide(&prepared, end).map_err(|_| self.garbled(kind::QUERY))?;
        }
        Ok(())
    }

    /// Ends the transaction that carries its outcome.
    fn decide(&mut self, prepared: &Prepared, end: u64) -> Result<(), Garbled> {
        self.waiting.decide(prepared, end);
        self.mark.prepared.retain(|other| other.position != prepared.position);
        self.open.as_mut().ok_or(Garbled)?.leaves_notes = true;
        self.commit(end)
    }
}
