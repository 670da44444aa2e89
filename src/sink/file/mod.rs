//! One JSON object per record, appended to a file.

mod commits;
mod downstream;

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use wakeline_actors::Fault;
use wakeline_actors::format::{Records, Span};
use wakeline_actors::sink::{ExactlyOnce, KeptChanges, KeptState, Sink};

pub use commits::path_beside as state_path;
pub use downstream::Settings;

use self::commits::Commits;
use super::lines::{Committing, Lines, Target, sync_if_possible};
use crate::format::json::{write_document, write_string};

const LOCK_RETRY: Duration = Duration::from_millis(30);
const LINE_START: &[u8] = b"{\"topic\":";

pub fn sink(Settings { path, max_transaction_bytes, has_raw_records }: Settings) -> impl Sink {
    let place = state_path(&path).display().to_string();
    let exactly_once = max_transaction_bytes.map(|max_bytes| ExactlyOnce { place, max_bytes, max_time: Duration::MAX });
    let is_exactly_once = exactly_once.is_some();
    let appender = Appender {
        path,
        has_raw_records,
        open: None,
        is_exactly_once,
        commits: None,
        staged: Vec::new(),
        has_uncommitted: false,
    };
    Lines::new(appender).with_transactions(exactly_once)
}

/// Whether the file could be appended to. It is neither created nor changed.
pub fn check(path: &Path) -> Result<(), Fault> {
    let outcome =
        if path.exists() { OpenOptions::new().append(true).open(path).map(drop) } else { crate::check::writable(path) };
    outcome.map_err(|error| fault(path, error))
}

struct Appender {
    path: PathBuf,
    has_raw_records: bool,
    /// With its inode.
    open: Option<(File, u64)>,
    is_exactly_once: bool,
    /// `None` until the state is recalled, and after a failure.
    commits: Option<Commits>,
    staged: KeptChanges,
    has_uncommitted: bool,
}

impl Appender {
    fn reopen(&mut self) -> io::Result<(File, u64)> {
        let ((file, inode), state) = (open(&self.path)?, state_path(&self.path));
        match &mut self.commits {
            Some(commits) => commits.commit(&file, Vec::new())?,
            // Were the sink made exactly-once again, that would have it cut off all that is written from here on.
            None if !self.is_exactly_once && Commits::are_at(&state) => std::fs::remove_file(state)?,
            None => {}
        }
        Ok((file, inode))
    }

    fn attempt(&mut self, action: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Fault> {
        let (mut file, inode) = self.open.take().expect("prepared before each write");
        action(&mut file).inspect_err(|_| self.commits = None).map_err(|error| fault(&self.path, error))?;
        self.open = Some((file, inode));
        Ok(())
    }
}

impl Committing for Appender {
    fn recall(&mut self) -> Result<KeptState, Fault> {
        // It may have been rotated away, and is then out of reach once it is closed.
        if let (Some((file, _)), Some(commits), true) = (&self.open, &self.commits, self.has_uncommitted) {
            commits.roll_back(file).map_err(|error| fault(&self.path, error))?;
        }
        (self.open, self.commits, self.has_uncommitted) = (None, None, false);
        let mut recall = || {
            if self.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
                return Err(io::Error::other("only a plain file can be exactly-once"));
            }
            let (file, inode) = open(&self.path)?;
            let (commits, state) = Commits::open(state_path(&self.path), &file)?;
            (self.open, self.commits) = (Some((file, inode)), Some(commits));
            Ok(state)
        };
        recall().map_err(|error| fault(&self.path, error))
    }

    fn stage(&mut self, changes: KeptChanges) {
        self.staged = changes;
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let (Some(mut commits), staged) = (self.commits.take(), std::mem::take(&mut self.staged)) else {
            return Err(Fault::transient(format!("writing to {} has failed", self.path.display())));
        };
        if self.open.is_none() {
            self.open = Some(open(&self.path).map_err(|error| fault(&self.path, error))?);
        }
        self.attempt(|file| commits.commit(file, staged))?;
        (self.commits, self.has_uncommitted) = (Some(commits), false);
        Ok(())
    }
}

impl Target for Appender {
    fn prepare(&mut self) -> Result<(), Fault> {
        // A transaction stays in one file.
        if self.has_uncommitted {
            return self.commits.as_ref().map(drop).ok_or_else(|| Fault::transient("an earlier write has failed"));
        }
        // A file that was rotated away or deleted is replaced, so that nothing is written where nobody looks.
        let inode = self.path.metadata().ok().map(|metadata| metadata.ino());
        if self.open.as_ref().is_none_or(|(_, open)| Some(*open) != inode) {
            self.open = None;
            self.open = Some(self.reopen().map_err(|error| fault(&self.path, error))?);
        }
        Ok(())
    }

