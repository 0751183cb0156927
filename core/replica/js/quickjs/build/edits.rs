//! Patches to QuickJS's source that the preprocessor cannot make.

use anyhow::ensure;

const REPLACEMENTS: [(&str, &str); 11] = [
    // The length of a hash chain decides how many steps a lookup takes, so no address is hashed.
    ("hash32(1 + (uintptr_t)proto)", "hash32(1 + meter_offset(proto))"),
    ("((uint64_t)(uintptr_t)proto >> 32)", "0"),
    ("hash_uintptr((uintptr_t)p)", "hash_uintptr(meter_offset(p))"),
    ("(uintptr_t)JS_VALUE_GET_PTR(key)", "meter_offset(JS_VALUE_GET_PTR(key))"),
    ("unlikely(sp < rt->stack_limit)", "meter_is_too_deep(alloca_size)"),
    ("js__gettimeofday_us() / 1000", "troika_now()"),
    // A NaN's bits depend on the compiler, and these stores would expose them.
    ("fp16_ptr[idx] = tofp16(d)", "fp16_ptr[idx] = tofp16(meter_one_nan(d))"),
    ("float_ptr[idx] = d", "float_ptr[idx] = meter_one_nan(d)"),
    ("double_ptr[idx] = d", "double_ptr[idx] = meter_one_nan(d)"),
    (
        "if (p->class_id == JS_CLASS_FLOAT16_ARRAY) {\n            v64",
        "d = meter_one_nan(d); if (p->class_id == JS_CLASS_FLOAT16_ARRAY) {\n            v64",
    ),
    (
        "if (class_id == JS_CLASS_FLOAT16_ARRAY) {\n            v =",
        "d = meter_one_nan(d); if (class_id == JS_CLASS_FLOAT16_ARRAY) {\n            v =",
    ),
];

pub fn apply(name: &str, text: &str) -> anyhow::Result<String> {
    let mut text = count_frames(text);
    for (old, new) in REPLACEMENTS.into_iter().filter(|_| name == "quickjs.c") {
        ensure!(text.matches(old).count() == 1, "{name} does not have `{old}` once");
        text = text.replace(old, new);
    }
    Ok(text)
}

/// Inserts `METER_FRAME` at the start of each function that is not marked inline. A signature
/// begins in the first column, and its opening brace is in the first column or ends that line.
fn count_frames(text: &str) -> String {
    let (mut edited, mut signature, mut previous) = (String::new(), "", "");
    for line in text.lines() {
        let begins_signature = line.starts_with(|first: char| first.is_ascii_alphabetic());
        if begins_signature {
            signature = line;
        }
        let opens_function =
            (line == "{" && previous.ends_with(')')) || (begins_signature && line.ends_with(") {"));
        let is_inline = signature.contains(" inline ") || signature.contains("force_inline ");
        edited.extend([line, if opens_function && !is_inline { " METER_FRAME\n" } else { "\n" }]);
        previous = line;
    }
    edited
}
