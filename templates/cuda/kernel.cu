{% include "c/parameters.h" %}
{% for line in frame.summary %}
{{ line }}
{%- endfor %}
extern "C" __global__ void __launch_bounds__({{ frame.kernel.local_size }}
{%- if frame.kernel.occupancy > 0 %}, {{ frame.kernel.occupancy }}{% endif %})
{%- if frame.kernel.cluster > 1 %} __cluster_dims__({{ frame.kernel.cluster }}, 1, 1){% endif %} {{ frame.kernel.entry }}(
{%- for argument in arguments %}
    {{ argument }},
{%- endfor %}
    const {{ frame.block }} p
) {
{%- for array in frame.shared %}
    __shared__ __align__(16) {{ array.ty }} {{ array.name }}[{{ array.len }}];
{%- endfor %}
{%- if frame.kernel.waits %}
    asm volatile("griddepcontrol.wait;" ::: "memory");
{%- endif %}
    const u32 {{ frame.lane }} = threadIdx.x;
    const u32 {{ frame.group }} = blockIdx.x;

{{ frame.body }}}
