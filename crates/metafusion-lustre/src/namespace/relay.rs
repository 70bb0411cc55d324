//! Walks paths across servers. Each goes as far as its own MDT leads, and says where to go on.

use std::collections::{BTreeMap, BTreeSet};

use metafusion_schema::text::{escape, unescape};
use parking_lot::Mutex;

use super::path2fid::{PATHS_PER_THREAD, Reached, Resolver, Start};
use crate::{Fid, Mdts, Result};

/// A start, and a path from there as text.
pub type Leg = (Start, String);

impl Mdts {
    /// Fills in the FIDs of some `rows` of `paths`. It gives back those that it could not decide, in order.
    pub(super) fn relay(
        &self,
        paths: &[&[u8]],
        rows: Vec<usize>,
        fids: &mut [Option<Fid>],
    ) -> Result<Vec<usize>> {
        // A server does not know what is above its start.
        let climbs = |row: &usize| paths[*row].split(|&byte| byte == b'/').any(|it| it == b"..");
        let (mut undecided, rows): (BTreeSet<_>, BTreeSet<_>) = rows.into_iter().partition(climbs);
        let mut legs: BTreeSet<_> =
            rows.iter().map(|&row| (Start::Root, paths[row], row)).collect();
        while !legs.is_empty() {
            let mut by_mdt = BTreeMap::<_, Vec<_>>::new();
            for leg @ (start, _, row) in std::mem::take(&mut legs) {
                match start.mdt(self)? {
                    index if self.by_index(index).is_some() => {
                        by_mdt.entry(index).or_default().push(leg)
                    }
                    _ => _ = undecided.insert(row),
                }
            }
            let sent = by_mdt.iter().map(|(&index, legs)| {
                (index, legs.iter().map(|&(start, rest, _)| (start, escape(rest).into())).collect())
            });
            let answers = self.remote_walks(sent.collect())?;
            for (&(start, path, row), reached) in by_mdt.values().flatten().zip(answers) {
                match reached {
                    Reached::End(fid) => fids[row] = fids[row].or(fid),
                    Reached::Beyond(starts, 0) if starts == [start] => _ = undecided.insert(row),
                    Reached::Beyond(starts, rest) => {
                        let rest = path.get(rest..).unwrap_or_default();
                        legs.extend(starts.into_iter().map(|start| (start, rest, row)));
                    }
                }
            }
        }
        let mut undecided = Vec::from_iter(undecided);
        undecided.sort_by_key(|&row| paths[row]);
        Ok(undecided)
    }

    /// These are the one MDT that is asked.
    pub(super) fn walk_legs(&self, legs: &[Leg]) -> Result<Vec<Reached<Fid>>> {
        let all = Mutex::new(BTreeMap::new());
        self.options.in_parallel(
            legs.chunks(PATHS_PER_THREAD).enumerate(),
            |(position, legs)| {
                let mut resolver = Resolver::new(self);
                let walk = |(start, path): &Leg| {
                    Ok(resolver.walk(*start, &unescape(path))?.map(|it| it.fid))
                };
                let reached = legs.iter().map(walk).collect::<Result<Vec<_>>>()?;
                all.lock().insert(position, reached);
                Ok(())
            },
        )?;
        Ok(all.into_inner().into_values().flatten().collect())
    }
}
