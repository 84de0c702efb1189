// Each thread reports the lane number that a kernel would give it, the size of its subgroup, and a bit for each
// distance at which a shuffle brought it the lane that it should.

override threads: u32;

@group(0) @binding(0) var<storage, read_write> reports: array<vec4<u32>>;

@compute @workgroup_size(threads)
fn report(
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup_id: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
) {
    let lane = subgroup_id * subgroup_size + subgroup_lane;
    var reached = 0u;
    for (var distance = 1u; distance < min(subgroup_size, threads); distance *= 2u) {
        reached |= select(0u, distance, subgroupShuffleXor(lane, distance) == (lane ^ distance));
    }
    reports[index] = vec4(lane, subgroup_size, reached, 0u);
}
