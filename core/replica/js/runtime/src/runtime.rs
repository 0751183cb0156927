//! Loads apps, and caches a snapshot of each after its modules are evaluated. The snapshot depends
//! only on the code, so replicas respond alike whether or not they had it cached.

use std::rc::Rc;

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
    loaded: LinkedHashMap<Digest, Rc<LoadedApp>>,
}

pub struct LoadedApp {
    snapshot: HeapSnapshot,
    modules: Modules,
    unsupported_handlers: Vec<String>,
}

impl LoadedApp {
    pub fn size_bytes(&self) -> u64 {
        (self.snapshot.size_bytes() + self.modules.size_bytes()) as u64
    }

    /// Rejects an app with a handler that would never run. Only new deployments are checked: an app
    /// that is already deployed keeps serving.
    pub fn check_handlers(&self) -> Result<(), String> {
        match &self.unsupported_handlers[..] {
            [] => Ok(()),
            names => Err(format!(
                "The app exports handlers that would never run: {}. Troika calls only fetch().",
                names.join(", ")
            )),
        }
    }
}

impl JsRuntime {
    /// `level` selects the version of the web APIs. `code` is called only if the app is not cached.
    /// The error says why the code does not load.
    pub fn load(
        &mut self,
        level: Level,
        digest: Digest,
        code: impl FnOnce() -> Option<AppCode>,
    ) -> Result<Rc<LoadedApp>, String> {
        if self.level != level {
            (self.level, self.base_snapshot) = (level, None);
            self.loaded.clear();
        }
        if let Some(app) = self.loaded.to_back(&digest) {
            return Ok(app.clone());
        }
        let modules = Modules::from_code(code().ok_or("The app's code is damaged.")?)?;
        let app = Rc::new(self.evaluate(modules)?);
        let others_bytes_max = LOADED_BYTES_MAX.saturating_sub(app.size_bytes());
        while self.loaded.values().map(|other| other.size_bytes()).sum::<u64>() > others_bytes_max {
            self.loaded.pop_front();
        }
        self.loaded.insert(digest, app.clone());
        Ok(app)
    }

    pub fn serve(&mut self, app: &LoadedApp, invocation: Invocation) -> InvocationResult {
        let steps_max = invocation.steps_max;
        let mut host = RequestHost::new(invocation, &app.modules, self.level);
        let run = self.engine.run(&app.snapshot, &[c"serve", c"finish"], steps_max, &mut host);
        let restoring = app.snapshot.size_bytes() as u64 / RESTORED_BYTES_PER_STEP;
        host.finish(run.result(), run.steps + restoring)
    }

    fn evaluate(&mut self, modules: Modules) -> Result<LoadedApp, String> {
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
        Ok(LoadedApp { snapshot: run.snapshot().map_err(describe)?, modules, unsupported_handlers })
    }
}
