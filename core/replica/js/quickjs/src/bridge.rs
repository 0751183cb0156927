//! The Rust code that runs inside the interpreter. Any call to QuickJS may exit by `longjmp`, so
//! these functions own nothing across such a call: the host's results are kept in the run context.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use rquickjs::qjs::{self, JSContext, JSModuleDef, JSValue, size_t};

use crate::meter::{self, StopReason, meter_of_thread};
use crate::{HostArgument, HostValue, ScriptHost, heap};

const ARGUMENTS_MAX: usize = 8;
const STEPS_PER_HOST_CALL: usize = 64;

#[derive(Clone, Copy)]
pub struct Realm {
    context: *mut JSContext,
    /// The main module's exports.
    exports: JSValue,
}

pub struct RunContext<'a> {
    host: &'a mut dyn ScriptHost,
    pub realm: Option<Realm>,
    /// The main module, or the exports to call.
    names: &'a [&'a CStr],
    host_result: Result<HostValue, String>,
}

impl<'a> RunContext<'a> {
    pub fn new(host: &'a mut dyn ScriptHost, realm: Option<Realm>, names: &'a [&'a CStr]) -> Self {
        Self { host, realm, names, host_result: Ok(HostValue::Null) }
    }
}

/// A run context exists whenever the interpreter runs.
unsafe fn run_context<'a>() -> &'a mut RunContext<'a> {
    unsafe { &mut *(*meter_of_thread()).run_context.cast() }
}

pub unsafe extern "C" fn boot() {
    unsafe {
        let runtime = qjs::JS_NewRuntime3(&qjs::JSRuntimeOptions {
            version: qjs::JS_RUNTIME_OPTIONS_VERSION as c_int,
            malloc_functions: &heap::FUNCTIONS,
            malloc_opaque: ptr::with_exposed_provenance_mut((*meter_of_thread()).heap),
            random_bytes: Some(seed_hash_tables),
            random_opaque: ptr::null_mut(),
        });
        qjs::JS_SetModuleLoaderFunc(runtime, Some(resolve), Some(load), ptr::null_mut());
        qjs::JS_SetHostPromiseRejectionTracker(runtime, Some(on_rejection), ptr::null_mut());
        let context = qjs::JS_NewContextRaw(runtime);
        // All intrinsics except `performance`, which has its own clock.
        for add in [
            qjs::JS_AddIntrinsicBaseObjects,
            qjs::JS_AddIntrinsicDate,
            qjs::JS_AddIntrinsicEval,
            qjs::JS_AddIntrinsicRegExp,
            qjs::JS_AddIntrinsicJSON,
            qjs::JS_AddIntrinsicProxy,
            qjs::JS_AddIntrinsicMapSet,
            qjs::JS_AddIntrinsicTypedArrays,
            qjs::JS_AddIntrinsicPromise,
            qjs::JS_AddIntrinsicWeakRef,
            qjs::JS_AddIntrinsicAToB,
        ] {
            require(add(context) == 0);
        }
        let kind = qjs::JSCFunctionEnum_JS_CFUNC_generic;
        let host = qjs::JS_NewCFunction2(context, Some(call_host), c"host".as_ptr(), 0, kind, 0);
        qjs::JS_SetPropertyStr(context, qjs::JS_GetGlobalObject(context), c"host".as_ptr(), host);

        let main = run_context().names.first().map_or(c"", |name| name).as_ptr();
        let loading = qjs::JS_LoadModule(context, main, main, qjs::JS_UNDEFINED);
        run_jobs(context);
        let state = qjs::JS_PromiseState(context, loading);
        require(state == qjs::JSPromiseStateEnum_JS_PROMISE_FULFILLED);
        let exports = qjs::JS_PromiseResult(context, loading);
        run_context().realm = Some(Realm { context, exports });
    }
}

