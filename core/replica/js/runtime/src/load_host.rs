//! The script host that is used while modules are evaluated. Every request starts from the result,
//! so this host provides no time, random numbers or data.

use std::ffi::CStr;

use troika_quickjs::{HostArgument, HostResult, HostValue, ScriptHost, StepBudget};

use crate::log::truncate;
use crate::modules::Modules;
use crate::natives::{self, NativeArguments};

const ERROR_BYTES_MAX: usize = 4096;

pub struct LoadHost<'a> {
    pub modules: &'a Modules,
    /// The unsupported handlers that the app exports, or the reason why it did not load.
    pub outcome: Result<Vec<String>, String>,
}

impl<'a> LoadHost<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, outcome: Err("A module awaits something that never happens.".into()) }
    }
}

impl ScriptHost for LoadHost<'_> {
    fn call(&mut self, arguments: &[HostArgument], steps: &mut StepBudget) -> HostResult {
        let (name, arguments) = NativeArguments::parse(arguments, steps)?;
        match &*name {
            "loaded" => {
                let names = arguments.text(0).unwrap_or_default();
                let names = truncate(&names, ERROR_BYTES_MAX).split_whitespace();
                self.outcome = Ok(names.map(Into::into).collect());
            }
            "threw" | "refused" => {
                self.outcome = Err(truncate(&arguments.text(0)?, ERROR_BYTES_MAX).into())
            }
            "log" => {}
            "random" | "random bytes" => {
                return Err("Random numbers are unavailable outside a request, because every request would get the same. Draw them in fetch().".into());
            }
            _ => return natives::call(&name, &arguments, steps),
        }
        Ok(HostValue::Null)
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
