//! Finds where the stored position lies on this server, or that it does not.
//!
//! In the very file that it was stored from, reading goes on by offset. Anywhere else it goes on by GTID, if the server
//! has all that the sinks have had and still has all that they have not. Everything else is a gap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wakeline_actors::Fault;
use wakeline_actors::source::{Notebook, PastGap, Resume, Session};

use super::binlog::{Dump, Request};
use super::link::MysqlLink;
use super::mark::{FIRST_OFFSET, Mark, Memo, Numbering, offset_of};
use super::schema::describe;
use super::schema::history::History;
use super::server::{self, Server};
use super::session::Shared;
use super::start::{self, Start};
use super::stream::{Catalog, Interpreter, Reader, Waiting};
use super::tables::Reads;
use super::wire::{Pool, code};
use super::{Mysql, obstacles};

struct Gap {
    reason: String,
    /// The log is the one that was read before, so what is left of it follows the gap.
    is_same_log: bool,
}

struct Stored {
    memo: Memo,
    /// At or just before the lowest cursor, if the notebook reaches back that far.
    lowest: Option<Mark>,
    furthest: Mark,
}

impl Stored {
    fn parse(resume: &Resume) -> Result<Option<Self>, Fault> {
        let (Some(memo), Some(position)) = (&resume.memo, resume.position) else { return Ok(None) };
        let foreign = |_| {
            Fault::definite("its state is not a MySQL source's. Give the source another name, or `wakeline drop` it")
        };
        let memo: Memo = serde_json::from_str(memo).map_err(foreign)?;
        let marks = resume.bookmarks.iter().map(|text| serde_json::from_str::<Mark>(text).map_err(foreign));
        let mut marks = marks.collect::<Result<Vec<_>, _>>()?;
        marks.retain(|mark| mark.position > memo.start.position);
        marks.push(memo.start.clone());
        marks.sort_by_key(|mark| mark.position);
        let lowest = marks.iter().rfind(|mark| mark.position <= position).cloned();
        Ok(marks.pop().map(|furthest| Self { memo, lowest, furthest }))
    }
}

pub async fn connect(source: &Mysql, resume: Resume) -> Result<Session, Fault> {
    let notebook = resume.notebook.clone().expect("the engine gives a notebook");
    let pool = Pool::open(&source.settings.url).await?;
    let server = Server::ask(&mut *pool.get().await?).await?;
    let found = obstacles::find(&source.settings, &server, &mut *pool.get().await?).await?;
    if !found.is_empty() {
        return Err(Fault::definite(found.join(" Also, ")));
    }
    let stored = Stored::parse(&resume)?;
    let past = stored.as_ref().map_or(0, |stored| stored.furthest.position.max(resume.furthest));
    let located = match &stored {
        Some(stored) => Some(locate(&pool, &server, stored, past).await?),
        None => None,
    };
    let memo = stored.map(|stored| stored.memo).unwrap_or_default();
    let share = |server, numbering| {
        Arc::new(Shared::new(source.settings.clone(), source.memory.clone(), pool.clone(), server, numbering))
    };

    let (shared, start, gap) = match located {
        Some(Ok((dump, mark, stored_at))) => {
            let shared = share(server, mark.numbering.clone());
            let catalog = Catalog::new(shared.clone(), History::load(&notebook, Some(stored_at)).await?, memo);
            (shared, Start { dump, mark, catalog, seam: None }, None)
        }
        Some(Err(gap)) if resume.past_gap.is_none() => return Err(Fault::gap(gap.reason)),
        unlocated => {
            let gap = unlocated.and_then(Result::err);
            let (oldest, _) = server::list_files(&mut *pool.get().await?).await?.into_iter().next().unwrap_or_default();
            let numbering = Numbering::starting(&oldest, past);
            let from = match (&gap, resume.past_gap) {
                (Some(_), Some(PastGap::At(parsed))) => Some(numbering.shifted(parsed)),
                (Some(Gap { is_same_log: true, .. }), _) => Some(numbering.position(&oldest, FIRST_OFFSET)?),
                (None, _) => source.settings.start_at.map(|parsed| numbering.shifted(parsed)),
                _ => None,
            };
            let shared = share(server, numbering);
            let catalog = Catalog::new(shared.clone(), History::load(&notebook, None).await?, memo);
            let start = start::afresh(&shared, catalog, from, resume.wants_seam).await?;
            (shared, start, gap.map(|gap| gap.reason))
        }
    };
    open_session(shared, &notebook, start, gap).await
}

