//! Hands a Publisher's started tasks to the sink piece by piece, and takes in what the sink says of each piece.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::encoding::Stop;
use super::prepare::{Prepared, prepare};
use super::tally::Tally;
use super::task::Task;
use super::{Message, Publisher};
use crate::Fault;
use crate::chain::Halt;
use crate::credits::Credits;
use crate::model::Table;
use crate::registry::OnIncompatible;
use crate::sink::Receipt;
use crate::status::HoldKind;

/// What a sink spends on a record beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 256;

pub(super) struct Flight {
    number: u64,
    tally: Tally,
    acknowledged: bool,
}

impl Publisher {
    pub(super) fn send_piece(&mut self, task: usize, window: &Arc<Credits>) {
        let Some(outlets) = self.opener.outlets() else { return };
        let (records, tally, stop) = self.encoders.encode(&self.started[task], outlets);
        if tally.rows > 0 {
            self.started[task].sent += tally.rows;
            self.flights_sent += 1;
            self.bytes_in_flight += tally.bytes;
            self.committer.iter_mut().for_each(|committer| committer.transaction.count(tally.bytes));
            let (flight, address) = (self.flights_sent, self.address.clone());
            self.flights.push_back(Flight { number: flight, tally, acknowledged: false });
            let credit = window.take(records.bytes.capacity() + records.records.len() * RECORD_OVERHEAD_BYTES);
            let receipt = Receipt::new(move |outcome| {
                drop(credit);
                address.send(Message::Settled { flight, outcome });
            });
            outlets.send(records, receipt);
        }
        match stop {
            Some(Stop::Obstacle(obstacle)) => {
                self.holds.meet(&mut self.started[task], obstacle);
                self.divert_held();
            }
            Some(Stop::Unopened(topic)) => self.open_or_hold(task, topic),
            Some(Stop::Unprepared { table, relaxed }) => {
                self.preparing = true;
                let (chain, sink, address) = (self.chain.clone(), self.sink, self.address.clone());
                self.address.spawn(async move {
                    let prepared = prepare(&chain, sink, &table, relaxed).await?;
                    address.send(Message::Prepared { table, relaxed, prepared });
                    Ok(())
                });
            }
            None => {}
        }
    }

    fn open_or_hold(&mut self, task: usize, topic: Arc<str>) {
        let (task, spec) = (&self.started[task], &self.chain.spec.sinks[self.sink]);
        if let Some(cause) = self.opener.repartitioned(&topic) {
            let next = task.unsent().next().expect("a row needs the topic");
            self.holds.hold(next, HoldKind::Partitions, cause.clone(), None);
            return self.divert_held();
        }
        // Where a table's name says which topic it needs, those of the whole task are opened together.
        let others = task.unsent().filter(|_| spec.sink.orders_by_topic()).map(|event| &event.table().name);
        let others = others.collect::<BTreeSet<_>>().into_iter().map(|table| (spec.topic)(table).into());
        self.opener.open_topics(others.chain([topic]).collect());
    }

    pub(super) fn prepared(&mut self, table: Arc<Table>, relaxed: bool, prepared: Prepared) {
        self.preparing = false;
        match prepared {
            Prepared::Ready(admitted, ids) => self.encoders.compile(table, &admitted, &ids, relaxed),
            Prepared::Held(kind, cause) => {
                // After a failure meanwhile, older rows come first again. They are sent, and this one is met anew.
                match self.started.iter().flat_map(Task::unsent).next().filter(|next| *next.table() == table) {
                    Some(_) if self.chain.spec.tuning().on_incompatible == OnIncompatible::Halt => {
                        let (sink, table) = (self.chain.spec.sinks[self.sink].name.clone(), table.name.clone());
                        self.address.spawn(self.chain.halt(Halt { sink, table, kind, cause }));
                        self.halted = true;
                    }
                    Some(next) => self.holds.hold(next, kind, cause, None),
                    None => {}
                }
                self.divert_held();
            }
        }
    }

    pub(super) fn settle(&mut self, number: u64, outcome: Result<(), Fault>) {
        // A flight that is not listed was given up after an earlier failure.
        let Ok(index) = self.flights.binary_search_by_key(&number, |flight| flight.number) else { return };
        if let Err(fault) = outcome {
            self.flights.clear();
            self.bytes_in_flight = 0;
            self.started.iter_mut().for_each(|task| task.sent = task.delivered);
            return self.opener.fail(fault);
        }
        self.flights[index].acknowledged = true;
        while let Some(Flight { tally, .. }) = self.flights.pop_front_if(|flight| flight.acknowledged) {
            let task = self.started.iter_mut().find(|task| task.delivered < task.sent).expect("a flight has a task");
            task.delivered += tally.rows;
            self.bytes_in_flight -= tally.bytes;
            self.encoders.counters.delivered(&tally);
            self.state().delivered_bytes.fetch_add(tally.bytes as u64, Relaxed);
            self.state().delivered_events.fetch_add(tally.rows as u64, Relaxed);
            self.unanswered_since = None;
            self.opener.succeed();
        }
    }
}
