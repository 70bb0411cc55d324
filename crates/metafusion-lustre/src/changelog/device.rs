//! Reads the changelog on an MDT: a catalogue of logs, each of some 60,000 records.

use std::collections::VecDeque;
use std::ops::{Deref, Range};

use metafusion_ldiskfs::{self as ldiskfs, Corrupt};

use super::llog::{self, Item, Llog, MALFORMED};
use super::record::Record;
use crate::target::Volume;
use crate::{Error, Result};

const CATALOGUE_TYPE: u32 = 0x1064_553B;
const RECORD_TYPE: u32 = 0x1066_0000;
const CHUNKS_PER_READ: u64 = 32;
/// Before Lustre 2.12.3, a server's threads, of which there are at most this many, took their indexes
/// before their turns to write.
const DISORDER: u64 = 1024;
const LOST: Corrupt = Corrupt("a record that its log counts is missing");

/// The logs that a catalogue names, oldest first.
pub struct Logs<V> {
    pub mdt: V,
    /// The id and the sequence of each.
    ids: Vec<(u64, u64)>,
}

impl<V: Deref<Target = Volume>> Logs<V> {
    pub fn of(mdt: V) -> Result<Self> {
        Self::named("changelog_catalog", mdt)
    }

    pub fn named(name: &str, mdt: V) -> Result<Self> {
        let read = || {
            let file = mdt.find(name)?.map(|inode| Llog::open(&mdt.fs, inode));
            let Some(catalogue) = file.transpose()?.flatten() else { return Ok(Vec::new()) };
            let mut ids = Vec::new();
            visit_live(&mdt, &catalogue, |Item { slot, kind, body }| {
                let id =
                    llog::long(body, 0).zip(llog::long(body, 8)).filter(|_| kind == CATALOGUE_TYPE);
                ids.push(((slot <= catalogue.wraps_after, slot), id.ok_or(MALFORMED)?));
                Ok(())
            })?;
            ids.sort_unstable();
            Ok(ids.into_iter().map(|it| it.1).collect())
        };
        Ok(Self { ids: read().map_err(|cause| failure(&mdt, cause))?, mdt })
    }

    /// `None` if it is empty, or a mounted server has just removed it.
    fn open(&self, position: usize) -> ldiskfs::Result<Option<Llog>> {
        let (id, sequence) = self.ids[position];
        let (directory, name) =
            (Volume::object_directory(sequence, id), Volume::object_name(sequence, id));
        match self.mdt.find(&format!("{directory}/{name}"))? {
            Some(inode) => Llog::open(&self.mdt.fs, inode),
            None if self.mdt.fs.superblock().needs_recovery() => Ok(None),
            // A crash can come between removing the oldest log and striking it from the catalogue.
            None if position == 0 && self.ids.len() > 1 => {
                self.mdt
                    .notice("the oldest file of its changelog is gone, and is taken as cleared");
                Ok(None)
            }
            None => Err(Corrupt("a log that its catalogue names is missing").into()),
        }
    }

    /// Visits every live item of every log.
    pub fn visit(&self, mut visit: impl FnMut(Item) -> ldiskfs::Result<()>) -> Result<()> {
        let outcome = (0..self.ids.len()).try_for_each(|position| {
            self.open(position)?.map_or(Ok(()), |log| visit_live(&self.mdt, &log, &mut visit))
        });
        outcome.map_err(|cause| failure(&self.mdt, cause))
    }

    /// The first record of a chunk, live or not, and its slot.
    fn first_of(&self, log: &Llog, chunk: u64) -> ldiskfs::Result<Option<(u32, Record)>> {
        let mut first = None;
        log.visit(&self.mdt.fs, chunk..chunk + 1, |item| {
            if first.is_none() {
                first = Some((item.slot, parse(&item)?));
            }
            Ok(())
        })?;
        Ok(first)
    }

    /// The last log that starts with an early record, and the last such chunk of it.
    fn seek(&self, is_early: impl Fn(&Record) -> bool) -> ldiskfs::Result<(usize, Option<Cursor>)> {
        let starts_early =
            |log: &Llog, chunk| Ok(self.first_of(log, chunk)?.is_some_and(|it| is_early(&it.1)));
        let position = last_where(0..self.ids.len() as u64, |position| {
            self.open(position as usize)?.map_or(Ok(false), |log| starts_early(&log, 1))
        })? as usize;
        let log = (position < self.ids.len()).then(|| self.open(position)).transpose()?.flatten();
        let Some(log) = log else { return Ok((position, None)) };
        let chunk = last_where(log.chunks(), |chunk| starts_early(&log, chunk))?;
        let next_slot = self.first_of(&log, chunk)?.filter(|_| chunk > 1).map_or(1, |it| it.0);
        Ok((position, Some(Cursor { chunks: chunk..log.chunks().end, log, next_slot })))
    }
}

/// The last number that passes a test, which those before it pass too. Else the first of the range.
fn last_where(
    mut range: Range<u64>,
    passes: impl Fn(u64) -> ldiskfs::Result<bool>,
) -> ldiskfs::Result<u64> {
    while range.end > range.start + 1 {
        let middle = range.start.midpoint(range.end);
        range = if passes(middle)? { middle..range.end } else { range.start..middle };
    }
    Ok(range.start)
}

