//! `lustre_fid2path` and `lustre_path2fid`.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use metafusion_lustre::{fid2path, path2fid, paths_type};
use parking_lot::Mutex;

use super::{Devices, Opened};
use crate::arguments::texts;
use crate::{Settings, to_datafusion};

pub fn both(pool: &Arc<dyn MemoryPool>) -> [ScalarUDF; 2] {
    let latest = Arc::default();
    [Direction::FidToPath, Direction::PathToFid].map(|direction| {
        let signature = Signature::user_defined(Volatility::Volatile);
        let (pool, latest) = (Arc::clone(pool), Arc::clone(&latest));
        PathFunction { direction, signature, pool, latest, query: None }.into()
    })
}

/// The FID and the devices, if `expr` is a call of `lustre_fid2path`.
pub fn fid2path_arguments<'a>(
    expr: &'a Expr,
    config: &ConfigOptions,
) -> Option<(&'a Expr, Devices)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match (call.func.inner().downcast_ref::<PathFunction>()?.direction, &call.args[..]) {
        (Direction::FidToPath, [fid, Expr::Literal(devices, _)]) => {
            Some((fid, Devices::new(texts(devices)?)))
        }
        (Direction::FidToPath, [fid]) => match Settings::of(config).default_mdts? {
            DefaultMdts::Here(paths) => Some((fid, Devices::new(paths))),
            DefaultMdts::Elsewhere(_) => None,
        },
        _ => None,
    }
}

/// Which of the two functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    FidToPath,
    PathToFid,
}

/// Answers both functions for one query, and blocks.
pub type LookUp = Arc<dyn Fn(Direction, &StringArray) -> Result<ArrayRef> + Send + Sync>;

/// MDTs that are not on this machine.
pub trait LookUps: std::fmt::Debug + Send + Sync {
    /// Opens them for a query, and blocks.
    fn open(&self, config: &Arc<ConfigOptions>) -> Result<LookUp>;
}

/// What the functions read if a call names no devices.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum DefaultMdts {
    Here(Vec<PathBuf>),
    Elsewhere(Arc<dyn LookUps>),
}

impl Opened {
    pub fn into_look_up(self) -> LookUp {
        Arc::new(move |direction, texts| {
            let output = match direction {
                Direction::FidToPath => {
                    fid2path(&self.mdts, texts.iter()).map(|it| Arc::new(it) as _)
                }
                Direction::PathToFid => {
                    path2fid(&self.mdts, texts.iter()).map(|it| Arc::new(it) as _)
                }
            };
            output.map_err(to_datafusion).and_then(|it| self.findings.raise().map(|()| it))
        })
    }
}

/// The calls and batches of one query share the open devices, and the directories already read.
/// No later query sees them.
struct Query {
    started: Option<DateTime<Utc>>,
    /// By their devices, of which those elsewhere have none.
    open: Mutex<HashMap<Option<Vec<PathBuf>>, LookUp>>,
}

#[derive(Clone)]
struct PathFunction {
    direction: Direction,
    signature: Signature,
    pool: Arc<dyn MemoryPool>,
    latest: Arc<Mutex<Weak<Query>>>,
    /// The planner gives each query a copy with this set.
    query: Option<Arc<Query>>,
}

impl PathFunction {
    fn identity(&self) -> (Direction, Option<Option<DateTime<Utc>>>) {
        (self.direction, self.query.as_ref().map(|it| it.started))
    }

    fn mdts(&self, devices: Option<&ColumnarValue>, config: &ConfigOptions) -> Result<DefaultMdts> {
        let (mdts, problem) = match devices {
            None => {
                (Settings::of(config).default_mdts, "the source has no MDTs, so name the devices")
            }
            Some(devices) => {
                let paths = if let ColumnarValue::Scalar(it) = devices { texts(it) } else { None };
                let mdts =
                    paths.map(|it| DefaultMdts::Here(it.into_iter().map(Into::into).collect()));
                (mdts, "the devices must be a constant path or a list of them")
            }
        };
        mdts.ok_or_else(|| exec_datafusion_err!("{}: {problem}", self.name()))
    }

    fn open(&self, mdts: DefaultMdts, config: &Arc<ConfigOptions>) -> Result<LookUp> {
        let key = if let DefaultMdts::Here(paths) = &mdts { Some(paths.clone()) } else { None };
        let open = || match mdts {
            DefaultMdts::Here(paths) => {
                Ok(Devices::new(paths).open(config, Some(&self.pool))?.into_look_up())
            }
            DefaultMdts::Elsewhere(mdts) => mdts.open(config),
        };
        let Some(query) = &self.query else { return open() };
        match query.open.lock().entry(key) {
            Entry::Occupied(opened) => Ok(Arc::clone(opened.get())),
            Entry::Vacant(unopened) => Ok(Arc::clone(unopened.insert(open()?))),
        }
    }
}

impl ScalarUDFImpl for PathFunction {
    fn name(&self) -> &str {
        match self.direction {
            Direction::FidToPath => "lustre_fid2path",
            Direction::PathToFid => "lustre_path2fid",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [_] => Ok(vec![DataType::Utf8]),
            [_, devices] => Ok(vec![DataType::Utf8, devices.clone()]),
            _ => plan_err!("{} takes a text, and a device or a list of them", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.direction {
            Direction::FidToPath => paths_type(),
            Direction::PathToFid => DataType::Utf8,
        })
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        // A prepared statement comes here again each time that it is run.
        let started = context.query_execution_start_time();
        let is_this = |query: &Arc<Query>| query.started == started;
        if self.query.as_ref().is_some_and(is_this)
            || !matches!(args[..], [_] | [_, Expr::Literal(..)])
        {
            return Ok(ExprSimplifyResult::Original(args));
        }
        let mut latest = self.latest.lock();
        let query = latest.upgrade().filter(|it| is_this(it) && started.is_some());
        let query = query.unwrap_or_else(|| Query { started, open: Mutex::default() }.into());
        *latest = Arc::downgrade(&query);
        // A constant call is answered in planning, but not while a statement is only prepared.
        let volatility = started.map_or(Volatility::Volatile, |_| Volatility::Stable);
        let signature = Signature::user_defined(volatility);
        let for_query = ScalarUDF::from(Self { signature, query: Some(query), ..self.clone() });
        Ok(ExprSimplifyResult::Simplified(for_query.call(args)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (input, config) = (&args.args[0], &args.config_options);
        let look_up = self.open(self.mdts(args.args.get(1), config)?, config)?;
        let is_constant = matches!(input, ColumnarValue::Scalar(_));
        let input = input.to_array(if is_constant { 1 } else { args.number_rows })?;
        let output = look_up(self.direction, input.as_string())?;
        Ok(if is_constant {
            ScalarValue::try_from_array(&output, 0)?.into()
        } else {
            output.into()
        })
    }
}

impl PartialEq for PathFunction {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for PathFunction {}

impl Hash for PathFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl std::fmt::Debug for PathFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
