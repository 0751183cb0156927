//! Obtains certificates by ACME. Any node may make an attempt, and any node answers the challenge.

pub mod account;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;
use troika_api::{Acme, AcmeCommand, CommandError, KeyOrigin};
use troika_attest::{AcmeState, TlsAndBackupConfig, certificate};
use troika_operations::admin::AuditEvent;
use troika_platform::certificates::KeyAndChain;
use troika_wire::bundle::UnixMs;
use troika_wire::codec::encode;

use crate::changes::require;
use crate::service::{ConfigDraft, system_time};
use crate::stage::with_causes;
use crate::{AdminOutput, AdminService, Result, tls};

const INTERVAL: Duration = Duration::from_secs(1);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(100);
/// After this long, another node may take over the attempt of an unresponsive node.
const ATTEMPT_LEASE_MS: UnixMs = 120_000;
const STAGGER_MS: UnixMs = 10_000;
/// Doubles with each failure. Let's Encrypt allows five failures an hour.
const RETRY_MS_MIN: UnixMs = 5 * 60_000;
const RETRY_MS_MAX: UnixMs = 6 * 60 * 60_000;
const SETTINGS_BYTES_MAX: usize = 48 * 1024;
const FAILURE_CHARACTERS_MAX: usize = 600;

/// What an order must store in the config before it continues.
pub enum AcmeProgress {
    Account {
        url: String,
        wrapped: Vec<u8>,
    },
    /// Each challenge token with its key authorization.
    Challenges(Vec<(String, String)>),
}

/// Returns the text for the audit log.
pub fn set(config: &mut TlsAndBackupConfig, command: Option<AcmeCommand>) -> Result<String> {
    let Some(AcmeCommand { settings, force, new_account }) = command else {
        turn_off(config);
        return Ok("ended ACME".to_owned());
    };
    tls::check_names(&settings.names)?;
    if !force {
        tls::check_keeps_names(config, &settings.names)?;
    }
    let has_wildcard = settings.names.iter().any(|name| name.starts_with('*'));
    require(!has_wildcard, "a wildcard needs a DNS challenge, and Troika answers only HTTP ones")?;
    let is_url = settings.directory.starts_with("https://")
        && settings.directory.parse::<hyper::Uri>().is_ok();
    require(is_url, "the directory must be an https:// URL")?;
    let bytes = encode(&settings).len();
    require(bytes <= SETTINGS_BYTES_MAX, "the ACME settings can have at most 48 KiB")?;
    for pem in settings.server_ca.iter().chain(&settings.roots) {
        let is_pem = X509::stack_from_pem(pem.as_bytes()).is_ok_and(|all| !all.is_empty());
        require(is_pem, "an authority must be a certificate in PEM")?;
    }
    let Acme { directory, names, .. } = &settings;
    let with = if new_account { ", with a new account" } else { "" };
    let what = format!("asked {directory} for certificates for {}{with}", names.join(", "));
    let account = config.acme.take().and_then(|old| old.account).filter(|_| !new_account);
    config.acme = Some(AcmeState {
        settings,
        account,
        is_new: true,
        next_attempt: 0,
        last_by: None,
        attempts: 0,
        failure: None,
        challenges: Vec::new(),
    });
    Ok(what)
}

/// Keeps the account, which a CAA record may name. Returns whether ACME was on.
pub fn turn_off(tls_and_backup: &mut TlsAndBackupConfig) -> bool {
    let Some(acme) = &mut tls_and_backup.acme else { return false };
    let was_on = acme.is_on();
    (acme.next_attempt, acme.failure) = (AcmeState::OFF, None);
    acme.challenges.clear();
    was_on
}

/// Returns the ACME state if `attempt` is still the attempt in progress.
fn current_attempt(draft: &mut ConfigDraft, attempt: UnixMs) -> Result<&mut AcmeState> {
    let acme = draft.config.tls_and_backup.acme.as_mut();
    let current = acme.filter(|acme| acme.next_attempt == attempt);
    current.ok_or(CommandError::invalid("the ACME settings have changed"))
}

impl AdminService {
    pub async fn run_acme(self: Rc<Self>) {
        loop {
            self.io.sleep(INTERVAL).await;
            if self.seems_due().await
                && let Ok(Some((state, now))) = self.claim_attempt().await
            {
                let attempt = self.io.timeout(ATTEMPT_TIMEOUT, self.attempt(&state, now)).await;
                if let Err(error) = attempt.context("the authority took too long").flatten() {
                    tracing::warn!("ACME gave no certificate: {error:#}");
                    self.record_failure(state.next_attempt, &format!("{error:#}")).await.ok();
                }
            }
        }
    }

    /// Uses the host's clock and the sealed config, so that the check orders no request.
    async fn seems_due(&self) -> bool {
        let config = self.known_config().tls_and_backup;
        let clock = || self.io.request(AdminOutput::ReadClock);
        config.acme.is_some() && clock().await.is_ok_and(|now| self.is_due(&config, now))
    }

