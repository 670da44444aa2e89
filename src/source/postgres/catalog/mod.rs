//! Reading PostgreSQL's catalogue.

mod describe;
mod inventory;
mod types;
mod widening;

pub use describe::{Description, Relation, RelationColumn, TREE, quote_table};
pub use inventory::{Inventory, Listed, Publication, PublicationStamp};
pub use widening::widens;
