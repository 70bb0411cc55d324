//! The changelogs of a source, on devices here or behind workers.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use metafusion::LustreError;
use metafusion::extension::{off_runtime, open_mdts};
use metafusion_cluster::Cluster;
use metafusion_lustre::{Change, Followed, Gap, Mark, Mdts};
use tokio::sync::mpsc::Sender;

use crate::{Result, Source};

pub enum Changelogs {
    Here(Arc<Mdts>),
    Workers(Cluster, SessionContext),
}

impl Changelogs {
    pub async fn of(source: &Source, ctx: &SessionContext) -> Result<Option<Self>> {
        let ctx = ctx.clone();
        Ok(Some(match source.clone() {
            Source::Mdt { devices, osts } => {
                Self::Here(off_runtime(move || open_mdts(&ctx, &devices, &osts)).await??)
            }
            Source::Workers { addresses, .. } => {
                Self::Workers(Cluster::from_environment(&ctx, &addresses).await?, ctx)
            }
            _ => return Ok(None),
        }))
    }

    pub async fn marks(self) -> Result<Vec<Mark>> {
        Ok(match self {
            Self::Here(mdts) => off_runtime(move || mdts.marks()).await??,
            Self::Workers(cluster, ctx) => cluster.marks(&ctx).await?,
        })
    }

    pub async fn changes_since(
        self,
        marks: Vec<Mark>,
        most_records: u64,
        outlet: Sender<Change>,
    ) -> Result<Result<Followed, Gap>> {
        Ok(match self {
            Self::Here(mdts) => {
                let send = move |it| {
                    outlet.blocking_send(it).map_err(|_| LustreError::Caller("cancelled".into()))
                };
                off_runtime(move || mdts.changes_since(&marks, most_records, send)).await??
            }
            Self::Workers(cluster, ctx) => {
                cluster.changes_since(&ctx, marks, most_records, outlet).await?
            }
        })
    }
}
