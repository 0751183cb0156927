//! The baseline for the transaction benchmarks: plain SQLite behind Troika's web server, with the
//! `/_troika/txn` routes that they use. It is not shipped. Read `transactions.rs` first.
//!
//! Run it with a port as its argument, in a folder that has `server.pem` and `server-key.pem`.

mod database;
mod transactions;

use std::net::{IpAddr, TcpListener};
use std::rc::Rc;

use anyhow::{Context, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use openssl::pkey::PKey;
use openssl::x509::X509;
use serde_json::{from_slice, to_vec};
use troika_api::txn::{Begin, ROUTE, Step, StepsBody, TransactionState};
use troika_https::Respond;
use troika_platform::certificates::KeyAndChain;

use crate::transactions::Transactions;

#[global_allocator]
static ALLOCATOR: troika_allocator::Allocator = troika_allocator::Allocator;

#[derive(Clone)]
struct Routes(Rc<Transactions>);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let port: u16 = std::env::args().nth(1).context("no port")?.parse()?;
    let identity = KeyAndChain {
        key: PKey::private_key_from_pem(&std::fs::read("server-key.pem")?)?,
        chain: X509::stack_from_pem(&std::fs::read("server.pem")?)?,
    };
    let tls = troika_https::acceptor(&identity, Default::default())?;
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    listener.set_nonblocking(true)?;
    let routes = Routes(Rc::new(Transactions::open("keys.db")?));
    let serve = troika_https::serve(listener, Some(tls), Default::default(), routes);
    tokio::task::LocalSet::new().run_until(serve).await
}

impl Respond for Routes {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Self::Body> {
        let failed = |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}").into());
        let (status, body) = self.route(request).await.unwrap_or_else(failed);
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
    }
}

impl Routes {
    async fn route(&self, request: Request<Incoming>) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let (Self(all), (head, body)) = (self, request.into_parts());
        let body = body.collect().await?.to_bytes();
        if head.uri.path() == "/health" {
            return Ok((StatusCode::OK, Vec::new()));
        }
        let rest = head.uri.path().strip_prefix(ROUTE).context("no such route")?;
        let Some((id, action)) = rest.trim_start_matches('/').split_once('/') else {
            let Begin { mode, steps, retry_of, .. } = from_slice(&body)?;
            let id = all.begin(mode, retry_of.is_some()).await;
            return Ok((StatusCode::CREATED, to_vec(&all.execute(id, steps)?)?));
        };
        let id = id.parse()?;
        let execute_one = |step| anyhow::Ok(to_vec(&all.execute(id, vec![step])?.results.pop())?);
        let answer = match action {
            "get" => execute_one(Step::Get(from_slice(&body)?))?,
            "range" => execute_one(Step::Range(from_slice(&body)?))?,
            "put" => execute_one(Step::Put(from_slice(&body)?))?,
            "delete" => execute_one(Step::Delete(from_slice(&body)?))?,
            "steps" => to_vec(&all.execute(id, from_slice::<StepsBody>(&body)?.steps)?)?,
            "abort" => to_vec(&all.abort(id))?,
            "commit" => {
                let results = all.execute(id, from_slice::<StepsBody>(&body)?.steps)?.results;
                let ended = all.commit(id, results).await?;
                if ended.state == TransactionState::Aborted {
                    return Ok((StatusCode::CONFLICT, to_vec(&ended)?));
                }
                to_vec(&ended)?
            }
            _ => bail!("no such route"),
        };
        Ok((StatusCode::OK, answer))
    }
}
