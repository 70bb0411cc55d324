//! Reads chosen inodes: by number, by FID, or all of them for a search.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use metafusion_ldiskfs::{Chunk, TableReader};
use parking_lot::Mutex;

use crate::decoder::{Decoder, Keep};
use crate::namespace::Atlas;
use crate::records::{InodeRow, Location, Needs, Records, Role};
use crate::target::Volume;
use crate::threads::take_next;
use crate::{Fid, Mdts, Result};

const SEARCH_BATCH: usize = 2048;

/// Inodes that were looked up by FID.
pub struct Located {
    /// They may include inodes that an out-of-date index entry pointed to.
    pub records: Records,
    /// For each FID, its position in `records.inodes`.
    pub found: Vec<Option<u32>>,
    /// For each FID not found, whether an index was stale or unreadable, so that it may yet exist.
    pub doubtful: Vec<bool>,
}

impl Located {
    pub fn inode(&self, position: usize) -> Option<&InodeRow> {
        Some(&self.records.inodes[self.found[position]? as usize])
    }

    pub fn missing(&self) -> Vec<usize> {
        (0..self.found.len()).filter(|&position| self.found[position].is_none()).collect()
    }
}

impl Decoder {
    /// Adds the inodes at `locations`, which ascend. Those not in use are passed over.
    pub fn load(
        &mut self,
        mdts: &Mdts,
        locations: &[Location],
        records: &mut Records,
    ) -> Result<()> {
        for locations in locations.chunk_by(|a, b| a.mdt == b.mdt) {
            let position = locations[0].mdt;
            let mdt = mdts.at(position);
            let numbers: Vec<u32> = locations.iter().map(|at| at.inode).collect();
            let mut outcome = Ok(());
            let read = mdt.fs.read_inodes(&numbers, |inodes| {
                if outcome.is_ok() {
                    outcome = self.add(mdts, position, inodes.iter().copied(), records);
                }
            });
            read.map_err(|cause| mdt.failure(cause))?;
            outcome?;
        }
        self.flush(mdts, records)
    }
}

impl Mdts {
    /// Decodes the inodes at `locations`, which ascend.
    pub(crate) fn load(&self, locations: &[Location], needs: Needs) -> Result<Records> {
        let mut records = Records::default();
        Decoder::new(needs, Keep::ALL).load(self, locations, &mut records)?;
        Ok(records)
    }

    /// Finds `fids`, which ascend, through the object indexes, and checks each against its inode.
    pub(crate) fn locate(&self, fids: &[Fid], needs: Needs) -> Result<Located> {
        self.lookups.fetch_add(fids.len() as u64, Relaxed);
        let mut located = Located {
            records: Records::default(),
            found: vec![None; fids.len()],
            doubtful: vec![false; fids.len()],
        };
        let by_distance =
            [false, true].map(|far| self.enumerate().filter(move |it| it.1.fs.is_remote() == far));
        for (position, mdt) in by_distance.into_iter().flatten() {
            let mut missing = located.missing();
            if mdt.fs.is_remote() {
                missing.retain(|&at| {
                    self.index_of(fids[at]).ok().flatten().is_none_or(|it| it == mdt.name.index)
                });
            }
            if missing.is_empty() {
                continue;
            }
            let at = |inode| Location { mdt: position, inode };
            let mut candidates = Vec::with_capacity(missing.len());
            match mdt.look_up(fids, &missing)? {
                Some(hits) => candidates.extend(hits.iter().map(|hit| {
                    located.doubtful[hit.position] = true;
                    Candidate {
                        at: at(hit.inode),
                        position: hit.position,
                        generation: hit.generation,
                    }
                })),
                None => missing.iter().for_each(|&fid| located.doubtful[fid] = true),
            }
            // Neither the root nor a file from before FIDs need be in the index.
            for &position in missing.iter().take_while(|&&fid| !fids[fid].is_normal()) {
                let inode = match fids[position] {
                    _ if mdt.name.index != 0 => None,
                    Fid::ROOT => mdt.landmarks()?.root,
                    fid => fid.is_igif().then_some(fid.seq as u32),
                };
                candidates.extend(inode.map(|it| Candidate {
                    at: at(it),
                    position,
                    generation: 0,
                }));
            }
            self.confirm(fids, candidates, needs, &mut located)?;
        }
        Ok(located)
    }

    /// Like [`Self::locate`], but searches the inode tables where an index cannot be trusted.
    pub(crate) fn locate_surely(&self, fids: &[Fid], needs: Needs) -> Result<Located> {
        let mut located = self.locate(fids, needs)?;
        if located.missing().iter().any(|&position| located.doubtful[position]) {
            let candidates = Mutex::new(Vec::new());
            self.search(Needs::NOTHING, Keep::ALL, |records| {
                candidates.lock().extend(records.inodes.iter().filter_map(|inode| {
                    let position = fids.binary_search(&inode.fid).ok()?;
                    let candidate = Candidate { at: inode.at, position, generation: 0 };
                    located.found[position].is_none().then_some(candidate)
                }));
                Ok(())
            })?;
            self.confirm(fids, candidates.into_inner(), needs, &mut located)?;
        }
        Ok(located)
    }

