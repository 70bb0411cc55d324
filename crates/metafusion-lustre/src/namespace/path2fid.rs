//! From a path to an inode, down through the directories as a client goes.

use std::borrow::Cow;

use arrow_array::StringArray;
use metafusion_ldiskfs::{OwnedInode, Reuse};
use metafusion_schema::short_texts;
use metafusion_schema::text::unescape;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entries::sorted;
use crate::attr::lmv::parse_shard_name;
use crate::attr::{link, lma};
use crate::decoder::{Decoder, Keep, NO_FID};
use crate::records::{InodeRow, Location, Needs, Records, Role};
use crate::target::Home;
use crate::{Fid, Mdts, Result};

/// How many paths a thread takes at a time.
pub(super) const PATHS_PER_THREAD: usize = 128;

/// The FID at each path, which starts at the file system's root.
///
/// The result is NULL where a client would find nothing, and where the way crosses an MDT that
/// was not given. Symbolic links are not followed.
pub fn path2fid<'a>(
    mdts: &Mdts,
    texts: impl Iterator<Item = Option<&'a str>>,
) -> Result<StringArray> {
    let paths: Vec<_> = texts.map(|text| text.map(unescape)).collect();
    // In this order, each path shares most of its way with the one before.
    let mut order: Vec<usize> = (0..paths.len()).collect();
    order.retain(|&row| paths[row].as_ref().is_some_and(|path| !path.is_empty()));
    order.sort_unstable_by_key(|&row| &paths[row]);
    let paths: Vec<&[u8]> = paths.iter().map(|path| path.as_deref().unwrap_or_default()).collect();
    let mut fids = vec![None; paths.len()];
    if mdts.has_remote() {
        order = mdts.relay(&paths, order, &mut fids)?;
    }
    let fids = Mutex::new(fids);
    mdts.options.in_parallel(order.chunks(PATHS_PER_THREAD), |rows| {
        let mut resolver = Resolver::new(mdts);
        for &row in rows {
            let fid = resolver.resolve(paths[row])?.map(|inode| inode.fid);
            fids.lock()[row] = fid;
        }
        Ok(())
    })?;
    let write = |fid: Option<Fid>, out: &mut _| fid.map_or(0, |fid| fid.write(out));
    Ok(short_texts::<_, { Fid::TEXT_ROOM }>(fids.into_inner().into_iter(), write))
}

/// One inode on a path.
struct Stop {
    name: Vec<u8>,
    row: InodeRow,
    inode: OwnedInode,
    is_master: bool,
    /// A master's shards, once they have been needed.
    shards: Option<Found>,
}

/// The inodes of some FIDs, and those of the FIDs whose MDT was not given.
type Found = (Vec<Stop>, Vec<Fid>);

/// Where a walk goes on, in an MDT that was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Start {
    Root,
    Inode(Fid),
    /// It may have the next name.
    Shard(Fid),
}

/// How far the MDTs that were given lead.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reached<T> {
    End(Option<T>),
    /// With where the rest of the path begins.
    Beyond(Vec<Start>, usize),
}

impl Start {
    /// The index of the MDT that has it.
    pub fn mdt(self, mdts: &Mdts) -> Result<u32> {
        match self {
            Self::Root => Ok(0),
            Self::Inode(fid) | Self::Shard(fid) => Ok(mdts.index_of(fid)?.unwrap_or(0)),
        }
    }
}

impl<T> Reached<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Reached<U> {
        match self {
            Self::End(end) => Reached::End(end.map(change)),
            Self::Beyond(starts, rest) => Reached::Beyond(starts, rest),
        }
    }
}

/// Resolves paths, and remembers the way to the last.
pub(super) struct Resolver<'a> {
    mdts: &'a Mdts,
    decoder: Decoder,
    records: Records,
    /// It begins at `start`.
    way: Vec<Stop>,
    start: Start,
    /// The next path may end beside this one. The directories above are remembered in `way`.
    reuse: Reuse,
}

impl<'a> Resolver<'a> {
    pub fn new(mdts: &'a Mdts) -> Self {
        let decoder = Decoder::new(Needs::LMV, Keep::ALL);
        let (records, way) = Default::default();
        Self { mdts, decoder, records, way, start: Start::Root, reuse: Reuse::Likely }
    }

    pub fn resolve(&mut self, path: &[u8]) -> Result<Option<InodeRow>> {
        let starts = match self.walk(Start::Root, path)? {
            Reached::End(inode) => return Ok(inode),
            Reached::Beyond(starts, _) => starts,
        };
        for start in starts {
            self.mdts.note_left_out(start.mdt(self.mdts)?, "the paths that cross it are NULL");
        }
        Ok(None)
    }

    /// If `start` itself is not here, that is what is beyond.
    pub fn walk(&mut self, start: Start, path: &[u8]) -> Result<Reached<InodeRow>> {
        if self.way.is_empty() || self.start != start {
            (self.way, self.start) = (Vec::new(), start);
            match self.first_stop()? {
                Reached::End(Some(stop)) => self.way.push(stop),
                other => return Ok(other.map(|stop| stop.row)),
            }
        }
        let (mut depth, mut next) = (0, 0);
        for name in path.split(|&byte| byte == b'/').filter(|_| !path.is_empty()) {
            let at = next;
            next += name.len() + 1;
            self.reuse = if next <= path.len() { Reuse::Unlikely } else { Reuse::Likely };
            match name {
                _ if !self.way[depth].row.is_directory() => return Ok(Reached::End(None)),
                b"" | b"." => {}
                b".." => depth = depth.saturating_sub(1),
                _ if self.way.get(depth + 1).is_some_and(|next| next.name == name) => depth += 1,
                _ => {
                    self.way.truncate(depth + 1);
                    match self.step(name)? {
                        Reached::End(Some(stop)) => {
                            self.way.push(Stop { name: name.into(), ..stop })
                        }
                        Reached::End(None) => return Ok(Reached::End(None)),
                        Reached::Beyond(starts, rest) => {
                            return Ok(Reached::Beyond(starts, at + rest));
                        }
                    }
                    depth += 1;
                }
            }
        }
        Ok(Reached::End(Some(self.way[depth].row)))
    }

