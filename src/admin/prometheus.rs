//! `/metrics`. The actors count as they go; the gauges are read off the reports at each scrape.

use std::time::Duration;

use metrics::{counter, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use wakeline_actors::status::{BreakerState, Health, SourceReport};

const LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

/// Must come before the engine starts, or its counters go nowhere.
pub fn install() -> PrometheusHandle {
    let builder = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS).expect("there are buckets");
    let handle = builder.install_recorder().expect("installed once");
    let upkeep = handle.clone();
    actix::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    handle
}

pub fn render(handle: &PrometheusHandle, reports: &[SourceReport]) -> String {
    for report in reports {
        let (labels, flow) = ([("source", report.name.clone())], &report.flow);
        counter!("wakeline_restarts_total", &labels).absolute(report.restarts);
        for (name, value) in [
            ("wakeline_healthy", f64::from(report.health == Health::Healthy)),
            ("wakeline_breaker_open", f64::from(report.breaker != BreakerState::Closed)),
            ("wakeline_lag_seconds", flow.lag_seconds),
            ("wakeline_lag_bytes", flow.lag_bytes as f64),
            ("wakeline_retained_log_bytes", flow.retained_log_bytes as f64),
            ("wakeline_buffered_bytes", flow.buffered_bytes as f64),
            ("wakeline_open_transactions", flow.open_transactions as f64),
            ("wakeline_spilled_bytes", flow.spilled_bytes as f64),
            ("wakeline_held_tables", flow.held.len() as f64),
            ("wakeline_pending_snapshots", flow.snapshots.len() as f64),
        ] {
            gauge!(name, &labels).set(value);
        }
        for sink in &flow.sinks {
            let labels = [("source", report.name.clone()), ("sink", sink.name.clone())];
            gauge!("wakeline_spooled_events", &labels).set(sink.spooled_events as f64);
            gauge!("wakeline_spooled_bytes", &labels).set(sink.spooled_bytes as f64);
        }
    }
    handle.render()
}
