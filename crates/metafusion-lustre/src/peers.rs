//! A file system whose targets are on several servers.
//!
//! Each server scans its own MDTs. It asks its [`Peers`] for the directories that a path crosses,
//! for the sizes of objects, and for the few other blocks of their MDTs that it needs. A [`Host`] answers.

use std::io;
use std::path::PathBuf;

use crate::ost::Osts;
use crate::target::{Kind, Volume, open_files};
use crate::{
    Answer, BoxError, Device, Error, Mdts, ObjectId, ObjectStat, Options, Question, Result,
    SequenceRange,
};

/// Above the longest read that a scan makes.
const MAX_READ_BYTES: usize = 64 << 20;

/// Where an MDT is.
pub enum Whereabouts {
    /// At a path on this server.
    Here(PathBuf),
    /// Behind [`Host::read`] on another.
    Elsewhere(Box<dyn Device>),
}

/// The way to all the targets of a file system.
pub trait Peers: std::fmt::Debug + Send + Sync {
    /// Finds the MDT that is shown under a name.
    fn mdt(&self, name: &str) -> Result<Whereabouts, BoxError>;

    /// What [`Host::answer`] gives for each question, which comes with the index of its MDT.
    fn ask(&self, questions: Vec<(u32, Question)>) -> Result<Vec<Answer>, BoxError>;

    /// The indexes of the OSTs, ascending.
    fn osts(&self) -> Vec<u32>;

    /// What [`Host::objects`] gives for each object, which comes with the index of its OST.
    fn objects(&self, objects: &[(u32, ObjectId)]) -> Result<Vec<Option<ObjectStat>>, BoxError>;
}

/// A host has applied the journal already.
pub(crate) struct Remote(pub Box<dyn Device>);

impl Device for Remote {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_at(buffer, offset)
    }

    fn is_ahead_of_journal(&self) -> bool {
        true
    }

    fn is_remote(&self) -> bool {
        true
    }
}

/// A target that a [`Host`] has.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub struct Offer {
    pub path: String,
    /// Such as `alpha-MDT0001`.
    pub target: String,
    pub filesystem: String,
    pub is_mdt: bool,
    pub index: u32,
    pub uuid: [u8; 16],
    pub bytes: u64,
}

/// The targets of one server, open for one query.
pub struct Host {
    /// One MDT in each.
    mdts: Vec<Mdts>,
    osts: Osts,
    options: Options,
}

impl Host {
    /// Opens block devices or image files, read-only. Either list may be empty.
    pub fn open(mdts: &[PathBuf], osts: &[PathBuf], options: Options) -> Result<Self> {
        let open_mdts = || Volume::open_all(Kind::Mdt, open_files(mdts, &options)?, &options);
        Ok(Self {
            mdts: if mdts.is_empty() {
                Vec::new()
            } else {
                open_mdts()?.into_iter().map(|it| Mdts::of(vec![it], options.clone())).collect()
            },
            osts: if osts.is_empty() { Osts::default() } else { Osts::open(osts, &options)? },
            options,
        })
    }

    /// What it has.
    pub fn offers(&self) -> Vec<Offer> {
        let offer = |volume: &Volume| Offer {
            path: volume.device.to_string(),
            target: volume.name.to_string(),
            filesystem: volume.name.filesystem.clone(),
            is_mdt: volume.name.kind == Kind::Mdt,
            index: volume.name.index,
            uuid: volume.fs.superblock().uuid,
            bytes: volume.fs.device_size(),
        };
        self.mdts.iter().map(|it| &**it.at(0)).chain(&self.osts.volumes).map(offer).collect()
    }

    fn mdt(&self, index: u32) -> Result<&Mdts> {
        self.mdts
            .iter()
            .find(|it| it.at(0).name.index == index)
            .ok_or(Error::NotServed("MDT", index))
    }

    /// What its MDTs know of whose FIDs are whose.
    pub fn ranges(&self) -> Result<Vec<SequenceRange>> {
        Ok(self.mdts.iter().map(|it| it.at(0).ranges()).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Searches one of its MDTs.
    pub fn answer(&self, question: Question) -> Result<Answer> {
        self.mdt(question.mdt)?.answer(question)
    }

    /// Some bytes of the MDT with an index.
    pub fn read(&self, index: u32, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mdt = self.mdt(index)?.at(0);
        if len > MAX_READ_BYTES || offset.saturating_add(len as u64) > mdt.fs.device_size() {
            return Err(Error::Caller(
                format!("{}: cannot read {len} bytes at {offset}", mdt.device).into(),
            ));
        }
        mdt.fs.read_device(offset, len).map_err(|cause| mdt.failure(cause))
    }

    /// The size and times of each object that exists. Each comes with the index of its OST.
    pub fn objects(&self, objects: &[(u32, ObjectId)]) -> Result<Vec<Option<ObjectStat>>> {
        let (mut wanted, mut stats) =
            (vec![Vec::new(); self.osts.volumes.len()], vec![None; objects.len()]);
        for (place, &(index, id)) in objects.iter().enumerate() {
            wanted[self.osts.position_of(index).ok_or(Error::NotServed("OST", index))?]
                .push((id, place));
        }
        self.osts.stats(&self.options, wanted, &mut stats).map(|_| stats)
    }
}
