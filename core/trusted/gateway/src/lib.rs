//! The gateway: Troxy's adapters for HTTP, WebDAV, etcd, transactions and apps. They turn requests
//! into the services' operations, and voted replies into responses.
//!
//! It runs in the trusted compartment and is trusted to fail only by crashing. It sees tokens and
//! TLS keys, which no replica does. `routes.rs` hands each request to its adapter, and
//! `node/client.rs` submits the operations. Each module uses only those declared before it.

mod http;

mod node;

mod request;

mod apps;
mod etcd;
mod site;
mod txn;

mod adapters;
mod dav;

mod admin;

mod routes;

mod admin_handle;

pub use admin::commands::rejection_reason;
pub use admin_handle::{AdminHandle, GatewayUpdate};
pub use routes::Gateway;
pub use txn::RetryThrottle;

#[cfg(test)]
mod tests {
    use walkdir::WalkDir;

    #[test]
    fn each_module_uses_only_those_above_it() {
        let declared = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("mod "));
        let modules: Vec<_> = declared.filter_map(|line| line.strip_suffix(';')).collect();
        let position = |name: &str| modules.iter().position(|module| *module == name);
        let (root, mut checked) = (concat!(env!("CARGO_MANIFEST_DIR"), "/src/"), 0);
        for file in WalkDir::new(root).into_iter().map(|file| file.unwrap().into_path()) {
            let name = file.to_str().unwrap().strip_prefix(root).unwrap();
            let own = position(name.split(['/', '.']).next().unwrap());
            let (Some(own), Ok(text)) = (own, std::fs::read_to_string(&file)) else { continue };
            for path in text.split("crate::").skip(1) {
                let list = path.strip_prefix('{').and_then(|list| list.split('}').next());
                for item in list.map_or(vec![path], |list| list.split(',').collect()) {
                    let used = item.trim().split([':', ';']).next().unwrap();
                    assert!(position(used).is_some_and(|used| used <= own), "{name} uses {used}");
                    checked += 1;
                }
            }
        }
        assert!(checked > 100);
    }
}
