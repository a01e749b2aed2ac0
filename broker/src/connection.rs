//! A client's connection. One half reads and admits requests while earlier ones wait; the other
//! finishes them, and replies in order.

mod read;
mod write;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use alluvion_config::Listener;
use alluvion_runtime::Stream;
use alluvion_security::quota::Quota;
use anyhow::Context;
use metrics::counter;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    Broker,
    api::{self, Reply},
    connection_counts::Counted,
    session::Session,
};
use read::Reader;

/// From connecting until the end of the TLS handshake, and of the login.
const LOG_IN_WITHIN: Duration = Duration::from_secs(30);
/// A client is cut off if it takes nothing of a reply for this long, or if a request comes this
/// much later than it would at the slowest pace.
const STALL: Duration = Duration::from_secs(30);
/// A client is cut off after only this long if it holds memory that others wait for and moves less than a step.
const STALL_UNDER_PRESSURE: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_secs(1);
const STEP_BYTES: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 4 << 10;
/// Closing a socket with unread input resets it, which can destroy replies on their way.
const LINGER: Duration = Duration::from_millis(500);

pub(crate) async fn accept(
    broker: Arc<Broker>,
    mut socket: Box<dyn alluvion_runtime::Listener>,
    listener: Arc<Listener>,
) {
    let mut stopping = broker.state.stopping.subscribe();
    loop {
        let accepted = tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => return,
            accepted = socket.accept() => accepted,
        };
        match accepted {
            Ok((stream, client)) => {
                let settings = broker.controller.settings();
                let place = Counted::new(&broker.state.connections, &settings, client);
                match place.and_then(|place| Ok((place, delay_for(&broker, client)?))) {
                    Ok((place, delay)) => {
                        let session = Session::new(client, listener.clone(), &broker.budget);
                        session.pace.lock().muted_until += delay;
                        broker.runtime.spawn(serve(broker.clone(), stream, session.into(), place));
                    }
                    Err(limit) => {
                        counter!("alluvion_refused_connections_total").increment(1);
                        if broker.access.may_log() {
                            tracing::warn!(%client, limit, "refused a connection");
                        }
                    }
                }
                let rate = Quota::new(settings.max_connection_rate.into(), ());
                let wait = broker.state.meter.lock().charge(rate, 1.0, Instant::now());
                if !wait.is_zero() {
                    sleep(wait).await;
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// How long a connection waits for its address's quota. As in Kafka, one that would wait long is refused.
fn delay_for(broker: &Broker, client: SocketAddr) -> Result<Duration, &'static str> {
    let quota = broker.controller.image().security.quotas.of_address(client.ip().to_canonical());
    let Some(quota) = quota else { return Ok(Duration::ZERO) };
    let (mut meter, now) = (broker.state.meter.lock(), Instant::now());
    let delay = meter.charge(quota, 1.0, now);
    if delay > MAX_DELAY {
        meter.charge(quota, -1.0, now);
        return Err("connection_creation_rate");
    }
    Ok(delay)
}

/// Starts TLS, if the listener has it. Without SASL, that also settles who the client is.
async fn greet(
    broker: &Broker,
    stream: Box<dyn Stream>,
    session: &Session,
) -> Option<Box<dyn Stream>> {
    let (stream, subject) = match broker.access.authentication.acceptors.get(&session.listener.name)
    {
        None => (stream, None),
        Some(acceptor) => match Box::pin(acceptor.get().accept(stream)).await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Anything else is a client that went away, as health checks do.
                if error.kind() == io::ErrorKind::InvalidData {
                    session.note_refused_login("TLS", None, &error.to_string());
                }
                return None;
            }
        },
    };
    if session.listener.mechanisms.is_empty() {
        let mapping = &broker.access.authentication.mapping;
        let Some(user) =
            subject.as_ref().map_or(Some("ANONYMOUS".to_owned()), |it| mapping.user(it))
        else {
            session.note_refused_login(
                "TLS",
                subject.as_deref(),
                "no rule of ssl.principal.mapping.rules matches",
            );
            return None;
        };
        session.user.get_or_init(|| user);
    }
    Some(stream)
}

async fn serve(
    broker: Arc<Broker>,
    stream: Box<dyn Stream>,
    session: Arc<Session>,
    _place: Counted,
) {
    let login_deadline = Instant::now() + LOG_IN_WITHIN;
    let Ok(Some(stream)) = timeout_at(login_deadline, greet(&broker, stream, &session)).await
    else {
        return;
    };
    let mut stopping = broker.state.stopping.subscribe();
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    let (replies, queue) = mpsc::unbounded_channel();
    let written = Box::pin(write::replies(broker.clone(), writer, queue, session.clone()));
    let written = broker.runtime.start(written);
    tokio::select! {
        biased;
        _ = stopping.wait_for(|stopping| *stopping) => {}
        () = session.order.closed() => {}
        result = admit_requests(&broker, &session, &mut reader, replies, login_deadline) => match result {
            Err(error) if !error.is::<io::Error>() && broker.access.may_log() => {
                let (client, user) = (session.client, session.user.get());
                tracing::warn!(%client, user, error = ?format!("{error:#}"), "closing a connection after a bad request");
            }
            _ => {}
        },
    }
    session.order.close();
    let written = written.await;
    broker.close_share_sessions_of(session.client).await;
    if written.is_ok() {
        let _ = timeout(LINGER, tokio::io::copy_buf(&mut reader, &mut tokio::io::sink())).await;
    }
}

/// May be dropped at any point where it waits: a request is admitted whole or not at all.
async fn admit_requests(
    broker: &Arc<Broker>,
    session: &Arc<Session>,
    reader: &mut Reader,
    replies: mpsc::UnboundedSender<Reply>,
    login_deadline: Instant,
) -> anyhow::Result<()> {
    loop {
        let next = async {
            await_request(broker, session, reader).await?;
            // Boxed, so that an idle connection does not carry it.
            Box::pin(async {
                let (frame, memory) = read::frame(broker, session, reader).await?;
                api::admit(broker.clone(), session.clone(), frame, memory).await
            })
            .await
        };
        let reply = match session.user.get() {
            Some(_) => next.await?,
            None => timeout_at(login_deadline, next).await.context("no login within 30 s")??,
        };
        session.pace.lock().unanswered += 1;
        if replies.send(reply).is_err() || session.order.is_closed() {
            return Ok(());
        }
    }
}

/// Waits for a request's first byte, and for the end of any throttling.
async fn await_request(broker: &Broker, session: &Session, reader: &mut Reader) -> io::Result<()> {
    let max_idle = broker.controller.settings().max_idle;
    let mut idle_since = Instant::now();
    while timeout_at(idle_since + max_idle, reader.fill_buf()).await.is_err() {
        let pace = *session.pace.lock();
        idle_since = if pace.unanswered > 0 { Instant::now() } else { pace.answered };
        if idle_since.elapsed() >= max_idle {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    let muted_until = session.pace.lock().muted_until;
    if muted_until > Instant::now() && !reader.buffer().is_empty() {
        sleep_until(muted_until).await;
    }
    Ok(())
}
