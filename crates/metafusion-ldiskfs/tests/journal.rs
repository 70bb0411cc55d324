//! Journals that debugfs wrote, against what e2fsck makes of them.

use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, RwLock};

use metafusion_ldiskfs::{Device, Filesystem, Result};

const BLOCK: usize = 4096;
/// Free blocks, which the transactions write to.
const PLAYGROUND: std::ops::Range<u64> = 3000..3700;
const LOG_MAGIC: [u8; 4] = 0xC03B_3998_u32.to_be_bytes();

/// The options of mke2fs, and of debugfs's `journal_open`.
const KINDS: [(&str, &str); 6] = [
    ("^metadata_csum,^64bit", ""),
    ("^metadata_csum,^64bit,^extent", ""),
    ("^metadata_csum,64bit", ""),
    ("^metadata_csum,^64bit", "-c"),
    ("metadata_csum,^64bit", "-c -v 2"),
    ("metadata_csum,64bit", "-c -v 3"),
];

/// An image in memory, which a test can change under the reader.
#[derive(Clone)]
struct Image(Arc<RwLock<Vec<u8>>>);

impl Device for Image {
    fn size(&self) -> u64 {
        self.0.read().unwrap().len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.0.read().unwrap()[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn open(bytes: &[u8]) -> Result<(Image, Filesystem)> {
    let image = Image(Arc::new(RwLock::new(bytes.into())));
    Ok((image.clone(), Filesystem::new(image)?.with_journal()?))
}

fn playground(fs: &Filesystem) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs.read_blocks(PLAYGROUND.map(|block| (block, ())), |(), block| {
        bytes.extend(block);
        Ok(())
    })?;
    Ok(bytes)
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
    let output = command.args(arguments).current_dir(folder).output().expect("e2fsprogs");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

struct Workshop(tempfile::TempDir);

impl Workshop {
    fn new(features: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let arguments = ["-qt", "ext4", "-b4096", "-Jsize=4", "-O", features, "image", "16M"];
        run(folder.path(), "mke2fs", &arguments);
        Self(folder)
    }

    /// Runs `journal_write` with each of `writes`, on random blocks. Some look like the log's own.
    fn log(&self, options: &str, writes: &[String], rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut script = format!("journal_open {options}\n");
        for (at, write) in writes.iter().enumerate() {
            let mut data = vec![0; if at == 0 { 600 * BLOCK } else { 4 * BLOCK }];
            rng.fill(&mut data);
            data.chunks_mut(3 * BLOCK).for_each(|it| it[..4].copy_from_slice(&LOG_MAGIC));
            std::fs::write(self.0.path().join(at.to_string()), data).unwrap();
            script += &format!("journal_write {write} {at}\n");
        }
        std::fs::write(self.0.path().join("script"), script + "journal_close\n").unwrap();
        run(self.0.path(), "debugfs", &["-wf", "script", "image"]);
        self.bytes()
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.0.path().join("image")).unwrap()
    }

    fn replace(&self, image: &[u8]) {
        std::fs::write(self.0.path().join("image"), image).unwrap();
    }

    /// The playground after recovery.
    fn recover(&self) -> Vec<u8> {
        run(self.0.path(), "e2fsck", &["-yE", "journal_only", "image"]);
        self.bytes()[PLAYGROUND.start as usize * BLOCK..PLAYGROUND.end as usize * BLOCK].into()
    }
}

fn writes(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|&line| line.into()).collect()
}

/// Where the blocks of the log that are not data start, after its superblock.
fn headers(image: &[u8]) -> Vec<usize> {
    let starts = (0..PLAYGROUND.start as usize * BLOCK).step_by(BLOCK);
    starts.filter(|&at| image[at..].starts_with(&LOG_MAGIC)).skip(1).collect()
}

#[test]
fn the_overlay_equals_recovery() {
    let mut rng = fastrand::Rng::with_seed(7);
    for (features, options) in KINDS {
        // One transaction has several descriptors, and the last has no commit.
        let mut lines = writes(&["-b 3050-3649"]);
        for _ in 0..12 {
            let [a, b, c] = [(); 3].map(|()| rng.u32(3040..3060));
            lines.push(format!("-b {a},{b}"));
            // debugfs mislays the commit of a transaction that both writes and revokes.
            // And unlike Linux, it counts a revoke block in the old kind of checksum.
            lines.extend((rng.bool() && options != "-c").then(|| format!("-r {c}")));
        }
        lines.push("-c -b 3000,3055".into());
        let workshop = Workshop::new(features);
        let image = workshop.log(options, &lines, &mut rng);
        let recovered = workshop.recover();
        assert!(recovered.iter().filter(|&&byte| byte != 0).count() > 500 * BLOCK);
        let ours = open(&image).and_then(|(_, fs)| playground(&fs)).map(|it| it == recovered);
        assert!(matches!(ours, Ok(true)), "{features} {options}: {ours:?}");
    }
}

#[test]
fn damage_before_the_last_commit_is_an_error() {
    let mut rng = fastrand::Rng::with_seed(8);
    for (features, options) in KINDS {
        let lines = writes(&["-b 3000,3001", "-b 3002", "-b 3003"]);
        let image = Workshop::new(features).log(options, &lines, &mut rng);
        let headers = headers(&image);
        let mut places = vec![headers[0], headers[1] + 8, headers[2] + 4, headers[4]];
        if !options.is_empty() {
            places.extend([headers[0] + 15, headers[0] + BLOCK + 99, headers[1] + 17]);
        }
        for place in places {
            let mut image = image.clone();
            image[place] ^= 0x40;
            let error = open(&image).and_then(|(_, fs)| playground(&fs)).map(drop).unwrap_err();
            assert!(error.to_string().starts_with("damaged journal: "), "{error}");
        }
    }
}

#[test]
fn random_damage_never_panics() {
    let mut rng = fastrand::Rng::with_seed(9);
    let lines = writes(&["-b 3000,3001", "-r 3001", "-b 3002", "-b 3003"]);
    let image = Workshop::new(KINDS[2].0).log("", &lines, &mut rng);
    let mut starts = headers(&image);
    starts.push(starts[0] - BLOCK);
    let (device, _) = open(&image).unwrap();
    let mut refused = 0;
    for _ in 0..400 {
        let at = starts[rng.usize(..starts.len())] + 4 * rng.usize(..12);
        let junk = [0, 1, u32::MAX, rng.u32(..2000), rng.u32(..)][rng.usize(..5)];
        device.0.write().unwrap()[at..][..4].copy_from_slice(&junk.to_be_bytes());
        let fs = Filesystem::new(device.clone()).unwrap().with_journal();
        refused += usize::from(fs.and_then(|fs| fs.block(3002)).is_err());
        device.0.write().unwrap()[at..][..4].copy_from_slice(&image[at..][..4]);
    }
    assert!(refused > 50);
}

#[test]
fn a_log_that_moves_is_followed() {
    let mut rng = fastrand::Rng::with_seed(10);
    let workshop = Workshop::new(KINDS[0].0);
    let first = workshop.log("", &writes(&["-b 3000,3001"]), &mut rng);
    let (device, fs) = open(&first).unwrap();
    // The server puts 3000 in place. It takes 3001 into a later transaction, where the first was.
    workshop.recover();
    let mut later = workshop.log("", &writes(&["-b 3002,3003,3001"]), &mut rng);
    later[3001 * BLOCK..][..BLOCK].fill(0);
    assert_eq!(headers(&first)[0], headers(&later)[0]);
    *device.0.write().unwrap() = later;
    assert!(playground(&fs).unwrap() == workshop.recover());
}

#[test]
fn the_log_of_an_earlier_format_is_no_damage() {
    let mut rng = fastrand::Rng::with_seed(11);
    // In the second, the old log seems to go on, and its commit is far away.
    for (old, new) in
        [(&["-b 3010-3012"; 4][..], &["-b 3000"; 3][..]), (&["-b 3050-3649"], &["-b 3000"])]
    {
        let earlier = Workshop::new(KINDS[0].0).log("", &writes(old), &mut rng);
        let workshop = Workshop::new(KINDS[0].0);
        let mut image = workshop.log("", &writes(new), &mut rng);
        let (end, own) = (headers(&image).pop().unwrap() + BLOCK, headers(&image).len());
        for at in headers(&earlier).into_iter().filter(|&at| at >= end) {
            let header = &mut image[at..][..BLOCK];
            header.copy_from_slice(&earlier[at..][..BLOCK]);
            header[48..56].copy_from_slice(&1_000_000_000_u64.to_be_bytes());
            header[11] += 2 * u8::from(old.len() == 1);
        }
        assert!(headers(&image).len() > own + 1);
        workshop.replace(&image);
        assert!(playground(&open(&image).unwrap().1).unwrap() == workshop.recover());
    }
}

#[test]
fn the_log_may_hold_blocks_that_a_resize_adds() {
    let (workshop, mut rng) = (Workshop::new(KINDS[0].0), fastrand::Rng::with_seed(12));
    workshop.replace(&[workshop.bytes(), vec![0; 1024 * BLOCK]].concat());
    let image = workshop.log("", &writes(&["-b 3000,4500"]), &mut rng);
    assert!(playground(&open(&image).unwrap().1).unwrap() == workshop.recover());
}
