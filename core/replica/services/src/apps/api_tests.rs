//! Tests that the web APIs give the right value or an error, and that a response is rejected only
//! before the commit.

use troika_js_runtime::STRICT_LEVEL;
use troika_operations::app::{AppError, AppOperation, AppResponse, AppRun};

use super::tests::{Fixture, call};

fn call_within(script: &str, reserved_bytes: u64) -> AppOperation {
    let AppOperation::Call(call, _) = call(script) else { panic!() };
    AppOperation::Call(call, reserved_bytes)
}

/// Each script runs after a write, which must not be committed.
#[track_caller]
fn assert_errors(cases: &[(&str, &str)]) {
    let mut replica = Fixture::evaluator(STRICT_LEVEL);
    for (script, why) in cases {
        let AppRun { response, log, .. } =
            replica.run(&format!("await kv.put('a', '1'); {script}"));
        assert_eq!(response.status, 500, "{script}");
        assert!(log.iter().any(|(_, line)| line.contains(why)), "{script}: {log:?}");
        assert_eq!(replica.json("return kv.list()"), "[]", "{script}");
    }
}

#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let mut replica = Fixture::evaluator(STRICT_LEVEL);
    for (expression, json) in cases {
        let script = format!("await kv.put('a', 'é'); return {expression}");
        assert_eq!(replica.json(&script), *json, "{expression}");
    }
}

