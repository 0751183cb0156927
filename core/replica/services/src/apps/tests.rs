use std::collections::BTreeMap;

use proptest::prelude::*;
use troika_execution::{Service, Transaction};
use troika_operations::app::*;
use troika_operations::auth::{Access, AuthOperation, TokenGrant};
use troika_operations::blobs::Payload;
use troika_operations::settings::{SettingsChange, SettingsOperation};
use troika_operations::site::{ReleaseStep, SiteOperation, SiteTarget};
use troika_operations::{Operation, Response, ServiceError};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Headers, Request};
use troika_wire::level::LEVEL;
use troika_wire::{Digest, Tag};

use crate::Router;
use crate::storage::{Key, reply_quota};
use crate::tests::{OWNER, TestReplica};

/// An app that runs the request's body as the body of a function.
pub(super) const EVALUATOR: &str = "const Async = (async () => {}).constructor;
    export default { async fetch(request, env) {
        const result = await Async('request', 'env', 'kv', await request.clone().text())(request, env, env.kv);
        return result instanceof Response ? result : Response.json(result ?? null);
    } }";

pub(super) struct Apps;
pub(super) type Fixture = TestReplica<Apps>;

pub(super) fn place() -> MountPoint {
    MountPoint { host: String::new(), at: "/app".into() }
}

pub(super) fn call(script: &str) -> AppOperation {
    AppOperation::Call(
        Box::new(AppRequest {
            path: "/app/x".into(),
            method: "POST".into(),
            url: "https://a/app/x".into(),
            headers: Headers(
                [("cookie".into(), "a=1%202".into()), ("x".into(), "y".into())].into(),
            ),
            body: Payload { tail: script.to_owned().into(), ..Payload::default() },
            ..AppRequest::default()
        }),
        u64::MAX,
    )
}

impl Fixture {
    pub(super) fn evaluator(level: u32) -> Self {
        let mut replica = Self::at_level(level);
        replica.deploy(&[("index.js", EVALUATOR)]).unwrap();
        replica
    }

