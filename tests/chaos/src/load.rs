//! Concurrent transfers on one database. They carry on through its restarts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::clock::now_ms;
use crate::rig::{Bank, Session};
use crate::tables::{ACCOUNTS, Transfer};

pub const TELLERS: u32 = 3;
/// Enough for PostgreSQL to stream the transaction before it ends.
const LARGE_BATCH: i64 = 100;

pub struct Teller<'a> {
    bank: &'a Bank,
    session: Option<Session>,
    random: Rng,
}

impl<'a> Teller<'a> {
    pub fn new(bank: &'a Bank, seed: u64) -> Self {
        Self { bank, session: None, random: Rng::with_seed(seed) }
    }

    /// `rate` is that of all the bank's tellers together.
    pub fn work(&mut self, rate: u32, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            self.transact();
            sleep(Duration::from_secs(2 * u64::from(TELLERS)).mul_f64(self.random.f64()) / rate);
        }
    }

    /// The last transfer's id, if it is known to be committed. One that failed may be too: only the ledger tells.
    pub fn transact(&mut self) -> Option<i64> {
        let count = if self.random.u32(..400) == 0 { LARGE_BATCH } else { 1 };
        let batch = self.bank.take_ids(count);
        let transfers: Vec<Transfer> = (batch..batch + count).map(|id| self.transfer(id, batch)).collect();
        let accounts: Vec<String> = transfers.iter().map(|one| format!("{}, {}", one.payer, one.payee)).collect();
        // Locked in order, so that tellers do not deadlock.
        let mut sql =
            format!("BEGIN; SELECT id FROM accounts WHERE id IN ({}) ORDER BY id FOR UPDATE;", accounts.join(","));
        for transfer in &transfers {
            let undone = Transfer { amount: -1, ..*transfer };
            if self.random.u32(..20) == 0 {
                sql += &format!("SAVEPOINT undone; {} ROLLBACK TO SAVEPOINT undone;", undone.statements());
            }
            sql += &transfer.statements();
        }
        let commits = self.random.u32(..if count == 1 { 20 } else { 4 }) > 0;

        // After a failure the session is dropped, and its transaction with it.
        let mut session = self.session.take().or_else(|| self.bank.connect().ok())?;
        session.run(&sql).ok()?;
        if self.random.u32(..50) == 0 {
            // Others begin later and commit sooner.
            sleep(Duration::from_millis(self.random.u64(..300)));
        }
        session.run(if commits { "COMMIT" } else { "ROLLBACK" }).ok()?;
        self.session = Some(session);
        commits.then_some(batch + count - 1)
    }

    fn transfer(&mut self, id: i64, batch: i64) -> Transfer {
        // A few accounts are busy, so that changes to one key are often in flight together.
        let among = if self.random.bool() { 8 } else { ACCOUNTS };
        let payer = self.random.i64(1..=among);
        let payee = (payer - 1 + self.random.i64(1..ACCOUNTS)) % ACCOUNTS + 1;
        Transfer { id, batch, payer, payee, amount: self.random.i64(1..1000), at_ms: now_ms() }
    }
}
