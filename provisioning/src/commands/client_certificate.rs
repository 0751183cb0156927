//! The flags of `troika token` for a token whose clients sign in with a certificate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use openssl::x509::X509;
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_api::site::{CertificateSource, ClientCertificateSummary, IssuedCertificate};
use troika_platform::client_certificates::subject_of;

use crate::certificate_bundle::CertificateBundle;
use crate::output::date;
use crate::print_line;

const CERTIFICATE_FILE: &str = "client.pem";
const KEY_FILE: &str = "client-key.pem";

#[derive(Args)]
pub struct CertificateFlags {
    /// Issue a client certificate instead of a password, as DIR/client.pem and DIR/client-key.pem
    #[arg(long, value_name = "DIR", conflicts_with = "subject")]
    certificate: Option<PathBuf>,
    /// The days for which that certificate is valid
    #[arg(long, default_value_t = 365, requires = "certificate", value_parser = days)]
    days: u16,
    /// Accept the client certificates with this common name that your own CA has signed
    #[arg(long, value_name = "NAME", requires = "ca", value_parser = common_name)]
    subject: Option<String>,
    /// The certificate of that CA. The file may have several
    #[arg(long, value_name = "FILE", requires = "subject")]
    ca: Option<PathBuf>,
}

fn days(text: &str) -> Result<u16> {
    let days = text.parse().ok().filter(|days| (1..=3650).contains(days));
    days.context("a certificate is valid for 1 to 3,650 days")
}

fn common_name(text: &str) -> Result<String> {
    let has_attribute = text.split([',', '/']).any(|part| part.trim_start().starts_with("CN="));
    ensure!(!has_attribute, "give only the common name, without CN= or other attributes");
    Ok(text.to_owned())
}

impl CertificateFlags {
    /// Only a renewal may replace files, and only those of the token that it renews. Any other key
    /// could not be fetched again.
    pub fn check_replaceable(&self, renewed: Option<&str>) -> Result<()> {
        let Some(dir) = &self.certificate else { return Ok(()) };
        let [certificate, key] = [CERTIFICATE_FILE, KEY_FILE].map(|name| dir.join(name));
        let present = std::fs::read(&certificate).ok().and_then(|pem| X509::from_pem(&pem).ok());
        let is_own =
            renewed.is_some() && present.and_then(|it| subject_of(&it)).as_deref() == renewed;
        ensure!(
            is_own || !(certificate.exists() || key.exists()),
            "{} has another certificate or key already; give a new folder, or remove {CERTIFICATE_FILE} and {KEY_FILE}",
            dir.display()
        );
        Ok(())
    }

    /// Also checks that the folder can be written, because a certificate is shown only once.
    pub fn source(&self) -> Result<Option<CertificateSource>> {
        if let Some(dir) = &self.certificate {
            let writable = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
            writable.with_context(|| format!("cannot write to {}", dir.display()))?;
            return Ok(Some(CertificateSource::Issue { days: self.days }));
        }
        let Some((subject, ca)) = self.subject.clone().zip(self.ca.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(CertificateSource::Trust { subject, ca: read_authorities(ca)? }))
    }

    pub fn save(&self, issued: Option<IssuedCertificate>) -> Result<()> {
        let Some((dir, issued)) = self.certificate.as_ref().zip(issued) else {
            let subject = self.subject.as_deref().unwrap_or_default();
            return print_line(format_args!(
                "Certificates for {subject} from that CA are accepted."
            ));
        };
        let [certificate, key] = [CERTIFICATE_FILE, KEY_FILE].map(|name| dir.join(name));
        files::write_atomically(&key, issued.key.as_bytes(), PRIVATE)?;
        files::write_atomically(&certificate, issued.certificate.as_bytes(), PUBLIC)?;
        let (certificate, key, days) = (certificate.display(), key.display(), self.days);
        print_line(format_args!("Wrote {certificate} and {key}. They are valid for {days} days."))
    }
}

/// A further column of `troika token list`.
pub fn describe(
    ClientCertificateSummary { subject, not_after }: &ClientCertificateSummary,
) -> String {
    match subject {
        Some(subject) => {
            format!("\tcertificates for {subject:?}; their CA expires {}", date(*not_after))
        }
        None => format!("\ta certificate that expires {}", date(*not_after)),
    }
}

/// Returns PEM. A key in the file is not sent.
fn read_authorities(path: &Path) -> Result<String> {
    files::parse_bytes(path, |bytes| {
        let mut bundle = CertificateBundle::default();
        bundle.add(bytes, None)?;
        ensure!(!bundle.certificates.is_empty(), "it has no certificate");
        let pems = bundle.certificates.iter().map(|one| one.to_pem());
        Ok(String::from_utf8(pems.collect::<Result<Vec<_>, _>>()?.concat())?)
    })
}
