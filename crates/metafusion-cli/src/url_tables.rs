//! Lets a query name a file as a table, as in `FROM 'sizes.csv'`.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

/// DataFusion would also look for a file with the name of each table function that a query calls.
/// That slows a look-up, and fails it if there is such a file and it cannot be read.
#[derive(Debug)]
struct Files {
    factory: DynamicListTableFactory,
    functions: HashSet<String>,
}

#[async_trait]
impl UrlTableFactory for Files {
    async fn try_new(&self, url: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if self.functions.contains(url) { Ok(None) } else { self.factory.try_new(url).await }
    }
}

/// The table functions must have been registered.
pub fn enable(ctx: &SessionContext) {
    let factory = DynamicListTableFactory::default();
    factory.session_store().with_state(ctx.state_weak_ref());
    let state = ctx.state_ref();
    let mut state = state.write();
    let files = Files { factory, functions: state.table_functions().keys().cloned().collect() };
    let catalogs = DynamicFileCatalog::new(Arc::clone(state.catalog_list()), Arc::new(files));
    state.register_catalog_list(Arc::new(catalogs));
}
