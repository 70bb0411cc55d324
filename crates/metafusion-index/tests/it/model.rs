//! A file system in memory, which says what a store should hold.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

pub const LAYOUT: &str = "type,inode,nlink,uid,size,mtime,path";
/// They sort on either side of the slash.
pub const TOPS: [&str; 4] = ["/a", "/a.b", "/a0", "/é"];

#[derive(Clone)]
pub struct Inode {
    pub uid: u32,
    pub size: u64,
    pub mtime: u32,
}

#[derive(Clone)]
pub struct Model {
    pub names: BTreeMap<String, usize>,
    pub inodes: Vec<Inode>,
    pub random: Rng,
}

impl Model {
    pub fn new(seed: u64, files: usize) -> Self {
        let mut model =
            Self { names: BTreeMap::new(), inodes: Vec::new(), random: Rng::with_seed(seed) };
        (0..files).for_each(|_| {
            let top = model.random.choice(TOPS).unwrap();
            let path = model.new_path(top);
            match model.random.u8(..10) == 0 && !model.inodes.is_empty() {
                true => drop(model.names.insert(path, model.random.usize(..model.inodes.len()))),
                false => model.create(path),
            }
        });
        model
    }

    pub fn new_path(&mut self, under: &str) -> String {
        let middle: String =
            (0..self.random.u8(..3)).map(|_| format!("/d{}", self.random.u8(..6))).collect();
        format!("{under}{middle}/f{}", self.random.u32(..))
    }

    pub fn create(&mut self, path: String) {
        let (uid, size, mtime) =
            (self.random.u32(..3), self.random.u64(..1 << 30), self.random.u32(..));
        self.inodes.push(Inode { uid, size, mtime });
        self.names.insert(path, self.inodes.len() - 1);
    }

    /// Creates, deletes, renames, links and writes. Only names under `scope` appear, go, or are
    /// written through.
    pub fn churn(&mut self, scope: &str, changes: usize) {
        let mut linked = Vec::new();
        for _ in 0..changes {
            let within: Vec<_> = self
                .names
                .keys()
                .filter(|it| it.starts_with(&format!("{scope}/")))
                .cloned()
                .collect();
            let (new, anywhere) =
                (self.new_path(scope), self.random.choice(self.names.keys()).unwrap().clone());
            match (self.random.u8(..7), self.random.choice(within)) {
                (0 | 1, Some(old)) => drop(self.names.remove(&old)),
                // If the new link then went, nothing in the scope would show the write.
                (2, Some(old)) if !linked.contains(&self.names[&old]) => {
                    self.inodes[self.names[&old]].size += 1000
                }
                (3, Some(old)) => self.rename(&old, &new),
                (4, _) => {
                    linked.push(self.names[&anywhere]);
                    self.names.insert(new, self.names[&anywhere]);
                }
                _ => self.create(new),
            }
        }
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        let inode = self.names.remove(old).unwrap();
        self.names.insert(new.into(), inode);
    }

    /// The names of each inode, in order.
    fn links(&self) -> HashMap<usize, Vec<&String>> {
        let mut links = HashMap::<_, Vec<_>>::new();
        self.names.iter().for_each(|(path, &inode)| links.entry(inode).or_default().push(path));
        links
    }

    pub fn listing(&self) -> String {
        let links = self.links();
        let line = |(path, &inode): (&String, &usize)| {
            let Inode { uid, size, mtime } = self.inodes[inode];
            format!("f,{inode},{},{uid},{size},{mtime},{path}\n", links[&inode].len())
        };
        self.names.iter().rev().map(line).collect()
    }

    /// `path, fid, nlink, uid, size, is_primary`.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let links = self.links();
        let row = |(path, inode): (&String, &usize)| {
            let (Inode { uid, size, .. }, links) = (&self.inodes[*inode], &links[inode]);
            let values: [&dyn ToString; 6] =
                [path, inode, &links.len(), uid, size, &(links[0] == path)];
            values.map(ToString::to_string).into()
        };
        self.names.iter().map(row).collect()
    }

    /// Inodes and bytes.
    pub fn totals(&self) -> [i64; 2] {
        let links = self.links();
        [links.len() as i64, links.keys().map(|&inode| self.inodes[inode].size as i64).sum()]
    }
}
