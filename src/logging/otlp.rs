//! Sends a trace for each delivered batch to an OpenTelemetry collector, as OTLP/HTTP in JSON.
//!
//! The engine opens no spans. It logs when a batch passed each stage, and the spans are made from those times here.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use parking_lot::RwLock;
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer};
use ureq::http::{HeaderValue, Request, Uri};

/// Batches beyond these in one interval are not traced, so a slow collector holds nothing up.
const BATCHES_PER_EXPORT: usize = 200;
const INTERVAL: Duration = Duration::from_secs(1);

type Fields = BTreeMap<&'static str, Value>;

static EXPORT: RwLock<Option<(Collector, SyncSender<Fields>)>> = RwLock::new(None);

#[derive(Clone, PartialEq)]
pub struct Collector {
    url: Uri,
    authorization: Option<HeaderValue>,
}

impl Collector {
    pub fn new(url: &str, authorization: Option<String>) -> Option<Self> {
        let base = url.trim_end_matches('/').trim_end_matches("/v1/traces");
        let url: Uri = format!("{base}/v1/traces").parse().ok().filter(|_| !base.contains(['@', '?', '#']))?;
        let authorization = authorization.map(HeaderValue::try_from).transpose().ok()?;
        matches!(url.scheme_str(), Some("http" | "https")).then_some(Self { url, authorization })
    }

    fn export(&self, batches: &Receiver<Fields>) {
        let (agent, mut is_failing) =
            (crate::http::client(None).timeout_global(Some(10 * INTERVAL)).build().new_agent(), false);
        while let Ok(first) = batches.recv() {
            let spans: Vec<_> =
                [first].into_iter().chain(batches.try_iter().take(BATCHES_PER_EXPORT)).flat_map(spans).collect();
            let resource = json!({ "attributes": [attribute("service.name", &"wakeline".into())] });
            let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] });
            let request = Request::post(&self.url).header("Content-Type", "application/json");
            let request =
                self.authorization.iter().fold(request, |request, value| request.header("Authorization", value));
            let failure = match agent.run(request.body(body.to_string()).expect("its parts are checked")) {
                Ok(response) => (!response.status().is_success()).then(|| format!("it answered {}", response.status())),
                Err(error) => Some(error.to_string()),
            };
            if !std::mem::replace(&mut is_failing, failure.is_some())
                && let Some(failure) = failure
            {
                tracing::warn!("traces do not reach the collector: {failure}. Check [otlp]");
            }
            std::thread::sleep(INTERVAL);
        }
    }
}

/// Starts, redirects or stops the export.
pub fn set(collector: Option<&Collector>) {
    let mut export = EXPORT.write();
    if export.as_ref().map(|(current, _)| current) != collector {
        *export = collector.map(|collector| {
            let ((sender, batches), exporter) = (mpsc::sync_channel(BATCHES_PER_EXPORT), collector.clone());
            std::thread::spawn(move || exporter.export(&batches));
            (collector.clone(), sender)
        });
    }
}

pub(super) fn is_on() -> bool {
    EXPORT.read().is_some()
}

pub(super) struct Deliveries;

impl<S: tracing::Subscriber> Layer<S> for Deliveries {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut visitor = Visitor(Fields::new());
        event.record(&mut visitor);
        EXPORT.read().as_ref().map(|(_, batches)| batches.try_send(visitor.0));
    }
}

struct Visitor(Fields);

impl Visit for Visitor {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record_i64(field, value as i64);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

fn spans(mut fields: Fields) -> Vec<Value> {
    let [committed, arrived, sent, delivered] =
        ["committed_us", "arrived_us", "sent_us", "delivered_us"].map(|time| fields.remove(time)?.as_i64());
    let attributes: Vec<_> = fields.iter().map(|(name, value)| attribute(&format!("wakeline.{name}"), value)).collect();
    let (trace, root) = (format!("{:032x}", fastrand::u128(1..)), fastrand::u64(1..u64::MAX - 3));
    let stages = [
        ("batch", committed.or(arrived), delivered),
        ("read", committed, arrived),
        ("queue", arrived, sent),
        ("deliver", sent, delivered),
    ];
    let span = |(index, (name, start, end)): (u64, (&str, Option<i64>, Option<i64>))| {
        // The source's clock may be ahead of ours.
        let [start, end] = [start?.min(end?), end?].map(|time| format!("{time}000"));
        Some(json!({
            "traceId": trace, "spanId": format!("{:016x}", root + index), "name": name, "kind": 1,
            "parentSpanId": if index == 0 { String::new() } else { format!("{root:016x}") },
            "startTimeUnixNano": start, "endTimeUnixNano": end, "attributes": if index == 0 { &attributes[..] } else { &[] },
        }))
    };
    (0..).zip(stages).filter_map(span).collect()
}

fn attribute(key: &str, value: &Value) -> Value {
    let value =
        if value.is_string() { json!({ "stringValue": value }) } else { json!({ "intValue": value.to_string() }) };
    json!({ "key": key, "value": value })
}