    /// A certificate is renewed after two thirds of its lifetime. An attempt is also due while the
    /// account URL is unknown, because no CAA record can be shown without it.
    fn is_due(&self, config: &TlsAndBackupConfig, now: UnixMs) -> bool {
        let is_old = config.certificate.as_ref().is_none_or(|(one, _)| {
            now / 1000 >= one.not_after - one.not_after.saturating_sub(one.not_before) / 3
        });
        config.acme.as_ref().is_some_and(|acme| {
            let is_wanted = acme.is_new || is_old || acme.attempts > 0;
            now >= acme.next_attempt && (is_wanted || self.acme_account(acme).is_none())
        })
    }

    /// After a failure the nodes try in rotation, so that a faulty host cannot fail every attempt.
    fn stagger_ms(&self, acme: &AcmeState) -> UnixMs {
        let (me, nodes) = (self.member.node.index(), self.member.term.nodes.len());
        acme.last_by.map_or(0, |last| {
            ((me + 2 * nodes - 1 - last.index() % nodes) % nodes) as UnixMs * STAGGER_MS
        })
    }

    /// Claims the next attempt for this node, if one is due. Also returns the agreed time.
    async fn claim_attempt(&self) -> Result<Option<(AcmeState, UnixMs)>> {
        self.update_config(async |ConfigDraft { config, now, .. }| {
            let is_due = self.is_due(&config.tls_and_backup, *now);
            let Some(acme) = &mut config.tls_and_backup.acme else { return Ok(None) };
            if !is_due || *now < acme.next_attempt + self.stagger_ms(acme) {
                return Ok(None);
            }
            acme.next_attempt = *now + ATTEMPT_LEASE_MS;
            acme.attempts = acme.attempts.saturating_add(1);
            acme.last_by = Some(self.member.node);
            Ok(Some((acme.clone(), *now)))
        })
        .await
    }

    async fn attempt(&self, state: &AcmeState, now: UnixMs) -> anyhow::Result<()> {
        let order = |reply| AdminOutput::OrderCertificate(Box::new(state.clone()), now, reply);
        let identity = self.io.request(order).await?;
        let installed = self.update_config(async |draft| {
            let acme = current_attempt(draft, state.next_attempt)?;
            (acme.is_new, acme.next_attempt, acme.attempts, acme.failure) = (false, 0, 0, None);
            acme.last_by = None;
            acme.challenges.clear();
            check_issued(&identity, &state.settings, draft.now).map_err(with_causes)?;
            let what = format!("obtained {}", self.install(draft, &identity, KeyOrigin::Acme)?);
            self.log_acme(draft, what);
            Ok(())
        });
        Ok(installed.await?)
    }

    pub async fn store_progress(&self, attempt: UnixMs, step: AcmeProgress) -> Result<()> {
        self.update_config(async |draft| {
            let acme = current_attempt(draft, attempt)?;
            match &step {
                AcmeProgress::Challenges(challenges) => acme.challenges.clone_from(challenges),
                AcmeProgress::Account { url, wrapped } => {
                    acme.account = Some(wrapped.clone());
                    self.log_acme(draft, format!("registered the account {url}"));
                }
            }
            Ok(())
        })
        .await
    }

    pub async fn challenge_response(&self, token: &str) -> Result<String> {
        let acme = self.refresh_config().await?.tls_and_backup.acme;
        let mut challenges = acme.into_iter().flat_map(|acme| acme.challenges);
        let found = challenges.find_map(|(one, response)| (one == token).then_some(response));
        found.ok_or(CommandError::invalid("there is no such challenge"))
    }

    fn log_acme(&self, draft: &mut ConfigDraft, what: String) {
        let by = format!("node {}, by ACME", self.member.node);
        draft.audit_event = Some(AuditEvent { by, what, command: None });
    }

    async fn record_failure(&self, attempt: UnixMs, why: &str) -> Result<()> {
        self.update_config(async |draft| {
            let now = draft.now;
            let acme = current_attempt(draft, attempt)?;
            acme.next_attempt =
                now + (RETRY_MS_MIN << acme.attempts.saturating_sub(1).min(16)).min(RETRY_MS_MAX);
            let printable = why.chars().filter(|one| !one.is_control());
            acme.failure = Some(printable.take(FAILURE_CHARACTERS_MAX).collect());
            acme.challenges.clear();
            Ok(())
        })
        .await
    }
}

/// Checks that clients would accept the certificate. A staging CA's certificate fails this check.
fn check_issued(identity: &KeyAndChain, settings: &Acme, now: UnixMs) -> anyhow::Result<()> {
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

pub fn browser_roots() -> Vec<X509> {
    let all = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    all.filter_map(|der| X509::from_der(der).ok()).collect()
}
