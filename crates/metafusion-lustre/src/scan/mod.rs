//! The scan driver, which serves every table and every join of them.

mod access;
mod relation;
mod rows;
mod screen;
mod worker;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use self::access::GroupPart;
pub use self::access::{Access, Target};
use self::relation::Slot;
pub use self::relation::{Join, JoinKind, NoFilter, Predicate, Relation};
pub use self::worker::{Step, Worker};
use crate::namespace::Atlas;
use crate::records::{Location, Needs};
use crate::{Mdts, Progress, Result, Table};

const MAX_LOOKUPS_PER_STEP: usize = 4096;

/// What has yet to be read.
enum Queue {
    Groups(Box<dyn Iterator<Item = GroupPart> + Send>),
    /// With how many to take at a time.
    Inodes(std::vec::IntoIter<Location>, usize),
}

/// The inodes that wait for names from directories, which are searched once, at the end.
#[derive(Default)]
struct Leftovers {
    inodes: Vec<Location>,
    /// What each worker that has left noted of the directories, unless it gave that up.
    atlases: Vec<Option<Atlas>>,
    /// The workers that may still add to them.
    workers: usize,
}

/// One pass over MDTs, shared by any number of [`Worker`]s.
pub struct Scan<P> {
    mdts: Arc<Mdts>,
    relation: Relation<P>,
    slots: Vec<Slot>,
    projection: Vec<usize>,
    schema: SchemaRef,
    needs: Needs,
    batch_rows: usize,
    /// Whether it passes every inode of every device.
    is_whole: bool,
    queue: Mutex<Queue>,
    leftovers: Mutex<Leftovers>,
}

impl<P: Predicate> Scan<P> {
    /// Prepares to read the columns of `relation` at `projection`, as batches of `schema` with at
    /// most `batch_rows` rows. If `access` asks for look-ups or a walk, they happen here.
    pub fn new(
        mdts: Arc<Mdts>,
        relation: Relation<P>,
        access: &Access,
        projection: Vec<usize>,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Result<Arc<Self>> {
        let (mut all_indexed, mut skips_unlinked) = (true, false);
        for (table, skip) in relation.tables() {
            skips_unlinked |= table != Table::Files && skip.no_linkea;
            all_indexed &= match table {
                Table::Files => mdts.require_all().map(|()| true)?,
                // A shard stands in for a master that is on an MDT left out.
                Table::Dirstripe => {
                    access.target == Target::Everything || mdts.left_out()?.is_empty()
                }
                _ => skip.no_linkea,
            };
        }
        if skips_unlinked {
            mdts.note_old_format()?;
        }
        let inodes = access.list(&mdts, all_indexed)?;
        Ok(Self::over(inodes, mdts, relation, access, projection, schema, batch_rows))
    }

    /// A scan of `inodes`, or else of the tables.
    pub(crate) fn over(
        inodes: Option<Vec<Location>>,
        mdts: Arc<Mdts>,
        relation: Relation<P>,
        access: &Access,
        projection: Vec<usize>,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Arc<Self> {
        let (total, queue) = match inodes {
            Some(inodes) => {
                let share = inodes.len().div_ceil(mdts.options.threads.max(1));
                let step = share.min(batch_rows).clamp(64, MAX_LOOKUPS_PER_STEP);
                (inodes.len() as u64, Queue::Inodes(inodes.into_iter(), step))
            }
            None => {
                let scan = Access { target: Target::Everything, ..access.clone() };
                (scan.estimate(&mdts), Queue::Groups(Box::new(scan.groups(&mdts))))
            }
        };
        mdts.monitor().add_progress(Progress { done: 0, total });
        let needs = relation.needs(&projection);
        let asks_osts = mdts.osts.is_some() && needs.any(Needs::GLIMPSE);
        let is_whole = matches!(queue, Queue::Groups(_))
            && access.devices.is_none()
            && access.inodes.is_none();
        if is_whole {
            mdts.expect_whole_scan();
        }
        Arc::new(Self {
            slots: relation.slots(),
            needs: if asks_osts { needs | Needs::FOR_GLIMPSE } else { needs },
            batch_rows: batch_rows.max(1),
            is_whole,
            queue: Mutex::new(queue),
            leftovers: Mutex::default(),
            mdts,
            relation,
            projection,
            schema,
        })
    }

    /// The devices.
    pub fn mdts(&self) -> &Arc<Mdts> {
        &self.mdts
    }

    fn may_wait_for_osts(&self) -> bool {
        self.needs.any(Needs::GLIMPSE) && self.mdts.osts.as_ref().is_some_and(|it| it.may_block())
    }

    fn next_group(&self) -> Option<GroupPart> {
        match &mut *self.queue.lock() {
            Queue::Groups(groups) => groups.next(),
            Queue::Inodes(..) => None,
        }
    }
}
