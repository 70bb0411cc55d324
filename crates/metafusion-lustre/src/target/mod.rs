//! The devices: what each is, how they fit together, and the indexes that they hold.

mod fld;
mod iam;
mod identity;
mod landmarks;
mod mdt;
mod object_index;
mod set;
mod volume;

pub use self::fld::SequenceRange;
pub(crate) use identity::{Kind, TargetName};
pub(crate) use landmarks::Landmarks;
pub(crate) use mdt::Mdt;
pub(crate) use set::Home;
pub use set::{Mdts, Options};
pub(crate) use volume::{FIRST_HEX_SEQUENCE, Volume, open_files};
