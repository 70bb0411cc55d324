//! The random choices: how many files, with what names, owners, sizes and layouts.

use fastrand::Rng;

use crate::ext2::{InodeSpec, Xattr};
use crate::lustre::layout::{
    self, Component, INSTANTIATED, MDT, OVERSTRIPED, RAID0, RELEASED, STALE,
};
use crate::lustre::{self, Fid};
use crate::truth::Knowledge;

/// 2026-01-01, when the file system is taken to have stopped.
pub const NOW: i64 = 1_767_225_600;
const OSTS: u32 = 48;
const MIB: u64 = 1 << 20;

/// The kind of tree to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// About twenty files in a directory, up to twelve levels down
    #[default]
    Typical,
    /// Few files in a directory, up to a hundred levels down
    Deep,
    /// Few directories, each with up to a twentieth of all files
    Flat,
    /// A third of the files have several names
    Links,
    /// Nine tenths of the inodes are free, in gaps between the rest
    Sparse,
}

/// A file's data, as its MDT records it.
pub struct Data {
    pub inode_size: u64,
    pub xattrs: Vec<Xattr>,
    /// If so, its blocks are the inode's, which are known once that is written.
    pub is_on_mdt: bool,
    pub known: Knowledge,
}

pub struct Population {
    pub rng: Rng,
    shape: Shape,
    inodes: u32,
    last_objects: [u32; OSTS as usize],
    /// The objects of each OST, with their sizes. It has no OSTs unless they will be written.
    pub objects: Vec<Vec<(Fid, u64)>>,
}

