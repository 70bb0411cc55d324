//! `metafusion diff`.

use clap::{Args, ValueEnum};
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::prelude::{DataFrame, SessionContext, ident};
use indicatif::ProgressBar;
use metafusion_index::{Store, growth};

use crate::Result;
use crate::output::{self, Format};

const LISTED: [&str; 8] =
    ["path", "change", "old_path", "type", "uid", "size_delta", "inode_delta", "changed_columns"];

#[derive(Args)]
pub struct Arguments {
    store: String,
    /// The older version [default: the one before the newest]
    a: Option<u64>,
    /// The newer version [default: the newest]
    b: Option<u64>,

    /// Print what grew, summed by these, and not each file
    #[arg(long, value_enum, value_delimiter = ',')]
    by: Vec<Key>,

    /// Cut directories to this many components
    #[arg(long, value_name = "N", default_value_t = 2, requires = "by")]
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Key {
    Dir,
    Owner,
}

impl Arguments {
    pub async fn run(self, ctx: SessionContext, format: Format, bar: ProgressBar) -> Result<()> {
        let changes =
            ctx.read_table(Store::open(&ctx, &self.store)?.diff(self.a, self.b).await?)?;
        let rows = match self.by.is_empty() {
            true => metafusion::extension::sorted(changes.select_columns(&LISTED)?).await?,
            false => self.sums(changes)?.execute_stream().await?,
        };
        output::print(rows, &ctx, format, bar).await
    }

    fn sums(&self, changes: DataFrame) -> Result<DataFrame> {
        let rows = growth(changes, self.depth)?;
        let keys = [(Key::Dir, "dir"), (Key::Owner, "uid")]
            .into_iter()
            .filter(|it| self.by.contains(&it.0));
        let keys: Vec<_> = keys.map(|it| ident(it.1)).collect();
        let amounts = rows.schema().fields()[2..]
            .iter()
            .map(|it| sum(ident(it.name())).alias(it.name()))
            .collect();
        let order = [ident("bytes").sort(false, false)]
            .into_iter()
            .chain(keys.iter().map(|it| it.clone().sort(true, false)));
        let rows = if keys.len() == 1 { rows.aggregate(keys.clone(), amounts)? } else { rows };
        Ok(rows.sort(order.collect())?)
    }
}
