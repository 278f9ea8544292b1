//! What goes into one run of a graph, and what comes back.

use anyhow::{Context, Result, bail};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::{Array, ArrayD, Dimension};

use crate::runtime::memory::{Element, View};

/// A type that can be passed from the host.
pub trait HostScalar: bytemuck::Pod {
    const ELEMENT: Element;
}

impl HostScalar for f32 {
    const ELEMENT: Element = Element::F32;
}

impl HostScalar for i32 {
    const ELEMENT: Element = Element::I32;
}

impl HostScalar for i64 {
    const ELEMENT: Element = Element::I64;
}

/// An input in host memory.
pub(in crate::runtime) struct HostInput<'a> {
    pub name: &'a str,
    pub element: Element,
    pub shape: Vec<usize>,
    pub bytes: &'a [u8],
    /// The kernel reads it on the host, so a captured graph has its value built in.
    pub stays_on_host: bool,
}

/// The arguments of one run: `Call::new().input("mel", &[1, 80, 3000], &mel).fetch("hidden")`.
#[derive(Default)]
pub struct Call<'a> {
    pub(in crate::runtime) inputs: Vec<HostInput<'a>>,
    pub(in crate::runtime) reads: Vec<(&'a str, View<'a>)>,
    pub(in crate::runtime) writes: Vec<(&'a str, View<'a>)>,
    pub(super) fetches: Vec<&'a str>,
    /// The entries of `writes` that hold the graph's results, as opposed to state such as a KV
    /// cache.
    results: Vec<(&'a str, View<'a>)>,
}

impl<'a> Call<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    /// An input that is copied from the host.
    pub fn input<T: HostScalar>(self, name: &'a str, shape: &[usize], values: &'a [T]) -> Self {
        self.with_host_input(name, shape, values, false)
    }

    /// An input that stays on the CPU because that is where kernels read it, such as a length.
    pub fn cpu_input<T: HostScalar>(self, name: &'a str, values: &'a [T]) -> Self {
        self.with_host_input(name, &[values.len()], values, true)
    }

    /// An input that is already on the device.
    pub fn device_input(mut self, name: &'a str, view: View<'a>) -> Self {
        self.reads.push((name, view));
        self
    }

    /// An output that stays on the device.
    pub fn device_output(mut self, name: &'a str, view: View<'a>) -> Self {
        self.writes.push((name, view));
        self
    }

    /// Like [`Self::device_output`], for a result that another graph will read, not state such as a KV
    /// cache. The observer and the check of a replay compare it, as they do fetched outputs.
    pub fn device_result(mut self, name: &'a str, view: View<'a>) -> Self {
        self.results.push((name, view.clone()));
        self.device_output(name, view)
    }

    /// An output that is copied to the host.
    pub fn fetch(self, name: &'a str) -> Self {
        self.fetch_all(&[name])
    }

    pub fn fetch_all(mut self, names: &[&'a str]) -> Self {
        self.fetches.extend(names);
        self
    }

    pub(in crate::runtime) fn signature(&self) -> Signature {
        let mut numbers = Vec::new();
        let mut tensor = |element: Element, shape: &[usize], place: u64| {
            numbers.extend([element as usize, shape.len()].map(|number| number as u64));
            numbers.extend(shape.iter().map(|&size| size as u64).chain([place]));
        };
        for input in &self.inputs {
            let built_in = if input.stays_on_host { crc32fast::hash(input.bytes) } else { 0 };
            tensor(input.element, &input.shape, built_in.into());
        }
        for (_, view) in self.reads.iter().chain(&self.writes) {
            tensor(view.element, &view.shape, view.address);
        }
        Signature { numbers, fetches: self.fetches.join(" ") }
    }

    fn with_host_input<T: HostScalar>(
        mut self,
        name: &'a str,
        shape: &[usize],
        values: &'a [T],
        stays_on_host: bool,
    ) -> Self {
        let (element, shape, bytes) = (T::ELEMENT, shape.to_vec(), bytemuck::cast_slice(values));
        self.inputs.push(HostInput { name, element, shape, bytes, stays_on_host });
        self
    }
}

/// The shapes and addresses of a call: all that a captured graph has built in.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::runtime) struct Signature {
    numbers: Vec<u64>,
    fetches: String,
}

/// A fetched output, widened to `f32` or `i64`.
pub(in crate::runtime) enum Values {
    Floats(ArrayD<f32>),
    Integers(ArrayD<i64>),
}

