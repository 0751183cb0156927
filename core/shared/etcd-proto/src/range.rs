//! The order and the limit of a range. A replica applies them to each reply, and Troxy uses them to
//! merge the replies of a long range.

use troika_operations::kv::KeyValue;

use crate::RangeRequest;
use crate::range_request::{SortOrder, SortTarget};

impl RangeRequest {
    pub fn items_max(&self) -> usize {
        usize::try_from(self.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX)
    }

    /// Keeps one item above the limit, which shows that there are more.
    pub fn sort_and_truncate(&self, items: &mut Vec<KeyValue>) {
        // An unstable sort needs no extra memory.
        items.sort_unstable_by(|a, b| {
            let ascending = match self.sort_target() {
                SortTarget::Key => a.key.cmp(&b.key),
                SortTarget::Version => a.version.cmp(&b.version),
                SortTarget::Create => a.created.cmp(&b.created),
                SortTarget::Mod => a.modified.cmp(&b.modified),
                SortTarget::Value => a.value.cmp(&b.value),
            };
            let is_descending = self.sort_order() == SortOrder::Descend;
            if is_descending { ascending.reverse() } else { ascending }
                .then_with(|| a.key.cmp(&b.key))
        });
        items.truncate(self.items_max().saturating_add(1));
    }
}
