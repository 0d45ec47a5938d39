//! Shows DataFusion a commit's tables as the schemas `public` and `system`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::common::Result;

use crate::form::Form;
use crate::scan::Provider;
use crate::view::View;
use crate::{refusals, system};

pub const CATALOG: &str = "afterimage";
pub const PUBLIC: &str = "public";

pub fn catalogs(view: &View) -> Result<Arc<dyn CatalogProviderList>> {
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(PUBLIC, Arc::new(Public(view.clone())))?;
    catalog.register_schema("system", Arc::new(System(view.clone())))?;
    let catalogs = MemoryCatalogProviderList::new();
    catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Ok(Arc::new(catalogs))
}

#[derive(Debug)]
struct Public(View);

#[async_trait]
impl SchemaProvider for Public {
    fn table_names(&self) -> Vec<String> {
        self.0.relations().iter().map(|relation| relation.name.clone()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Ok(relation) = self.0.find(name) else { return Ok(None) };
        Ok(Some(Arc::new(Provider::new(&self.0, relation, Form::Present))))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.find(name).is_ok()
    }
}

#[derive(Debug)]
struct System(View);

#[async_trait]
impl SchemaProvider for System {
    fn table_names(&self) -> Vec<String> {
        vec!["rejects".to_owned(), "status".to_owned()]
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(match name {
            "rejects" => Some(refusals::added_to(
                Provider::new(&self.0, afterimage_history::rejects_relation(), Form::Rejects),
                &self.0,
            )?),
            "status" => Some(system::status(&self.0)?),
            _ => None,
        })
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|known| known == name)
    }
}