#[test]
fn a_locale_or_time_zone_that_would_be_ignored_is_an_error() {
    let scripts = [
        "new Date().toLocaleDateString('en-GB')",
        "new Date().toLocaleTimeString([], { hour12: false })",
        "new Date().toLocaleString(undefined, { timeZone: 'Asia/Tokyo' })",
        "1234.5.toLocaleString('de')",
        "1234n.toLocaleString('de')",
        "[1234].toLocaleString('de')",
        "new Float64Array(1).toLocaleString('de')",
        "'ä'.localeCompare('z', 'sv')",
        "'10'.localeCompare('9', undefined, { numeric: true })",
        "'I'.toLocaleLowerCase('tr-TR')",
        "'i'.toLocaleUpperCase(['az', 'en'])",
    ];
    assert_errors(&scripts.map(|script| (script, "no data on locales")));
    assert_values(&[
        ("['b', 'a'].sort((one, other) => one.localeCompare(other))", r#"["a","b"]"#),
        ("['É'.toLocaleLowerCase('fr-CA'), 'i'.toLocaleUpperCase()]", r#"["é","I"]"#),
        ("[new Date(0), 12, 3n].toLocaleString()", r#""01/01/1970, 12:00:00 AM,12,3""#),
    ]);
}

#[test]
fn keys_give_what_was_asked_for_or_an_error() {
    assert_values(&[
        ("[...new Uint8Array(await kv.get('a', 'arrayBuffer'))]", "[195,169]"),
        ("new Response(await kv.get('a', { type: 'stream' })).text()", r#""é""#),
        ("[await kv.get('a', { cacheTtl: 60 }), await kv.get('b', 'stream')]", r#"["é",null]"#),
        ("[...(await kv.list()).keys()]", "[0]"),
        ("[{ ...await kv.list() }, structuredClone(await kv.list())]", r#"[{"0":"a"},["a"]]"#),
    ]);
    assert_errors(&[
        ("await kv.get('missing', 'JSON')", "has the types"),
        ("await kv.get('a', { format: 'json' })", r#"no option "format""#),
        ("await kv.get(['a'])", "must be a string"),
        ("await kv.put('b', '', { expirationTtl: 60 })", r#"no option "expirationTtl""#),
        ("await kv.put('b', '', { metadata: {} })", r#"no option "metadata""#),
        ("await kv.put('b', '', 60)", "as an object"),
        ("await kv.put('b', new Uint8Array(1))", "must be a string"),
        ("await kv.list({ prefix: 'a' })", "takes a prefix"),
        ("await kv.list('', { cursor: 'a' })", r#"no option "cursor""#),
        ("await kv.list('', 10)", "as an object"),
        ("return (await kv.list()).keys.length", "gives an array"),
        ("return { keys: (await kv.list()).keys }", "gives an array"),
        ("for (const key of (await kv.list()).keys);", "gives an array"),
        ("return (await kv.list()).list_complete", "gives an array"),
        ("return (await kv.list()).cursor", "gives an array"),
        ("await kv.getWithMetadata('a')", "has only its value"),
    ]);
}

#[test]
fn the_other_apis_ignore_no_argument() {
    let hmac = "{ name: 'HMAC', hash: 'SHA-256', length: 0 }, true, []";
    let derive = "const { subtle } = crypto, salt = new Uint8Array(1);
        const key = await subtle.importKey('raw', salt, 'PBKDF2', false, ['deriveBits']);
        await subtle.deriveBits({ name: 'PBKDF2', hash: 'SHA-1', salt, iterations: 1 }, key, null)";
    assert_errors(&[
        ("new Response().cookies.set('a', '', { httponly: false })", r#"no option "httponly""#),
        ("new Response().cookies.set('a', '', { maxAge: '1h' })", "invalid maxAge"),
        ("new Response().cookies.set('a', '', { expires: new Date('?') })", "invalid maxAge"),
        ("new Response().cookies.set('a', '', { sameSite: true })", "invalid maxAge"),
        (&format!("await crypto.subtle.generateKey({hmac})"), "whole bytes"),
        (&format!("await crypto.subtle.importKey('raw', new Uint8Array(9), {hmac})"), "length"),
        (derive, "whole bytes"),
        ("structuredClone({ url: new URL(request.url) })", "URL cannot be cloned"),
        ("structuredClone(kv.get('a'))", "Promise cannot be cloned"),
        ("structuredClone(1, { transfer: [new ArrayBuffer(1)] })", "only copies"),
        ("request.body.getReader({ mode: 'byob' })", "default reader"),
        ("await request.body.getReader().closed", "reader.closed"),
    ]);
    let cookie =
        "(({ cookies, headers }) => [cookies.set('a', 'b', { secure: false }), ...headers][1])";
    let error =
        "new (class extends RangeError { constructor(n) { super(`${n}!`, { cause: n }) } })(1)";
    assert_values(&[
        (&format!("{cookie}(new Response())[1]"), r#""a=b; Path=/; HttpOnly; SameSite=Lax""#),
        ("structuredClone([Object(1), Object('ab'), Object(false)])", r#"[1,"ab",false]"#),
        (
            &format!("[structuredClone({error})].flatMap((it) => [it.name, it.message, it.cause])"),
            r#"["RangeError","1!",1]"#,
        ),
    ]);
}

#[test]
fn wait_until_does_its_work_in_the_transaction_or_fails_it() {
    let mut replica = Fixture::at_level(STRICT_LEVEL);
    let app = "export default { async fetch(request, { kv }, context) {
        const name = await request.text(), write = async () => kv.put(name, await kv.get(name) ?? '');
        const work = { promise: write, function: () => write, rejection: () => write().then(() => null.x) };
        context.waitUntil(work[name]?.());
        return Response.json(await kv.list());
    } }";
    replica.deploy(&[("index.js", app)]).unwrap();
    let statuses = ["promise", "function", "rejection"].map(|it| replica.run(it).response.status);
    assert_eq!((statuses, replica.json("")), ([200, 500, 500], r#"["promise"]"#.into()));
}

#[test]
fn a_response_that_a_client_could_not_read_is_refused_before_the_commit() {
    let encoded = |body: &str, coding: &str, more: &str| {
        format!("new Response({body}, {{ headers: {{ 'content-encoding': '{coding}' }}, {more} }})")
    };
    let no_content = "return new (class extends Response { get status() { return 204 } })('a')";
    let padded = "const response = new Response(null, { headers: { a: 'b' } });
        Array.prototype.join = () => 'b '; return response";
    assert_errors(&[
        (&format!("return {}", encoded("'plain'", "gzip", "")), "Content-Encoding"),
        (&format!("return {}", encoded("new Uint8Array(9)", "br", "")), "Content-Encoding"),
        (no_content, "cannot have a body"),
        (padded, "white space"),
    ]);
    let (mut replica, manual) =
        (Fixture::evaluator(STRICT_LEVEL), encoded("'a'", "br", "encodeBody: 'manual'"));
    for response in [
        encoded("new Uint8Array([0x1f, 0x8b, 8, 0])", "GZIP", ""),
        encoded("null", "gzip", ""),
        encoded("'plain'", "identity", ""),
        format!("((it) => new Response(it.body, it))({manual}).clone()"),
    ] {
        assert_eq!(replica.run(&format!("return {response}")).response.status, 200, "{response}");
    }
}

#[test]
fn a_write_commits_only_if_its_response_fits_the_reservation() {
    let mut replica = Fixture::evaluator(STRICT_LEVEL);
    let (write, respond) = ("await kv.put('a', '');", "return new Response('x'.repeat(101))");
    let both = [write, respond].concat();
    assert_eq!(replica.request(call_within(&both, 100)), AppResponse::ResponseTooLarge(101));
    assert_eq!(replica.json("return kv.list()"), "[]");
    assert!(matches!(replica.request(call_within(respond, 100)), AppResponse::Ran(_)));
    assert!(matches!(replica.request(call_within(&both, 101)), AppResponse::Ran(_)));
    assert_eq!(replica.json("return kv.list()"), r#"["a"]"#);
}

#[test]
fn a_handler_that_would_never_run_is_refused_unless_it_is_deployed_already() {
    let with =
        |name: &str| format!("export default {{ fetch: () => new Response(1), {name}() {{}} }}");
    let mut replica = Fixture::at_level(STRICT_LEVEL - 1);
    replica.deploy(&[("index.js", &with("scheduled"))]).unwrap();
    replica.transaction().raise_level(STRICT_LEVEL);
    assert_eq!(replica.json(""), "1");

    for name in ["scheduled", "queue", "email", "tail"] {
        let error = replica.deploy(&[("index.js", &(with(name) + ";"))]);
        assert!(
            matches!(&error, Err(AppError::DoesNotLoad(why)) if why.contains(name)),
            "{error:?}"
        );
    }
    let router = "export default { __proto__: new Proxy({}, { get: () => () => {} }), fetch() {} }";
    for app in [&with("helper"), router] {
        replica.deploy(&[("index.js", app)]).unwrap();
    }
}
