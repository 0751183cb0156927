//! Strangers' text reaches the libraries on every replica, so a panic there would end them all.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Nothing if it panics. The process's own hook, which aborts, does not hear of that.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                earlier(panic);
            }
        }));
    });
    IS_CONTAINED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(false);
    result.ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn the_hook_hears_only_of_other_panics() {
        static HEARD: AtomicUsize = AtomicUsize::new(0);
        panic::set_hook(Box::new(|_| _ = HEARD.fetch_add(1, Ordering::SeqCst)));
        assert_eq!([contain(|| panic!()), contain(|| 1)], [None, Some(1)]);
        assert_eq!(HEARD.load(Ordering::SeqCst), 0);
        assert!(panic::catch_unwind(|| panic!()).is_err());
        assert_eq!(HEARD.load(Ordering::SeqCst), 1);
    }
}
