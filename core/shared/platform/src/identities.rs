//! Reads names and dates from certificates, and builds certificate requests.

use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509NameBuilder, X509NameRef, X509Ref, X509Req, X509ReqBuilder};

use crate::PlatformError;

/// Whether the name is a valid ASCII DNS name without a wildcard.
pub fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// The certificate's DNS names and IP addresses, or else its subject's common name.
pub fn names_of(certificate: &X509Ref) -> Vec<String> {
    let alternatives = certificate.subject_alt_names().into_iter().flatten();
    let names: Vec<String> = alternatives
        .filter_map(|name| {
            let four = name.ipaddress().and_then(|bytes| <[u8; 4]>::try_from(bytes).ok());
            let sixteen = name.ipaddress().and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
            let address = four.map(std::net::IpAddr::from).or(sixteen.map(Into::into));
            name.dnsname().map(str::to_ascii_lowercase).or(address.map(|one| one.to_string()))
        })
        .collect();
    if names.is_empty() { vec![common_name(certificate.subject_name())] } else { names }
}

pub fn common_name(name: &X509NameRef) -> String {
    let entry = name.entries_by_nid(Nid::COMMONNAME).next().or(name.entries().last());
    let text = entry.and_then(|entry| entry.data().to_string().ok()).unwrap_or_default();
    text.chars().filter(|one| !one.is_control()).collect()
}

pub fn unix_seconds(time: &Asn1TimeRef) -> u64 {
    let since = Asn1Time::from_unix(0).and_then(|start| start.diff(time));
    since.map_or(0, |since| (i64::from(since.days) * 86_400 + i64::from(since.secs)).max(0) as u64)
}

pub fn certificate_request(
    key: &PKey<Private>,
    names: &[String],
) -> Result<X509Req, PlatformError> {
    let (mut builder, mut subject) = (X509ReqBuilder::new()?, X509NameBuilder::new()?);
    if let Some(short) = names.iter().find(|name| name.len() <= 64) {
        subject.append_entry_by_nid(Nid::COMMONNAME, short)?;
    }
    builder.set_subject_name(&subject.build())?;
    builder.set_pubkey(key)?;
    let (mut alternatives, mut extensions) = (SubjectAlternativeName::new(), Stack::new()?);
    for name in names {
        match name.parse::<std::net::IpAddr>() {
            Ok(_) => alternatives.ip(name),
            Err(_) => alternatives.dns(name),
        };
    }
    extensions.push(alternatives.build(&builder.x509v3_context(None))?)?;
    builder.add_extensions(&extensions)?;
    builder.sign(key, MessageDigest::sha256())?;
    Ok(builder.build())
}
