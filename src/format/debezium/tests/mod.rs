mod records;
mod schemas;
mod values;

use super::{Debezium, Options};
use crate::format::testing::debezium;

fn plain() -> Debezium {
    debezium(Options::default())
}

fn with_schema() -> Debezium {
    debezium(Options { include_schema: true, ..Options::default() })
}
