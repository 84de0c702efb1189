//! Calls whose outputs go into memory that another framework has allocated, with the plan that they have without it.

use std::sync::{Arc, LazyLock, Mutex, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::api::{Call, Device, Outputs, Tensor};
use crate::bind::Input;
use crate::error::{Error, Result};
use crate::layout::tuple;
use crate::plan::{Role, Stage};
use crate::runtime::{Executable, Given, OutputSpec, Request};
use crate::threads::lock;

/// What an executable does with its buffers.
pub(super) struct Roles {
    /// The output that is in each buffer after the inputs'. None if any output is elsewhere.
    pub outputs: Option<Vec<usize>>,
    /// The input buffers that it writes to.
    written: Vec<usize>,
}

impl Device {
    /// An executable does not show its buffers, so they are taken from its plan, and remembered while it lives.
    pub(super) fn roles(&self, request: &Request<'_>, executable: &Arc<Executable>) -> Result<Arc<Roles>> {
        type Known = FxHashMap<usize, (Weak<Executable>, Arc<Roles>)>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        if let Some((_, roles)) = lock(&KNOWN).get(&Arc::as_ptr(executable).addr()) {
            return Ok(roles.clone());
        }
        let plan = self.runtime().plan(&request.key)?.plan;
        let output = |at: usize| if let Role::Output(output) = plan.buffers[at].role { Some(output) } else { None };
        let next: Vec<usize> = (request.given.len()..plan.buffers.len()).map_while(output).collect();
        let stored = plan.stages.iter().flat_map(Stage::targets).map(|to| to.buffer);
        let roles = Arc::new(Roles {
            outputs: ((0..plan.buffers.len()).filter_map(output).count() == next.len()).then_some(next),
            written: stored.filter(|&buffer| buffer < request.given.len()).collect(),
        });
        let mut known = lock(&KNOWN);
        known.retain(|_, (executable, _)| executable.strong_count() > 0);
        known.insert(Arc::as_ptr(executable).addr(), (Arc::downgrade(executable), roles.clone()));
        Ok(roles)
    }
}

impl Tensor {
    /// Whether it is laid out as a new output is, so that the same kernels can write to it.
    fn is_like_new(&self) -> bool {
        let is_padded = self.0.lease.bytes.is_multiple_of(16) || self.device().limits().is_none();
        self.0.layout.is_contiguous() && self.byte_offset() == 0 && self.0.lease.writable && is_padded
    }
}

impl Call<'_> {
    /// The names of the inputs whose memory it writes to. It compiles, and runs nothing.
    pub fn updated_inputs(&self) -> Result<Vec<&str>> {
        let device = self.device();
        let (request, executable) = self.answered(&device, |request| device.executable(request))?;
        let roles = device.roles(&request, &executable)?;
        let is_updated = |input: &Input| matches!(input, Input::Array(view) if roles.written.contains(&view.buffer));
        let inputs = self.tree.inputs.iter().zip(&request.key.signature.inputs);
        Ok(inputs.filter(|(_, input)| is_updated(input)).filter_map(|(name, _)| name.as_deref()).collect())
    }

    /// Runs the program, with a target for each of its [outputs](Self::output_specs) that is not in place.
    ///
    /// Where the targets are row-major, aligned to 16 bytes and apart from the inputs, it runs the very kernels that
    /// [`eval`](Self::eval) would. So make them for this call: like any new output, one that a fault has reached gives
    /// that error at every read.
    pub fn eval_into(&self, targets: &[Tensor]) -> Result<Outputs> {
        let (device, specs) = (self.device(), self.output_specs()?);
        let new: SmallVec<[usize; 6]> = (0..specs.len()).filter(|&at| !specs[at].in_place).collect();
        if new.len() != targets.len() {
            return Err(Error::Data(format!("the call has {} new outputs, not {}", new.len(), targets.len())));
        }
        for (&at, target) in new.iter().zip(targets) {
            device.check_owns(target)?;
            let OutputSpec { name, dtype, shape, .. } = &specs[at];
            if (*dtype, &shape[..]) != (target.dtype(), target.shape()) {
                return Err(Error::Data(format!("the target of `{name}` must be {dtype} with shape {}", tuple(shape))));
            }
        }
        let target_of = |output: &usize| new.binary_search(output).ok().map(|at| &targets[at]);
        let (request, executable) = self.answered(&device, |request| device.executable(request))?;
        let is_apart = |(at, target): (usize, &Tensor)| {
            let given =
                request.given.iter().filter_map(|given| if let Given::Device(it) = given { Some(*it) } else { None });
            given.chain(targets[..at].iter().map(|other| &*other.0.lease)).all(|other| !other.overlaps(&target.0.lease))
        };
        if targets.iter().all(Tensor::is_like_new)
            && targets.iter().enumerate().all(is_apart)
            && let Some(outputs) = &device.roles(&request, &executable)?.outputs
        {
            let mut given = request.given.clone();
            given.extend(outputs.iter().filter_map(target_of).map(|target| Given::Device(&target.0.lease)));
            device.runtime().run(&executable, &given, &request.numbers, None)?;
            let made = |at: usize| target_of(&at).cloned().ok_or_else(|| Error::Data("an output is missing".into()));
            return self.outputs(&device, &executable, made);
        }
        // A text may turn out to have outputs that it does not show. Those cannot be given a tensor, and are copied.
        let (named, shown) = (new.iter().map(|&at| &specs[at].name).zip(targets), |at| self.tree.output_name(at));
        let named = named.filter(|(name, _)| (0..self.tree.outputs.len()).any(|at| shown(at) == **name));
        let mut outputs = named.fold(self.clone(), |call, (name, target)| call.output(name, target)).eval()?;
        for (&at, target) in new.iter().zip(targets) {
            if !target.is(&outputs[at]) {
                let _ = target.assign(std::mem::replace(&mut outputs.tensors[at], target.clone())).eval()?;
            }
        }
        Ok(outputs)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Device, Program, Spec, s};

    #[test]
    fn targets_take_the_outputs_whatever_their_layout() {
        let device = Device::open("cpu").unwrap();
        let program: Program = "x += 1; return x, max(x), divmod(x, 2)".parse().unwrap();
        for step in [1, -1] {
            let x = device.tensor(&[2, 5, 6]).unwrap();
            let row = || device.zeros(Spec::i32([3])).unwrap().slice(s![..;step]).unwrap();
            let (call, targets) = (program.bind("x", &x), [device.zeros(Spec::i32([])).unwrap(), row(), row()]);
            assert!(call.eval_into(&targets[1..]).is_err() && call.updated_inputs().unwrap() == ["x"]);
            assert!(call.eval_into(&targets).unwrap()[0].is(&x));
            assert_eq!(targets.map(|it| it.to_vec::<i32>().unwrap()), [vec![7], vec![1, 3, 3], vec![1, 0, 1]]);
        }
    }
}
