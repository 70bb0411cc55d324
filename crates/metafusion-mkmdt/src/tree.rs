//! Grows the tree, one directory at a time, so that only the open directories are in memory.

mod oddities;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use crate::ext2::{Content, InodeSpec};
use crate::lustre::{self, Fid};
use crate::objects::write_ost;
use crate::population::{Data, Population, Shape};
use crate::target::{CLIENTS, DIRECTORY, Directory, FILE, Object, Target};
use crate::truth::{Knowledge, Truth};
use crate::{Error, Result};

const SYMLINK: u16 = 0o120_777;
/// The positions in [`Grower::open`] of the root and its children, which stay open to the end.
const TOPS: usize = 4;

/// What file system to write.
#[derive(Clone, Debug, clap::Args)]
pub struct Recipe {
    /// About how many files and directories, on all MDTs together
    #[arg(long, default_value_t = 10_000)]
    pub inodes: u32,
    /// How many MDTs
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub mdts: u32,
    /// The same seed gives the same images
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The kind of tree
    #[arg(long, value_enum, default_value_t)]
    pub shape: Shape,
    /// Keep FIDs in directory entries, as real MDTs do. Stock e2fsprogs refuses such images
    #[arg(long)]
    pub dirdata: bool,
    /// Add /odd, with awkward names, times and link attributes
    #[arg(long)]
    pub oddities: bool,
    /// Write 48 OSTs too
    #[arg(long)]
    pub osts: bool,
    /// Turn the changelog on, and log a change of owner of this many files
    #[arg(long)]
    pub changes: Option<u32>,
    /// Make the changes in this many directories that have enough files [default: each apart]
    #[arg(long, requires = "changes")]
    pub directories: Option<NonZeroU32>,
    /// Do not write truth.tsv
    #[arg(long)]
    pub no_truth: bool,
}

/// Writes the MDTs and `truth.tsv` into `folder`, and gives the MDTs' paths.
pub fn generate(folder: &Path, recipe: &Recipe) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::File { path: folder.into(), cause })?;
    let population = Population::new(recipe.seed, recipe.shape, recipe.inodes, recipe.osts);
    let paths: Vec<_> = (0..recipe.mdts).map(|index| folder.join(format!("mdt{index}"))).collect();
    let capacity = population.capacity(recipe.mdts);
    let targets = paths
        .iter()
        .enumerate()
        .map(|(index, path)| Target::create(path, index, capacity, recipe.dirdata));
    let mut grower = Grower {
        targets: targets.collect::<Result<_>>()?,
        truth: Truth::create(&folder.join("truth.tsv"), !recipe.no_truth)?,
        population,
        open: Vec::new(),
        made: vec![0; paths.len()],
        serial: 0,
        to_change: files_to_change(recipe),
        changes_here: 0,
        changed: vec![Vec::new(); paths.len()],
    };
    grower.plant()?;
    if recipe.oddities {
        grower.add_oddities()?;
    }
    while grower.made.iter().sum::<u32>() < recipe.inodes {
        grower.grow()?;
    }
    while let Some(directory) = grower.open.pop() {
        grower.close(&directory)?;
    }
    for (target, changed) in grower.targets.iter_mut().zip(&grower.changed) {
        recipe.changes.map_or(Ok(()), |_| target.add_changelog(changed))?;
    }
    for (index, objects) in grower.population.objects.iter().enumerate() {
        write_ost(&folder.join(format!("ost{index}")), index, objects)?;
    }
    grower.targets.into_iter().try_for_each(|target| target.finish(paths.len()))?;
    grower.truth.finish()?;
    Ok(paths)
}

/// The least serial number of each file that is to change, descending.
fn files_to_change(recipe: &Recipe) -> Vec<u64> {
    let changes = u64::from(recipe.changes.unwrap_or(0));
    let bursts = recipe.directories.map_or(changes, |it| it.get().into());
    let start = |burst| (2 * burst + 1) * u64::from(recipe.inodes) * 9 / 20 / bursts;
    (0..changes).rev().map(|change| start(change * bursts / changes)).collect()
}

/// A directory on disk, and the group that its new inodes go to.
struct Holder {
    directory: Directory,
    group: u32,
}

