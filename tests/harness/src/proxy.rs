//! An HTTP proxy in front of an S3 server, which counts requests and treats each as it is told.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{PATIENCE, Port};

const BUFFER_BYTES: usize = 256 << 10;
const SLOW_DOWN: &str =
    "HTTP/1.1 503 Slow Down\r\nContent-Length: 36\r\n\r\n<Error><Code>SlowDown</Code></Error>";

const BARE_404: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub size: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum Treatment {
    /// Sends the request on after `delay`, and the reply back at this pace if one is given.
    Pass { delay: Duration, bytes_per_second: Option<f64> },
    /// Reads the whole request, and answers 503.
    SlowDown,
    /// Likewise, with a 404 that is not the server's.
    NotFound,
    /// The server does the work, and the client gets a closed connection.
    LoseReply,
    /// The client gets the reply's head and half of what came with it, and a closed connection.
    Truncate,
    /// The client gets a closed connection, and the server gets the request this much later.
    Late(Duration),
}

pub const PASS: Treatment = Treatment::Pass { delay: Duration::ZERO, bytes_per_second: None };

/// Of all proxies, since a late request outlives the broker that sent it.
static LATE_REQUESTS: AtomicU64 = AtomicU64::new(0);

type Rule = Box<dyn FnMut(&Request) -> Treatment + Send>;

struct Shared {
    rule: Mutex<Rule>,
    puts: AtomicU64,
    gets: AtomicU64,
}

pub struct Proxy {
    pub port: Port,
    shared: Arc<Shared>,
}

impl Proxy {
    pub async fn start(server: &Port) -> Self {
        let (port, server, (puts, gets)) =
            (Port::reserve(), server.to_string(), Default::default());
        let shared = Arc::new(Shared { rule: Mutex::new(Box::new(|_| PASS)), puts, gets });
        let (listener, serving) =
            (TcpListener::bind(port.to_string()).await.unwrap(), shared.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server.clone(), serving.clone()));
            }
        });
        Self { port, shared }
    }

    pub fn set_rule(&self, rule: impl FnMut(&Request) -> Treatment + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// How many have yet to reach their server.
    pub fn late_requests() -> u64 {
        LATE_REQUESTS.load(Ordering::Relaxed)
    }

    /// The requests so far that S3 bills as PUTs (lists and multipart steps too), and as GETs.
    pub fn counts(&self) -> (u64, u64) {
        (self.shared.puts.load(Ordering::Relaxed), self.shared.gets.load(Ordering::Relaxed))
    }
}

async fn carry(client: TcpStream, server: String, shared: Arc<Shared>) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let (treatments, treated) = mpsc::unbounded_channel();
    tokio::select! {
        result = requests(from_client, to_server, &shared, treatments) => result,
        result = replies(from_server, to_client, treated) => result,
    }
}

async fn requests(
    client: OwnedReadHalf,
    mut server: OwnedWriteHalf,
    shared: &Shared,
    treatments: mpsc::UnboundedSender<Treatment>,
) -> io::Result<()> {
    let mut client = BufReader::with_capacity(BUFFER_BYTES, client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if client.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let mut words = head.split(' ').map(str::to_owned);
        let size = head
            .lines()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let request = Request {
            method: words.next().unwrap(),
            target: words.next().unwrap(),
            size: size.unwrap_or(0),
        };
        match request.method.as_str() {
            "POST" if request.target.contains("?delete") => 0,
            "GET" if !request.target.contains("list-type") => {
                shared.gets.fetch_add(1, Ordering::Relaxed)
            }
            "GET" | "PUT" | "POST" => shared.puts.fetch_add(1, Ordering::Relaxed),
            _ => 0,
        };
        let treatment = shared.rule.lock()(&request);
        let mut body = (&mut client).take(request.size);
        match treatment {
            Treatment::SlowDown | Treatment::NotFound => {
                io::copy_buf(&mut body, &mut io::sink()).await?;
            }
            Treatment::Pass { delay, .. } => sleep(delay).await,
            Treatment::LoseReply | Treatment::Truncate => {}
            Treatment::Late(delay) => {
                let mut whole = head.into_bytes();
                body.read_to_end(&mut whole).await?;
                LATE_REQUESTS.fetch_add(1, Ordering::Relaxed);
                let address = server.peer_addr()?;
                tokio::spawn(async move {
                    let _ = deliver_late(whole, address, delay).await;
                    LATE_REQUESTS.fetch_sub(1, Ordering::Relaxed);
                });
                return Ok(());
            }
        }
        let _ = treatments.send(treatment);
        if !matches!(treatment, Treatment::SlowDown | Treatment::NotFound) {
            server.write_all(head.as_bytes()).await?;
            io::copy_buf(&mut body, &mut server).await?;
        }
    }
}

async fn deliver_late(request: Vec<u8>, server: SocketAddr, delay: Duration) -> io::Result<u8> {
    sleep(delay).await;
    let mut server = TcpStream::connect(server).await?;
    server.write_all(&request).await?;
    timeout(PATIENCE, server.read_u8()).await?
}

/// A client sends its next request only after the whole reply, so bytes belong to the latest one.
async fn replies(
    mut server: OwnedReadHalf,
    mut client: OwnedWriteHalf,
    mut treated: mpsc::UnboundedReceiver<Treatment>,
) -> io::Result<()> {
    let (mut buffer, mut treatment, mut due) = (vec![0; BUFFER_BYTES], PASS, None);
    loop {
        tokio::select! {
            biased;
            Some(next) = treated.recv() => {
                (treatment, due) = (next, None);
                match treatment {
                    Treatment::SlowDown => client.write_all(SLOW_DOWN.as_bytes()).await?,
                    Treatment::NotFound => client.write_all(BARE_404.as_bytes()).await?,
                    _ => {}
                }
            }
            size = server.read(&mut buffer) => {
                if let (Ok(size), Treatment::Truncate) = (&size, treatment) {
                    let head = buffer[..*size].windows(4).position(|it| it == b"\r\n\r\n");
                    return client.write_all(&buffer[..size.midpoint(head.map_or(0, |at| at + 4))]).await;
                }
                let (size @ 1.., Treatment::Pass { bytes_per_second, .. }) = (size?, treatment) else { return Ok(()) };
                if let Some(rate) = bytes_per_second {
                    let due = due.get_or_insert_with(Instant::now);
                    *due += Duration::from_secs_f64(size as f64 / rate);
                    sleep_until(*due).await;
                }
                client.write_all(&buffer[..size]).await?;
            }
        }
    }
}