impl Population {
    pub fn new(seed: u64, shape: Shape, inodes: u32, has_osts: bool) -> Self {
        let objects = vec![Vec::new(); if has_osts { OSTS as usize } else { 0 }];
        Self { rng: Rng::with_seed(seed), shape, inodes, last_objects: [1; OSTS as usize], objects }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// Heavy-tailed: the logarithm is about normal, with this mean and deviation.
    fn log_normal(&mut self, mean: f64, deviation: f64) -> f64 {
        let normal = ((0..4).map(|_| self.rng.f64()).sum::<f64>() - 2.0) * 3f64.sqrt();
        (mean + deviation * normal).exp()
    }

    pub fn file_count(&mut self) -> u32 {
        match self.shape {
            Shape::Flat => self.rng.u32(..=self.inodes / 20),
            Shape::Deep => self.rng.u32(..16),
            _ => (self.log_normal(1.8, 1.6) as u32).min(self.inodes / 20),
        }
    }

    pub fn subdirectory_count(&mut self, depth: usize) -> u32 {
        match self.shape {
            Shape::Deep if depth < 100 => {
                [0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2][self.rng.usize(..12)]
            }
            Shape::Typical | Shape::Links | Shape::Sparse if depth < 12 => {
                [0, 0, 0, 0, 1, 1, 2, 5][self.rng.usize(..8)]
            }
            _ => 0,
        }
    }

    /// A few files have more names than a link attribute holds.
    pub fn link_count(&mut self) -> u16 {
        let (several, overflowing) =
            if self.shape == Shape::Links { (3, 20_000) } else { (100, 500_000) };
        if self.one_in(overflowing) {
            self.rng.u16(150..400)
        } else if self.one_in(several) {
            self.rng.u16(2..5)
        } else {
            1
        }
    }

    /// How many inodes to leave unused before the next.
    pub fn gap(&mut self) -> u32 {
        if self.shape == Shape::Sparse && self.one_in(40) { self.rng.u32(..720) } else { 0 }
    }

    /// The inodes that an MDT needs to hold its share.
    pub fn capacity(&self, mdts: u32) -> u32 {
        let room = match self.shape {
            Shape::Sparse => 14.0,
            Shape::Links | Shape::Flat if mdts > 1 => 3.0,
            _ if mdts > 1 => 2.0,
            _ => 1.3,
        };
        (f64::from(self.inodes / mdts) * room) as u32 + 150 * mdts.pow(2).min(8)
    }

    /// `serial` makes the name unique.
    pub fn name(&mut self, serial: u64, is_directory: bool) -> Vec<u8> {
        const STEMS: [&str; 10] =
            ["run", "data", "ckpt", "frame", "log", "mesh", "sample", "model", "input", "result"];
        const ENDINGS: [&str; 10] =
            [".dat", ".h5", ".nc", ".txt", ".log", ".py", ".o", ".c", ".tar.gz", ""];
        let (stem, separator) = (STEMS[self.rng.usize(..10)], ['_', '-', '.'][self.rng.usize(..3)]);
        let ending = if is_directory { "" } else { ENDINGS[self.rng.usize(..10)] };
        format!("{stem}{separator}{serial}{ending}").into_bytes()
    }

    /// The owner and age of a new tree. A few users own most trees.
    pub fn owner(&mut self) -> InodeSpec {
        let user = (f64::from((self.inodes / 100).clamp(8, 2000)) * self.rng.f64().powi(3)) as u32;
        let mtime = NOW - self.rng.i64(86_400..5 * 365 * 86_400);
        let (uid, gid, projid) =
            (1000 + user + if user % 7 == 6 { 70_000 } else { 0 }, 500 + user / 10, user % 25);
        InodeSpec {
            uid,
            gid,
            projid,
            nlink: 1,
            atime: mtime,
            mtime,
            ctime: mtime,
            ..InodeSpec::default()
        }
    }

    /// Files are written in bursts, soon after their directory.
    pub fn child_of(&mut self, parent: &InodeSpec) -> InodeSpec {
        let mtime = (parent.mtime + self.log_normal(6.0, 2.5) as i64).min(NOW);
        let atime = if self.one_in(3) { self.rng.i64(mtime..=NOW) } else { mtime };
        InodeSpec { atime, mtime, ctime: (mtime + self.rng.i64(0..3)).min(NOW), ..*parent }
    }

    /// `style`, below 100, is the directory's, since files inherit their layout.
    pub fn data(&mut self, fid: Fid, style: u32) -> Data {
        let size = if self.one_in(12) { 0 } else { self.log_normal(10.5, 3.5) as u64 };
        let blocks = size.div_ceil(4096) * 8;
        let lazy = (Some(lustre::som(4, size, size.min(1))), Some(size), None, "lazy");
        let (mut inode_size, mut xattrs) = (0, Vec::new());
        let mut recorded = if self.one_in(40) { (None, None, None, "unknown") } else { lazy };
        let components = match style {
            _ if self.one_in(200) => {
                (inode_size, recorded) = (
                    size,
                    (Some(lustre::som(1, size, blocks)), Some(size), Some(size.min(1)), "exact"),
                );
                xattrs.push(lustre::hsm_released());
                vec![Component {
                    pattern: RAID0 | RELEASED,
                    objects: Vec::new(),
                    ..self.component(0, u64::MAX, 1, true)
                }]
            }
            _ if self.one_in(300) => vec![self.component(0, u64::MAX, OSTS as u16, true)],
            _ if self.one_in(20_000) => return self.overstriped(fid),
            ..60 => vec![self.component(0, u64::MAX, 1, true)],
            60..74 => {
                let pool = Some(["flash", "archive"][style as usize % 2]);
                vec![Component { pool, ..self.component(0, u64::MAX, 2 << (style % 3), true) }]
            }
            74..92 => [(0, MIB, 1), (MIB, 256 * MIB, 4), (256 * MIB, u64::MAX, 12)]
                .map(|(start, end, count)| {
                    self.component(start, end, count, start == 0 || size > start)
                })
                .into(),
            92..97 => {
                if size <= MIB {
                    (inode_size, recorded) = (size, (None, Some(size), Some(0), "exact"));
                }
                let on_mdt = Component { pattern: MDT, ..self.component(0, MIB, 0, true) };
                vec![on_mdt, self.component(MIB, u64::MAX, 2, size > MIB)]
            }
            _ => {
                let is_stale = self.one_in(4);
                recorded = match is_stale {
                    true => (Some(lustre::som(2, size + 1, blocks)), None, None, "stale"),
                    false => (
                        Some(lustre::som(1, size, 2 * blocks)),
                        Some(size),
                        Some(2 * blocks),
                        "exact",
                    ),
                };
                let flags = INSTANTIATED | if is_stale { STALE } else { 0 };
                let first = Component { mirror: 1, ..self.component(0, u64::MAX, 1, true) };
                vec![first, Component { mirror: 2, flags, ..self.component(0, u64::MAX, 1, true) }]
            }
        };
        self.fill_objects(&components, size);
        let (som, size, blocks, size_source) = recorded;
        xattrs.splice(..0, std::iter::once(layout::lov(fid, &components)).chain(som));
        let is_on_mdt = components[0].pattern == MDT && components[1].objects.is_empty();
        Data {
            inode_size,
            xattrs,
            is_on_mdt,
            known: Knowledge { size, blocks, size_source, osts: osts_of(&components) },
        }
    }

    /// A layout of 2,000 stripes, which needs an inode of its own.
    pub fn overstriped(&mut self, fid: Fid) -> Data {
        let components =
            [Component { pattern: RAID0 | OVERSTRIPED, ..self.component(0, u64::MAX, 2000, true) }];
        self.fill_objects(&components, 0);
        let known = Knowledge {
            size: None,
            blocks: None,
            size_source: "unknown",
            osts: osts_of(&components),
        };
        Data { inode_size: 0, xattrs: vec![layout::lov(fid, &components)], is_on_mdt: false, known }
    }

    /// Deals out a file's bytes, a stripe at a time.
    fn fill_objects(&mut self, components: &[Component], size: u64) {
        for component in components {
            let (end, count) = (size.min(component.end), component.objects.len() as u64);
            for (stripe, &(ost, fid)) in (0..).zip(&component.objects) {
                let last_round = (end % (count * MIB)).saturating_sub(stripe * MIB).min(MIB);
                let size =
                    if end > component.start { end / (count * MIB) * MIB + last_round } else { 0 };
                self.objects.get_mut(ost as usize).into_iter().for_each(|it| it.push((fid, size)));
            }
        }
    }

    fn component(
        &mut self,
        start: u64,
        end: u64,
        stripe_count: u16,
        is_instantiated: bool,
    ) -> Component {
        let first = self.rng.u32(..OSTS);
        let objects =
            (0..if is_instantiated { stripe_count.into() } else { 0 }).map(|stripe: u32| {
                let ost = (first + stripe) % OSTS;
                self.last_objects[ost as usize] += 1;
                (
                    ost,
                    Fid(
                        0x10_0000_0400 + 0x4000_0000 * u64::from(ost),
                        self.last_objects[ost as usize],
                    ),
                )
            });
        let flags = if is_instantiated { INSTANTIATED } else { 0 };
        Component {
            flags,
            start,
            end,
            pattern: RAID0,
            stripe_count,
            objects: objects.collect(),
            ..Component::default()
        }
    }
}

fn osts_of(components: &[Component]) -> Vec<u32> {
    let mut osts: Vec<_> =
        components.iter().flat_map(|it| &it.objects).map(|&(ost, _)| ost).collect();
    osts.sort_unstable();
    osts.dedup();
    osts
}
