//! Hands a topic's records to librdkafka, one batch per partition at a time.
//!
//! With idempotence on, librdkafka has a single batch in flight per partition, and its thread spins for as long as
//! records wait behind that one. So they wait here instead, and the last report of one round starts the next.
//!
//! It uses the C interface, because the safe one looks the topic up and copies the value for each record.

use std::collections::VecDeque;
use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code, rd_kafka_vtype_t as Kind};
use wakeline_actors::Fault;
use wakeline_actors::format::{Record, Records, Span};
use wakeline_actors::sink::Receipt;

use super::packing;
use super::producer::{Context, Producer};

/// librdkafka's `batch.num.messages`. A round of exactly this many leaves at once, without lingering.
pub const ROUND_RECORDS: usize = 1000;
/// A round lingers for a millisecond, so early in that time it can still be added to.
const TOP_UP: Duration = Duration::from_micros(500);
/// A record's own fields, and a header's.
const FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

/// The most that a record takes in a batch, before compression.
#[inline]
pub fn wire_bytes(records: &Records, record: &Record) -> usize {
    let headers = records.headers[record.headers.clone()].iter();
    let headers = headers.map(|header| header.name.len() + header.value.len() + HEADER_FRAMING_BYTES);
    [&record.key, &record.value].into_iter().flatten().map(Span::len).chain(headers).sum::<usize>() + FRAMING_BYTES
}

/// The records of one `send`, which librdkafka reads in place. It is freed when the last of its claims is settled.
struct Flight {
    records: Records,
    receipt: Receipt,
    claims: AtomicUsize,
    failed: AtomicBool,
    lanes: Arc<Lanes>,
}

/// One record's hold on its flight. A claim that is never settled leaks the flight, and does nothing worse.
struct Claim(*mut Flight);

// SAFETY: a flight is only read while claims on it exist, but for its atomics.
unsafe impl Send for Claim {}

impl Claim {
    fn flight(&self) -> &Flight {
        // SAFETY: this claim keeps it alive.
        unsafe { &*self.0 }
    }

    #[inline]
    fn settle(self, failed: bool) {
        if failed {
            self.flight().failed.store(true, Relaxed);
        }
        if self.flight().claims.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last claim, so nobody else can reach it.
            let Flight { records, receipt, failed, lanes, .. } = *unsafe { Box::from_raw(self.0) };
            drop(records);
            receipt.settle(lanes.context.outcome(failed.into_inner()));
        }
    }
}

/// Takes in librdkafka's report on a record.
///
/// # Safety
/// `opaque` and `partition` must be those of a record that this module produced, and each may be reported once.
#[inline]
pub unsafe fn reported(opaque: usize, partition: usize, failed: bool) {
    let claim = Claim(opaque as *mut Flight);
    let lanes = &claim.flight().lanes;
    if lanes.partitions[partition].in_flight.fetch_sub(1, AcqRel) == 1 {
        lanes.send_round(partition, &mut lanes.partitions[partition].queue.lock());
    }
    claim.settle(failed);
}

struct Waiting {
    claim: Claim,
    /// In its flight's records.
    index: usize,
    /// What it counts for against the batch's limit.
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    round_began: Option<Instant>,
    round_records: usize,
    round_bytes: usize,
}

#[derive(Default)]
struct Partition {
    in_flight: AtomicUsize,
    queue: Mutex<Queue>,
}

struct Lanes {
    partitions: Vec<Partition>,
    batch_bytes: usize,
    /// How many times an ordinary batch one may be. Above 1, batches are packed.
    factor: usize,
    context: Arc<Context>,
    /// Weak, or records that can never be delivered would keep their producer alive.
    handle: Weak<Handle>,
}

