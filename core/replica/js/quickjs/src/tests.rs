use std::ffi::{CStr, CString};

use crate::*;

const STEPS: u64 = 5_000_000;

/// Its main module evaluates the script that it is given, and reports the result.
struct Bench {
    main: CString,
    script: String,
    said: Vec<String>,
}

impl Host for Bench {
    fn call(&mut self, arguments: &[Argument], _: &mut Steps) -> Result<Value, String> {
        self.said.extend(arguments.first().and_then(|said| said.text()).map(String::from));
        Ok(Value::text(&self.script))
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

struct Rig {
    engine: Engine,
    booted: Snapshot,
}

fn bench(script: &str) -> Bench {
    let main = c"export function go() {
        try { host(String((0, eval)(host()))) } catch (error) { host(String(error)) }
    }";
    Bench { main: main.into(), script: script.into(), said: Vec::new() }
}

impl Rig {
    fn new() -> Self {
        let mut engine = Engine::default();
        let booted = engine.boot(c"main", STEPS, &mut bench("")).snapshot().unwrap();
        Self { engine, booted }
    }

    fn run(&mut self, script: &str, steps: u64) -> (Result<String, Stop>, u64) {
        let mut bench = bench(script);
        let run = self.engine.run(&self.booted, &[c"go"], steps, &mut bench);
        (run.ending().map(|()| bench.said.concat()), run.steps)
    }

    fn result(&mut self, script: &str) -> String {
        self.run(script, STEPS).0.unwrap()
    }
}

#[test]
fn nothing_lasts_from_one_run_to_the_next() {
    let mut rig = Rig::new();
    let script = "Array.prototype.n = ([].n ?? 0) + 1; globalThis.n = (globalThis.n ?? 0) + [].n";
    for _ in 0..3 {
        assert_eq!(rig.result(script), "1");
        assert_eq!(rig.run(&format!("{script}; for (;;);"), STEPS).0, Err(Stop::Steps));
    }
}

#[test]
fn no_work_is_free_and_no_script_can_catch_its_end() {
    let mut rig = Rig::new();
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
        assert_eq!(rig.run(script, STEPS), (Err(Stop::Steps), STEPS), "{script}");
    }
    for script in [
        "try { new ArrayBuffer(2 ** 30) } catch {}",
        "const all = []; for (;;) all.push('x'.repeat(1e5))",
        "let chain; for (;;) chain = { chain }",
    ] {
        assert_eq!(rig.run(script, 1 << 32).0, Err(Stop::Memory), "{script}");
    }
    let litter = "for (let i = 0; i < 2000; i++) { const a = [new ArrayBuffer(1e5)]; a.push(a) } 1";
    assert_eq!(rig.run(litter, 1 << 32).0.as_deref(), Ok("1"));
}

#[test]
fn every_recursion_ends_with_half_of_the_stack_to_spare() {
    let Rig { mut engine, booted } = Rig::new();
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
        let mut bench = bench(&script);
        let share = engine.share_of_stack_used(|engine| {
            let ending = engine.run(&booted, &[c"go"], 1 << 30, &mut bench).ending();
            let said = bench.said.concat().to_lowercase();
            assert!(ending == Err(Stop::Depth) || said.contains("stack"), "{script}: {ending:?} {said}");
        });
        assert!((0.001..0.5).contains(&share), "{script}: {share}");
    }
}

/// Replicas of one level must agree on these, whatever compiled them and wherever their heaps lie.
#[test]
fn steps_depth_and_maths_are_those_of_level_2() {
    let script = "
        const all = new Map(), shapes = [];
        for (let i = 0; i < 2000; i++) all.set(Object.create(shapes[i] = { i }), Symbol());
        let depth = 0;
        try { (function f() { depth++; f() })() } catch {}
        const sorted = [...all.keys()].sort((a, b) => Math.sin(a.i) - Math.sin(b.i));
        [depth, sorted[0].i, Math.tan(1e22), 10 ** 0.3, /(\\w+)é/iu.exec('cafÉ')[1], new Date()]";
    let (mut one, mut other) = (Rig::new(), Rig::new());
    let expected =
        "9989,1764,-1.628778225606899,1.9952623149688795,caf,Fri Jan 02 1970 00:00:00 GMT+0000";
    for rig in [&mut one, &mut other] {
        assert_eq!(rig.run(script, STEPS), (Ok(expected.into()), 4_218_241));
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
    assert_eq!(Rig::new().result(script), "1,1,1");
}

#[test]
fn a_snapshot_runs_only_where_it_was_made() {
    let (mut one, other) = (Rig::new(), Rig::new());
    let ending = one.engine.run(&other.booted, &[c"go"], STEPS, &mut bench("1")).ending();
    assert_eq!(ending, Err(Stop::Broken));
}

#[test]
fn a_lone_surrogate_is_one_replacement_character() {
    assert_eq!(Rig::new().result(r"'a\ud800b\udfff😀'"), "a\u{fffd}b\u{fffd}😀");
}
