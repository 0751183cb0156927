//! A web server: OpenSSL for TLS, hyper for HTTP/1.1 and HTTP/2. It runs in the trusted part, where
//! it faces untrusted clients. Read this file first, then `connection.rs` and `budget/mod.rs`.

pub mod budget;
pub mod client;
mod connection;
mod monitor;
mod paced;
pub mod proxy;
mod tls;

use std::error::Error;
use std::future::poll_fn;
use std::net::{IpAddr, TcpListener};
use std::pin::Pin;
use std::rc::Rc;
use std::task::ready;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, Request, Response, Version};
use openssl::x509::X509;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};
use tokio_openssl::SslStream;
use troika_control::ClientSettings;
use troika_runtime::tls::{Established, short_error};
use troika_runtime::{Shares, sockets, throttle};

use self::budget::{Account, MemoryBudget, Task};
use self::connection::HttpConnection;
use self::monitor::ConnectionMonitor;
pub use self::tls::{Acceptor, HostCertificates, acceptor, acceptor_for_certificates};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A handshake step costs about as much as reading this many bytes.
const HANDSHAKE_WORK_BYTES: usize = 24 * 1024;
/// The budget for a server whose handler provides none.
const BUDGET_BYTES: usize = 128 * 1024 * 1024;
/// This many connections beyond the limit get an error response. Any more are closed.
const REFUSALS_MAX: usize = 512;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Limits unsent data in the kernel, so that a slow reader's progress is visible.
const UNSENT_BYTES_MAX: u32 = 128 * 1024;

/// Handles a request from the client at an address.
pub trait Respond: Clone + 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + 'static;

    fn respond(
        self,
        request: Request<Incoming>,
        client: IpAddr,
    ) -> impl Future<Output = Response<Self::Body>>;

    /// The handler for a connection whose client was asked for a certificate. If it gave one, it has
    /// the key, and nothing else has been checked.
    #[must_use]
    fn after_asking(self, _: Option<X509>) -> Self {
        self
    }

    /// The owner is served even on a connection beyond the limit.
    fn is_owner(&self, _: &HeaderMap) -> bool {
        false
    }

    /// Called once, when the server starts.
    fn budget(&self) -> Rc<MemoryBudget> {
        MemoryBudget::new(BUDGET_BYTES)
    }
}

pub struct Port<R> {
    /// Without it, the port serves plain HTTP/1.1.
    pub tls: Option<Acceptor>,
    pub respond: R,
}

struct Server {
    clients: ClientSettings,
    budget: Rc<MemoryBudget>,
    connections: Shares,
    refusals: Shares,
}

/// Without `tls`, serves plain HTTP/1.1.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Acceptor>,
    clients: ClientSettings,
    respond: impl Respond,
) -> anyhow::Result<()> {
    let budget = respond.budget();
    serve_ports(vec![(listener, Port { tls, respond })], clients, budget).await
}

/// The ports share the limits on connections and memory.
pub async fn serve_ports<R: Respond>(
    ports: Vec<(TcpListener, Port<R>)>,
    clients: ClientSettings,
    budget: Rc<MemoryBudget>,
) -> anyhow::Result<()> {
    let connections_max = clients.connections_max.get() as usize;
    let (connections, refusals) = (Shares::new(connections_max), Shares::new(REFUSALS_MAX));
    // Connections outlast this future if it is dropped.
    spawn_local(budget.clone().run());
    let server = &Rc::new(Server { clients, budget, connections, refusals });
    let accepting = ports.into_iter().map(|(listener, port)| {
        let port = Rc::new(port);
        sockets::accept(
            listener,
            connections_max + 2 * REFUSALS_MAX,
            move |stream, address, permit| {
                let (server, port) = (server.clone(), port.clone());
                spawn_local(async move {
                    if let Err(error) = server.handle_connection(&port, stream, address.ip()).await
                    {
                        throttle::warn(format_args!("dropped client {address}: {error:#}"));
                    }
                    drop(permit);
                });
            },
        )
    });
    try_join_all(accepting).await.map(drop)
}

