//! What to generate.

use crate::Table;

/// The size, shape and story of a shop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    pub seed: u64,
    pub products: u32,
    /// Seller 1 holds a third of all products.
    pub sellers: u32,
    pub categories: u32,
    /// The database that products come from. Sellers and categories always come from MySQL.
    pub shape: Shape,
    pub workload: Workload,
}

/// Which Debezium connector an event looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// `after` is an object, and the key is `id`.
    MySql,
    /// `after` is an extended JSON document inside a string, and the key is `_id`.
    MongoDb,
}

/// What happens after the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// Nothing.
    Load,
    /// Every product is resent each night with a new `synced_at`, and one in ten has one to three fields changed.
    /// The load counts as the first night.
    Nightly { nights: u32 },
    /// Every product's price changes.
    Sale,
    /// Seller 1 is renamed.
    FanOut,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 1,
            products: 200_000,
            sellers: 5_000,
            categories: 400,
            shape: Shape::MySql,
            workload: Workload::Nightly { nights: 10 },
        }
    }
}

impl Config {
    pub(crate) fn rows(&self, table: Table) -> u32 {
        match table {
            Table::Products => self.products,
            Table::Sellers => self.sellers,
            Table::Categories => self.categories,
        }
    }

    pub(crate) fn shape_of(&self, table: Table) -> Shape {
        if table == Table::Products { self.shape } else { Shape::MySql }
    }
}

impl Shape {
    /// The name of the primary key.
    pub fn key_column(self) -> &'static str {
        match self {
            Self::MySql => "id",
            Self::MongoDb => "_id",
        }
    }
}
