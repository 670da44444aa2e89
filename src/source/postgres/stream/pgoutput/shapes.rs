//! The shape in force for each table. A streamed transaction has its own until it commits.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_actors::model::{Table, TableName};

use super::{Decoder, Need, Within};
use crate::source::postgres::catalog::{Relation, RelationColumn};
use crate::source::postgres::wire::{Error, Fields};

/// A relation, and the table that it stands for unless it is not captured.
#[derive(Clone)]
pub struct Shape {
    pub relation: Relation,
    pub table: Option<Arc<Table>>,
}

/// By oid, each with its number in the order that they were learned.
#[derive(Default)]
pub(super) struct Shapes(HashMap<u32, (u64, Arc<Shape>)>);

impl Shapes {
    fn get(&self, oid: u32) -> Option<&Arc<Shape>> {
        self.0.get(&oid).map(|(_, shape)| shape)
    }

    /// Takes over a committed transaction's shapes, except where the server has sent a newer one since.
    pub fn adopt(&mut self, committed: Shapes) {
        for (oid, shape) in committed.0 {
            if self.0.get(&oid).is_none_or(|known| known.0 < shape.0) {
                self.0.insert(oid, shape);
            }
        }
    }

    pub fn redescribe(&mut self, guessed: &Arc<Table>, table: &Arc<Table>) {
        if let Some((_, shape)) = self.0.get_mut(&(table.id as u32))
            && shape.table.as_ref() == Some(guessed)
        {
            Arc::make_mut(shape).table = Some(table.clone());
        }
    }
}

impl Decoder {
    pub(super) fn relation(&mut self, fields: &mut Fields) -> Result<Option<Need>, Error> {
        let (oid, name) = (fields.u32()?, TableName::new(fields.text()?, fields.text()?));
        let identity = fields.u8()?;
        let (has_full_identity, has_index_identity) = (identity == b'f', identity == b'i');
        let column = |fields: &mut Fields| {
            let (in_identity, name) = (fields.u8()? & 1 == 1, fields.text()?);
            Ok(RelationColumn { in_identity, name, type_id: (fields.u32()?, fields.u32()? as i32) })
        };
        let columns = (0..fields.u16()?).map(|_| column(fields)).collect::<Result<_, Error>>()?;
        let relation = Relation { oid, name, has_full_identity, has_index_identity, columns };
        // It is sent again after every VACUUM. Only a full identity can hide a change of key.
        if let Some(known) = self.in_force(oid).filter(|known| known.relation == relation && !has_full_identity) {
            self.learn(Shape::clone(known));
            return Ok(None);
        }
        Ok(Some(Need::Table { relation, committed: (self.within == Within::Committed).then_some(self.transaction.id) }))
    }

    pub fn learn(&mut self, shape: Shape) {
        self.latest = None;
        let shapes = match self.within {
            Within::Segment(id) => {
                let open = self.open.entry(id).or_default();
                if open.all_shapes.iter().all(|known| known.table != shape.table) {
                    open.all_shapes.push(shape.clone());
                }
                &mut open.shapes
            }
            _ => &mut self.shapes,
        };
        self.learned += 1;
        shapes.0.insert(shape.relation.oid, (self.learned, Arc::new(shape)));
    }

    pub(super) fn find_shape(&mut self, oid: u32) -> Result<Arc<Shape>, Error> {
        if let Some(latest) = self.latest.take().filter(|latest| latest.relation.oid == oid) {
            return Ok(latest);
        }
        self.in_force(oid).cloned().ok_or_else(|| Error::unexpected("a change to a table that it has not described"))
    }

    fn in_force(&self, oid: u32) -> Option<&Arc<Shape>> {
        let own = match self.within {
            Within::Segment(id) => self.open.get(&id).and_then(|open| open.shapes.get(oid)),
            _ => None,
        };
        own.or_else(|| self.shapes.get(oid))
    }
}
