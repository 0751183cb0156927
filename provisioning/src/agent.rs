//! A connection to one node's agent. The agent's certificate is not checked, because commands are
//! encrypted for a key that the node has signed. Behind a load balancer, using one connection
//! ensures that commands reach the node whose key they are encrypted for.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use troika_agent::client::{HostConnection, HostHttpsClient, RequestBody, full_body};
use troika_agent::installer::{Machine, PERMIT_LIFETIME};
use troika_api::{
    AdminAction, AdminCommand, AgentError, Claim, Claimed, CommandError, CommandResult,
    ConfigHistory, NodeEvent, NodeInfo, PublicKey, SEALED_COMMAND_BYTES_MAX, SealedResult,
    SignedCommand, claim_proof, routes,
};
use troika_attest::is_self_signed;
use troika_control::sealed_command;
use troika_platform::SigningKey;
use troika_wire::Digest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct AgentClient {
    pub url: String,
    pub info: NodeInfo,
    connection: HostConnection,
}

pub fn sign(
    key: &SigningKey,
    cluster: Option<Digest>,
    serial: u64,
    action: AdminAction,
) -> Result<SignedCommand> {
    Ok(SignedCommand::new(key, serde_json::to_string(&AdminCommand { cluster, serial, action })?)?)
}

impl AgentClient {
    pub async fn connect(url: &str) -> Result<Self> {
        let connect = async {
            let mut connection = HostHttpsClient::unauthenticated()?.connect(url, None).await?;
            let response = exchange(&mut connection, Method::GET, routes::NODE, Vec::new()).await;
            let info = response.and_then(|response| parse::<NodeInfo>(&response));
            let info = info.with_context(|| format!("{url} did not return a node description"))?;
            if !is_self_signed(&info.evidence) {
                let claimed = &info.evidence.identity.release.version;
                ensure!(claimed != env!("CARGO_PKG_VERSION"), "{url} shows forged evidence");
                let claimed = format!("{claimed:.20}");
                anyhow::bail!(
                    "{url} shows evidence that is forged or, as it claims, of release {claimed:?}; only that release's `troika` command can tell"
                );
            }
            Ok(Self { url: url.to_owned(), info, connection })
        };
        timeout(CONNECT_TIMEOUT, connect).await.with_context(|| format!("{url} does not answer"))?
    }

    pub fn key(&self) -> PublicKey {
        self.info.evidence.identity.node_key
    }

    /// The node's configuration history, if it has one that verifies.
    pub fn history(&self) -> Option<ConfigHistory> {
        ConfigHistory::decode_verified(self.info.history.as_ref())
    }

    /// The node's proof in turn shows that it is the machine that displays the code.
    pub async fn claim(&mut self, code: &str, administrator: PublicKey) -> Result<()> {
        let claim = Claim { administrator, proof: claim_proof(code, administrator, self.key()) };
        let claimed = self.post(routes::CLAIM, &claim).await.and_then(|response| parse(&response));
        let Claimed { proof } = claimed.with_context(|| format!("cannot claim {}", self.url))?;
        let expected = claim_proof(code, self.key(), administrator);
        ensure!(proof == expected, "{} does not know its own claim code", self.url);
        Ok(())
    }

    /// The node's description comes from the untrusted agent, so this asks the enclave to confirm
    /// that it is a member of `cluster`. With `None`, it confirms that it is not a member and that
    /// `key` has claimed it.
    pub async fn confirm_membership(
        &mut self,
        key: &SigningKey,
        cluster: Option<Digest>,
    ) -> Result<()> {
        let answered =
            self.send(&sign(key, cluster, 0, AdminAction::Status { fresh: false })?).await;
        let confirmed = answered.and_then(|outcome| match outcome {
            CommandResult::Status(it) if it.cluster.as_ref().map(|one| one.id) == cluster => Ok(()),
            _ => bail!("it reports a different status"),
        });
        let expected = if cluster.is_some() { "a member" } else { "claimed by this key" };
        confirmed.with_context(|| {
            format!("the node at {} does not confirm that it is {expected}", self.url)
        })
    }

    /// A [`CommandError`] comes from the node itself. After any other error, the outcome is
    /// unknown.
    pub async fn send(&mut self, signed: &impl Serialize) -> Result<CommandResult> {
        let key = &self.info.evidence.identity.exchange_key;
        let (command, session_key) = sealed_command::seal(key, &serde_json::to_vec(signed)?)?;
        let response = self.post(routes::COMMANDS, &command).await?;
        let SealedResult { sealed } =
            serde_json::from_slice(response.body()).or_else(|_| parse(&response))?;
        let json = session_key
            .open_result(&sealed)
            .with_context(|| format!("the answer from {} is forged", self.url))?;
        match serde_json::from_slice(&json).context("the node's answer cannot be read")? {
            CommandResult::Refused(refusal) => Err(CommandError::into(refusal)),
            outcome => Ok(outcome),
        }
    }

    pub async fn events(&mut self) -> Result<Vec<NodeEvent>> {
        self.call(Method::GET, routes::EVENTS).await
    }

    pub async fn backup(&mut self, ticket: &str) -> Result<Incoming> {
        let request = Request::get(format!("{}{ticket}", routes::BACKUPS)).body(full_body(""))?;
        let response = timeout(CALL_TIMEOUT, self.connection.send_streaming(request))
            .await
            .context("the backup does not begin")??;
        let status = response.status();
        ensure!(status.is_success(), "{} did not return the backup: {status}", self.url);
        Ok(response.into_body())
    }

    pub async fn upload(&mut self, route: &str, length: u64, file: RequestBody) -> Result<()> {
        let request =
            Request::put(route).header(hyper::header::CONTENT_LENGTH, length).body(file)?;
        let sent = self.connection.exchange_within(request, SEALED_COMMAND_BYTES_MAX);
        let response = timeout(PERMIT_LIFETIME, sent).await.context("it took over an hour")??;
        parse::<Machine>(&response).map(drop)
    }

    /// Sends a request without a body.
    pub async fn call<T: DeserializeOwned>(&mut self, method: Method, route: &str) -> Result<T> {
        parse(&exchange(&mut self.connection, method, route, Vec::new()).await?)
    }

    async fn post(&mut self, route: &str, body: &impl Serialize) -> Result<Response<Bytes>> {
        let response =
            exchange(&mut self.connection, Method::POST, route, serde_json::to_vec(body)?);
        response.await.with_context(|| format!("lost the connection to {}", self.url))
    }
}

async fn exchange(
    to: &mut HostConnection,
    method: Method,
    route: &str,
    body: Vec<u8>,
) -> Result<Response<Bytes>> {
    let request = Request::builder().method(method).uri(route).body(full_body(body))?;
    let response = to.exchange_within(request, SEALED_COMMAND_BYTES_MAX);
    timeout(CALL_TIMEOUT, response).await.context("it does not answer")?
}

fn parse<T: DeserializeOwned>(response: &Response<Bytes>) -> Result<T> {
    if !response.status().is_success() {
        let failure = serde_json::from_slice::<AgentError>(response.body()).ok();
        bail!(failure.map_or(
            format!("it answers {}; is that a console's address?", response.status()),
            |one| one.error.replace(char::is_control, " ")
        ));
    }
    serde_json::from_slice(response.body())
        .map_err(|_| anyhow!("its response is not valid; is that a console's address?"))
}
