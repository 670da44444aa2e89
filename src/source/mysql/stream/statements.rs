//! The statements in a row binlog: those that frame a transaction, DDL, and writes that a session had logged as text.
//! None of them is ever logged or quoted, as it may hold a password or a row.

use std::sync::Arc;

use wakeline_actors::model::{Cell, Operation, Table, TableName};

use super::interpreter::{Interpreter, Stop};
use super::lookup::Need;
use super::shapes;
use crate::source::mysql::binlog::Event;
use crate::source::mysql::binlog::event::{Circumstances, Query};
use crate::source::mysql::mark::to_json;
use crate::source::mysql::schema::history::{Occasion, without_secrets};
use crate::source::mysql::schema::statement::{Ddl, Statement};
use crate::source::mysql::schema::{Dialect, tokens};
use crate::source::mysql::wire::Garbled;

const KEEP_ROW_FORMAT: &str = "Have every session keep binlog_format=ROW";
/// Each table that a statement names gets a copy of it. Where those would be more than this, they get a null.
const MAX_PASSED_BYTES: usize = 64 << 20;

impl Interpreter {
    pub(super) fn statement(&mut self, event: &Event) -> Result<(), Stop> {
        let query = Query::parse(event)?;
        self.begin_unless_open(event);
        let open = self.open.as_mut().ok_or(Garbled)?;
        open.session.get_or_insert(query.session);
        if *query.text == *b"BEGIN" {
            open.opening.has_begun = true;
            return Ok(());
        }
        let shared = self.shared.clone();
        let circumstances = query.circumstances(&shared.server)?;
        let text = shapes::charset(&shared, circumstances.client_charset)?.statement(&query.text);
        match Statement::parse(&text, &circumstances.dialect) {
            Statement::Commit => return Ok(self.commit(event.end)?),
            Statement::Rollback => {
                open.xa.take().inspect(|prepared| self.waiting.decide(prepared, event.end));
                self.outbox.roll_back(&self.mark);
                return Ok(self.commit(event.end)?);
            }
            Statement::Savepoint(name) => {
                open.end_run();
                open.savepoints.push((name, open.run));
            }
            Statement::RollbackTo(name) => {
                // One that was set before the first change is not logged.
                let kept = open.savepoints.iter().rposition(|(known, _)| *known == name);
                let (first, last) = (kept.map_or(0, |place| open.savepoints[place].1), open.run);
                open.savepoints.truncate(kept.map_or(0, |place| place + 1));
                open.end_run();
                open.run = last + 1;
                open.xa.iter_mut().for_each(|prepared| prepared.undone.push((first, last)));
                self.outbox.undo(&self.mark, first..=last);
                // What has been undone need not be undone again.
                kept.inspect(|&place| open.savepoints[place].1 = open.run);
            }
            Statement::XaStart => {
                open.opening.has_begun = true;
                self.begin_xa();
            }
            Statement::XaEnd(xid) => open.xa.iter_mut().for_each(|prepared| prepared.xid.clone_from(&xid)),
            Statement::XaCommit(xid) => return Ok(self.end_xa(&xid, true, event.end)?),
            Statement::XaRollback(xid) => return Ok(self.end_xa(&xid, false, event.end)?),
            Statement::Ddl(_) if open.opening.is_void => {}
            Statement::Ddl(ddl) => {
                let ddl = if query.has_failed { Ddl::Unreadable(ddl.subjects(&circumstances.dialect)) } else { ddl };
                self.follow(&ddl, &text, &circumstances, event.end)?;
            }
            Statement::Write(targets) => self.write(targets, &text, &circumstances.dialect)?,
            Statement::Harmless => self.indirections = None,
        }
        Ok(self.commit_unless_begun(event.end)?)
    }

