//! Writes a shop's input files and pipeline to a folder, for `bench/`.

use std::path::PathBuf;

use afterimage_shop::{Config, Shape, Workload};
use clap::{Parser, ValueEnum};

/// Writes a shop's input files and pipeline to a folder.
#[derive(Parser)]
struct Arguments {
    folder: PathBuf,
    #[arg(long, default_value = "nightly")]
    workload: WorkloadName,
    #[arg(long, default_value = "mysql")]
    shape: ShapeName,
    #[arg(long, default_value_t = Config::default().products)]
    products: u32,
    /// For the nightly workload. The load counts as the first.
    #[arg(long, default_value_t = 10)]
    nights: u32,
    #[arg(long, default_value_t = Config::default().seed)]
    seed: u64,
}

#[derive(Clone, ValueEnum)]
enum WorkloadName {
    Load,
    Nightly,
    Sale,
    FanOut,
}

#[derive(Clone, ValueEnum)]
enum ShapeName {
    Mysql,
    Mongodb,
}

fn main() -> std::io::Result<()> {
    let Arguments { folder, workload, shape, products, nights, seed } = Arguments::parse();
    let workload = match workload {
        WorkloadName::Load => Workload::Load,
        WorkloadName::Nightly => Workload::Nightly { nights },
        WorkloadName::Sale => Workload::Sale,
        WorkloadName::FanOut => Workload::FanOut,
    };
    let shape = match shape {
        ShapeName::Mysql => Shape::MySql,
        ShapeName::Mongodb => Shape::MongoDb,
    };
    let pipeline = Config { seed, products, shape, workload, ..Config::default() }.write(&folder)?;
    println!("{}", pipeline.display());
    Ok(())
}
