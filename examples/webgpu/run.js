// Runs what `fusefold emit --dialect wgsl --json` prints, on a WebGPU device.

// The typed array for each element type. JavaScript has none for bfloat16, so that gives its bits.
export const ARRAYS = {
  bool: Uint8Array, i8: Int8Array, u8: Uint8Array, i16: Int16Array, u16: Uint16Array,
  i32: Int32Array, u32: Uint32Array, i64: BigInt64Array, u64: BigUint64Array,
  f16: globalThis.Float16Array, bf16: Uint16Array, f32: Float32Array,
};

// Takes a typed array for each input, by name, and gives one for each output. It throws at a fault in the data.
export async function run(device, plan, inputs) {
  device.pushErrorScope("validation");
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  // A new buffer holds zeros, which is all that `zeroed` asks.
  const create = (size, usage, contents) => {
    const buffer = device.createBuffer({ size, usage, mappedAtCreation: Boolean(contents) });
    if (contents) {
      new contents.constructor(buffer.getMappedRange()).set(contents);
      buffer.unmap();
    }
    return buffer;
  };
  const contents = new Map(plan.inputs.map(({ name, buffer }) => [buffer, inputs[name]]));
  const buffers = plan.buffers.map(({ bytes }, at) => create(bytes, STORAGE | COPY_SRC, contents.get(at)));

  const module = device.createShaderModule({ code: plan.source });
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const launch of plan.launches) {
    const slots = launch.bindings.map(({ buffer, offset, bytes, writable }) => ({
      type: writable ? "storage" : "read-only-storage",
      resource: { buffer: buffers[buffer], offset, size: bytes },
    }));
    const parameters = create(launch.parameters.length, UNIFORM, Uint8Array.from(launch.parameters));
    slots.push({ type: "uniform", resource: { buffer: parameters } });
    // A kernel may leave a binding unused, and then an automatic layout would lack it.
    const layout = device.createBindGroupLayout({
      entries: slots.map(({ type }, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } })),
    });
    pass.setPipeline(device.createComputePipeline({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module, entryPoint: launch.entry },
    }));
    const entries = slots.map(({ resource }, binding) => ({ binding, resource }));
    pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
    pass.dispatchWorkgroups(launch.groups);
  }
  pass.end();

  const copies = [...plan.outputs, ...(plan.faults ? [plan.faults] : [])].map(({ buffer }) => {
    const copy = create(buffers[buffer].size, COPY_DST | MAP_READ);
    encoder.copyBufferToBuffer(buffers[buffer], 0, copy, 0, copy.size);
    return copy;
  });
  device.queue.submit([encoder.finish()]);
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);

  await Promise.all(copies.map((copy) => copy.mapAsync(GPUMapMode.READ)));
  const record = plan.faults && new DataView(copies.at(-1).getMappedRange().slice(0));
  const outputs = {};
  for (const [at, { name, dtype, shape }] of plan.outputs.entries()) {
    const size = shape.reduce((product, extent) => product * extent, 1);
    outputs[name] = new ARRAYS[dtype](copies[at].getMappedRange(), 0, size).slice();
  }
  [...buffers, ...copies].forEach((buffer) => buffer.destroy());
  const fault = record?.getUint32(4, true);
  if (fault) throw new Error(plan.faults.messages[fault - 1].replace("<value>", record.getBigInt64(8, true)));
  return outputs;
}
