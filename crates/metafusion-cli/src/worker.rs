//! `metafusion worker`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use datafusion::prelude::SessionContext;
use metafusion_cluster::{Credentials, Worker};
use metafusion_index::Roots;

use crate::Result;
use crate::output::tell;

const HELP: &str = "\
The token that every request needs is in METAFUSION_TOKEN. METAFUSION_TLS_CA names the certificate of
the authority that signed those of the workers.

Example:
  metafusion worker --listen 0.0.0.0:7900 --tls-cert mds1.pem --tls-key mds1.key --mdt /dev/mapper/mdt1";

#[derive(Args)]
#[command(after_help = HELP, group(ArgGroup::new("devices").required(true).multiple(true)))]
pub struct Arguments {
    /// Where to listen. Off loopback it needs TLS
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,

    /// MDT devices or images
    #[arg(long, value_name = "DEV", num_args = 1.., group = "devices")]
    mdt: Vec<PathBuf>,

    /// OST devices or images
    #[arg(long, value_name = "DEV", num_args = 1.., group = "devices")]
    ost: Vec<PathBuf>,

    /// Folders on shared storage, below which it reads listings, GUFI indexes and stores
    #[arg(long, value_name = "DIR", num_args = 1.., group = "devices")]
    root: Vec<PathBuf>,

    /// This worker's certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// How many scans may run at once
    #[arg(long, value_name = "N", default_value_t = Worker::DEFAULT_MAX_SCANS, value_parser = clap::value_parser!(u16).range(1..))]
    max_scans: u16,
}

impl Arguments {
    pub async fn run(self, ctx: SessionContext) -> Result<()> {
        let mut worker = Worker::new(&ctx, Credentials::from_environment()?)
            .shared_storage(Roots::new(&self.root)?)
            .mdts(self.mdt)
            .osts(self.ost)
            .max_scans(self.max_scans);
        if let Some((certificate, key)) = self.tls_cert.zip(self.tls_key) {
            worker = worker.tls(&certificate, &key)?;
        }
        let (address, serving) = worker.listen(&self.listen)?;
        tell(format_args!("listening on {address}"));
        Ok(serving.await?)
    }
}
