//! The MySQL and MariaDB sources.

mod crashes;
mod debezium_live;
mod debezium_recorded;
mod differential;
mod exactly_once;
mod harness;
mod positions;
mod schemas;
mod setup;
mod shaping;
mod snapshots;
mod tail;
mod takeover;
mod transactions;
mod values;
mod verify;