async fn open_session(
    shared: Arc<Shared>,
    notebook: &Notebook,
    start: Start,
    gap: Option<String>,
) -> Result<Session, Fault> {
    let Start { dump, mut mark, mut catalog, seam } = start;
    let (position, mut connection) = (mark.position, shared.pool.get().await?);
    let selection = format!("{} in {:?}", shared.settings.tables.fingerprint(), shared.settings.url.database);
    if !catalog.memo.selection.is_empty() && catalog.memo.selection != selection {
        let listing = describe::list(&mut connection, &shared.server).await?;
        start::take_in_tables(&shared, &mut catalog, &mut mark, listing).await?;
    }
    for prepared in &mut mark.prepared {
        if !Waiting::has_rows(notebook, prepared).await? {
            let reason = "an XA transaction was committed whose rows were only in a state folder that is lost, or on another node";
            prepared.gaps.extend(catalog.captured().map(|table| (table.clone(), reason.into())));
            (prepared.batches, prepared.is_lost) = (0, true);
        }
    }
    (catalog.memo.start, catalog.memo.selection) = (mark.clone(), selection);
    let survey = catalog.survey(position, Vec::new()).unwrap_or_default();
    let mut waiting = Waiting::load(notebook, &mark).await?;
    catalog.history.edits.save().await?;
    waiting.save().await?;

    let log_end = shared.log_end(&mut connection).await?;
    *shared.memory.files.lock() = server::files(&mut connection, &shared.numbering).await?;
    [&shared.read, &shared.confirmed].into_iter().for_each(|figure| figure.store(position, Relaxed));
    let (seam, in_first_seam) = seam.unzip();
    Ok(Session {
        start: position,
        confirmed: position,
        gap,
        log_end,
        seam,
        log: Box::new(Reader::new(dump, Interpreter::new(shared.clone(), mark, catalog, waiting))),
        link: Arc::new(MysqlLink { shared: shared.clone(), first_survey: survey.clone() }),
        tables: Arc::new(Reads { shared, in_first_seam: in_first_seam.unwrap_or_default() }),
        survey,
    })
}

/// The open log, the mark as it stands on this server, and the position that it was stored with.
async fn locate(
    pool: &Arc<Pool>,
    server: &Server,
    stored: &Stored,
    past: u64,
) -> Result<Result<(Dump, Mark, u64), Gap>, Fault> {
    let gap = |reason: String, is_same_log| Ok(Err(Gap { reason, is_same_log }));
    let Some(mark) = &stored.lowest else {
        return gap(
            "a sink that was taken out of the config is back, and the others have gone on without it".into(),
            false,
        );
    };
    let (file, mut connection) = (mark.numbering.file(mark.position), pool.get().await?);
    let files = server::list_files(&mut connection).await?;
    let is_same_server = mark.server == pool.identity;
    let reaches = |mark: &Mark| {
        let name = mark.numbering.file(mark.position);
        files.iter().find(|file| file.0 == name).map(|(_, length)| *length >= offset_of(mark.position))
    };
    let is_purged = is_same_server
        && files
            .first()
            .is_some_and(|(oldest, _)| mark.numbering.position(oldest, 0).is_ok_and(|start| start > mark.position));
    if is_same_server && !is_purged {
        let replaced = format!(
            "{file} is not the binlog that was read before: the server's log was reset, or restored from a backup"
        );
        if reaches(mark) != Some(true) || reaches(&stored.furthest) != Some(true) {
            return gap(replaced, false);
        }
        let dump = match Dump::open(pool.connect().await?, server, Request::From(mark.position), &mark.numbering, None)
            .await
        {
            Err(error) if error.is(&[code::BINLOG_UNREADABLE]) => return gap(format!("{replaced} ({error})"), false),
            dump => dump?,
        };
        if dump.file.stamp != mark.stamp {
            return gap(replaced, false);
        } else if mark.position >= mark.overlap_end {
            return Ok(Ok((dump, mark.clone(), mark.position)));
        }
    }
    let purged = |what: &str| {
        format!("the server has purged {what} from its binlog. Keep the binlog for longer than wakeline may be stopped")
    };
    if !mark.has_gtids || !server.has_gtids() {
        return match is_same_server {
            true => gap(purged(&format!("{file}, where reading stopped,")), true),
            false => gap(
                format!(
                    "the position in {file} is one of another server, and without GTIDs it means nothing on this one"
                ),
                false,
            ),
        };
    }
    let lacking = stored.furthest.gtids.without(&server.executed_gtids(&mut connection).await?);
    if !lacking.is_empty() {
        return gap(format!("this server lacks transactions that have been read from the last one: {lacking}"), false);
    } else if !server.is_mariadb {
        let lost = server::gtids(&mut connection, "@@global.gtid_purged").await?.without(&mark.gtids);
        if !lost.is_empty() {
            return gap(purged(&format!("the unread transactions {lost}")), is_same_server);
        }
    }
    let is_renumbered = !is_same_server || is_purged;
    let opened = Dump::open(
        pool.connect().await?,
        server,
        Request::Lacking(&mark.gtids),
        &mark.numbering,
        is_renumbered.then_some(past),
    );
    let dump = match opened.await {
        Err(error) if error.is(&[code::BINLOG_UNREADABLE]) => {
            return gap(
                format!("the server has purged what follows {}, or never had it: {error}", mark.gtids),
                is_same_server,
            );
        }
        dump => dump?,
    };
    let mut here = mark.clone();
    if is_renumbered {
        (here.server, here.numbering) = (pool.identity.clone(), dump.numbering.clone());
        (here.position, here.stamp) = (dump.position(), dump.file.stamp);
        here.overlap_end = server.log_end(&mut connection, &dump.numbering).await?;
    }
    Ok(Ok((dump, here, mark.position)))
}
