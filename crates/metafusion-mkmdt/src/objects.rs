//! What targets keep under `/O`: the objects of an OST, and the logs of an MDT.

use std::path::Path;

use crate::Result;
use crate::ext2::{Content, InodeSpec};
use crate::lustre::{self, Fid, llog};
use crate::target::{DIRECTORY, Directory, FILE, Object, Target, own_spec};

impl Target {
    fn subdirectory(&mut self, parent: Object, group: &mut u32) -> Result<Directory> {
        let object = self.allocate(group, 0, Fid::default(), DIRECTORY | 0o700)?;
        Ok(Directory { object, parent, spec: own_spec(0), xattrs: Vec::new(), entries: Vec::new() })
    }

    /// Writes the objects of one sequence. As in ldiskfs, each directory's inodes lie together.
    fn add_objects(&mut self, objects: &[(Fid, Content)]) -> Result<()> {
        let name = |it: u64, sequence| {
            if sequence == llog::SEQUENCE { it.to_string() } else { format!("{it:x}") }
        };
        let mut top = self.subdirectory(self.top.object, &mut 0)?;
        for objects in objects.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (sequence, mut holder) = (objects[0].0.0, self.subdirectory(top.object, &mut 0)?);
            for number in 0..32 {
                let mut group = number * self.image.group_count() / 32;
                let mut directory = self.subdirectory(holder.object, &mut group)?;
                for (fid, content) in objects.iter().filter(|it| it.0.1 % 32 == number) {
                    let object = self.allocate(&mut group, 0, *fid, FILE | 0o666)?;
                    let spec = InodeSpec { nlink: 1, ..InodeSpec::default() };
                    self.write(object, &spec, content, &[lustre::lma(*fid, 0)])?;
                    directory.entries.push((name(fid.1.into(), sequence).into(), object));
                }
                self.write_directory(&directory)?;
                holder.entries.push((format!("d{number}").into(), directory.object));
            }
            self.write_directory(&holder)?;
            top.entries.push((name(sequence, sequence).into(), holder.object));
        }
        self.top.entries.push((b"O".into(), top.object));
        self.write_directory(&top).map(drop)
    }

    /// Turns the changelog on, with a change of attributes for each of `changed`.
    pub fn add_changelog(&mut self, changed: &[Fid]) -> Result<()> {
        let records: Vec<_> = (1..).zip(changed).map(|(at, &fid)| llog::setattr(at, fid)).collect();
        let changes = records.chunks(llog::RECORDS_PER_LOG).map(llog::log);
        let logs: Vec<_> = std::iter::once(llog::log(&[llog::user()])).chain(changes).collect();
        let objects =
            (1..).zip(&logs).map(|(id, log)| (Fid(llog::SEQUENCE, id), Content::Bytes(log)));
        self.add_objects(&objects.collect::<Vec<_>>())?;
        let entries: Vec<_> = (1..=logs.len() as u32).map(llog::catalogue_entry).collect();
        self.add_own_file("changelog_users".into(), Fid(0xA, 1), &llog::log(&entries[..1]))?;
        self.add_own_file("changelog_catalog".into(), Fid(0xA, 2), &llog::log(&entries[1..]))
    }
}

/// Writes an OST whose objects have these sizes, and no blocks.
pub fn write_ost(path: &Path, index: usize, objects: &[(Fid, u64)]) -> Result<()> {
    let mut ost = Target::create_ost(path, index, objects.len() as u32 * 5 / 4 + 1024)?;
    let objects: Vec<_> = objects.iter().map(|&(fid, size)| (fid, Content::Hole(size))).collect();
    ost.add_objects(&objects)?;
    ost.close()
}
