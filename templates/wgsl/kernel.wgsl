struct {{ frame.block }} {
{%- for field in frame.parameters %}
    {{ field.name }}: {{ field.ty }},
{%- else %}
    padding: u32,
{%- endfor %}
}
{% for buffer in frame.buffers %}
@group(0) @binding({{ loop.index0 }}) var<storage, {% if buffer.writable %}read_write{% else %}read{% endif %}> {{ buffer.name }}: array<{{ elements[loop.index0] }}>;
{%- endfor %}
@group(0) @binding({{ frame.buffers.len() }}) var<uniform> {{ frame.uniform }}: {{ frame.block }};
{%- for array in frame.shared %}
var<workgroup> {{ array.name }}: array<{% if array.contended %}atomic<u32>{% else %}{{ array.ty }}{% endif %}, {{ array.len }}>;
{%- endfor %}
{% for line in frame.summary %}
{{ line }}
{%- endfor %}
@compute @workgroup_size({{ frame.kernel.local_size }})
fn {{ frame.kernel.entry }}(
{%- if frame.shuffles %}
    @builtin(subgroup_id) subgroup_id: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
{%- else %}
    @builtin(local_invocation_index) {{ frame.lane }}: u32,
{%- endif %}
    @builtin(workgroup_id) group_id: vec3<u32>,
{%- if hides %}
    @builtin(num_workgroups) group_count: vec3<u32>,
{%- endif %}
) {
{%- if frame.shuffles %}
    // WGSL does not say how local_invocation_index falls into subgroups.
    let {{ frame.lane }} = subgroup_id * subgroup_size + subgroup_lane;
{%- endif %}
    let {{ frame.group }} = group_id.x;
    let p = {{ frame.uniform }};
{%- if hides %}
    hidden_zero = group_count.z - 1u;
{%- endif %}

{{ frame.body }}}
