// Counts the passes that have begun and not ended, and the submitted ones that have ended.

struct Counts {
    open: u32,
    submitted: u32,
}

@group(0) @binding(0) var<storage, read_write> counts: Counts;

@compute @workgroup_size(1)
fn begin() {
    counts.open += 1u;
}

@compute @workgroup_size(1)
fn end_recorded() {
    counts.open -= 1u;
}

@compute @workgroup_size(1)
fn end_submitted() {
    counts.open -= 1u;
    counts.submitted += 1u;
}
