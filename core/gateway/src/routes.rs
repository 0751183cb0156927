//! Which code answers which request.

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request, StatusCode, header};
use troika_api::{Mode, NodeStatus};
use troika_troxy::Credentials;
use troika_wire::NodeId;
use troika_wire::codec::encode;
use troika_wire::envelope::Credential;
use troika_wire::health::Health;
use troika_wire::site::{Operation, Refusal};

use crate::client::Writer;
use crate::response::{self, Problem, Response};
use crate::retry::Retry;
use crate::{Client, condition, download, path, token, upload};

const UNFORMED: Problem = Problem::unavailable("This node is not part of a cluster yet.");

/// A gateway without a [`Standing`] only says that it has none.
pub struct Gateway(pub Option<Standing>);

/// The node's place in its cluster.
pub struct Standing {
    pub node: NodeId,
    pub mode: Mode,
    pub credentials: Credentials,
    pub writer: Credential,
    pub client: Rc<Client>,
}

impl Gateway {
    pub async fn respond(self: Rc<Self>, request: Request<Incoming>) -> Response {
        let response = match &self.0 {
            Some(standing) => {
                standing.route(request).await.unwrap_or_else(|problem| standing.explain(problem))
            }
            None => UNFORMED.into(),
        };
        response::with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
    }
}

impl Standing {
    async fn route(&self, request: Request<Incoming>) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        let path = path::normalize(head.uri.path())?;
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        let is_reserved = path == "/_troika" || path.starts_with("/_troika/");
        let not_allowed = |allowed| {
            let refusal =
                Problem(StatusCode::METHOD_NOT_ALLOWED, "That method does not work here.");
            Ok(response::with(refusal.into(), header::ALLOW, allowed))
        };
        match head.method {
            _ if is_reserved && !reads => not_allowed("GET, HEAD"),
            _ if is_reserved => {
                let response = match path.as_str() {
                    "/_troika/status" => self.status(&head.headers),
                    "/_troika/ready" => self.ready().await,
                    _ => Err(Refusal::NotFound.into()),
                };
                Ok(response::with(response?, header::CACHE_CONTROL, "no-store"))
            }
            Method::GET | Method::HEAD => download::get(&self.client, path, &head).await,
            Method::PUT => {
                let credential = self.authorize_write(&head.headers)?;
                let retry = Retry::of(&head, &path, credential)?;
                upload::put(&self.client, credential, retry, path, &head.headers, body).await
            }
            Method::DELETE => {
                let credential = self.authorize_write(&head.headers)?;
                let once = Retry::of(&head, &path, credential)?.map(Retry::finish);
                self.client.call(Writer { credential, once }, &Operation::Delete { path }).await?;
                Ok(response::whole(StatusCode::NO_CONTENT, ""))
            }
            _ => not_allowed("GET, HEAD, PUT, DELETE"),
        }
    }

    fn explain(&self, problem: Problem) -> Response {
        match problem {
            Problem(status @ StatusCode::SERVICE_UNAVAILABLE, why) => {
                response::refusal(status, &format!("{why} {}", condition::describe(&self.client)))
            }
            _ => problem.into(),
        }
    }

    /// The site checks the credential too. Checking here keeps strangers' bodies out of ordering.
    fn authorize(&self, headers: &HeaderMap) -> Result<Credential, Problem> {
        let credential = token::of(headers).map(|token| self.credentials.of_token(&token));
        credential
            .filter(|credential| *credential == self.writer)
            .ok_or(Refusal::Unauthorized.into())
    }

    fn authorize_write(&self, headers: &HeaderMap) -> Result<Credential, Problem> {
        let credential = self.authorize(headers)?;
        // To ignore one of these would overwrite what the client meant to protect.
        let conditions = [header::IF_MATCH, header::IF_NONE_MATCH, header::IF_UNMODIFIED_SINCE];
        match conditions.iter().any(|name| headers.contains_key(name)) {
            true => {
                Err(Problem(StatusCode::NOT_IMPLEMENTED, "Conditional writes are not supported."))
            }
            false => Ok(credential),
        }
    }

    fn status(&self, headers: &HeaderMap) -> Result<Response, Problem> {
        self.authorize(headers)?;
        let Health { epoch, phase, unheard, alarms } = self.client.health.borrow().clone();
        let replica = self.client.status.get().filter(|replica| replica.ordering.epoch > 0);
        let status = NodeStatus {
            node: self.node,
            mode: self.mode,
            epoch,
            phase,
            waiting_for: unheard,
            alarms,
            disk_error: self.client.disk_error.borrow().clone(),
            view: replica.map_or(0, |replica| replica.ordering.view),
            leader: replica.map(|replica| replica.ordering.leader),
            changing_view: replica.is_some_and(|replica| !replica.ordering.established),
            executed: replica.map_or(0, |replica| replica.executed),
        };
        let json = serde_json::to_string(&status).map_err(|_| Problem::UNEXPECTED)? + "\n";
        Ok(response::with(
            response::whole(StatusCode::OK, json),
            header::CONTENT_TYPE,
            "application/json",
        ))
    }

    /// Only a voted reply shows that this node can serve.
    async fn ready(&self) -> Result<Response, Problem> {
        let no_quorum =
            Problem::unavailable("This node cannot get an answer from a quorum of replicas.");
        self.client.read(encode(&Operation::Ping)).await.map_err(|_| no_quorum)?;
        Ok(response::text(StatusCode::OK, "ready"))
    }
}
