//! The chunks of a page that is not stored yet.

use std::rc::{Rc, Weak};

use troika_wire::site::{BlobId, Operation};

use crate::Standing;

/// Gives its chunks up when dropped, so neither a client that hangs up nor a host that repeats
/// pieces can use up the cluster's uploads.
pub struct Staged {
    node: Weak<Standing>,
    pub blob: Option<BlobId>,
}

impl Staged {
    pub fn new(node: &Rc<Standing>) -> Self {
        Self { node: Rc::downgrade(node), blob: None }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((node, blob)) = self.node.upgrade().zip(self.blob) {
            node.client.order_and_forget(&Operation::Abandon { blob });
        }
    }
}