    pub(super) fn request(&mut self, operation: AppOperation) -> AppResponse {
        self.time += 1000;
        match self.send(operation) {
            Response::App(response) => response,
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn change(&mut self, change: AppChange) -> Result<Option<AppSummary>, AppError> {
        match self.request(AppOperation::Change(place(), change)) {
            AppResponse::Apps(mut apps) => Ok(apps.pop()),
            AppResponse::Refused(error) => Err(error),
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn deploy(&mut self, modules: &[(&str, &str)]) -> Result<u64, AppError> {
        let modules = modules.iter().map(|(name, text)| (name.to_string(), text.to_string()));
        let code = AppCode { main: "index.js".into(), modules: modules.collect() };
        let payload = Payload { tail: encode(&code).into(), ..Payload::default() };
        self.change(AppChange::Deploy(payload)).map(|app| app.unwrap().live.number)
    }

    pub(super) fn run(&mut self, script: &str) -> AppRun {
        match self.request(call(script)) {
            AppResponse::Ran(ran) => *ran,
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn json(&mut self, script: &str) -> String {
        let AppRun { response, log, .. } = self.run(script);
        assert_eq!(response.status, 200, "{script}: {log:?}");
        String::from_utf8(response.body.into()).unwrap()
    }
}

#[test]
fn a_request_that_fails_says_why_and_changes_nothing() {
    let mut replica = Fixture::evaluator(LEVEL);
    for (script, why) in [
        ("for (;;);", "50 million steps"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1e6))", "64 MiB"),
        ("/(a+)+$/.test('a'.repeat(99) + 'b')", "steps"),
        ("await (async function f() { await f() })()", "stack"),
        ("await fetch('https://example.org')", "fetch is unavailable: an app has no network"),
        ("setTimeout(() => {}, 1)", "no timers"),
        ("process.env.X", "process is unavailable"),
        ("await crypto.subtle.digest('MD5', new Uint8Array())", "SHA-1 and SHA-2"),
        ("await new Promise(() => {})", "never happens"),
        ("return 'x'.repeat(2e6)", "1.5 MiB"),
        ("throw new Error('private')", "troika app logs"),
        ("throw { get toJSON() { throw 1 } }", "troika app logs"),
        ("kv.put('k', 'x'.repeat(2e6))", "troika app logs"),
        ("await import('/troika/host.js')", "troika app logs"),
        ("return new Response('', { headers: { a: '\\x7f' } })", "HTTP does not allow"),
        ("return new Response('its own', { status: 503 })", "its own"),
        ("for (let i = 0; ; i++) await kv.put('k' + i, '')", "steps"),
    ] {
        let AppRun { response, log, .. } =
            replica.run(&format!("await kv.put('a', 'b'); {script}"));
        let body = String::from_utf8_lossy(&response.body);
        assert!(response.status >= 500 && body.contains(why), "{script}: {body} {log:?}");
        assert!(
            !body.contains("private") && (response.status == 503 || !log.is_empty()),
            "{script}"
        );
        assert_eq!(replica.json("return kv.list()"), "[]", "{script}");
    }
}

#[test]
fn code_that_does_not_load_is_refused_with_its_file_and_line() {
    let mut replica = Fixture::evaluator(LEVEL);
    let before = replica.digest();
    let importer = ("index.js", "import './lib/a.js'");
    for (modules, why) in [
        (&[("index.js", "\n\nlet x = ;")][..], "index.js:3"),
        (&[importer, ("lib/a.js", "\nimport {")], "lib/a.js:2"),
        (&[importer, ("lib/a.js", "\n\n\nnull.x")], "lib/a.js:4"),
        (&[importer], "index.js imports \"./lib/a.js\": the app has no such file"),
        (&[("index.js", "import 'node:fs'")], "no Node.js"),
        (&[("index.js", "import '../x.js'")], "outside the app"),
        (&[("index.js", "export const fetch = 1")], "export default"),
        (&[("index.js", "const id = crypto.randomUUID()")], "outside a request"),
        (&[("index.js", "await new Promise(() => {})")], "never happens"),
        (&[("index.js", "for (;;);")], "200 million steps"),
        (&[("index.js", ""), ("/troika/a.js", "")], "no path within an app"),
    ] {
        let error = replica.deploy(modules);
        assert!(
            matches!(&error, Err(AppError::DoesNotLoad(text)) if text.contains(why)),
            "{error:?}"
        );
    }
    assert_eq!(replica.digest(), before);
}

#[test]
fn versions_and_secrets_come_and_go_and_a_removed_app_leaves_nothing() {
    let mut replica = Fixture::evaluator(LEVEL);
    assert_eq!(replica.change(AppChange::RollBack), Err(AppError::NoPreviousVersion));
    let secret = |value: Option<&str>| AppChange::SetSecret {
        name: "KEY".into(),
        value: value.map(Into::into),
    };
    replica.change(secret(Some("s"))).unwrap();
    replica.json("for (let i = 0; i < 2000; i++) await kv.put('k' + i, 'v')");
    let second = [
        (
            "index.js",
            "export default { fetch: async (_, env) => Response.json([env.KEY, (await import('./a/b.js')).n]) }",
        ),
        (
            "a/b.js",
            "import data from '../it.json' with { type: 'json' }; export const n = data[\"it's\"]",
        ),
        ("it.json", "{\n\"it's\": \"\\\\\"}"),
    ];
    assert_eq!([replica.deploy(&second), replica.deploy(&second)], [Ok(2), Ok(2)]);
    assert_eq!(replica.json(""), r#"["s","\\"]"#);
    assert_eq!(replica.change(AppChange::RollBack).unwrap().unwrap().keys, 2000);
    replica.change(secret(None)).unwrap();
    assert_eq!(replica.json("return [env.KEY, await kv.get('k7')]"), r#"[null,"v"]"#);
    assert_eq!(replica.deploy(&[("index.js", &format!("{EVALUATOR};"))]), Ok(3));

    assert_eq!(
        replica.change(AppChange::Remove { with_data: false }),
        Err(AppError::HasData { keys: 2000 })
    );
    assert_eq!(replica.change(AppChange::Remove { with_data: true }), Ok(None));
    assert_eq!(replica.request(call("")), AppResponse::NotMounted);
    (0..20).for_each(|_| replica.advance_time(0));
    let describe = SiteOperation::Release(SiteTarget::at("/"), ReleaseStep::Describe);
    assert!(matches!(replica.send(describe), Response::Site(site) if site.used_bytes == 0));
    assert!(replica.key_count() <= 3, "only the ledger, the pace and the store's clock may stay");
}

#[test]
fn a_full_store_accepts_only_writes_that_do_not_grow_it() {
    let mut replica = Fixture::evaluator(LEVEL);
    replica.json("await kv.put('a', 'long')");
    let change = SettingsChange { storage_bytes: Some(1), ..SettingsChange::default() };
    replica.send(SettingsOperation::Change(change));
    let full = replica.send(call("await kv.delete('a'); await kv.put('b', 'longer')"));
    assert_eq!(full, Response::Refused(ServiceError::StorageFull { limit_bytes: 1 }));
    assert_eq!(replica.json("await kv.put('a', ''); return kv.list()"), r#"["a"]"#);
}

#[test]
fn a_reply_varies_by_the_headers_that_were_read_in_whatever_way() {
    let mut replica = Fixture::evaluator(LEVEL);
    for (script, names) in [
        ("new Response(null, request); new Request(request).url", &[][..]),
        ("new Response('', request)", &["content-type"]),
        ("request.cookies", &["cookie"]),
        (
            "request.clone().headers.has('Missing'); new Headers(request.headers).get('X')",
            &["missing", "x"],
        ),
        ("request.headers.append('x', 'z')", &["x"]),
        ("[...request.headers.keys()]", &["*"]),
        ("return new Response('', request)", &["*"]),
        ("for (let i = 0; i < 99; i++) request.headers.get('h' + i)", &["*"]),
    ] {
        assert_eq!(
            replica.reply_to(Operation::App(call(script)).encode()).varies_by,
            names,
            "{script}"
        );
        assert_eq!(replica.run(script).response.status, 200, "{script}");
    }
}

#[test]
fn long_requests_wait_for_time_to_pass_and_short_ones_do_not() {
    let mut replica = Fixture::evaluator(LEVEL);
    let long = "for (let i = 0; i < 2e6; i++);";
    let ran = std::iter::repeat_with(|| replica.send(call(long))).take(20);
    assert!((1..5).contains(
        &ran.take_while(|response| *response != Response::App(AppResponse::RetryLater)).count()
    ));
    assert!(matches!(replica.send(call("return 1")), Response::App(AppResponse::Ran(_))));
    assert_eq!(replica.json(long), "null");
}

#[test]
fn work_outside_the_interpreter_is_metered() {
    let mut replica = Fixture::evaluator(LEVEL);
    for round in 0..11 {
        replica.json(&format!(
            "for (let i = 0; i < 5; i++) await kv.put(`{round} ${{i}}`, 'x'.repeat(1e6))"
        ));
    }
    for script in [
        "for (const key of await kv.list()) await kv.delete(key)",
        "for (const key of await kv.list()) await kv.put(key, '')",
        "const host = encodeURI('例'.repeat(999) + '.').repeat(9); for (const _ of 'ab') URL.canParse('http://' + host)",
    ] {
        assert!(replica.run(script).response.body.ends_with(b"million steps.\n"), "{script}");
    }
    let odd = "return ['blob:'.repeat(1e4) + 'http://a', 'blob:https://a/b'].map((it) => new URL(it).origin)";
    assert_eq!(replica.json(odd), r#"["null","https://a"]"#);
    assert_eq!(replica.json("return new URL('..', 'file:///a/C:').protocol"), r#""file:""#);
}

#[test]
fn a_batch_loads_one_app_and_defers_later_app_requests() {
    let mut replica = Fixture::evaluator(LEVEL);
    let code = AppCode { main: "a.js".into(), modules: [("a.js".into(), EVALUATOR.into())].into() };
    let payload = Payload { tail: encode(&code).into(), ..Payload::default() };
    let deployment = AppOperation::Change(place(), AppChange::Deploy(payload));
    let mut batch = Transaction::new(&mut replica.state, &mut replica.system_state, 1, 0);
    let is_deferred = [deployment.clone(), deployment, call("")].map(|operation| {
        let request = Request::new(Some(OWNER), Operation::App(operation).encode());
        let response: Response =
            decode(&replica.router.execute(&request, &mut batch).body).unwrap();
        response == Response::App(AppResponse::RetryLater)
    });
    assert_eq!(is_deferred, [false, true, true]);
}

#[test]
fn responses_saved_for_retries_count_against_a_daily_quota() {
    let mut replica = Fixture::evaluator(LEVEL);
    reply_quota::record(&mut replica.transaction(), Key::AppSavedReplyBytes, (1 << 30) - 5000);
    replica.has_idempotency_key = true;
    let write = "await kv.put('n', (await kv.get('n') ?? '') + 1); return 'x'.repeat(3000)";
    let statuses =
        ["return 'x'.repeat(9000)", write, write, write].map(|it| replica.run(it).response.status);
    assert_eq!(statuses, [200, 200, 200, 507]);
    replica.has_idempotency_key = false;
    assert_eq!(replica.json("return kv.get('n')"), r#""11""#);
    (replica.has_idempotency_key, replica.time) = (true, replica.time + 25 * 3_600_000);
    assert_eq!(replica.run(write).response.status, 200);
}

/// Logs of that level are still replayed, so these numbers must not change.
#[test]
fn the_steps_and_memory_of_an_app_are_those_of_level_2() {
    let mut replica = Fixture::at_level(3);
    replica.deploy(&[("index.js", EVALUATOR)]).unwrap();
    let script = "const url = new URL('../ü?a=%ff', 'https://faß.example/b/c');
        const key = await crypto.subtle.importKey('raw', new Uint8Array(9), { name: 'HMAC', hash: 'SHA-256' }, false, ['sign']);
        await kv.put(url.href, String(new Uint8Array(await crypto.subtle.sign('HMAC', key, new Uint8Array(1)))));
        return [request.cookies.get('a'), new TextDecoder('shift_jis').decode(new Uint8Array([0x88, 0x9f])), Math.random()]";
    let request = Request::new(None, Operation::App(call(script)).encode());
    let mut transaction = Transaction::new(&mut replica.state, &mut replica.system_state, 1, 0);
    let reply = Digest::of_bytes(&replica.router.execute(&request, &mut transaction).body);
    let steps = transaction.cost();
    let AppResponse::Apps(apps) = replica.request(AppOperation::List) else { panic!() };
    assert_eq!(
        (steps, apps[0].live.memory_bytes, &reply.0[..4]),
        (81_682, 500_504, &[47, 177, 126, 42][..])
    );
    assert_eq!(replica.json("return kv.list()"), r#"["https://xn--fa-hia.example/%C3%BC?a=%ff"]"#);
}

fn version(number: u64) -> String {
    format!("export default {{ fetch: () => Response.json({number}) }}")
}

#[test]
fn rollbacks_go_further_back_among_five_kept_versions() {
    let mut replica = Fixture::at_level(LEVEL);
    (1..=7).for_each(|number| _ = replica.deploy(&[("index.js", &version(number))]));
    replica.change(AppChange::RollBack).unwrap();
    assert_eq!(replica.deploy(&[("index.js", &version(8))]), Ok(8));
    for live in ["6", "5", "4", "3"] {
        replica.change(AppChange::RollBack).unwrap();
        assert_eq!(replica.json(""), live);
    }
    assert_eq!(replica.change(AppChange::RollBack), Err(AppError::NoPreviousVersion));
    assert_eq!(replica.change(AppChange::RollBackTo(2)), Err(AppError::NoSuchVersion));
    let app = replica.change(AppChange::RollBackTo(8)).unwrap().unwrap();
    assert!(app.versions.iter().map(|version| version.number).eq([3, 4, 5, 6, 8]));
    assert_eq!(replica.json(""), "8");
}

#[test]
fn a_token_for_an_app_only_deploys_that() {
    let (mut replica, token) = (Fixture::evaluator(LEVEL), Tag([2; 32]));
    let (name, app) = ("ci".into(), Some(place().at));
    let grant = TokenGrant {
        name,
        access: Access::Write,
        host: None,
        pages: None,
        keys: None,
        app,
        certificate: None,
    };
    replica.send(AuthOperation::AddToken(token, grant));
    replica.caller = Some(token);
    assert_eq!(replica.deploy(&[("index.js", &version(2))]), Ok(2));
    assert_eq!(replica.change(AppChange::RollBack).unwrap().unwrap().live.number, 1);
    let elsewhere = [("", "/app/below"), ("", "/"), ("a.test", "/app")]
        .map(|(host, at)| (MountPoint { host: host.into(), at: at.into() }, AppChange::RollBack));
    let here = [
        AppChange::Remove { with_data: true },
        AppChange::SetSecret { name: "A".into(), value: None },
    ];
    for (place, change) in elsewhere.into_iter().chain(here.map(|change| (place(), change))) {
        let response = replica.send(AppOperation::Change(place, change));
        assert_eq!(response, Response::Refused(ServiceError::Forbidden));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn keys_behave_as_an_ordered_map_within_a_request_and_after(
        requests in prop::collection::vec(
            prop::collection::vec(("[abé]{0,4}", prop::option::weighted(0.7, "[xy]{0,2}"), "[abé]{0,2}", 0usize..40), 1..30),
            1..12,
        ),
    ) {
        let (mut replica, mut model) = (Fixture::evaluator(LEVEL), BTreeMap::new());
        for steps in requests {
            let (mut script, mut expected) = (String::from("const seen = [];"), Vec::new());
            for (key, value, prefix, limit) in steps {
                let after = if limit % 2 == 0 { format!("{key:?}") } else { "undefined".into() };
                script += &match &value {
                    Some(value) => format!("await kv.put({key:?}, {value:?});"),
                    None => format!("await kv.delete({key:?});"),
                };
                script += &format!("seen.push(await kv.get({prefix:?}), await kv.list({prefix:?}, {{ after: {after}, limit: {limit} }}));");
                match value {
                    Some(value) => model.insert(key.clone(), value),
                    None => model.remove(&key),
                };
                let listed = model.keys().filter(|one| one.starts_with(&prefix) && (limit % 2 == 1 || **one > key));
                expected.push(model.get(&prefix).map_or("null".into(), |value| format!("{value:?}")));
                expected.push(format!("{:?}", listed.take(limit).collect::<Vec<_>>()).replace(' ', ""));
            }
            prop_assert_eq!(replica.json(&(script + "return seen")), format!("[{}]", expected.join(",")));
        }
    }
}

/// A statement that would leak state between requests in a faulty runtime, or that hits a limit.
fn statement() -> impl Strategy<Value = String> {
    let forms = prop::sample::select(vec![
        "globalThis.n = (globalThis.n ?? 0) + N; seen.push(n)",
        "seen.push(++counter, kept.push(N), Object.prototype.p); Object.prototype.p = N",
        "seen.push(Math.random(), crypto.randomUUID(), Date.now(), Math.sin(N) ** Math.E)",
        "await kv.put('k' + N % 7, JSON.stringify(seen).slice(-99))",
        "seen.push(await kv.get('k' + N % 7), await kv.list('k'))",
        "await kv.delete('k' + N % 7)",
        "{ const m = new Map(); for (let i = 0; i < N * 9; i++) m.set({}, Symbol()); seen.push(m.size) }",
        "{ let d = 0; try { (function f() { d++; f() })() } catch {} seen.push(d) }",
        "{ const r = new WeakRef({}); for (let i = 0; i < N * 20; i++) { const a = []; a[0] = a } seen.push(!r.deref()) }",
        "if (N % 9 == 0) for (let i = 0; ; i++) if (i % 1e5 == 0) console.log(i)",
        "if (N % 9 == 1) for (const all = []; ; console.log(all.length)) all.push(new ArrayBuffer(N * 9e3 + 3e5))",
        "if (N % 9 == 2) throw new Error(seen.length)",
    ]);
    (forms, 0..99u32).prop_map(|(form, number)| {
        form.replace('N', &number.to_string()).replace(&format!("JSO{number}"), "JSON")
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    #[test]
    fn a_replica_that_restarts_answers_random_apps_alike_and_has_the_same_digest(
        apps in prop::collection::vec(prop::collection::vec(statement(), 1..10), 1..4),
        restarts in prop::collection::vec(any::<bool>(), 4),
    ) {
        let (mut steady, mut restarting) = (Fixture::evaluator(LEVEL), Fixture::evaluator(LEVEL));
        for statements in apps {
            let code = format!(
                "let counter = 0; const kept = []; export default {{ async fetch(_, {{ kv }}) {{
                    const seen = []; {}; return Response.json(seen) }} }}",
                statements.join(";\n")
            );
            for replica in [&mut steady, &mut restarting] {
                replica.deploy(&[("index.js", &code)]).unwrap();
            }
            for restart in &restarts {
                if *restart {
                    restarting.router = Router::new(OWNER);
                }
                let [one, other] = [&mut steady, &mut restarting].map(|it| it.send_bytes(Operation::App(call("")).encode()));
                prop_assert_eq!(one, other);
                prop_assert_eq!(steady.digest(), restarting.digest());
            }
        }
    }
}
