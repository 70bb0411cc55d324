//! Which worker serves each target.

use std::path::PathBuf;

use datafusion::error::Result;
use metafusion_lustre::Offer;
use serde::{Deserialize, Serialize};

use crate::error::refused;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub worker: usize,
    /// What the column `device` shows: its path, after the worker's address if another MDT has it too.
    pub name: String,
    pub offer: Offer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    pub addresses: Vec<String>,
    pub targets: Vec<Target>,
}

impl Topology {
    /// A target that is offered twice, as by a failover pair, goes to the first of its workers.
    pub fn new(addresses: Vec<String>, offers: Vec<Vec<Offer>>) -> Result<Self> {
        let mut targets = Vec::<Target>::new();
        let offers = offers
            .into_iter()
            .enumerate()
            .flat_map(|(worker, it)| it.into_iter().map(move |it| (worker, it)));
        for (worker, offer) in offers {
            let is_foreign = |it: &&Target| {
                it.offer.filesystem != offer.filesystem
                    || it.offer.target == offer.target && it.offer.uuid != offer.uuid
            };
            if let Some(other) = targets.iter().find(is_foreign) {
                return Err(refused(format!(
                    "{} on worker {} is from another file system than {} on worker {}",
                    offer.target, addresses[worker], other.offer.target, addresses[other.worker]
                )));
            }
            if targets.iter().all(|it| it.offer.target != offer.target) {
                let is_taken = targets.iter().any(|it| it.name == offer.path);
                let name = if is_taken {
                    format!("{}:{}", addresses[worker], offer.path)
                } else {
                    offer.path.clone()
                };
                targets.push(Target { worker, name, offer });
            }
        }
        Ok(Self { addresses, targets })
    }

    pub fn mdts(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|it| it.offer.is_mdt)
    }

    pub fn osts(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|it| !it.offer.is_mdt)
    }
}

/// The names under which some targets are opened.
pub fn names_of<'a>(targets: impl Iterator<Item = &'a Target>) -> Vec<PathBuf> {
    targets.map(|it| it.name.clone().into()).collect()
}

/// The workers of some targets, each once.
pub fn workers_of<'a>(targets: impl Iterator<Item = &'a Target>) -> Vec<usize> {
    let mut workers: Vec<_> = targets.map(|it| it.worker).collect();
    workers.dedup();
    workers
}
