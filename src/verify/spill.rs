//! Entries sorted into buckets by their keys' hashes, in a file without a name, so that a few keys at a time fit in memory.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use wakeline_actors::Fault;

use super::record::{Digest, Effect};

const BUCKET_BITS: u32 = 7;
const BLOCK_BYTES: usize = 32 << 10;
/// A larger group is split again. One that stays large all the same has few keys, which is what takes memory.
const GROUP_BYTES: usize = if cfg!(test) { 1 << 10 } else { 2 << 20 };
const MAX_DEPTH: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub partition: u32,
    pub offset: i64,
    pub time_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Row,
    Record,
    /// What an earlier round knew of a key that it could not decide.
    Suspect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub kind: Kind,
    /// `None` for a row, and for a suspect that has no record.
    pub record: Option<(Effect, Place)>,
    pub key: &'a [u8],
    pub digests: &'a [Digest],
}

impl<'a> Entry<'a> {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[self.kind as u8, self.record.map_or(u8::MAX, |(effect, _)| effect as u8)]);
        if let Some((_, Place { partition, offset, time_ms })) = self.record {
            out.extend_from_slice(&partition.to_le_bytes());
            out.extend_from_slice([offset.to_le_bytes(), time_ms.to_le_bytes()].as_flattened());
        }
        for bytes in [self.key, self.digests.as_flattened()] {
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        }
    }

    #[inline]
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
            input.split_off(..N)?.try_into().ok()
        }
        let [kind, effect] = take(input)?.map(usize::from);
        let mut record = None;
        if let Some(&effect) = [Effect::Put, Effect::Delete, Effect::Truncate, Effect::Garble].get(effect) {
            let partition = u32::from_le_bytes(take(input)?);
            let [offset, time_ms] = [take(input)?, take(input)?].map(i64::from_le_bytes);
            record = Some((effect, Place { partition, offset, time_ms }));
        }
        let mut bytes = || take(input).and_then(|length| input.split_off(..u32::from_le_bytes(length) as usize));
        let (key, digests) = (bytes()?, bytes()?.as_chunks().0);
        Some(Self { kind: *[Kind::Row, Kind::Record, Kind::Suspect].get(kind)?, record, key, digests })
    }
}

#[derive(Clone, Default)]
struct Bucket {
    /// Each one's place in the file, and its length.
    blocks: Vec<(u64, usize)>,
    unwritten: Vec<u8>,
}

pub struct Spill {
    folder: Arc<Path>,
    depth: u32,
    file: Option<File>,
    length: u64,
    buckets: Vec<Bucket>,
}

impl Spill {
    pub fn new(folder: &Arc<Path>) -> Self {
        let buckets = vec![Bucket::default(); 1 << BUCKET_BITS];
        Self { folder: folder.clone(), depth: 0, file: None, length: 0, buckets }
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) -> Result<(), Fault> {
        let mut hasher = DefaultHasher::new();
        hasher.write(entry.key);
        let bucket = (hasher.finish() >> (BUCKET_BITS * self.depth)) as usize % self.buckets.len();
        entry.write(&mut self.buckets[bucket].unwritten);
        // Just short of a power of two, or the buffer would double for its last entry.
        if self.buckets[bucket].unwritten.len() >= BLOCK_BYTES * 7 / 8 {
            self.write_block(bucket).map_err(|error| unusable(&self.folder, error))?;
        }
        Ok(())
    }

    fn write_block(&mut self, bucket: usize) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(nameless_file(&self.folder)?),
        };
        let Bucket { blocks, unwritten } = &mut self.buckets[bucket];
        file.write_all_at(unwritten, self.length)?;
        blocks.push((self.length, unwritten.len()));
        self.length += unwritten.len() as u64;
        unwritten.clear();
        Ok(())
    }
}

pub fn unusable(folder: &Path, error: io::Error) -> Fault {
    Fault::definite(format!("cannot keep a file in {}: {error}. Choose another with --temp-dir", folder.display()))
}

pub fn nameless_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!("wakeline-verify-{:016x}", fastrand::u64(..)));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

/// All the entries of some keys.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    spills: &'a [&'a Spill],
    bucket: usize,
}

impl Group<'_> {
    /// Spill by spill, in the order in which they were pushed.
    pub fn each(self, mut visit: impl FnMut(Entry) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut visit_all = |mut input: &[u8]| std::iter::from_fn(|| Entry::read(&mut input)).try_for_each(&mut visit);
        let mut block = Vec::new();
        for spill in self.spills {
            let Bucket { blocks, unwritten } = &spill.buckets[self.bucket];
            for (file, &(start, length)) in spill.file.iter().flat_map(|file| std::iter::repeat(file).zip(blocks)) {
                block.resize(length, 0);
                file.read_exact_at(&mut block, start).map_err(|error| unusable(&spill.folder, error))?;
                visit_all(&block)?;
            }
            visit_all(unwritten)?;
        }
        Ok(())
    }

    fn bytes(self) -> usize {
        let buckets = self.spills.iter().map(|spill| &spill.buckets[self.bucket]);
        buckets.map(|bucket| bucket.unwritten.len() + bucket.blocks.iter().map(|block| block.1).sum::<usize>()).sum()
    }
}

/// Each key is in one group.
pub fn groups(spills: &[&Spill], visit: &mut dyn FnMut(Group) -> Result<(), Fault>) -> Result<(), Fault> {
    let Spill { folder, depth, buckets, .. } = spills[0];
    for group in (0..buckets.len()).map(|bucket| Group { spills, bucket }) {
        if group.bytes() <= GROUP_BYTES || *depth == MAX_DEPTH {
            visit(group)?;
            continue;
        }
        let mut finer = Spill { depth: depth + 1, ..Spill::new(folder) };
        group.each(|entry| finer.push(entry))?;
        groups(&[&finer], visit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_keys_entries_stay_together_and_in_order_through_the_file_and_splits() {
        let folder = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(&folder.path().into());
        let key_of = |offset: i64| if offset % 2 == 0 { -1 } else { offset % 2000 }.to_le_bytes();
        for offset in 0..10_000 {
            let record = Some((Effect::Put, Place { partition: 3, offset, time_ms: -1 }));
            spill.push(Entry { kind: Kind::Record, record, key: &key_of(offset), digests: &[[7; 4]; 2] }).unwrap();
        }
        assert!(spill.length > 0 && fs::read_dir(folder.path()).unwrap().next().is_none());
        let (mut seen, mut number, mut count) = (HashMap::new(), 0, 0);
        let mut check = |group: Group| {
            number += 1;
            group.each(|Entry { record, key, digests, .. }| {
                let offset = record.unwrap().1.offset;
                assert_eq!((key, digests), (&key_of(offset)[..], &[[7; 4]; 2][..]));
                let last = seen.insert(key.to_vec(), (number, offset));
                assert!(last.is_none_or(|(group, earlier)| group == number && earlier < offset));
                count += 1;
                Ok(())
            })
        };
        groups(&[&spill], &mut check).unwrap();
        assert_eq!((count, seen.len()), (10_000, 1001));
    }
}
