//! One thread's share of a scan.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use metafusion_ldiskfs::TableReader;

use super::rows::{Evaluation, Rows};
use super::screen::Screen;
use super::{MAX_LOOKUPS_PER_STEP, Queue, Scan};
use crate::decoder::Decoder;
use crate::namespace::{Atlas, Recovered, sorted};
use crate::records::{Location, Needs, Records};
use crate::{Counter, Fid, Predicate, Progress, Result, Tally};

/// A step ends after this many chunks or groups even if it has few rows, so that it is short.
const MAX_READS_PER_STEP: usize = 128;
/// How many inodes may wait for their attribute blocks.
const MAX_WAITING: usize = 1024;

/// The outcome of a short stretch of work.
pub enum Step {
    /// Some rows.
    Rows(RecordBatch),
    /// No rows yet.
    Working,
    /// Nothing is left for this worker.
    Done,
}

enum Phase {
    Reading,
    /// This worker was the last to finish, and took the inodes that lack names.
    Searching(Vec<Location>, Option<Atlas>),
    Finishing(Recovered, std::vec::IntoIter<Location>),
    Done,
}

/// Takes groups or inodes from a [`Scan`] until none are left.
pub struct Worker<P> {
    scan: Arc<Scan<P>>,
    phase: Phase,
    reader: TableReader<u16>,
    screen: Screen,
    atlas: Option<Atlas>,
    decoder: Decoder,
    records: Records,
    /// Those that have yet to be checked.
    agents: Vec<(Fid, Location)>,
    rows: Rows,
    rows_given: usize,
    has_waited: bool,
}

impl<P: Predicate> Worker<P> {
    /// Joins a scan. The scan is complete once each of its workers has given [`Step::Done`].
    pub fn new(scan: Arc<Scan<P>>) -> Self {
        scan.leftovers.lock().workers += 1;
        let mut decoder = Decoder::new(scan.needs, scan.relation.keep());
        decoder.lacking_names = Some(Vec::new());
        // Their shards may be on other servers, which are better asked about many at once.
        decoder.masters = (scan.mdts.has_remote() && scan.needs.any(Needs::MERGED)).then(Vec::new);
        Self {
            atlas: (scan.is_whole && scan.needs.any(Needs::NAMES)).then(|| Atlas::new(&scan.mdts)),
            scan,
            phase: Phase::Reading,
            reader: TableReader::default(),
            screen: Screen::default(),
            decoder,
            records: Records::default(),
            agents: Vec::new(),
            rows: Rows::default(),
            rows_given: 0,
            has_waited: false,
        }
    }

    /// Whether the next step is likely to wait for a device, or to be long.
    pub fn may_block(&self) -> bool {
        self.rows_given == self.rows.len()
            && match self.phase {
                Phase::Reading => self.has_waited || self.scan.may_wait_for_osts(),
                Phase::Searching(..) | Phase::Finishing(..) => true,
                Phase::Done => false,
            }
    }

    /// What this worker has counted since the last call.
    pub fn take_tally(&mut self) -> Tally {
        let tally = std::mem::take(&mut self.decoder.tally);
        self.scan
            .mdts
            .monitor()
            .add_progress(Progress { done: tally[Counter::InodesRead], total: 0 });
        tally
    }

