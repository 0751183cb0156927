use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::app::{AppCode, AppRequest};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::level::Level;

use crate::{AppStorage, Invocation, JsRuntime, STEPS_MAX};

/// Uses each module that differs between the levels, and responds with the results.
const SAMPLE: &str = r#"export default { scheduled() {}, async fetch(request, { kv }, context) {
    const seen = [];
    for (const probe of [
        () => new Date(0).toLocaleDateString("en-GB"),
        async () => typeof await kv.get("k", "arrayBuffer"),
        async () => (await kv.list("", { cursor: "c" })).keys.length,
        () => JSON.stringify(structuredClone(new URL(request.url))),
        () => new Response().cookies.set("a", "b", { partitioned: true }),
        () => context.waitUntil(() => {}),
        () => typeof new Blob(["a"]).stream().getReader({ mode: "byob" }),
        async () => (await crypto.subtle.generateKey({ name: "HMAC", hash: "SHA-1", length: 0 }, true, [])).type,
        () => Intl,
    ]) seen.push(await Promise.try(probe).then(String, (error) => error.name));
    return new Response(seen.join(), { headers: { "content-encoding": "gzip" } });
} };"#;

struct OneValue;

impl AppStorage for OneValue {
    fn get(&mut self, _: &str) -> Option<Bytes> {
        Some("v".into())
    }

    fn set(&mut self, _: &str, _: Option<Bytes>) -> usize {
        0
    }

    fn list(&mut self, _: &str, _: Option<&str>, visit: &mut crate::KeyVisitor) {
        visit("k", true);
    }

    fn now(&mut self) -> UnixMs {
        0
    }
}

/// The sample's heap size, its steps, and its response's body if it has one.
fn measure(runtime: &mut JsRuntime, level: Level) -> (u64, u64, Option<Bytes>) {
    let code =
        AppCode { main: "app.js".into(), modules: [("app.js".into(), SAMPLE.into())].into() };
    let app = runtime.load(level, Digest::default(), || Some(code)).unwrap();
    let size_bytes = app.size_bytes();
    let report = runtime.serve(
        &app,
        Invocation {
            call: &AppRequest {
                method: "GET".into(),
                url: "https://a/".into(),
                ..AppRequest::default()
            },
            body: Bytes::new(),
            mount: "/",
            secrets: &BTreeMap::new(),
            storage: &mut OneValue,
            steps_max: STEPS_MAX,
        },
    );
    (size_bytes, report.steps, report.result.ok().map(|response| response.body))
}

/// The build of commit 3be7aef produces these numbers. Its logs replay only if they stay the same.
#[test]
fn level_3_has_the_heap_size_steps_and_response_of_its_release() {
    let body = "01/01/1970,string,0,{},undefined,undefined,object,secret,ReferenceError";
    let mut runtime = JsRuntime::default();
    assert_eq!(measure(&mut runtime, 3), (505_189, 85_450, Some(body.into())));
}

/// Any change to `web/` shows here, and needs a new level once this one has been released.
#[test]
fn level_4_has_its_heap_size_and_steps_whatever_ran_before() {
    let (mut fresh, mut upgraded) = (JsRuntime::default(), JsRuntime::default());
    measure(&mut upgraded, 3);
    for runtime in [&mut fresh, &mut upgraded] {
        assert_eq!(measure(runtime, 4), (542_501, 85_359, None));
    }
}
