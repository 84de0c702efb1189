//! The user's own queues, buffers and arrays.

#[cfg(feature = "cuda")]
mod cuda {
    use std::sync::Arc;

    use fusefold::{DType, Device, Spec, s};

    use crate::api::refused;

    #[test]
    fn slices_and_pointers_are_viewed_in_place() {
        let Some(opened) = crate::common::device("cuda") else { return };
        let stream = opened.cuda_stream().unwrap().context().new_stream().unwrap();
        let device = Device::from_cuda(stream.clone()).unwrap();
        let slice = Arc::new(stream.clone_htod(&[1u8, 2, 3, 4, 5, 6, 7]).unwrap());
        refused(device.tensor_from_cuda(slice.clone(), Spec::u8([8])), "too small");
        refused(opened.tensor_from_cuda(slice.clone(), Spec::u8([7])), "another CUDA stream");
        let x = device.tensor_from_cuda(slice.clone(), Spec::strided(DType::U8, [4], [2], 0)).unwrap();
        x.assign(&x * 10).eval().unwrap();
        let seen = stream.clone_dtoh(&*slice).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(seen, [10, 2, 30, 4, 50, 6, 70]);

        let address = x.slice(s![1..]).unwrap().cuda_ptr().unwrap();
        // SAFETY: the bytes are inside the slice, which lives to the end.
        let view = |spec| unsafe { device.tensor_from_cuda_ptr(address, spec) };
        refused(view(Spec::f32([1])), "multiple of 4");
        assert_eq!(view(Spec::u8([3])).unwrap().max().item::<u8>().unwrap(), 50);
    }

    #[test]
    fn another_device_has_no_stream() {
        refused(Device::cpu().cuda_stream(), "needs a CUDA device");
    }
}

#[cfg(feature = "opencl")]
mod opencl {
    use fusefold::ocl::flags::{CommandQueueProperties, MemFlags};
    use fusefold::ocl::{Buffer, Queue};
    use fusefold::{Device, Limits, Spec};

    use crate::api::refused;

    fn queue() -> Option<Queue> {
        Some(crate::common::device("opencl")?.opencl_queue().unwrap().clone())
    }

    fn ones(queue: &Queue, flags: MemFlags) -> Buffer<f32> {
        Buffer::builder().queue(queue.clone()).flags(flags).len(8192).copy_host_slice(&[1.0; 8192]).build().unwrap()
    }

    #[test]
    fn a_sub_buffer_is_updated_in_place_and_outlives_its_handle() {
        let Some(queue) = queue() else { return };
        // Bindings this small have the call cut the sub-buffer up further.
        let device = Device::from_opencl(queue.clone()).unwrap();
        let device = device.with_limits(&Limits { binding_bytes: 8192, ..device.limits().unwrap().clone() });
        let whole = ones(&queue, MemFlags::READ_WRITE);
        let x = device.tensor_from_opencl(&whole.create_sub_buffer(None, 4096, 4096).unwrap(), Spec::f32([4096]));
        let x = x.unwrap();
        x.assign(&x + 2).eval().unwrap();
        let mut seen = vec![0.0; 8192];
        whole.read(&mut seen).enq().unwrap();
        assert_eq!(seen, [[1.0; 4096], [3.0; 4096]].concat());
        let all = device.tensor_from_opencl(&whole, Spec::f32([4096])).unwrap();
        refused(x.assign(&all + 1).eval(), "views of one tensor");
        drop((whole, all));
        assert_eq!(x.sum().item::<f32>().unwrap(), 3.0 * 4096.0);
    }

    #[test]
    fn host_memory_is_used_in_place_only_if_it_is_aligned() {
        let ones = vec![1.0f32; 8200];
        let Some(queue) = queue() else { return };
        let device = Device::from_opencl(queue.clone()).unwrap();
        let total = |skip: usize| {
            let host = &ones[ones.as_ptr().align_offset(16) + skip..][..8192];
            // SAFETY: `ones` outlives the buffer, and nothing writes to either.
            let buffer = unsafe { Buffer::builder().queue(queue.clone()).len(8192).use_host_slice(host) }.build();
            device.tensor_from_opencl(&buffer.unwrap(), Spec::f32([8192]))?.sum().item::<f32>()
        };
        assert_eq!(total(0).unwrap(), 8192.0);
        match device.info().kind {
            fusefold::DeviceKind::Gpu => assert_eq!(total(1).unwrap(), 8192.0),
            _ => refused(total(1), "aligned to 16 bytes"),
        }
    }

