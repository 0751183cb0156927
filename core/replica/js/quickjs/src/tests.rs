use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;

use crate::*;

const STEPS: u64 = 5_000_000;

/// A host whose main module evaluates the given script and reports the result.
struct TestHost {
    main: CString,
    script: String,
    output: Vec<String>,
}

impl ScriptHost for TestHost {
    fn call(
        &mut self,
        arguments: &[HostArgument],
        _: &mut StepBudget,
    ) -> Result<HostValue, String> {
        self.output.extend(arguments.first().and_then(|output| output.text()).map(String::from));
        Ok(HostValue::text(&self.script))
    }

    fn now(&mut self) -> i64 {
        86_400_000
    }

    fn resolve(&self, _: &str, specifier: &str) -> Result<String, String> {
        Ok(specifier.into())
    }

    fn source(&self, _: &str) -> Option<&CStr> {
        Some(&self.main)
    }
}

struct Fixture {
    engine: Engine,
    booted: HeapSnapshot,
}

fn test_host(script: &str) -> TestHost {
    let main = c"export function go() {
        try { host(String((0, eval)(host()))) } catch (error) { host(String(error)) }
    }";
    TestHost { main: main.into(), script: script.into(), output: Vec::new() }
}

impl Fixture {
    fn new() -> Self {
        let mut engine = Engine::default();
        let booted = engine.boot(c"main", STEPS, &mut test_host("")).snapshot().unwrap();
        Self { engine, booted }
    }

    fn run(&mut self, script: &str, steps: u64) -> (Result<String, StopReason>, u64) {
        let mut test_host = test_host(script);
        let run = self.engine.run(&self.booted, &[c"go"], steps, &mut test_host);
        (run.result().map(|()| test_host.output.concat()), run.steps)
    }

    fn result(&mut self, script: &str) -> String {
        self.run(script, STEPS).0.unwrap()
    }
}

impl Engine {
    /// Fills the stack with a pattern, runs `work`, and returns the fraction that was overwritten.
    fn share_of_stack_used(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        const PAINT: u128 = u128::MAX / 3;
        unsafe { (*self.stack.0).fill(MaybeUninit::new(PAINT)) };
        work(self);
        let stack = unsafe { &*self.stack.0 };
        let clean = stack.iter().take_while(|word| unsafe { word.assume_init() } == PAINT);
        1.0 - clean.count() as f64 / stack.len() as f64
    }
}

#[test]
fn no_state_persists_between_runs() {
    let mut fixture = Fixture::new();
    let script = "Array.prototype.n = ([].n ?? 0) + 1; globalThis.n = (globalThis.n ?? 0) + [].n";
    for _ in 0..3 {
        assert_eq!(fixture.result(script), "1");
        assert_eq!(fixture.run(&format!("{script}; for (;;);"), STEPS).0, Err(StopReason::Steps));
    }
}

#[test]
fn all_work_is_metered_and_scripts_cannot_catch_a_limit() {
    let mut fixture = Fixture::new();
    for script in [
        "for (;;) try { for (;;); } catch {} finally { continue }",
        "/(a+)+$/.test('a'.repeat(60) + 'b')",
        "Array(2 ** 32 - 1).join('')",
        "Array.prototype.reverse.call({ length: 2 ** 53 - 1 })",
        "Array.prototype.copyWithin.call({ length: 2 ** 53 - 1 }, 0, 1)",
        "Array(2 ** 32 - 1).sort()",
        "'a'.repeat(1e6).indexOf('a'.repeat(5e5) + 'b')",
        "const b = new Uint8Array(1e6); for (let i = 0; i < 1000; i++) b.fill(i)",
        "const b = new Uint8Array(1e6); for (let i = 0; i < 1000; i++) b.indexOf(1)",
        "const a = 'a'.repeat(1e6), b = 'a'.repeat(1e6); for (let i = 0; i < 1000; i++) a < b",
        "const n = 7n ** 100000n; for (let i = 0; i < 100; i++) n * n",
        "for (let i = 0; i < 10000; i++) 1e308 % 1e-308",
        "let a = []; for (let i = 0; i < 60; i++) a = [a, a]; a.flat(Infinity)",
        "let a = 0; for (let i = 0; i < 60; i++) a = [a, a]; JSON.stringify(a)",
        "(function again() { Promise.resolve().then(again) })()",
        "Error.prepareStackTrace = () => { for (;;); }; null.x",
    ] {
        assert_eq!(fixture.run(script, STEPS), (Err(StopReason::Steps), STEPS), "{script}");
    }
    for script in [
        "try { new ArrayBuffer(2 ** 30) } catch {}",
        "const all = []; for (;;) all.push('x'.repeat(1e5))",
        "let chain; for (;;) chain = { chain }",
    ] {
        assert_eq!(fixture.run(script, 1 << 32).0, Err(StopReason::Memory), "{script}");
    }
    let garbage =
        "for (let i = 0; i < 2000; i++) { const a = [new ArrayBuffer(1e5)]; a.push(a) } 1";
    assert_eq!(fixture.run(garbage, 1 << 32).0.as_deref(), Ok("1"));
}

