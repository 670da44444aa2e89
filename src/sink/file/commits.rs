//! Makes a file exactly-once. A second file beside it has a line for each commit: how far the first reached then, and
//! what changed in the state. Lines behind the last commit are cut off before anything else is written.
//!
//! The JSON of those lines is part of the state format.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wakeline_actors::sink::{KeptChanges, KeptState};

use crate::sink::lines::sync_if_possible;

const FINGERPRINT_BYTES: u64 = 4096;
/// How much the commits may grow beyond twice their essence, before they are folded into one.
const SLACK_BYTES: u64 = 1 << 20;

pub fn path_beside(file: &Path) -> PathBuf {
    file.with_added_extension("state")
}

/// Where a file's committed lines end, and what tells that file from one that has replaced it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct End {
    length: u64,
    /// A checksum of the last bytes, which a copy of the file has too. Of an empty file, its inode.
    fingerprint: u64,
}

impl End {
    fn at(file: &File, length: u64) -> io::Result<Self> {
        let mut tail = vec![0; length.min(FINGERPRINT_BYTES) as usize];
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start)?;
        let fingerprint = if length == 0 { file.metadata()?.ino() } else { crc32fast::hash(&tail).into() };
        Ok(Self { length, fingerprint })
    }

    fn of(file: &File) -> io::Result<Self> {
        Self::at(file, file.metadata()?.len())
    }

    /// Leaves any other file alone.
    fn cut(self, file: &File) -> io::Result<()> {
        if self.length < file.metadata()?.len() && Self::at(file, self.length)? == self {
            file.set_len(self.length)?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Commit {
    end: End,
    changes: KeptChanges,
}

pub struct Commits {
    path: PathBuf,
    file: File,
    end: End,
    folded_bytes: u64,
}

impl Commits {
    /// Cuts off what is not committed.
    pub fn open(path: PathBuf, lines: &File) -> io::Result<(Self, KeptState)> {
        let (end, state) = fold(&path)?;
        end.map(|end| end.cut(lines)).transpose()?;
        lines.sync_data()?;
        Ok((Self::rewrite(path, End::of(lines)?, state.clone())?, state))
    }

    pub fn are_at(path: &Path) -> bool {
        fold(path).is_ok_and(|(end, _)| end.is_some())
    }

    pub fn roll_back(&self, lines: &File) -> io::Result<()> {
        self.end.cut(lines)
    }

    fn rewrite(path: PathBuf, end: End, state: KeptState) -> io::Result<Self> {
        let draft = path.with_added_extension("new");
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        append(
            &mut file,
            &Commit { end, changes: state.into_iter().map(|(key, value)| (key, Some(value))).collect() },
        )?;
        std::fs::rename(draft, &path)?;
        sync_if_possible(&File::open(path.parent().unwrap_or(Path::new(".")))?)?;
        Ok(Self { folded_bytes: file.metadata()?.len(), path, file, end })
    }

    /// All that `lines` holds must be synced.
    pub fn commit(&mut self, lines: &File, changes: KeptChanges) -> io::Result<()> {
        if self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::other(format!("{} was removed", self.path.display())));
        }
        let end = End::of(lines)?;
        // If this fails the commit may still count, so nothing of it may be rolled back.
        self.end = end;
        append(&mut self.file, &Commit { end, changes })?;
        if self.file.metadata()?.len() > 2 * self.folded_bytes + SLACK_BYTES {
            *self = Self::rewrite(self.path.clone(), end, fold(&self.path)?.1)?;
        }
        Ok(())
    }
}

fn append(file: &mut File, commit: &Commit) -> io::Result<()> {
    let mut line = serde_json::to_vec(commit)?;
    line.push(b'\n');
    file.write_all(&line)?;
    file.sync_data()
}

fn fold(path: &Path) -> io::Result<(Option<End>, KeptState)> {
    let (mut end, mut state) = (None, KeptState::new());
    let mut lines = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((end, state)),
        file => BufReader::new(file?).split(b'\n').peekable(),
    };
    while let Some(line) = lines.next() {
        let commit: Commit = match serde_json::from_slice(&line?) {
            Ok(commit) => commit,
            // A crash may have torn the last, but never the first.
            Err(_) if end.is_some() && lines.peek().is_none() => break,
            Err(_) => return Err(io::Error::other(format!("{} is damaged, or not wakeline's", path.display()))),
        };
        end = Some(commit.end);
        for (key, value) in commit.changes {
            match value {
                Some(value) => state.insert(key, value),
                None => state.remove(&key),
            };
        }
    }
    Ok((end, state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uncommitted_lines_of_the_same_file_are_cut_off() {
        let folder = tempfile::tempdir().unwrap();
        let (path, read) = (folder.path().join("out"), |path: &Path| std::fs::read_to_string(path).unwrap());
        let open = || {
            let lines = OpenOptions::new().read(true).append(true).create(true).open(&path).unwrap();
            let (commits, state) = Commits::open(path_beside(&path), &lines).unwrap();
            (lines, commits, state)
        };
        open().0.write_all(b"never committed\n").unwrap();
        let (mut lines, mut commits, _) = open();
        for number in 0..300 {
            commits.commit(&lines, vec![("large".into(), Some(format!("{number:10000}")))]).unwrap();
        }
        assert!(read(&path_beside(&path)).len() < 2 << 20, "old commits are folded");
        lines.write_all(b"one\n").unwrap();
        commits.commit(&lines, vec![("a".into(), Some("1".into())), ("large".into(), None)]).unwrap();
        lines.write_all(b"two\n").unwrap();
        commits.file.write_all(b"{\"end\":{\"len").unwrap();

        assert_eq!(open().2, KeptState::from([("a".into(), "1".into())]));
        assert_eq!(read(&path), "one\n");
        std::fs::write(&path, "another file\n").unwrap();
        assert_eq!(open().2.len(), 1);
        assert_eq!(read(&path), "another file\n");
    }
}
