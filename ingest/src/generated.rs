//! `DATAGEN`: made-up messages, the same ones on every run. They start with a backlog, and then trickle on.

use std::time::{Duration, Instant};

use afterimage_model::time::MILLISECOND;
use afterimage_model::{Micros, Schema, Target};
use afterimage_shop::{Config, PAGEVIEW_COLUMNS, Shape, Table, Workload, pageviews};
use afterimage_sql::{Generator, Pipeline};
use serde_json::Value;

use crate::feed::{BATCH_BYTES, Batch, Feed, Frame};
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source};

/// Ten years of nights.
const SHOP: Config = Config {
    seed: 1,
    products: 1_000,
    sellers: 50,
    categories: 20,
    shape: Shape::MySql,
    workload: Workload::Nightly { nights: 3_650 },
};
const USERS: u32 = 200;
/// The messages that are there from the start.
const BACKLOG: u64 = 10_000;
const PAUSE: Duration = Duration::from_millis(100);

/// Each with its time, its key and its value.
type Messages = Box<dyn Iterator<Item = (Micros, String, String)> + Send>;

pub(crate) struct GeneratedSource {
    messages: Messages,
    feed: Feed,
    mode: Mode,
    sent: u64,
    /// When the next message after the backlog is due.
    due: Instant,
}

/// The columns of a generator's messages.
pub(crate) fn columns(generator: Generator) -> Result<Schema, IngestError> {
    let text = match shop_table(generator) {
        Some(_) => SHOP.pipeline_sql(),
        None => format!("CREATE STREAM pageviews ({PAGEVIEW_COLUMNS}) WITH (DATAGEN = 'pageviews');"),
    };
    let pipeline =
        Pipeline::parse(&text, "".as_ref(), &|_| None).map_err(|error| IngestError::Setup(error.to_string()))?;
    let name = shop_table(generator).map_or("pageviews", Table::name);
    let schema =
        pipeline.tables.into_iter().find(|table| table.relation.name == name).map(|table| table.relation.schema);
    let schema = schema.unwrap_or_default();
    Ok(Schema { columns: schema.shown().to_vec(), key: schema.message_key() })
}

fn shop_table(generator: Generator) -> Option<Table> {
    match generator {
        Generator::Products => Some(Table::Products),
        Generator::Sellers => Some(Table::Sellers),
        Generator::Categories => Some(Table::Categories),
        Generator::PageViews => None,
    }
}

impl GeneratedSource {
    /// Products with a column `_id` come as MongoDB's do.
    pub fn open(
        generator: Generator,
        schema: &Schema,
        feed: Feed,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let messages: Messages = match shop_table(generator) {
            Some(table) => {
                let shape = if schema.find("_id").is_some() { Shape::MongoDb } else { Shape::MySql };
                let workload = if table == Table::Products { SHOP.workload } else { Workload::Load };
                let events = Config { shape, workload, ..SHOP }.events().filter(move |event| event.table == table);
                Box::new(events.map(|event| (event.time_us.cast_signed(), event.key, event.value)))
            }
            None => Box::new(
                pageviews(SHOP.seed, USERS)
                    .map(|view| (view.time_ms.cast_signed() * MILLISECOND, view.key, view.value)),
            ),
        };
        let sent: u64 = resume(progress, "sent")?;
        Ok(Self { messages: Box::new(messages.skip(sent as usize).fuse()), feed, mode, sent, due: Instant::now() })
    }
}

impl Source for GeneratedSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        let mut batch = Batch::default();
        while batch.bytes.len() < bytes.min(BATCH_BYTES) {
            if self.sent >= BACKLOG {
                if self.mode == Mode::Once || Instant::now() < self.due {
                    break;
                }
                self.due = Instant::now() + PAUSE;
            }
            let Some((time, key, value)) = self.messages.next() else { break };
            let (key, value) = (Some(batch.append(key.as_bytes())), Some(batch.append(value.as_bytes())));
            let (place, offset) = (self.sent, Some(self.sent.cast_signed()));
            batch.frames.push(Frame { key, value, time: Some(time), partition: Some(0), offset, place, problem: None });
            self.sent += 1;
        }
        if batch.frames.is_empty() {
            return Ok(if self.mode == Mode::Once { Flow::Finished } else { Flow::Idle });
        }
        let decoded = self.feed.decode(&batch, table);
        self.feed.apply(&batch, decoded, table, &|frame| format!("message {}", frame.place))?;
        Ok(Flow::Read)
    }

    fn progress(&self) -> Value {
        self.feed.progress("sent", self.sent)
    }

    /// A message does not exist before it is read.
    fn backlog(&self) -> Option<u64> {
        Some(0)
    }
}