    fn first_stop(&mut self) -> Result<Reached<Stop>> {
        let absent = Reached::Beyond(vec![self.start], 0);
        let (Start::Inode(fid) | Start::Shard(fid)) = self.start else {
            let Some((mdt, first)) = self.mdts.enumerate().find(|it| it.1.name.index == 0) else {
                return Ok(absent);
            };
            let Some(inode) = first.landmarks()?.root else { return Ok(Reached::End(None)) };
            return self.read(Location { mdt, inode }).map(Reached::End);
        };
        Ok(match (self.start, self.read_fids(&[fid])?.0.pop()) {
            (_, None) => absent,
            (Start::Shard(_), Some(stop)) => Reached::End(Some(Stop { is_master: false, ..stop })),
            (_, stop) => Reached::End(stop.filter(|stop| stop.row.role == Role::Ordinary)),
        })
    }

    /// Looks for `name` in the last directory of the way.
    fn step(&mut self, name: &[u8]) -> Result<Reached<Stop>> {
        let last = self.way.len() - 1;
        if self.way[last].is_master && self.way[last].shards.is_none() {
            self.way[last].shards = Some(self.shards_of(last)?);
        }
        // While a directory migrates, its hash does not say which shard has a name.
        let (holders, left_out) = match &self.way[last] {
            Stop { shards: Some((given, left_out)), .. } => (&given[..], &left_out[..]),
            directory => (std::slice::from_ref(directory), &[][..]),
        };
        let mut child = None;
        for holder in holders {
            let stored = match u32::from(holder.row.lma_incompat) & lma::ENCRYPTED {
                0 => Cow::Borrowed(name),
                _ => link::unescape_ciphertext(name).into(),
            };
            let (at, mdt) = (holder.row.at, self.mdts.at(holder.row.at.mdt));
            if let Some(inode) = mdt
                .salvage(at.inode, mdt.fs.lookup_with(&holder.inode.view(), &stored, self.reuse))?
                .flatten()
            {
                child = Some(Location { inode, ..at });
                break;
            }
        }
        let Some(child) = child else {
            return Ok(Reached::Beyond(left_out.iter().copied().map(Start::Shard).collect(), 0));
        };
        let stop = match self.read(child)? {
            Some(agent) if agent.row.role == Role::Agent => {
                let (mut stops, left_out) = self.read_fids(&[agent.row.fid])?;
                if let [fid] = left_out[..] {
                    return Ok(Reached::Beyond(vec![Start::Inode(fid)], name.len()));
                }
                stops.pop()
            }
            other => other,
        };
        let stop = stop.filter(|stop| stop.row.role == Role::Ordinary);
        let mdt = self.mdts.at(child.mdt);
        if stop.as_ref().is_some_and(|stop| !stop.row.has_fid) && mdt.stores_every_fid()? {
            mdt.report(child.inode, NO_FID);
            return Ok(Reached::End(None));
        }
        Ok(Reached::End(stop))
    }

    fn shards_of(&mut self, depth: usize) -> Result<Found> {
        let master = &self.way[depth];
        let (mdt, mut fids) = (self.mdts.at(master.row.at.mdt), Vec::new());
        let listed = mdt.fs.list(&master.inode.view(), |entry| {
            fids.extend(parse_shard_name(entry.name).map(|(fid, _)| fid));
        });
        mdt.salvage(master.row.at.inode, listed)?;
        self.read_fids(&sorted(fids))
    }

    fn read_fids(&mut self, fids: &[Fid]) -> Result<Found> {
        let located = self.mdts.locate_surely(fids, Needs::NOTHING)?;
        let (mut stops, mut left_out) = (Vec::new(), Vec::new());
        for (position, &fid) in fids.iter().enumerate() {
            if let Some(inode) = located.inode(position) {
                stops.extend(self.read(inode.at)?);
            } else if self.mdts.home_of(fid)? != Home::Here {
                left_out.push(fid);
            } else if let Some(Stop { row, .. }) = self.way.last() {
                let cause = format!("it names {fid}, which is on none of the MDTs given");
                self.mdts.at(row.at.mdt).report(row.at.inode, cause);
            }
        }
        Ok((stops, left_out))
    }

    fn read(&mut self, at: Location) -> Result<Option<Stop>> {
        let mdt = self.mdts.at(at.mdt);
        let Some(inode) = mdt.salvage(at.inode, mdt.fs.inode_with(at.inode, self.reuse))?.flatten()
        else {
            return Ok(None);
        };
        self.records.clear();
        self.decoder.add(
            self.mdts,
            at.mdt,
            std::iter::once((at.inode, inode.view().bytes())),
            &mut self.records,
        )?;
        self.decoder.flush(self.mdts, &mut self.records)?;
        Ok(self.records.inodes.first().map(|&row| {
            let is_master = self.records.lmv_of(&row).is_some_and(|lmv| !lmv.is_shard);
            Stop { name: Vec::new(), row, inode, is_master, shards: None }
        }))
    }
}
