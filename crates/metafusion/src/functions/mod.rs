//! Small functions on paths, names, owners and sizes.

mod matching;
mod owners;
mod paths;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionContext;

pub use self::matching::Fnmatch;
pub use self::owners::Owners;
pub use self::paths::{DEPTH, directory_of};

/// All sessions share them, so that a call that was sent to a worker is known for the same.
static ALL: LazyLock<Vec<ScalarUDF>> = LazyLock::new(|| {
    let size = function("readable_size", &[DataType::Float64], DataType::Utf8, |arguments| {
        let sizes = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        let texts = sizes.as_primitive::<Float64Type>().iter().map(|it| it.map(readable_size));
        Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(texts))))
    });
    let all =
        matching::functions().into_iter().chain(owners::functions()).chain(paths::functions());
    all.chain([size]).collect()
});

pub fn register(ctx: &SessionContext) {
    ALL.iter().for_each(|function| ctx.register_udf(function.clone()));
}

/// Bytes for people to read, such as `1.5 GiB`.
pub fn readable_size(bytes: f64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let unit = (1..UNITS.len()).take_while(|&it| bytes.abs() >= 1024_f64.powi(it as i32)).count();
    format!("{:.*} {}", unit.min(1), bytes / 1024_f64.powi(unit as i32), UNITS[unit])
}

fn function(
    name: &str,
    parameters: &[DataType],
    result: DataType,
    body: impl Fn(&[ColumnarValue]) -> Result<ColumnarValue> + Send + Sync + 'static,
) -> ScalarUDF {
    create_udf(name, parameters.into(), result, Volatility::Stable, Arc::new(body))
}

fn constant(argument: &ColumnarValue) -> Result<&ScalarValue> {
    match argument {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(_) => {
            exec_err!("a pattern, a depth or a list of paths must be the same in every row")
        }
    }
}

/// The first argument, which is text.
fn texts(arguments: &[ColumnarValue]) -> Result<StringArray> {
    Ok(ColumnarValue::values_to_arrays(&arguments[..1])?[0].as_string().clone())
}
