//! The Rust that runs inside the interpreter. Any call to QuickJS may leave by `longjmp`, so across
//! one these functions own nothing: what the host gives them lies in the session.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use rquickjs::qjs::{self, JSContext, JSModuleDef, JSValue, size_t};

use crate::meter::{self, Stop, meter_of_thread};
use crate::{Argument, Host, Value, heap};

const ARGUMENTS_MAX: usize = 8;
const STEPS_PER_HOST_CALL: usize = 64;

#[derive(Clone, Copy)]
pub struct Realm {
    context: *mut JSContext,
    /// The main module's.
    exports: JSValue,
}

pub struct Session<'a> {
    host: &'a mut dyn Host,
    pub realm: Option<Realm>,
    /// The main module, or the exports to call.
    names: &'a [&'a CStr],
    answer: Result<Value, String>,
}

impl<'a> Session<'a> {
    pub fn new(host: &'a mut dyn Host, realm: Option<Realm>, names: &'a [&'a CStr]) -> Self {
        Self { host, realm, names, answer: Ok(Value::Null) }
    }
}

/// The interpreter runs only while there is one.
unsafe fn session<'a>() -> &'a mut Session<'a> {
    unsafe { &mut *(*meter_of_thread()).session.cast() }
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
        // All but `performance`, which has a clock of its own.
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

        let main = session().names.first().map_or(c"", |name| name).as_ptr();
        let loading = qjs::JS_LoadModule(context, main, main, qjs::JS_UNDEFINED);
        run_jobs(context);
        let state = qjs::JS_PromiseState(context, loading);
        require(state == qjs::JSPromiseStateEnum_JS_PROMISE_FULFILLED);
        let exports = qjs::JS_PromiseResult(context, loading);
        session().realm = Some(Realm { context, exports });
    }
}

pub unsafe extern "C" fn call_exports() {
    unsafe {
        let Some(realm) = session().realm else { return };
        for name in session().names {
            require(call_export(realm, name, &mut []));
            run_jobs(realm.context);
        }
    }
}

unsafe fn require(holds: bool) {
    if !holds {
        unsafe { meter::stop(Stop::Broken) }
    }
}

/// Returns false if it threw.
unsafe fn call_export(
    Realm { context, exports }: Realm,
    name: &CStr,
    arguments: &mut [JSValue],
) -> bool {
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
        let Some(realm) = session().realm else { return };
        let is_handled = if is_handled { qjs::JS_TRUE } else { qjs::JS_FALSE };
        // A promise that is rejected because the stack is full leaves no room for this call.
        if !call_export(realm, c"onRejection", &mut [promise, reason, is_handled]) {
            meter::stop(Stop::Depth);
        }
    }
}

/// A script that floods a table only uses up its own steps.
unsafe extern "C" fn seed_hash_tables(_: *mut c_void, seed: *mut u8, bytes: size_t) -> c_int {
    for index in 0..bytes as usize {
        unsafe { seed.add(index).write((index as u8).wrapping_mul(151).wrapping_add(89)) };
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn troika_now() -> i64 {
    unsafe { session().host.now() }
}

unsafe extern "C" fn call_host(
    context: *mut JSContext,
    _this: JSValue,
    count: c_int,
    values: *mut JSValue,
) -> JSValue {
    unsafe {
        let mut arguments = [Argument::Nothing; ARGUMENTS_MAX];
        let arguments = &mut arguments[..ARGUMENTS_MAX.min(count as usize)];
        for (index, argument) in arguments.iter_mut().enumerate() {
            // Making that error could run a script, which could free the earlier arguments.
            let Some(borrowed) = borrow(context, *values.add(index)) else {
                return qjs::JS_EXCEPTION;
            };
            *argument = borrowed;
        }
        session().answer = session().host.call(arguments, &mut (*meter_of_thread()).steps_left);
        meter::charge(STEPS_PER_HOST_CALL);
        for argument in arguments {
            if let Argument::Text(text) = argument {
                qjs::JS_FreeCString(context, text.as_ptr().cast());
            }
        }
        match &session().answer {
            Ok(value) => copy(context, value),
            Err(why) => throw(context, why),
        }
    }
}

/// Nothing is converted, so no script runs.
unsafe fn borrow<'a>(context: *mut JSContext, value: JSValue) -> Option<Argument<'a>> {
    unsafe {
        let (mut length, mut number): (size_t, f64) = (0, 0.0);
        let bytes = |start: *const u8, length: size_t| {
            (!start.is_null()).then(|| slice::from_raw_parts(start, length as usize))
        };
        let uint8 = qjs::JSTypedArrayEnum_JS_TYPED_ARRAY_UINT8 as c_int;
        if matches!(qjs::JS_VALUE_GET_TAG(value), qjs::JS_TAG_STRING | qjs::JS_TAG_STRING_ROPE) {
            let start = qjs::JS_ToCStringLen2(context, &mut length, value, false);
            bytes(start.cast(), length).map(Argument::Text)
        } else if qjs::JS_IsNumber(value) {
            qjs::JS_ToFloat64(context, &mut number, value);
            Some(Argument::Number(number))
        } else if qjs::JS_GetTypedArrayType(value) == uint8 {
            let start = qjs::JS_GetUint8Array(context, &mut length, value);
            bytes(start, length).map(Argument::Bytes)
        } else {
            Some(Argument::Nothing)
        }
    }
}

/// No script runs here either, so the session's answer stays as it is.
unsafe fn copy(context: *mut JSContext, value: &Value) -> JSValue {
    unsafe {
        match value {
            Value::Null => qjs::JS_NULL,
            Value::Number(number) => qjs::JS_NewFloat64(*number),
            Value::Text(text) => new_string(context, text),
            Value::Bytes(bytes) => {
                qjs::JS_NewUint8ArrayCopy(context, bytes.as_ptr(), bytes.len() as size_t)
            }
            Value::List(items) => {
                let (list, flags) = (qjs::JS_NewArray(context), qjs::JS_PROP_C_W_E as c_int);
                for (index, item) in (0..).zip(items) {
                    qjs::JS_DefinePropertyValueUint32(
                        context,
                        list,
                        index,
                        copy(context, item),
                        flags,
                    );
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
        session().answer =
            session().host.resolve(&name(importer), &name(specifier)).map(Value::Text);
        match &session().answer {
            Ok(Value::Text(module)) => {
                return qjs::js_strndup(context, module.as_ptr().cast(), module.len() as size_t);
            }
            Ok(_) => meter::stop(Stop::Broken),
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
        let source = session().host.source(&name(module));
        let Some(source) = source else { meter::stop(Stop::Broken) };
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
