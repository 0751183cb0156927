//! Loads apps, and caches a snapshot of each after its modules are evaluated. The snapshot depends
//! only on the code, so replicas respond alike whether or not they had it cached.

use hashlink::LinkedHashMap;
use troika_operations::app::AppCode;
use troika_quickjs::{Engine, HeapSnapshot, StopReason};
use troika_wire::Digest;
use troika_wire::level::Level;

use crate::load_host::LoadHost;
use crate::modules::{Modules, WEB_MAIN};
use crate::request_host::RequestHost;
use crate::{Invocation, InvocationError, InvocationResult};

/// The limit for one request, which blocks all other requests while it runs.
pub const STEPS_MAX: u64 = 50_000_000;
const LOADING_STEPS_MAX: u64 = 200_000_000;
/// For all apps together.
pub const LOADED_BYTES_MAX: u64 = 64 * 1024 * 1024;
const RESTORED_BYTES_PER_STEP: u64 = 32;

#[derive(Default)]
pub struct JsRuntime {
    engine: Engine,
    level: Level,
    /// A snapshot with the web APIs and no app.
    base_snapshot: Option<HeapSnapshot>,
    /// By the digest of their code, least recently used first.
    loaded: LinkedHashMap<Digest, CachedApp>,
}

struct CachedApp {
    snapshot: HeapSnapshot,
    modules: Modules,
    unsupported_handlers: Vec<String>,
}

impl CachedApp {
    fn size_bytes(&self) -> u64 {
        (self.snapshot.size_bytes() + self.modules.size_bytes()) as u64
    }
}

pub struct LoadedApp<'a> {
    engine: &'a mut Engine,
    level: Level,
    loaded: &'a CachedApp,
}

impl LoadedApp<'_> {
    pub fn size_bytes(&self) -> u64 {
        self.loaded.size_bytes()
    }

    /// Rejects an app with a handler that would never run. Only new deployments are checked: an app
    /// that is already deployed keeps serving.
    pub fn check_handlers(self) -> Result<Self, String> {
        match &self.loaded.unsupported_handlers[..] {
            [] => Ok(self),
            names => Err(format!(
                "The app exports handlers that would never run: {}. Troika calls only fetch().",
                names.join(", ")
            )),
        }
    }

    pub fn serve(self, invocation: Invocation) -> InvocationResult {
        let CachedApp { snapshot, modules, .. } = self.loaded;
        let steps_max = invocation.steps_max;
        let mut host = RequestHost::new(invocation, modules, self.level);
        let run = self.engine.run(snapshot, &[c"serve", c"finish"], steps_max, &mut host);
        let restoring = snapshot.size_bytes() as u64 / RESTORED_BYTES_PER_STEP;
        host.finish(run.result(), run.steps + restoring)
    }
}

impl JsRuntime {
    /// Selects the version of the web APIs that apps get.
    pub fn set_level(&mut self, level: Level) {
        if self.level != level {
            (self.level, self.base_snapshot) = (level, None);
            self.loaded.clear();
        }
    }

    /// The error says why the code does not load. `code` is called only if the app is not cached.
    pub fn load(
        &mut self,
        digest: Digest,
        code: impl FnOnce() -> Option<AppCode>,
    ) -> Result<LoadedApp<'_>, String> {
        let damaged = "The app's code is damaged.";
        if !self.loaded.contains_key(&digest) {
            let loaded = self.evaluate(Modules::from_code(code().ok_or(damaged)?)?)?;
            let room = LOADED_BYTES_MAX.saturating_sub(loaded.size_bytes());
            while self.loaded.values().map(CachedApp::size_bytes).sum::<u64>() > room {
                self.loaded.pop_front();
            }
            self.loaded.insert(digest, loaded);
        }
        let loaded = self.loaded.to_back(&digest).ok_or(damaged)?;
        Ok(LoadedApp { engine: &mut self.engine, level: self.level, loaded })
    }

    fn evaluate(&mut self, modules: Modules) -> Result<CachedApp, String> {
        let describe = |stop: StopReason| InvocationError::Stopped(stop).for_log(LOADING_STEPS_MAX);
        let base_snapshot = match &mut self.base_snapshot {
            Some(base_snapshot) => base_snapshot,
            none => {
                let web = Modules::web(self.level);
                let run = self.engine.boot(WEB_MAIN, LOADING_STEPS_MAX, &mut LoadHost::new(&web));
                none.insert(run.snapshot().map_err(describe)?)
            }
        };
        let mut loading = LoadHost::new(&modules);
        let run = self.engine.run(base_snapshot, &[c"load"], LOADING_STEPS_MAX, &mut loading);
        let unsupported_handlers = run.result().map_err(describe).and(loading.outcome)?;
        Ok(CachedApp { snapshot: run.snapshot().map_err(describe)?, modules, unsupported_handlers })
    }
}
