//! The flags of `troika token` for a token whose clients sign in with a certificate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_api::site::{CertificateSource, ClientCertificateSummary, IssuedCertificate};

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
    #[arg(long, default_value_t = 365, requires = "certificate")]
    days: u16,
    /// Accept the client certificates with this common name that your own CA has signed
    #[arg(long, value_name = "NAME", requires = "ca")]
    subject: Option<String>,
    /// The certificate of that CA. The file may have several
    #[arg(long, value_name = "FILE", requires = "subject")]
    ca: Option<PathBuf>,
}

impl CertificateFlags {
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
