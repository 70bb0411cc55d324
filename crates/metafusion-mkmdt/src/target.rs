//! One target being written: its allocators, and the files that Lustre keeps beside `ROOT`.

use std::path::Path;

use crate::Result;
use crate::ext2::{BLOCK_SIZE, Content, Image, InodeSpec, Xattr};
use crate::lustre::directory::{self, Entry, INDEXED_FLAG};
use crate::lustre::{self, Fid, iam};
use crate::population::NOW;

pub const DIRECTORY: u16 = 0o040_000;
pub const FILE: u16 = 0o100_000;
/// How many clients create files, each in sequences of its own.
pub const CLIENTS: usize = 12;

const TOP_INODE: u32 = 2;
const OBJECT_INDEXES: u64 = 64;
const FIDS_PER_SEQUENCE: u32 = 0x2_0000;

/// An inode with its identity.
#[derive(Clone, Copy)]
pub struct Object {
    pub mdt: usize,
    pub inode: u32,
    pub fid: Fid,
    pub mode: u16,
}

impl Object {
    /// Any number will do, as long as the index and the inode agree.
    pub fn generation(&self) -> u32 {
        self.inode.wrapping_mul(0x9E37_79B9) | 1
    }
}

/// A directory whose entries are still being added.
pub struct Directory {
    pub object: Object,
    pub parent: Object,
    pub spec: InodeSpec,
    pub xattrs: Vec<Xattr>,
    pub entries: Vec<(Vec<u8>, Object)>,
}

/// What a client sees of a directory's blocks and links.
pub struct Written {
    pub size: u64,
    pub blocks: u64,
    pub nlink: u16,
}

pub struct Target {
    pub image: Image,
    index: usize,
    dirdata: bool,
    next_fids: [Fid; CLIENTS],
    sequences_used: u64,
    indexed: Vec<Object>,
    pub top: Directory,
    pub remote_parents: Directory,
    pub pending: Directory,
}

/// The first sequence of an MDT.
fn first_sequence(mdt: usize) -> u64 {
    0x2_0000_0400 + 0x4000_0000 * mdt as u64
}

pub fn own_spec(mode: u16) -> InodeSpec {
    InodeSpec { mode, nlink: 1, atime: NOW, mtime: NOW, ctime: NOW, ..InodeSpec::default() }
}

impl Target {
    pub fn create(path: &Path, index: usize, inodes: u32, dirdata: bool) -> Result<Self> {
        Self::new(
            Image::create(path, &format!("demo-MDT{index:04x}"), inodes, 1024)?,
            index,
            dirdata,
        )
    }

    pub fn create_ost(path: &Path, index: usize, inodes: u32) -> Result<Self> {
        Self::new(Image::create(path, &format!("demo-OST{index:04x}"), inodes, 512)?, index, false)
    }

    fn new(mut image: Image, index: usize, dirdata: bool) -> Result<Self> {
        let top =
            Object { mdt: index, inode: TOP_INODE, fid: Fid::default(), mode: DIRECTORY | 0o755 };
        let directory = |object: Object| Directory {
            object,
            parent: top,
            spec: own_spec(object.mode),
            xattrs: Vec::from_iter((object.fid != top.fid).then(|| lustre::lma(object.fid, 0))),
            entries: Vec::new(),
        };
        let mut below_top = |fid| -> Result<_> {
            Ok(directory(Object { inode: image.allocate(&mut 0, 0, true)?, fid, ..top }))
        };
        let lost_and_found = below_top(Fid::default())?;
        let (remote_parents, pending) =
            (below_top(Fid(0x2_0000_0001, 0x101B))?, below_top(Fid(0x2_0000_0003, 0xF))?);
        let mut target = Self {
            image,
            index,
            dirdata,
            next_fids: [Fid(0, FIDS_PER_SEQUENCE); CLIENTS],
            sequences_used: 0,
            indexed: Vec::new(),
            top: directory(top),
            remote_parents,
            pending,
        };
        target.top.entries.push((b"lost+found".into(), lost_and_found.object));
        target.write_directory(&lost_and_found)?;
        Ok(target)
    }

    pub fn next_fid(&mut self, client: usize) -> Fid {
        let fid = &mut self.next_fids[client];
        if fid.1 == FIDS_PER_SEQUENCE {
            self.sequences_used += 1;
            *fid = Fid(first_sequence(self.index) + self.sequences_used, 0);
        }
        fid.1 += 1;
        *fid
    }

    /// An inode in or after `group`, which is not yet written or indexed.
    pub fn allocate(&mut self, group: &mut u32, gap: u32, fid: Fid, mode: u16) -> Result<Object> {
        let inode = self.image.allocate(group, gap, mode & 0o170_000 == DIRECTORY)?;
        Ok(Object { mdt: self.index, inode, fid, mode })
    }

    pub fn add_to_index(&mut self, object: Object) {
        self.indexed.push(object);
    }

