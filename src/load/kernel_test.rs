//! Tests the kernels that a model would get on the GPU, before its plan is made.
//!
//! A kernel that fails is recorded in the [`Machine`], and the planner does the rest: it passes
//! over that kernel, or refuses it if it was asked for. So the plan's memory, variant and reasons
//! are those of the kernel that runs.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::sessions::{element_of, kernel_spec};
use crate::config::{Config, Kernels};
use crate::error::ErrorKind;
use crate::plan::{self, CacheShape, Footprint, Kernel, KernelCase, KernelFault, Machine};
use crate::runtime::{Cuda, Device, KERNEL_TOLERANCE, OwnKernels, Runtime, SessionSpec, TestModel};
use crate::store;

/// If the model would get voxlet's own kernels and they fail `test`, no plan uses them.
pub fn rule_out_own_kernels(
    config: &Config,
    machine: &mut Machine,
    footprint: &Footprint,
    test: impl FnOnce(&CacheShape) -> Result<()>,
) -> Result<()> {
    // A model with no KV cache runs the other kernels, so the test takes any heads.
    let cache = footprint.cache.clone().or(Footprint::of_any_decoder().cache);
    let Some(kv) = cache.filter(|_| plan::gets_own_gpu_kernels(config, machine, footprint)) else {
        return Ok(());
    };
    match test(&kv) {
        Ok(()) => {}
        Err(cause) if ErrorKind::of(&cause) == ErrorKind::DeviceLost => return Err(cause),
        Err(cause) => {
            let why = format!("voxlet's own can't run: {cause:#}");
            if config.kernels == Kernels::Auto {
                tracing::warn!("Using the stock kernels, which are slower: {why}");
            }
            machine.own_kernels = Err(why);
        }
    }
    Ok(())
}

/// Whether the model's decoder would run one of ONNX Runtime's attention kernels.
pub fn needs_stock_attention(config: &Config, machine: &Machine, footprint: &Footprint) -> bool {
    let suits_own = footprint.cache.as_ref().is_some_and(CacheShape::suits_own_kernels);
    !(suits_own && plan::gets_own_gpu_kernels(config, machine, footprint))
}

/// voxlet's own kernels, compiled on first use and then read from its home.
pub fn own_kernels(cuda: Cuda) -> Result<&'static OwnKernels> {
    OwnKernels::load(cuda, store::home().ok().map(|home| home.join("kernels")).as_deref())
}

/// Runs their known-answer test, with attention over a decoder's own heads.
pub fn test_own_kernels(runtime: &'static Runtime, cuda: Cuda, kv: &CacheShape) -> Result<()> {
    let kernels = own_kernels(cuda)?;
    let began = Instant::now();
    let error = kernels.error(runtime, kv.heads, kv.kv_heads, kv.head_dim)?;
    tracing::debug!(
        "Tested voxlet's own kernels in {} ms: relative error {error:.4}, limit {KERNEL_TOLERANCE}",
        began.elapsed().as_millis()
    );
    ensure!(
        error <= KERNEL_TOLERANCE,
        "they gave wrong results in a test (relative error {error:.2})"
    );
    Ok(())
}

/// Has `test` try the planner's choices in turn, until one passes or the planner has no more.
pub fn rule_out_wrong_kernels(
    config: &Config,
    machine: &mut Machine,
    footprint: &Footprint,
    mut test: impl FnMut(KernelCase) -> Result<Option<KernelFault>>,
) -> Result<()> {
    let known_faults = machine.kernel_faults.len();
    // A refusal is left for the plan itself to report.
    while let Ok(Some((case, reason))) = plan::decoder_kernel(config, machine, footprint) {
        match test(case) {
            Ok(Some(fault)) => {
                machine.kernel_faults.push(fault);
                continue;
            }
            Ok(None) => {}
            Err(cause) if ErrorKind::of(&cause) == ErrorKind::DeviceLost => return Err(cause),
            // If the test can't run, as on a full GPU, loading the model will report the same
            // cause.
            Err(cause) => {
                tracing::warn!("{} attention could not be tested: {cause:#}", case.kernel)
            }
        }
        if machine.kernel_faults.len() > known_faults {
            tracing::warn!("Using {} attention: {reason}", case.kernel);
        }
        break;
    }
    Ok(())
}

