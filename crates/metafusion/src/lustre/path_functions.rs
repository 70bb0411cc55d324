//! `lustre_fid2path` and `lustre_path2fid`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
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
use crate::to_datafusion;

pub fn both(pool: &Arc<dyn MemoryPool>) -> [ScalarUDF; 2] {
    [Direction::FidToPath, Direction::PathToFid].map(|direction| {
        let signature = Signature::user_defined(Volatility::Stable);
        PathFunction { direction, signature, pool: Arc::clone(pool), query: None }.into()
    })
}

/// The FID and the devices, if `expr` is a call of `lustre_fid2path`.
pub fn fid2path_arguments(expr: &Expr) -> Option<(&Expr, Devices)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match (call.func.inner().downcast_ref::<PathFunction>()?.direction, &call.args[..]) {
        (Direction::FidToPath, [fid, Expr::Literal(devices, _)]) => {
            Some((fid, Devices::new(texts(devices)?)))
        }
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Direction {
    FidToPath,
    PathToFid,
}

#[derive(Clone)]
struct PathFunction {
    direction: Direction,
    signature: Signature,
    pool: Arc<dyn MemoryPool>,
    /// The planner gives each query a copy with this set. Its batches then share the open
    /// devices and the directories already read, and no later query sees them.
    query: Option<Arc<Mutex<Option<Arc<Opened>>>>>,
}

impl PathFunction {
    fn open(&self, devices: &ScalarValue, config: &ConfigOptions) -> Result<Arc<Opened>> {
        let paths = texts(devices).ok_or_else(|| self.bad_devices())?;
        let devices = Devices::new(paths);
        let open = || devices.open(config, Some(&self.pool)).map(Arc::new);
        let Some(query) = &self.query else { return open() };
        match &mut *query.lock() {
            Some(opened) => Ok(Arc::clone(opened)),
            unopened => Ok(Arc::clone(unopened.insert(open()?))),
        }
    }

    fn bad_devices(&self) -> datafusion::error::DataFusionError {
        exec_datafusion_err!(
            "{}: the devices must be a constant path or a list of them",
            self.name()
        )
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

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if self.query.is_some() || !matches!(args[..], [_, Expr::Literal(..)]) {
            return Ok(ExprSimplifyResult::Original(args));
        }
        let for_query = ScalarUDF::from(Self { query: Some(Arc::default()), ..self.clone() });
        Ok(ExprSimplifyResult::Simplified(for_query.call(args)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [input, ColumnarValue::Scalar(devices)] = &args.args[..] else {
            return Err(self.bad_devices());
        };
        let opened = self.open(devices, &args.config_options)?;
        let is_constant = matches!(input, ColumnarValue::Scalar(_));
        let input = input.to_array(if is_constant { 1 } else { args.number_rows })?;
        let texts = input.as_string::<i32>().iter();
        let output: ArrayRef = match self.direction {
            Direction::FidToPath => Arc::new(fid2path(&opened.mdts, texts).map_err(to_datafusion)?),
            Direction::PathToFid => Arc::new(path2fid(&opened.mdts, texts).map_err(to_datafusion)?),
        };
        opened.findings.raise()?;
        Ok(if is_constant {
            ScalarValue::try_from_array(&output, 0)?.into()
        } else {
            output.into()
        })
    }
}

impl PartialEq for PathFunction {
    fn eq(&self, other: &Self) -> bool {
        self.direction == other.direction && self.query.is_some() == other.query.is_some()
    }
}

impl Eq for PathFunction {}

impl Hash for PathFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.direction, self.query.is_some()).hash(state);
    }
}

impl std::fmt::Debug for PathFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
