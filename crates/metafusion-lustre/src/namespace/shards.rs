//! Striped directories. A master's entries are its shards, and the shards hold the names.

use super::entries::sorted;
use super::remote::{Summand, summand};
use crate::attr::lmv::{Lmv, parse_shard_name};
use crate::attr::size::Size;
use crate::records::{InodeRow, Needs, Records, Role, Stat, StripeRow, StripeSource};
use crate::{Fid, Mdts, Result};

struct Shard {
    master: u32,
    index: u32,
    fid: Fid,
    /// `None` if it is on none of the given MDTs.
    inode: Option<InodeRow>,
    summand: Option<Summand>,
}

impl Mdts {
    /// Fills in what [`Needs::MERGED`] and [`Needs::STRIPES`] ask for.
    pub(crate) fn add_shards(&self, records: &mut Records, needs: Needs) -> Result<()> {
        let shards = self.shards(records, needs)?;
        if needs.any(Needs::MERGED) {
            for shards in shards.chunk_by(|a, b| a.master == b.master) {
                self.merge(records, shards);
            }
        }
        if needs.any(Needs::STRIPES) {
            self.add_stripe_rows(records, &shards)?;
        }
        Ok(())
    }

    /// The shards of the masters among `records`, by master and index.
    fn shards(&self, records: &mut Records, needs: Needs) -> Result<Vec<Shard>> {
        let mut shards = Vec::new();
        self.visit_entries(records, |master, _, entry| {
            let shard = parse_shard_name(entry.name);
            shards.extend(shard.map(|(fid, index)| Shard {
                master,
                index,
                fid,
                inode: None,
                summand: None,
            }));
        })?;
        shards.retain(|shard| {
            let lmv = records.lmv_of(&records.inodes[shard.master as usize]);
            lmv.is_some_and(|lmv| shard.index < lmv.stripe_count)
        });
        shards.sort_unstable_by_key(|shard| (shard.master, shard.index));
        let mut fids = sorted(shards.iter().map(|shard| shard.fid));
        // A row of a stripe needs more of its inode than another server tells.
        let remote = if needs.any(Needs::STRIPES) {
            Default::default()
        } else {
            self.take_remote_inodes(&mut fids)?
        };
        let located = self.locate_surely(&fids, Needs::SIZE | Needs::TIMES)?;
        for shard in &mut shards {
            shard.inode =
                fids.binary_search(&shard.fid).ok().and_then(|it| located.inode(it).copied());
            shard.summand =
                shard.inode.map(|it| summand(&it.stat)).or(remote.get(&shard.fid).copied());
        }
        Ok(shards)
    }

    /// Adds up one master's shards as a client does.
    fn merge(&self, records: &mut Records, shards: &[Shard]) {
        let master = records.inodes[shards[0].master as usize];
        let mut merged = Stat { nlink: 2, ..Stat::default() };
        let (mut bytes, mut blocks, mut uncounted) = (0u64, 0u64, false);
        for (own_bytes, own_blocks, nlink, [atime, mtime, ctime]) in
            shards.iter().filter_map(|it| it.summand)
        {
            bytes = bytes.saturating_add(own_bytes);
            blocks = blocks.saturating_add(own_blocks);
            merged.nlink = merged.nlink.saturating_add(nlink.saturating_sub(2));
            uncounted |= nlink == 1;
            merged.atime = merged.atime.max(atime);
            merged.mtime = merged.mtime.max(mtime);
            merged.ctime = merged.ctime.max(ctime);
        }
        merged.size = Size::exact(bytes, blocks).checked().unwrap_or_default();
        if uncounted {
            merged.nlink = 1;
        }
        if let Some(lost) = shards.iter().find(|shard| shard.summand.is_none()) {
            let cause = format!("its shard {} is on none of the MDTs given", lost.fid);
            self.at(master.at.mdt).report(master.at.inode, cause);
            merged = Stat { size: Size::default(), ..master.stat };
        }
        if let Some(striped) = master.striped {
            records.striped[striped as usize].merged = Some(merged);
        }
    }

    fn add_stripe_rows(&self, records: &mut Records, shards: &[Shard]) -> Result<()> {
        let strays = self.shards_without_master(records)?;
        let (mut shards, mut strays) = (shards.iter().peekable(), strays.iter().peekable());
        for (owner, inode) in (0..).zip(&records.inodes).filter(|(_, inode)| inode.is_directory()) {
            let (here, lmv) = (Some(inode.at.mdt), records.lmv_of(inode));
            let own = StripeRow {
                owner,
                source: if lmv.is_some() { StripeSource::Master } else { StripeSource::Plain },
                directory: inode.fid,
                directory_mdt: here,
                holder: inode.fid,
                holder_mdt: here,
                master_index: Some(self.at(inode.at.mdt).name.index),
                stripe_index: 0,
                lmv: lmv.unwrap_or(Lmv { stripe_count: 1, ..Lmv::default() }),
            };
            if let Some(&(_, master)) = strays.next_if(|&&(shard, _)| shard == owner) {
                records.stripes.push(StripeRow {
                    source: StripeSource::Slave,
                    directory: master,
                    directory_mdt: None,
                    master_index: self.index_of(master)?,
                    stripe_index: own.lmv.index,
                    ..own
                });
            } else if matches!(inode.role, Role::Ordinary | Role::Root) {
                records.stripes.push(own);
                while shards.next_if(|shard| shard.master < owner).is_some() {}
                while let Some(shard) = shards.next_if(|shard| shard.master == owner) {
                    records.stripes.push(StripeRow {
                        holder: shard.fid,
                        holder_mdt: shard.inode.map(|inode| inode.at.mdt),
                        stripe_index: shard.index,
                        ..own
                    });
                }
            }
        }
        Ok(())
    }

    /// The shards among `records` whose master is on none of the MDTs, each with its FID.
    fn shards_without_master(&self, records: &Records) -> Result<Vec<(u32, Fid)>> {
        let mut shards: Vec<_> = (records.names.iter())
            .filter(|name| records.inodes[name.owner as usize].role == Role::Shard)
            .map(|name| (name.owner, name.parent))
            .collect();
        shards.dedup_by_key(|&mut (shard, _)| shard);
        let masters = sorted(shards.iter().map(|&(_, master)| master));
        let located = self.locate_surely(&masters, Needs::NOTHING)?;
        shards.retain(|(_, master)| {
            masters.binary_search(master).is_ok_and(|it| located.found[it].is_none())
        });
        Ok(shards)
    }
}
