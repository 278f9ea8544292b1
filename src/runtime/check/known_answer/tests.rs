use super::model::Rotary;
use super::*;
use crate::runtime::{Device, Runtime};
use crate::testing;

/// Grouped heads, as GPA and S2-Pro have, but few and small.
const GROUPED: TestModel =
    TestModel { element: Element::F32, heads: 4, kv_heads: 2, head_size: 32, fused: true };

/// A session on the device that the tests are configured for, in a precision that both forms have.
fn spec() -> (SessionSpec, Element) {
    let device = testing::loader(testing::random("whisper"), &testing::config()).device();
    let on_gpu = matches!(device, Device::Cuda(_));
    let spec =
        SessionSpec { cuda_graphs: on_gpu, ..SessionSpec::new(Runtime::loaded().unwrap(), device) };
    let element = if on_gpu { Element::F16 } else { Element::F32 };
    (spec, element)
}

#[test]
fn right_kernels_pass_with_room_to_spare() {
    let (spec, usual) = spec();
    for (heads, kv_heads, head_size) in [(4, 2, 32), (3, 3, 16), (2, 1, 8)] {
        for (element, fused) in [(usual, true), (usual, false), (Element::F16, true)] {
            let model = TestModel { element, heads, kv_heads, head_size, fused };
            let error = model.error(&spec).unwrap();
            println!("{model:?}: {error}");
            let bound = if element == Element::F32 { 1e-4 } else { model.tolerance() / 3.0 };
            assert!(error < bound, "{model:?}: {error}");
        }
    }
}

/// The error is a distance, so a fault in the reference shows as the same one in a kernel would.
#[test]
fn each_kind_of_wrong_answer_fails_by_a_wide_margin() {
    let (spec, element) = spec();
    let model = TestModel { element, ..GROUPED };
    let inputs = model.inputs();
    let references = || inputs.each_ref().map(|input| ReferenceDecoder::new(&model, input));
    let fails = |fault: &str, error: f32| {
        println!("{fault}: {error}");
        assert!(error > 0.2, "{fault}: {error}");
    };
    let samples = model.run(&spec, &inputs).unwrap();
    let with_layer = |index, change: &dyn Fn(&mut model::Layer)| {
        let mut references = references();
        references.iter_mut().for_each(|reference| change(reference.layer_mut(index)));
        largest_error(&samples, &references)
    };
    // Keys were rotated as the reference was made, so these change only the queries.
    for index in 1..model.layers().len() {
        fails("unrotated queries", with_layer(index, &|layer| layer.rotary = None));
    }
    fails("other pairs", with_layer(1, &|layer| layer.rotary = Some(Rotary::Interleaved)));
    fails("other heads", with_layer(0, &|layer| layer.columns.rotate_left(model.head_size)));

    let with_last = |change: &dyn Fn(&mut Sample)| {
        let Sample { slot, position, hidden } = samples.last().unwrap();
        let mut sample = Sample { slot: *slot, position: *position, hidden: hidden.clone() };
        change(&mut sample);
        largest_error(&[sample], &references())
    };
    assert!(with_last(&|_| ()) < model.tolerance());
    fails("a stale replay", with_last(&|sample| sample.position -= 1));
    fails("another slot", with_last(&|sample| sample.slot = 0));
    fails("zeros", with_last(&|sample| sample.hidden.fill(0.0)));
    fails("halved", with_last(&|sample| sample.hidden /= 2.0));
    fails("one NaN", with_last(&|sample| sample.hidden[3] = f32::NAN));
}
