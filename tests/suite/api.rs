//! Tensors, host arrays and calls, and what each says to bad input.

use fusefold::{DType, Device, DeviceKind, Error, Expr, HostArray, Limits, Program, Result, Spec, s};

use crate::common::{device, on_every_device};

on_every_device!(
    bytes_of_any_length_come_back_unchanged,
    views_share_their_elements,
    outputs_go_into_given_tensors,
    host_arrays_are_read_but_never_written,
    explain_compiles_nothing,
    tensors_print_their_values
);

#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

fn program(text: &str) -> Program {
    text.parse().unwrap()
}

fn bytes_of_any_length_come_back_unchanged(target: &str) {
    let Some(device) = device(target) else { return };
    let pattern: Vec<u8> = (0..251).collect();
    let all = pattern.repeat(140_000);
    // The longest goes through each of the two upload buffers, and the first again.
    for len in [0, 1, 3, 4, 5, 17, 4099, all.len() - 1] {
        let tensor = device.tensor(&all[..len]).unwrap();
        assert!(tensor.to_bytes().unwrap() == all[..len], "{len} bytes");
        assert!(tensor.slice(s![len / 2..]).unwrap().to_bytes().unwrap() == all[len / 2..len], "half of {len} bytes");
    }
    let flags = device.tensor(HostArray::from_bytes(&[0, 1, 7], Spec::new(DType::Bool, [3]))).unwrap();
    assert_eq!(flags.to_vec::<bool>().unwrap(), [false, true, true]);
    assert_eq!(device.zeros(Spec::u8([4099])).unwrap().to_bytes().unwrap(), [0; 4099]);
}

fn views_share_their_elements(target: &str) {
    let Some(device) = device(target) else { return };
    let x = device.tensor((0..12).collect::<Vec<i32>>()).unwrap().reshape([3, -1]).unwrap();
    let corner = x.slice(s![1.., ..;-2]).unwrap();
    assert_eq!((corner.shape(), corner.strides()), (&[2, 2][..], &[4, -2][..]));
    assert_eq!(device.counters().allocations, u64::from(target != "cpu"));
    corner.assign(-&corner).eval().unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), [0, 1, 2, 3, 4, -5, 6, -7, 8, -9, 10, -11]);
    assert_eq!(corner.t().reshape([4]).unwrap().to_vec::<i32>().unwrap(), [-7, -11, -5, -9]);

    // Two views of one buffer, one of them written: the right side is computed first.
    let flat = x.reshape([-1]).unwrap();
    let (head, tail) = (flat.slice(s![..3]).unwrap(), flat.slice(s![1..4]).unwrap());
    program("b += a").bind("a", &head).bind("b", &tail).eval().unwrap();
    assert_eq!(flat.to_vec::<i32>().unwrap()[..5], [0, 1, 3, 5, 4]);
    assert_eq!(corner.to_device(&Device::cpu()).unwrap().to_vec::<i32>().unwrap(), [-7, -5, -11, -9]);
}

fn outputs_go_into_given_tensors(target: &str) {
    let Some(device) = device(target) else { return };
    let x = device.tensor(&[1.0f32, 2.0, 3.0, 4.0]).unwrap().reshape([2, 2]).unwrap();
    let table = device.zeros(Spec::f32([2, 3])).unwrap();
    let column = table.slice(s![.., 1]).unwrap();
    let call = program("rows = sum(x, axis=1); top = max(x)").bind("x", &x);
    refused(call.clone().output("row", &column).eval(), "only: rows, top");
    refused(call.clone().output("rows", &table).eval(), "(2, 3)");
    refused(call.clone().output("rows", &device.zeros(Spec::i32([2])).unwrap()).eval(), "int32");
    assert_eq!(table.to_vec::<f32>().unwrap(), [0.0; 6]);
    let outputs = call.output("rows", &column).eval().unwrap();
    assert_eq!(table.to_vec::<f32>().unwrap(), [0.0, 3.0, 0.0, 0.0, 7.0, 0.0]);
    assert_eq!(outputs.get("rows").unwrap().to_vec::<f32>().unwrap(), [3.0, 7.0]);
    assert_eq!(outputs.get("top").unwrap().item::<f32>().unwrap(), 4.0);
}

