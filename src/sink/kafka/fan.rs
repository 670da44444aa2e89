//! An outlet for all of a sink's topics, where tables share them or rows choose them.
//!
//! Opening a topic blocks, so one task takes the records in order and opens each topic as it meets it. It ends when it
//! fails or its outlet is dropped. Within a topic, the producer then sees to it that nothing overtakes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use wakeline_actors::Fault;
use wakeline_actors::format::{Header, Record, Records, Span, Undeliverable};
use wakeline_actors::sink::{Outlet, Receipt};

use super::{Clients, KafkaOutlet, blocking};

pub(super) struct Fan {
    clients: Arc<Clients>,
    jobs: mpsc::UnboundedSender<(Records, Receipt)>,
}

impl Fan {
    pub async fn open(clients: Arc<Clients>) -> Result<Self, Fault> {
        // A limit that held a record may have been raised since.
        let known: Vec<_> = clients.refusers.lock().keys().cloned().collect();
        let mut outlets = HashMap::new();
        for topic in known {
            let facts = open(&clients, &mut outlets, &topic).await?.facts.clone();
            clients.refusers.lock().insert(topic, facts);
        }
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(forward(clients.clone(), outlets, queue));
        Ok(Self { clients, jobs })
    }
}

impl Outlet for Fan {
    fn admit(&self, records: &Records, record: &Record) -> Result<(), Undeliverable> {
        let (_, topic) = records.topics.last().expect("a record has a topic");
        self.clients.refusers.lock().get(&**topic).map_or(Ok(()), |facts| facts.admit(topic, records, record))
    }

    fn send(&mut self, records: Records, receipt: Receipt) {
        // If the task has ended, the dropped receipt reports the failure.
        let _ = self.jobs.send((records, receipt));
    }
}

async fn open<'a>(
    clients: &Arc<Clients>,
    outlets: &'a mut HashMap<String, KafkaOutlet>,
    topic: &str,
) -> Result<&'a mut KafkaOutlet, Fault> {
    if !outlets.contains_key(topic) {
        let (opener, name) = (clients.clone(), topic.to_owned());
        let outlet = blocking(move || opener.open(&name)).await?;
        outlets.insert(topic.to_owned(), outlet);
    }
    Ok(outlets.get_mut(topic).expect("it was just opened"))
}

async fn forward(
    clients: Arc<Clients>,
    mut outlets: HashMap<String, KafkaOutlet>,
    mut queue: mpsc::UnboundedReceiver<(Records, Receipt)>,
) {
    while let Some((records, receipt)) = queue.recv().await {
        let parts = by_topic(records);
        // All are opened and checked first, so that a record which will be held has nothing sent behind it.
        for (topic, part) in &parts {
            let checked = open(&clients, &mut outlets, topic).await.and_then(|outlet| {
                let admitted = part.records.iter().try_for_each(|record| outlet.admit(part, record));
                admitted.map_err(|Undeliverable(cause)| {
                    // At the next attempt `admit` knows, and only that table is held.
                    clients.refusers.lock().insert(topic.to_string(), outlet.facts.clone());
                    Fault::transient(cause)
                })
            });
            if checked.is_err() {
                return receipt.settle(checked);
            }
        }
        // The Publisher has given up meanwhile, and may have sent newer records through another.
        if queue.is_closed() {
            return;
        }
        let joint = Arc::new(Joint { receipt: Mutex::new(Some(receipt)), outcome: Mutex::new(Ok(())) });
        for (topic, part) in parts {
            let joint = joint.clone();
            let receipt = Receipt::new(move |outcome| {
                if outcome.is_err() {
                    *joint.outcome.lock() = outcome;
                }
            });
            outlets.get_mut(&*topic).expect("it was opened").send(part, receipt);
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
    let mut parts = HashMap::<_, Records>::new();
    for (topic, record) in records.runs().flat_map(|(topic, run)| run.iter().map(move |record| (topic, record))) {
        let Records { bytes, headers, records: copies, .. } = parts.entry(topic).or_default();
        let mut copy = |span: &Span| {
            bytes.extend_from_slice(records.slice(span));
            bytes.len() - span.len()..bytes.len()
        };
        let first_header = headers.len();
        let own = records.headers[record.headers.clone()].iter();
        headers.extend(own.map(|header| Header { value: copy(&header.value), ..header.clone() }));
        let [key, value] = [&record.key, &record.value].map(|span| span.as_ref().map(&mut copy));
        copies.push(Record { key, value, headers: first_header..headers.len(), placement: record.placement });
    }
    parts.into_iter().map(|(topic, part)| (topic.into(), part)).collect()
}