/// Serves one established connection, so that the fuzz targets need no sockets.
pub async fn serve_stream(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    version: Version,
    client: IpAddr,
    respond: impl Respond,
) -> anyhow::Result<()> {
    let (account, idle_timeout) =
        (Account::open(&respond.budget(), client), ClientSettings::default().idle_timeout());
    let monitor = ConnectionMonitor::new(account.clone());
    let connection =
        HttpConnection { respond, client, idle_timeout, connections_max: None, monitor };
    let serve = async {
        match version {
            Version::HTTP_2 => connection.serve_http2(stream).await,
            _ => connection.serve_http1(stream).await,
        }
    };
    run_to_end(account, serve).await
}

async fn run_to_end(
    account: Rc<Account>,
    serve: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let result = Task::new(account.clone(), serve).await;
    account.close();
    result.unwrap_or(Ok(()))
}

impl Server {
    async fn handle_connection(
        &self,
        port: &Port<impl Respond>,
        mut stream: TcpStream,
        mut client: IpAddr,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        sockets::tune(&stream, self.clients.idle_timeout());
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX).ok();
        if self.clients.proxy_protocol && sends_data(&stream, deadline).await {
            let named = timeout_at(deadline, proxy::read_client(&mut stream)).await;
            client =
                named.context("timed out").flatten().context("bad PROXY header")?.unwrap_or(client);
        }

        let account = Account::open(&self.budget, client);
        let serve =
            Box::pin(self.serve_connection(port, stream, client, account.clone(), deadline));
        run_to_end(account, serve).await
    }

    async fn serve_connection(
        &self,
        port: &Port<impl Respond>,
        stream: TcpStream,
        client: IpAddr,
        account: Rc<Account>,
        deadline: Instant,
    ) -> anyhow::Result<()> {
        let (_share, connections_max, idle_timeout) = match self.connections.try_acquire(client) {
            Some(share) => (share, None, self.clients.idle_timeout()),
            None => {
                let Some(share) = self.refusals.try_acquire(client) else {
                    self.budget.counts.borrow_mut().refused.connections += 1;
                    bail!("too many connections");
                };
                (share, Some(self.clients.connections_max.get() as usize), REFUSAL_TIMEOUT)
            }
        };
        if !sends_data(&stream, deadline).await {
            return Ok(());
        }
        let (respond, client) = (port.respond.clone(), client.to_canonical());
        let begin = |respond| {
            let monitor = ConnectionMonitor::new(account.clone());
            HttpConnection { respond, client, idle_timeout, connections_max, monitor }
        };
        let Some(tls) = &port.tls else {
            return Box::pin(begin(respond).serve_http1(stream)).await;
        };

        let mut stream = SslStream::new(tls.new_session()?, stream)?;
        let handshake = poll_fn(|context| {
            ready!(account.poll_turn_to_read(context));
            account.add_work(HANDSHAKE_WORK_BYTES);
            account.record_activity();
            Pin::new(&mut stream).poll_accept(context)
        });
        let handshake = timeout_at(deadline, handshake).await;
        handshake.context("no TLS handshake")?.map_err(short_error).context("bad TLS handshake")?;
        let connection = begin(match stream.ssl().verify_mode().is_empty() {
            true => respond,
            false => respond.after_asking(stream.ssl().peer_certificate()),
        });
        match stream.ssl().selected_alpn_protocol() {
            Some(b"h2") => Box::pin(connection.serve_http2(Established::from(stream))).await,
            _ => Box::pin(connection.serve_http1(Established::from(stream))).await,
        }
    }
}

/// Load balancers connect and disconnect to probe the port, which is not an error.
async fn sends_data(stream: &TcpStream, deadline: Instant) -> bool {
    matches!(timeout_at(deadline, stream.peek(&mut [0])).await, Ok(Ok(1)))
}
