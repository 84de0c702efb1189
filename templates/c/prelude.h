// Helpers for CUDA C and OpenCL C. Those marked `ptx` are for NVIDIA's compilers.

//@ max_f32 when ptx
$fn f32 max_f32(f32 a, f32 b) {
#if $ARCH >= 800
    f32 larger;
    $asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
#else
    return ((a > b) | (a != a)) ? a : b;
#endif
}

//@ min_f32 when ptx
$fn f32 min_f32(f32 a, f32 b) {
#if $ARCH >= 800
    f32 smaller;
    $asm("min.NaN.f32 %0, %1, %2;" : "=f"(smaller) : "f"(a), "f"(b));
    return smaller;
#else
    return ((a < b) | (a != a)) ? a : b;
#endif
}

//@ max_$T for f32 f64
$fn $T max_$T($T a, $T b) { return ((a > b) | (a != a)) ? a : b; }

//@ min_$T for f32 f64
$fn $T min_$T($T a, $T b) { return ((a < b) | (a != a)) ? a : b; }

//@ exp2_flush_f32 when ptx
// A subnormal result becomes zero.
$fn f32 exp2_flush_f32(f32 x) {
    f32 power;
    $asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

//@ exp2_f32 when ptx
$fn f32 exp2_f32(f32 x) {
    f32 power;
    $asm("ex2.approx.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

//@ exp4_f32 when ptx
// 4^x. Squaring reaches the subnormal results in half the instructions that the hardware's own way takes.
$fn f32 exp4_f32(f32 x) {
    const f32 root = exp2_flush_f32(x);
    return root * root;
}

//@ exp_f32 when ptx
// Good to 4 + 2|x| ulp.
$fn f32 exp_f32(f32 x) { return exp4_f32(x * 0.7213475f); }

//@ quick_div_f32 when ptx
// a / b to 2 ulp, for a normal b. It is 0 where the reciprocal of b is subnormal.
$fn f32 quick_div_f32(f32 a, f32 b) {
    f32 inverse;
    $asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    return a * inverse;
}

//@ quick_div_f64 when ptx
// a / b to 2 ulp, where b and its reciprocal are normal. The hardware gives 20 bits, and one step triples them.
$fn f64 quick_div_f64(f64 a, f64 b) {
    f64 rough;
    $asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(b));
    const f64 error = fma(-b, rough, 1.0);
    return a * fma(rough, fma(error, error, error), rough);
}

//@ log_f32 when ptx
// The natural logarithm. Outside [0.5, 2], the hardware's log2 is good to 2 ulp.
$fn f32 log_f32(f32 x) {
    f32 rough_log2;
    $asm("lg2.approx.f32 %0, %1;" : "=f"(rough_log2) : "f"(x));
    return log_from_log2_f32(x, rough_log2);
}

//@ div_$T for f32 f64
// a / b by a reciprocal, which the compiler shares between divisions by b, and a correction that makes a
// representable quotient exact. The scale keeps the reciprocal normal.
$fn $T div_$T($T a, $T b) {
    const $T up = fabs(b) < $[0x1p-40f|0x1p-400] ? $[0x1p40f|0x1p400] : 1;
    const $T scale = fabs(b) > $[0x1p100f|0x1p900] ? $[0x1p-32f|0x1p-64] : up;
    const $T top = a * scale, bottom = b * scale, inverse = 1 / bottom;
    const $T rough = top * inverse;
    const $T corrected = fma(fma(-rough, bottom, top), inverse, rough);
    return fabs(corrected) > 0 ? corrected : rough;
}

//@ add_$T for i32 i64
$fn $T add_$T($T a, $T b) { return ($T)(($U)a + ($U)b); }

//@ sub_$T for i32 i64
$fn $T sub_$T($T a, $T b) { return ($T)(($U)a - ($U)b); }

//@ mul_$T for i32 i64
$fn $T mul_$T($T a, $T b) { return ($T)(($U)a * ($U)b); }

//@ neg_$T for i32 i64
$fn $T neg_$T($T a) { return ($T)-($U)a; }

//@ abs_$T for i32 i64
$fn $T abs_$T($T a) { return a < 0 ? neg_$T(a) : a; }

//@ shl_$T for i32 i64
$fn $T shl_$T($T a, $T count) { return ($T)(($U)a << (count & $[31|63])); }

//@ permute when ptx
// Each digit of the selector picks a byte of (b, a), or with 8 added, that byte's sign.
$fn u32 permute(u32 a, u32 b, u32 selector) {
    u32 bytes;
    $asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(a), "r"(b), "r"(selector));
    return bytes;
}

//@ unpack_uint8 when ptx
$fn i32 unpack_uint8(u32 word, u32 at) { return permute(word, 0, 0x4440 + at); }

//@ unpack_int8 when ptx
$fn i32 unpack_int8(u32 word, u32 at) { return permute(word, 0, 0x8880 + 0x1111 * at); }

//@ unpack_uint8
$fn i32 unpack_uint8(u32 word, u32 at) { return (word >> 8 * at) & 0xff; }

//@ unpack_int8
$fn i32 unpack_int8(u32 word, u32 at) { return (i32)(word << (24 - 8 * at)) >> 24; }

//@ unpack_uint16
$fn i32 unpack_uint16(u32 word, u32 at) { return (word >> 16 * at) & 0xffff; }

//@ unpack_int16
$fn i32 unpack_int16(u32 word, u32 at) { return (i32)(word << (16 - 16 * at)) >> 16; }

//@ unpack_uint8_as_f32 when ptx
// Puts the byte in the fraction of 2^23, which is far quicker than a conversion.
$fn f32 unpack_uint8_as_f32(u32 word, u32 at) { return from_bits(permute(word, 0x4b000000, 0x7440 + at)) - 0x1p23f; }

//@ unpack_int8_as_f32 when ptx
// Puts the biased byte in the fraction of 2^23, which is far quicker than a conversion.
$fn f32 unpack_int8_as_f32(u32 word, u32 at) {
    return from_bits(permute(word ^ 0x80808080, 0x4b000000, 0x7440 + at)) - (0x1p23f + 128);
}

//@ unpack_uint16_as_f32 when ptx
// Puts the integer in the fraction of 2^23, which is far quicker than a conversion.
$fn f32 unpack_uint16_as_f32(u32 word, u32 at) {
    return from_bits(permute(word, 0x4b000000, 0x7410 + 0x22 * at)) - 0x1p23f;
}

//@ unpack_int16_as_f32 when ptx
// Puts the biased integer in the fraction of 2^23, which is far quicker than a conversion.
$fn f32 unpack_int16_as_f32(u32 word, u32 at) {
    return from_bits(permute(word ^ 0x80008000, 0x4b000000, 0x7410 + 0x22 * at)) - (0x1p23f + 32768);
}

//@ unpack_bfloat16
$fn f32 unpack_bfloat16(u32 word, u32 at) { return from_bits(at == 0 ? word << 16 : word & 0xffff0000); }

//@ unpack_float16 when ptx
$fn f32 unpack_float16(u32 word, u32 at) {
    f32 low, high;
    $asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high) : "r"(word));
    return at == 0 ? low : high;
}

//@ pack_float16 when ptx
$fn u32 pack_float16(f32 low, f32 high) {
    u32 word;
#if $ARCH >= 800
    $asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
    $asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(word) : "f"(low), "f"(high));
#endif
    return word;
}

//@ pack_bfloat16 when ptx
$fn u32 pack_bfloat16(f32 low, f32 high) {
#if $ARCH >= 800
    u32 word;
    $asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
#else
    return bfloat16_bits_f32(low) | bfloat16_bits_f32(high) << 16;
#endif
}

//@ pack_bfloat16
$fn u32 pack_bfloat16(f32 low, f32 high) { return bfloat16_bits_f32(low) | bfloat16_bits_f32(high) << 16; }

//@ inf_$T for f32 f64
$fn $T inf_$T() { return from_bits(0x7f800000); }

//@ nan_$T for f32 f64
$fn $T nan_$T() { return from_bits(0x7fc00000); }