impl Lanes {
    fn send_round(&self, partition: usize, queue: &mut Queue) {
        let in_flight = &self.partitions[partition].in_flight;
        let Some(handle) = self.handle.upgrade().filter(|handle| !handle.producer.has_failed()) else {
            return queue.waiting.drain(..).for_each(|waiting| waiting.claim.settle(true));
        };
        if in_flight.load(Acquire) == 0 {
            (queue.round_began, queue.round_records, queue.round_bytes) = (Some(Instant::now()), 0, 0);
        } else if queue.round_began.is_none_or(|began| began.elapsed() > TOP_UP) {
            return;
        }
        let mut count = 0;
        for waiting in queue.waiting.iter().take(self.factor * ROUND_RECORDS - queue.round_records) {
            let bytes = queue.round_bytes + waiting.bytes;
            if bytes > self.batch_bytes && queue.round_bytes > 0 {
                break;
            }
            (queue.round_bytes, count) = (bytes, count + 1);
        }
        queue.round_records += count;
        in_flight.fetch_add(count, AcqRel);
        let mut produce = || handle.produce(partition as i32, queue.waiting.drain(..count));
        // So many could take longer to hand over than a round lingers, and would leave in two batches.
        let (code, refused) = match count > ROUND_RECORDS {
            true => handle.producer.holding_back(&handle.name, partition as i32, produce),
            false => produce(),
        };
        if !refused.is_empty() {
            in_flight.fetch_sub(refused.len(), AcqRel);
            self.context.record_failure(code.into(), &handle.name);
            handle.producer.abandon();
            refused
                .into_iter()
                .chain(queue.waiting.drain(..).map(|waiting| waiting.claim))
                .for_each(|claim| claim.settle(true));
        }
    }
}

pub struct Topic {
    lanes: Arc<Lanes>,
    _handle: Arc<Handle>,
}

impl Topic {
    pub fn new(
        producer: Arc<Producer>,
        name: &str,
        partitions: u32,
        batch_bytes: usize,
        factor: usize,
    ) -> Result<Self, Fault> {
        let context = producer.client().context().clone();
        let handle = Arc::new(Handle::new(producer, name).ok_or_else(|| super::topics::invalid_name(name))?);
        let partitions = (0..partitions).map(|_| Partition::default()).collect();
        Ok(Self {
            lanes: Arc::new(Lanes { partitions, batch_bytes, factor, context, handle: Arc::downgrade(&handle) }),
            _handle: handle,
        })
    }

    /// Sends each record to the partitions that `route` gives for it.
    pub fn send(&self, records: Records, receipt: Receipt, route: impl Fn(&Records, &Record) -> Range<u32>) {
        let targets = |(index, record)| route(&records, record).map(move |partition| (partition as usize, index));
        let mut routed: Vec<(usize, usize)> = records.records.iter().enumerate().flat_map(targets).collect();
        routed.sort_unstable();
        // One claim more, for this function.
        let (claims, lanes) = (AtomicUsize::new(routed.len() + 1), self.lanes.clone());
        let flight =
            Box::into_raw(Box::new(Flight { records, receipt, claims, failed: AtomicBool::new(false), lanes }));
        let (own_claim, mut sizes) = (Claim(flight), Vec::new());
        for run in routed.chunk_by(|a, b| a.0 == b.0) {
            let (records, partition) = (&own_claim.flight().records, &self.lanes.partitions[run[0].0]);
            sizes.extend(run.iter().map(|&(_, index)| (index, wire_bytes(records, &records.records[index]))));
            if self.lanes.factor > 1 && partition.in_flight.load(Relaxed) > 0 {
                packing::discount(records, &mut sizes, self.lanes.batch_bytes);
            }
            let queue = &mut *partition.queue.lock();
            queue.waiting.extend(sizes.drain(..).map(|(index, bytes)| Waiting { claim: Claim(flight), index, bytes }));
            self.lanes.send_round(run[0].0, queue);
        }
        own_claim.settle(false);
    }
}

struct Handle {
    topic: *mut c::rd_kafka_topic_t,
    name: String,
    producer: Arc<Producer>,
}

