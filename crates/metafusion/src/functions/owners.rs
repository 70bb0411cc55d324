//! The names that this machine has for ids.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Int64Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF};
use metafusion_schema::text::escape;
use parking_lot::Mutex;

use super::function;

/// Which of the system's databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Owners {
    Users,
    Groups,
}

/// Each look-up may ask a directory server.
type Names = HashMap<(Owners, u32), Option<Arc<str>>>;
static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

impl Owners {
    /// Users, and then groups.
    pub const BOTH: [Self; 2] = [Self::Users, Self::Groups];

    /// The columns of `files` with an id and with a name. The function that names an id is called as
    /// the second is.
    pub const fn columns(self) -> [&'static str; 2] {
        match self {
            Self::Users => ["uid", "user_name"],
            Self::Groups => ["gid", "group_name"],
        }
    }

    /// The name of an id, if it has one.
    pub fn name(self, id: i64) -> Option<Arc<str>> {
        let id = id.try_into().ok()?;
        let look_up = || match self {
            Self::Users => Some(escape(uzers::get_user_by_uid(id)?.name().as_bytes()).into()),
            Self::Groups => Some(escape(uzers::get_group_by_gid(id)?.name().as_bytes()).into()),
        };
        NAMES.lock().entry((self, id)).or_insert_with(look_up).clone()
    }

    /// The id of a name, or of a number as text.
    pub fn id(self, name: &str) -> Option<u32> {
        let by_name = match self {
            Self::Users => uzers::get_user_by_name(name).map(|it| it.uid()),
            Self::Groups => uzers::get_group_by_name(name).map(|it| it.gid()),
        };
        by_name.or(name.parse().ok())
    }

    /// The SQL function that names ids. `names` gives those of a batch.
    pub fn function(
        self,
        names: impl Fn(&Int64Array) -> Result<StringArray> + Send + Sync + 'static,
    ) -> ScalarUDF {
        function(self.columns()[1], &[DataType::Int64], DataType::Utf8, move |arguments| {
            let ids = ColumnarValue::values_to_arrays(arguments)?.remove(0);
            Ok(ColumnarValue::Array(Arc::new(names(ids.as_primitive())?)))
        })
    }
}

pub fn functions() -> [ScalarUDF; 2] {
    Owners::BOTH.map(|owners| {
        owners.function(move |ids| Ok(ids.iter().map(|id| owners.name(id?)).collect()))
    })
}