/// A directory as a client sees it, which can still get entries.
struct Open {
    path: Vec<u8>,
    depth: usize,
    own: Holder,
    shards: Vec<Holder>,
    client: usize,
    layout_style: u32,
}

impl Open {
    fn holder(&mut self, name: &[u8]) -> &mut Holder {
        match self.shards.len() {
            0 => &mut self.own,
            count => &mut self.shards[lustre::stripe_of(name, count)],
        }
    }
}

/// A name in the open directory at this position.
type Name = (usize, Vec<u8>);

struct Grower {
    targets: Vec<Target>,
    population: Population,
    truth: Truth,
    open: Vec<Open>,
    /// How many objects each MDT has.
    made: Vec<u32>,
    serial: u64,
    to_change: Vec<u64>,
    /// How many more files of the directory that is being filled are to change.
    changes_here: usize,
    /// On each MDT.
    changed: Vec<Vec<Fid>>,
}

impl Grower {
    fn plant(&mut self) -> Result<()> {
        let spec = InodeSpec { uid: 0, gid: 0, projid: 0, ..self.population.owner() };
        let target = &mut self.targets[0];
        let object = target.allocate(&mut 0, 0, Fid::ROOT, DIRECTORY | 0o755)?;
        target.add_to_index(object);
        target.top.entries.push((b"ROOT".into(), object));
        let xattrs = vec![lustre::lma(Fid::ROOT, 0)];
        let directory =
            Directory { object, parent: target.top.object, spec, xattrs, entries: Vec::new() };
        let own = Holder { directory, group: 0 };
        self.open.push(Open {
            path: Vec::new(),
            depth: 0,
            own,
            shards: Vec::new(),
            client: 0,
            layout_style: 0,
        });
        for name in ["home", "projects", "scratch"] {
            self.add_directory(0, name.as_bytes(), spec, false)?;
        }
        Ok(())
    }

    /// Fills and closes one directory. Several trees grow at once, as several users work.
    fn grow(&mut self) -> Result<()> {
        if self.open.len() < TOPS + 6 {
            let (top, spec) = (self.population.rng.usize(1..TOPS), self.population.owner());
            self.serial += 1;
            let name = format!("u{}-{}", spec.uid, self.serial);
            let is_striped = self.population.one_in(10);
            return self.add_directory(top, name.as_bytes(), spec, is_striped);
        }
        let at = self.population.rng.usize(self.open.len() - 6..self.open.len());
        let parent = self.open[at].own.directory.spec;
        let files = self.population.file_count();
        let due = self.to_change.iter().rev().take_while(|&&least| least <= self.serial);
        let (first, due) = (self.to_change.last(), due.take(files as usize + 1));
        let together = due.clone().take_while(|&least| Some(least) == first).count();
        // Some of them will be symbolic links.
        self.changes_here = if together + together / 8 <= files as usize { due.count() } else { 0 };
        for _ in 0..files {
            self.add_random_file(at, &parent)?;
        }
        for _ in 0..self.population.subdirectory_count(self.open[at].depth) {
            let (name, spec) = (self.next_name(true), self.population.child_of(&parent));
            let is_striped = self.population.one_in(100);
            self.add_directory(at, &name, spec, is_striped)?;
        }
        let directory = self.open.remove(at);
        self.close(&directory)
    }

    fn next_name(&mut self, is_directory: bool) -> Vec<u8> {
        self.serial += 1;
        self.population.name(self.serial, is_directory)
    }

    /// A new object on the MDT that holds `name`.
    fn allocate(&mut self, (at, name): &Name, mode: u16) -> Result<Object> {
        let (client, gap) = (self.open[*at].client, self.population.gap());
        let holder = self.open[*at].holder(name);
        let target = &mut self.targets[holder.directory.object.mdt];
        self.made[holder.directory.object.mdt] += 1;
        let fid = target.next_fid(client);
        target.allocate(&mut holder.group, gap, fid, mode)
    }