    #[test]
    fn unfit_queues_and_buffers_are_refused() {
        let (Some(queue), Some(other)) = (queue(), queue()) else { return };
        let device = Device::from_opencl(queue.clone()).unwrap();
        let view = |queue, flags, len| device.tensor_from_opencl(&ones(queue, flags), Spec::f32([len]));
        refused(view(&queue, MemFlags::READ_WRITE, 8193), "too small");
        refused(view(&other, MemFlags::READ_WRITE, 1), "another OpenCL context");
        refused(view(&queue, MemFlags::WRITE_ONLY, 1), "WRITE_ONLY");
        let constant = view(&queue, MemFlags::READ_ONLY, 4).unwrap();
        refused(constant.assign(0).eval(), "read-only");
        let unordered =
            Queue::new(&queue.context(), queue.device(), Some(CommandQueueProperties::new().out_of_order()));
        refused(Device::from_opencl(unordered.unwrap()), "in-order");
    }
}

#[cfg(feature = "wgpu")]
mod wgpu {
    use fusefold::wgpu::{Buffer, BufferDescriptor, BufferUsages};
    use fusefold::{DType, Device, Error, Program, Spec};

    use crate::api::refused;

    fn device() -> Option<Device> {
        let opened = crate::common::device("webgpu")?;
        let (gpu, queue) = opened.wgpu_queue().unwrap();
        Some(Device::from_wgpu(gpu, queue).unwrap())
    }