impl Values {
    pub fn of(view: &View) -> Result<Self> {
        Self::read(view.element, &view.shape, |bytes| view.read(bytes))
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(values) => values.shape(),
            Self::Integers(values) => values.shape(),
        }
    }

    /// Has `fill` supply the tensor's bytes.
    pub fn read(
        element: Element,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        fn filled<T: bytemuck::Pod>(
            shape: &[usize],
            fill: impl FnOnce(&mut [u8]) -> Result<()>,
        ) -> Result<Vec<T>> {
            let mut values = vec![T::zeroed(); shape.iter().product()];
            fill(bytemuck::cast_slice_mut(&mut values))?;
            Ok(values)
        }
        let floats = |values| anyhow::Ok(Self::Floats(ArrayD::from_shape_vec(shape, values)?));
        let integers = |values| anyhow::Ok(Self::Integers(ArrayD::from_shape_vec(shape, values)?));
        match element {
            Element::F32 => floats(filled(shape, fill)?),
            Element::F16 => floats(filled::<f16>(shape, fill)?.to_f32_vec()),
            Element::Bf16 => floats(filled::<bf16>(shape, fill)?.to_f32_vec()),
            Element::I32 => {
                integers(filled::<i32>(shape, fill)?.into_iter().map(i64::from).collect())
            }
            Element::I64 => integers(filled(shape, fill)?),
        }
    }
}

/// The fetched outputs of one run.
pub struct Outputs(pub(in crate::runtime) Vec<(String, Values)>);

impl Outputs {
    pub(in crate::runtime) fn of(call: &Call, values: impl IntoIterator<Item = Values>) -> Self {
        Self(call.fetches.iter().map(|&name| name.to_owned()).zip(values).collect())
    }

    /// Adds host copies of the results that `call` has just left on the device.
    pub(in crate::runtime) fn with_device_results(mut self, call: &Call) -> Result<Self> {
        for (name, view) in &call.results {
            self.0.push(((*name).to_owned(), Values::of(view)?));
        }
        Ok(self)
    }

    /// Undoes [`Self::with_device_results`], putting the copies in place of the originals.
    pub(super) fn write_back(&mut self, call: &Call) -> Result<()> {
        call.results.iter().try_for_each(|(name, view)| {
            let values: ArrayD<f32> = self.floats(name)?;
            view.write(bytemuck::cast_slice(&values.into_raw_vec_and_offset().0))
        })
    }

    pub fn floats<D: Dimension>(&mut self, name: &str) -> Result<Array<f32, D>> {
        match self.take(name)? {
            Values::Floats(values) => Ok(values.into_dimensionality()?),
            Values::Integers(_) => bail!("output {name} holds integers, not floats"),
        }
    }

    pub fn integers<D: Dimension>(&mut self, name: &str) -> Result<Array<i64, D>> {
        match self.take(name)? {
            Values::Integers(values) => Ok(values.into_dimensionality()?),
            Values::Floats(_) => bail!("output {name} holds floats, not integers"),
        }
    }

    /// Whether two runs agree as closely as two runs of the same kernels should.
    pub(in crate::runtime) fn matches(&self, other: &Self) -> bool {
        const TOLERANCE: f32 = 1e-2;
        self.0.iter().zip(&other.0).all(|((_, ours), (_, theirs))| match (ours, theirs) {
            (Values::Integers(ours), Values::Integers(theirs)) => ours == theirs,
            (Values::Floats(ours), Values::Floats(theirs)) => {
                let finite = theirs.iter().filter(|value| value.is_finite());
                let scale = finite.fold(0f32, |largest, value| largest.max(value.abs()));
                ours.iter().zip(theirs).all(|(a, b)| {
                    (a - b).abs() <= TOLERANCE * scale || !(a.is_finite() || b.is_finite())
                })
            }
            _ => false,
        })
    }

    fn take(&mut self, name: &str) -> Result<Values> {
        let found = self.0.iter().position(|(fetched, _)| fetched == name);
        let index = found.with_context(|| format!("output {name} was not fetched"))?;
        Ok(self.0.swap_remove(index).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outputs(values: &[f32]) -> Outputs {
        let values = ndarray::arr1(values).into_dyn();
        Outputs(vec![("hidden".to_owned(), Values::Floats(values))])
    }

    #[test]
    fn a_stale_or_broken_replay_does_not_match() {
        let expected = outputs(&[1.0, -4.0]);
        assert!(outputs(&[1.001, -4.0]).matches(&expected));
        assert!(!outputs(&[1.2, -4.0]).matches(&expected));
        assert!(!outputs(&[f32::NAN, -4.0]).matches(&expected));
    }
}
