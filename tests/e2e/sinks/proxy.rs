//! Loopback proxies that fail on request, between a sink and a real server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memchr::memmem;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::servers::variable;

pub struct Proxy {
    pub address: SocketAddr,
    pub faults: Arc<Faults>,
}

#[derive(Default)]
pub struct Faults {
    /// Cuts every connection.
    pub is_down: AtomicBool,
    /// How many of the next writes land, and lose their reply.
    pub lost_replies: AtomicUsize,
    /// How many of the next bulks get a 429 as a whole, and for every other document.
    pub busy_bulks: AtomicUsize,
    pub busy_items: AtomicUsize,
    /// The requests that wrote something.
    pub writes: AtomicUsize,
    /// The last `Authorization` header.
    pub login: Mutex<String>,
}

impl Proxy {
    /// In front of a binary protocol, whose writes hold the bytes `mark`.
    pub fn of_bytes(server: &str, mark: &'static [u8]) -> Self {
        let server: SocketAddr = server.parse().unwrap();
        Self::listen(move |client, faults| relay(&client, server, mark, faults))
    }

    pub fn of_elasticsearch() -> Self {
        let server = reqwest::blocking::Client::new();
        Self::listen(move |client, faults| serve_http(&client, |request| answer(request, &server, faults)))
    }

    fn listen(serve: impl Fn(TcpStream, &Faults) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), faults: Arc::default() };
        let faults = Arc::clone(&proxy.faults);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (serve, faults) = (serve.clone(), Arc::clone(&faults));
                std::thread::spawn(move || client.set_nodelay(true).and_then(|()| serve(client, &faults)));
            }
        });
        proxy
    }
}

fn take_one(count: &AtomicUsize) -> bool {
    count.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}

fn relay(client: &TcpStream, server: SocketAddr, mark: &[u8], faults: &Faults) -> io::Result<()> {
    let (upstream, is_doomed) = (TcpStream::connect(server)?, AtomicBool::new(false));
    upstream.set_nodelay(true)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream, passes: &dyn Fn(&mut [u8]) -> bool| {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if faults.is_down.load(Relaxed)
                || !passes(&mut buffer[..length])
                || to.write_all(&buffer[..length]).is_err()
            {
                break;
            }
        }
        [from, to].iter().for_each(|side| _ = side.shutdown(Shutdown::Both));
    };
    // A Kafka broker tells its clients where to connect next.
    let spell = |at: SocketAddr| [at.ip().to_string().as_bytes(), &u32::from(at.port()).to_be_bytes()].concat();
    let (its_address, our_address) = (spell(server), spell(client.local_addr()?));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pump(&upstream, client, &|reply| {
                while let Some(at) = memmem::find(reply, &its_address) {
                    reply[at..at + our_address.len()].copy_from_slice(&our_address);
                }
                !is_doomed.load(Relaxed)
            });
        });
        pump(client, &upstream, &|request| {
            if memmem::find(request, mark).is_some() {
                faults.writes.fetch_add(1, Relaxed);
                is_doomed.fetch_or(take_one(&faults.lost_replies), Relaxed);
            }
            true
        });
    });
    Ok(())
}

pub struct Request {
    method: String,
    pub path: String,
    login: String,
    pub body: Vec<u8>,
}

/// Answers a client's requests, until `answer` gives none.
pub fn serve_http(mut client: &TcpStream, answer: impl Fn(Request) -> Option<(u16, Vec<u8>)>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    loop {
        let (status, body) = answer(read_request(&mut reader)?).ok_or(io::ErrorKind::BrokenPipe)?;
        let head = format!("HTTP/1.1 {status} .\r\nContent-Length: {}\r\n\r\n", body.len());
        client.write_all(&[head.as_bytes(), &body].concat())?;
    }
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Request> {
    let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(str::to_owned);
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    if header("content-encoding") == Some("gzip") {
        body = io::read_to_string(flate2::read::GzDecoder::new(&body[..]))?.into_bytes();
    }
    let login = header("authorization").unwrap_or_default().to_owned();
    Ok(Request { method: words.next().unwrap(), path: words.next().unwrap(), login, body })
}

/// `None` cuts the connection.
fn answer(request: Request, server: &reqwest::blocking::Client, faults: &Faults) -> Option<(u16, Vec<u8>)> {
    let forward = |body: Vec<u8>| {
        let url = format!("{}{}", variable("ELASTICSEARCH_URL"), request.path);
        let sent = server.request(request.method.parse().unwrap(), url).header("content-type", "application/json");
        let reply = sent.body(body).send().ok()?;
        Some((reply.status().as_u16(), reply.bytes().ok()?.to_vec()))
    };
    faults.login.lock().clone_from(&request.login);
    let busy = json!({"status": 429, "error": {"type": "rejected_execution_exception", "reason": "the queue is full"}});
    if faults.is_down.load(Relaxed) {
        return None;
    } else if !request.path.contains("/_bulk") {
        return forward(request.body.clone());
    } else if take_one(&faults.busy_bulks) {
        return Some((429, busy.to_string().into_bytes()));
    }
    faults.writes.fetch_add(1, Relaxed);
    if !take_one(&faults.busy_items) {
        return forward(request.body.clone()).filter(|_| !take_one(&faults.lost_replies));
    }
    let (mut lines, mut items) = (request.body.split_inclusive(|&byte| byte == b'\n'), Vec::new());
    while let Some(action) = lines.next() {
        let document = if action.starts_with(br#"{"delete""#) { None } else { lines.next() };
        items.push([action, document.unwrap_or_default()].concat());
    }
    let (_, reply) = forward(items.iter().step_by(2).flatten().copied().collect())?;
    let taken = serde_json::from_slice::<Value>(&reply).unwrap()["items"].take();
    let outcome = |at: usize| if at.is_multiple_of(2) { taken[at / 2].clone() } else { json!({"index": busy}) };
    Some((200, json!({"items": (0..items.len()).map(outcome).collect::<Value>()}).to_string().into_bytes()))
}
