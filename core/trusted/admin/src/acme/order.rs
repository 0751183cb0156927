//! Runs one ACME order, with a key that is generated in the enclave.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use instant_acme::{
    AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;
use troika_api::Acme;
use troika_attest::{AcmeState, certificate};
use troika_platform::certificates::{KeyAndChain, generate_tls_key};
use troika_platform::chains::build_chain;
use troika_platform::identities;
use troika_wire::bundle::UnixMs;

use super::current_attempt;
use super::transport::{AcmeTransport, browser_roots};
use crate::AdminService;
use crate::service::system_time;

const RETRY_POLICY: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(45));
const TOKEN_BYTES_MAX: usize = 256;

impl AdminService {
    pub(super) async fn obtain(
        &self,
        state: &AcmeState,
        now: UnixMs,
    ) -> anyhow::Result<KeyAndChain> {
        let names = &state.settings.names;
        let identify = |name: &String| {
            name.parse().map_or_else(|_| Identifier::Dns(name.clone()), Identifier::Ip)
        };
        let identifiers: Vec<_> = names.iter().map(identify).collect();
        let account = self.open_account(state, AcmeTransport::new(&state.settings, now)?).await?;
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;

        let challenges = pending_challenges(&mut order, false).await?;
        ensure!(challenges.len() <= names.len(), "the authority sets too many challenges");
        self.update_config(async |draft| {
            current_attempt(draft, state.next_attempt)
                .map(|acme| acme.challenges.clone_from(&challenges))
        })
        .await?;
        if let Err(error) = await_validation(&mut order).await {
            let why = challenge_error(&mut order).await.ok_or(error)?;
            bail!("the authority could not fetch the challenge from port 80: {why}");
        }

        let key = generate_tls_key()?;
        order.finalize_csr(&identities::certificate_request(&key, names)?.to_der()?).await?;
        let certificates =
            X509::stack_from_pem(order.poll_certificate(&RETRY_POLICY).await?.as_bytes())?;
        build_chain(key, &certificates, system_time(now))
            .context("the certificate is for another key")
    }
}

/// Returns each token with its key authorization. If `are_served`, also tells the CA to validate.
async fn pending_challenges(
    order: &mut Order,
    are_served: bool,
) -> anyhow::Result<Vec<(String, String)>> {
    let (mut authorizations, mut challenges) = (order.authorizations(), Vec::new());
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status != AuthorizationStatus::Pending {
            continue;
        }
        let mut challenge = authorization
            .challenge(ChallengeType::Http01)
            .context("the authority offers no HTTP challenge")?;
        ensure!(challenge.token.len() <= TOKEN_BYTES_MAX, "a challenge's token is too long");
        challenges
            .push((challenge.token.clone(), challenge.key_authorization().as_str().to_owned()));
        if are_served {
            challenge.set_ready().await?;
        }
    }
    Ok(challenges)
}

/// Either step can report a failed challenge, because a fast CA validates before it responds.
async fn await_validation(order: &mut Order) -> anyhow::Result<()> {
    pending_challenges(order, true).await?;
    let status = order.poll_ready(&RETRY_POLICY).await?;
    ensure!(status == OrderStatus::Ready, "the authority refuses the order, and gives no reason");
    Ok(())
}

async fn challenge_error(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let refreshed = authorization.refresh().await.ok();
        if let Some(problem) =
            refreshed.and_then(|state| state.challenges.iter().find_map(|one| one.error.as_ref()))
        {
            return Some(problem.to_string());
        }
    }
    None
}

/// Checks that clients would accept the certificate. A staging CA's certificate fails this check.
pub fn check(identity: &KeyAndChain, settings: &Acme, now: UnixMs) -> anyhow::Result<()> {
    settings.names.iter().try_for_each(|name| certificate::check_name(&identity.chain[0], name))?;
    let roots = match &settings.roots {
        Some(pem) => X509::stack_from_pem(pem.as_bytes())?,
        None => browser_roots(),
    };
    match certificate::path_error(identity, roots, X509VerifyFlags::empty(), system_time(now))? {
        None => Ok(()),
        Some(why) => bail!(
            "the certificate does not lead to a trusted root ({why}); for a private authority, name its root"
        ),
    }
}
