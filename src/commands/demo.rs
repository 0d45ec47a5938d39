//! `afterimage demo`: a generated shop through the real pipeline, with no server.

use afterimage_engine::Mode;
use afterimage_model::time;
use afterimage_query::{Format, Service};
use afterimage_shop::{Config, Shape, Workload, round_start_ms};
use futures::TryStreamExt;
use tokio::runtime::Runtime;

use super::run::capture;
use super::sql::print;
use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};
use crate::{pipeline_file, signals};

/// Not the default store, which a real pipeline will want for itself.
const DEMO_STORE: &str = "afterimage-demo";
const NIGHTS: u32 = 14;
const SHOP: Config = Config {
    seed: 1,
    products: 1_000,
    sellers: 50,
    categories: 20,
    shape: Shape::MongoDb,
    workload: Workload::Nightly { nights: NIGHTS },
};

#[derive(clap::Args)]
#[group(id = "demo")]
pub struct Args {
    /// Exit after the example queries, instead of serving
    #[arg(long, env = "AFTERIMAGE_ONCE", value_parser = clap::builder::FalseyValueParser::new())]
    once: bool,
    #[command(flatten)]
    serve: super::serve::Args,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let data = globals.data.clone().unwrap_or_else(|| DEMO_STORE.to_owned());
    let globals = &Globals { data: Some(data.clone()), ..globals.clone() };
    let (store, input) = (globals.store()?, tempfile::tempdir()?);
    let mut pipeline = pipeline_file::load(&SHOP.write(input.path())?)?;
    if let Some(snapshot) = store.snapshot()?
        && !snapshot.catalog().relations.is_empty()
        && !pipeline.bind(snapshot.catalog()).is_ok_and(|binding| binding.catalog == **snapshot.catalog())
    {
        return Err(WrongCall::new(format!("{data} holds another pipeline; give the demo a store of its own")).into());
    }

    eprintln!(
        "A shop resends its {} products on each of {NIGHTS} nights; about a tenth have changed.\n",
        SHOP.products
    );
    let outcome = capture(pipeline, &store, globals, Mode::Once, &*signals::stop_flag()?)?;
    if outcome != Outcome::Done {
        return Ok(outcome);
    }
    Runtime::new()?.block_on(show_queries(&globals.query_service()?))?;
    eprintln!("\nAsk your own: afterimage sql --data {data}");
    if args.once { Ok(outcome) } else { super::serve::run(&args.serve, globals) }
}

async fn show_queries(service: &Service) -> anyhow::Result<()> {
    let busiest =
        "SELECT _id FROM changes('products') WHERE _column = 'price' GROUP BY _id ORDER BY count(*) DESC, _id LIMIT 1";
    let line: Vec<_> = service.query(busiest, &[]).await?.encode(Format::Json).try_collect().await?;
    let product: serde_json::Value = serde_json::from_slice(&line.concat())?;
    let id = product["_id"].as_str().unwrap_or_default();
    let midway = time::format(round_start_ms(NIGHTS / 2).cast_signed() * time::MILLISECOND);
    let queries = [
        format!(
            "-- Who changed this price, and when?\nSELECT _at, _actor, _old, _new FROM changes('catalog')\n\
             WHERE _id = '{id}' AND _column = 'price' ORDER BY _at;"
        ),
        format!(
            "-- What did shoppers see a week in?\nSELECT title, price, stock, seller, category\n\
             FROM catalog FOR SYSTEM_TIME AS OF TIMESTAMP '{midway}'\nWHERE _id = '{id}';"
        ),
    ];
    for query in queries {
        println!("\n{query}");
        print(service, &query, Format::Table).await?;
    }
    Ok(())
}
