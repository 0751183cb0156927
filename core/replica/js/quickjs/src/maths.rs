//! Exports one Rust implementation of the maths functions that C libraries round differently.

macro_rules! export {
    ($($name:ident($($argument:ident),+))+) => {$(
        #[unsafe(export_name = concat!("troika_", stringify!($name)))]
        extern "C" fn $name($($argument: f64),+) -> f64 {
            libm::$name($($argument),+)
        }
    )+};
}

export! {
    acos(x) acosh(x) asin(x) asinh(x) atan(x) atanh(x) cbrt(x) cos(x) cosh(x) exp(x) expm1(x)
    log(x) log10(x) log1p(x) log2(x) sin(x) sinh(x) tan(x) tanh(x)
    atan2(y, x) hypot(x, y) pow(x, y)
}
