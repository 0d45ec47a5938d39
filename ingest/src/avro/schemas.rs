//! The schemas that messages were written with. The registry is asked on a thread of its own, so that its outage
//! holds up only this source: a batch is decoded once all its schemas are here.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use afterimage_avro::{Kind, Node, NodeId, Registry, RegistryError, Schema, unframe};
use afterimage_sql::{KeyFormat, Settings, SourceSpec};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::decoder::Message;
use crate::json::Hint;
use crate::{IngestError, Mode};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long `--once` tries a registry that it has never reached, whose address is probably wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the registry's word holds that it has no schema of some id.
const MISS_LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Writer {
    pub schema: Schema,
    /// One for each node.
    hints: Vec<Hint>,
    /// Equal for equal schemas, whatever their ids.
    pub fingerprint: u64,
    /// The subject's newest schema when this one was met.
    pub newest: Option<Arc<Writer>>,
}

/// The schemas of one source.
pub(crate) struct Catalog {
    pub keys: Option<Side>,
    pub values: Option<Side>,
    settings: Settings,
    subject: Option<String>,
    state: Mutex<State>,
}

/// Where the schemas of keys, or of values, come from.
#[derive(Clone)]
pub(crate) enum Side {
    File(Arc<Writer>),
    Registry { is_value: bool },
}

/// A schema's id, and whether it is a value's.
type Wanted = (u32, bool);

#[derive(Default)]
struct State {
    known: HashMap<Wanted, Arc<Writer>>,
    /// Why there is no such schema, and since when that is known.
    missing: HashMap<Wanted, (String, Instant)>,
    asking_since: Option<Instant>,
    /// The last answer of [`Catalog::has_all`] was no.
    is_awaited: bool,
    has_answered: bool,
    trouble: Option<RegistryError>,
}

impl Writer {
    pub fn new(schema: Schema, newest: Option<Arc<Writer>>) -> Arc<Self> {
        let described = format!("{schema:?} {:?}", newest.as_ref().map(|newest| newest.fingerprint));
        let hints = schema.nodes.iter().map(hint_of).collect();
        Arc::new(Self { schema, hints, fingerprint: xxhash_rust::xxh3::xxh3_64(described.as_bytes()), newest })
    }

    pub fn from_file(path: &Path) -> Result<Arc<Self>, IngestError> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|cause| IngestError::File { path: name.clone(), cause })?;
        let schema = Schema::parse(&encoding_rs::UTF_8.decode(&bytes).0, &[]);
        Ok(Self::new(schema.map_err(|why| IngestError::Setup(format!("{name} is no Avro schema: {why}")))?, None))
    }

    #[inline]
    pub fn hint(&self, id: NodeId) -> &Hint {
        &self.hints[id.0]
    }
}

/// A logical type that is unknown, or is on the wrong type, is ignored, as Avro has it.
fn hint_of(node: &Node) -> Hint {
    match (node.logical.trim_start_matches("local-"), &node.kind) {
        ("decimal", Kind::Bytes | Kind::Fixed(_)) => Hint::Decimal { scale: node.scale },
        ("date", Kind::Int) => Hint::Date,
        ("time-millis", Kind::Int) => Hint::Time { digits: 3 },
        ("time-micros", Kind::Long) => Hint::Time { digits: 6 },
        ("timestamp-millis", Kind::Long) => Hint::Instant { digits: 3 },
        ("timestamp-micros", Kind::Long) => Hint::Instant { digits: 6 },
        ("timestamp-nanos", Kind::Long) => Hint::Instant { digits: 9 },
        _ => Hint::named(&node.connect_name, node.scale).unwrap_or(Hint::Plain),
    }
}

impl Catalog {
    /// `None` for a source that has no Avro.
    pub fn of(spec: &SourceSpec) -> Result<Option<Arc<Self>>, IngestError> {
        let side = |file: Option<&Path>, is_value| {
            file.map_or(Ok(Side::Registry { is_value }), |path| Writer::from_file(path).map(Side::File))
        };
        let spelling = &spec.spelling;
        let has_avro_keys = spelling.key_format == KeyFormat::Avro;
        let keys = has_avro_keys.then(|| side(spelling.key_schema.as_deref(), false)).transpose()?;
        let values = spec.format.is_avro().then(|| side(spelling.value_schema.as_deref(), true)).transpose()?;
        let (settings, subject) = (spec.settings.clone(), spelling.value_subject.clone());
        let has_avro = keys.is_some() || values.is_some();
        Ok(has_avro.then(|| Arc::new(Self { keys, values, settings, subject, state: Mutex::default() })))
    }

