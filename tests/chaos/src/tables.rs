//! The bank's tables, and the statements that change them. Both databases take the same text.
//!
//! A transfer updates two `accounts` and counts their versions up, replaces the payer's row in `receipts` with one under
//! a new key, and adds a row to the ledger `transfers`. The ledger so records every change that was ever committed.

pub const ACCOUNTS: i64 = 200;
pub const OPENING_BALANCE: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Table {
    Accounts,
    Receipts,
    Transfers,
}

pub const ALL: [Table; 3] = [Table::Accounts, Table::Receipts, Table::Transfers];

/// The values of [`Table::columns`].
pub type Row = Vec<i64>;

impl Table {
    pub fn name(self) -> &'static str {
        ["accounts", "receipts", "transfers"][self as usize]
    }

    /// The first is the key.
    pub fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Accounts => &["id", "version", "balance", "transfer"],
            Self::Receipts => &["id", "payer"],
            Self::Transfers => &["id", "batch", "payer", "payee", "amount", "payer_version", "payee_version", "at_ms"],
        }
    }
}

pub fn setup() -> String {
    let create = |table: Table| {
        let columns: String = table.columns().iter().map(|column| format!("{column} bigint NOT NULL, ")).collect();
        format!("CREATE TABLE {} ({columns}PRIMARY KEY (id));", table.name())
    };
    let accounts: Vec<String> = (1..=ACCOUNTS).map(|id| format!("({id}, 0, {OPENING_BALANCE}, 0)")).collect();
    let (tables, accounts) = (ALL.map(create).concat(), accounts.join(","));
    format!("{tables} CREATE INDEX by_payer ON receipts (payer); INSERT INTO accounts VALUES {accounts}")
}

pub struct Transfer {
    pub id: i64,
    /// The id of its transaction's first transfer.
    pub batch: i64,
    pub payer: i64,
    pub payee: i64,
    pub amount: i64,
    pub at_ms: i64,
}

impl Transfer {
    pub fn statements(&self) -> String {
        let Self { id, batch, payer, payee, amount, at_ms } = self;
        format!(
            "UPDATE accounts SET version = version + 1, balance = balance - {amount}, transfer = {id} WHERE id = {payer};
             UPDATE accounts SET version = version + 1, balance = balance + {amount}, transfer = {id} WHERE id = {payee};
             DELETE FROM receipts WHERE payer = {payer};
             INSERT INTO receipts (id, payer) VALUES ({id}, {payer});
             INSERT INTO transfers SELECT {id}, {batch}, a.id, b.id, {amount}, a.version, b.version, {at_ms}
               FROM accounts a, accounts b WHERE a.id = {payer} AND b.id = {payee};"
        )
    }
}
