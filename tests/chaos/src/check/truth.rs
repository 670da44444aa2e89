//! Every version that every row ever had, worked out from the database's ledger.

use std::collections::{BTreeMap, HashMap};

use super::event::{Event, Operation};
use crate::tables::{self, ACCOUNTS, OPENING_BALANCE, Row, Table};

/// A row after one change.
#[derive(Clone)]
pub struct Version {
    pub operation: Operation,
    pub row: Option<Row>,
    /// Its transaction.
    pub batch: i64,
    pub at_ms: i64,
}

/// One key's versions. The first is how it stood before any transfer.
pub struct History(pub Vec<Version>);

pub struct Truth {
    /// By table and key.
    pub histories: [BTreeMap<i64, History>; 3],
}

impl History {
    fn starting_with(row: Option<Row>) -> Self {
        Self(vec![Version { operation: Operation::Snapshot, row, batch: 0, at_ms: 0 }])
    }

    /// The version that the event tells of, if all that it says is true.
    pub fn find(&self, table: Table, event: &Event) -> Option<usize> {
        let number = match (table, event.operation) {
            (Table::Accounts, _) => usize::try_from(*event.after.as_ref()?.get(1)?).ok()?,
            (_, Operation::Delete) => 2,
            (_, Operation::Tombstone) => 3,
            _ => 1,
        };
        let version = self.0.get(number).filter(|version| version.row == event.after)?;
        let is_the_change = || event.operation == version.operation && event.before == self.0[number - 1].row;
        (event.operation == Operation::Snapshot || is_the_change()).then_some(number)
    }

    pub fn last_row(&self) -> Option<&Row> {
        self.0.last()?.row.as_ref()
    }
}

impl Truth {
    /// From each table's rows. Panics unless the ledger explains the others exactly.
    pub fn new(rows: [Vec<Row>; 3]) -> Self {
        let truth = Self::from_ledger(&rows[Table::Transfers as usize]);
        for (table, mut rows) in tables::ALL.into_iter().zip(rows) {
            rows.sort();
            let expected = truth.histories[table as usize].values().filter_map(History::last_row);
            assert!(expected.eq(&rows), "the database's ledger does not explain its {}", table.name());
        }
        truth
    }

    pub fn from_ledger(ledger: &[Row]) -> Self {
        let opened = |id| (id, History::starting_with(Some(vec![id, 0, OPENING_BALANCE, 0])));
        let mut accounts: BTreeMap<i64, History> = (1..=ACCOUNTS).map(opened).collect();
        let (mut receipts, mut transfers) = (BTreeMap::new(), BTreeMap::new());
        let mut legs = Vec::new();
        for row in ledger {
            let [id, batch, payer, payee, amount, payer_version, payee_version, at_ms] = row[..] else {
                panic!("a ledger row has eight columns")
            };
            for (histories, row) in [(&mut receipts, vec![id, payer]), (&mut transfers, row.clone())] {
                let mut history = History::starting_with(None);
                history.0.push(Version { operation: Operation::Insert, row: Some(row), batch, at_ms });
                histories.insert(id, history);
            }
            legs.push((payer, payer_version, -amount, id, batch, at_ms));
            legs.push((payee, payee_version, amount, id, batch, at_ms));
        }
        legs.sort_unstable();
        let mut last_receipts = HashMap::new();
        for (account, version, amount, id, batch, at_ms) in legs {
            let change = |operation, row| Version { operation, row, batch, at_ms };
            let history = accounts.get_mut(&account).expect("the ledger names only accounts");
            assert_eq!(version, history.0.len() as i64, "the database's ledger skips a version of account {account}");
            let balance = history.last_row().expect("accounts stay")[2] + amount;
            history.0.push(change(Operation::Update, Some(vec![account, version, balance, id])));
            if amount < 0
                && let Some(replaced) = last_receipts.insert(account, id)
            {
                let history: &mut History = receipts.get_mut(&replaced).expect("each transfer has a receipt");
                history.0.extend([change(Operation::Delete, None), change(Operation::Tombstone, None)]);
            }
        }
        Self { histories: [accounts, receipts, transfers] }
    }

    pub fn transfers(&self) -> usize {
        self.histories[Table::Transfers as usize].len()
    }
}
