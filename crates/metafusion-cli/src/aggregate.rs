//! `metafusion aggregate`.

use chrono::{DateTime, Utc};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use datafusion::common::plan_datafusion_err;
use metafusion::sketch::Kind;
use metafusion::{AgeBands, AgeBy, Aggregate};

use crate::arguments::parse_time;
use crate::export::Target;
use crate::session::Session;
use crate::source::Source;
use crate::{Result, output};

#[derive(Args)]
#[command(mut_group("origin", |group| group.required(true)))]
pub struct Arguments {
    /// Write the index to this .parquet, .csv, .json or .ndjson file [default: print it]
    #[arg(short, long, value_name = "FILE")]
    output: Option<Target>,

    #[command(flatten)]
    settings: Settings,

    /// Also write files and bytes by directory, owner and age to this file
    #[arg(long, value_name = "FILE")]
    ages: Option<Target>,

    /// The ages at which the bands meet
    #[arg(long, value_name = "DAYS", requires = "ages", value_delimiter = ',', default_values_t = AgeBands::DEFAULT_DAYS)]
    age_bands: Vec<u32>,

    /// The time that gives a file its age
    #[arg(long, value_name = "TIME", requires = "ages", value_enum, default_value_t)]
    age_by: Time,

    #[command(flatten)]
    source: Source,
}

/// What shapes an aggregate index.
#[derive(Args)]
pub struct Settings {
    /// The sketch behind the quantiles; exact holds every value in memory
    #[arg(long, default_value = "dd")]
    #[arg(value_parser = PossibleValuesParser::new(Kind::ALL.map(Kind::name)).try_map(|name| name.parse::<Kind>()))]
    pub sketch: Kind,

    /// Give a row to directories of up to this many components
    #[arg(long, value_name = "N", default_value_t = Aggregate::DEFAULT_MAX_DEPTH)]
    pub max_depth: usize,

    /// The time from which ages are measured [default: the last midnight UTC]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub as_of: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Time {
    /// The later of atime and mtime
    #[default]
    LastUse,
    Atime,
    Mtime,
    Ctime,
}

impl Settings {
    pub fn aggregate(&self) -> Aggregate {
        let aggregate = Aggregate::default().sketch(self.sketch).max_depth(self.max_depth);
        self.as_of.into_iter().fold(aggregate, Aggregate::as_of)
    }
}

impl Arguments {
    pub fn run(self, session: &mut Session) -> Result<()> {
        self.source.register(session.context())?;
        let mut aggregate = self.settings.aggregate();
        if let Some(ages) = &self.ages {
            if self.output.as_ref().is_some_and(|output| output.path() == ages.path()) {
                return Err(plan_datafusion_err!("--ages and --output name the same file").into());
            }
            let by =
                [AgeBy::LastUse, AgeBy::Atime, AgeBy::Mtime, AgeBy::Ctime][self.age_by as usize];
            aggregate = aggregate.ages(AgeBands::new(by, self.age_bands)?);
        }
        let (index, ages) = (
            self.output.map(Target::draft).transpose()?,
            self.ages.map(Target::draft).transpose()?,
        );
        let format = session.format;
        session.perform(async move |ctx, bar| {
            let tables = aggregate.scan(ctx.table("files").await?).await?;
            if let Some((draft, rows)) = ages.as_ref().zip(tables.ages) {
                draft.write(rows).await?;
            }
            match &index {
                Some(draft) => draft.write(tables.index).await?,
                None => {
                    // Printing ends early if the reader has seen enough.
                    ages.into_iter().try_for_each(|draft| draft.publish())?;
                    return output::print(tables.index, format, bar).await;
                }
            }
            index.into_iter().chain(ages).try_for_each(|draft| draft.publish())
        })
    }
}