pub unsafe extern "C" fn call_exports() {
    unsafe {
        let Some(realm) = run_context().realm else { return };
        for name in run_context().names {
            require(call_export(realm, name, &mut []));
            run_jobs(realm.context);
        }
    }
}

unsafe fn require(condition: bool) {
    if !condition {
        unsafe { meter::stop(StopReason::Internal) }
    }
}

/// Returns false if it threw.
unsafe fn call_export(realm: Realm, name: &CStr, arguments: &mut [JSValue]) -> bool {
    let Realm { context, exports } = realm;
    unsafe {
        let function = qjs::JS_GetPropertyStr(context, exports, name.as_ptr());
        if qjs::JS_IsUndefined(function) {
            return true;
        }
        let (count, arguments) = (arguments.len() as c_int, arguments.as_mut_ptr());
        let result = qjs::JS_Call(context, function, qjs::JS_UNDEFINED, count, arguments);
        qjs::JS_FreeValue(context, result);
        qjs::JS_FreeValue(context, function);
        !qjs::JS_IsException(result)
    }
}

unsafe fn run_jobs(mut context: *mut JSContext) {
    unsafe {
        let runtime = qjs::JS_GetRuntime(context);
        while qjs::JS_IsJobPending(runtime) {
            require(qjs::JS_ExecutePendingJob(runtime, &mut context) > 0);
        }
    }
}

unsafe extern "C" fn on_rejection(
    _context: *mut JSContext,
    promise: JSValue,
    reason: JSValue,
    is_handled: bool,
    _opaque: *mut c_void,
) {
    unsafe {
        let Some(realm) = run_context().realm else { return };
        let is_handled = if is_handled { qjs::JS_TRUE } else { qjs::JS_FALSE };
        // If a promise was rejected because of a stack overflow, this call overflows too.
        if !call_export(realm, c"onRejection", &mut [promise, reason, is_handled]) {
            meter::stop(StopReason::Depth);
        }
    }
}

