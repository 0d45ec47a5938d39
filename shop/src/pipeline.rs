//! The pipeline file that reads a shop's files.

use crate::{Config, Shape, Table};

const JOINED_COLUMNS: &str = "s.name AS seller,
  s.country AS seller_country,
  s.tier AS seller_tier,
  s.commission,
  c.name AS category,
  c.department";

impl Config {
    /// The three source tables, and `catalog`: every product column with its seller and category.
    pub fn pipeline_sql(&self) -> String {
        let sources = Table::ALL.map(|table| self.source_sql(table)).join("\n");
        let names = Table::Products.columns().iter().map(|column| column.name);
        let product_columns: String =
            [self.shape.key_column()].into_iter().chain(names).map(|name| format!("  p.{name},\n")).collect();
        format!(
            "{sources}
CREATE TABLE catalog AS SELECT
{product_columns}  {JOINED_COLUMNS}
FROM products p
LEFT JOIN sellers s ON p.seller_id = s.id
LEFT JOIN categories c ON p.category_id = c.id;
"
        )
    }

    fn source_sql(&self, table: Table) -> String {
        let (name, shape) = (table.name(), self.shape_of(table));
        let key = shape.key_column();
        let (key_type, decimals) = match shape {
            Shape::MySql => ("BIGINT", ", DECIMAL_HANDLING = 'string'"),
            Shape::MongoDb => ("STRING", ""),
        };
        let columns: String =
            table.columns().iter().map(|column| format!(",\n  {} {}", column.name, column.kind.sql_type())).collect();
        let ignored = if table == Table::Products { ", IGNORE_CHANGES = 'synced_at'" } else { "" };
        format!(
            "CREATE TABLE {name} (
  {key} {key_type} PRIMARY KEY{columns}
) WITH (FILE = '{name}-*.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON'{decimals},
        ACTOR = 'updated_by'{ignored});
"
        )
    }
}
