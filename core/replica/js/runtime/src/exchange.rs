//! The host while an app answers one request.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use bytes::Bytes;
use troika_operations::app::{Call, Response, Severity};
use troika_quickjs::{Argument, Host, Steps, Stop, Value};
use troika_wire::Digest;
use troika_wire::envelope::Headers;
use troika_wire::level::Level;

use crate::log::{Log, clip};
use crate::modules::Modules;
use crate::natives::{self, Arguments};
use crate::{Failure, Storage, response, storage};

/// Beyond so many, a reply varies by all headers.
const NAMES_READ_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 64;
const RANDOM_BYTES_MAX: usize = 65_536;
const STEPS_PER_RANDOM_BYTE: usize = 8;
const FAILURE_BYTES_MAX: usize = 4096;

pub struct Invocation<'a> {
    pub call: &'a Call,
    pub body: Bytes,
    pub mount: &'a str,
    pub secrets: &'a BTreeMap<String, String>,
    pub storage: &'a mut dyn Storage,
    pub steps_max: u64,
}

pub struct Report {
    pub result: Result<Response, Failure>,
    pub steps: u64,
    pub headers_read: Vec<String>,
    pub drew_random_numbers: bool,
    pub log: Vec<(Severity, String)>,
}

impl Report {
    pub fn failed(failure: Failure) -> Self {
        let (steps, headers_read, drew_random_numbers, log) = Default::default();
        Self { result: Err(failure), steps, headers_read, drew_random_numbers, log }
    }
}

pub struct Exchange<'a, 'app> {
    invocation: Invocation<'a>,
    modules: &'app Modules,
    level: Level,
    result: Option<Result<Response, Failure>>,
    headers_read: BTreeSet<String>,
    random_blocks: u64,
    log: Log,
}

impl<'a, 'app> Exchange<'a, 'app> {
    pub fn new(invocation: Invocation<'a>, modules: &'app Modules, level: Level) -> Self {
        let (result, headers_read, random_blocks, log) = Default::default();
        Self { invocation, modules, level, result, headers_read, random_blocks, log }
    }

    pub fn report(self, ending: Result<(), Stop>, steps: u64) -> Report {
        let never = || Failure::Refused("fetch() awaits something that never happens.".into());
        let result = self.result.unwrap_or_else(|| Err(never()));
        Report {
            result: ending.map_err(Failure::Stopped).and(result),
            steps,
            headers_read: self.headers_read.into_iter().collect(),
            drew_random_numbers: self.random_blocks > 0,
            log: self.log.lines,
        }
    }

    fn note_header(&mut self, name: &str) {
        if self.headers_read.contains(name) || self.headers_read.contains(Headers::ALL) {
            return;
        }
        let is_listed = self.headers_read.len() < NAMES_READ_MAX && name.len() <= NAME_BYTES_MAX;
        if is_listed && name != Headers::ALL {
            self.headers_read.insert(name.into());
        } else {
            self.headers_read = [Headers::ALL.into()].into();
        }
    }

    fn random_block(&mut self) -> [u8; 32] {
        self.random_blocks += 1;
        Digest::of("random", &(self.invocation.call.seed, self.random_blocks)).0
    }

    fn fail(&mut self, failure: fn(String) -> Failure, why: &str) {
        self.result = Some(Err(failure(clip(why, FAILURE_BYTES_MAX).into())));
    }
}

fn pairs(map: &BTreeMap<String, String>) -> Value {
    Value::list(map.iter().map(|(name, value)| Value::list([name, value].map(Value::text))))
}

impl Host for Exchange<'_, '_> {
    fn call(&mut self, arguments: &[Argument], steps: &mut Steps) -> Result<Value, String> {
        let (name, arguments) = Arguments::of(arguments, steps)?;
        let Invocation { call, mount, secrets, .. } = self.invocation;
        match &*name {
            "request" => {
                let [method, url, mount] = [&call.method, &call.url, mount].map(Value::text);
                let body = self.invocation.body.clone();
                let body = if body.is_empty() { Value::Null } else { Value::Bytes(body) };
                return Ok(Value::list([method, url, body, mount, pairs(secrets)]));
            }
            "header" => {
                let name = arguments.text(0)?;
                self.note_header(&name);
                return Ok(call.headers.0.get(&*name).map_or(Value::Null, Value::text));
            }
            "headers" => {
                self.note_header(Headers::ALL);
                return Ok(pairs(&call.headers.0));
            }
            "get" | "put" | "delete" | "list" => {
                return storage::call(self.invocation.storage, &name, &arguments, steps);
            }
            "random" => {
                steps.spend(8 * STEPS_PER_RANDOM_BYTE)?;
                let block = self.random_block();
                let bits = u64::from_le_bytes(std::array::from_fn(|index| block[index])) >> 11;
                return Ok(Value::Number(bits as f64 / (1u64 << 53) as f64));
            }
            "random bytes" => {
                let length = arguments.count(0).ok().filter(|length| *length <= RANDOM_BYTES_MAX);
                let length = length.ok_or("One call gives at most 65,536 random bytes.")?;
                steps.spend(length * STEPS_PER_RANDOM_BYTE)?;
                let bytes = std::iter::repeat_with(|| self.random_block()).flatten().take(length);
                return Ok(Value::Bytes(bytes.collect()));
            }
            "log" => {
                let severity = match &*arguments.text(0)? {
                    "error" => Severity::Error,
                    "warning" => Severity::Warning,
                    _ => Severity::Info,
                };
                self.log.add(severity, &arguments.text(1)?);
            }
            "respond" => {
                self.result =
                    Some(response::check(&arguments, self.level).map_err(Failure::Refused))
            }
            "refused" => self.fail(Failure::Refused, &arguments.text(0)?),
            "threw" => self.fail(Failure::Threw, &arguments.text(0)?),
            _ => return natives::call(&name, &arguments, steps),
        }
        Ok(Value::Null)
    }

    fn now(&mut self) -> i64 {
        i64::try_from(self.invocation.storage.now()).unwrap_or(i64::MAX)
    }

    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        self.modules.resolve(importer, specifier)
    }

    fn source(&self, module: &str) -> Option<&CStr> {
        self.modules.source(module)
    }
}