#[test]
fn every_recursion_ends_with_half_of_the_stack_to_spare() {
    let Fixture { mut engine, booted } = Fixture::new();
    let nest = |open: &str, close: &str| format!("'{open}'.repeat(1e5) + '{close}'.repeat(1e5)");
    for script in [
        "(function f() { f() })()".to_owned(),
        "const all = Array(100).fill(0); (function f() { f.apply(0, all) })()".into(),
        "({ get x() { return this.x } }).x".into(),
        "(function f() { [1, 2].sort(f) })()".into(),
        "(function f() { 'a'.replace(/a/, f) })()".into(),
        "(function f() { JSON.stringify({ toJSON: f }) })()".into(),
        "(function f() { new Date({ valueOf: f }) })()".into(),
        "(function* f() { yield* f() })().next()".into(),
        "(function f() { eval('f()') })()".into(),
        "let p = {}; for (let i = 0; i < 1e5; i++) p = new Proxy(p, {}); p.x".into(),
        "let p = []; for (let i = 0; i < 1e5; i++) p = new Proxy(p, {}); Array.isArray(p)".into(),
        "let f = Object; for (let i = 0; i < 12000; i++) { f = f.bind(); delete f.name } [] instanceof f".into(),
        "let i = [1].values(); for (let n = 0; n < 1e5; n++) i = i.map(String); i.next()".into(),
        "let a = []; for (let i = 0; i < 1e5; i++) a = [a]; a.flat(Infinity)".into(),
        format!("JSON.parse({})", nest("[", "]")),
        format!("eval({})", nest("{", "}")),
        format!("eval({})", nest("!", "1")),
        format!("eval({})", nest("a=>", "1")),
        format!("RegExp({})", nest("(?:", ")")),
        format!("RegExp({}, 'v')", nest("[", "]")),
    ] {
        let mut test_host = test_host(&script);
        let share = engine.share_of_stack_used(|engine| {
            let result = engine.run(&booted, &[c"go"], 1 << 30, &mut test_host).result();
            let output = test_host.output.concat().to_lowercase();
            assert!(result == Err(StopReason::Depth) || output.contains("stack"), "{script}: {result:?} {output}");
        });
        assert!((0.001..0.5).contains(&share), "{script}: {share}");
    }
}

/// Replicas at one level must agree on these values, whatever their compiler and heap address.
#[test]
fn steps_depth_and_maths_are_those_of_level_2() {
    let script = "
        const all = new Map(), shapes = [];
        for (let i = 0; i < 2000; i++) all.set(Object.create(shapes[i] = { i }), Symbol());
        let depth = 0;
        try { (function f() { depth++; f() })() } catch {}
        const sorted = [...all.keys()].sort((a, b) => Math.sin(a.i) - Math.sin(b.i));
        [depth, sorted[0].i, Math.tan(1e22), 10 ** 0.3, /(\\w+)é/iu.exec('cafÉ')[1], new Date()]";
    let (mut one, mut other) = (Fixture::new(), Fixture::new());
    let expected =
        "9989,1764,-1.628778225606899,1.9952623149688795,caf,Fri Jan 02 1970 00:00:00 GMT+0000";
    for fixture in [&mut one, &mut other] {
        assert_eq!(fixture.run(script, STEPS), (Ok(expected.into()), 4_218_241));
    }
}

#[test]
fn every_nan_is_stored_with_the_same_bits() {
    let script = "
        const odd = new Float64Array(new BigInt64Array([-1n]).buffer)[0];
        [16, 32, 64].flatMap((bits) => {
            const floats = new globalThis[`Float${bits}Array`](4);
            floats.fill(odd)[1] = odd;
            new DataView(floats.buffer)[`setFloat${bits}`](bits / 4, odd, true);
            floats[3] = NaN;
            return new Set(new globalThis[bits < 64 ? `Uint${bits}Array` : 'BigUint64Array'](floats.buffer)).size;
        })";
    assert_eq!(Fixture::new().result(script), "1,1,1");
}

#[test]
fn a_snapshot_runs_only_where_it_was_made() {
    let (mut one, other) = (Fixture::new(), Fixture::new());
    let result = one.engine.run(&other.booted, &[c"go"], STEPS, &mut test_host("1")).result();
    assert_eq!(result, Err(StopReason::Internal));
}

#[test]
fn a_lone_surrogate_is_one_replacement_character() {
    assert_eq!(Fixture::new().result(r"'a\ud800b\udfff😀'"), "a\u{fffd}b\u{fffd}😀");
}
