//! Transaction metadata: a transaction's name, and each change's place in it.

use wakeline_actors::model::{Event, Transaction};

use super::converter::Converter;

/// The same in its BEGIN, its changes and its END.
pub fn id(transaction: &Transaction) -> String {
    match transaction.place.as_deref() {
        Some(place) => place.global_id.clone().unwrap_or_else(|| format!("file={},pos={}", place.file, place.offset)),
        None => format!("{}:{}", transaction.id, transaction.commit),
    }
}

/// Writes an envelope's `transaction` field.
pub struct Block {
    is_wanted: bool,
    /// The last transaction's position, and its name.
    named: Option<(u64, String)>,
}

impl Block {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, named: None }
    }

    #[inline]
    pub fn write<C: Converter>(&mut self, out: &mut Vec<u8>, event: Event) {
        C::punctuation(out, r#","transaction":"#);
        C::optional(out, self.is_wanted.then(|| event.order()).flatten(), |out, order| {
            let transaction = event.transaction();
            self.named.take_if(|(commit, _)| *commit != transaction.commit);
            C::punctuation(out, r#"{"id":"#);
            C::string(out, self.named.get_or_insert_with(|| (transaction.commit, id(transaction))).1.as_bytes());
            C::punctuation(out, r#","total_order":"#);
            C::integer(out, order.in_all.cast_signed());
            C::punctuation(out, r#","data_collection_order":"#);
            C::integer(out, order.in_table.cast_signed());
            C::punctuation(out, "}");
        });
    }
}