/// A fixed seed is safe: a script that causes collisions only uses up its own steps.
unsafe extern "C" fn seed_hash_tables(_: *mut c_void, seed: *mut u8, bytes: size_t) -> c_int {
    for index in 0..bytes as usize {
        unsafe { seed.add(index).write((index as u8).wrapping_mul(151).wrapping_add(89)) };
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn troika_now() -> i64 {
    unsafe { run_context().host.now() }
}

unsafe extern "C" fn call_host(
    context: *mut JSContext,
    _this: JSValue,
    count: c_int,
    values: *mut JSValue,
) -> JSValue {
    unsafe {
        let mut arguments = [HostArgument::Nothing; ARGUMENTS_MAX];
        let arguments = &mut arguments[..ARGUMENTS_MAX.min(count as usize)];
        for (index, argument) in arguments.iter_mut().enumerate() {
            // Creating that error could run a script, which could free the earlier arguments.
            let Some(borrowed) = borrow(context, *values.add(index)) else {
                return qjs::JS_EXCEPTION;
            };
            *argument = borrowed;
        }
        run_context().host_result =
            run_context().host.call(arguments, &mut (*meter_of_thread()).steps_left);
        meter::charge(STEPS_PER_HOST_CALL);
        for argument in arguments {
            if let HostArgument::Text(text) = argument {
                qjs::JS_FreeCString(context, text.as_ptr().cast());
            }
        }
        match &run_context().host_result {
            Ok(value) => copy(context, value),
            Err(why) => throw(context, why),
        }
    }
}

/// Nothing is converted, so no script runs.
unsafe fn borrow<'a>(context: *mut JSContext, value: JSValue) -> Option<HostArgument<'a>> {
    unsafe {
        let (mut length, mut number): (size_t, f64) = (0, 0.0);
        let bytes = |start: *const u8, length: size_t| {
            (!start.is_null()).then(|| slice::from_raw_parts(start, length as usize))
        };
        let uint8 = qjs::JSTypedArrayEnum_JS_TYPED_ARRAY_UINT8 as c_int;
        if matches!(qjs::JS_VALUE_GET_TAG(value), qjs::JS_TAG_STRING | qjs::JS_TAG_STRING_ROPE) {
            let start = qjs::JS_ToCStringLen2(context, &mut length, value, false);
            bytes(start.cast(), length).map(HostArgument::Text)
        } else if qjs::JS_IsNumber(value) {
            qjs::JS_ToFloat64(context, &mut number, value);
            Some(HostArgument::Number(number))
        } else if qjs::JS_GetTypedArrayType(value) == uint8 {
            let start = qjs::JS_GetUint8Array(context, &mut length, value);
            bytes(start, length).map(HostArgument::Bytes)
        } else {
            Some(HostArgument::Nothing)
        }
    }
}

/// No script runs here either, so the run context's `host_result` stays valid.
unsafe fn copy(context: *mut JSContext, value: &HostValue) -> JSValue {
    unsafe {
        match value {
            HostValue::Null => qjs::JS_NULL,
            HostValue::Number(number) => qjs::JS_NewFloat64(*number),
            HostValue::Text(text) => new_string(context, text),
            HostValue::Bytes(bytes) => {
                qjs::JS_NewUint8ArrayCopy(context, bytes.as_ptr(), bytes.len() as size_t)
            }
            HostValue::List(items) => {
                let (list, flags) = (qjs::JS_NewArray(context), qjs::JS_PROP_C_W_E as c_int);
                for (index, item) in (0..).zip(items) {
                    let item = copy(context, item);
                    qjs::JS_DefinePropertyValueUint32(context, list, index, item, flags);
                }
                list
            }
        }
    }
}

unsafe fn new_string(context: *mut JSContext, text: &str) -> JSValue {
    unsafe { qjs::JS_NewStringLen(context, text.as_ptr().cast(), text.len() as size_t) }
}

/// QuickJS formats the message before it runs any script, and keeps 255 bytes of it.
unsafe fn throw(context: *mut JSContext, why: &str) -> JSValue {
    let length = why.floor_char_boundary(255) as c_int;
    unsafe { qjs::JS_ThrowTypeError(context, c"%.*s".as_ptr(), length, why.as_ptr()) }
}

unsafe fn name<'a>(text: *const c_char) -> Cow<'a, str> {
    unsafe { CStr::from_ptr(text).to_string_lossy() }
}

unsafe extern "C" fn resolve(
    context: *mut JSContext,
    importer: *const c_char,
    specifier: *const c_char,
    _opaque: *mut c_void,
) -> *mut c_char {
    unsafe {
        meter::charge(CStr::from_ptr(specifier).count_bytes() + STEPS_PER_HOST_CALL);
        run_context().host_result =
            run_context().host.resolve(&name(importer), &name(specifier)).map(HostValue::Text);
        match &run_context().host_result {
            Ok(HostValue::Text(module)) => {
                return qjs::js_strndup(context, module.as_ptr().cast(), module.len() as size_t);
            }
            Ok(_) => meter::stop(StopReason::Internal),
            Err(why) => throw(context, why),
        };
        ptr::null_mut()
    }
}

unsafe extern "C" fn load(
    context: *mut JSContext,
    module: *const c_char,
    _opaque: *mut c_void,
) -> *mut JSModuleDef {
    unsafe {
        let source = run_context().host.source(&name(module));
        let Some(source) = source else { meter::stop(StopReason::Internal) };
        let flags = (qjs::JS_EVAL_TYPE_MODULE | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as c_int;
        let length = source.count_bytes() as size_t;
        let compiled = qjs::JS_Eval(context, source.as_ptr(), length, module, flags);
        if qjs::JS_IsException(compiled) {
            return ptr::null_mut();
        }
        // The context has a reference too.
        qjs::JS_FreeValue(context, compiled);
        qjs::JS_VALUE_GET_PTR(compiled).cast()
    }
}
