//! The script host that is used while an app handles one request.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use bytes::Bytes;
use troika_operations::app::{AppHttpResponse, AppRequest, Severity};
use troika_quickjs::{HostArgument, HostResult, HostValue, ScriptHost, StepBudget, StopReason};
use troika_wire::Digest;
use troika_wire::envelope::Headers;
use troika_wire::level::Level;

use crate::log::{RequestLog, truncate};
use crate::modules::Modules;
use crate::natives::{self, NativeArguments};
use crate::{AppStorage, InvocationError, response, storage};

/// If an app reads more headers than this, its reply varies by all headers.
const NAMES_READ_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 64;
const RANDOM_BYTES_MAX: usize = 65_536;
const STEPS_PER_RANDOM_BYTE: usize = 8;
const FAILURE_BYTES_MAX: usize = 4096;

pub struct Invocation<'a> {
    pub call: &'a AppRequest,
    pub body: Bytes,
    pub mount: &'a str,
    pub secrets: &'a BTreeMap<String, String>,
    pub storage: &'a mut dyn AppStorage,
    pub steps_max: u64,
}

pub struct InvocationResult {
    pub result: Result<AppHttpResponse, InvocationError>,
    pub steps: u64,
    pub headers_read: Vec<String>,
    pub drew_random_numbers: bool,
    pub log: Vec<(Severity, String)>,
}

impl InvocationResult {
    pub fn failed(failure: InvocationError) -> Self {
        let (steps, headers_read, drew_random_numbers, log) = Default::default();
        Self { result: Err(failure), steps, headers_read, drew_random_numbers, log }
    }
}

pub struct RequestHost<'a, 'app> {
    invocation: Invocation<'a>,
    modules: &'app Modules,
    level: Level,
    result: Option<Result<AppHttpResponse, InvocationError>>,
    headers_read: BTreeSet<String>,
    random_blocks: u64,
    log: RequestLog,
}

impl<'a, 'app> RequestHost<'a, 'app> {
    pub fn new(invocation: Invocation<'a>, modules: &'app Modules, level: Level) -> Self {
        let (result, headers_read, random_blocks, log) = Default::default();
        Self { invocation, modules, level, result, headers_read, random_blocks, log }
    }

    pub fn finish(self, run_result: Result<(), StopReason>, steps: u64) -> InvocationResult {
        let never =
            || InvocationError::Rejected("fetch() awaits something that never happens.".into());
        let result = self.result.unwrap_or_else(|| Err(never()));
        InvocationResult {
            result: run_result.map_err(InvocationError::Stopped).and(result),
            steps,
            headers_read: self.headers_read.into_iter().collect(),
            drew_random_numbers: self.random_blocks > 0,
            log: self.log.lines,
        }
    }

    fn record_header_read(&mut self, name: &str) {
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

    fn fail(&mut self, failure: fn(String) -> InvocationError, why: &str) {
        self.result = Some(Err(failure(truncate(why, FAILURE_BYTES_MAX).into())));
    }
}

fn pairs(map: &BTreeMap<String, String>) -> HostValue {
    HostValue::list(
        map.iter().map(|(name, value)| HostValue::list([name, value].map(HostValue::text))),
    )
}

impl ScriptHost for RequestHost<'_, '_> {
    fn call(&mut self, arguments: &[HostArgument], steps: &mut StepBudget) -> HostResult {
        let (name, arguments) = NativeArguments::parse(arguments, steps)?;
        let Invocation { call, mount, secrets, .. } = self.invocation;
        match &*name {
            "request" => {
                let [method, url, mount] = [&call.method, &call.url, mount].map(HostValue::text);
                let body = self.invocation.body.clone();
                let body = if body.is_empty() { HostValue::Null } else { HostValue::Bytes(body) };
                return Ok(HostValue::list([method, url, body, mount, pairs(secrets)]));
            }
            "header" => {
                let name = arguments.text(0)?;
                self.record_header_read(&name);
                return Ok(call.headers.0.get(&*name).map_or(HostValue::Null, HostValue::text));
            }
            "headers" => {
                self.record_header_read(Headers::ALL);
                return Ok(pairs(&call.headers.0));
            }
            "get" | "put" | "delete" | "list" => {
                return storage::call(self.invocation.storage, &name, &arguments, steps);
            }
            "random" => {
                steps.spend(8 * STEPS_PER_RANDOM_BYTE)?;
                let block = self.random_block();
                let bits = u64::from_le_bytes(std::array::from_fn(|index| block[index])) >> 11;
                return Ok(HostValue::Number(bits as f64 / (1u64 << 53) as f64));
            }
            "random bytes" => {
                let length = arguments.count(0).ok().filter(|length| *length <= RANDOM_BYTES_MAX);
                let length = length.ok_or("One call gives at most 65,536 random bytes.")?;
                steps.spend(length * STEPS_PER_RANDOM_BYTE)?;
                let bytes = std::iter::repeat_with(|| self.random_block()).flatten().take(length);
                return Ok(HostValue::Bytes(bytes.collect()));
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
                let response = response::validate(&arguments, self.level);
                self.result = Some(response.map_err(InvocationError::Rejected));
            }
            "refused" => self.fail(InvocationError::Rejected, &arguments.text(0)?),
            "threw" => self.fail(InvocationError::Threw, &arguments.text(0)?),
            _ => return natives::call(&name, &arguments, steps),
        }
        Ok(HostValue::Null)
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