    /// Reads the candidates, and marks as found those that are what they should be.
    pub(crate) fn confirm(
        &self,
        fids: &[Fid],
        mut candidates: Vec<Candidate>,
        needs: Needs,
        located: &mut Located,
    ) -> Result<()> {
        candidates.sort_unstable_by_key(|it| u64::from(it.at.mdt) << 32 | u64::from(it.at.inode));
        let mut locations: Vec<Location> = candidates.iter().map(|it| it.at).collect();
        locations.dedup();
        let known = located.records.inodes.len();
        located.records.inodes.reserve(locations.len());
        Decoder::new(needs, Keep::ALL).load(self, &locations, &mut located.records)?;
        let mut next = 0;
        for (row, inode) in located.records.inodes.iter().enumerate().skip(known) {
            // Records come in the order asked for, unless they waited for an attribute block.
            if candidates.get(next).is_none_or(|candidate| candidate.at != inode.at) {
                next = candidates.partition_point(|candidate| candidate.at < inode.at);
            }
            while let Some(candidate) = candidates.get(next).filter(|it| it.at == inode.at) {
                if inode.fid == fids[candidate.position]
                    && inode.role != Role::Agent
                    && [0, inode.generation].contains(&candidate.generation)
                {
                    located.found[candidate.position] = Some(row as u32);
                }
                next += 1;
            }
        }
        Ok(())
    }

    /// Decodes every inode, on several threads, and shows the records to `visit` in batches.
    pub(crate) fn search(
        &self,
        needs: Needs,
        keep: Keep,
        visit: impl Fn(&Records) -> Result<()> + Sync,
    ) -> Result<()> {
        self.search_among(
            |_| true,
            needs,
            keep,
            |records| visit(records).map(ControlFlow::Continue),
        )
    }

    /// Like [`Self::search`], on some of the MDTs. It stops soon after a `Break`.
    pub(crate) fn search_among(
        &self,
        is_wanted: fn(&Volume) -> bool,
        needs: Needs,
        keep: Keep,
        visit: impl Fn(&mut Records) -> Result<ControlFlow<()>> + Sync,
    ) -> Result<()> {
        self.search_chunks(is_wanted, needs, keep, |_, _| {}, visit)
    }

    /// Like [`Self::search`], and it maps the directories, unless memory is short.
    pub(crate) fn survey(&self, visit: impl Fn(&Records) + Sync) -> Result<Option<Atlas>> {
        let atlas = Mutex::new(Some(Atlas::new(self)));
        let note =
            |mdt, chunk: &Chunk<u16>| _ = atlas.lock().take_if(|it| !it.note(self, mdt, chunk));
        self.search_chunks(
            |_| true,
            Needs::NOTHING,
            Keep::ALL,
            note,
            |records| {
                visit(records);
                Ok(ControlFlow::Continue(()))
            },
        )?;
        Ok(atlas.into_inner())
    }

    fn search_chunks(
        &self,
        is_wanted: fn(&Volume) -> bool,
        needs: Needs,
        keep: Keep,
        note: impl Fn(u16, &Chunk<u16>) + Sync,
        visit: impl Fn(&mut Records) -> Result<ControlFlow<()>> + Sync,
    ) -> Result<()> {
        let groups =
            self.enumerate().filter(|(_, mdt)| is_wanted(mdt)).flat_map(|(position, mdt)| {
                (0..mdt.fs.superblock().group_count).map(move |group| (position, group))
            });
        let (groups, stopped) = (Mutex::new(groups), AtomicBool::new(false));
        self.options.on_each_thread(|| {
            let mut reader = TableReader::default();
            let (mut decoder, mut records) = (Decoder::new(needs, keep), Records::default());
            let mut has_more = true;
            while has_more && !stopped.load(Relaxed) {
                while reader.wants_group()
                    && let Some((position, group)) = take_next(&groups)
                {
                    let mdt = self.at(position);
                    let added = reader.add_group(&mdt.fs, group, 0..u64::MAX, position);
                    mdt.salvage_group(group, added)?;
                }
                match reader.next_chunk() {
                    Some((position, chunk)) => {
                        let chunk = chunk.map_err(|cause| self.at(position).failure(cause))?;
                        note(position, &chunk);
                        decoder.add_chunk(self, position, &chunk, None, &mut records)?;
                    }
                    None => has_more = false,
                }
                if !has_more || records.inodes.len() + decoder.waiting() >= SEARCH_BATCH {
                    decoder.flush(self, &mut records)?;
                    let flow = visit(&mut records);
                    stopped.fetch_or(!matches!(flow, Ok(ControlFlow::Continue(()))), Relaxed);
                    flow.map(drop)?;
                    records.clear();
                }
            }
            Ok(())
        })
    }
}

/// An inode that may be the one with the FID at `position`.
pub struct Candidate {
    pub at: Location,
    pub position: usize,
    /// 0 matches any.
    pub generation: u32,
}
