//! Appends to the topic's partition.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use wakeline_actors::Fault;
use wakeline_actors::format::WireSchema;

use super::topic::TIMEOUT;
use super::{Settings, record};
use crate::sink::kafka::topics::client_fault;
use crate::sink::kafka::{Context, ContextWith};

type Reports = ContextWith<Mutex<Vec<Result<i64, Code>>>>;

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.own.lock().push(result.as_ref().map(rdkafka::Message::offset).map_err(|(error, _)| code(error)));
    }
}

fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub struct Writer {
    producer: BaseProducer<Reports>,
    topic: String,
}

impl Writer {
    pub fn new(settings: &Settings) -> Result<Self, Fault> {
        let mut config = settings.kafka.client_config();
        // One schema that is too large must not fail the others.
        config.set("enable.gapless.guarantee", "false");
        // Small, because each look at the topic fetches its last batch again.
        config.set("batch.size", "65536").set("linger.ms", "0");
        let reports = Reports { common: Context::new(&settings.kafka), own: Mutex::default() };
        let producer: BaseProducer<_> = config.create_with_context(reports).map_err(client_fault)?;
        settings.kafka.authorize(producer.client())?;
        let _ = producer.client().fetch_metadata(Some(&settings.topic), TIMEOUT);
        Ok(Self { producer, topic: settings.topic.clone() })
    }

    /// Appends them in order, but for any that are too large, and returns the last one's offset once all are durable.
    /// After an error the writer must be dropped.
    pub fn append(&self, schemas: &[WireSchema]) -> Result<Option<i64>, Code> {
        for schema in schemas {
            let (key, value) = (record::new_key(), record::encode(schema));
            let record = BaseRecord::to(&self.topic).partition(0).key(&key).payload(&value);
            self.producer.send(record).map_err(|(error, _)| code(&error))?;
        }
        let (mut unreported, mut last_offset, mut last_progress) = (schemas.len(), None, Instant::now());
        while unreported > 0 {
            if last_progress.elapsed() > TIMEOUT {
                return Err(Code::MessageTimedOut);
            }
            self.producer.poll(Duration::from_millis(1));
            for outcome in self.producer.context().own.lock().drain(..) {
                match outcome {
                    Ok(offset) => last_offset = last_offset.max(Some(offset)),
                    Err(Code::MessageSizeTooLarge) => {}
                    Err(code) => return Err(code),
                }
                (unreported, last_progress) = (unreported - 1, Instant::now());
            }
        }
        Ok(last_offset)
    }

    /// Logs and complaints queue up until they are polled.
    pub fn tidy(&self) {
        self.producer.poll(Duration::from_millis(1));
    }
}