fn visit_live(
    mdt: &Volume,
    log: &Llog,
    mut visit: impl FnMut(Item) -> ldiskfs::Result<()>,
) -> ldiskfs::Result<()> {
    let mut unseen = (1..log.slots()).filter(|&slot| log.is_live(slot)).count();
    for chunk in log.chunks() {
        log.visit(&mdt.fs, chunk..chunk + 1, |item| {
            if !log.is_live(item.slot) {
                return Ok(());
            }
            unseen = unseen.checked_sub(1).ok_or(MALFORMED)?;
            visit(item)
        })?;
    }
    if unseen == 0 || mdt.fs.superblock().needs_recovery() { Ok(()) } else { Err(LOST.into()) }
}

fn parse(item: &Item) -> Result<Record, Corrupt> {
    Record::parse(item.body).filter(|_| item.kind == RECORD_TYPE).ok_or(MALFORMED)
}

fn failure(mdt: &Volume, cause: ldiskfs::Error) -> Error {
    match cause {
        ldiskfs::Error::Corrupt(cause) => {
            Error::Changelog { device: mdt.device.to_string(), cause }
        }
        other => mdt.failure(other),
    }
}

struct Cursor {
    log: Llog,
    chunks: Range<u64>,
    next_slot: u32,
}

/// The live records, in order.
pub struct Reader<V> {
    logs: Logs<V>,
    position: usize,
    cursor: Option<Cursor>,
    /// By index. A cleared record has its place too, so that no other can claim it.
    waiting: VecDeque<(u64, Option<Record>)>,
    has_more: bool,
    /// The greatest index passed, even if that was cleared.
    pub last_index: Option<u64>,
}

impl<V: Deref<Target = Volume>> Reader<V> {
    /// Starts a little before the first record that is not early.
    pub fn new(logs: Logs<V>, is_early: impl Fn(&Record) -> bool) -> Result<Self> {
        let seek = || {
            let (position, cursor) = logs.seek(is_early)?;
            let first = cursor.as_ref().map(|it| logs.first_of(&it.log, it.chunks.start));
            match first.transpose()?.flatten() {
                Some((_, first)) => logs.seek(|it| it.index < first.index.saturating_sub(DISORDER)),
                None => Ok((position, cursor)),
            }
        };
        let (position, cursor) = seek().map_err(|cause| failure(&logs.mdt, cause))?;
        let waiting = VecDeque::new();
        Ok(Self { logs, position, cursor, waiting, has_more: true, last_index: None })
    }

    /// Returns whether there may be more.
    fn read_more(&mut self) -> ldiskfs::Result<bool> {
        let Some(Cursor { log, chunks, next_slot }) = &mut self.cursor else {
            self.position += 1;
            let has_more = self.position < self.logs.ids.len();
            let log = has_more.then(|| self.logs.open(self.position)).transpose()?.flatten();
            self.cursor = log.map(|log| Cursor { chunks: log.chunks(), log, next_slot: 1 });
            return Ok(has_more);
        };
        let fs = &self.logs.mdt.fs;
        let none_live = |mut slots: Range<u32>| !slots.any(|slot| log.is_live(slot));
        let some = chunks.start..chunks.end.min(chunks.start + CHUNKS_PER_READ);
        chunks.start = some.end;
        log.visit(fs, some, |item| {
            let record = parse(&item)?;
            if !(*next_slot..log.slots()).contains(&item.slot) {
                return Err(MALFORMED.into());
            }
            if !none_live(std::mem::replace(next_slot, item.slot + 1)..item.slot) {
                return Err(LOST.into());
            }
            let (index, last) = (record.index, self.last_index.unwrap_or(0));
            let place = match index > last {
                true => Err(self.waiting.len()),
                false => self.waiting.binary_search_by_key(&index, |it| it.0),
            };
            let Some(place) = place.err().filter(|_| index > last.saturating_sub(DISORDER)) else {
                return Err(Corrupt("a record's index is taken, or far out of order").into());
            };
            self.waiting.insert(place, (index, log.is_live(item.slot).then_some(record)));
            self.last_index = Some(last.max(index));
            Ok(())
        })?;
        if chunks.is_empty() {
            // On a mounted device, the header was read after the file's length.
            let is_growing =
                fs.superblock().needs_recovery() && self.position + 2 >= self.logs.ids.len();
            if !is_growing && !none_live(*next_slot..log.slots()) {
                return Err(LOST.into());
            }
            self.cursor = None;
        }
        Ok(true)
    }
}

impl<V: Deref<Target = Volume>> Iterator for Reader<V> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let settled = self.last_index.unwrap_or(0).saturating_sub(DISORDER);
            match self.waiting.pop_front_if(|it| it.0 <= settled || !self.has_more) {
                Some((_, Some(record))) => return Some(Ok(record)),
                Some((_, None)) => {}
                None if !self.has_more => return None,
                None => match self.read_more() {
                    Ok(has_more) => self.has_more = has_more,
                    Err(cause) => {
                        (self.waiting, self.has_more) = (VecDeque::new(), false);
                        return Some(Err(failure(&self.logs.mdt, cause)));
                    }
                },
            }
        }
    }
}