    fn follow(&mut self, ddl: &Ddl, text: &str, circumstances: &Circumstances, end: u64) -> Result<(), Stop> {
        let (shared, position, dialect) = (self.shared.clone(), self.mark.position, &circumstances.dialect);
        if let Ddl::Truncate(table) = ddl
            && self.catalog.captures(table)
            && self.catalog.history.definition(table).is_none()
            && self.catalog.failure(table, position).is_none()
        {
            return Err(shapes::look_up(table));
        }
        let (server_charset, follows) = (circumstances.server_charset, &|table: &TableName| shared.follows(table));
        let occasion = Occasion { dialect, text, server_charset, follows, since: end, identity: self.mark.serial };
        let (effects, subjects) = (self.catalog.history.apply(ddl, &occasion), ddl.subjects(dialect));
        subjects.iter().for_each(|table| self.catalog.forget_failure(table));
        self.catalog.forget_refusals(ddl);
        self.mappings.retain(|_, mapping| !subjects.contains(&mapping.name));
        self.indirections = None;

        let source = &shared.settings.name;
        if let Some((table, reason)) = effects.unfollowed.filter(|(table, _)| self.catalog.captures(table)) {
            tracing::warn!(source, %table, "cannot follow a statement about it: {reason}. The server will be asked instead");
        }
        if let Some(table) = effects.lost_rows.filter(|table| self.catalog.captures(table)) {
            tracing::warn!(source, %table, "a partition's rows were removed, for which the binlog has no events");
        }
        let truncated = effects.truncated.filter(|table| self.catalog.captures(table));
        let definition = truncated.as_ref().and_then(|table| self.catalog.history.definition(table));
        let open = self.open.as_mut().ok_or(Garbled)?;
        open.leaves_notes = true;
        if let Some(born) = self.untold.as_mut().filter(|_| !effects.keeps_rows) {
            // The name may stand for other rows now.
            born.retain(|table| !subjects.contains(table));
        }
        if subjects.iter().any(|table| table.name.is_empty() || shared.settings.wants(table)) {
            self.untold.get_or_insert_default().extend(effects.born);
        }
        match (truncated, definition) {
            (Some(table), Some(definition)) => {
                self.add(&shapes::table_of(&shared, &table, definition), Operation::Truncate, None)
            }
            (Some(table), None) => open.lose(&table, "it was truncated while its columns were not known"),
            _ => {}
        }
        let text = without_secrets(text).filter(|text| text.len() * subjects.len() <= MAX_PASSED_BYTES);
        subjects.iter().for_each(|table| self.pass_on(ddl, text, table));
        Ok(())
    }

    /// Adds the DDL itself as an event, for the sinks that ask for that.
    fn pass_on(&mut self, ddl: &Ddl, text: Option<&str>, table: &TableName) {
        if table.name.is_empty() || !self.shared.settings.wants(table) {
            return;
        }
        let shape = self.catalog.history.definition(table).map(|definition| to_json(&definition.table(table)));
        let change = match (ddl, &shape) {
            (Ddl::Drop(_), _) => Some("DROP"),
            (Ddl::Create { .. }, Some(_)) => Some("CREATE"),
            (Ddl::Alter { .. } | Ddl::Rename(_), Some(_)) => Some("ALTER"),
            // It is told under its new name.
            (Ddl::Alter { .. } | Ddl::Rename(_), None) if self.catalog.history.get(table).is_none() => return,
            _ => None,
        };
        let texts = [Some(&*table.schema), Some(&*table.name), text, change, shape.as_deref()];
        let row = texts.map(|text| text.map_or(Cell::Null, |text| Cell::Value(text.as_bytes())));
        self.add(&Arc::new(Table::statements()), Operation::SchemaChange, Some(&row));
    }

    fn write(&mut self, targets: Option<Vec<TableName>>, text: &str, dialect: &Dialect) -> Result<(), Stop> {
        let indirections = self.indirections.as_ref().ok_or(Stop::Needs(Need::Indirections))?;
        let calls_function = || {
            let mut names = tokens(text, dialect).filter_map(|token| token.name().map(str::to_lowercase));
            !indirections.functions.is_empty() && names.any(|name| indirections.functions.contains(&name))
        };
        let is_direct = |targets: &Vec<TableName>| !targets.iter().any(|table| indirections.tables.contains(table));
        let Some(targets) = targets.filter(|targets| is_direct(targets) && !calls_function()) else {
            self.lose_everywhere(&format!(
                "a write that may have reached it through a view, trigger or function was logged as a statement, \
                 without its rows. {KEEP_ROW_FORMAT}"
            ));
            return Ok(());
        };
        let open = self.open.as_mut().ok_or(Garbled)?;
        for table in
            targets.iter().filter(|table| self.catalog.history.get(table).is_some() && self.catalog.captures(table))
        {
            open.lose(table, &format!("a write to it was logged as a statement, without its rows. {KEEP_ROW_FORMAT}"));
        }
        Ok(())
    }
}
