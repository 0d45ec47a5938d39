//! The column-versioned Parquet store of afterimage.
