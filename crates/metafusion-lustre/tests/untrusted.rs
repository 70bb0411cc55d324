//! The demo on a device that lies or fails.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use metafusion_lustre::{
    Access, BoxError, Device, Error, Mdts, MemoryPool, NoFilter, Options, Relation, Result, Scan,
    Skip, Step, Table, Worker, fid2path, path2fid,
};
use metafusion_testkit::{demo, demo_truth};

/// An image in memory, in which a range of bytes cannot be read.
struct Faulty(Arc<Vec<u8>>, Range<u64>);

impl Device for Faulty {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if offset < self.1.end && self.1.start < offset + buffer.len() as u64 {
            return Err(io::Error::other("bad sector"));
        }
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.1.is_empty() && self.read_at(buffer, offset).is_ok()
    }
}

fn open(image: &Arc<Vec<u8>>, bad: Range<u64>, options: Options) -> Result<Arc<Mdts>> {
    Mdts::from_devices(vec![("demo".into(), Faulty(Arc::clone(image), bad))], options).map(Arc::new)
}

fn count_rows(mdts: &Arc<Mdts>, table: Table) -> Result<usize> {
    let (relation, schema) = (Relation::<NoFilter>::table(table, Skip::default()), table.schema());
    let projection = (0..schema.fields().len()).collect();
    let mut worker = Worker::new(Scan::new(
        Arc::clone(mdts),
        relation,
        &Access::default(),
        projection,
        schema,
        100,
    )?);
    let mut rows = 0;
    loop {
        match worker.step()? {
            Step::Rows(batch) => rows += batch.num_rows(),
            Step::Working => {}
            Step::Done => return Ok(rows),
        }
    }
}

fn image() -> Arc<Vec<u8>> {
    std::fs::read(demo()).unwrap().into()
}

#[test]
fn random_damage_never_panics_or_hangs() {
    let (mut image, truth) = (image(), demo_truth());
    let in_use: Vec<usize> =
        (0..image.len() / 4).filter(|word| image[4 * word..][..4] != [0; 4]).collect();
    let (mut rng, mut reported) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..100 {
        let original = Arc::clone(&image);
        for _ in 0..rng.usize(20..200) {
            let junk = [u32::MAX, 0, 1, rng.u32(..2000), rng.u32(..)][rng.usize(..5)];
            // The superblock and descriptors are spared, or little else would be reached.
            let at = (4 * in_use[rng.usize(..in_use.len())] + rng.usize(..2) * 2).max(8192);
            Arc::make_mut(&mut image)[at..][..4].copy_from_slice(&junk.to_le_bytes());
        }
        let mdts = open(&image, 0..0, Options::default()).unwrap();
        let column =
            |name: &'static str| truth.iter().step_by(7).map(move |row| Some(row[name].as_str()));
        let outcomes = Table::ALL.map(|table| count_rows(&mdts, table).err());
        let failures =
            [fid2path(&mdts, column("fid")).err(), path2fid(&mdts, column("path")).err()];
        for failure in outcomes.into_iter().chain(failures).flatten() {
            assert!(matches!(failure, Error::Device { .. } | Error::LeftOut { .. }), "{failure}");
        }
        reported += usize::from(mdts.monitor().take_report().unreadable_count > 0);
        image = original;
    }
    assert!(reported > 50);
}

#[test]
fn an_io_error_fails_the_query_or_touches_nothing_that_it_needs() {
    let (image, rows) = (image(), demo_truth().len());
    let mut failures = 0;
    for block in (1..image.len() as u64 / 4096).step_by(13) {
        let mdts = open(&image, block * 4096..block * 4096 + 1, Options::default()).unwrap();
        match count_rows(&mdts, Table::Files) {
            Ok(count) => assert_eq!(count, rows),
            Err(error) => {
                assert!(error.to_string().starts_with("demo: cannot read at byte"), "{error}");
                failures += 1;
            }
        }
    }
    assert!(failures > 15);
}

#[test]
fn a_cancelled_scan_fails_at_its_next_read() {
    let mdts = open(&image(), 0..0, Options::default()).unwrap();
    mdts.monitor().cancel();
    assert_eq!(count_rows(&mdts, Table::Inodes).unwrap_err().to_string(), "demo: cancelled");
}

#[derive(Default)]
struct Pool {
    held: AtomicUsize,
    limit: usize,
}

impl MemoryPool for Pool {
    fn try_grow(&self, bytes: usize) -> Result<(), BoxError> {
        let grown = self.held.fetch_update(Relaxed, Relaxed, |held| {
            Some(held + bytes).filter(|&it| it <= self.limit)
        });
        grown.map(drop).map_err(|_| "no memory".into())
    }

    fn shrink(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
    }
}

#[test]
fn the_table_of_directories_is_counted_and_gives_way_to_a_limit() {
    for (limit, is_held) in [(1 << 20, true), (20_000, false)] {
        let pool = Arc::new(Pool { limit, ..Pool::default() });
        let mdts =
            open(&image(), 0..0, Options { memory: Some(pool.clone()), ..Options::default() })
                .unwrap();
        assert_eq!(count_rows(&mdts, Table::Files).unwrap(), demo_truth().len());
        assert_eq!(pool.held.load(Relaxed) > 0, is_held);
        drop(mdts);
        assert_eq!(pool.held.load(Relaxed), 0);
    }
}
