//! `CachedAttention`: a decoder's causal attention, which updates the KV cache in place. See
//! `cuda/cache.cuh`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::attention::{FlashParameters, attend_launch, padded_width};
use super::operator::{Address, Addresses, F16, I32, Launch, Node, Operator, Queue};
use super::programs::Program;

/// The most query heads that can share a KV head.
pub const LARGEST_GROUP: usize = 8;
/// Up to this many new positions go through the decode kernel one by one. That takes no more
/// launches than the two of a prefill.
const FEW_POSITIONS: usize = 2;

pub struct CachedAttention {
    pub batch: usize,
    pub length: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub size: usize,
    pub capacity: usize,
    /// Where the last new position goes, if no input says so for each row.
    pub last: usize,
    pub adjacent: bool,
    pub epsilon: f32,
}

#[repr(C)]
struct Parameters {
    joined: Address,
    keys: Address,
    values: Address,
    out: Address,
    last_positions: Address,
    query_gains: Address,
    key_gains: Address,
    cos: Address,
    sin: Address,
    last: i32,
    length: i32,
    heads: i32,
    kv_heads: i32,
    size: i32,
    capacity: i32,
    adjacent: i32,
    index: i32,
    epsilon: f32,
}

impl Operator for CachedAttention {
    const NAME: &'static str = "CachedAttention";
    const INPUTS: &'static [(&'static str, TensorElementType)] = &[
        ("joined", F16),
        ("keys", F16),
        ("values", F16),
        ("last_positions", I32),
        ("query_gains", F16),
        ("key_gains", F16),
        ("cos", F16),
        ("sin", F16),
    ];
    const OUTPUTS: usize = 3;
    /// Without `keys` and `values`, it starts a cache of `capacity` positions.
    const ATTRIBUTES: &'static [&'static str] =
        &["heads", "kv_heads", "adjacent", "epsilon", "last", "capacity"];
    const ALIASES: &'static [(u32, u32)] = &[(1, 1), (2, 2)];

    fn new(node: &Node) -> Result<Self> {
        let [batch, length, width] = node.dims("joined")?;
        let (heads, kv_heads) = (node.count("heads"), node.count("kv_heads"));
        ensure!(
            heads > 0 && heads.is_multiple_of(kv_heads) && heads / kv_heads <= LARGEST_GROUP,
            "no kernel takes {heads} heads over {kv_heads} KV heads"
        );
        let size = width / (heads + 2 * kv_heads);
        padded_width(size)?;
        node.require("joined", batch * length * (heads + 2 * kv_heads) * size)?;
        let mut capacity = node.count("capacity");
        if node.has("keys") || node.has("values") {
            [_, _, capacity, _] = node.dims("keys")?;
            node.require("keys", batch * kv_heads * capacity * size)?;
            node.require("values", batch * kv_heads * capacity * size)?;
        }
        ensure!(length <= capacity, "{length} positions don't fit a cache of {capacity}");
        node.allow("last_positions", batch)?;
        node.allow("query_gains", size)?;
        node.allow("key_gains", size)?;
        if node.has("cos") {
            let [positions, pairs] = node.dims("cos")?;
            ensure!(positions >= capacity && 2 * pairs == size, "the rotary tables are too small");
            node.require("sin", positions * pairs)?;
        }
        let (last, adjacent) = (node.count("last"), node.count("adjacent") > 0);
        let epsilon = node.float("epsilon");
        Ok(Self { batch, length, heads, kv_heads, size, capacity, last, adjacent, epsilon })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        let cache = vec![self.batch, self.kv_heads, self.capacity, self.size];
        vec![vec![self.batch, self.length, self.heads * self.size], cache.clone(), cache]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let Self { batch, length, heads, kv_heads, size, capacity, .. } = *self;
        ensure!(at.outputs.len() == Self::OUTPUTS, "the cache must be among the outputs");
        let (out, keys, values) = (at.output(0), at.output(1), at.output(2));
        gpu.copy(keys, at.input("keys"), batch * kv_heads * capacity * size)?;
        gpu.copy(values, at.input("values"), batch * kv_heads * capacity * size)?;
        let p = Parameters {
            joined: at.input("joined"),
            keys,
            values,
            out,
            last_positions: at.input("last_positions"),
            query_gains: at.input("query_gains"),
            key_gains: at.input("key_gains"),
            cos: at.input("cos"),
            sin: at.input("sin"),
            last: self.last as i32,
            length: length as i32,
            heads: heads as i32,
            kv_heads: kv_heads as i32,
            size: size as i32,
            capacity: capacity as i32,
            adjacent: self.adjacent.into(),
            index: 0,
            epsilon: self.epsilon,
        };
        if length <= FEW_POSITIONS {
            let program = |width| Program::DecodeAttention { width };
            let launch =
                attend_launch(program, [kv_heads, batch, 1], [heads / kv_heads, size], gpu)?;
            return (0..p.length)
                .try_for_each(|index| gpu.launch(launch, &Parameters { index, ..p }));
        }
        gpu.launch(Launch::new(Program::Append, [length, batch, 1], 16), &p)?;
        let flash = FlashParameters {
            queries: out,
            keys,
            values,
            out,
            last_positions: p.last_positions,
            last: p.last,
            causal: 1,
            length: p.length,
            heads: p.heads,
            group: p.heads / p.kv_heads,
            size: p.size,
            query_stride: p.heads * p.size,
            positions: p.capacity,
            kv_row_stride: p.kv_heads * p.capacity * p.size,
            kv_head_stride: p.capacity * p.size,
            kv_position_stride: p.size,
            ..FlashParameters::default()
        };
        flash.launch(batch, gpu)
    }
}
