//! The topic: what it must be like, and one unbroken reading of it. All of this blocks.

use std::time::Duration;

use wakeline_actors::Fault;
use wakeline_actors::format::WireSchema;

use super::Settings;
use super::catalog::Catalog;
use super::record::{self, Content};
use super::writer::Writer;
use crate::sink::kafka::Reader;
use crate::sink::kafka::topics::{self, Description, IfAbsent};

/// How long Kafka may make no progress.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// Refuses a topic that could lose or reorder schemas.
pub fn inspect(settings: &Settings, if_absent: IfAbsent) -> Result<Option<Description>, Fault> {
    let name = &settings.topic;
    let description = topics::describe_own(&settings.kafka, name, &[("cleanup.policy", "compact")], if_absent)?;
    let Some(description) = description else { return Ok(None) };
    if description.partitions != 1 {
        return Err(Fault::definite(format!(
            "the topic {name} has {} partitions, and schemas need one order. Set `topic` in [registry] to one with a \
             single partition",
            description.partitions
        )));
    }
    if description.deletes_records() {
        return Err(Fault::definite(format!(
            "the topic {name} deletes old records, which would leave published Avro undecodable. Set its \
             cleanup.policy to compact"
        )));
    }
    Ok(Some(description))
}

/// What [`inspect`] could not make sure of.
pub fn doubt(name: &str, description: &Description) -> Option<String> {
    description
        .config
        .is_empty()
        .then(|| format!("cannot read the settings of the topic {name}. Make sure that its cleanup.policy is compact"))
}

/// Of no more use after a fault.
pub struct Log<'a> {
    settings: &'a Settings,
    reader: Reader,
    /// Made when there is first something to write.
    writer: Option<Writer>,
    /// The offset and key of the last schema read.
    last: Option<(i64, Vec<u8>)>,
}

impl<'a> Log<'a> {
    pub fn read_whole(settings: &'a Settings) -> Result<(Self, Catalog), Fault> {
        let mut log =
            Self { settings, reader: Reader::new(&settings.kafka, &settings.topic)?, writer: None, last: None };
        let mut catalog = Catalog::default();
        log.read_on()?.into_iter().for_each(|schema| catalog.add(schema));
        Ok((log, catalog))
    }

    /// The schemas that have been appended since the last call. It starts at the last one that it knows, which proves
    /// that this is still the same topic: librdkafka would carry on in a recreated one at the old offset.
    pub fn read_on(&mut self) -> Result<Vec<WireSchema>, Fault> {
        let name = &self.settings.topic;
        let (mut records, from) = (Vec::new(), self.last.as_ref().map(|(offset, _)| *offset));
        let read = self.reader.read(from, |it| records.push((it.offset, it.key.to_vec(), record::decode(it.value))));
        read.map_err(|code| topics::access_fault("read", name, code))?;
        let mut records = records.into_iter();
        if self.last.is_some() && self.last != records.next().map(|(offset, key, _)| (offset, key)) {
            return Err(Fault::transient(format!("the topic {name} has been replaced")));
        }
        let mut schemas = Vec::new();
        for (offset, key, content) in records {
            match content {
                Content::Schema(schema) => {
                    schemas.push(schema);
                    self.last = Some((offset, key));
                }
                Content::Newer(format) => {
                    return Err(Fault::definite(format!(
                        "the topic {name} has records of format {format}, and this wakeline knows only format {}. \
                         Upgrade it",
                        record::FORMAT
                    )));
                }
                Content::Foreign if self.last.is_none() => {
                    return Err(Fault::definite(format!(
                        "the topic {name} holds another program's records. Set `topic` in [registry] to one of its own"
                    )));
                }
                // Every node passes over it alike, and refusing would stop Avro for good.
                Content::Foreign => tracing::debug!(topic = name, offset, "passed over a foreign record"),
            }
        }
        Ok(schemas)
    }

    /// Appends the schemas, but for any that are too large, and reads on past them.
    pub fn append(&mut self, schemas: &[WireSchema]) -> Result<Vec<WireSchema>, Fault> {
        if schemas.is_empty() {
            return Ok(Vec::new());
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(Writer::new(self.settings)?),
        };
        let written =
            writer.append(schemas).map_err(|code| topics::access_fault("write to", &self.settings.topic, code))?;
        let read = self.read_on()?;
        if self.last.as_ref().map(|(offset, _)| *offset) < written {
            return Err(Fault::transient(format!("the topic {} does not show its last record", self.settings.topic)));
        }
        Ok(read)
    }

    pub fn tidy(&self) {
        self.writer.iter().for_each(Writer::tidy);
    }
}
