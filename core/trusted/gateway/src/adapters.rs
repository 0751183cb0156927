//! The node, and what each protocol's adapter keeps between requests.

use std::rc::Rc;

use crate::apps::AppsState;
use crate::node::Node;
use crate::site::{SharedGzipCache, Uploads};
use crate::txn::RetryThrottle;

pub struct Adapters {
    pub node: Rc<Node>,
    pub gzip_cache: SharedGzipCache,
    pub uploads: Uploads,
    pub apps: AppsState,
    pub retry_throttle: RetryThrottle,
}

impl Adapters {
    pub fn new(node: Rc<Node>) -> Self {
        let (gzip_cache, uploads, apps, retry_throttle) = Default::default();
        Self { node, gzip_cache, uploads, apps, retry_throttle }
    }
}