    /// Whether the messages can be decoded now. If not, their schemas are on the way.
    pub fn has_all<'a>(
        self: &Arc<Self>,
        messages: impl Iterator<Item = Message<'a>>,
        mode: Mode,
    ) -> Result<bool, IngestError> {
        let (mut wanted, mut last) = (BTreeSet::new(), [None; 2]);
        for message in messages {
            for (side, bytes) in [(&self.keys, message.key), (&self.values, message.value)] {
                if let (&Some(Side::Registry { is_value }), Some((id, _))) = (side, bytes.and_then(unframe))
                    && last[usize::from(is_value)].replace(id) != Some(id)
                {
                    wanted.insert((id, is_value));
                }
            }
        }
        let mut state = self.state.lock();
        let is_hopeless = |since: Instant| mode == Mode::Once && since.elapsed() > FIRST_CONTACT_TIMEOUT;
        match &state.trouble {
            Some(RegistryError::Unreachable(_))
                if state.has_answered || !state.asking_since.is_some_and(is_hopeless) => {}
            Some(error) => return Err(IngestError::Setup(error.to_string())),
            None => {}
        }
        if !state.is_awaited {
            state.missing.retain(|_, (_, since)| since.elapsed() < MISS_LIFETIME);
        }
        wanted.retain(|wanted| !state.known.contains_key(wanted) && !state.missing.contains_key(wanted));
        if state.asking_since.is_none() && !wanted.is_empty() {
            state.asking_since = Some(Instant::now());
            let (catalog, settings) = (Arc::downgrade(self), self.settings.clone());
            std::thread::spawn(move || ask(&catalog, &settings, wanted));
        }
        state.is_awaited = state.asking_since.is_some();
        Ok(!state.is_awaited)
    }

    /// Waits for one message's schemas, but not through an outage.
    pub fn fetch(self: &Arc<Self>, message: Message<'_>) -> Result<(), String> {
        while !self.has_all([message].into_iter(), Mode::Once).map_err(|error| error.to_string())? {
            self.state.lock().trouble.as_ref().map_or(Ok(()), |error| Err(error.to_string()))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn writer(&self, wanted @ (id, _): Wanted) -> Result<Arc<Writer>, String> {
        let state = self.state.lock();
        let reason = || state.missing.get(&wanted).map_or_else(|| unknown(id), |(reason, _)| reason.clone());
        state.known.get(&wanted).cloned().ok_or_else(reason)
    }

    fn look_up(&self, registry: &Registry, (id, is_value): Wanted) -> Result<Arc<Writer>, RegistryError> {
        let schema = registry.schema(id)?.ok_or_else(|| RegistryError::Unusable(unknown(id)))?;
        let newest = match self.subject.as_ref().filter(|_| is_value).map(|subject| registry.latest(subject)) {
            Some(Err(RegistryError::Unusable(_))) | None => None,
            Some(newest) => newest?,
        };
        Ok(Writer::new(schema, newest.map(|newest| Writer::new(newest, None))))
    }
}

fn unknown(id: u32) -> String {
    format!("the registry has no schema {id}; is 'schema.registry.url' the producer's?")
}

/// Goes on until it has every answer or a refusal, or the source is gone.
fn ask(catalog: &Weak<Catalog>, settings: &Settings, mut wanted: BTreeSet<Wanted>) {
    let (registry, mut warned_at) = (Registry::new(settings), None::<Instant>);
    while let Some((catalog, &next)) = catalog.upgrade().zip(wanted.first()) {
        let answer = registry.as_ref().map_err(Clone::clone).and_then(|registry| catalog.look_up(registry, next));
        let mut state = catalog.state.lock();
        match answer {
            Ok(writer) => _ = state.known.insert(next, writer),
            Err(RegistryError::Unusable(reason)) => _ = state.missing.insert(next, (reason, Instant::now())),
            Err(error @ RegistryError::Refused(_)) => return state.trouble = Some(error),
            Err(error @ RegistryError::Unreachable(_)) => {
                if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                    warned_at = Some(Instant::now());
                    tracing::warn!("waiting: {error}");
                }
                state.trouble = Some(error);
                drop(state);
                std::thread::sleep(RETRY_INTERVAL);
                continue;
            }
        }
        wanted.remove(&next);
        (state.has_answered, state.trouble) = (true, None);
        state.asking_since.take_if(|_| wanted.is_empty());
    }
}

/// One decoder's own copy of what it makes of each schema, so that no record takes a lock.
pub(crate) struct BySchema<T> {
    catalog: Arc<Catalog>,
    side: Side,
    made: Vec<T>,
    places: HashMap<u32, usize>,
    /// The last id, and its place in `made`.
    last: Option<(u32, usize)>,
}

impl<T> BySchema<T> {
    pub fn new(catalog: &Arc<Catalog>, side: &Side) -> Self {
        Self { catalog: Arc::clone(catalog), side: side.clone(), made: Vec::new(), places: HashMap::new(), last: None }
    }

    /// What `make` has made of the message's schema, and the message's value.
    #[inline]
    pub fn open<'a>(
        &mut self,
        message: &'a [u8],
        make: impl FnOnce(Arc<Writer>) -> Result<T, String>,
    ) -> Result<(&mut T, &'a [u8]), String> {
        let (id, value) = match self.side {
            Side::File(_) => (0, message),
            Side::Registry { .. } => unframe(message).ok_or(
                "it does not start with a zero byte and a schema's id; for Avro without these, name its schema file",
            )?,
        };
        let known =
            self.last.filter(|(last, _)| *last == id).map(|(_, at)| at).or_else(|| self.places.get(&id).copied());
        let at = match known {
            Some(at) => at,
            None => {
                self.made.push(make(match &self.side {
                    Side::File(writer) => Arc::clone(writer),
                    Side::Registry { is_value } => self.catalog.writer((id, *is_value))?,
                })?);
                *self.places.entry(id).or_insert(self.made.len() - 1)
            }
        };
        self.last = Some((id, at));
        Ok((&mut self.made[at], value))
    }

    /// What the last [`BySchema::open`] that succeeded gave.
    #[inline]
    pub fn last(&self) -> &T {
        &self.made[self.last.map_or(0, |(_, at)| at)]
    }
}

impl<T> Clone for BySchema<T> {
    fn clone(&self) -> Self {
        Self::new(&self.catalog, &self.side)
    }
}
