//! `URL`. Both functions return a URL's parts in the order that web/url.js expects.

use troika_quickjs::{HostResult, HostValue, StepBudget};
use url::{Url, quirks};

use super::NativeArguments;

const URL_BYTES_MAX: usize = 128 * 1024;
/// The library rejects a longer label before converting it.
const LABEL_BYTES_MAX: usize = 2000;

/// Takes a URL and an optional base. Returns null for an invalid URL.
pub fn parse(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let (text, base) = (arguments.text(0)?, arguments.text(1).ok());
    charge(steps, [&text, base.as_deref().unwrap_or_default()])?;
    let url = base.map_or_else(|| Url::parse(&text), |base| Url::parse(&base)?.join(&text));
    Ok(url.as_ref().map_or(HostValue::Null, parts))
}

/// Takes a URL, a part's name and its new value. As in a browser, a bad value changes nothing.
pub fn change(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let (text, value) = (arguments.text(0)?, arguments.text(2)?);
    charge(steps, [&text, &value])?;
    let mut url = Url::parse(&text).map_err(|error| error.to_string())?;
    match &*arguments.text(1)? {
        "protocol" => quirks::set_protocol(&mut url, &value).unwrap_or_default(),
        "username" => quirks::set_username(&mut url, &value).unwrap_or_default(),
        "password" => quirks::set_password(&mut url, &value).unwrap_or_default(),
        "host" => quirks::set_host(&mut url, &value).unwrap_or_default(),
        "hostname" => quirks::set_hostname(&mut url, &value).unwrap_or_default(),
        "port" => quirks::set_port(&mut url, &value).unwrap_or_default(),
        "pathname" => quirks::set_pathname(&mut url, &value),
        "search" => quirks::set_search(&mut url, &value),
        _ => quirks::set_hash(&mut url, &value),
    }
    Ok(parts(&url))
}

fn charge(steps: &mut StepBudget, texts: [&str; 2]) -> Result<(), String> {
    if texts.iter().any(|text| text.len() > URL_BYTES_MAX) {
        return Err("A URL can have at most 128 KiB.".into());
    }
    steps.spend(500 + texts.into_iter().map(step_cost).sum::<usize>())
}

/// Punycode is quadratic in a label's length. The host is in the first two segments.
fn step_cost(text: &str) -> usize {
    let is_filler = |one: &str| one.bytes().all(|byte| byte <= b' ' || byte == b'\\');
    let segments = text.split(['/', '?', '#']).filter(|one| !is_filler(one));
    let host_bytes: usize = segments.take(2).map(str::len).sum();
    text.len() * if text.is_ascii() { 16 } else { 128 }
        + host_bytes * host_bytes.min(LABEL_BYTES_MAX) / 4
}

/// The library follows `blob:blob:...` to any depth, which the standard does not.
fn origin(url: &Url) -> String {
    if url.scheme() != "blob" {
        return quirks::origin(url);
    }
    let inner = Url::parse(url.path()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
    inner.map_or("null".into(), |inner| quirks::origin(&inner))
}

fn parts(url: &Url) -> HostValue {
    let origin = origin(url);
    let parts = [
        quirks::href(url),
        &origin,
        quirks::protocol(url),
        quirks::username(url),
        quirks::password(url),
        quirks::host(url),
        quirks::hostname(url),
        quirks::port(url),
        quirks::pathname(url),
        quirks::search(url),
        quirks::hash(url),
    ];
    HostValue::list(parts.map(HostValue::text))
}