    /// Does a short stretch of work.
    pub fn step(&mut self) -> Result<Step> {
        if self.rows_given == self.rows.len() {
            if matches!(self.phase, Phase::Done) {
                return Ok(Step::Done);
            }
            self.records.clear();
            self.decode_more()?;
            self.check_agents()?;
            self.evaluate()?;
        }
        let range = self.rows_given..self.rows.len().min(self.rows_given + self.scan.batch_rows);
        if range.is_empty() {
            return Ok(Step::Working);
        }
        self.rows_given = range.end;
        let Scan { mdts, slots, projection, schema, .. } = &*self.scan;
        let columns = (projection.iter())
            .map(|&at| self.rows.column(slots[at], range.clone(), mdts, &self.records))
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(range.len()));
        Ok(Step::Rows(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?))
    }

    fn decode_more(&mut self) -> Result<()> {
        let mdts = &self.scan.mdts;
        match &mut self.phase {
            Phase::Reading => {
                let has_more = self.read_inodes()? || self.read_tables()?;
                self.read_masters(!has_more)?;
                if !has_more {
                    self.leave();
                }
            }
            Phase::Searching(inodes, atlas) => {
                inodes.sort_unstable();
                self.phase = Phase::Finishing(
                    mdts.recover(inodes, atlas.take())?,
                    std::mem::take(inodes).into_iter(),
                );
            }
            Phase::Finishing(recovered, inodes) => {
                let batch: Vec<_> = inodes.take(MAX_LOOKUPS_PER_STEP).collect();
                let mut decoder = Decoder::new(self.scan.needs, self.scan.relation.keep());
                decoder.load(mdts, &batch, &mut self.records)?;
                recovered.apply(&mut self.records);
                if batch.is_empty() {
                    self.phase = Phase::Done;
                }
            }
            Phase::Done => {}
        }
        Ok(())
    }

    /// Decodes the next of a list of inodes. Returns whether there were any.
    fn read_inodes(&mut self) -> Result<bool> {
        let batch: Vec<_> = match &mut *self.scan.queue.lock() {
            Queue::Inodes(inodes, step) => inodes.take(*step).collect(),
            Queue::Groups(_) => return Ok(false),
        };
        self.decoder.load(&self.scan.mdts, &batch, &mut self.records)?;
        self.has_waited = self.scan.mdts.targets.iter().any(|mdt| mdt.fs.has_waited());
        Ok(!batch.is_empty())
    }

    /// Decodes about a batch of rows from the inode tables. Returns whether there may be more.
    fn read_tables(&mut self) -> Result<bool> {
        let Self { scan, reader, screen, atlas, decoder, records, .. } = self;
        let (mut reads, mut has_more) = (0, true);
        // A little room is left, so that the last chunk seldom makes a batch of its own.
        let enough = scan.batch_rows - scan.batch_rows / 16;
        while reads < MAX_READS_PER_STEP
            && records.most_rows() < enough
            && decoder.waiting() < MAX_WAITING
        {
            reads += 1;
            if reader.wants_group()
                && let Some(part) = scan.next_group()
            {
                let mdt = scan.mdts.at(part.mdt);
                let added = reader.add_group(&mdt.fs, part.group, part.inodes, part.mdt);
                mdt.salvage_group(part.group, added)?;
                continue;
            }
            let Some((position, chunk)) = reader.next_chunk() else {
                has_more = false;
                break;
            };
            let mdt = scan.mdts.at(position);
            let chunk = chunk.map_err(|cause| mdt.failure(cause))?;
            atlas.take_if(|atlas| !atlas.note(&scan.mdts, position, &chunk));
            let passes = screen.test(scan, position, chunk.inodes());
            decoder.add_chunk(&scan.mdts, position, &chunk, passes.as_ref(), records)?;
        }
        self.has_waited = reader.take_waited();
        // From a disk, attribute blocks come quicker many at a time.
        if !self.has_waited || !has_more || decoder.waiting() >= MAX_WAITING {
            decoder.flush(&scan.mdts, records)?;
        }
        Ok(has_more)
    }

    /// Decodes the striped directories that wait, if they are many or the last.
    fn read_masters(&mut self, is_last: bool) -> Result<()> {
        let is_due = |masters: &mut Vec<_>| is_last || masters.len() >= MAX_LOOKUPS_PER_STEP;
        if let Some(masters) = self.decoder.masters.take_if(is_due) {
            let counted = self.decoder.tally[Counter::InodesRead];
            self.decoder.load(&self.scan.mdts, &sorted(masters), &mut self.records)?;
            self.decoder.tally[Counter::InodesRead] = counted;
            self.decoder.masters = Some(Vec::new());
        }
        Ok(())
    }

    /// Hands in the inodes that lack names. The last worker to do so takes them all.
    fn leave(&mut self) {
        let mut leftovers = self.scan.leftovers.lock();
        leftovers.inodes.extend(self.decoder.lacking_names.take().unwrap_or_default());
        leftovers.atlases.push(self.atlas.take());
        leftovers.workers -= 1;
        self.phase = match leftovers.workers == 0 && !leftovers.inodes.is_empty() {
            true => {
                let atlases: Option<Vec<_>> = leftovers.atlases.drain(..).collect();
                let atlas = atlases.and_then(|all| all.into_iter().reduce(Atlas::join));
                Phase::Searching(std::mem::take(&mut leftovers.inodes), atlas)
            }
            false => Phase::Done,
        };
    }

    /// Checks the agents that were passed, if they are many or the last.
    fn check_agents(&mut self) -> Result<()> {
        if self.scan.relation.keep().agents {
            self.agents.extend(self.records.agents());
        }
        let is_last = !matches!(self.phase, Phase::Reading) && !self.agents.is_empty();
        if is_last || self.agents.len() >= MAX_LOOKUPS_PER_STEP {
            self.scan.mdts.check_agents(&std::mem::take(&mut self.agents))?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<()> {
        let Scan { mdts, relation, needs, .. } = &*self.scan;
        (self.rows, self.rows_given) = (Rows::default(), 0);
        if self.records.inodes.is_empty() {
            return Ok(());
        }
        if needs.any(Needs::MERGED | Needs::STRIPES) {
            mdts.add_shards(&mut self.records, *needs)?;
        }
        self.rows =
            Evaluation { mdts, records: &mut self.records, needs: *needs }.rows(relation)?;
        Ok(())
    }
}
