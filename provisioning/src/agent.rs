//! One connection to a node's agent. Its certificate proves nothing and is not checked: commands are
//! encrypted for a key that the node has signed. Behind a load balancer, the connection keeps the
//! commands with the node that described itself.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use troika_agent::client::{Body, Client, Connection, whole};
use troika_agent::installer::{Machine, PERMIT_LIFETIME};
use troika_api::{
    Action, AgentError, Claim, Claimed, Command, CommandError, CommandResult, ConfigHistory, Event,
    NodeInfo, PublicKey, SEALED_COMMAND_BYTES_MAX, SealedOutcome, SignedCommand, claim_proof,
    routes,
};
use troika_attest::is_self_signed;
use troika_control::sealed_command;
use troika_platform::SigningKey;
use troika_wire::Digest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Agent {
    pub url: String,
    pub info: NodeInfo,
    connection: Connection,
}

pub fn sign(
    key: &SigningKey,
    cluster: Option<Digest>,
    serial: u64,
    action: Action,
) -> anyhow::Result<SignedCommand> {
    Ok(SignedCommand::new(key, serde_json::to_string(&Command { cluster, serial, action })?)?)
}

impl Agent {
    pub async fn reach(url: &str) -> anyhow::Result<Self> {
        let reach = async {
            let mut connection = Client::unauthenticated()?.connect(url, None).await?;
            let response = call(&mut connection, Method::GET, routes::NODE, Vec::new()).await;
            let info: NodeInfo = response
                .and_then(|response| parse(&response))
                .with_context(|| format!("{url} gives no description"))?;
            ensure!(is_self_signed(&info.evidence), "{url} shows forged evidence");
            Ok(Self { url: url.to_owned(), info, connection })
        };
        timeout(CONNECT_TIMEOUT, reach).await.with_context(|| format!("{url} does not answer"))?
    }

    pub fn key(&self) -> PublicKey {
        self.info.evidence.identity.node_key
    }

    /// If it has one that holds.
    pub fn lineage(&self) -> Option<ConfigHistory> {
        self.info
            .lineage
            .as_ref()?
            .decode::<ConfigHistory>()
            .ok()
            .filter(|lineage| lineage.verify().is_some())
    }

    /// The code also shows that this is the machine that displays it.
    pub async fn claim(&mut self, code: &str, administrator: PublicKey) -> anyhow::Result<()> {
        let claim = Claim { administrator, proof: claim_proof(code, administrator, self.key()) };
        let claimed = self.post(routes::CLAIM, &claim).await.and_then(|response| parse(&response));
        let Claimed { proof } = claimed.with_context(|| format!("cannot claim {}", self.url))?;
        ensure!(
            proof == claim_proof(code, self.key(), administrator),
            "{} does not know its own claim code",
            self.url
        );
        Ok(())
    }

    /// The description is only the agent's word. This has the enclave say that it is a member of
    /// that cluster, or with none, that it is no member and `key` has claimed it.
    pub async fn confirm_standing(
        &mut self,
        key: &SigningKey,
        cluster: Option<Digest>,
    ) -> anyhow::Result<()> {
        let answered = self.send(&sign(key, cluster, 0, Action::Status { fresh: false })?).await;
        let confirmed = answered.and_then(|outcome| match outcome {
            CommandResult::Status(it) if it.cluster.as_ref().map(|one| one.id) == cluster => Ok(()),
            _ => bail!("it gives another status"),
        });
        let standing = if cluster.is_some() { "a member" } else { "claimed by this key" };
        confirmed.with_context(|| {
            format!("the node at {} does not confirm that it is {standing}", self.url)
        })
    }

    /// A [`CommandError`] is the node's own word. After any other error the outcome is unknown.
    pub async fn send(&mut self, signed: &impl Serialize) -> anyhow::Result<CommandResult> {
        let (letter, correspondence) = sealed_command::write(
            &self.info.evidence.identity.exchange_key,
            &serde_json::to_vec(signed)?,
        )?;
        let response = self.post(routes::COMMANDS, &letter).await?;
        let SealedOutcome { sealed } =
            serde_json::from_slice(response.body()).or_else(|_| parse(&response))?;
        let json = correspondence
            .read_answer(&sealed)
            .with_context(|| format!("the answer from {} is forged", self.url))?;
        match serde_json::from_slice(&json).context("the node's answer cannot be read")? {
            CommandResult::Refused(refusal) => Err(CommandError::into(refusal)),
            outcome => Ok(outcome),
        }
    }

    pub async fn events(&mut self) -> anyhow::Result<Vec<Event>> {
        parse(&call(&mut self.connection, Method::GET, routes::EVENTS, Vec::new()).await?)
    }

    pub async fn backup(&mut self, ticket: &str) -> anyhow::Result<Incoming> {
        let request = Request::get(format!("{}{ticket}", routes::BACKUPS)).body(whole(""))?;
        let response = timeout(CALL_TIMEOUT, self.connection.begin(request))
            .await
            .context("the backup does not begin")??;
        ensure!(
            response.status().is_success(),
            "{} gives no backup: {}",
            self.url,
            response.status()
        );
        Ok(response.into_body())
    }

    /// None, unless the node is an appliance.
    pub async fn machine(&mut self) -> anyhow::Result<Option<Machine>> {
        parse(&call(&mut self.connection, Method::GET, routes::MACHINE, Vec::new()).await?)
    }

    pub async fn send_update(
        &mut self,
        ticket: &str,
        length: u64,
        file: Body,
    ) -> anyhow::Result<()> {
        let request = Request::put(format!("{}{ticket}", routes::UPDATES));
        let request = request.header(hyper::header::CONTENT_LENGTH, length).body(file)?;
        let sent = self.connection.exchange_within(request, SEALED_COMMAND_BYTES_MAX);
        let response = timeout(PERMIT_LIFETIME, sent).await.context("it took over an hour")??;
        parse::<Machine>(&response).map(drop)
    }

    pub async fn try_update(&mut self, ticket: &str) -> anyhow::Result<()> {
        let route = format!("{}{ticket}", routes::UPDATES);
        let response = call(&mut self.connection, Method::POST, &route, Vec::new()).await?;
        parse::<Machine>(&response).map(drop)
    }

    async fn post(
        &mut self,
        route: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Response<Bytes>> {
        let response =
            call(&mut self.connection, Method::POST, route, serde_json::to_vec(body)?).await;
        response.with_context(|| format!("lost {}", self.url))
    }
}

async fn call(
    connection: &mut Connection,
    method: Method,
    route: &str,
    body: Vec<u8>,
) -> anyhow::Result<Response<Bytes>> {
    let request = Request::builder().method(method).uri(route).body(whole(body))?;
    timeout(CALL_TIMEOUT, connection.exchange_within(request, SEALED_COMMAND_BYTES_MAX))
        .await
        .context("it does not answer")?
}

fn parse<T: DeserializeOwned>(response: &Response<Bytes>) -> anyhow::Result<T> {
    if !response.status().is_success() {
        let failure = serde_json::from_slice::<AgentError>(response.body()).ok();
        bail!(failure.map_or(
            format!("it answers {}; is that a console's address?", response.status()),
            |one| one.error.replace(char::is_control, " ")
        ));
    }
    serde_json::from_slice(response.body())
        .map_err(|_| anyhow!("it answers nonsense; is that a console's address?"))
}
