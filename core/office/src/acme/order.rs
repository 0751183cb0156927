//! One order at an authority, with a key that is made here.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyParam;
use openssl::x509::{X509, X509StoreContext};
use troika_api::Acme;
use troika_attest::{AcmeState, certificate};
use troika_platform::certificates::{KeyAndChain, generate_tls_key};
use troika_platform::identities::{self, arrange};
use troika_wire::bundle::UnixMs;

use super::during;
use super::relay::Relay;
use crate::Office;

const ACCOUNT: &str = "/acme-account";
const PATIENCE: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(45));
const TOKEN_BYTES_MAX: usize = 256;
const ACCOUNT_BYTES_MAX: usize = 4096;
/// The agreed time trails the clocks, and some authorities date a certificate from this very second.
const CLOCK_SLACK_SECONDS: u64 = 60;

impl Office {
    /// Also returns the account for the safe. It is kept only once it has given a certificate.
    pub(super) async fn obtain(&self, state: &AcmeState) -> anyhow::Result<(KeyAndChain, Vec<u8>)> {
        let names = &state.settings.names;
        let identify = |name: &String| {
            name.parse().map_or_else(|_| Identifier::Dns(name.clone()), Identifier::Ip)
        };
        let identifiers: Vec<_> = names.iter().map(identify).collect();
        let (account, locked) = self.account(state).await?;
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;

        let challenges = pending_challenges(&mut order, false).await?;
        ensure!(challenges.len() <= names.len(), "the authority sets too many challenges");
        self.amend(async |bill| {
            during(bill, state.next_attempt).map(|acme| acme.challenges.clone_from(&challenges))
        })
        .await?;
        if let Err(error) = await_validation(&mut order).await {
            let why = complaint(&mut order).await.ok_or(error)?;
            bail!("the authority could not fetch the challenge from port 80: {why}");
        }

        let key = generate_tls_key()?;
        order.finalize_csr(&identities::request(&key, names)?.to_der()?).await?;
        let pile = X509::stack_from_pem(order.poll_certificate(&PATIENCE).await?.as_bytes())?;
        Ok((arrange(key, pile).context("the certificate is for another key")?, locked))
    }

    async fn account(&self, state: &AcmeState) -> anyhow::Result<(Account, Vec<u8>)> {
        let Acme { directory, email, server_ca, .. } = &state.settings;
        let (builder, safe) = (
            Account::builder_with_http(Box::new(Relay(server_ca.clone()))),
            self.member.secrets.safe(),
        );
        // Every other attempt makes a new one, in case the authority has forgotten this.
        if let Some(locked) = state.account.as_ref().filter(|_| state.attempts % 2 == 1) {
            let credentials = serde_json::from_slice(&safe.unlock(ACCOUNT, locked)?)?;
            return Ok((builder.from_credentials(credentials).await?, locked.clone()));
        }
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let contact: Vec<&str> = contact.as_deref().into_iter().collect();
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&new, directory.clone(), None).await?;
        let locked = safe.lock(ACCOUNT, &serde_json::to_vec(&credentials)?)?;
        ensure!(locked.len() <= ACCOUNT_BYTES_MAX, "the account's name is too long");
        Ok((account, locked))
    }
}

/// Each token with its answer. If they `are_served`, the authority is told so.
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

/// A failed challenge ends either step, because a quick authority has tried it before it answers.
async fn await_validation(order: &mut Order) -> anyhow::Result<()> {
    pending_challenges(order, true).await?;
    let status = order.poll_ready(&PATIENCE).await?;
    ensure!(status == OrderStatus::Ready, "the authority refuses the order, and gives no reason");
    Ok(())
}

async fn complaint(order: &mut Order) -> Option<String> {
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

/// The agent may have played the authority, so the certificate must be one that clients would accept.
pub fn check(identity: &KeyAndChain, settings: &Acme, now: UnixMs) -> anyhow::Result<()> {
    let own = &identity.chain[0];
    settings
        .names
        .iter()
        .try_for_each(|name| certificate::check_name(own, &name.to_ascii_lowercase()))?;
    let roots = match &settings.roots {
        Some(pem) => X509::stack_from_pem(pem.as_bytes())?,
        None => webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .filter_map(|der| X509::from_der(der).ok())
            .collect(),
    };
    let (mut store, mut issuers, mut terms) =
        (X509StoreBuilder::new()?, Stack::new()?, X509VerifyParam::new()?);
    roots.into_iter().try_for_each(|root| store.add_cert(root))?;
    identity.chain[1..].iter().try_for_each(|issuer| issuers.push(issuer.clone()))?;
    let (seconds, from) = (now / 1000, identities::unix_seconds(own.not_before()));
    terms.set_time(from.clamp(seconds, seconds + CLOCK_SLACK_SECONDS) as i64);
    store.set_param(&terms)?;
    let verify = |context: &mut openssl::x509::X509StoreContextRef| {
        Ok((!context.verify_cert()?).then(|| context.error()))
    };
    match X509StoreContext::new()?.init(&store.build(), own, &issuers, verify)? {
        None => Ok(()),
        Some(why) => bail!(
            "the certificate does not lead to a trusted root ({why}); for a private authority, name its root"
        ),
    }
}
