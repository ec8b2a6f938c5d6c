// Arithmetic on F32. A float travels as its bits, in a u32. A shader's compiler may assume that there
// are no NaNs, infinities, signed zeros or denormals, and so they are only ever told by their bits.

const SIGN = 0x80000000u;

const INF = 0x7f800000u;

const NAN = 0x7fc00000u;

const ONE = 0x3f800000u;

fn real(a: u32) -> f32 { return bitcast<f32>(a); }

fn bits(x: f32) -> u32 { return bitcast<u32>(x); }

// The compiler cannot know that params.zero is zero. So it has to round x, and can neither contract
// nor reassociate it with what follows.
fn seal(x: f32) -> u32 { return bits(x) ^ params.zero; }

fn rounded(x: f32) -> f32 { return real(seal(x)); }

// These are the only inexact functions of WGSL that are used. They may be off by 2.5 and 2 ULPs.
fn reciprocal(x: f32) -> f32 { return 1.0 / x; }

fn inverse_root(x: f32) -> f32 { return inverseSqrt(x); }

fn abs_f32(a: u32) -> u32 { return a & ~SIGN; }

fn neg_f32(a: u32) -> u32 { return a ^ SIGN ^ params.zero; }

fn is_nan(a: u32) -> bool { return abs_f32(a) > INF; }

fn add_f32(a: u32, b: u32) -> u32 { return seal(real(a) + real(b)); }

fn sub_f32(a: u32, b: u32) -> u32 { return add_f32(a, neg_f32(b)); }

fn mul_f32(a: u32, b: u32) -> u32 { return seal(real(a) * real(b)); }

fn fma_f32(a: u32, b: u32, c: u32) -> u32 { return seal(fma(real(a), real(b), real(c))); }

// An integer that is ordered as the float is, with -0 just below 0.
fn rank(a: u32) -> i32 { return i32(ranked(a)); }

// The bits of that. It is its own inverse.
fn ranked(a: u32) -> u32 { return a ^ (u32(i32(a) >> 31u) >> 1u); }

// A NaN takes the rank of the one that beats all others.
fn rank_for_max(a: u32) -> u32 { return select(ranked(a), ~SIGN, is_nan(a)); }

fn rank_for_min(a: u32) -> u32 { return select(ranked(a), SIGN, is_nan(a)); }

fn eq_f32(a: u32, b: u32) -> bool { return ((a == b) & !is_nan(a)) | (abs_f32(a | b) == 0u); }

fn ne_f32(a: u32, b: u32) -> bool { return !eq_f32(a, b); }

fn lt_f32(a: u32, b: u32) -> bool { return (rank(a) < rank(b)) & (max(abs_f32(a), abs_f32(b)) - 1u < INF); }

fn le_f32(a: u32, b: u32) -> bool { return lt_f32(a, b) | eq_f32(a, b); }

fn min_f32(a: u32, b: u32) -> u32 { return select(b, a, is_nan(a) | (!is_nan(b) & (rank(a) < rank(b)))); }

fn max_f32(a: u32, b: u32) -> u32 { return select(b, a, is_nan(a) | (!is_nan(b) & (rank(a) > rank(b)))); }

// The whole number x with the sign of a; or a, if that is too large to have a fraction.
fn whole(a: u32, x: f32) -> u32 { return select(bits(x) | (a & SIGN), a, abs_f32(a) >= 0x4b000000u); }

fn trunc_f32(a: u32) -> u32 { return whole(a, trunc(real(abs_f32(a)))); }

fn round_f32(a: u32) -> u32 { return whole(a, round(real(abs_f32(a)))); }

fn floor_f32(a: u32) -> u32 {
    let t = trunc_f32(a);
    return select(t, bits(real(t) - 1.0), (t != a) & (a >= SIGN));
}

fn ceil_f32(a: u32) -> u32 { return floor_f32(a ^ SIGN) ^ SIGN; }

// The size of a float that is finite and not zero: significand·2^(exponent - 150), with the
// significand in [2²³, 2²⁴).
struct Parts { significand: u32, exponent: i32 }

