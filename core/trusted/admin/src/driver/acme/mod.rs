//! Runs one ACME order, with a key that is generated in the enclave.

mod account;
mod transport;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use instant_acme::{
    AuthorizationStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use openssl::x509::X509;
use troika_attest::AcmeState;
use troika_platform::certificates::{KeyAndChain, generate_tls_key};
use troika_platform::chains::build_chain;
use troika_platform::identities;
use troika_wire::bundle::UnixMs;

use self::transport::AcmeTransport;
use crate::acme::AcmeProgress;
use crate::service::system_time;
use crate::{AdminDriver, AdminInput};

const RETRY_POLICY: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(45));
const TOKEN_BYTES_MAX: usize = 256;

impl AdminDriver {
    async fn store_progress(&self, state: &AcmeState, step: AcmeProgress) -> crate::Result<()> {
        self.call(|reply| AdminInput::AcmeProgress(state.next_attempt, step, reply)).await
    }

    pub(super) async fn order_certificate(
        &self,
        state: &AcmeState,
        now: UnixMs,
    ) -> Result<KeyAndChain> {
        let names = &state.settings.names;
        let identify = |name: &String| {
            name.parse().map_or_else(|_| Identifier::Dns(name.clone()), Identifier::Ip)
        };
        let identifiers: Vec<_> = names.iter().map(identify).collect();
        let account = self.open_account(state, AcmeTransport::new(&state.settings, now)?).await?;
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;

        let challenges = pending_challenges(&mut order, false).await?;
        ensure!(challenges.len() <= names.len(), "the authority sets too many challenges");
        self.store_progress(state, AcmeProgress::Challenges(challenges)).await?;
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
async fn pending_challenges(order: &mut Order, are_served: bool) -> Result<Vec<(String, String)>> {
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
async fn await_validation(order: &mut Order) -> Result<()> {
    pending_challenges(order, true).await?;
    let status = order.poll_ready(&RETRY_POLICY).await?;
    ensure!(status == OrderStatus::Ready, "the authority refuses the order, and gives no reason");
    Ok(())
}

async fn challenge_error(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let refreshed = authorization.refresh().await.ok();
        let mut challenges = refreshed.into_iter().flat_map(|state| &state.challenges);
        if let Some(problem) = challenges.find_map(|one| one.error.as_ref()) {
            return Some(problem.to_string());
        }
    }
    None
}