    fn render(&self, records: &Records, out: &mut Vec<u8>) {
        let json = |span: &Option<Span>| span.as_ref().map_or(&b"null"[..], |span| records.slice(span));
        for (topic, run) in records.runs() {
            for record in run {
                out.extend_from_slice(LINE_START);
                write_string(out, topic.as_bytes());
                for (name, part) in [(&b",\"key\":"[..], json(&record.key)), (b",\"value\":", json(&record.value))] {
                    out.extend_from_slice(name);
                    if self.has_raw_records { write_raw(out, part) } else { out.extend_from_slice(part) }
                }
                out.extend_from_slice(b",\"headers\":{");
                for (index, header) in records.headers[record.headers.clone()].iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    write_string(out, header.name.as_bytes());
                    out.push(b':');
                    let value = records.slice(&header.value);
                    if header.is_json { out.extend_from_slice(value) } else { write_text(out, value) }
                }
                out.extend_from_slice(b"}}\n");
            }
        }
    }

    fn write(&mut self, lines: &[u8]) -> Result<(), Fault> {
        self.has_uncommitted = self.is_exactly_once;
        self.attempt(|file| file.write_all(lines))
    }

    fn sync(&mut self) -> Result<(), Fault> {
        self.attempt(|file| sync_if_possible(file))
    }
}

fn open(path: &Path) -> io::Result<(File, u64)> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // Reading a pipe of our own would keep it open after its reader has gone.
    let is_plain = path.metadata().map_or(true, |metadata| metadata.is_file());
    let file = OpenOptions::new().read(is_plain).append(true).create(true).mode(0o640).open(path)?;
    if is_plain {
        // After a reload, the sink that this one replaces needs a moment to let go.
        let is_locked = |_| file.try_lock().inspect_err(|_| std::thread::sleep(LOCK_RETRY)).is_ok();
        (0..25).any(is_locked).ok_or_else(|| io::Error::other("another sink is writing to it"))?;
        mend_last_line(&file)?;
        sync_if_possible(&File::open(folder)?)?;
    }
    let inode = file.metadata()?.ino();
    Ok((file, inode))
}

/// A line that a crash cut short was never reported as delivered, so it is removed and will be written again.
fn mend_last_line(mut file: &File) -> io::Result<()> {
    let length = file.metadata()?.len();
    let (mut line_start, mut block) = (length, vec![0; 64 * 1024]);
    while line_start > 0 {
        let block = &mut block[..line_start.min(64 * 1024) as usize];
        line_start -= block.len() as u64;
        file.read_exact_at(block, line_start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            line_start += newline as u64 + 1;
            break;
        }
    }
    let head = &mut block[..(length - line_start).min(LINE_START.len() as u64) as usize];
    file.read_exact_at(head, line_start)?;
    // After a power cut, blocks that were never written read as zeros. Anything else is not ours to remove.
    let is_ours = head.iter().zip(LINE_START).all(|(found, expected)| found == expected || *found == 0);
    if is_ours { file.set_len(line_start) } else { file.write_all(b"\n") }
}

/// A JSON document stays one. Nothing else may reach the line unquoted, or a row could forge records.
fn write_raw(out: &mut Vec<u8>, bytes: &[u8]) {
    let is_json = str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    if is_json { write_document(out, bytes) } else { write_text(out, bytes) }
}

fn write_text(out: &mut Vec<u8>, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(_) => write_string(out, bytes),
        Err(_) => write_string(out, BASE64_STANDARD.encode(bytes).as_bytes()),
    }
}

fn fault(path: &Path, error: io::Error) -> Fault {
    let message =
        format!("cannot write to {}: {error}. Check the sink's `path`, its permissions and its disk", path.display());
    if error.kind() == io::ErrorKind::StorageFull { Fault::transient(message) } else { Fault::definite(message) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_torn_line_of_our_own_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        let long = format!("a\n{{\"topic\":\"{}", "x".repeat(200_000));
        for (before, after) in [
            ("a\n", "a\n"),
            ("a\n{\"top", "a\n"),
            (&long, "a\n"),
            ("{", ""),
            ("a\n\0\0", "a\n"),
            ("a\nnotes", "a\nnotes\n"),
        ] {
            std::fs::write(&path, before).unwrap();
            super::open(&path).unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), after);
        }
    }
}
