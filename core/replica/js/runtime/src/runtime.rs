//! Keeps each app as it is once its modules have been evaluated. That follows from its code alone,
//! so a replica that has it at hand and one that has just started answer alike.

use hashlink::LinkedHashMap;
use troika_operations::app::Code;
use troika_quickjs::{Engine, Snapshot, Stop};
use troika_wire::Digest;
use troika_wire::level::Level;

use crate::exchange::Exchange;
use crate::loading::Loading;
use crate::modules::{Modules, WEB_MAIN};
use crate::{Failure, Invocation, Report};

/// For one request. All others wait meanwhile.
pub const STEPS_MAX: u64 = 50_000_000;
const LOADING_STEPS_MAX: u64 = 200_000_000;
/// For all apps together.
pub const LOADED_BYTES_MAX: u64 = 64 * 1024 * 1024;
const RESTORED_BYTES_PER_STEP: u64 = 32;

#[derive(Default)]
pub struct Runtime {
    engine: Engine,
    level: Level,
    /// With the web's APIs, and no app.
    bare: Option<Snapshot>,
    /// By the digest of their code, least recently used first.
    loaded: LinkedHashMap<Digest, Loaded>,
}

struct Loaded {
    snapshot: Snapshot,
    modules: Modules,
    unsupported_handlers: Vec<String>,
}

impl Loaded {
    fn size_bytes(&self) -> u64 {
        (self.snapshot.size_bytes() + self.modules.size_bytes()) as u64
    }
}

pub struct App<'a> {
    engine: &'a mut Engine,
    level: Level,
    loaded: &'a Loaded,
}

impl App<'_> {
    pub fn size_bytes(&self) -> u64 {
        self.loaded.size_bytes()
    }

    /// Refuses an app with a handler that would never run. It is for a new deployment: an app that
    /// is deployed already keeps serving.
    pub fn check_handlers(self) -> Result<Self, String> {
        match &self.loaded.unsupported_handlers[..] {
            [] => Ok(self),
            names => Err(format!(
                "The app exports handlers that would never run: {}. Troika calls only fetch().",
                names.join(", ")
            )),
        }
    }

    pub fn serve(self, invocation: Invocation) -> Report {
        let Loaded { snapshot, modules, .. } = self.loaded;
        let steps_max = invocation.steps_max;
        let mut exchange = Exchange::new(invocation, modules, self.level);
        let run = self.engine.run(snapshot, &[c"serve", c"finish"], steps_max, &mut exchange);
        let restoring = snapshot.size_bytes() as u64 / RESTORED_BYTES_PER_STEP;
        exchange.report(run.ending(), run.steps + restoring)
    }
}

impl Runtime {
    /// Apps get the web's APIs as they are at that level.
    pub fn set_level(&mut self, level: Level) {
        if self.level != level {
            (self.level, self.bare) = (level, None);
            self.loaded.clear();
        }
    }

    /// The error says why it is no app. `code` is asked only if the app is not at hand.
    pub fn load(
        &mut self,
        digest: Digest,
        code: impl FnOnce() -> Option<Code>,
    ) -> Result<App<'_>, String> {
        let damaged = "The app's code is damaged.";
        if !self.loaded.contains_key(&digest) {
            let loaded = self.evaluate(Modules::of(code().ok_or(damaged)?)?)?;
            let room = LOADED_BYTES_MAX.saturating_sub(loaded.size_bytes());
            while self.loaded.values().map(Loaded::size_bytes).sum::<u64>() > room {
                self.loaded.pop_front();
            }
            self.loaded.insert(digest, loaded);
        }
        let loaded = self.loaded.to_back(&digest).ok_or(damaged)?;
        Ok(App { engine: &mut self.engine, level: self.level, loaded })
    }

    fn evaluate(&mut self, modules: Modules) -> Result<Loaded, String> {
        let in_words = |stop: Stop| Failure::Stopped(stop).for_log(LOADING_STEPS_MAX);
        let bare = match &mut self.bare {
            Some(bare) => bare,
            none => {
                let web = Modules::web(self.level);
                let run = self.engine.boot(WEB_MAIN, LOADING_STEPS_MAX, &mut Loading::new(&web));
                none.insert(run.snapshot().map_err(in_words)?)
            }
        };
        let mut loading = Loading::new(&modules);
        let run = self.engine.run(bare, &[c"load"], LOADING_STEPS_MAX, &mut loading);
        let unsupported_handlers = run.ending().map_err(in_words).and(loading.outcome)?;
        Ok(Loaded { snapshot: run.snapshot().map_err(in_words)?, modules, unsupported_handlers })
    }
}
