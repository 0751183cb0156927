//! The host while modules are evaluated. Every request starts from the result, so it has no time,
//! no random numbers and no data.

use std::ffi::CStr;

use troika_quickjs::{Argument, Host, Steps, Value};

use crate::log::clip;
use crate::modules::Modules;
use crate::natives::{self, Arguments};

const ERROR_BYTES_MAX: usize = 4096;

pub struct Loading<'a> {
    pub modules: &'a Modules,
    /// The handlers that the app exports and that nothing calls, or why it did not load.
    pub outcome: Result<Vec<String>, String>,
}

impl<'a> Loading<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, outcome: Err("A module awaits something that never happens.".into()) }
    }
}

impl Host for Loading<'_> {
    fn call(&mut self, arguments: &[Argument], steps: &mut Steps) -> Result<Value, String> {
        let (name, arguments) = Arguments::of(arguments, steps)?;
        match &*name {
            "loaded" => {
                let names = arguments.text(0).unwrap_or_default();
                let names = clip(&names, ERROR_BYTES_MAX).split_whitespace();
                self.outcome = Ok(names.map(Into::into).collect());
            }
            "threw" | "refused" => {
                self.outcome = Err(clip(&arguments.text(0)?, ERROR_BYTES_MAX).into())
            }
            "log" => {}
            "random" | "random bytes" => {
                return Err("Random numbers are unavailable outside a request, because every request would get the same. Draw them in fetch().".into());
            }
            _ => return natives::call(&name, &arguments, steps),
        }
        Ok(Value::Null)
    }

    fn now(&mut self) -> i64 {
        0
    }

    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        self.modules.resolve(importer, specifier)
    }

    fn source(&self, module: &str) -> Option<&CStr> {
        self.modules.source(module)
    }
}
