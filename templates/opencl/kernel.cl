{% include "c/parameters.h" %}
{% for line in frame.summary %}
{{ line }}
{%- endfor %}
__kernel __attribute__((reqd_work_group_size({{ frame.kernel.local_size }}, 1, 1))) void {{ frame.kernel.entry }}(
{%- for argument in arguments %}
    {{ argument }},
{%- endfor %}
    const {{ frame.block }} p
) {
{%- for array in frame.shared %}
    __local {{ array.ty }} {{ array.name }}[{{ array.len }}] __attribute__((aligned(16)));
{%- endfor %}
    const u32 {{ frame.lane }} = get_local_id(0);
    const u32 {{ frame.group }} = get_group_id(0);
{%- for (binding, parameter) in frame.kernel.starts %}
    {%- let name = frame.buffers[*binding].name.as_str() %}
    {{ name }} += p.{{ frame.parameters[*parameter].name }} / sizeof(*{{ name }});
{%- endfor %}

{{ frame.body }}}