    /// Writes an inode, and gives its allocated 512-byte blocks.
    pub fn write(
        &mut self,
        object: Object,
        spec: &InodeSpec,
        content: &Content,
        xattrs: &[Xattr],
    ) -> Result<u64> {
        let spec = InodeSpec { mode: object.mode, generation: object.generation(), ..*spec };
        self.image.write(object.inode, &spec, content, xattrs)
    }

    pub fn write_directory(&mut self, directory: &Directory) -> Result<Written> {
        let entry = |name: &[u8], object: &Object| Entry {
            name: name.into(),
            inode: object.inode,
            mode: object.mode,
            fid: (self.dirdata && name != b"." && object.fid.0 >= Fid::ROOT.0)
                .then_some(object.fid),
        };
        let entries: Vec<_> =
            directory.entries.iter().map(|(name, object)| entry(name, object)).collect();
        let contents = directory::contents(
            &[entry(b".", &directory.object), entry(b"..", &directory.parent)],
            &entries,
        );
        let links = 2 + entries.iter().filter(|entry| entry.mode & 0o170_000 == DIRECTORY).count();
        let spec = InodeSpec {
            nlink: if links > 65000 { 1 } else { links as u16 },
            flags: if contents.len() > BLOCK_SIZE { INDEXED_FLAG } else { 0 },
            ..directory.spec
        };
        let blocks =
            self.write(directory.object, &spec, &Content::Bytes(&contents), &directory.xattrs)?;
        Ok(Written { size: contents.len() as u64, blocks, nlink: spec.nlink })
    }

    /// Gives a local name to an object that is named on another MDT. Returns its flag for that.
    pub fn add_remote_parent(&mut self, object: Object) -> u32 {
        let name = object.fid.to_string().trim_matches(['[', ']']).into();
        self.remote_parents.entries.push((name, object));
        lustre::REMOTE_PARENT
    }

    /// A stand-in for an inode on another MDT, to be named in `holder`.
    pub fn add_agent(&mut self, holder: Object, group: &mut u32, remote: Object) -> Result<Object> {
        let agent = self.allocate(group, 0, remote.fid, remote.mode & 0o170_000)?;
        let (spec, xattrs) = (own_spec(agent.mode), vec![lustre::lma(agent.fid, lustre::AGENT)]);
        if agent.mode == DIRECTORY {
            self.write_directory(&Directory {
                object: agent,
                parent: holder,
                spec,
                xattrs,
                entries: Vec::new(),
            })?;
        } else {
            self.write(agent, &spec, &Content::Hole(0), &xattrs)?;
        }
        Ok(agent)
    }

    pub fn add_own_file(&mut self, name: String, fid: Fid, contents: &[u8]) -> Result<()> {
        let object = self.allocate(&mut 0, 0, fid, FILE | 0o644)?;
        self.write(object, &own_spec(FILE), &Content::Bytes(contents), &[lustre::lma(fid, 0)])?;
        self.top.entries.push((name.into(), object));
        Ok(())
    }

    /// Writes the indexes of an MDT and closes it, for a file system of `mdts` MDTs.
    pub fn finish(mut self, mdts: usize) -> Result<()> {
        let mut indexed = std::mem::take(&mut self.indexed);
        indexed.sort_unstable_by_key(|object| object.fid);
        for number in 0..OBJECT_INDEXES {
            let rows =
                indexed.iter().filter(|it| it.fid.0 % OBJECT_INDEXES == number).map(|object| {
                    let mut row = [0; 24];
                    row[..16].copy_from_slice(&object.fid.big_endian());
                    row[16..].copy_from_slice(
                        [object.inode, object.generation()].map(u32::to_be_bytes).as_flattened(),
                    );
                    row
                });
            let fid = Fid(0x2_0000_0001, 0x100 + number as u32);
            self.add_own_file(format!("oi.16.{number}"), fid, &iam::file(16, rows))?;
        }
        let ranges = (0..mdts).filter(|&mdt| self.index == 0 || mdt == self.index).map(|mdt| {
            let row = [
                first_sequence(mdt),
                first_sequence(mdt),
                first_sequence(mdt + 1),
                (mdt as u64) << 32,
            ];
            std::array::from_fn::<u8, 32, _>(|at| row[at / 8].to_be_bytes()[at % 8])
        });
        self.add_own_file("fld".into(), Fid(0x2_0000_0001, 3), &iam::file(8, ranges))?;
        // A log with an ordinary FID, which only its place tells from a user's file.
        self.add_own_file("update_log".into(), Fid(first_sequence(self.index), 1), b"log")?;
        self.close()
    }

    /// Writes the top directory.
    pub fn close(mut self) -> Result<()> {
        let take = |it: &mut Directory| Directory {
            xattrs: it.xattrs.clone(),
            entries: std::mem::take(&mut it.entries),
            ..*it
        };
        let (remote_parents, pending) = (take(&mut self.remote_parents), take(&mut self.pending));
        let mut top = take(&mut self.top);
        top.entries.extend([
            (b"REMOTE_PARENT_DIR".into(), remote_parents.object),
            (b"PENDING".into(), pending.object),
        ]);
        for directory in [remote_parents, pending, top] {
            self.write_directory(&directory)?;
        }
        self.image.finish(self.dirdata)
    }
}
