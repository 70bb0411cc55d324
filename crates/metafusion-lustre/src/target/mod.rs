//! The devices: what each is, how they fit together, and the indexes that they hold.

mod fld;
mod iam;
mod identity;
mod landmarks;
mod mdt;
mod object_index;
mod set;

pub(crate) use landmarks::Landmarks;
pub(crate) use mdt::Mdt;
pub(crate) use set::Home;
pub use set::{Mdts, Options};