/// Runs the known-answer test in a session with the options that the model's decoder would have.
pub fn test_kernel(
    runtime: &'static Runtime,
    device: Device,
    config: &Config,
    case: KernelCase,
) -> Result<Option<KernelFault>> {
    let KernelCase { kernel, dtype, heads, kv_heads, head_dim: head_size } = case;
    let (element, fused) = (element_of(dtype), kernel != Kernel::Math);
    let model = TestModel { element, heads, kv_heads, head_size, fused };
    let spec = SessionSpec {
        cuda_graphs: config.cuda_graphs && matches!(device, Device::Cuda(_)),
        ..kernel_spec(runtime, device, kernel, dtype, config)
    };
    let began = Instant::now();
    let (error, tolerance) = (model.error(&spec)?, model.tolerance());
    tracing::debug!(
        "Tested {kernel} attention in {dtype} with {heads}/{kv_heads} heads of {head_size} in {} \
         ms: relative error {error:.4}, limit {tolerance}",
        began.elapsed().as_millis()
    );
    Ok((error > tolerance).then_some(KernelFault { case, error }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Attention, Provider};
    use crate::plan::{Form, Gpu, Plan, Workload};
    use crate::testing;

    fn machine(gpu: &str) -> Machine {
        Machine {
            gpu: Ok(Gpu::assumed(gpu).unwrap()),
            runtime_has_flash: true,
            runtime_release: (1, 31),
            kernel_faults: Vec::new(),
            own_kernels: Ok(()),
            instruction_set: Ok("avx2"),
            host_free_bytes: None,
            loaded_bytes: Default::default(),
            tensorrt: Err(String::new()),
            plugin: Err(String::new()),
        }
    }

    /// Plans a decoder with grouped heads on a GPU where the `wrong` kernels fail their test.
    fn planned(gpu: &str, config: &Config, wrong: &[Kernel]) -> (Result<Plan>, Vec<Kernel>) {
        let mut footprint = Footprint::of_any_decoder();
        footprint.cache.iter_mut().for_each(|kv| (kv.heads, kv.needed_len) = (4, 4096));
        let mut machine = machine(gpu);
        let config = &Config { kernels: Kernels::Stock, ..config.clone() };
        let mut tested = Vec::new();
        let test = |case: KernelCase| {
            tested.push(case.kernel);
            Ok(wrong.contains(&case.kernel).then_some(KernelFault { case, error: 0.93 }))
        };
        rule_out_wrong_kernels(config, &mut machine, &footprint, test).unwrap();
        let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
        (plan::plan(config, &machine, &footprint, &workload), tested)
    }

    #[test]
    fn auto_moves_to_the_first_kernel_that_passes_and_is_priced_for_it() {
        use Kernel::{Efficient, Flash, Math, Unfused};
        for (gpu, order) in
            [("t4", &[Unfused, Efficient, Math][..]), ("l4", &[Flash, Unfused, Efficient, Math])]
        {
            for passes in 0..order.len() {
                let (plan, tested) = planned(gpu, &Config::default(), &order[..passes]);
                let plan = plan.unwrap();
                assert_eq!((plan.kernel, &tested[..]), (order[passes], &order[..=passes]));
                assert_eq!(plan.reason("attention").matches("wrong results").count(), passes);
                assert_eq!(plan.variant().form == Form::Math, plan.kernel == Math);
            }
            let error = planned(gpu, &Config::default(), order).0.unwrap_err().to_string();
            assert!(error.ends_with("(relative error 0.93); use `provider: cpu`"), "{error}");
        }
        let bytes = |attention, wrong| {
            planned("t4", &Config { attention, ..Config::default() }, wrong).0.unwrap().total_bytes
        };
        assert_eq!(bytes(Attention::Auto, &[Unfused]), bytes(Attention::Efficient, &[]));
        assert_ne!(bytes(Attention::Auto, &[Unfused]), bytes(Attention::Auto, &[]));
    }

    #[test]
    fn a_kernel_that_was_asked_for_is_refused_with_the_remedy() {
        let efficient = Config { attention: Attention::Efficient, ..Config::default() };
        let cuda_options = [("sdpa_kernel".to_owned(), "16".to_owned())].into();
        for (config, wrong, remedy) in [
            (efficient, Kernel::Efficient, "use `attention: auto`"),
            (Config { cuda_options, ..Config::default() }, Kernel::Unfused, "from `cuda_options`"),
        ] {
            let (plan, tested) = planned("t4", &config, &[wrong]);
            let error = plan.unwrap_err();
            assert!(error.to_string().ends_with(remedy), "{error}");
            assert_eq!((ErrorKind::of(&error), tested), (ErrorKind::Unsupported, vec![wrong]));
        }
    }

    #[test]
    fn own_kernels_that_fail_give_way_unless_they_were_asked_for() {
        let (footprint, workload) =
            (Footprint::of_any_decoder(), Workload { tasks: Vec::new(), wanted_slots: 1 });
        let planned = |kernels, passes: bool| {
            let (config, mut machine) = (Config { kernels, ..Config::default() }, machine("t4"));
            let test = |_: &_| if passes { Ok(()) } else { Err(anyhow::anyhow!("no NVRTC")) };
            rule_out_own_kernels(&config, &mut machine, &footprint, test).unwrap();
            let tests_stock = needs_stock_attention(&config, &machine, &footprint);
            plan::plan(&config, &machine, &footprint, &workload).map(|plan| (plan, tests_stock))
        };
        let (plan, tests_stock) = planned(Kernels::Auto, true).unwrap();
        assert_eq!((plan.variant().form, tests_stock), (Form::Own, false));
        let (plan, tests_stock) = planned(Kernels::Auto, false).unwrap();
        assert_eq!((plan.variant().form, tests_stock), (Form::Fused, true));
        assert_eq!(plan.reason("kernels"), "voxlet's own can't run: no NVRTC");
        let error = planned(Kernels::Own, false).unwrap_err().to_string();
        assert!(error.ends_with("no NVRTC; use `kernels: auto`"), "{error}");
    }

    #[test]
    fn nothing_is_tested_for_the_cpu() {
        let config = Config { provider: vec![Provider::Cpu], ..Config::default() };
        assert_eq!(planned("t4", &config, &[]).1, []);
    }

    #[test]
    fn the_kernel_that_a_real_model_gets_passes() {
        let loader = testing::loader(testing::random("gpa"), &testing::config());
        let (plan, kv) = (&loader.plan, loader.bundle.footprint().cache.clone().unwrap());
        let (kernel, dtype) = (plan.kernel, plan.dtype);
        let (heads, kv_heads, head_dim) = (kv.heads, kv.kv_heads, kv.head_dim);
        let case = KernelCase { kernel, dtype, heads, kv_heads, head_dim };
        let runtime = Runtime::loaded().unwrap();
        let fault = test_kernel(runtime, loader.device(), &Config::default(), case).unwrap();
        assert!(fault.is_none(), "{fault:?}");
    }
}
