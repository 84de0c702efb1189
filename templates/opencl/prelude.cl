// Helpers for OpenCL C alone.

//@ f64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;

//@ atom_add
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

//@ from_bits
$fn f32 from_bits(u32 bits) { return as_float(bits); }

//@ hidden_zero_$T for f32 f64
// Zero, which the compiler cannot know.
$fn $T hidden_zero_$T() { return from_bits((u32)get_num_groups(2) - 1); }

//@ unpack_float16
$fn f32 unpack_float16(u32 word, u32 at) {
    const ushort bits = word >> 16 * at;
    return vload_half(0, (const half*)&bits);
}

//@ pack_float16
$fn u32 pack_float16(f32 low, f32 high) {
    ushort bits[2];
    vstore_half_rte(low, 0, (half*)bits);
    vstore_half_rte(high, 1, (half*)bits);
    return upsample(bits[1], bits[0]);
}

//@ device_fence when ptx
// NVIDIA's mem_fence orders memory only within a group.
$fn void device_fence() { __asm__ volatile("membar.gl;" ::: "memory"); }

//@ device_fence
$fn void device_fence() { mem_fence(CLK_GLOBAL_MEM_FENCE); }

//@ shuffle_$T for u32 i32 bool when ptx
$fn $T shuffle_$T($T value, u32 mask) {
    u32 theirs;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(theirs) : "r"((u32)value), "r"(mask));
    return ($T)theirs;
}

//@ shuffle_$T for u64 i64 when ptx
$fn $T shuffle_$T($T value, u32 mask) {
    const u32 low = shuffle_u32((u32)value, mask), high = shuffle_u32((u32)(value >> 32), mask);
    return ($T)upsample(high, low);
}

//@ shuffle_$T for f32 f64 when ptx
$fn $T shuffle_$T($T value, u32 mask) { return as_$[float|double](shuffle_$U(as_$[uint|ulong](value), mask)); }
