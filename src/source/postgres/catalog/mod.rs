//! Reading PostgreSQL's catalogue.

mod describe;
mod inventory;
mod relation;
mod types;
mod widening;

pub use describe::{Description, TREE, quote_table};
pub use inventory::{Inventory, Listed, Publication, PublicationStamp};
pub use relation::{Relation, RelationColumn};
pub use widening::widens;
