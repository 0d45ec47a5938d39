//! `afterimage demo`: a generated shop through the real pipeline, with no server.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use afterimage_engine::Mode;
use afterimage_model::{Micros, time};
use afterimage_query::{Format, Service};
use afterimage_shop::{Config, Shape, Workload, round_start_ms};
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::runtime::Runtime;

use super::sql::print;
use crate::capture::capture;
use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};
use crate::serving::Serving;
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
    serving: Serving,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let data = globals.data.clone().unwrap_or_else(|| DEMO_STORE.to_owned());
    let globals = &Globals { data: Some(data.clone()), ..globals.clone() };
    let (store, input) = (globals.store()?, tempfile::tempdir()?);
    let (file, stop) = (SHOP.write(input.path())?, signals::stop_flag()?);
    let mut pipeline = pipeline_file::load(&file, globals)?;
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
    let outcome = capture(pipeline, &store, globals, Mode::Once, &stop, || Ok(()))?;
    if outcome != Outcome::Done {
        return Ok(outcome);
    }
    let product = Runtime::new()?.block_on(show_queries(&globals.query_service()?))?;
    eprintln!("\nAsk your own: afterimage sql --data {data}");
    if args.once {
        return Ok(outcome);
    }

    let server = args.serving.beside_ingest(globals)?;
    if let Some(page) = server.page() {
        eprintln!(
            "\nThe shop goes on, a night a minute, until Ctrl-C. Watch it at\n{page}/#table=catalog&key={product}\n"
        );
    }
    let statuses = store.snapshot()?.map(|snapshot| snapshot.checkpoint().status.clone()).unwrap_or_default();
    let read_through = statuses.values().filter_map(|status| status.complete_through).max().unwrap_or(0);
    std::thread::scope(|scope| {
        let shop = scope.spawn(|| go_on(input.path(), read_through, &stop));
        let outcome = pipeline_file::load(&file, globals)
            .and_then(|again| capture(again, &store, globals, Mode::Tail, &stop, || Ok(())));
        stop.store(true, Ordering::Relaxed);
        shop.join().expect("the shop does not panic")?;
        outcome
    })
}

/// Writes the shop's events after a time, slowly, and keeps only the last two nights on disk.
fn go_on(folder: &Path, after: Micros, stop: &AtomicBool) -> std::io::Result<()> {
    const A_YEAR: Config = Config { workload: Workload::Nightly { nights: 365 }, ..SHOP };
    let pause = Duration::from_secs(60) / SHOP.products;
    let path = |night: u32| folder.join(format!("products-after-{after}-{night:04}.jsonl"));
    // The store has times to the millisecond.
    let later = A_YEAR.events().skip_while(|event| event.time_us.cast_signed() < after + time::MILLISECOND);
    for (night, events) in &later.take_while(|_| !stop.load(Ordering::Relaxed)).chunk_by(|event| event.round) {
        _ = std::fs::remove_file(path(night.saturating_sub(2)));
        let mut file = File::create(path(night))?;
        for event in events {
            file.write_all((event.value + "\n").as_bytes())?;
            std::thread::sleep(pause);
        }
    }
    Ok(())
}

/// Gives the product that they are about.
async fn show_queries(service: &Service) -> anyhow::Result<String> {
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
    Ok(id.to_owned())
}