    fn add_random_file(&mut self, at: usize, parent: &InodeSpec) -> Result<()> {
        let mut spec = self.population.child_of(parent);
        let mut names = vec![(at, self.next_name(false))];
        if self.population.one_in(25) {
            let deleted = self.allocate(&names[0], FILE | 0o644)?;
            self.made[deleted.mdt] -= 1;
            let parent = self.open[at].own.directory.object.fid;
            let xattrs =
                [lustre::lma(deleted.fid, 0), lustre::link(&[(parent, b"deleted".into())])];
            self.targets[deleted.mdt].write(
                deleted,
                &InodeSpec { nlink: 0, ..spec },
                &Content::Hole(0),
                &xattrs,
            )?;
        }
        if self.population.one_in(50) {
            let target =
                [b"../".repeat(self.population.rng.usize(..20)), self.next_name(false)].concat();
            return self.add_special(&names[0], SYMLINK, &spec, &target);
        }
        for _ in 1..self.population.link_count() {
            names.push((self.population.rng.usize(TOPS..self.open.len()), self.next_name(false)));
        }
        spec.mode = FILE | [0o644, 0o644, 0o640, 0o600, 0o755][self.population.rng.usize(..5)];
        let object = self.allocate(&names[0], spec.mode)?;
        let mut data = self.population.data(object.fid, self.open[at].layout_style);
        if self.population.one_in(100) {
            data.xattrs.push((c"user.provenance", vec![b'p'; 900]));
        }
        if self.changes_here > 0 && self.to_change.pop().is_some() {
            self.changes_here -= 1;
            spec.uid += 1;
            self.changed[object.mdt].push(object.fid);
        }
        self.add_file(object, &names, &spec, data, true)
    }

    fn add_file(
        &mut self,
        object: Object,
        names: &[Name],
        spec: &InodeSpec,
        mut data: Data,
        has_link: bool,
    ) -> Result<()> {
        // One entry in REMOTE_PARENT_DIR stands for all remote names. With more than one, the
        // link count would exceed the entries, which stock e2fsck takes for damage.
        let (mut names, remote): (Vec<_>, Vec<_>) = (names.iter().cloned())
            .partition(|(at, name)| self.open[*at].holder(name).directory.object.mdt == object.mdt);
        names.extend(remote.first().cloned());
        let flags =
            if remote.is_empty() { 0 } else { self.targets[object.mdt].add_remote_parent(object) };
        let links = self.add_names(object, &names)?;
        let own = std::iter::once(lustre::lma(object.fid, flags))
            .chain(has_link.then(|| lustre::link(&links)));
        data.xattrs.splice(..0, own);
        let spec = InodeSpec { nlink: names.len() as u16, ..*spec };
        let blocks = self.targets[object.mdt].write(
            object,
            &spec,
            &Content::Hole(data.inode_size),
            &data.xattrs,
        )?;
        if data.is_on_mdt {
            data.known.blocks = Some(blocks);
        }
        names
            .iter()
            .try_for_each(|name| self.truth.add(&self.path_of(name), object, &spec, &data.known))
    }

    /// A symbolic link or a pipe.
    fn add_special(
        &mut self,
        name: &Name,
        mode: u16,
        spec: &InodeSpec,
        contents: &[u8],
    ) -> Result<()> {
        let object = self.allocate(name, mode)?;
        let xattrs = [
            lustre::lma(object.fid, 0),
            lustre::link(&self.add_names(object, std::slice::from_ref(name))?),
        ];
        let spec = InodeSpec { nlink: 1, ..*spec };
        let blocks =
            self.targets[object.mdt].write(object, &spec, &Content::Bytes(contents), &xattrs)?;
        self.truth.add(
            &self.path_of(name),
            object,
            &spec,
            &Knowledge::exact(contents.len() as u64, blocks),
        )
    }

    /// Enters an object in the index and in directories, and gives its parents and names.
    fn add_names(&mut self, object: Object, names: &[Name]) -> Result<Vec<(Fid, Vec<u8>)>> {
        self.targets[object.mdt].add_to_index(object);
        let mut links = Vec::new();
        for (at, name) in names {
            let holder = self.open[*at].holder(name);
            enter(&mut self.targets, holder, name, object)?;
            links.push((holder.directory.object.fid, name.clone()));
        }
        Ok(links)
    }

    fn path_of(&self, (at, name): &Name) -> Vec<u8> {
        [&self.open[*at].path[..], b"/", name].concat()
    }