fn parts(a: u32) -> Parts {
    let size = abs_f32(a);
    let shift = max(countLeadingZeros(size), 8u) - 8u;
    return Parts(((size << shift) & 0x7fffffu) | 0x800000u, i32(max(size >> 23u, 1u)) - i32(shift));
}

// x/2ⁿ to the nearest whole number, with ties to even, for x < 2³¹ and 0 < n < 32.
fn shift_to_even(x: u32, n: u32) -> u32 { return (x + (1u << (n - 1u)) - 1u + ((x >> n) & 1u)) >> n; }

// The float nearest to x·2^(exponent - 152), for x in [2²⁵, 2²⁶).
fn assemble(x: u32, exponent: i32) -> u32 {
    let significand = shift_to_even(x, u32(clamp(3 - exponent, 2, 27)));
    return min((u32(clamp(exponent, 1, 255) - 1) << 23u) + significand, INF);
}

// Correctly rounded: floats only estimate a quotient of integers, which the exact remainder then corrects.
fn div_f32(a: u32, b: u32) -> u32 {
    let x = parts(a);
    let y = parts(b);
    let shift = u32(x.significand < y.significand);
    let top = x.significand << shift;
    let inverse = reciprocal(f32(y.significand));
    var q = u32(f32(top) * inverse * 0x1p25f);
    q += u32(i32(round(f32(i32((top << 25u) - q * y.significand)) * inverse)));
    let rest = i32((top << 25u) - q * y.significand);
    var size = assemble((q - u32(rest < 0)) | u32(rest != 0), x.exponent - y.exponent + 127 - i32(shift));

    let infinite = (abs_f32(a) == INF) | (abs_f32(b) == 0u);
    let zero = (abs_f32(a) == 0u) | (abs_f32(b) == INF);
    size = select(select(size, 0u, zero), INF, infinite);
    return select(size | ((a ^ b) & SIGN), NAN, is_nan(a) | is_nan(b) | (infinite & zero));
}

// Corrected as div_f32 is.
fn sqrt_f32(a: u32) -> u32 {
    let x = parts(a);
    let m = x.significand << u32(~x.exponent & 1);
    let inverse = inverse_root(f32(m) * 0x1p23f);
    var q = u32(f32(m) * inverse * 0x1p23f);
    q += u32(i32(round(f32(i32((m << 23u) - q * q)) * inverse * 0.5)));
    let rest = i32((m << 23u) - q * q);
    q = q + u32(rest > i32(q)) - u32(rest <= -i32(q));
    let root = (u32((x.exponent + 125) >> 1u) << 23u) + q;
    return select(select(root, NAN, a > INF), a, (abs_f32(a) == 0u) | (a == INF));
}

// With one step of Newton's method.
fn rsqrt_f32(a: u32) -> u32 {
    let x = parts(a);
    let m = f32(x.significand << u32(~x.exponent & 1)) * 0x1p-23f;
    let y = rounded(inverse_root(m));
    let root = bits(fma(0.5 * y, rounded(fma(-y, rounded(m * y), 1.0)), y)) - (u32((x.exponent - 127) >> 1u) << 23u);
    return select(select(root, NAN, a > INF), a ^ INF, (abs_f32(a) == 0u) | (a == INF));
}

// Long division, eight bits at a time.
fn rem_f32(a: u32, b: u32) -> u32 {
    if (abs_f32(a) >= INF) | (abs_f32(b) - 1u >= INF) { return NAN; }
    if abs_f32(a) < abs_f32(b) { return a; }
    let x = parts(a);
    let y = parts(b);
    var rest = x.significand % y.significand;
    for (var gap = x.exponent - y.exponent; gap > 0; gap -= 8) {
        rest = (rest << u32(min(gap, 8))) % y.significand;
    }
    let shift = countLeadingZeros(rest) - 6u;
    return select(assemble(rest << shift, y.exponent + 2 - i32(shift)), 0u, rest == 0u) | (a & SIGN);
}