    fn buffer(device: &Device, usage: BufferUsages) -> Buffer {
        let (gpu, queue) = device.wgpu_queue().unwrap();
        let usage = usage | BufferUsages::COPY_DST;
        let buffer = gpu.create_buffer(&BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false });
        queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&[1.0f32, 2.0, 3.0, 4.0]));
        buffer
    }

    #[test]
    fn recorded_calls_keep_their_numbers_and_buffers_until_submitted() {
        let Some(device) = device() else { return };
        let (gpu, queue) = device.wgpu_queue().unwrap();
        let mut encoder = gpu.create_command_encoder(&Default::default());
        let total = device.zeros(Spec::f32([])).unwrap();
        let x = device.tensor(vec![1.0f32; 100_000]).unwrap();
        let program: Program = "total += a * sum(x)".parse().unwrap();
        for a in [1.0, 10.0] {
            program.bind("x", &x).bind("a", a).bind("total", &total).record(&mut encoder).unwrap();
        }
        drop(x);
        let later = device.tensor(vec![5.0f32; 100_000]).unwrap();
        assert_eq!(total.item::<f32>().unwrap(), 0.0);
        queue.submit([encoder.finish()]);
        assert_eq!(pollster::block_on(total.to_vec_async::<f32>()).unwrap(), [1_100_000.0]);
        assert_eq!(later.sum().item::<f32>().unwrap(), 500_000.0);
    }

    #[test]
    fn earlier_calls_are_on_the_queue_once_the_user_has_it() {
        let Some(device) = crate::common::device("webgpu") else { return };
        let (step, count) = ("n += 1".parse::<Program>().unwrap(), device.tensor(&[0i32]).unwrap());
        let steps = |times: usize| (0..times).for_each(|_| drop(step.bind("n", &count).eval().unwrap()));
        for _ in 0..2 {
            steps(20);
            let (buffer, offset) = count.wgpu_buffer().unwrap();
            device.wgpu_queue().unwrap().1.write_buffer(buffer, offset, &100i32.to_le_bytes());
            steps(3);
            assert_eq!(count.item::<i32>().unwrap(), 103);
        }
    }

    #[test]
    fn the_largest_buffer_is_read_without_blocking() {
        let Some(device) = device() else { return };
        let len = device.wgpu_queue().unwrap().0.limits().max_buffer_size as usize / 4;
        let zeros = device.zeros(Spec::f32([len])).unwrap();
        assert_eq!(pollster::block_on(zeros.to_vec_async::<f32>()).unwrap().len(), len);
    }

    #[test]
    fn two_tensors_of_one_buffer_are_seen_to_overlap() {
        let Some(device) = device() else { return };
        let shared = buffer(&device, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let view = |spec| device.tensor_from_wgpu(&shared, spec).unwrap();
        let (head, tail) = (view(Spec::f32([3])), view(Spec::strided(DType::F32, [3], [1], 1)));
        tail.assign(&head).eval().unwrap();
        assert_eq!(view(Spec::f32([4])).to_vec::<f32>().unwrap(), [1.0, 1.0, 2.0, 3.0]);
        assert_eq!(tail.wgpu_buffer().unwrap(), (&shared, 4));
        refused(tail.assign(view(Spec::u8([3]))).eval(), "views of one tensor");
    }

    #[test]
    fn unfit_buffers_are_errors_and_not_panics() {
        let (Some(device), Some(other)) = (device(), device()) else { return };
        let view = |buffer: &Buffer, len| device.tensor_from_wgpu(buffer, Spec::f32([len]));
        let storage = buffer(&device, BufferUsages::STORAGE);
        refused(view(&storage, 5), "needs 20 bytes, and it has 16");
        refused(view(&buffer(&device, BufferUsages::UNIFORM), 4), "lacks STORAGE");
        refused(view(&buffer(&other, BufferUsages::STORAGE), 4).unwrap().sum().eval(), "doesn't match");
        let x = view(&storage, 4).unwrap();
        refused(x.to_vec::<f32>(), "lacks COPY_SRC");
        assert_eq!(x.sum().item::<f32>().unwrap(), 10.0);
        storage.destroy();
        refused(x.sum().eval(), "destroyed");
        assert_eq!(device.tensor(&[4.0f32; 4]).unwrap().sum().item::<f32>().unwrap(), 16.0);
    }

    #[test]
    fn a_device_without_compute_shaders_is_refused() {
        use fusefold::wgpu::{DeviceDescriptor, Instance, Limits};
        let Some(_) = device() else { return };
        let adapter = pollster::block_on(Instance::default().request_adapter(&Default::default())).unwrap();
        let webgl = DeviceDescriptor { required_limits: Limits::downlevel_webgl2_defaults(), ..Default::default() };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&webgl)).unwrap();
        refused(Device::from_wgpu(&gpu, &queue), "compute shaders");
    }

    /// Our own submissions and polls run the user's callbacks.
    #[test]
    fn a_callback_may_evaluate() {
        let Some(device) = device() else { return };
        let (sender, totals) = std::sync::mpsc::channel();
        let work = move || {
            let (gpu, queue) = device.wgpu_queue().unwrap();
            let (x, large) = (device.tensor(&[1.0f32, 2.0]).unwrap(), vec![0.5f32; 10 << 20]);
            x.sum().item::<f32>().unwrap();
            let inner = (x.clone(), sender.clone());
            queue.on_submitted_work_done(move || inner.1.send(inner.0.sum().item::<f32>().unwrap()).unwrap());
            x.sum().eval().unwrap();
            device.wait().unwrap();

            // This one comes before the callbacks of the buffers that uploads go through.
            let usage = BufferUsages::MAP_READ;
            let theirs =
                gpu.create_buffer(&BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false });
            device.tensor(&large).unwrap();
            let inner = device.clone();
            theirs.map_async(fusefold::wgpu::MapMode::Read, .., move |_| {
                sender.send(inner.tensor(&large).unwrap().max().item::<f32>().unwrap()).unwrap();
            });
            device.wait().unwrap();
        };
        let worker = std::thread::spawn(work);
        assert_eq!([(); 2].map(|()| totals.recv_timeout(std::time::Duration::from_secs(120))), [Ok(3.0), Ok(0.5)]);
        worker.join().unwrap();
    }

    #[test]
    fn a_lost_device_is_an_error() {
        let Some(device) = device() else { return };
        let x = device.tensor(&[1.0f32]).unwrap();
        x.sum().eval().unwrap();
        device.wgpu_queue().unwrap().0.destroy();
        let outcomes = [
            x.sum().eval().map(drop),
            x.max().eval().map(drop),
            x.item::<f32>().map(drop),
            pollster::block_on(x.to_vec_async::<f32>()).map(drop),
            device.tensor(&[0u8; 9000]).map(drop),
            device.wait(),
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::DeviceLost(_)))), "{outcomes:?}");
    }
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_keep_their_order() {
    use fusefold::ndarray::{Array2, s};
    let all = Array2::from_shape_fn((3, 4), |(row, column)| (10 * row + column) as i32);
    let views = [all.view(), all.t(), all.slice(s![..;-1, ..;-1]), all.slice(s![1.., ..;2]), all.slice(s![..0, ..;-1])];
    for view in views {
        assert_eq!(fusefold::Device::cpu().tensor(view).unwrap().to_ndarray::<i32>().unwrap(), view.into_dyn());
    }
    let total = "sum(x[:, 0])".parse::<fusefold::Program>().unwrap().bind("x", &all).eval().unwrap();
    assert_eq!(total.item::<i64>().unwrap(), 30);
}

#[cfg(feature = "nalgebra")]
#[test]
fn nalgebra_matrices_keep_their_order() {
    use fusefold::nalgebra::{DMatrix, Vector3};
    let device = fusefold::Device::cpu();
    let all = DMatrix::from_fn(3, 4, |row, column| (10 * row + column) as f64);
    assert_eq!(device.tensor(&all).unwrap().to_nalgebra::<f64>().unwrap(), all);
    let part = all.view((1, 1), (2, 2));
    assert_eq!(device.tensor(&part).unwrap().to_vec::<f64>().unwrap(), [11.0, 12.0, 21.0, 22.0]);
    assert_eq!(device.tensor(&all.row(1)).unwrap().to_vec::<f64>().unwrap(), [10.0, 11.0, 12.0, 13.0]);
    assert_eq!(device.tensor(&Vector3::new(1.0f32, 2.0, 3.0)).unwrap().shape(), [3]);
}
