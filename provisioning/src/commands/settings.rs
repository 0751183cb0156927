//! `troika settings`.

use bytesize::ByteSize;
use clap::Args;
use clap::builder::BoolishValueParser;
use hyper::Method;
use troika_operations::settings::{SettingsChange, SiteSettings};
use troika_wire::cache::CacheMode;

use super::EndpointClient;
use crate::enclave_flags::one_of;
use crate::print_line;

#[derive(Args)]
pub struct SettingsArgs {
    /// Whether reads use the fast-read cache. `auto` bypasses it while the miss rate is above the
    /// threshold
    #[arg(long, value_name = "MODE", value_parser = one_of::<CacheMode>(&["auto", "on", "off"]))]
    cache_mode: Option<CacheMode>,
    /// The miss rate above which `auto` bypasses the cache, from 0 to 100
    #[arg(long, value_name = "N")]
    cache_threshold_percent: Option<u8>,
    /// The time window over which the miss rate is measured
    #[arg(long, value_name = "N")]
    cache_window_ms: Option<u32>,
    /// The size of each node's cache, such as 64MiB
    #[arg(long, value_name = "SIZE")]
    cache_bytes: Option<ByteSize>,
    /// Whether each node keeps its last 10,000 requests
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    access_log: Option<bool>,
    /// The storage quota for all sites and apps together, and separately for etcd's keys, such as 64GiB
    #[arg(long, value_name = "SIZE")]
    storage_bytes: Option<ByteSize>,
}

pub async fn run(mut client: EndpointClient, arguments: SettingsArgs) -> anyhow::Result<()> {
    let change = SettingsChange {
        cache_mode: arguments.cache_mode,
        cache_threshold_percent: arguments.cache_threshold_percent,
        cache_window_ms: arguments.cache_window_ms,
        cache_bytes: arguments.cache_bytes.map(|size| size.0),
        access_log: arguments.access_log,
        storage_bytes: arguments.storage_bytes.map(|size| size.0),
    };
    let settings: SiteSettings = match change == SettingsChange::default() {
        true => client.get("settings").await?,
        false => client.call(Method::PATCH, "settings", &change).await?,
    };
    print_line(toml::to_string(&settings)?.trim_end())
}
