// Arithmetic on integers, where WGSL's operators will not do. An I32 travels as a u32, which wraps
// everywhere, and an I64 as a vec2u with the low word first.

fn neg_u32(a: u32) -> u32 { return 0u - a; }

fn abs_u32(a: u32) -> u32 { return a; }

fn div_u32(a: u32, b: u32) -> u32 { return select(a / b, 0u, b == 0u); }

fn rem_u32(a: u32, b: u32) -> u32 { return select(a % b, 0u, b == 0u); }

// a/b for a ≤ 2²¹, given the bits of 1/b. The exact (a + ½)/b is 1/2b from any whole number, and roundings move it by less.
fn divide_small(a: u32, inverse: u32) -> u32 { return u32((f32(a) + 0.5) * bitcast<f32>(inverse)); }

fn min_u32(a: u32, b: u32) -> u32 { return min(a, b); }

fn max_u32(a: u32, b: u32) -> u32 { return max(a, b); }

fn shl_u32(a: u32, b: u32) -> u32 { return select(0u, a << (b & 31u), b < 32u); }

fn shr_u32(a: u32, b: u32) -> u32 { return select(0u, a >> (b & 31u), b < 32u); }

fn lt_u32(a: u32, b: u32) -> bool { return a < b; }

fn le_u32(a: u32, b: u32) -> bool { return a <= b; }

// -a if the sign bit of s is set, and otherwise a.
fn signed_as(a: u32, s: u32) -> u32 { return select(a, 0u - a, s >= SIGN); }

fn neg_i32(a: u32) -> u32 { return 0u - a; }

fn abs_i32(a: u32) -> u32 { return signed_as(a, a); }

fn div_i32(a: u32, b: u32) -> u32 { return signed_as(div_u32(abs_i32(a), abs_i32(b)), a ^ b); }

fn rem_i32(a: u32, b: u32) -> u32 { return signed_as(rem_u32(abs_i32(a), abs_i32(b)), a); }

fn min_i32(a: u32, b: u32) -> u32 { return u32(min(i32(a), i32(b))); }

fn max_i32(a: u32, b: u32) -> u32 { return u32(max(i32(a), i32(b))); }

fn shl_i32(a: u32, b: u32) -> u32 { return shl_u32(a, b); }

fn shr_i32(a: u32, b: u32) -> u32 { return u32(i32(a) >> min(b, 31u)); }

fn lt_i32(a: u32, b: u32) -> bool { return i32(a) < i32(b); }

fn le_i32(a: u32, b: u32) -> bool { return i32(a) <= i32(b); }

fn wide_product(a: u32, b: u32) -> vec2u {
    let x = vec2u(a & 0xffffu, a >> 16u);
    let y = vec2u(b & 0xffffu, b >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return vec2u(a * b, x.y * y.y + (first >> 16u) + (second >> 16u));
}

fn add_i64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn sub_i64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn mul_i64(a: vec2u, b: vec2u) -> vec2u { return wide_product(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x); }

fn neg_i64(a: vec2u) -> vec2u { return sub_i64(vec2u(), a); }

fn abs_i64(a: vec2u) -> vec2u { return select(a, neg_i64(a), a.y >= SIGN); }

fn eq_i64(a: vec2u, b: vec2u) -> bool { return all(a == b); }

fn ne_i64(a: vec2u, b: vec2u) -> bool { return any(a != b); }

fn lt_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn lt_i64(a: vec2u, b: vec2u) -> bool { return select(lt_i32(a.y, b.y), a.x < b.x, a.y == b.y); }

fn le_i64(a: vec2u, b: vec2u) -> bool { return !lt_i64(b, a); }

fn min_i64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, lt_i64(a, b)); }

fn max_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, lt_i64(a, b)); }

fn shift_count(b: vec2u) -> u32 { return select(64u, min(b.x, 64u), b.y == 0u); }

fn shl_i64(a: vec2u, b: vec2u) -> vec2u {
    let n = shift_count(b);
    return vec2u(shl_u32(a.x, n), shl_u32(a.y, n) | shr_u32(a.x, 32u - n) | shl_u32(a.x, n - 32u));
}

fn shr_i64(a: vec2u, b: vec2u) -> vec2u {
    let n = shift_count(b);
    return vec2u(select(shr_i32(a.y, n - 32u), shr_u32(a.x, n) | shl_u32(a.y, 32u - n), n < 32u), shr_i32(a.y, n));
}

// The quotient of |a| and |b|, and then the remainder, or zeros if b is zero.
fn divide_sizes(a: vec2u, b: vec2u) -> vec4u {
    let d = abs_i64(b);
    var q = abs_i64(a);
    if ((q.y | d.y) == 0u) | ((d.x | d.y) == 0u) {
        return vec4u(div_u32(q.x, d.x), 0u, rem_u32(q.x, d.x), 0u);
    }
    var rest = vec2u();
    for (var i = 0u; i < 64u; i++) {
        rest = vec2u((rest.x << 1u) | (q.y >> 31u), (rest.y << 1u) | (rest.x >> 31u));
        let fits = !lt_u64(rest, d);
        q = vec2u((q.x << 1u) | u32(fits), (q.y << 1u) | (q.x >> 31u));
        rest = select(rest, sub_i64(rest, d), fits);
    }
    return vec4u(q, rest);
}

fn div_i64(a: vec2u, b: vec2u) -> vec2u {
    let q = divide_sizes(a, b).xy;
    return select(q, neg_i64(q), (a.y ^ b.y) >= SIGN);
}

fn rem_i64(a: vec2u, b: vec2u) -> vec2u {
    let rest = divide_sizes(a, b).zw;
    return select(rest, neg_i64(rest), a.y >= SIGN);
}

// An unsigned number as significand·2^(exponent - 32), with the significand's top bit set, and its
// lowest too if any were dropped.
fn normalised(a: vec2u) -> Parts {
    let zeros = select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
    let top = shl_i64(a, vec2u(zeros, 0u));
    return Parts(top.y | u32(top.x != 0u), 64 - i32(zeros));
}

fn philox_u32(seed: vec2u, stream: vec2u, position: vec2u) -> u32 {
    var key = seed;
    var c = vec4u((position.x >> 2u) | (position.y << 30u), position.y >> 2u, stream);
    for (var i = 0u; i < 10u; i++) {
        let p = wide_product(0xd2511f53u, c.x);
        let q = wide_product(0xcd9e8d57u, c.z);
        c = vec4u(q.y ^ c.y ^ key.x, q.x, p.y ^ c.w ^ key.y, p.x);
        key += vec2u(0x9e3779b9u, 0xbb67ae85u);
    }
    let pair = select(c.xy, c.zw, (position.x & 2u) != 0u);
    return select(pair.x, pair.y, (position.x & 1u) != 0u);
}
