//! The physical limit: reading the inode tables.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::TryStreamExt;
use metafusion_ldiskfs::{Buffer, Device, FileDevice, Filesystem, IoMode};

use crate::Result;

pub fn read(mdts: &[PathBuf], threads: usize, request: usize, direct: bool) -> Result<()> {
    let mode = if direct { IoMode::Direct } else { IoMode::Buffered };
    let devices = mdts
        .iter()
        .map(|path| FileDevice::open(path, mode))
        .collect::<std::result::Result<Vec<_>, _>>()?;
    let mut tables = Vec::new();
    for (path, device) in mdts.iter().zip(&devices) {
        let fs = Filesystem::open(path, mode)?;
        let superblock = fs.superblock();
        for number in 0..superblock.group_count {
            let group = fs.group(number)?;
            let len = (group.initialised as usize * superblock.inode_size)
                .next_multiple_of(superblock.block_size);
            tables.push((device, group.table_block * superblock.block_size as u64, len));
        }
    }
    let next = AtomicUsize::new(0);
    let work = || -> std::io::Result<()> {
        let mut buffer = Buffer::new(request);
        while let Some(&(device, start, len)) = tables.get(next.fetch_add(1, Relaxed)) {
            for done in (0..len).step_by(request) {
                device.read_at(&mut buffer[..request.min(len - done)], start + done as u64)?;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let readers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        readers
            .into_iter()
            .try_for_each(|reader| Ok(reader.join().map_err(|_| "a reader panicked")??))
    })
}

#[tokio::main(flavor = "current_thread")]
pub async fn list(url: &str) -> Result<()> {
    let (bucket, prefix) = metafusion::extension::object_store(url, &Default::default())?;
    Ok(bucket.list(Some(&prefix.into())).try_for_each(async |_| Ok(())).await?)
}