fn host_arrays_are_read_but_never_written(target: &str) {
    let Some(device) = device(target) else { return };
    let values = vec![0.5f32; 100_000];
    assert_eq!(program("sum(x)").bind("x", &values).on(&device).eval().unwrap().item::<f32>().unwrap(), 50_000.0);
    assert_eq!(device.counters().peak_bytes < 100_000, target == "cpu");
    refused(program("x += 1").bind("x", &values).on(&device).eval(), "read-only");

    let bytes: Vec<u8> = [9].into_iter().chain([1.5f32, 2.5, 4.0].into_iter().flat_map(f32::to_ne_bytes)).collect();
    let unaligned = HostArray::from_bytes(&bytes[1..], Spec::strided(DType::F32, [2], [-1], 2));
    let doubled = program("2 * x").bind("x", unaligned).on(&device).eval().unwrap();
    assert_eq!(doubled.to_vec::<f32>().unwrap(), [8.0, 5.0]);

    let owner: std::sync::Arc<[u8]> = [1, 2, 3].into();
    let shared = device.tensor(HostArray::shared(owner.clone(), Spec::u8([3]))).unwrap();
    assert_eq!(shared.assign(&shared + 1).to_vec::<u8>().unwrap(), [2, 3, 4]);
    assert_eq!(*owner, [1, 2, 3]);
}

fn explain_compiles_nothing(target: &str) {
    let Some(device) = device(target) else { return };
    let x = device.zeros(Spec::f32([1 << 20])).unwrap();
    let explanation = (x.sum() / x.max()).explain().unwrap();
    assert_eq!((explanation.passes, explanation.stages.len()), (1, 1));
    assert!((4 << 20..5 << 20).contains(&explanation.bytes_moved));
    assert_eq!(explanation.stages[0].schedule.is_some(), target != "cpu");
    assert!(explanation.to_string().contains("1 stage, 1 pass"), "{explanation}");
    assert_eq!((&x - x.mean()).abs().sum().explain().unwrap().passes, 2);
    assert_eq!(device.counters().compiles, 0);
}

#[test]
fn every_listed_device_opens_by_its_name() {
    let listed = Device::list();
    assert_eq!(listed.last().unwrap().kind, DeviceKind::Cpu);
    for info in &listed {
        assert_eq!(Device::open(&info.name).unwrap().info(), info);
    }
    assert_ne!(Device::best().unwrap().info().kind, DeviceKind::Software);
    for name in ["", "metal", "cuda:", "cuda:-1", "cuda:99", "opencl:99", "wgpu:99", "cpu:1"] {
        assert!(matches!(Device::open(name), Err(Error::Unavailable(_))), "{name}");
    }
}

#[test]
fn bad_data_is_refused_by_its_cause() {
    let (device, other) = (Device::cpu(), Device::open("cpu").unwrap());
    let tensor = |spec| device.tensor(HostArray::from_bytes(&[0; 16], spec));
    refused(tensor(Spec::f32([5])), "needs 20 bytes, and it has 16");
    refused(tensor(Spec::strided(DType::F32, [2], [-1], 0)), "leave the buffer");
    refused(tensor(Spec::strided(DType::F32, [2], [1, 1], 0)), "cannot have strides");
    refused(tensor(Spec::f32([usize::MAX, 2])), "2^56");
    refused(tensor(Spec::number(1)), "not an array");

    let x = tensor(Spec::f32([4])).unwrap();
    refused(x.to_vec::<f64>(), "is float32, not float64");
    refused(x.item::<f32>(), "(4,)");
    refused(x.reshape([3]), "cannot be reshaped");
    refused(x.broadcast_to([-1]), "out of range");
    refused((&x + &x.to_device(&other).unwrap()).eval(), "two devices");
    refused(program("x + y").bind("x", &x).eval(), "y");
    refused(program("a = x; b = x").bind("x", &x).eval().unwrap().item::<f32>(), "2 outputs");
}

#[test]
fn every_expression_gives_one_tensor() {
    let device = Device::cpu();
    let x = device.tensor(&[1.0f32, 2.0]).unwrap();
    let doubled = x.assign(&x * 2);
    let empty = x.expr().slice(s![..0]) + 1;
    let all = device.eval([doubled.clone(), doubled, x.expr(), empty, Expr::from(0.5f32).astype(DType::F32)]).unwrap();
    let expected: [&[f32]; 5] = [&[2.0, 4.0], &[2.0, 4.0], &[2.0, 4.0], &[], &[0.5]];
    assert_eq!(all.map(|tensor| tensor.to_vec::<f32>().unwrap()), expected);
    assert!(device.eval([] as [Expr; 0]).unwrap().is_empty());

    let copy = x.copy().unwrap();
    program("x[::-1]").bind("x", &x).output("result", &x).eval().unwrap();
    assert_eq!([x, copy].map(|tensor| tensor.to_vec::<f32>().unwrap()), [[4.0, 2.0], [2.0, 4.0]]);
}

