//! A web server: OpenSSL for TLS, hyper for HTTP/1.1 and HTTP/2.

pub mod budget;
pub mod client;
mod conversation;
mod paced;
pub mod proxy;
mod tls;
mod watch;

use std::error::Error;
use std::future::poll_fn;
use std::net::{IpAddr, TcpListener};
use std::pin::Pin;
use std::rc::Rc;
use std::task::ready;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, Request, Response, Version};
use openssl::ssl::{Ssl, SslAcceptor};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};
use tokio_openssl::SslStream;
use troika_control::Clients;
use troika_runtime::tls::{Established, brief};
use troika_runtime::{Shares, sockets, throttle};

use self::budget::{Account, MemoryBudget, Task};
use self::conversation::Conversation;
pub use self::tls::{HostCertificates, acceptor};
use self::watch::Watch;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A step of a handshake takes about as long as reading so many bytes.
const HANDSHAKE_WORK_BYTES: usize = 24 * 1024;
/// For a server whose handlers bring no budget of their own.
const BUDGET_BYTES: usize = 128 * 1024 * 1024;
/// So many connections beyond the limit are told why. Any more are closed.
const REFUSALS_MAX: usize = 512;
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);
/// The kernel takes little more than it can send, so a slow reader's progress shows.
const UNSENT_BYTES_MAX: u32 = 128 * 1024;

/// Answers a request from the client at an address.
pub trait Respond: Clone + 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + 'static;

    fn respond(
        self,
        request: Request<Incoming>,
        client: IpAddr,
    ) -> impl Future<Output = Response<Self::Body>>;

    /// The owner is served on a connection that is beyond the limit, too.
    fn is_owner(&self, _: &HeaderMap) -> bool {
        false
    }

    /// Asked once.
    fn budget(&self) -> Rc<MemoryBudget> {
        MemoryBudget::new(BUDGET_BYTES)
    }
}

struct Server<R> {
    tls: Option<SslAcceptor>,
    clients: Clients,
    budget: Rc<MemoryBudget>,
    connections: Shares,
    refusals: Shares,
    respond: R,
}

/// Without `tls` it speaks plain HTTP/1.1.
pub async fn serve(
    listener: TcpListener,
    tls: Option<SslAcceptor>,
    clients: Clients,
    respond: impl Respond,
) -> anyhow::Result<()> {
    let connections_max = clients.connections_max.get() as usize;
    let (connections, refusals) = (Shares::new(connections_max), Shares::new(REFUSALS_MAX));
    let budget = respond.budget();
    // Connections outlast this future if it is dropped.
    spawn_local(budget.clone().run());
    let server = Rc::new(Server { tls, clients, budget, connections, refusals, respond });
    sockets::accept(listener, connections_max + 2 * REFUSALS_MAX, |stream, address, permit| {
        let server = server.clone();
        spawn_local(async move {
            if let Err(error) = server.receive(stream, address.ip()).await {
                throttle::warn(format_args!("dropped client {address}: {error:#}"));
            }
            drop(permit);
        });
    })
    .await
}

/// One connection, from after its handshake. It lets the fuzz targets do without sockets.
pub async fn serve_stream(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    version: Version,
    client: IpAddr,
    respond: impl Respond,
) -> anyhow::Result<()> {
    let (account, patience) =
        (Account::open(&respond.budget(), client), Clients::default().idle_timeout());
    let watch = Watch::new(account.clone());
    let conversation = Conversation { respond, client, patience, connections_max: None, watch };
    let serve = async {
        match version {
            Version::HTTP_2 => conversation.over_http2(stream).await,
            _ => conversation.over_http1(stream).await,
        }
    };
    run_to_end(account, serve).await
}

async fn run_to_end(
    account: Rc<Account>,
    serve: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let ending = Task::new(account.clone(), serve).await;
    account.close();
    ending.unwrap_or(Ok(()))
}

impl<R: Respond> Server<R> {
    async fn receive(&self, mut stream: TcpStream, mut client: IpAddr) -> anyhow::Result<()> {
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        sockets::tune(&stream, self.clients.idle_timeout());
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX).ok();
        if self.clients.proxy_protocol && speaks(&stream, deadline).await {
            let named = timeout_at(deadline, proxy::read_client(&mut stream)).await;
            client = named
                .context("it is late")
                .flatten()
                .context("bad PROXY header")?
                .unwrap_or(client);
        }

        let account = Account::open(&self.budget, client);
        let serve = Box::pin(self.converse(stream, client, account.clone(), deadline));
        run_to_end(account, serve).await
    }

    async fn converse(
        &self,
        stream: TcpStream,
        client: IpAddr,
        account: Rc<Account>,
        deadline: Instant,
    ) -> anyhow::Result<()> {
        let (_share, connections_max, patience) = match self.connections.take(client) {
            Some(share) => (share, None, self.clients.idle_timeout()),
            None => {
                let Some(share) = self.refusals.take(client) else {
                    self.budget.counts.borrow_mut().refused.connections += 1;
                    bail!("too many connections");
                };
                (share, Some(self.clients.connections_max.get() as usize), REFUSAL_PATIENCE)
            }
        };
        if !speaks(&stream, deadline).await {
            return Ok(());
        }
        let (respond, client) = (self.respond.clone(), client.to_canonical());
        let begin = || Conversation {
            respond,
            client,
            patience,
            connections_max,
            watch: Watch::new(account.clone()),
        };
        let Some(tls) = &self.tls else { return Box::pin(begin().over_http1(stream)).await };

        let mut stream = SslStream::new(Ssl::new(tls.context())?, stream)?;
        let handshake = poll_fn(|context| {
            ready!(account.poll_turn_to_read(context));
            account.add_work(HANDSHAKE_WORK_BYTES);
            account.note_activity();
            Pin::new(&mut stream).poll_accept(context)
        });
        let handshake = timeout_at(deadline, handshake).await;
        handshake.context("no TLS handshake")?.map_err(brief).context("bad TLS handshake")?;
        match stream.ssl().selected_alpn_protocol() {
            Some(b"h2") => Box::pin(begin().over_http2(Established::from(stream))).await,
            _ => Box::pin(begin().over_http1(Established::from(stream))).await,
        }
    }
}

/// Load balancers connect and hang up to see whether the port is open. That is no error.
async fn speaks(stream: &TcpStream, deadline: Instant) -> bool {
    matches!(timeout_at(deadline, stream.peek(&mut [0])).await, Ok(Ok(1)))
}
