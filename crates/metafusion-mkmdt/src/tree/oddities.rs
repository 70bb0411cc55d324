//! `/odd`: what readers of file systems tend to get wrong.

use super::{Grower, Name};
use crate::Result;
use crate::ext2::{Content, InodeSpec};
use crate::lustre;
use crate::population::Data;
use crate::target::FILE;
use crate::truth::Knowledge;

const NAMES: [&[u8]; 11] = [
    b"caf\xE9",
    b"caf\xE8",
    br"caf\xE9",
    "café".as_bytes(),
    b"new\nline",
    b"tab\tpipe|",
    b"a -- b",
    b"100%41",
    b"it's \"quoted\", too",
    b"\x1b[31mred",
    b"[0x200000401:0x1:0x0]:0",
];

const TIMES: [(&str, i64); 4] =
    [("1969", -5), ("1970", 0), ("2038", 1 << 31), ("2400", 13_569_465_600)];

impl Grower {
    pub(super) fn add_oddities(&mut self) -> Result<()> {
        let (spec, first) = (self.population.owner(), self.open.len());
        let odd = self.add_below(0, b"odd", spec)?;
        for name in NAMES {
            self.add_empty(&[(odd, name.into())], &spec, true)?;
        }
        for (name, time) in TIMES {
            self.add_empty(
                &[(odd, name.into())],
                &InodeSpec { atime: time, mtime: time, ..spec },
                true,
            )?;
        }
        self.add_special(&(odd, b"pipe".into()), 0o010_644, &spec, b"")?;

        let wide = (odd, b"2000-stripes".to_vec());
        let object = self.allocate(&wide, FILE | 0o644)?;
        let data = self.population.overstriped(object.fid);
        self.add_file(object, &[wide], &spec, data, true)?;

        // The last names are in a directory that the full link attribute does not mention.
        let (near, far) =
            (self.add_below(odd, b"links", spec)?, self.add_below(odd, b"more-links", spec)?);
        let names = (0..60).map(|number| {
            (if number < 55 { near } else { far }, format!("{number:0>100}").into_bytes())
        });
        self.add_empty(&names.collect::<Vec<_>>(), &spec, true)?;

        let bare = self.add_below(odd, b"no-link-attribute", spec)?;
        self.open[bare].own.directory.xattrs.truncate(1);
        self.add_empty(&[(bare, b"bare".into())], &spec, false)?;
        self.add_empty(&[(bare, b"ordinary".into())], &spec, true)?;

        (0..24).try_fold(odd, |parent, _| self.add_below(parent, &[b'd'; 250], spec))?;

        for (name, flags) in [("flagged", lustre::ORPHAN), ("unflagged", 0)] {
            let object = self.allocate(&(odd, name.into()), FILE | 0o644)?;
            let parent = self.open[odd].own.directory.object.fid;
            let xattrs = [lustre::lma(object.fid, flags), lustre::link(&[(parent, name.into())])];
            let target = &mut self.targets[object.mdt];
            target.write(object, &spec, &Content::Hole(0), &xattrs)?;
            target.add_to_index(object);
            target.pending.entries.push((object.fid.to_string().into(), object));
        }
        self.open.split_off(first).iter().try_for_each(|directory| self.close(directory))
    }

    fn add_below(&mut self, parent: usize, name: &[u8], spec: InodeSpec) -> Result<usize> {
        self.add_directory(parent, name, spec, false)?;
        Ok(self.open.len() - 1)
    }

    /// A file that has no layout yet.
    fn add_empty(&mut self, names: &[Name], spec: &InodeSpec, has_link: bool) -> Result<()> {
        let object = self.allocate(&names[0], FILE | 0o644)?;
        let data = Data {
            inode_size: 0,
            xattrs: Vec::new(),
            is_on_mdt: false,
            known: Knowledge::exact(0, 0),
        };
        self.add_file(object, names, spec, data, has_link)
    }
}