#[test]
fn a_handle_carries_its_settings_to_its_tensors() {
    let x = Device::cpu().with_float32(true).tensor(&[1, 2]).unwrap();
    assert_eq!(x.mean().eval().unwrap().dtype(), DType::F32);
    assert_eq!(x.to_device(&Device::cpu()).unwrap().mean().eval().unwrap().dtype(), DType::F64);

    let Some(device) = device("wgpu") else { return };
    let lesser = device.with_limits(&Limits { local_size: 1 << 20, ..Limits::WEBGPU });
    assert_eq!(lesser.limits().unwrap().local_size, device.limits().unwrap().local_size);
    refused(lesser.tensor(&[1.0f64]).unwrap().sum().eval(), "float64");
    for impossible in [Limits { local_size: 0, ..Limits::WEBGPU }, Limits { groups: 0, ..Limits::WEBGPU }] {
        refused(device.with_limits(&impossible).tensor(&[1.0f32; 99]).unwrap().sum().eval(), "impossible limits");
    }
}

fn tensors_print_their_values(target: &str) {
    let Some(device) = device(target) else { return };
    let x = device.tensor((0..3000).collect::<Vec<i32>>()).unwrap();
    assert_eq!(x.slice(s![..;-2]).unwrap().to_string(), "[2999, 2997, 2995, ...,    5,    3,    1]");
    let corner = x.reshape([3, 1000]).unwrap().slice(s![1.., ..2]).unwrap().t();
    assert_eq!(corner.to_string(), "[[1000, 2000],\n [1001, 2001]]");
    let floats = device.tensor(&[0.1f32, f32::NAN, -2.0]).unwrap();
    assert_eq!(format!("{floats} {floats:.2}"), "[0.1, nan, -2.0] [0.10, nan, -2.00]");
    assert_eq!(format!("{floats:?}"), format!("Tensor(on {}, float32[3] = [0.1, nan, -2.0])", device.info().name));
    assert_eq!(device.tensor(&[half::bf16::from_f32(8192.0)]).unwrap().to_string(), "[8192.0]");
    assert_eq!(device.counters().compiles, 0);
}

#[test]
fn a_misspelt_input_of_a_kept_call_is_an_error() {
    let mut call = program("sum(x > limit)").bind("x", &[1.0f32, 2.0, 3.0]).bind("limit", 0.5).bind("spare", 1);
    refused(call.set("limt", 2.5), "did you mean `limit`?");
    call.set("limit", 2.5).unwrap();
    assert_eq!(call.eval().unwrap().item::<i64>().unwrap(), 1);
}

#[test]
fn shapes_go_back_in_as_they_come_out() {
    let device = Device::cpu();
    let (x, flat) = (device.zeros(Spec::f32([2, 3])).unwrap(), device.tensor(vec![1.0f32; 6]).unwrap());
    let shape: &[usize] = x.shape();
    assert_eq!(device.zeros(Spec::f32(shape)).unwrap().size(), x.to_vec::<f32>().unwrap().len());
    assert_eq!(flat.reshape(shape).unwrap().shape(), shape);
    assert_eq!(flat.slice(s![..3]).unwrap().broadcast_to(shape).unwrap().shape(), shape);
    assert_eq!((&flat + 1).reshape(shape).eval().unwrap().shape(), shape);
    refused(flat.reshape([1.5]), "must be an integer");
}

#[test]
fn outputs_are_described_before_they_are_computed() {
    let device = Device::open("cpu").unwrap();
    let call = program("x *= 2; at = argmax(x, axis=0)").bind("x", device.zeros(Spec::f32([2, 3])).unwrap());
    let specs = call.output_specs().unwrap();
    let described: Vec<_> = specs.iter().map(|spec| (&*spec.name, spec.dtype, &*spec.shape, spec.in_place)).collect();
    assert_eq!(described, [("x", DType::F32, &[2, 3][..], true), ("at", DType::I64, &[3][..], false)]);
    assert_eq!(device.counters().plans, 0);
}
