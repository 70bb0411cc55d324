//! From a path to an inode, down through the directories as a client goes.

use std::borrow::Cow;

use arrow_array::StringArray;
use metafusion_ldiskfs::{OwnedInode, Reuse};
use metafusion_schema::short_texts;
use metafusion_schema::text::unescape;
use parking_lot::Mutex;

use super::entries::sorted;
use crate::attr::lmv::parse_shard_name;
use crate::attr::{link, lma};
use crate::decoder::{Decoder, Keep, NO_FID};
use crate::records::{InodeRow, Location, Needs, Records, Role};
use crate::target::Home;
use crate::{Fid, Mdts, Result};

/// How many paths a thread takes at a time.
const PATHS_PER_THREAD: usize = 128;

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
    order.sort_unstable_by_key(|&row| &paths[row]);
    let fids = Mutex::new(vec![None; paths.len()]);
    mdts.options.in_parallel(order.chunks(PATHS_PER_THREAD), |rows| {
        let mut resolver = Resolver::new(mdts);
        for &row in rows {
            if let Some(path) = paths[row].as_ref().filter(|path| !path.is_empty()) {
                let fid = resolver.resolve(path)?.map(|inode| inode.fid);
                fids.lock()[row] = fid;
            }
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
    shards: Option<Vec<Stop>>,
}

/// Resolves paths, and remembers the way to the last.
pub(super) struct Resolver<'a> {
    mdts: &'a Mdts,
    decoder: Decoder,
    records: Records,
    /// It starts with the root.
    way: Vec<Stop>,
    /// The next path may end beside this one. The directories above are remembered in `way`.
    reuse: Reuse,
}

impl<'a> Resolver<'a> {
    pub fn new(mdts: &'a Mdts) -> Self {
        let decoder = Decoder::new(Needs::LMV, Keep::ALL);
        Self { mdts, decoder, records: Records::default(), way: Vec::new(), reuse: Reuse::Likely }
    }

    pub fn resolve(&mut self, path: &[u8]) -> Result<Option<InodeRow>> {
        if self.way.is_empty() {
            let Some(root) = self.root()? else { return Ok(None) };
            self.way.push(root);
        }
        let mut depth = 0;
        let mut names = path.split(|&byte| byte == b'/').peekable();
        while let Some(name) = names.next() {
            self.reuse = if names.peek().is_some() { Reuse::Unlikely } else { Reuse::Likely };
            match name {
                _ if !self.way[depth].row.is_directory() => return Ok(None),
                b"" | b"." => {}
                b".." => depth = depth.saturating_sub(1),
                _ if self.way.get(depth + 1).is_some_and(|next| next.name == name) => depth += 1,
                _ => {
                    self.way.truncate(depth + 1);
                    let Some(next) = self.step(name)? else { return Ok(None) };
                    self.way.push(Stop { name: name.to_vec(), ..next });
                    depth += 1;
                }
            }
        }
        Ok(Some(self.way[depth].row))
    }

    fn root(&mut self) -> Result<Option<Stop>> {
        let Some((position, mdt)) = self.mdts.enumerate().find(|(_, mdt)| mdt.name.index == 0)
        else {
            self.mdts.note_left_out(0, "the paths that cross it are NULL");
            return Ok(None);
        };
        let Some(inode) = mdt.landmarks()?.root else { return Ok(None) };
        self.read(Location { mdt: position, inode })
    }

    /// Looks for `name` in the last directory of the way.
    fn step(&mut self, name: &[u8]) -> Result<Option<Stop>> {
        let last = self.way.len() - 1;
        if self.way[last].is_master && self.way[last].shards.is_none() {
            self.way[last].shards = Some(self.shards_of(last)?);
        }
        // While a directory migrates, its hash does not say which shard has a name.
        let directory = &self.way[last];
        let holders = directory.shards.as_deref().unwrap_or(std::slice::from_ref(directory));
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
        let Some(child) = child else { return Ok(None) };
        let stop = match self.read(child)? {
            Some(agent) if agent.row.role == Role::Agent => self.read_fids(&[agent.row.fid])?.pop(),
            other => other,
        };
        let stop = stop.filter(|stop| stop.row.role == Role::Ordinary);
        let mdt = self.mdts.at(child.mdt);
        if stop.as_ref().is_some_and(|stop| !stop.row.has_fid) && mdt.stores_every_fid()? {
            mdt.report(child.inode, NO_FID);
            return Ok(None);
        }
        Ok(stop)
    }

    fn shards_of(&mut self, depth: usize) -> Result<Vec<Stop>> {
        let master = &self.way[depth];
        let (mdt, mut fids) = (self.mdts.at(master.row.at.mdt), Vec::new());
        let listed = mdt.fs.list(&master.inode.view(), |entry| {
            fids.extend(parse_shard_name(entry.name).map(|(fid, _)| fid));
        });
        mdt.salvage(master.row.at.inode, listed)?;
        self.read_fids(&sorted(fids))
    }

    fn read_fids(&mut self, fids: &[Fid]) -> Result<Vec<Stop>> {
        let located = self.mdts.locate_surely(fids, Needs::NOTHING)?;
        let mut stops = Vec::new();
        for (position, &fid) in fids.iter().enumerate() {
            if let Some(inode) = located.inode(position) {
                stops.extend(self.read(inode.at)?);
            } else if let Home::LeftOut(index) = self.mdts.home_of(fid)? {
                self.mdts.note_left_out(index, "the paths that cross it are NULL");
            } else if let Some(Stop { row, .. }) = self.way.last() {
                let cause = format!("it names {fid}, which is on none of the MDTs given");
                self.mdts.at(row.at.mdt).report(row.at.inode, cause);
            }
        }
        Ok(stops)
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
