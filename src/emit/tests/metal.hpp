// As much of Metal's standard library as naga's translation of the tests' kernels uses, for clang on the host.
#include <cstdio>
#include <vector>

#define device
#define thread
#define kernel
#define constant const

using half = _Float16;

namespace metal {

using uint = unsigned;
using ulong = unsigned long;

template <typename T> struct vec2 {
    T x, y;
    vec2() = default;
    vec2(T both) : x(both), y(both) {}
    vec2(T x, T y) : x(x), y(y) {}
    template <typename U> explicit vec2(vec2<U> other) : x(other.x), y(other.y) {}
#define LANEWISE(R, op) friend vec2<R> operator op(vec2 a, vec2 b) { return {R(a.x op b.x), R(a.y op b.y)}; }
    LANEWISE(T, -) LANEWISE(T, *) LANEWISE(T, &) LANEWISE(T, |) LANEWISE(T, <<) LANEWISE(T, >>) LANEWISE(bool, ==)
    void operator-=(vec2 other) { *this = *this - other; }
};
using uint2 = vec2<uint>;
using float2 = vec2<float>;
using half2 = vec2<half>;
struct uint3 { uint x, y, z; };

inline bool all(vec2<bool> a) { return a.x && a.y; }
template <typename T, typename U> T select(T a, U b, bool c) { return c ? b : a; }
template <typename T> vec2<T> select(vec2<T> a, vec2<T> b, vec2<bool> c) { return {c.x ? b.x : a.x, c.y ? b.y : a.y}; }
template <typename T> T abs(T a) { return a < 0 ? -a : a; }
template <typename T> T min(T a, T b) { return a < b ? a : b; }
template <typename T> T max(T a, T b) { return a > b ? a : b; }
template <typename T, typename U> T clamp(T a, U low, U high) { return min<T>(max<T>(a, low), high); }
template <typename T> T extract_bits(T a, uint first, uint count) { return T(uint(a) << (32 - first - count)) >> (32 - count); }

inline float abs(float a) { return __builtin_fabsf(a); }
inline float min(float a, float b) { return __builtin_fminf(a, b); }
inline float max(float a, float b) { return __builtin_fmaxf(a, b); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#define BUILTIN(name) inline float name(float a) { return __builtin_##name##f(a); }
BUILTIN(floor) BUILTIN(ceil) BUILTIN(trunc) BUILTIN(rint) BUILTIN(sqrt) BUILTIN(exp2)

}

using metal::float2, metal::half2, metal::uint2, metal::ulong;

template <typename T, typename U> T as_type(U value) { return __builtin_bit_cast(T, value); }

// Stands for a buffer, or the parameter block, of whatever type the kernel takes.
struct Memory {
    void* bytes;
    template <typename T> operator T&() const { return *(T*)bytes; }
};

// Runs a kernel with one input and one output, from standard input to standard output.
template <typename Kernel> void run(Kernel entry, unsigned groups, unsigned in_bytes, unsigned out_bytes) {
    std::vector<char> input(in_bytes), output(out_bytes);
    std::fread(input.data(), 1, in_bytes, stdin);
    volatile unsigned one = 1;
    unsigned sizes[] = {in_bytes, out_bytes};
    const Memory in{input.data()}, out{output.data()}, block{sizes};
    for (unsigned at = 0; at < 64 * groups; at++) {
        const metal::uint3 group{at / 64, 0, 0}, count{groups, one, one};
        // Only a kernel that hides a value asks for the count of groups.
        if constexpr (requires { entry(0, group, count, in, out, block, block); }) {
            entry(at % 64, group, count, in, out, block, block);
        } else {
            entry(at % 64, group, in, out, block, block);
        }
    }
    std::fwrite(output.data(), 1, out_bytes, stdout);
}
