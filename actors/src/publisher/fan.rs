//! Where a Publisher's records go: through one outlet, or through one for each topic where it has several.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Fault;
use crate::format::{Header, Record, Records, Span, Undeliverable};
use crate::sink::{Outlet, Receipt, USUAL_APPETITE};

pub(super) enum Outlets {
    One(Box<dyn Outlet>),
    Fan(HashMap<Arc<str>, Box<dyn Outlet>>),
}

pub(super) enum Refusal {
    Undeliverable(Undeliverable),
    /// This topic has no outlet yet.
    Unopened(Arc<str>),
}

impl Outlets {
    /// Says whether the last of the records would be taken, or any other of the same run.
    #[inline]
    pub fn admit(&self, records: &Records, record: &Record) -> Result<(), Refusal> {
        let outlet = match self {
            Self::One(outlet) => outlet,
            Self::Fan(outlets) => {
                let (_, topic) = records.topics.last().expect("a record has a topic");
                outlets.get(topic).ok_or_else(|| Refusal::Unopened(topic.clone()))?
            }
        };
        outlet.admit(records, record).map_err(Refusal::Undeliverable)
    }

    pub fn appetite(&self) -> usize {
        match self {
            Self::One(outlet) => outlet.appetite(),
            Self::Fan(_) => USUAL_APPETITE,
        }
    }

    pub fn send(&mut self, records: Records, receipt: Receipt) {
        let outlets = match self {
            Self::One(outlet) => return outlet.send(records, receipt),
            Self::Fan(outlets) => outlets,
        };
        let joint = Arc::new(Joint { receipt: Mutex::new(Some(receipt)), outcome: Mutex::new(Ok(())) });
        for (topic, part) in by_topic(records) {
            let joint = joint.clone();
            let receipt = Receipt::new(move |outcome| {
                if outcome.is_err() {
                    *joint.outcome.lock() = outcome;
                }
            });
            outlets.get_mut(&topic).expect("its records were admitted").send(part, receipt);
        }
    }
}

/// Settles a receipt when the last of its parts has been.
struct Joint {
    receipt: Mutex<Option<Receipt>>,
    outcome: Mutex<Result<(), Fault>>,
}

impl Drop for Joint {
    fn drop(&mut self) {
        self.receipt.get_mut().take().expect("dropped once").settle(self.outcome.get_mut().clone());
    }
}

fn by_topic(records: Records) -> Vec<(Arc<str>, Records)> {
    if let ([(_, topic)], false) = (&records.topics[..], records.records.is_empty()) {
        return vec![(topic.clone(), records)];
    }
    let (mut parts, mut places) = (Vec::<(Arc<str>, Records)>::new(), HashMap::new());
    for ((_, topic), (_, run)) in records.topics.iter().zip(records.runs()).filter(|(_, (_, run))| !run.is_empty()) {
        let place = *places.entry(topic).or_insert_with(|| {
            let (topics, Records { now_us, batch_bytes, .. }) = (vec![(0, topic.clone())], &records);
            parts.push((
                topic.clone(),
                Records { topics, now_us: *now_us, batch_bytes: *batch_bytes, ..Records::default() },
            ));
            parts.len() - 1
        });
        let Records { bytes, headers, records: copies, .. } = &mut parts[place].1;
        let mut copy = |span: &Span| {
            bytes.extend_from_slice(records.slice(span));
            bytes.len() - span.len()..bytes.len()
        };
        for record in run {
            let first_header = headers.len();
            let own = records.headers[record.headers.clone()].iter();
            headers.extend(own.map(|header| Header { value: copy(&header.value), ..header.clone() }));
            let [key, value] = [&record.key, &record.value].map(|span| span.as_ref().map(&mut copy));
            copies.push(Record { key, value, headers: first_header..headers.len(), placement: record.placement });
        }
    }
    parts
}
