//! Does each kind of harm, and undoes it.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use wakeline_services::{Proxy, Sandbox, wait_until};

use crate::PATIENCE;
use crate::plan::{Fault, Kind};
use crate::rig::{Bank, Node, Rig};
use crate::tables::Table;

/// Of the ledger, which is too long to be read whole so often.
const SNAPSHOT_TRANSFERS: i64 = 500;

/// Returns once what it hit runs again, which is before wakeline has recovered.
pub fn inflict(rig: &Rig, fault: &Fault) {
    let Fault { kind, index, length, .. } = *fault;
    let (node, bank, broker) = (|| &rig.nodes[index], || &rig.banks[index], || &rig.kafka.nodes[index]);
    let mut random = Rng::with_seed(fault.seed);
    match kind {
        Kind::Kill | Kind::Restart | Kind::LoseState => {
            node().process.stop(if kind == Kind::Restart { libc::SIGTERM } else { libc::SIGKILL }, PATIENCE);
            if kind == Kind::LoseState {
                node().disk.delete_state();
            }
            sleep(length);
            node().start();
        }
        Kind::Freeze => freeze(&node().process, length),
        Kind::FillDisk => fill_disk(node(), length),
        Kind::KillBroker => {
            broker().kill();
            sleep(length);
            broker().start_again();
        }
        Kind::FreezeBroker => {
            broker().freeze();
            sleep(length);
            broker().thaw();
        }
        Kind::CutBroker => cut(&rig.kafka.proxies[index], length),
        Kind::KillDatabase | Kind::RestartDatabase => {
            if kind == Kind::KillDatabase {
                bank().process().kill()
            } else {
                bank().shut_down()
            }
            sleep(length);
            bank().start_again();
        }
        Kind::FreezeDatabase => freeze(bank().process(), length),
        Kind::CutDatabase => cut(&bank().proxy, length),
        Kind::Alter => {
            let table = if random.bool() { Table::Accounts } else { Table::Receipts };
            wait_until("a table is altered", PATIENCE, || bank().alter(table).ok());
        }
        Kind::Reload => rig.reload(|config| config.snapshot_threads[index] = config.snapshot_threads[index] % 3 + 1),
        Kind::Snapshot => snapshot(rig, bank(), &mut random),
    }
}

fn freeze(process: &Sandbox, length: Duration) {
    process.freeze();
    sleep(length);
    process.thaw();
}

fn cut(proxy: &Proxy, length: Duration) {
    proxy.stall();
    sleep(length);
    proxy.cut();
    proxy.resume();
}

fn fill_disk(node: &Node, length: Duration) {
    node.process.freeze();
    node.disk.fill();
    node.process.thaw();
    sleep(length);
    // A process that was still opening its state exits, as it should. It may not have got that far yet.
    let answers = || node.get("/health/live").map(|_| false);
    let has_exited = wait_until("it answers or exits", PATIENCE, || node.has_exited().then_some(true).or_else(answers));
    node.disk.make_room();
    if has_exited {
        node.start();
    }
}

fn snapshot(rig: &Rig, bank: &Bank, random: &mut Rng) {
    let name = |table: Table| format!("{}.{}", bank.source.schema, table.name());
    let body = match random.u32(..4) {
        0 => {
            json!({ "tables": [name(Table::Transfers)], "where": format!("id > {}", bank.next_id() - SNAPSHOT_TRANSFERS) })
        }
        _ => json!({ "tables": [name(Table::Accounts), name(Table::Receipts)] }),
    };
    rig.command(bank.source, "snapshot", &body);
}
