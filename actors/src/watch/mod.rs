//! What is measured for the operator's sake, off the path that changes take.

mod consumers;
mod meter;
mod recent;
mod stopwatch;

use std::sync::Arc;

pub(crate) use meter::Meter;
pub(crate) use recent::Recent;
pub(crate) use stopwatch::Stopwatch;

use crate::chain::Chain;

/// On the chain's thread.
pub(crate) fn start(chain: &Arc<Chain>) {
    chain.connector.spawn(meter::run(chain.clone()));
    (0..chain.sinks.len()).for_each(|sink| chain.connector.spawn(consumers::watch(chain.clone(), sink)));
}
