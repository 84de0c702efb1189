// Helpers for CUDA C alone.

//@ f64
typedef double f64;

//@ from_bits
$fn f32 from_bits(u32 bits) { return __uint_as_float(bits); }

//@ hidden_zero_$T for f32 f64
// Zero, which the compiler cannot know.
$fn $T hidden_zero_$T() { return from_bits(gridDim.z - 1); }

//@ pinned_div_$T for f32 f64
// CUDA rounds a quotient correctly, so only reproducible mode's rule for zero is left to apply.
$fn $T pinned_div_$T($T a, $T b) {
    const $T quotient = a / b;
    return fabs(quotient) <= $[0x1p-126f|0x1p-1022] ? 0 : quotient;
}

//@ pinned_sqrt_$T for f32 f64
$fn $T pinned_sqrt_$T($T x) { return sqrt(x); }

//@ cluster_barrier
$fn void cluster_barrier() {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

//@ load_from_peer
// The same shared element as `own`, in the group of this rank in the cluster.
template <typename T> $fn T load_from_peer(const T* own, u32 rank) {
    const volatile T* theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(own), "r"(rank));
    return *theirs;
}

//@ prefetch_word
$fn void prefetch_word(const void* word) { asm volatile("prefetch.global.L2 [%0];" :: "l"(word)); }