// SAFETY: librdkafka's topic handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    fn new(producer: Arc<Producer>, name: &str) -> Option<Self> {
        let c_name = CString::new(name).ok()?;
        // SAFETY: both pointers are valid for the call, and the handle keeps the producer alive.
        let topic = unsafe { c::rd_kafka_topic_new(producer.client().native_ptr(), c_name.as_ptr(), null_mut()) };
        (!topic.is_null()).then(|| Self { topic, name: name.to_owned(), producer })
    }

    /// Gives each claim to librdkafka with its record. Returns those that it did not take, and why.
    fn produce(&self, partition: i32, records: impl ExactSizeIterator<Item = Waiting>) -> (Code, Vec<Claim>) {
        let (mut plain, mut refusal) =
            (Vec::with_capacity(records.len()), (Code::RD_KAFKA_RESP_ERR_NO_ERROR, Vec::new()));
        for Waiting { claim, index, .. } in records {
            let records = &claim.flight().records;
            let record = &records.records[index];
            let mut message = message(records, record, partition, claim.0);
            if record.headers.is_empty() {
                plain.push(message);
                continue;
            }
            self.produce_plain(partition, &mut plain, &mut refusal);
            message.err =
                if refusal.1.is_empty() { self.produce_with_headers(records, record, &message) } else { refusal.0 };
            note_refusal(&message, &mut refusal);
        }
        self.produce_plain(partition, &mut plain, &mut refusal);
        refusal
    }

    fn produce_plain(
        &self,
        partition: i32,
        messages: &mut Vec<c::rd_kafka_message_t>,
        refusal: &mut (Code, Vec<Claim>),
    ) {
        if !refusal.1.is_empty() {
            messages.iter_mut().for_each(|message| message.err = refusal.0);
        } else if !messages.is_empty() {
            // SAFETY: each message points into a flight that its claim keeps alive until it has been reported.
            unsafe {
                c::rd_kafka_produce_batch(self.topic, partition, 0, messages.as_mut_ptr(), messages.len() as i32)
            };
        }
        messages.drain(..).for_each(|message| note_refusal(&message, refusal));
    }

    fn produce_with_headers(&self, records: &Records, record: &Record, message: &c::rd_kafka_message_t) -> Code {
        use Kind::*;
        let kinds = [
            RD_KAFKA_VTYPE_RKT,
            RD_KAFKA_VTYPE_PARTITION,
            RD_KAFKA_VTYPE_KEY,
            RD_KAFKA_VTYPE_VALUE,
            RD_KAFKA_VTYPE_OPAQUE,
            RD_KAFKA_VTYPE_HEADERS,
        ];
        // SAFETY: each argument has the union member that its kind calls for. librdkafka copies keys and headers, and
        // owns the header list once it has accepted the record. The value is kept alive as in `produce_plain`.
        unsafe {
            let headers = c::rd_kafka_headers_new(record.headers.len());
            for header in &records.headers[record.headers.clone()] {
                let (name, value) = (header.name, records.slice(&header.value));
                c::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as _,
                    value.as_ptr().cast(),
                    value.len() as _,
                );
            }
            let mut arguments = kinds.map(|vtype| c::rd_kafka_vu_t { vtype, u: std::mem::zeroed() });
            arguments[0].u.rkt = self.topic;
            arguments[1].u.i32_ = message.partition;
            (arguments[2].u.mem.ptr, arguments[2].u.mem.size) = (message.key, message.key_len);
            (arguments[3].u.mem.ptr, arguments[3].u.mem.size) = (message.payload, message.len);
            arguments[4].u.ptr = message._private;
            arguments[5].u.headers = headers;
            let error = c::rd_kafka_produceva(self.producer.client().native_ptr(), arguments.as_ptr(), arguments.len());
            let code = c::rd_kafka_error_code(error);
            if !error.is_null() {
                c::rd_kafka_error_destroy(error);
                c::rd_kafka_headers_destroy(headers);
            }
            code
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its producer is still alive.
        unsafe { c::rd_kafka_topic_destroy(self.topic) }
    }
}

fn note_refusal(message: &c::rd_kafka_message_t, (code, refused): &mut (Code, Vec<Claim>)) {
    if message.err != Code::RD_KAFKA_RESP_ERR_NO_ERROR {
        *code = message.err;
        refused.push(Claim(message._private.cast()));
    }
}

#[inline]
fn message(records: &Records, record: &Record, partition: i32, flight: *mut Flight) -> c::rd_kafka_message_t {
    let pointer = |span: &Option<Span>| {
        span.as_ref().map_or((null_mut(), 0), |span| (records.slice(span).as_ptr() as *mut c_void, span.len()))
    };
    let ((key, key_len), (payload, len)) = (pointer(&record.key), pointer(&record.value));
    let err = Code::RD_KAFKA_RESP_ERR_NO_ERROR;
    c::rd_kafka_message_t {
        err,
        rkt: null_mut(),
        partition,
        payload,
        len,
        key,
        key_len,
        offset: 0,
        _private: flight.cast(),
    }
}
