//! The replica protocol, and the events that it carries.

mod dump;
pub mod event;
mod lookahead;
mod payload;
mod table_map;

pub use dump::{Dump, File, Request, SILENCE_LIMIT};
pub use event::{Event, kind};
pub use lookahead::Lookahead;
pub use payload::Payload;
pub use table_map::TableMap;
