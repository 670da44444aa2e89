//! Ids and versions, as they follow from the topic's records in their order.
//!
//! An id comes from the hash of its text, and the order only settles collisions. So even a topic that starts again
//! from nothing gives each schema its old id: published records are not decoded with another table's schema, and keys,
//! whose bytes include the id, stay in their partitions. These rules are part of the topic's format.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use openssl::sha::sha256;
use wakeline_actors::format::WireSchema;

use crate::registry::MAX_ID;

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub subject: String,
    /// From 1, within the subject.
    pub number: usize,
    pub id: u32,
    pub text: Arc<str>,
}

impl Version {
    pub fn schema(&self) -> WireSchema {
        WireSchema { subject: self.subject.clone(), text: self.text.to_string() }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Catalog {
    versions: Vec<Version>,
    texts: HashMap<u32, Arc<str>>,
    /// Indexes of `versions`.
    subjects: BTreeMap<String, Vec<usize>>,
}

impl Catalog {
    /// A repeat, as from two nodes that raced, changes nothing.
    pub fn add(&mut self, schema: WireSchema) {
        if self.find(&schema).is_some() {
            return;
        }
        let WireSchema { subject, text } = schema;
        let [a, b, c, d, ..] = sha256(text.as_bytes());
        let mut id = (u32::from_be_bytes([a, b, c, d]) & MAX_ID).max(1);
        while self.text(id).is_some_and(|taken| taken != text) {
            id = id % MAX_ID + 1;
        }
        let text = self.texts.entry(id).or_insert_with(|| text.into()).clone();
        let indexes = self.subjects.entry(subject.clone()).or_default();
        indexes.push(self.versions.len());
        self.versions.push(Version { subject, number: indexes.len(), id, text });
    }

    pub fn find(&self, schema: &WireSchema) -> Option<&Version> {
        self.versions_of(&schema.subject).find(|version| *version.text == schema.text)
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        self.texts.get(&id).map(|text| &**text)
    }

    /// In the topic's order.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// Oldest first.
    pub fn versions_of(&self, subject: &str) -> impl DoubleEndedIterator<Item = &Version> + use<'_> {
        self.subjects.get(subject).into_iter().flatten().map(|&index| &self.versions[index])
    }

    /// Sorted.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.subjects.keys().map(String::as_str)
    }

    /// One of our versions whose id means something else in `other`.
    pub fn contradicted_by(&self, other: &Self) -> Option<&Version> {
        self.versions.iter().find(|version| other.text(version.id).is_some_and(|text| text != &*version.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(records: &[(&str, &str)]) -> Catalog {
        let mut catalog = Catalog::default();
        records
            .iter()
            .for_each(|&(subject, text)| catalog.add(WireSchema { subject: subject.into(), text: text.into() }));
        catalog
    }

    fn numbers_and_ids(catalog: &Catalog) -> Vec<(usize, u32)> {
        catalog.versions().iter().map(|version| (version.number, version.id)).collect()
    }

    #[test]
    fn a_text_has_one_id_and_a_repeat_adds_no_version() {
        let catalog = catalog(&[("a", "\"int\""), ("a", "\"long\""), ("a", "\"int\""), ("b", "\"long\"")]);
        assert_eq!(numbers_and_ids(&catalog), [(1, 1_059_817_385), (2, 1_126_975_869), (1, 1_126_975_869)]);
    }

    #[test]
    fn the_order_settles_a_collision() {
        let (a, b) = (
            ("a", r#"{"type":"fixed","name":"f","size":36472}"#),
            ("b", r#"{"type":"fixed","name":"f","size":47279}"#),
        );
        let (forward, backward) = (catalog(&[a, b, ("c", b.1)]), catalog(&[b, a]));
        assert_eq!(numbers_and_ids(&forward), [(1, 1_824_083_198), (1, 1_824_083_199), (1, 1_824_083_199)]);
        assert_eq!(forward.contradicted_by(&backward).unwrap().subject, "a");
        assert_eq!(forward.contradicted_by(&catalog(&[a])), None);
    }
}