    /// Opens a new directory, which becomes the last of `open`.
    fn add_directory(
        &mut self,
        at: usize,
        name: &[u8],
        spec: InodeSpec,
        is_striped: bool,
    ) -> Result<()> {
        let path = self.path_of(&(at, name.into()));
        let (rng, parent) = (&mut self.population.rng, &mut self.open[at]);
        let depth = parent.depth + 1;
        let client =
            if depth <= 2 || rng.u32(..20) == 0 { rng.usize(..CLIENTS) } else { parent.client };
        let layout_style =
            if depth <= 2 || rng.u32(..5) == 0 { rng.u32(..100) } else { parent.layout_style };
        let holder = parent.holder(name);
        let emptiest = (0..self.made.len()).min_by_key(|&mdt| self.made[mdt]).unwrap_or(0);
        let mdt =
            if depth == 2 || rng.u32(..30) == 0 { emptiest } else { holder.directory.object.mdt };
        self.made[mdt] += 1;

        let mut make = |targets: &mut [Target],
                        holder: &mut Holder,
                        mdt: usize,
                        name: &dyn Fn(Fid) -> Vec<u8>,
                        flags| {
            let (target, above) = (&mut targets[mdt], holder.directory.object);
            let is_near = mdt == above.mdt && rng.u32(..8) != 0;
            let mut group =
                if is_near { holder.group } else { rng.u32(..target.image.group_count()) };
            let fid = target.next_fid(client);
            let (object, name) =
                (target.allocate(&mut group, 0, fid, DIRECTORY | 0o755)?, name(fid));
            target.add_to_index(object);
            let (mut parent, mut flags) = (above, flags);
            if mdt != above.mdt {
                flags |= target.add_remote_parent(object);
                parent = Object { fid: above.fid, ..target.remote_parents.object };
            }
            enter(targets, holder, &name, object)?;
            let xattrs = vec![lustre::lma(fid, flags), lustre::link(&[(above.fid, name)])];
            Ok::<_, Error>(Holder {
                directory: Directory { object, parent, spec, xattrs, entries: Vec::new() },
                group,
            })
        };
        let flags = if is_striped { lustre::STRIPED } else { 0 };
        let mut own = make(&mut self.targets, holder, mdt, &|_| name.into(), flags)?;
        let count = if is_striped { self.made.len().max(2) } else { 0 };
        let mut shards = Vec::new();
        for index in 0..count {
            let name = |fid| format!("{fid}:{index}").into_bytes();
            let mut shard =
                make(&mut self.targets, &mut own, (mdt + index) % self.made.len(), &name, flags)?;
            shard.directory.xattrs.push(lustre::lmv(true, count, index));
            shards.push(shard);
        }
        own.directory.xattrs.extend(is_striped.then(|| lustre::lmv(false, count, mdt)));
        self.open.push(Open { path, depth, own, shards, client, layout_style });
        Ok(())
    }

    fn close(&mut self, open: &Open) -> Result<()> {
        let mut write = |Holder { directory, .. }: &Holder| {
            self.targets[directory.object.mdt].write_directory(directory)
        };
        let mut parts = vec![write(&open.own)?];
        if !open.shards.is_empty() {
            parts = open.shards.iter().map(write).collect::<Result<_>>()?;
        }
        let known = Knowledge::exact(
            parts.iter().map(|it| it.size).sum(),
            parts.iter().map(|it| it.blocks).sum(),
        );
        let nlink =
            parts.iter().try_fold(2, |sum, it| Some(sum + it.nlink.checked_sub(2)?)).unwrap_or(1);
        let Directory { object, spec, .. } = open.own.directory;
        self.truth.add(&open.path, object, &InodeSpec { nlink, ..spec }, &known)
    }
}

/// Adds an entry, through an agent if the object is on another MDT.
fn enter(
    targets: &mut [Target],
    holder: &mut Holder,
    name: &[u8],
    mut object: Object,
) -> Result<()> {
    let directory = &mut holder.directory;
    if object.mdt != directory.object.mdt {
        object =
            targets[directory.object.mdt].add_agent(directory.object, &mut holder.group, object)?;
    }
    directory.entries.push((name.into(), object));
    Ok(())
}
